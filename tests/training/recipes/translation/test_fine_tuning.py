"""Tests of fine-tuning: pretrained translators, forgetting control, the comparison and the model card."""

import json

import numpy as np
import pytest
import yaml

import anytell
from anytell.convert.mozilla.architectures import ARCHITECTURES
from anytell.convert.mozilla.conversion import convert_mozilla_model
from anytell.errors import RegressionError, UsageError
from anytell.loading import load_components
from anytell.runtime.execution.backend import OnnxBackend
from anytell.runtime.generation.decoder_state import start_decoding
from anytell.runtime.generation.shortlist import LEXICON_IDS, LEXICON_OFFSETS, build_lexical_candidates
from anytell.runtime.translation.translator import Translator
from anytell.runtime.vocabulary.tokenization import encode_sources, encode_targets, pad_sequences
from anytell.training.data.placeholders import substitute_identifiers
from anytell.training.recipe_loading import load_recipe
from anytell.training.recipes.translation import general_text, initialization
from anytell.training.recipes.translation.general_text import build_replay_examples
from anytell.training.run import run_recipe
from anytell.training.seq2seq.pretrained import extend_lexicon, extend_shortlist
from tests.support.checkpoints import write_marian_checkpoint, write_t5_checkpoint
from tests.support.mozilla import build_random_translator, pad_vocabulary, serialize_translator, train_sentencepiece
from tests.support.training import build_tiny_tokenizer, generate_toy_pairs

pytestmark = [pytest.mark.usefixtures("isolated_cache"), pytest.mark.filterwarnings("ignore:Recommended")]
ENGLISH, GERMAN = map(list, zip(*generate_toy_pairs(), strict=True))
OPTIONS = {"steps": 30, "batch_tokens": 300, "learning_rate": 0.05, "validations": 1, "replay": 0, "precision": "fp32"}


def read_config(directory):
    return json.loads((directory / "config.json").read_bytes())


@pytest.fixture(scope="module")
def marian_directory(tmp_path_factory):
    """A random model whose frozen embeddings are large enough for confident predictions."""
    directory = write_marian_checkpoint(tmp_path_factory.mktemp("pretrained") / "marian", "en", "de", init_std=0.3)
    (directory / "README.md").write_text("---\nlicense: cc-by-4.0\n---\n")
    return directory


@pytest.fixture(scope="module")
def fine_tuned_directory(marian_directory, toy_data_directory):
    options = OPTIONS | {"data": toy_data_directory / "pairs.en-de.tsv", "init": marian_directory, "anchor": 0}
    options |= {"val": options["data"], "steps": 200}
    return anytell.train("translate", output_directory=marian_directory.with_name("run, 1"), **options)


def test_fine_tuned_marian_model_improves_and_reports_scores(fine_tuned_directory):
    config = read_config(fine_tuned_directory)
    _, chrf, agreement = config["scores"]
    assert chrf["trained"] > chrf["initial"] + 20 and not config["regressions"]
    assert agreement["data"] == "30 general en-de sentences"
    (result,) = anytell.load(fine_tuned_directory).translate(ENGLISH[0], "de")
    assert result.text.startswith("Der ") and result.model == "run, 1"
    assert "| Source | Reference | Initial model |" in (fine_tuned_directory / "logs/report.md").read_text("utf-8")
    last_record = json.loads((fine_tuned_directory / "metrics.jsonl").read_text().splitlines()[-1])
    assert last_record["validation_chrf"] == pytest.approx(chrf["trained"], abs=20)


def test_model_card_states_inherited_license_direction_and_scores(fine_tuned_directory):
    _, front_matter, body = (fine_tuned_directory / "README.md").read_text("utf-8").split("---\n", 2)
    assert yaml.safe_load(front_matter)["license"] == "cc-by-4.0"
    assert "Trained to translate en → de." in body and "| marian | cc-by-4.0 |" in body and "| chrF |" in body
    assert str(fine_tuned_directory.parent) not in body


def test_train_reports_model_that_scores_below_init(fine_tuned_directory, toy_data_directory, tmp_path):
    (tmp_path / "wrong.en-de.tsv").write_text("".join(f"{text}\tBall Ball links links.\n" for text in ENGLISH), "utf-8")
    options = OPTIONS | {"data": tmp_path / "wrong.en-de.tsv", "val": toy_data_directory / "pairs.en-de.tsv"}
    with pytest.raises(RegressionError, match="chrF on held-out pairs is"):
        anytell.train("translate", output_directory=tmp_path / "run", init=fine_tuned_directory, **options)
    assert read_config(tmp_path / "run")["options"]["anchor"] == 0.65
    assert "**Regression:**" in (tmp_path / "run" / "README.md").read_text("utf-8")


def write_mozilla_model(directory):
    directory.mkdir()
    vocabulary = pad_vocabulary(train_sentencepiece(ENGLISH + GERMAN, 320, byte_fallback=True), 17_000)
    translator = build_random_translator(ARCHITECTURES["tiny"], vocabulary)
    convert_mozilla_model(serialize_translator(translator, [(ENGLISH[0], GERMAN[0])]), "tiny", ["en"], "de", directory)
    return directory


@pytest.mark.parametrize("write_model", [write_t5_checkpoint, write_mozilla_model])
def test_fine_tuned_model_raises_int8_likelihood_of_targets(write_model, toy_data_directory, tmp_path):
    initial_directory = write_model(tmp_path / "initial")
    options = {"data": toy_data_directory / "pairs.en-de.tsv", "init": initial_directory, "steps": 4, "replay": 0}
    options |= {"batch_tokens": 100, "learning_rate": 0.02, "validations": 1, "precision": "fp32"}
    run_recipe(load_recipe("translate", overrides=options), tmp_path / "run")
    initial, trained = (load_components(directory)[0] for directory in (initial_directory, tmp_path / "run"))
    assert trained.weights.keys() == initial.weights.keys()
    assert np.array_equal(trained.weights["words.@all.pieces.table"], initial.weights["words.@all.pieces.table"])
    assert compute_int8_log_likelihood(trained) > compute_int8_log_likelihood(initial)


def compute_int8_log_likelihood(component):
    """Return the log-likelihood of GERMAN[0] as the translation of ENGLISH[0], from the exported graphs."""
    translator = Translator(component, OnnxBackend(1))
    source_text = translator.config.prompts.get("de", "") + ENGLISH[0]
    source_ids, mask = pad_sequences(encode_sources(translator.get_source_tokenizer(), [source_text]))
    encoder_outputs = translator.get_graph("encode")(ids=source_ids, mask=mask)
    state = start_decoding(translator.get_graph("step", "de"), encoder_outputs, component.network_config, "de")
    return state.score_targets(np.array(encode_targets(translator.get_vocabulary("all"), GERMAN[:1]))).sum()


def test_pretrained_translator_rejects_unsupported_direction(marian_directory, toy_data_directory, tmp_path):
    options = {"data": toy_data_directory / "pairs.en-de.tsv", "init": marian_directory, "to": "en"}
    with pytest.raises(UsageError, match="from de to en"):
        anytell.train("translate", output_directory=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_filename_selects_the_direction_whatever_the_key_order(marian_directory, tmp_path, monkeypatch):
    (path := tmp_path / "pairs.en-de.jsonl").write_text(json.dumps({"de": GERMAN[0], "en": ENGLISH[0]}))
    (component,) = load_components(marian_directory)
    monkeypatch.setattr(initialization, "find_pretrained_translator", lambda _, *pair: ("-".join(pair), component))
    recipe = load_recipe("translate", overrides={"data": path, "init": marian_directory})
    assert initialization.resolve_translation_options(recipe)["init"] == "en-de"


def test_replay_adds_general_sentences_translated_by_init(fine_tuned_directory):
    recipe = load_recipe("translate", ["data=x", "replay=0.1"], overrides={"init": fine_tuned_directory})
    examples = build_replay_examples(recipe, {("en", "de"): 200, ("de", "en"): 200})
    assert examples and {example.lang for example in examples} == {"de"}
    (expected,) = anytell.load(fine_tuned_directory).translate(examples[0].source, "de", beams=2)
    assert examples[0].target.rstrip(".?") == expected.text.rstrip(".?")


def test_resumed_run_reuses_its_replayed_translations(fine_tuned_directory, tmp_path, monkeypatch):
    recipe = load_recipe("translate", ["data=x", "replay=0.1"], overrides={"init": fine_tuned_directory})
    recipe.set_checkpoint_directory(tmp_path)
    expected = build_replay_examples(recipe, {("en", "de"): 200})
    monkeypatch.setattr(general_text, "translate_with_cache", lambda _, texts, *_options: ["Anders."] * len(texts))
    assert expected and build_replay_examples(recipe, {("en", "de"): 200}) == expected


def test_extend_shortlist_replaces_rarest_unused_tokens():
    vocabulary = build_tiny_tokenizer()
    period_id = vocabulary.token_to_id(".")
    shortlist = np.array([period_id, 10, 11, 12, 13])
    assert extend_shortlist(shortlist, {13, 20, 21}, vocabulary).tolist() == [period_id, 10, 21, 20, 13]


def test_extend_lexicon_adds_missing_targets_to_cooccurring_source_token():
    weights = {LEXICON_OFFSETS: np.array([0, 0, 1, 1, 2], np.int32), LEXICON_IDS: np.array([10, 11], np.int32)}
    sources, targets = [[1, 2], [2, 3], [1, 3]], [[10, 12, 5], [12, 11], [10, 11]]
    extended_weights = extend_lexicon(weights, np.array([5]), sources, targets)
    assert build_lexical_candidates(extended_weights, [[1], [2], [3]], 0).tolist() == [[10], [12], [11]]


@pytest.mark.parametrize(
    ("pair", "expected"),
    [
        (("%d rows of {name}", "{name} hat %d Zeilen"), ("X1 rows of X2", "X2 hat X1 Zeilen")),
        (("<b>%s</b> or %s", "<b>%s</b> oder %s"), ("X1 or X2", "X1 oder X2")),
        (("%s of %s", "%2$s von %1$s"), ("%s of %s", "%2$s von %1$s")),
    ],
)
def test_substitute_identifiers_masks_same_markup_on_both_sides(pair, expected):
    assert substitute_identifiers(*pair) == expected
