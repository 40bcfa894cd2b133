"""Alignment of the line breaks and annotations of a sentence with positions in its translation."""

import re
from bisect import bisect_left
from typing import NamedTuple

from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind
from anytell.inputs.text.writing_systems import CJK_RANGES

CJK_CHARACTER = re.compile(f"[{CJK_RANGES}]")
_WORD_SPACE = re.compile(r"(?<=\S) (?=(?:<g\d+>)*+[\w\"“„«(¿¡])")
_BREAK_OPPORTUNITY = re.compile(
    rf"{_WORD_SPACE.pattern}|(?<={CJK_CHARACTER.pattern})(?<![（「『《【])(?=[\u3041-\u30fa\u3400-\u9fff])"
)
_WORD_END = re.compile(rf"\S(?= )|{CJK_CHARACTER.pattern}")
_SENTENCE_PUNCTUATION = ".!?。！？"
_CLAUSE_PUNCTUATION = ",;:，；：、"
_SEARCH_RADIUS = 12  # number of candidates scored on each side of the proportional offset

type Span = tuple[int, int]


class Anchor(NamedTuple):
    token: MarkupToken
    relative_position: float  # offset in the source text, as a fraction of its length
    preceding_character: str


def align_anchors(anchors: list[Anchor], text: str) -> list[tuple[Span, MarkupToken]] | None:
    """Return the span of `text` that each anchor replaces, or None if `text` has too few positions for the hard breaks.

    Each anchor is aligned near its relative position in the source, preferably after punctuation.
    """
    if not anchors:
        return []
    has_visible_break = any(anchor.token.kind in (TokenKind.LINE_BREAK, TokenKind.HARD_BREAK) for anchor in anchors)
    pattern = _BREAK_OPPORTUNITY if has_visible_break else _WORD_SPACE
    candidates = [match.span() for match in pattern.finditer(text)]
    breaks = [anchor for anchor in anchors if anchor.token.kind is not TokenKind.ANNOTATION]
    if len(breaks) > len(candidates):
        breaks = [anchor for anchor in breaks if anchor.token.kind is TokenKind.HARD_BREAK] or breaks[: len(candidates)]
    if len(breaks) > len(candidates):
        return None
    break_spans, min_index = [], 0
    for index, anchor in enumerate(breaks):
        best_index = _select_break_index(anchor, text, candidates, min_index, len(candidates) - len(breaks) + index)
        break_spans.append((candidates[best_index], anchor.token))
        min_index = best_index + 1
    annotations = [anchor for anchor in anchors if anchor.token.kind is TokenKind.ANNOTATION]
    return break_spans + _align_annotations(annotations, text)


def _align_annotations(anchors: list[Anchor], text: str) -> list[tuple[Span, MarkupToken]]:
    """Return an empty span for each anchor, at the word end closest to its relative position."""
    if not anchors:
        return []
    word_ends = [0, *(match.end() for match in _WORD_END.finditer(text)), len(text)]
    spans = []
    for anchor in anchors:
        target_offset = anchor.relative_position * len(text)
        index = bisect_left(word_ends, target_offset, 1)
        previous_end, next_end = word_ends[index - 1], word_ends[index]
        offset = next_end if next_end - target_offset < target_offset - previous_end else previous_end
        spans.append(((offset, offset), anchor.token))
    return spans


def _select_break_index(anchor: Anchor, text: str, candidates: list[Span], min_index: int, max_index: int) -> int:
    """Return the index in [min_index, max_index] of the candidate with the lowest cost for `anchor`."""
    target_offset = anchor.relative_position * len(text)

    def compute_cost(index: int) -> float:
        """Return the distance from `target_offset` in characters, less a bonus for preceding punctuation."""
        offset = candidates[index][0]
        distance, preceding_character = abs(offset - target_offset), text[offset - 1]
        if anchor.preceding_character in _SENTENCE_PUNCTUATION and preceding_character in _SENTENCE_PUNCTUATION:
            return distance - 40
        if preceding_character in _SENTENCE_PUNCTUATION + _CLAUSE_PUNCTUATION:
            return distance - 6
        return distance

    center_index = bisect_left(candidates, (target_offset,), min_index, max_index)
    indices = range(max(min_index, center_index - _SEARCH_RADIUS), min(max_index, center_index + _SEARCH_RADIUS) + 1)
    return min(indices, key=compute_cost)
