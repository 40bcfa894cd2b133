"""Tests of training data preparation: normalization, vocabularies, word alignment, markers, noise and sampling."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anytell.inputs.corpora import Bitext
from anytell.inputs.text.markers import CLOSE_MARKERS, MARKERS, OPEN_MARKERS, PLACEHOLDERS
from anytell.inputs.text.normalization import format_sentence, match_final_punctuation, normalize_text
from anytell.runtime.vocabulary.tokenization import decode_target, encode_targets
from anytell.training.data.datasets import DataSource, expand_sources, read_monolingual, split_validation
from anytell.training.data.noising import add_token_noise
from anytell.training.data.placeholders import insert_markers
from anytell.training.data.word_alignment import Aligner
from anytell.training.seq2seq.vocabulary import train_vocabulary
from tests.support.training import generate_toy_pairs

PAIRS = [*generate_toy_pairs(), ("Ada has 12 red boxes.", "12 rote Kästen hat Ada.")]
ALIGNER = Aligner(Bitext("toy", "en", "de", PAIRS))


@pytest.mark.parametrize(
    ("text", "lang", "expected"),
    [
        ("两 只 猫 在 New York 睡 觉 。", "zh", "两只猫在 New York 睡觉。"),
        ("一只狗,一只猫", "zh", "一只狗，一只猫。"),
        ("a dog , running .", "en", "A dog, running."),
        ("A LOUD CAPTION", "en", "A loud caption."),
        ("a sign says “stop.”", "en", "A sign says “stop.”"),
        ("qui est là ?", "fr", "Qui est là ?"),
    ],
)
def test_format_sentence_normalizes_spacing_case_and_punctuation(text, lang, expected):
    assert format_sentence(text, lang) == expected == normalize_text(expected, lang)


@pytest.mark.parametrize(
    ("text", "source", "lang", "expected"),
    [("Speichern.", "Save", "de", "Speichern"), ("你好", "Hello.", "zh", "你好。"), ("Qui", "谁？", "fr", "Qui ?")],
)
def test_match_final_punctuation_follows_source(text, source, lang, expected):
    assert match_final_punctuation(text, source, lang) == expected


@pytest.mark.parametrize("subwords", ["bpe", "wordpiece"])
def test_vocabulary_round_trips_text_with_markers(subwords):
    vocabulary = train_vocabulary([german for _, german in PAIRS], 100, "de", subwords)
    texts = ["Der ⑴Ball❶ ist ①.", "⑵Der Strich❷ hat 12 Kästen."]
    sequences = encode_targets(vocabulary, texts)
    assert [decode_target(vocabulary, token_ids) for token_ids in sequences] == texts
    assert "▁Ball" in map(vocabulary.id_to_token, sequences[0])


def test_aligner_links_words_to_their_translations():
    source, target = PAIRS[0]
    translations = {source[slice(*link.source)]: target[slice(*link.target)] for link in ALIGNER.find_links(0)}
    assert translations.items() >= {"box": "Kasten", "red": "rot", "left": "links"}.items()
    assert dict(ALIGNER.extract_lexicon())["green"] == "grün"


@given(st.integers(0, len(PAIRS) - 1), st.integers(0, 999))
def test_insert_markers_adds_each_marker_once_to_source_and_target(index, seed):
    rng = np.random.default_rng(seed)
    source, target = insert_markers(*PAIRS[index], ALIGNER.find_links(index), rng, mark_any_word=True)
    source_markers, target_markers = (sorted(re.findall(f"[{MARKERS}]", text)) for text in (source, target))
    assert source_markers == target_markers == sorted(set(source_markers)) != []
    for open_marker, close_marker in zip(OPEN_MARKERS, CLOSE_MARKERS, strict=True):
        assert target.find(open_marker) <= target.find(close_marker)
    assert "12" not in source or not set(source) & set(PLACEHOLDERS)


@given(st.integers(0, 999), st.integers(0, 4))
def test_token_noise_respects_max_shuffle_distance(seed, max_distance):
    token_ids = add_token_noise(range(30), np.random.default_rng(seed), -1, max_shuffle_distance=max_distance)
    assert sorted(token_ids) == list(range(30))
    assert np.abs(np.array(token_ids) - np.arange(30)).max() <= max_distance


def test_token_noise_matches_drop_and_mask_probabilities():
    token_ids = add_token_noise(range(10_002), np.random.default_rng(0), -1, mask_probability=0.2, drop_probability=0.1)
    assert (len(token_ids), token_ids.count(-1)) == pytest.approx((9000, 1800), rel=0.05)


def test_sample_items_smaller_sample_is_prefix_of_larger(tmp_path):
    small_sample, large_sample = (DataSource(tmp_path, fraction).sample_items(range(100)) for fraction in (0.5, 0.8))
    assert large_sample[:50] == small_sample


def test_split_validation_removes_duplicates_of_held_out_items():
    train_items, validation_items = split_validation([*range(100)] * 2, [])
    assert validation_items and not set(train_items) & set(validation_items)


def test_read_monolingual_disjoint_assigns_each_row_to_one_language(toy_data_directory):
    sources = expand_sources([str(toy_data_directory / "pairs.en-de.tsv")], ())
    (_, _, english_texts), (_, _, german_texts) = read_monolingual(sources, (), None, disjoint=True)
    assert len(english_texts) == len(german_texts) == 24
    assert not {dict(PAIRS)[text] for text in english_texts} & set(german_texts)


def test_read_monolingual_disjoint_handles_repeated_file_and_empty_cells(tmp_path):
    rows = [
        f"Dog {index} runs.\t{'' if index == 1 else f'Hund {index} rennt.'}\tChien {index} court." for index in range(9)
    ]
    (tmp_path / "all.tsv").write_text("\n".join(["en\tde\tfr", *rows]), "utf-8")
    sources = expand_sources([f"{tmp_path}/all.tsv@de", f"{tmp_path}/all.tsv@fr"], ())
    row_indices = {
        lang: sorted(int(text.split()[1]) for text in texts)
        for _, lang, texts in read_monolingual(sources, (), None, disjoint=True)
    }
    assert row_indices == {"de": [0, 2, 4, 6, 8], "fr": [1, 3, 5, 7]}
