"""Concept retrieval with back-off, the user's lexicon, and the rules that the built-in lexicon obeys."""

import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anytell.errors import InputError, LimitError
from anytell.runtime.captioning.lexicon import LEXICON_FILE, Concept, Lexicon
from anytell.runtime.captioning.user_lexicon import LexiconEntry, add_entries, read_lexicon_entries
from anytell.runtime.model_directory.components import BUILT_IN_DIRECTORY

CAPTIONER_DIRECTORY = BUILT_IN_DIRECTORY / "default" / "captioner"
HYPERNYMS = {"dog": "", "beagle": "dog", "collie": "dog", "pug": "dog", "ball": "", "tennis ball": "ball"}
LEXICON = Lexicon(
    [Concept(name, f"{name}s", "a", hypernym) for name, hypernym in HYPERNYMS.items()],
    np.eye(6, dtype=np.float32),
    np.zeros(6, np.float32),
    np.zeros(6, np.float32),
)


def retrieve_names(lexicon, probabilities):
    slots = lexicon.retrieve_concepts(np.log(np.array([probabilities]) + 1e-9))
    return [lexicon.concepts[index].name for index in slots.indices[0] if index >= 0]


@pytest.mark.parametrize(
    ("probabilities", "expected"),
    [
        ([0.05, 0.9, 0.05, 0, 0, 0], ["beagle"]),
        ([0.05, 0.35, 0.3, 0.3, 0, 0], ["dog"]),
        ([0, 0.25, 0.2, 0.2, 0.05, 0.3], ["tennis ball", "dog"]),
    ],
)
def test_retrieve_concepts_backs_off_to_hypernym_when_hyponyms_compete(probabilities, expected):
    assert retrieve_names(LEXICON, probabilities) == expected


@given(st.integers(0, 999))
def test_retrieve_concepts_is_batch_invariant_and_returns_distinct_concepts(seed):
    logits = np.random.default_rng(seed).normal(0, 2, (4, 6))
    slots = LEXICON.retrieve_concepts(logits)
    assert np.array_equal(slots.indices[2:3], LEXICON.retrieve_concepts(logits[2:3]).indices)
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() > 0 for row in slots.indices)
    assert (slots.probabilities.sum(1) <= 1 + 1e-6).all()


def test_find_names_prefers_longest_match():
    assert LEXICON.find_names("Two pugs chasing a tennis ball.") == ["pug", "tennis ball"]


def test_add_entries_lets_user_name_replace_similar_concept():
    entries = read_lexicon_entries({"Ultra Sphere": "tennis ball"})
    lexicon = add_entries(LEXICON, entries, lambda prompts: LEXICON.embeddings[5:])
    slots = lexicon.retrieve_concepts(lexicon.compute_logits(0.2 * LEXICON.embeddings[5:]))
    assert lexicon.concepts[slots.indices[0, 0]][:3] == ("Ultra Sphere", "Ultra Spheres", "an")


@pytest.mark.parametrize(
    "content",
    [
        "X200\tred cordless drill\nshim\n",
        "\ufeffParts list\r\n\r\nDescription;NAME\r\nred cordless drill; X200\r\n;\r\n;shim\r\n",
        'name,description\nX200,"red  cordless drill"\nshim\nshim\n',
    ],
)
def test_read_lexicon_entries_accepts_table_variants(content, tmp_path):
    (path := tmp_path / "parts.txt").write_text(content, "utf-8", newline="")
    assert read_lexicon_entries(path) == (LexiconEntry("X200", "red cordless drill"), LexiconEntry("shim"))


@pytest.mark.parametrize(
    ("source", "error_class", "message"),
    [([], InputError, "no entries"), ([None], InputError, "None"), (["x"] * 20_001, LimitError, "20000")],
)
def test_read_lexicon_entries_rejects_invalid_source(source, error_class, message):
    with pytest.raises(error_class, match=message):
        read_lexicon_entries(source)


def test_built_in_captioner_has_no_word_for_origin_faith_health_wealth_occupation_or_insult():
    rows = [line.split("\t") for line in (CAPTIONER_DIRECTORY / LEXICON_FILE).read_text("utf-8").splitlines()[1:]]
    names = {row[0].lower() for row in rows}
    assert len(names) == len(rows) > 10_000 and {row[3].lower() for row in rows} <= names | {""}
    tokens = json.loads((CAPTIONER_DIRECTORY / "vocabulary.en.json").read_bytes())["model"]["vocab"]
    forbidden = """asian african arab indian mexican chinese caucasian jew jewish muslim christian hindu monk nun priest
    rabbi patient cripple invalid blind disabled fat obese pregnant beggar homeless tramp poor rich nurse doctor chef
    cook waiter farmer soldier policeman police officer teacher student worker veterinarian pilot cowboy maid bitch ass
    whore slut idiot moron negro coon gypsy redneck hooker terrorist criminal prisoner thief obama santa einstein"""
    words = {re.sub("(?<!blind)s$", "", word) for word in (*names, *tokens)} | names | tokens.keys()  # window blinds
    assert not words.intersection(forbidden.split())
