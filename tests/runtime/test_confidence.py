"""Confidence calibration, proper name detection, temperature sampling and weight file compaction."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anytell.inputs.corpora import Bitext
from anytell.inputs.text.protected_spans import PLACEHOLDER
from anytell.inputs.text.segments import segment_text
from anytell.runtime.confidence import calibrate_confidence, compute_caption_features, compute_translation_features
from anytell.runtime.model_directory.components import ModelComponent
from anytell.runtime.model_directory.weights import WEIGHTS_FILE, compact_weights_file, read_weights, write_weights
from anytell.runtime.results import Result
from anytell.runtime.translation.proper_names import is_name
from anytell.runtime.translation.text_pipeline import translate_texts
from anytell.training.data.datasets import DataSource
from anytell.training.data.sampling import apply_temperature_sampling
from anytell.training.data.translation_examples import find_copied_words
from anytell.training.recipes.calibration.task import fit_confidence_weights
from tests.support.training import build_tiny_tokenizer


def build_component(**weights_by_language):
    return ModelComponent(Path(), Path(), {"confidence": weights_by_language})


@given(st.text(), st.text(), st.floats(0, 1), st.lists(st.floats(-1e3, 1e3), min_size=7, max_size=11))
def test_calibrate_confidence_returns_probability_for_any_text(source_text, output_text, raw_confidence, weights):
    result = Result(output_text, "de", raw_confidence)
    features = compute_translation_features(result, source_text, {"a"}, build_tiny_tokenizer())
    calibrated_result = calibrate_confidence(build_component(de=weights), result, features)
    assert calibrated_result.text == output_text and 0 <= calibrated_result.confidence <= 1
    assert raw_confidence or not calibrated_result.confidence
    assert calibrate_confidence(build_component(fr=weights), result, []) == result


def test_fit_confidence_weights_recovers_true_probabilities():
    rng = np.random.default_rng(0)
    results = [
        Result("x" * length, "en", raw_confidence)
        for length, raw_confidence in zip(rng.integers(9, 90, 4000), rng.uniform(0.1, 1, 4000), strict=True)
    ]
    features = np.array([compute_caption_features(result, None) for result in results])
    true_probabilities = 1 / (1 + np.exp(-2 - 3 * features[:, 0]))
    noisy_scores = 2 + 3 * features[:, 0] + rng.logistic(size=len(results))
    component = build_component(en=fit_confidence_weights(features, noisy_scores))
    predictions = [
        calibrate_confidence(component, result, row).confidence for result, row in zip(results, features, strict=True)
    ]
    assert np.abs(predictions - true_probabilities).mean() < 0.02


@given(st.lists(st.integers(1, 500), min_size=2, max_size=4), st.floats(1, 10))
def test_temperature_sampling_preserves_total_and_flattens_sizes(sizes, temperature):
    corpora = [
        (DataSource(Path()), Bitext("", "en", str(index), [("a", "b")] * size)) for index, size in enumerate(sizes)
    ]
    sampled_sizes = np.array(
        [source.fraction * len(bitext.pairs) for source, bitext in apply_temperature_sampling(corpora, temperature)]
    )
    assert sampled_sizes.sum() == pytest.approx(sum(sizes))
    assert sampled_sizes / sampled_sizes[0] == pytest.approx((np.array(sizes) / sizes[0]) ** (1 / temperature))
    assert [source.fraction for source, _ in apply_temperature_sampling(corpora, 1)] == [1] * len(sizes)


@pytest.mark.parametrize(
    ("word", "source", "to", "expected"),
    [
        ("Zork", "en", "de", True),
        ("Tower", "en", "de", False),
        ("Anna", "en", "de", True),
        ("Anna", "en", "zh", False),
        ("Wassertower", "de", "en", False),
        ("Eisentower", "en", "de", True),
        ("Москва", "ru", "en", False),
    ],
)
def test_is_name_distinguishes_names_from_known_words(word, source, to, expected):
    assert is_name(word, {"tower", "anna", "Anna"}, source, to) == expected


def test_is_name_supports_language_specific_and_multiword_entries():
    known_words = {"florida", "black", "beauty", "horse", "Florida@de", "+Black", "+Beauty@de"}
    assert [is_name("Florida", known_words, "en", to) for to in ("de", "fr")] == [True, False]
    assert not is_name("Black", known_words, "en", "de")
    bigrams = "Black Beauty", "Black Zork", "Black Horse"
    assert [is_name(bigram, known_words, "en", "de") for bigram in bigrams] == [True, True, False]
    assert not is_name("Black Beauty", known_words, "en", "fr")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("She reads Black Beauty aloud.", "She reads X1 aloud."),
        ("She reads Black Zork Beauty aloud.", "She reads X1 aloud."),
        ("Black Beauty is never dull.", "Black Beauty is never dull."),
        ("The Black Beauty of the Night", "The Black Beauty of the Night"),
    ],
)
def test_segment_text_masks_multiword_names_except_at_sentence_start_or_in_title_case(text, expected):
    known_words = {*text.lower().split(), "+Black", "+Beauty"} - {"zork"}
    (segment,) = segment_text(text, "de", "en", None, partial(is_name, known_words=known_words, source="en", to="de"))
    assert segment.text == expected.replace("X1", PLACEHOLDER)


def test_find_copied_words_lists_words_preserved_by_translations():
    def build_bitexts(source, target, *pairs):
        reversed_pairs = [pair[::-1] for pair in pairs]
        return [Bitext("", source, target, [*pairs] * 6), Bitext("", target, source, reversed_pairs * 6)]

    german_bitexts = build_bitexts(
        "en",
        "de",
        ("We saw Black Beauty in Florida.", "Wir sahen Black Beauty in Florida."),
        ("A black cat in a black cellar is a beauty of beauty.", "Eine schwarze Katze im Keller ist eine Schönheit."),
    )
    french_bitexts = build_bitexts("en", "fr", ("Ask Keller about Florida.", "Demande à Keller sur la Floride."))
    entries = find_copied_words(german_bitexts + french_bitexts)
    assert {"Florida@de", "+Black@de", "+Beauty@de"} <= entries
    assert not {"Florida", "Florida@fr", "Black", "Black@de", "Keller", "Keller@fr", "Katze"} & entries


def test_translate_texts_calibrates_with_names_restored():
    calls = []

    def calibrate_result(result, source_text):
        calls.append((source_text, result.text))
        return replace(result, confidence=0.25)

    def translate_sentences(sentences):
        return [Result(sentence.replace("runs", "rennt"), "de", 0.9) for sentence in sentences]

    (result,) = translate_texts(
        ["<b>Zork runs.</b>"], translate_sentences, to="de", is_name="Zork".__eq__, calibrate=calibrate_result
    )
    assert calls == [("Zork runs.", "Zork rennt.")]
    assert result == Result("<b>Zork rennt.</b>", "de", 0.25)


def test_compact_weights_file_reduces_size_and_round_trips(tmp_path):
    matrix = np.random.default_rng(0).normal(size=(40, 50)).astype(np.float32)
    write_weights(tmp_path, {"a.table": matrix, "b.table": matrix, "positions": matrix})
    path = tmp_path / WEIGHTS_FILE
    original_tensors, original_size = read_weights(path), path.stat().st_size
    compact_weights_file(path)
    restored_tensors = read_weights(path)
    assert path.stat().st_size < 0.6 * original_size
    assert restored_tensors.keys() == original_tensors.keys()
    for name, tensor in original_tensors.items():
        assert tensor.dtype == restored_tensors[name].dtype and np.allclose(tensor, restored_tensors[name], rtol=1e-3)
