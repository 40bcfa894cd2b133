"""Projection of a source range onto its translation, through a token alignment."""

import pytest

from anytell.runtime.generation.alignment import project_range

SOURCE = "Open the new settings menu now"
TARGET_PIECES = [("Öffne", "Open"), (" jetzt", "now"), (" das", "the"), (" neue", "new")]
TARGET_PIECES += [(" Ein", "settings"), ("stell", "settings"), ("ungs", "settings"), ("menü", "menu")]


def find_range(text, phrase):
    return text.index(phrase), text.index(phrase) + len(phrase)


@pytest.mark.parametrize(
    ("phrase", "expected"),
    [
        ("now", "jetzt"),
        ("new settings menu", "neue Einstellungsmenü"),
        ("menu", "Einstellungsmenü"),
        ("Open the", "Öffne jetzt das"),
        (" ", None),
    ],
)
def test_project_range_selects_whole_words(phrase, expected):
    target = "".join(piece for piece, _ in TARGET_PIECES)
    alignment = [(find_range(SOURCE, word), find_range(target, piece.strip())) for piece, word in TARGET_PIECES]
    target_range = project_range(alignment, find_range(SOURCE, phrase), target)
    assert (target_range and target[slice(*target_range)]) == expected
