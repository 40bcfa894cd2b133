"""The `nli`, `nli-frozen` and `nli-regimes` recipes, from labeled tables to the `classify` subcommand."""

import json
import shutil
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import processors

import anytell
from anytell.apps.cli import main
from anytell.errors import InputError, UsageError
from anytell.evaluation.classification import compute_example_bleu
from anytell.inputs.corpora.classification import DataWarning, LabeledExample, get_label_names, read_examples
from anytell.network.classifier import apply_smoothquant
from anytell.runtime.classifier import build_token_inputs, tokenize_items
from anytell.runtime.model_directory.components import bundle_model
from anytell.runtime.results import Result
from anytell.training.recipes.cross_lingual import nli, nli_comparison
from anytell.training.recipes.cross_lingual.options import NliOptions
from tests.support.training import COLORS, build_tiny_tokenizer, generate_toy_pairs, perturb_weights, train_tiny_model

pytestmark = pytest.mark.usefixtures("isolated_cache")

ENGLISH, GERMAN = map(list, zip(*generate_toy_pairs(), strict=True))
COLOR_LABELS = [text.split()[3] for text in ENGLISH]
BERT_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}


def write_tsv(path, *rows):
    path.write_text("".join("\t".join(row) + "\n" for row in rows), "utf-8")
    return path


def predict_labels(model, texts):
    return [prediction.label for prediction in model.classify(texts=texts)]


class LookupTranslator:
    """A fake `Model` that translates the toy sentences by dictionary lookup."""

    name, fingerprint = "lookup", "lookup-1"
    translation_languages = source_languages = ("en", "de")

    parts = ()

    def translate(self, texts, to, **_):
        sources, targets = (ENGLISH, GERMAN) if to == "de" else (GERMAN, ENGLISH)
        translations = dict(zip(sources, targets, strict=True))
        return [Result(translations.get(text, text), to, 1.0) for text in texts]


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Sentences labeled with their color, and pairs labeled with the second text's color, so text order matters."""
    directory = tmp_path_factory.mktemp("classification")
    write_tsv(directory / "colors.en.tsv", ("text", "label"), *zip(ENGLISH, COLOR_LABELS, strict=True))
    pair_rows = [(ENGLISH[i], ENGLISH[j], COLOR_LABELS[j]) for i in range(0, 48, 6) for j in range(48)]
    write_tsv(directory / "pairs.en.tsv", ("premise", "hypothesis", "label"), *pair_rows)
    test_rows = zip(["en"] * 48 + ["de"] * 48, ENGLISH + GERMAN, COLOR_LABELS * 2, strict=True)
    write_tsv(directory / "test.tsv", ("language", "text", "label"), *test_rows)
    return directory


@pytest.fixture(scope="module")
def lookup_translator():
    """Patch `anytell.load` to return a LookupTranslator for the model name "lookup"."""
    original_load = anytell.load

    def load_model(name, **kwargs):
        return LookupTranslator() if name == "lookup" else original_load(name, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(anytell, "load", load_model)
        patch.setattr(nli, "load", load_model)
        yield


@pytest.fixture(scope="module")
def pair_classifier(data_directory, tower_directory):
    options = {"encoder": tower_directory / "text", "epochs": 4, "learning_rate": 0.01, "dropout": 0}
    return train_tiny_model("nli", data_directory / "pair-model", data=data_directory / "pairs.en.tsv", **options)


@pytest.fixture(scope="module")
def aligned_encoder(toy_data_directory, tower_directory, data_directory):
    options = {"student": tower_directory / "text", "teacher": tower_directory / "text", "extends": "none"}
    options |= {"data": toy_data_directory / "pairs.en-de.tsv", "train_words": True}
    return train_tiny_model("align", data_directory / "aligned", steps=150, learning_rate=0.01, **options)


@pytest.fixture(scope="module")
def frozen_classifier(data_directory, aligned_encoder):
    options = {"extends": aligned_encoder, "epochs": 30, "learning_rate": 0.01, "validations": 2, "precision": "fp32"}
    options |= {"data": data_directory / "colors.en.tsv", "val": data_directory / "test.tsv"}
    return anytell.train("nli-frozen", output_directory=data_directory / "frozen", **options)


@pytest.fixture
def run_cli(capsys):
    def run_command(*arguments):
        """Return the exit status, standard output and standard error."""
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run_command


def test_nli_learns_pairs_and_agrees_across_batch_sizes_and_backends(pair_classifier, tmp_path):
    items = [(ENGLISH[(7 * index + 1) % 48], text) for index, text in enumerate(ENGLISH)]
    model = anytell.load(pair_classifier)
    assert model.labels == tuple(sorted(COLORS))
    assert np.mean(np.array(predict_labels(model, items)) == COLOR_LABELS) > 0.9
    onnx_confidences = [prediction.confidence for prediction in model.classify(texts=items)]
    unbatched_confidences = [model.classify(texts=[item])[0].confidence for item in items[:5]]
    assert unbatched_confidences == pytest.approx(onnx_confidences[:5], abs=1e-5)
    bundle_model(model.parts, tmp_path / "bundle")  # the bundle has only the int8 weights
    for directory in (pair_classifier, tmp_path / "bundle"):
        torch_predictions = anytell.load(directory, device="torch", threads=1).classify(texts=items)
        assert [prediction.confidence for prediction in torch_predictions] == pytest.approx(onnx_confidences, abs=0.05)


def test_classify_command_does_not_import_torch(pair_classifier):
    code = "import sys; from anytell.apps.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", code, "classify", ENGLISH[0], ENGLISH[-1], "--model", pair_classifier]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "yellow\n"


def test_classify_command_reads_pairs_from_two_columns(pair_classifier, run_cli, tmp_path):
    table_path = tmp_path / "pairs.csv"
    table_path.write_text(f"Export\nA;id;B\n{ENGLISH[0]};1;{ENGLISH[-1]}\n;;\nalone;2;\n")
    arguments = ["classify", "--file", table_path, "--model", pair_classifier, "--column", "a"]
    status, stdout, stderr = run_cli(*arguments, "--column", "b", "--format", "jsonl")
    record = json.loads(stdout)
    assert status == 1 and "'alone' has an empty text" in stderr and 0.5 < record.pop("confidence") <= 1
    assert record == {"text": ENGLISH[0], "text_pair": ENGLISH[-1], "label": "yellow"}
    status, _, stderr = run_cli(*arguments)
    assert (status, stderr) == (2, "anytell: expected 2 --column option(s) for this classifier, got 1\n")


def test_classify_rejects_invalid_arguments_with_specific_messages(pair_classifier, aligned_encoder, run_cli):
    for arguments, expected_message in [
        (["one", "--model", pair_classifier], "an even number of texts"),
        (["a.jpg", "b.jpg", "--model", pair_classifier], "is a path"),
        (["one", "--labels", "a,b", "--model", pair_classifier], "has fixed labels"),
        (["one", "--model", aligned_encoder], "no trained classifier"),
        (["one"], "expected --labels"),
    ]:
        status, stdout, stderr = run_cli("classify", *arguments)
        assert (status, stdout) == (2, "") and expected_message in stderr
    model = anytell.load(pair_classifier)
    assert model.classify(texts=[]) == []
    with pytest.raises(UsageError, match="expects pairs of texts"):
        model.classify(texts=["ab", "cd"])
    with pytest.raises(UsageError, match="first argument is the labels"):
        model.classify(["a sentence", "another"])


def test_nli_frozen_transfers_zero_shot_to_aligned_language(frozen_classifier, data_directory, run_cli):
    arguments = ["--data", data_directory / "test.tsv", "--model", frozen_classifier, "--format", "jsonl"]
    status, stdout, _ = run_cli("evaluate", "nli", *arguments)
    scores = {row["lang"]: row["accuracy"] for row in map(json.loads, stdout.splitlines())}
    assert status == 0 and scores["de"] > 90 and scores["mean"] == pytest.approx((scores["en"] + scores["de"]) / 2)
    assert predict_labels(anytell.load(frozen_classifier, device="torch", threads=1), GERMAN[:1]) == COLOR_LABELS[:1]


def test_classifier_reports_per_class_scores(frozen_classifier, data_directory, run_cli):
    report = (frozen_classifier / "logs" / "report.md").read_text("utf-8")
    assert "| label | rows | precision | recall | F1 | as blue | as green | as red | as yellow |" in report
    accuracy, _ = json.loads((frozen_classifier / "config.json").read_bytes())["scores"]
    assert accuracy["initial"] == 25 and accuracy["trained"] > 90
    arguments = ["--data", data_directory / "test.tsv", "--model", frozen_classifier, "--to", "en", "--per-class"]
    _, stdout, _ = run_cli("evaluate", "nli", *arguments)
    assert stdout.splitlines()[1].split() == ["en", "blue", "12", "100.0", "100.0", "100.0", "12", "0", "0", "0"]


def test_nli_frozen_embeds_with_its_bundled_tower(frozen_classifier, aligned_encoder, tmp_path):
    corrupt_encoder = shutil.copytree(aligned_encoder, tmp_path / "corrupt")
    (corrupt_encoder / "tower.onnx").unlink()
    assert predict_labels(anytell.load([corrupt_encoder, frozen_classifier]), ENGLISH[:1]) == COLOR_LABELS[:1]


def test_nli_frozen_does_not_resume_after_labels_change(frozen_classifier, aligned_encoder, tmp_path):
    data_path = write_tsv(tmp_path / "rows.tsv", ("text", "label"), *zip(ENGLISH, COLOR_LABELS[::-1], strict=True))
    run_directory = shutil.copytree(frozen_classifier, tmp_path / "run")
    (run_directory / "checkpoints" / "options.json").write_text("{}")
    with pytest.raises(UsageError, match="labels have changed"):
        train_tiny_model("nli-frozen", run_directory, data=data_path, val=data_path, extends=aligned_encoder)


def test_nli_regimes_scores_every_regime_and_reuses_cached_scores(
    data_directory, tower_directory, aligned_encoder, lookup_translator, run_cli, tmp_path, monkeypatch
):
    graph_cache, original_export = {}, nli.export_graph

    def export_cached_graph(path, network, *args):
        """Export once per network class: the configs are identical here, and a graph contains no weights."""
        if (network_class := type(network)) not in graph_cache:
            original_export(path, network, *args)
            graph_cache[network_class] = path.read_bytes()
        path.write_bytes(graph_cache[network_class])

    monkeypatch.setattr(nli, "export_graph", export_cached_graph)
    test_path = data_directory / "test.tsv"
    options = {"data": data_directory / "colors.en.tsv", "test": test_path, "to": "de", "vectors": aligned_encoder}
    options |= {"encoder": tower_directory / "text", "translator": "lookup", "training": "epochs=12,learning_rate=0.01"}
    output_directory = train_tiny_model("nli-regimes", tmp_path / "comparison", **options)
    table = (output_directory / "regimes.md").read_text()
    rows = [line.removeprefix("| ").split(" | ") for line in table.splitlines()[2:]]
    german_scores = {cells[0]: float(cells[2]) for cells in rows}
    assert german_scores.pop(f"Frozen vectors of {aligned_encoder}") > german_scores.pop("Zero-shot")
    assert len(german_scores) == 5 and min(german_scores.values()) > 90

    arguments = ["--data", test_path, "--model", output_directory / "classifier", "--to", "de"]
    _, stdout, _ = run_cli("evaluate", "nli", *arguments, "--translator", "lookup")
    assert float(stdout.split()[-1]) == german_scores["Translate-test"]

    run_recipe_spy = Mock(wraps=nli_comparison.run_recipe)
    monkeypatch.setattr(nli_comparison, "run_recipe", run_recipe_spy)
    train_tiny_model("nli-regimes", output_directory, rivals=aligned_encoder, **options)
    extended_table = (output_directory / "regimes.md").read_text()
    assert run_recipe_spy.call_count == 1 and extended_table.startswith(table)
    assert float(extended_table.removeprefix(table).split(" | ")[1]) > 90


def test_token_classifier_loads_anytell_encoder_and_freezes_layers(aligned_encoder):
    recipe = NliOptions(data="x", encoder=str(aligned_encoder), frozen_layers=1)
    network, tokenizer = nli._build_token_classifier(recipe, 3)
    inputs = build_token_inputs(tokenize_items(tokenizer, [(ENGLISH[0], GERMAN[0])], 64))
    assert nli._compute_logits(network, inputs).shape == (1, 3)
    trainable_names = {name for name, parameter in network.named_parameters() if parameter.requires_grad}
    assert trainable_names == {"head.matrix", "head.bias"}


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "xlm-roberta"])
@torch.no_grad()
def test_token_classifier_encodes_pairs_like_transformers(model_type, tmp_path):
    reference_tokenizer, sizes = build_tiny_tokenizer(), BERT_SIZES
    if model_type == "xlm-roberta":
        reference_tokenizer.post_processor = processors.RobertaProcessing(("[SEP]", 3), ("[CLS]", 2))
        sizes = BERT_SIZES | {"type_vocab_size": 1, "pad_token_id": 0}
    if model_type == "distilbert":
        sizes = {"dim": 32, "hidden_dim": 48, "n_layers": 2, "n_heads": 2}
    config = transformers.AutoConfig.for_model(model_type, vocab_size=reference_tokenizer.get_vocab_size(), **sizes)
    reference_model = perturb_weights(transformers.AutoModel.from_config(config))
    reference_model.save_pretrained(tmp_path)
    reference_tokenizer.save(str(tmp_path / "tokenizer.json"))
    items = [(ENGLISH[0], GERMAN[5]), ("red", "The ball")]
    network, tokenizer = nli._build_token_classifier(NliOptions(data="x", encoder=str(tmp_path)), 3)
    batch_logits = nli._compute_logits(network.eval(), build_token_inputs(tokenize_items(tokenizer, items, 64)))
    for logits, encoding in zip(batch_logits, reference_tokenizer.encode_batch(items), strict=True):
        type_inputs = {"token_type_ids": torch.tensor([encoding.type_ids])} if model_type == "bert" else {}
        states = reference_model(torch.tensor([encoding.ids]), **type_inputs).last_hidden_state
        torch.testing.assert_close(logits, network.head(states.mean(1))[0], atol=1e-5, rtol=1e-4)


@torch.no_grad()
def test_smoothquant_preserves_logits_and_reduces_activation_outliers(tower_directory):
    network, tokenizer = nli._build_token_classifier(NliOptions(data="x", encoder=str(tower_directory / "text")), 3)
    network.eval().input_norm.weight[0] *= 60  # an outlier channel, as in pretrained encoders
    inputs = build_token_inputs(tokenize_items(tokenizer, [(text,) for text in ENGLISH], 64))
    smoothed_network = apply_smoothquant(network, lambda: nli._compute_logits(network, inputs))
    outlier_ratios = []

    def record_outlier_ratio(_, module_inputs):
        magnitudes = module_inputs[0].abs()
        outlier_ratios.append(magnitudes.max() / magnitudes.median())

    for classifier in (network, smoothed_network):
        classifier.stack.layers[0].own.query.register_forward_pre_hook(record_outlier_ratio)
    expected_logits = nli._compute_logits(network, inputs)
    torch.testing.assert_close(expected_logits, nli._compute_logits(smoothed_network, inputs), atol=1e-4, rtol=1e-3)
    assert outlier_ratios[1] < outlier_ratios[0] / 3


@given(st.integers(0, 20), st.integers(0, 20) | st.none(), st.integers(8, 30))
def test_tokenize_items_truncates_like_the_tokenizer(first_repeat_count, second_repeat_count, max_tokens):
    tokenizer, item = build_tiny_tokenizer(), ("red box " * first_repeat_count + "is",)
    if second_repeat_count is not None:
        item += ("blue " * second_repeat_count,)
    (tokenized_item,) = tokenize_items(tokenizer, [item], max_tokens)
    tokenizer.enable_truncation(max_tokens)
    expected = tokenizer.encode(*item)
    assert tokenized_item == (expected.ids, expected.type_ids.count(0))


def test_read_examples_parses_utf16_spreadsheet_export(tmp_path):
    text = 'Survey\r\n\r\nID;Sentiment;Review;Lang\r\n1;Good;"fine; really";DE\r\n;;;\r\n2;good ;ok;\r\n3;;who?;en\r\n'
    (path := tmp_path / "rows.csv").write_text(text + "4;good;yes;en\r\n", "utf-16")
    with pytest.warns(DataWarning, match="skipped 1 rows"):
        examples = read_examples(path)
    assert examples[:2] == [LabeledExample(("fine; really",), "Good", "de"), LabeledExample(("ok",), "good", "und")]
    assert get_label_names(examples) == {"good": "good"}
    assert read_examples(path, ["review", "id"])[2] == LabeledExample(("who?",), "3", "en")


def test_read_examples_skips_dash_label_only_in_snli_format(tmp_path):
    rows = [("a", "b", "-"), ("c", "d", "+")]
    assert len(read_examples(write_tsv(tmp_path / "a.tsv", ("sentence1", "sentence2", "label"), *rows))) == 2
    with pytest.warns(DataWarning):
        assert len(read_examples(write_tsv(tmp_path / "b.tsv", ("sentence1", "sentence2", "gold_label"), *rows))) == 1


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        ([("a", "x"), ("b", "y")], "needs a header"),
        ([("text", "label"), ("a", "x"), ("b", "X")], "at least two distinct labels"),
        ([("text", "label"), ("a", "negative"), ("b", "Negative.")], "'Negative.' and 'negative' differ"),
        ([("text", "label"), *((f"row {index}", str(index)) for index in range(30))], "select the label column"),
    ],
)
def test_read_classification_dataset_rejects_invalid_tables(rows, expected_message, tmp_path):
    with pytest.raises(InputError, match=expected_message):
        nli.read_classification_dataset(NliOptions(data=str(write_tsv(tmp_path / "rows.tsv", *rows))))


def test_example_bleu_is_none_for_non_parallel_examples():
    examples = [LabeledExample((text,), label, "en") for text, label in zip(ENGLISH, COLOR_LABELS, strict=True)]
    assert compute_example_bleu(examples, examples) == pytest.approx(100)
    assert compute_example_bleu(examples, examples[::-1]) is None
