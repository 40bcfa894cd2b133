"""Inline tag pairs: encoded as markers in the model's input, and restored, well-nested, in the translation."""

import re
from collections.abc import Callable, Mapping
from itertools import pairwise

from anytell.inputs.text.markers import CLOSE_MARKERS, OPEN_MARKERS
from anytell.inputs.text.segments import Segment, TagPair
from anytell.inputs.text.writing_systems import find_token_spans, has_letters, is_word_character
from anytell.runtime.generation.alignment import Range

_TAG_MARKER_PATTERN = re.compile(f"[{OPEN_MARKERS}{CLOSE_MARKERS}]")
_INNER_WHITESPACE_PATTERN = re.compile(rf"(?<!\w)([{OPEN_MARKERS}])\s+|\s+([{CLOSE_MARKERS}])(?!\w)")


def find_inner_pairs(segment: Segment) -> list[TagPair]:
    """Return the tag pairs that contain letters but do not enclose the whole segment, in document order."""
    return [
        pair
        for pair in segment.markup.iter_descendants()
        if has_letters(segment.text[pair.start : pair.end]) and pair.end - pair.start < len(segment.text)
    ]


def find_markable_pairs(segment: Segment) -> list[TagPair]:
    """Return the inner pairs that do not split a word, up to the number of available markers."""
    text = segment.text

    def splits_word(offset: int) -> bool:
        return is_word_character(text[offset - 1 : offset]) and is_word_character(text[offset : offset + 1])

    pairs = [pair for pair in find_inner_pairs(segment) if not splits_word(pair.start) and not splits_word(pair.end)]
    return pairs[: len(OPEN_MARKERS)]


def insert_tag_markers(text: str, pairs: list[TagPair]) -> str:
    """Insert markers around the content of each pair, excluding its leading and trailing whitespace."""
    insertions: list[tuple[int, int, str]] = []  # offset, nesting order, marker
    for index, pair in enumerate(pairs):
        start, end = _trim_range(text, pair.start, pair.end)
        insertions += (start, 1 + index, OPEN_MARKERS[index]), (end, -index, CLOSE_MARKERS[index])
    for offset, _, marker in sorted(insertions, reverse=True):
        text = text[:offset] + marker + text[offset:]
    return text


def extract_tag_markers(output_text: str, pairs: list[TagPair]) -> tuple[str, dict[TagPair, Range]]:
    """Return `output_text` without tag markers, and the range of each pair whose two markers occur in order."""
    if not _TAG_MARKER_PATTERN.search(output_text):
        return output_text, {}
    output_text = _INNER_WHITESPACE_PATTERN.sub(r"\1\2", output_text)
    text = _TAG_MARKER_PATTERN.sub("", output_text)
    leading_whitespace, text = len(text) - len(text.lstrip()), text.strip()
    offsets = {
        match[0]: match.start() - marker_count - leading_whitespace
        for marker_count, match in enumerate(_TAG_MARKER_PATTERN.finditer(output_text))
    }
    ranges = {
        pair: _trim_range(text, max(offsets[open_marker], 0), min(max(offsets[close_marker], 0), len(text)))
        for pair, open_marker, close_marker in zip(pairs, OPEN_MARKERS, CLOSE_MARKERS, strict=False)
        if open_marker in offsets and close_marker in offsets
    }
    return text, {pair: (start, end) for pair, (start, end) in ranges.items() if start < end}


def restore_tags(
    text: str,
    root: TagPair,
    marked_ranges: Mapping[TagPair, Range],
    hints: Mapping[TagPair, str],
    render_text: Callable[[int, int], str],
) -> str:
    """Return the translation `text` with every tag pair below `root` inserted, nested as in the source.

    A pair encloses its entry in `marked_ranges` if no sibling overlaps it, and otherwise the words that are most
    similar to its entry in `hints`. `render_text` returns the final text between two offsets.
    """

    def render_children(parent: TagPair, start: int, end: int) -> str:
        intervals: list[tuple[int, int, TagPair | None]] = [(start, end, None)]  # None marks a free interval
        # A pair with one tag in another segment extends to the boundary of its interval, so it is assigned first.
        for pair in sorted(
            parent.children, key=lambda pair: (bool(pair.opening_tag and pair.closing_tag), pair not in marked_ranges)
        ):
            free_ranges = [(low, high) for low, high, assigned_pair in intervals if not assigned_pair]
            marked_range = marked_ranges.get(pair)
            if (pair.start, pair.end) == (parent.start, parent.end) and len(parent.children) == 1:
                pair_start, pair_end = start, end
            elif marked_range and any(low <= marked_range[0] and marked_range[1] <= high for low, high in free_ranges):
                pair_start, pair_end = marked_range
            else:
                relative_start = (pair.start - parent.start) / max(parent.end - parent.start, 1)
                hint = text[slice(*marked_range)] if marked_range else hints[pair]
                pair_start, pair_end = _find_best_range(text, hint, free_ranges, start + relative_start * (end - start))
            index = next(
                index
                for index, (low, high, assigned_pair) in enumerate(intervals)
                if not assigned_pair and low <= pair_start and pair_end <= high
            )
            low, high, _ = intervals[index]
            intervals[index] = (pair_start if pair.opening_tag else low, pair_end if pair.closing_tag else high, pair)
            if pair.closing_tag:
                intervals.insert(index + 1, (pair_end, high, None))
            if pair.opening_tag:
                intervals.insert(index, (low, pair_start, None))
        return "".join(
            pair.opening_tag + render_children(pair, low, high) + pair.closing_tag if pair else render_text(low, high)
            for low, high, pair in intervals
        )

    return render_children(root, 0, len(text))


def find_similar_range(text: str, hint: str, relative_start: float) -> Range:
    """Return the words of `text` that are most similar to `hint`, or an empty range if none are similar."""
    start, end = _find_best_range(text, hint, [(0, len(text))], relative_start * len(text))
    return (start, end) if _compute_similarity(_extract_bigrams(hint), text[start:end]) >= 0.25 else (0, 0)


def _find_best_range(text: str, hint: str, free_ranges: list[Range], expected_start: float) -> Range:
    """Return the word sequence within `free_ranges` that is most similar to `hint`.

    The score is the Jaccard similarity of character bigrams, minus a penalty for the distance from `expected_start`.
    """
    hint_length = len(find_token_spans(hint))
    candidates: list[Range] = []
    for low, high in free_ranges:
        word_spans = find_token_spans(text, low, high)
        if not hint_length:  # a pair without words is inserted between two words
            candidates += [(left[1], right[0]) for left, right in pairwise(word_spans)]
            continue
        for length in range(max(hint_length - 2, 1), hint_length + 3):
            first_and_last_spans = zip(word_spans, word_spans[length - 1 :], strict=False)
            candidates += [(first[0], last[1]) for first, last in first_and_last_spans]
        if 0 < len(word_spans) < hint_length:
            candidates.append((word_spans[0][0], word_spans[-1][1]))
    hint_bigrams = _extract_bigrams(hint.strip())

    def score_candidate(candidate: Range) -> float:
        similarity = _compute_similarity(hint_bigrams, text[slice(*candidate)])
        return similarity - 0.2 * abs(candidate[0] - expected_start) / max(len(text), 1)

    if not candidates:
        candidates = [(offset, offset) for free_range in free_ranges for offset in free_range]
    return max(candidates, key=score_candidate)


def _compute_similarity(hint_bigrams: set[tuple[str, str]], text: str) -> float:
    bigrams = _extract_bigrams(text)
    return len(hint_bigrams & bigrams) / len(hint_bigrams | bigrams)


def _extract_bigrams(text: str) -> set[tuple[str, str]]:
    return set(pairwise(f" {text.lower()} "))


def _trim_range(text: str, start: int, end: int) -> Range:
    """Return the range `start:end` of `text` without its leading and trailing whitespace."""
    content = text[start:end]
    return start + len(content) - len(content.lstrip()), start + len(content.rstrip())
