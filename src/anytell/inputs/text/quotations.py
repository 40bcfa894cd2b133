"""Matching quotation marks, in the target language's style, for quotations that span several sentences."""

import re
from collections.abc import Sequence

from anytell.inputs.text.segments import QUOTE, Segment

# Babel does not import CLDR's quotation marks.
_LANGUAGES_BY_QUOTES = {
    ("„", "“"): "bg cs de et hr is lt sk sl sr",
    ("„", "”"): "hu pl ro",
    ("«", "»"): "be ca el es fa it nb nn ru sq uk",
    ("«\u00a0", "\u00a0»"): "fr",
    ("”", "”"): "fi sv",
    ("「", "」"): "ja zh-Hant",
}
_QUOTES = {lang: quotes for quotes, languages in _LANGUAGES_BY_QUOTES.items() for lang in languages.split()}
_MATCHING_PAIRS = {'""', "“”", "„“", "„”", "«»", "»«", "””", "「」", "『』"}


def match_quotation_marks(
    segments: Sequence[Segment], translations: Sequence[str], to: str
) -> tuple[list[Segment], list[str]]:
    """Return `segments` and their `translations`, with one pair of marks for each pair that spans segments."""
    segments, translations = list(segments), list(translations)
    opening_index, opening_mark = None, ""
    for index, segment in enumerate(segments):
        marks = QUOTE.findall(segment.prefix.text + segment.text + segment.suffix.text)
        if len(marks) != 1 or any(QUOTE.search(span.source_text + span.target_text) for span in segment.body.spans):
            continue
        if opening_index is None or opening_mark + marks[0] not in _MATCHING_PAIRS:
            opening_index, opening_mark = index, marks[0]
            continue
        output_marks = {opening_mark, *QUOTE.findall(translations[opening_index] + translations[index])}
        opening, closing = ('"', '"') if output_marks == {'"'} else _QUOTES.get(to, ("“", "”"))
        for position, mark, is_opening in (opening_index, opening, True), (index, closing, False):
            segments[position], translations[position] = _replace_mark(
                segments[position], translations[position], mark, is_opening
            )
        opening_index = None
    return segments, translations


def _replace_mark(segment: Segment, translation: str, mark: str, is_opening: bool) -> tuple[Segment, str]:
    """Write `mark` in place of the only quotation mark of `segment`, and remove any other from `translation`."""
    pattern = re.compile(rf"{QUOTE.pattern}[^\S\r\n]*" if is_opening else rf"[^\S\r\n]?{QUOTE.pattern}")
    if not QUOTE.search(segment.text):
        prefix, suffix = (part._replace(text=pattern.sub(mark, part.text)) for part in (segment.prefix, segment.suffix))
        return segment._replace(prefix=prefix, suffix=suffix), translation
    if matches := list(pattern.finditer(translation)):
        start, end = matches[0 if is_opening else -1].span()
    elif is_opening:
        start = end = colon.end() if (colon := re.search(r":\s|：", translation)) else 0
    else:
        start = end = len(translation)
    before, after = QUOTE.sub("", translation[:start]), QUOTE.sub("", translation[end:])
    return segment, (before + mark + after).strip(" \u00a0")
