"""Replacement of ranges of a source text."""

from collections.abc import Iterable

type Edit = tuple[int, int, str]  # start offset, end offset, replacement


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """Return `text` with `edits` applied. Their ranges must not overlap."""
    fragments, position = [], 0
    for start, end, replacement in sorted(edits):
        fragments += [text[position:start], replacement]
        position = end
    return "".join(fragments) + text[position:]
