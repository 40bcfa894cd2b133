"""The selection of the passages that a caption quotes, with a scripted detector and recognizer."""

import numpy as np
import pytest

from anytell.runtime.ocr import passages
from anytell.runtime.ocr.layout import TextLine


@pytest.fixture
def read_quotes(monkeypatch):
    """Return a function from the (text, height, confidence) of separate lines to the quoted texts."""

    def read_lines(*specifications):
        lines = [
            TextLine(0, 200 * index, height * len(text) / 2, 200 * index + height, height, None, text, confidence)
            for index, (text, height, confidence) in enumerate(specifications)
        ]
        monkeypatch.setattr(passages, "detect_lines", lambda *_: lines)
        monkeypatch.setattr(passages, "recognize_line", lambda _, line: line)
        return [passage.text for passage in passages.read_main_passages(np.zeros((1, 1, 3)))]

    return read_lines


def test_small_text_needs_a_higher_confidence(read_quotes):
    assert read_quotes(("Welcome o our site", 14, 0.95)) == []
    assert read_quotes(("Welcome to our site", 14, 0.99)) == ["Welcome to our site"]
    assert read_quotes(("Welcome to our site", 40, 0.95)) == ["Welcome to our site"]


def test_tick_labels_are_not_quoted_but_a_phone_number_on_a_sign_is(read_quotes):
    ticks = [("10 15 20 25 30", 30, 1), ("0 2 4 6 8", 30, 1), ("1.0 1.5 2.0 2.5", 30, 1)]
    assert read_quotes(("Daily inflammation", 20, 1), *ticks) == ["Daily inflammation"]
    assert read_quotes(("For sale", 60, 1), ("0800 12 34 56", 40, 1)) == ["For sale", "0800 12 34 56"]
