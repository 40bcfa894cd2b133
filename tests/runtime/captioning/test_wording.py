"""Placeholder filling and the well-formedness filter."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anytell.runtime.captioning.lexicon import Concept
from anytell.runtime.captioning.wording import fill_placeholders, is_well_formed

ARMADILLO = Concept("armadillo", "armadillos", "an")
UKULELE = Concept("ukulele", "ukuleles", "a")
GUACAMOLE = Concept("guacamole", "", "")
SCISSORS = Concept("scissors", "scissors", "")


@pytest.mark.parametrize(
    ("template", "concept", "expected"),
    [
        ("a <0> in the grass", ARMADILLO, "an armadillo in the grass"),
        ("a brown <0>", ARMADILLO, "a brown armadillo"),
        ("a orange <0>", UKULELE, "an orange ukulele"),
        ("a man holding <0>", UKULELE, "a man holding a ukulele"),
        ("a bowl of a green <0>", GUACAMOLE, "a bowl of green guacamole"),
        ("a black and white <0> on a table", SCISSORS, "black and white scissors on a table"),
        ("a green and orange <0>s", ARMADILLO, "green and orange armadillos"),
        ("two <0> on a umbrella", ARMADILLO, "two armadillos on an umbrella"),
        ("two <0>s", GUACAMOLE, "guacamole"),
        (
            "a person in a uniform with <0>s , food and a oven",
            UKULELE,
            "a person in a uniform with ukuleles, food and an oven",
        ),
    ],
)
def test_fill_placeholders_makes_articles_and_number_agree(template, concept, expected):
    assert fill_placeholders(template.split(), [concept]) == expected


@given(
    st.lists(st.sampled_from(["a", "the", "two", "red", "old", "on", "holding", "<0>", "<0>s", "<1>"]), max_size=8),
    st.lists(st.sampled_from([ARMADILLO, UKULELE, GUACAMOLE, SCISSORS]), min_size=2, max_size=2),
)
def test_fill_placeholders_leaves_no_placeholder_or_wrong_article(tokens, concepts):
    phrase = fill_placeholders(tokens, concepts)
    assert "<" not in phrase
    if "a a" not in " ".join(tokens):
        assert not re.search(r"\ba (armadillo|old|guacamole|scissors|ukuleles)\b|\ban (ukulele|armadillos)", phrase)


@pytest.mark.parametrize(
    ("phrase", "expected"),
    [
        ("a pizza on a plate next to a fork", True),
        ("a man in a black jacket", True),
        ("a pizza that is on a cheese pizza", False),
        ("a giraffe next to two giraffes", False),
        ("a dog sitting on a", False),
        ("a black man holding a phone", False),
        ("two white young women", False),
    ],
)
def test_is_well_formed_rejects_repetition_truncation_and_skin_color(phrase, expected):
    assert is_well_formed(phrase) == expected
