"""Line breaking of a translated paragraph into the boxes of its source, at the largest font size that fits."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from anytell.inputs.documents.pdf.fonts import Font, FontSelector, ShapedGlyph, is_western_text
from anytell.inputs.documents.pdf.glyphs import Style
from anytell.inputs.documents.pdf.paragraphs import Block, Span

SCALE_STEP = 0.97
_CJK = r"\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef"
_CLOSING_PUNCTUATION = "、。，．：；！？）」』】》ー"
_SOUTHEAST_ASIAN = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
# Spaces; a CJK character with its punctuation; 12 characters of a script such as Thai, with their marks; or a word.
_WORD = re.compile(
    rf" +|[（「『【《]*[{_CJK}][{_CLOSING_PUNCTUATION}]*|[{_SOUTHEAST_ASIAN}]{{1,12}}[^\w ]*"
    rf"|[^ {_CJK}]+[{_CLOSING_PUNCTUATION}]*"
)


class Run(NamedTuple):
    font: Font
    color: str
    glyphs: list[ShapedGlyph]
    direction: str  # "ltr", "rtl", or "" for punctuation
    is_space: bool


class Word(NamedTuple):
    runs: list[Run]
    width: float  # in units of the font size
    is_space: bool


class PlacedLine(NamedTuple):
    page_index: int
    operations: str
    fonts: list[Font]


def typeset_paragraph(
    spans: list[Span], blocks: list[Block], fonts: FontSelector, *, is_right_to_left: bool
) -> list[PlacedLine]:
    words, scale = list(_shape_words(spans, fonts, is_right_to_left)), 1.0
    while (lines := _break_lines(words, blocks, scale)) is None:
        scale *= SCALE_STEP
    placed_lines = []
    for index, (block, left, baseline, line) in enumerate(lines):
        size, space_count = block.size * scale, sum(word.is_space for word in line)
        slack = (block.right - left) / size - sum(word.width for word in line)
        is_justified = block.alignment == "justify" and index < len(lines) - 1 and slack < 0.6 * space_count
        if block.alignment == "center":
            left += slack * size / 2
        elif is_right_to_left and not is_justified:
            left += slack * size
        runs = [run for word in line for run in word.runs]
        runs = _reorder_runs(runs) if is_right_to_left else runs
        operations = _format_line(runs, left, baseline, size, slack / space_count if is_justified else 0)
        placed_lines.append(PlacedLine(block.page_index, operations, [run.font for run in runs]))
    return placed_lines


def _get_direction(text: str) -> str:
    classes = set(map(unicodedata.bidirectional, text))
    return "rtl" if classes & {"R", "AL"} else "ltr" if classes & {"L", "EN", "AN"} else ""


def _shape_words(spans: list[Span], fonts: FontSelector, is_right_to_left: bool) -> Iterator[Word]:
    text = "".join(text for text, _ in spans)
    styles = [style for text, style in spans for _ in text]
    is_western = is_western_text(text)

    def iter_font_runs(piece: str, style: Style) -> Iterator[tuple[Font, str]]:
        if font := fonts.select_font(piece, style, allows_standard_font=is_western):
            yield font, piece
        elif len(piece) > 1:  # a symbol that no font has is dropped
            yield from (run for character in piece for run in iter_font_runs(character, style))

    for match in _WORD.finditer(text):
        runs, is_space = [], match[0][0] == " "
        # In right-to-left text, a number or a Latin word is shaped apart from its prefix and its punctuation.
        pieces = re.split(r"([A-Za-z\d](?:[!-~]*[A-Za-z\d%])?)", match[0]) if is_right_to_left else [match[0]]
        position = match.start()
        for piece in pieces:
            direction = _get_direction(piece)
            is_reversed = direction == "rtl" or (is_right_to_left and not direction)
            for style, indices in groupby(range(position, position + len(piece)), styles.__getitem__):
                for font, run_text in iter_font_runs("".join(text[index] for index in indices), style):
                    glyphs = font.shape_text(run_text, is_right_to_left=is_reversed)
                    runs.append(Run(font, style.color, glyphs, direction, is_space))
            position += len(piece)
        width = sum(glyph.advance for run in runs for glyph in run.glyphs)
        yield Word(runs, width, is_space)


def _break_lines(
    words: list[Word], blocks: list[Block], scale: float
) -> list[tuple[Block, float, float, list[Word]]] | None:
    """Return the block, left edge, baseline and words of each line, or None if `words` do not fit at `scale`."""
    lines, index = [], 0
    for block in blocks:
        size, top, bottom = block.size, block.lines[0].main_glyph.baseline, block.lines[-1].main_glyph.baseline
        leading = (top - bottom) / (len(block.lines) - 1) if len(block.lines) > 1 else 1.1 * size
        line_count = int((top - bottom + size * (1 - scale) * 1.1) / (leading * scale) + 1.01)
        first_baseline = top + (0.8 * size * (1 - scale) if line_count > 1 else 0)
        for line_index in range(line_count):
            left = (
                block.left
                if block.alignment == "center"
                else block.lines[min(line_index, 1, len(block.lines) - 1)].left
            )
            available_width, line = max(block.right - left, size) / (size * scale) + 0.01, list[Word]()
            while index < len(words) and (words[index].is_space or words[index].width <= available_width):
                if line or not words[index].is_space:
                    line.append(words[index])
                    available_width -= words[index].width
                index += 1
            line = line[:-1] if line and line[-1].is_space else line
            if not line:
                break
            lines.append((block, left, first_baseline - line_index * leading * scale, line))
    return lines if index == len(words) else None


def _reorder_runs(runs: list[Run]) -> list[Run]:
    """Return the runs of a right-to-left line from left to right. A left-to-right phrase retains its order."""
    directions = "".join(run.direction[:1] or "n" for run in runs)
    groups = [runs[match.start() : match.end()] for match in re.finditer(r"l(?:n*l)*|.", directions)]
    return [run for group in reversed(groups) for run in group]


def _format_line(runs: list[Run], left: float, baseline: float, size: float, word_spacing: float) -> str:
    operations, state = [f"BT 1 0 0 1 {left:.2f} {baseline:.2f} Tm"], None
    for font, color, glyphs, _, is_space in runs:
        if state != (font.name, color):
            state = font.name, color
            operations.append(f"/Anytell{font.name} {size:.3f} Tf {color}")
        for y_offset, group in groupby(glyphs, lambda glyph: glyph.y_offset):
            items = []
            for glyph in group:
                excess = glyph.advance - glyph.width - glyph.x_offset + (word_spacing if is_space else 0)
                items.append(f"{_format_adjustment(glyph.x_offset)}<{glyph.code}>{_format_adjustment(excess)}")
            operation = f"[{''.join(items).replace('><', '')}] TJ"
            operations.append(f"{y_offset * size:.2f} Ts {operation} 0 Ts" if y_offset else operation)
    return " ".join([*operations, "ET"])


def _format_adjustment(distance: float) -> str:
    return f" {-1000 * distance:.0f} " if abs(distance) > 0.001 else ""
