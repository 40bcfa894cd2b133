"""Layout analysis of text lines: reading order, paragraphs and prominence. It needs only their bounding boxes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median

import numpy as np

MIN_COLUMN_ASPECT_RATIO = 9  # the typical line of a prose column is at least this wide, unlike a table cell
MAX_HEIGHT_RATIO = 1.45  # between the lines of a paragraph; box heights vary with ascenders and descenders
MAX_LINE_GAP = 0.55  # between the lines of a paragraph, in line heights
MAX_WORD_GAP = 0.75  # between two boxes of one line, in line heights
MAX_PROMINENT_ASPECT_RATIO = 12  # width adds to a paragraph's prominence up to this many line heights


@dataclass(frozen=True)
class TextLine:
    left: float
    top: float
    right: float
    bottom: float
    height: float  # perpendicular to the baseline
    corners: np.ndarray | None = field(default=None, compare=False)  # [4, 2], clockwise from the top left
    text: str = ""
    confidence: float = 0.0

    @property
    def center_y(self) -> float:
        return (self.top + self.bottom) / 2

    @property
    def width(self) -> float:
        return self.right - self.left

    def shares_row(self, other: TextLine) -> bool:
        return abs(self.center_y - other.center_y) < min(self.height, other.height) / 2


def _split_at_widest_gap(
    lines: Sequence[TextLine], get_interval: Callable[[TextLine], tuple[float, float]]
) -> list[list[TextLine]]:
    """Return the lines before and after the widest gap between their intervals, or [] if there is no gap."""
    sorted_lines = sorted(lines, key=get_interval)
    starts, ends = np.array([get_interval(line) for line in sorted_lines]).T
    gaps = starts[1:] - np.maximum.accumulate(ends)[:-1]
    if not gaps.size or gaps.max() <= 0:
        return []
    index = int(gaps.argmax()) + 1
    return [sorted_lines[:index], sorted_lines[index:]]


def _is_prose_column(lines: Sequence[TextLine]) -> bool:
    return len(lines) >= 3 and median(line.width / line.height for line in lines) >= MIN_COLUMN_ASPECT_RATIO


def sort_lines(lines: Sequence[TextLine]) -> list[TextLine]:
    """Return `lines` in reading order, by recursive XY cut. Prose is read by column, and a table by row."""
    sorted_lines: list[TextLine] = []
    regions = [list(lines)] if lines else []
    while regions:
        region = regions.pop()
        columns = _split_at_widest_gap(region, lambda line: (line.left, line.right))
        # The boxes of adjacent lines overlap, so only their middle halves are compared.
        rows = _split_at_widest_gap(
            region, lambda line: (line.center_y - line.height / 4, line.center_y + line.height / 4)
        )
        if parts := columns if columns and all(map(_is_prose_column, columns)) else rows or columns:
            regions += reversed(parts)
        else:
            sorted_lines += sorted(region, key=lambda line: (line.left, line.top))
    return sorted_lines


def _continues_paragraph(previous: TextLine, line: TextLine) -> bool:
    smaller_height, larger_height = sorted((previous.height, line.height))
    if larger_height > MAX_HEIGHT_RATIO * smaller_height:
        return False
    if previous.shares_row(line):
        return previous.left < line.left < previous.right + MAX_WORD_GAP * smaller_height
    gap = line.center_y - previous.center_y - (previous.height + line.height) / 2
    is_left_aligned = abs(previous.left - line.left) < smaller_height
    is_centered = abs(previous.left + previous.right - line.left - line.right) / 2 < smaller_height
    return line.center_y > previous.center_y and gap < MAX_LINE_GAP * larger_height and (is_left_aligned or is_centered)


def group_paragraphs(lines: Sequence[TextLine]) -> list[list[TextLine]]:
    """Group adjacent, aligned lines of similar height. The paragraphs are in the reading order of their first lines."""
    paragraphs: list[list[TextLine]] = []
    for line in sort_lines(lines):
        if paragraph := next((item for item in reversed(paragraphs) if _continues_paragraph(item[-1], line)), None):
            paragraph.append(line)
        else:
            paragraphs.append([line])
    return paragraphs


def compute_prominence(paragraph: Sequence[TextLine]) -> float:
    """Return a score that grows with font size and, more slowly, with length: a title outranks an axis label."""
    height = median(line.height for line in paragraph)
    return height * min(sum(line.width for line in paragraph) / height, MAX_PROMINENT_ASPECT_RATIO) ** 0.3


def format_rows(lines: Sequence[TextLine]) -> str:
    """Return the text of `lines` in reading order, with one output line per row."""
    sorted_lines = sort_lines(lines)
    continuations = (
        (" " if previous.shares_row(line) else "\n") + line.text for previous, line in pairwise(sorted_lines)
    )
    return sorted_lines[0].text + "".join(continuations) if lines else ""
