"""The `xlm` and `compare` recipes, translators initialized from `xlm`, and language model evaluation."""

import json
import math
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import anytell
from anytell.apps.cli import main
from anytell.errors import UsageError
from anytell.evaluation.perplexity import load_scorers
from anytell.evaluation.translation import Direction, score_bitext
from anytell.loading import load_components
from anytell.network.language_model import build_language_model, read_language_model
from anytell.runtime.language_model import split_into_windows
from anytell.runtime.vocabulary.tokenization import BOS_ID, pad_sequences
from anytell.training.data.noising import mask_tokens
from anytell.training.data.sampling import ObjectiveSchedule, sample_texts
from anytell.training.recipe_loading import load_recipe
from anytell.training.recipes import RECIPES
from anytell.training.recipes.cross_lingual import run_comparison, xlm
from anytell.training.seq2seq import model as seq2seq_model
from anytell.training.seq2seq.model import Example
from anytell.training.seq2seq.warm_start import build_towerless_translator
from anytell.training.task import Objective
from anytell.training.trainer import Trainer
from tests.support.training import build_tiny_tokenizer, generate_toy_pairs, perturb_weights, train_tiny_model

pytestmark = pytest.mark.usefixtures("isolated_cache")

ENGLISH, GERMAN = map(list, zip(*generate_toy_pairs(), strict=True))
FAST_TRAINING_OPTIONS = {"batch_tokens": 200, "learning_rate": 0.02}
CPU = torch.device("cpu")
COMPARISON_YAML = """
recipe: compare
measure: translation
test: "{data}/pairs.en-de.tsv"
shared: {data: "{data}/pairs.en-de.tsv", width: 32, heads: 2, hidden: 64, precision: fp32, batch_tokens: 200}
first:
  lm: {layers: 1, steps: 10}
runs:
  short: {recipe: translate, init: "{output}/lm", steps: 1, marked: 0, lexicon: false, learning_rate: 0.02, beams: 1}
  long: {like: short, steps: 40}
"""


@pytest.fixture(scope="module")
def xlm_directory(toy_data_directory, tmp_path_factory):
    options = {"objectives": "clm,mlm,tlm", "layers": 1, "steps": 300, "masking": 0.3, "max_tokens": 30}
    data_path = toy_data_directory / "pairs.en-de.tsv"
    return train_tiny_model("xlm", tmp_path_factory.mktemp("xlm"), data=data_path, **options, **FAST_TRAINING_OPTIONS)


@pytest.fixture
def disabled_onnx_export(monkeypatch):
    monkeypatch.setattr(seq2seq_model, "export_seq2seq", lambda *_: None)
    monkeypatch.setattr(xlm, "export_tower", lambda *_: None)


def read_metrics(run_directory):
    return [json.loads(line) for line in (run_directory / "metrics.jsonl").read_text().splitlines()]


def run_jsonl_command(capsys, *arguments):
    assert main([*map(str, arguments), "--format", "jsonl"]) == 0
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def compute_exact_match_rate(model, sources, references, target_language):
    results = model.translate(sources, target_language, beams=1)
    return np.mean([result.text == reference for result, reference in zip(results, references, strict=True)])


@pytest.mark.parametrize(("exponent", "small_fraction"), [(1, 0.0476), (0.7, 0.1094), (0.3, 0.2893), (0, 0.5)])
def test_language_sampling_probabilities_follow_exponent(exponent, small_fraction):
    def build_objective(name, example_count):
        """Return an objective whose loss function reports `name` and whether the batch indices are in range."""
        return Objective(np.ones(example_count, int), lambda indices, _: (name, indices.max() < example_count))

    monolingual_objectives = [build_objective("small", 400), build_objective("large", 8000)]
    schedule = ObjectiveSchedule([monolingual_objectives, [build_objective("pairs", 7)]], exponent)
    samples = [schedule.loss(indices, None) for indices in schedule.make_batches(1, np.random.default_rng(0))]
    assert set(samples[1::2]) == {("pairs", True)} and set(samples[::2]) == {("small", True), ("large", True)}
    assert np.mean([name == "small" for name, _ in samples[::2]]) == pytest.approx(small_fraction, abs=0.015)
    text_counts = Counter(sample_texts({"a": "a" * 400, "b": "b" * 8000}, exponent))
    assert text_counts["a"] == pytest.approx(8400 * small_fraction, abs=2)


def test_mask_tokens_selects_15_percent_and_applies_80_10_10_rule():
    ids, is_maskable = np.full((400, 500), 7), np.arange(500) < np.full((400, 1), 400)
    input_ids, target_mask = mask_tokens(ids, is_maskable, np.random.default_rng(0), 0.15, 3, 10_000)
    assert not target_mask[~is_maskable].any() and (input_ids[~target_mask] == 7).all()
    assert target_mask[is_maskable].mean() == pytest.approx(0.15, abs=0.003)
    selected_ids = input_ids[target_mask]
    fractions = [(selected_ids == 3).mean(), (selected_ids == 7).mean(), (~np.isin(selected_ids, [3, 7])).mean()]
    assert fractions == pytest.approx([0.8, 0.1, 0.1], abs=0.008)
    assert mask_tokens(ids, is_maskable, np.random.default_rng(0), 1e-12, 3, 9)[1].sum() == 1


@given(st.integers(2, 60), st.integers(1, 20))
def test_split_into_windows_makes_each_token_a_target_once(length, window_size):
    windows = split_into_windows(list(range(length)), window_size)
    assert [token for window in windows for token in window[1:]] == list(range(1, length))
    assert all(2 <= len(window) <= window_size + 1 for window in windows)


def test_tlm_switches_language_id_and_restarts_positions_at_second_sentence(toy_data_directory, monkeypatch):
    recipe = load_recipe("xlm", [f"data={toy_data_directory}/pairs.en-de.tsv", "objectives=tlm", "width=8"])
    task = xlm.build_task(recipe, CPU)
    encode_spy = Mock(wraps=task.network.encode_bidirectional)
    monkeypatch.setattr(task.network, "encode_bidirectional", encode_spy)
    task.objectives[0].loss(np.array([0]), np.random.default_rng(0))
    encode_spy.assert_called_once()
    _, language_ids, positions, _ = (tensor[0].tolist() for tensor in encode_spy.call_args.args)
    # Each sentence has six word and punctuation tokens, plus BOS and EOS.
    assert language_ids == [1] * 8 + [2] * 8 and positions == [*range(8), *range(8)]


def test_xlm_reduces_every_loss_and_exports_text_tower(xlm_directory, toy_data_directory, capsys):
    first_row, *_, last_row = (row for row in read_metrics(xlm_directory) if "clm" in row)
    assert all(last_row[name] < 0.6 * first_row[name] for name in ("clm", "mlm", "tlm"))
    data_path = toy_data_directory / "pairs.en-de.tsv"
    rows = run_jsonl_command(capsys, "evaluate", "bitext", "--data", data_path, "--model", xlm_directory)
    assert [row["direction"] for row in rows] == ["en-de", "de-en"]
    assert anytell.load(xlm_directory).embed(["", "box " * 300]).shape == (2, 32)


def test_score_bitext_removes_language_offset_and_counts_ties_as_misses():
    def embed_texts(texts):
        """One-hot encode the first letter, and add a dominant dimension for its case, which models the language."""
        rows = [[*(text[0].lower() == letter for letter in "abc"), 9 * text.isupper() - 4] for text in texts]
        return np.array(rows, float)

    model = SimpleNamespace(embed=embed_texts)
    assert score_bitext(model, Direction("en", "de", ["a", "b", "c", "a"], ["A", "B", "C", "A"]))["R@1"] == 100
    tied_scores = score_bitext(model, Direction("en", "de", ["a", "aa", "b", "c"], ["A", "AA", "B", "C"]))
    assert (tied_scores["R@1"], tied_scores["R@5"]) == (50, 100)


def test_perplexity_approaches_corpus_entropy_and_agrees_across_backends(xlm_directory, toy_data_directory, capsys):
    data_path = toy_data_directory / "text.en.txt"
    (row,) = run_jsonl_command(capsys, "evaluate", "perplexity", "--data", data_path, "--model", xlm_directory)
    bits_per_sentence = row["bits/character"] * np.mean([len(text) + 1 for text in ENGLISH])
    assert math.log2(len(ENGLISH)) <= bits_per_sentence < math.log2(len(ENGLISH)) + 2
    assert row["perplexity"] == pytest.approx(2 ** (bits_per_sentence / 7))
    onnx_scorer, torch_scorer = (load_scorers([str(xlm_directory)], device, 1)["en"] for device in ("cpu", "torch"))
    texts = [ENGLISH[0], "left red is box The.", "box " * 50, "猫猫猫"]
    bits, _ = onnx_scorer.compute_bits(texts, "en")
    assert bits == pytest.approx(torch_scorer.compute_bits(texts, "en")[0], rel=0.05)
    assert bits[3] > 60 and bits[1] > 3 * bits[0]
    assert bits == pytest.approx([onnx_scorer.compute_bits([text], "en")[0][0] for text in texts], rel=1e-5)
    assert main(["evaluate", "perplexity", "--data", str(data_path)]) == 2


def test_filter_command_ranks_lines_by_language_model_score(xlm_directory, tmp_path):
    lines = [
        "The box is red there. The ball is green here. The line is blue left.",
        "The box is red there, and the ball is what we want to have here.",
        "Nobody knows why you should always walk quickly with your family.",
    ]
    input_path, output_directory = tmp_path / "crawl.txt", tmp_path / "output"
    input_path.write_text("\n".join(reversed(lines)))
    assert main(["filter", str(input_path), "--model", str(xlm_directory), "--output", str(output_directory)]) == 0
    bucket_paths = [output_directory / f"{bucket}.en.txt" for bucket in ("head", "middle", "tail")]
    assert [path.read_text().strip() for path in bucket_paths] == lines


@pytest.mark.parametrize("architecture", ["DistilBert", "Bert", "XLMRoberta"])
def test_xlm_init_from_pretrained_encoder_matches_transformers_logits(architecture, toy_data_directory, tmp_path):
    tokenizer = build_tiny_tokenizer()
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "pad_token_id": 0}
    sizes["hidden_dim" if architecture == "DistilBert" else "intermediate_size"] = 32
    config = getattr(transformers, f"{architecture}Config")(vocab_size=tokenizer.get_vocab_size(), **sizes)
    reference_model = perturb_weights(getattr(transformers, f"{architecture}ForMaskedLM")(config))
    reference_model.save_pretrained(tmp_path)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    task = xlm.build_task(load_recipe("xlm", [f"data={toy_data_directory}/text.*.txt", f"init={tmp_path}"]), CPU)
    ids = torch.tensor([tokenizer.encode(ENGLISH[0]).ids])
    states = task.network.encode_bidirectional(ids, torch.ones_like(ids), torch.arange(ids.shape[1])[None], ids >= 0)
    expected_logits = reference_model(ids).logits
    logits = task.network.compute_logits(states)[..., : expected_logits.shape[2]]
    torch.testing.assert_close(logits, expected_logits, atol=1e-4, rtol=1e-4)


def test_xlm_from_pretrained_encoder_embeds_text_but_cannot_initialize_translator(
    toy_data_directory, tower_directory, tmp_path, disabled_onnx_export
):
    options = {"data": toy_data_directory / "text.*.txt", "init": tower_directory / "text", "steps": 60}
    run_directory = train_tiny_model("xlm", tmp_path / "run", **options, **FAST_TRAINING_OPTIONS)
    first_loss, *_, last_loss = (row["mlm"] for row in read_metrics(run_directory) if "mlm" in row)
    assert last_loss < 0.7 * first_loss
    assert anytell.load(run_directory, device="torch", threads=1).embed(ENGLISH).shape == (len(ENGLISH), 32)
    pairs_path = toy_data_directory / "pairs.en-de.tsv"
    with pytest.raises(UsageError, match="use tower="):
        train_tiny_model("translate", tmp_path / "translator", data=pairs_path, init=run_directory)


def test_xlm_adds_language_and_resumes_deterministically_after_interruption(
    xlm_directory, toy_data_directory, tmp_path, monkeypatch, disabled_onnx_export
):
    (tmp_path / "text.nl.txt").write_text("\n".join(GERMAN), "utf-8")
    data_paths = f"{toy_data_directory}/text.en.txt,{tmp_path}/text.nl.txt"
    options = {"data": data_paths, "init": xlm_directory, "steps": 7, "checkpoint_minutes": 0}
    (expected,) = load_components(train_tiny_model("xlm", tmp_path / "uninterrupted", **options))
    original_train_step = Trainer._train_step

    def interrupt_at_step_3(trainer, *args):
        if trainer.progress.step == 3:
            raise InterruptedError
        return original_train_step(trainer, *args)

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(Trainer, "_train_step", interrupt_at_step_3)
        train_tiny_model("xlm", tmp_path / "interrupted", **options)
    (resumed,) = load_components(train_tiny_model("xlm", tmp_path / "interrupted", **options))
    assert resumed.tower == expected.tower and expected.config["voices"] == ["de", "en", "nl"]


@pytest.mark.parametrize("init_option", ["init", "encoder_init", "decoder_init"])
def test_translator_initialized_from_xlm_reproduces_its_hidden_states(init_option, xlm_directory):
    recipe = RECIPES["back-translate"].parse({"data": "x", init_option: str(xlm_directory)})
    trainable, source_encoder = build_towerless_translator(recipe, [Example(text, text, "en") for text in ENGLISH])
    tower_directory = load_components(xlm_directory)[0].resolve_tower_directory()
    language_model, translator = build_language_model(*read_language_model(tower_directory)), trainable.network
    ids, mask = map(torch.from_numpy, pad_sequences(source_encoder.tokenize(ENGLISH[:2])))
    assert ids[0, 0] == BOS_ID
    inputs, positions = {"ids": ids, "mask": mask}, torch.arange(ids.shape[1])[None]
    expected_encoder_states = language_model.encode_bidirectional(ids, torch.zeros_like(ids), positions, mask)
    encoder_matches = torch.allclose(translator.encode(inputs)[0], expected_encoder_states, atol=1e-4)
    assert encoder_matches == (init_option != "decoder_init")
    for layer in translator.decoder.layers:
        layer.cross.out.weight.data.zero_()
    decoder_states = translator(inputs, translator.get_lm_head("en").pieces(ids), torch.tensor([0, 0]))
    expected_decoder_states = language_model.encode_causal(ids, torch.tensor([2, 2]))
    assert torch.allclose(decoder_states, expected_decoder_states, atol=1e-4) == (init_option != "encoder_init")


def test_back_translate_from_scratch_generates_target_language(toy_data_directory, tmp_path, disabled_onnx_export):
    options = {"data": toy_data_directory / "text.*.txt", "init": None, "marked": 0, "denoising": 1, "delay": 0.75}
    train_tiny_model("back-translate", tmp_path, steps=80, **options, **FAST_TRAINING_OPTIONS)
    rows = [row for row in read_metrics(tmp_path) if "denoising" in row]
    assert ["back_translation" in row for row in rows] == [False] * 6 + [True] * 2
    assert rows[-1]["denoising"] < 0.7 * rows[0]["denoising"]
    results = anytell.load(tmp_path, device="torch", threads=1).translate(ENGLISH[:6], "de", beams=1)
    assert all(result.text in GERMAN for result in results)


def test_back_translate_from_xlm_with_pairs_learns_to_translate(xlm_directory, toy_data_directory, tmp_path):
    options = {"data": toy_data_directory / "text.de.txt", "pairs": toy_data_directory / "pairs.en-de.tsv", "marked": 0}
    train_tiny_model(
        "back-translate", tmp_path, init=xlm_directory, steps=80, delay=0.8, **options, **FAST_TRAINING_OPTIONS
    )
    assert {"translation", "back_translation", "denoising"} <= read_metrics(tmp_path)[-2].keys()
    assert compute_exact_match_rate(anytell.load(tmp_path), ENGLISH, GERMAN, "de") > 0.8


def test_compare_logs_table_and_does_not_retrain_finished_runs(
    toy_data_directory, tmp_path, capsys, monkeypatch, disabled_onnx_export
):
    recipe_path, output_directory = tmp_path / "comparison.yaml", tmp_path / "comparison"
    recipe_path.write_text(COMPARISON_YAML)
    original_load = anytell.load
    monkeypatch.setattr(anytell, "load", lambda directory: original_load(directory, device="torch", threads=1))
    arguments = ["train", str(recipe_path), f"data={toy_data_directory}", "scale=2", "--output", str(output_directory)]
    assert main(arguments) == 0
    table = (output_directory / "results.md").read_text()
    assert table in capsys.readouterr().err
    header, _, short_row, long_row = (line.split(" | ") for line in table.splitlines())
    assert header[1] == "en-de BLEU" and float(long_row[1]) > 70 > float(short_row[1])
    assert read_metrics(output_directory / "long")[-1]["step"] == 80
    monkeypatch.setattr(run_comparison, "run_recipe", None)
    assert main(arguments) == 0
    assert table in capsys.readouterr().err and (output_directory / "results.md").read_text() == table


def test_compare_splits_corpus_into_disjoint_subsets(toy_data_directory):
    subsets = run_comparison._split_corpus(toy_data_directory / "text.de.txt", {"train": 30, "test": 10})
    assert list(subsets) == ["train.de.txt", "test.de.txt"]
    assert len({sentence for subset in subsets.values() for sentence in subset}) == 40


@pytest.mark.parametrize(
    "recipe_path", sorted(Path(__file__).parents[4].glob("recipes/xlm-*.yaml")), ids=lambda path: path.stem
)
def test_comparison_recipe_files_have_valid_options(recipe_path):
    recipe = load_recipe(str(recipe_path), ["data=a"])
    runs = run_comparison.resolve_run_options(recipe, Path("out"))
    assert len(recipe.runs) >= 2 and not any("{" in path for options in runs.values() for path in options.data)
