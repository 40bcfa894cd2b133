"""Tests of the choices that `teach` makes before training."""

import pytest

import anytell
from anytell.training.recipes.zeronlg.add_language import select_teachers


@pytest.mark.parametrize(("lang", "expected"), [("cs", ["zero-shot", "small"]), ("de", ["small"])])
def test_second_teacher_joins_only_for_a_language_that_small_was_not_trained_on(lang, expected):
    assert [model.name for model in select_teachers(anytell.load("small"), lang, "en")] == expected
