"""The text of an image: all of it, or the main passages that a caption quotes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from anytell.inputs.text.writing_systems import get_weighted_length, has_letters, is_unspaced_character
from anytell.runtime.ocr.layout import TextLine, compute_prominence, format_rows, group_paragraphs
from anytell.runtime.ocr.recognition import detect_lines, recognize_line
from anytell.runtime.results import Result

MIN_LINE_CONFIDENCE = 0.85
MIN_QUOTE_CONFIDENCE = 0.93
# In a line of fewer pixels, the recognizer confuses letters and reads icons as letters, with confidences up to 0.976.
SMALL_LINE_HEIGHT, MIN_SMALL_QUOTE_CONFIDENCE = 24, 0.98
MIN_AXIS_TICK_COUNT = 4
QUOTE_DETECTION_PIXELS = 960 * 640  # the main text is large enough to be found at this resolution
MAX_QUOTES = 3
MAX_QUOTE_CANDIDATES = 6  # paragraphs that are recognized, most prominent first
MAX_QUOTED_CHARACTERS = 140  # over all quotes; screen readers and IPTC expect alt text of at most 250 characters
# The prominence that a further quote needs, relative to the first. Labels are buttons, menu items and axis ticks.
MIN_PHRASE_PROMINENCE, MIN_LABEL_PROMINENCE = 0.5, 0.9
MAX_LABEL_LENGTH = 14  # characters per line


def _read_lines(pixels: np.ndarray) -> list[TextLine]:
    """Return the text lines of RGB `pixels`, without those that were recognized with low confidence."""
    lines = (recognize_line(pixels, line) for line in detect_lines(pixels))
    return [line for line in lines if line.confidence >= MIN_LINE_CONFIDENCE and any(map(str.isalnum, line.text))]


def _join_lines(lines: Iterable[TextLine]) -> str:
    """Return the lines of a paragraph as one line."""
    text = ""
    for line in lines:
        needs_space = text and not text.endswith("-") and not is_unspaced_character(text[-1])
        text += f" {line.text}" if needs_space else line.text
    return text


def read_text(frames: np.ndarray, *, join_paragraphs: bool = False) -> Result:
    """Return the text of an image or video, without the lines of a frame that the previous frame has too.

    The text has one line per row of the image or, with `join_paragraphs`, per paragraph. The language is "und", and the
    confidence is the mean probability of the characters.
    """
    texts: list[str] = []
    all_lines: list[TextLine] = []
    previous_texts: set[str] = set()
    for index, pixels in enumerate(frames):
        if index and np.array_equal(pixels, frames[index - 1]):
            continue
        lines = _read_lines(pixels)
        if new_lines := [line for line in lines if line.text not in previous_texts]:
            texts += map(_join_lines, group_paragraphs(new_lines)) if join_paragraphs else [format_rows(new_lines)]
            all_lines += new_lines
        previous_texts = {line.text for line in lines}
    character_confidences = [line.confidence for line in all_lines for _ in line.text]
    return Result("\n".join(texts), "und", float(np.mean(character_confidences or [0])), model="PP-OCR")


def _read_passage(pixels: np.ndarray, paragraph: Sequence[TextLine]) -> Result | None:
    """Return the start of `paragraph`, or None if a line is uncertain: a partial quote could change its meaning."""
    lines: list[TextLine] = []
    for line in paragraph:
        lines.append(recognize_line(pixels, line))
        min_confidence = MIN_SMALL_QUOTE_CONFIDENCE if line.height < SMALL_LINE_HEIGHT else MIN_QUOTE_CONFIDENCE
        if lines[-1].confidence < min_confidence:
            return None
        if len(text := _join_lines(lines)) > MAX_QUOTED_CHARACTERS:
            text = f"{text[:MAX_QUOTED_CHARACTERS].rsplit(' ', 1)[0].rstrip(',;:')}…"
            break
    if sum(map(str.isalnum, text)) < 2:  # a single character is usually an icon
        return None
    return Result(text, "und", min(line.confidence for line in lines))


def _is_axis(text: str) -> bool:
    """Return whether `text` is a series of numbers, such as a chart's tick labels."""
    return not has_letters(text) and len(text.split()) >= MIN_AXIS_TICK_COUNT


def read_main_passages(pixels: np.ndarray) -> list[Result]:
    """Return the most prominent paragraphs of RGB `pixels`, in reading order. Other lines are not recognized."""
    paragraphs = group_paragraphs(detect_lines(pixels, QUOTE_DETECTION_PIXELS))
    prominences = np.array([compute_prominence(paragraph) for paragraph in paragraphs])
    passages: dict[int, Result] = {}
    for index in np.argsort(-prominences, kind="stable")[:MAX_QUOTE_CANDIDATES].tolist():
        relative_prominence = prominences[index] / prominences[list(passages)].max(initial=prominences[index])
        is_required = len(paragraphs) <= MAX_QUOTES  # as on a sign, where every part matters
        if len(passages) == MAX_QUOTES or (relative_prominence < MIN_PHRASE_PROMINENCE and not is_required):
            break
        passage = _read_passage(pixels, paragraphs[index])
        texts = [item.text for item in passages.values()]
        if not passage or passage.text in texts or (_is_axis(passage.text) and not is_required):
            continue
        is_label = get_weighted_length(passage.text) <= MAX_LABEL_LENGTH * len(paragraphs[index])
        if is_label and not is_required and (texts and relative_prominence < MIN_LABEL_PROMINENCE):
            continue
        if texts and len(passage.text) + sum(map(len, texts)) > MAX_QUOTED_CHARACTERS:
            break
        passages[index] = passage
    return [passages[index] for index in sorted(passages)]


def add_quotes(caption: Result, passages: Sequence[Result]) -> Result:
    """Append `passages` to `caption` after a colon, which needs no words in the caption's language."""
    if not passages:
        return caption
    is_cjk = caption.text.endswith("。")
    colon, comma = ("：", "、") if is_cjk else ("\u00a0: " if caption.lang == "fr" else ": ", ", ")
    quotes = comma.join(f"“{passage.text}”" for passage in passages)
    period = "" if passages[-1].text.endswith(tuple(".!?…。！？")) else "。" if is_cjk else "."
    text = f"{caption.text.rstrip('.。')}{colon}{quotes}{period}" if caption.text else quotes
    # A fixed caption such as "A chart." has confidence 0, and claims nothing beyond the quotes.
    return replace(caption, text=text, confidence=caption.confidence or min(item.confidence for item in passages))
