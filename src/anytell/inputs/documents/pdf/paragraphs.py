"""Grouping of glyphs into lines, blocks and paragraphs, in content order, which is normally reading order."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from anytell.inputs.documents.context import LETTER
from anytell.inputs.documents.markup.tokens import ends_sentence
from anytell.inputs.documents.pdf.glyphs import Glyph, Page, Style
from anytell.inputs.text.writing_systems import is_unspaced_character

# Distances are in units of the font size.
WORD_GAP, CELL_GAP, MAX_LEADING, MIN_COLUMN_WIDTH = 0.15, 1.5, 2.1, 12
MAX_INTERVENING_BLOCKS = 4  # headers, footers and page numbers between two parts of a paragraph
_LIST_MARKER = re.compile(r"[•◦▪‣●○■–*\ue000-\uf8ff\ufffd]|-(?=\s)|\(?(?:\d{1,3}(?:\.\d{1,3})*|[a-z])[.)](?=\s)")

type Span = tuple[str, Style]


@dataclass
class Line:
    glyphs: list[Glyph]  # from left to right, without outer spaces and a list marker
    is_list_item: bool

    @property
    def left(self) -> float:
        return self.glyphs[0].left

    @property
    def right(self) -> float:
        return self.glyphs[-1].right

    @cached_property
    def main_glyph(self) -> Glyph:
        """A glyph of the most frequent size and style."""
        (size, style), _ = Counter((glyph.size, glyph.style) for glyph in self.glyphs).most_common(1)[0]
        return next(glyph for glyph in self.glyphs if (glyph.size, glyph.style) == (size, style))

    @cached_property
    def characters(self) -> list[Span]:
        """The text of each glyph in logical order, with a space at each gap between words."""
        characters = []
        for previous, glyph in zip([None, *self.glyphs], self.glyphs, strict=False):
            has_gap = previous and glyph.left - previous.right > WORD_GAP * glyph.size
            if previous and has_gap and not (previous.text + glyph.text).count(" "):
                characters.append((" ", previous.style))
            characters.append((glyph.text, glyph.style))
        directions = Counter(unicodedata.bidirectional(text[:1] or " ") for text, _ in characters)
        if directions["R"] + directions["AL"] <= directions["L"]:
            return characters
        runs = groupby(
            characters[::-1], lambda span: unicodedata.bidirectional(span[0][:1] or " ") in ("L", "EN", "AN")
        )
        return [span for is_left_to_right, run in runs for span in list(run)[:: -1 if is_left_to_right else 1]]

    @cached_property
    def text(self) -> str:
        return "".join(text for text, _ in self.characters)


@dataclass
class Block:
    """Consecutive lines of one paragraph in one column."""

    page_index: int
    lines: list[Line]
    left: float  # the horizontal range that the translation may occupy
    right: float
    alignment: str = "left"  # or "center" or "justify"

    @property
    def size(self) -> float:
        return self.lines[0].main_glyph.size


def find_paragraphs(pages: list[Page]) -> list[list[Block]]:
    """Return the blocks of each paragraph of prose. A paragraph may continue in the next column or on the next page."""
    blocks = [block for index, page in enumerate(pages) for block in _find_blocks(page, index)]
    families = Counter(line.main_glyph.style.family for block in blocks for line in block.lines)
    skipped_families = {"math"} if 2 * families["mono"] > families.total() else {"math", "mono"}
    paragraphs: list[list[Block]] = []
    for block in blocks:
        text = "".join(line.text for line in block.lines)
        if not LETTER.search(text) or "\ufffd" in text or block.lines[0].main_glyph.style.family in skipped_families:
            continue
        candidates = reversed(paragraphs[-MAX_INTERVENING_BLOCKS:])
        if paragraph := next(
            (candidate for candidate in candidates if _continues_paragraph(candidate[-1], block)), None
        ):
            paragraph.append(block)
        else:
            paragraphs.append([block])
    return paragraphs


def extract_spans(paragraph: list[Block]) -> list[Span]:
    """Return the text of `paragraph` by style. Words that are hyphenated at the end of a line are joined."""
    characters: list[Span] = []
    for line in (line for block in paragraph for line in block.lines):
        if characters and characters[-1][0] in ("-", "\xad", "‐"):
            if line.text[0].islower():
                characters.pop()
        elif characters and not is_unspaced_character(characters[-1][0][-1:] or " "):
            characters.append((" ", characters[-1][1]))
        characters += line.characters

    def normalize_text(text: str) -> str:  # expands ligatures and Arabic presentation forms
        text = re.sub(r"[\ufb00-\ufdff\ufe70-\ufefc]", lambda match: unicodedata.normalize("NFKC", match[0]), text)
        return re.sub(r"[\s\x00-\x1f\ud800-\udfff]+", " ", text)

    return [
        (normalize_text("".join(text for text, _ in run)), style)
        for style, run in groupby(characters, lambda span: span[1])
    ]


def _split_lines(glyphs: list[Glyph]) -> Iterator[Line]:
    groups: list[list[Glyph]] = []
    for glyph in glyphs:
        last = groups[-1][-1] if groups else None
        size = max(glyph.size, last.size) if last else 0
        gap = max(glyph.left - last.right, last.left - glyph.right) if last else 0
        if last and abs(glyph.baseline - last.baseline) < 0.5 * size and gap < CELL_GAP * size:
            groups[-1].append(glyph)
        else:
            groups.append([glyph])
    follows_marker = False
    for group in groups:
        group.sort(key=lambda glyph: glyph.left)
        indices = [index for index, glyph in enumerate(group) if glyph.text.strip()]
        if not indices:
            continue
        marker = _LIST_MARKER.match(Line(group[indices[0] : indices[0] + 12], False).text + " ")
        indices = indices[len(marker[0]) :] if marker else indices
        if indices:
            yield Line(group[indices[0] : indices[-1] + 1], follows_marker or bool(marker))
        follows_marker = not indices


def _find_blocks(page: Page, page_index: int) -> list[Block]:
    blocks: list[Block] = []
    for line in _split_lines(page.glyphs):
        if blocks and _continues_block(block := blocks[-1], line):
            block.lines.append(line)
            block.left, block.right = min(block.left, line.left), max(block.right, line.right)
        else:
            blocks.append(Block(page_index, [line], line.left, line.right))
    if blocks:
        _set_available_widths(blocks, page)
    return blocks


def _continues_block(block: Block, line: Line) -> bool:
    last, size = block.lines[-1], block.size
    leading = last.main_glyph.baseline - line.main_glyph.baseline
    usual_leading = block.lines[-2].main_glyph.baseline - last.main_glyph.baseline if block.lines[1:] else leading
    if (
        line.is_list_item
        or abs(line.main_glyph.size - size) > 0.08 * size
        or line.left > last.right
        or line.right < last.left
    ):
        return False
    if not 0.8 * size < leading < min(MAX_LEADING * size, 1.2 * usual_leading):
        return False
    if line.text[0].islower() and not ends_sentence(last.text):
        return True
    width = max(block.right, line.right) - min(block.left, line.left)
    first_word = line.text[0] if is_unspaced_character(line.text[0]) else line.text.split()[0]
    first_word_width = (line.right - line.left) * len(first_word) / len(line.text) + size
    indent = last.left - block.left if last is not block.lines[0] or last.left - line.left > 3 * size else 0
    is_wrapped = (
        width >= MIN_COLUMN_WIDTH * size and max(block.right, line.right) - last.right + indent < first_word_width
    )
    is_indented = line.left - last.left > 0.8 * size and ends_sentence(last.text)
    is_outdented = block.lines[0].is_list_item and line.left < last.left - 0.5 * size and ends_sentence(last.text)
    return (
        is_wrapped
        and not (is_indented or is_outdented)
        and line.main_glyph.style.is_bold == last.main_glyph.style.is_bold
    )


def _continues_paragraph(previous: Block, block: Block) -> bool:
    last, first = previous.lines[-1], block.lines[0]
    is_new_column = block.page_index > previous.page_index or (
        first.left > last.right and first.main_glyph.baseline > last.main_glyph.baseline + block.size
    )
    is_full_line = last.right - last.left > MIN_COLUMN_WIDTH * previous.size or last.text.endswith("-")
    is_unfinished = (
        is_full_line and not ends_sentence(last.text) and (first.text[0].islower() or len(previous.lines) > 1)
    )
    has_same_font = (
        abs(previous.size - block.size) < 0.05 * block.size and last.main_glyph.style == first.main_glyph.style
    )
    return is_new_column and is_unfinished and has_same_font and not first.is_list_item


def _set_available_widths(blocks: list[Block], page: Page) -> None:
    """Detect each block's alignment, and extend a single line to the nearest text, graphic or margin."""
    text_boxes = [
        (
            block.left,
            block.lines[-1].main_glyph.baseline,
            block.right,
            block.lines[0].main_glyph.baseline + 0.7 * block.size,
        )
        for block in blocks
    ]
    lefts, bottoms, rights, tops = np.array(text_boxes + page.graphics[:10_000]).T
    page_left, _, page_right, _ = page.box
    margin = max(min(min(box[0] for box in text_boxes) - page_left, page_right - max(box[2] for box in text_boxes)), 0)
    column_starts = np.array([block.left for block in blocks if len(block.lines) > 2] + [page_right])
    for block, (left, bottom, right, top) in zip(blocks[:5_000], text_boxes, strict=False):
        size, centers = block.size, [(line.left + line.right) / 2 for line in block.lines]
        if len(block.lines) > 1:
            if len(block.lines) > 2 and all(right - line.right < 0.1 * size for line in block.lines[:-1]):
                block.alignment = "justify"
            elif max(centers) - min(centers) < 0.3 * size < max(line.left for line in block.lines) - left:
                block.alignment = "center"
            continue
        is_beside = (bottoms < top) & (tops > bottom)
        edges = np.concatenate([lefts[is_beside], rights[is_beside], column_starts[column_starts > right]])
        left_edge = edges[edges < left - 0.01].max(initial=page_left + margin - size / 3)
        right_edge = edges[edges > right + 0.01].min(initial=page_right - margin + size / 3)
        left_space, right_space = max(left - left_edge - size / 3, 0), max(right_edge - right - size / 3, 0)
        if left_space > size and abs(left_space - right_space) < size:
            block.alignment, block.left = "center", left - min(left_space, right_space)
            right_space = min(left_space, right_space)
        block.right = right + right_space
