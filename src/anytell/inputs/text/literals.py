"""Masking of literals, which the model may also receive unmasked: quantities, identifiers, names and acronyms."""

import re
from collections.abc import Callable, Iterator

from anytell.inputs.text.casing import WordEncoder, find_rare_acronyms
from anytell.inputs.text.protected_spans import (
    MASK_PATTERN,
    NUMBER_FORMS,
    PLACEHOLDER,
    WORD_RANGES,
    MaskedText,
    MaskRange,
)
from anytell.inputs.text.quantities.parser import CURRENCY_SYMBOLS, find_quantities
from anytell.inputs.text.quantities.transfer import format_quantity
from anytell.inputs.text.writing_systems import ALPHABETIC_RANGES

_DIGITS_BEFORE_SUFFIX = re.compile(r"\d+(?=(?:st|nd|rd|th|s|am|pm|h|e|er|ern|re|[^\W\dA-Z_]{4,})$)")  # 3rd, 5jährig
_LITERAL = re.compile(
    rf"(?<![{WORD_RANGES}])(?:(?P<month>\d\d?\s?[月월])"
    rf"|(?P<sign>[-+−±]?[{CURRENCY_SYMBOLS}]?)(?P<word>\d{{1,3}}(?: \d{{3}}(?![{WORD_RANGES}]))++(?:[.,]\d++)?"
    rf"|[{WORD_RANGES}]++(?:(?:(?<=\d)[.,:/'’\u00a0\u202f–-]|(?<=[A-Z])-)\d[{WORD_RANGES}]*+)*+|\d++)"
    rf"(?P<suffix>\(\)|(?<=\d)[ \u00a0\u202f]?[%‰{CURRENCY_SYMBOLS}](?!\d))?)"
)
_LITERAL_PREFILTER = re.compile(rf"[\d{NUMBER_FORMS}_]|[a-z][A-Z]|\(\)")  # occurs in every number and identifier
_CAPITALIZED_WORD = re.compile(rf"(?<![{WORD_RANGES}])(?![a-z])[{ALPHABETIC_RANGES}]{{2,}}+")
_LONG_WORD = re.compile(rf"[{ALPHABETIC_RANGES}]{{3,}}")
_LONG_LOWERCASE_WORD = re.compile(r"\b[a-z]\w{4}")  # does not occur in title case
_ADJACENT_PLACEHOLDERS = re.compile(rf"{PLACEHOLDER}(?:[-–+*/\\:=_.@#~^|]*+{PLACEHOLDER})+")


def mask_literals(
    sentence: MaskedText,
    to: str,
    source: str | None,
    is_name: Callable[[str], bool] | None,
    encode: WordEncoder | None = None,
) -> MaskedText:
    """Mask quantities, identifiers, names and, given `encode`, rare acronyms.

    Without `source`, numbers are identifiers. Adjacent placeholders are merged, so that they cannot be reordered.
    """
    if source:
        sentence = sentence.mask_ranges(_find_quantity_ranges(sentence.text, source, to))
    if _LITERAL_PREFILTER.search(sentence.text):
        sentence = sentence.mask_ranges(_find_identifiers(sentence.text))
    if is_name:
        sentence = sentence.mask_ranges(_find_names(sentence.text, is_name))
    if encode:
        acronyms = find_rare_acronyms(sentence.text, encode)
        sentence = sentence.mask_ranges(MaskRange(*match.span(), match[0], True) for match in acronyms)
    return sentence.mask_ranges(_find_adjacent_placeholders(sentence)) if len(sentence.spans) > 1 else sentence


def _find_quantity_ranges(text: str, source: str, to: str) -> Iterator[MaskRange]:
    previous_end = 0
    for quantity in find_quantities(text, source):
        if quantity.start - len(quantity.prefix) < previous_end:  # as in "5 €-3"
            quantity = quantity._replace(prefix="")
        target_text = quantity.prefix + format_quantity(quantity, source, to) + quantity.suffix
        previous_end = quantity.end + len(quantity.suffix)
        yield MaskRange(quantity.start - len(quantity.prefix), previous_end, target_text, True, quantity)


def _find_identifiers(text: str) -> Iterator[MaskRange]:
    """Yield the words with digits, underscores or inner capitals. CJK month numbers are left to be translated."""
    for match in _LITERAL.finditer(text):
        if match["month"] or not _LITERAL_PREFILTER.search(match[0]):
            continue
        if digits := _DIGITS_BEFORE_SUFFIX.match(match["word"]):
            yield MaskRange(match.start(), match.start("word") + digits.end(), match["sign"] + digits[0], True)
        else:
            yield MaskRange(*match.span(), match[0], True)


def _find_adjacent_placeholders(sentence: MaskedText) -> Iterator[MaskRange]:
    """Yield the runs of placeholders without spaces between them, except ranges of two quantities."""
    span_by_offset = dict(
        zip((match.start() for match in MASK_PATTERN.finditer(sentence.text)), sentence.spans, strict=True)
    )
    for match in _ADJACENT_PLACEHOLDERS.finditer(sentence.text):
        has_quantities = span_by_offset[match.start()].quantity and span_by_offset[match.end() - 1].quantity
        if not (has_quantities and match[0][1:-1] in ("-", "–")):
            yield MaskRange(*match.span(), match[0])


def _find_names(text: str, is_name: Callable[[str], bool]) -> list[MaskRange]:
    """Return the ranges of proper names, merging adjacent ones.

    Bigrams of capitalized words are also passed to `is_name`, except at the start of `text` and in title case text.
    """
    ranges: list[MaskRange] = []
    words = [match for match in _CAPITALIZED_WORD.finditer(text) if match[0][0].isupper()]
    if words and not any(map(str.isalpha, text[: words[0].start()])) and _has_mostly_unknown_words(text, is_name):
        del words[0]  # the capital of the first word is no evidence in a language whose words are unknown
    check_bigrams = len(words) > 1 and _LONG_LOWERCASE_WORD.search(text)
    for previous, word in zip([None, *words], words, strict=False):
        if check_bigrams and previous and previous.start() and text[previous.end() : word.start()] == " ":
            start = previous.start() if is_name(f"{previous[0]} {word[0]}") else word.start()
        else:
            start = word.start()
        if start < word.start() or is_name(word[0]):
            while ranges and text[ranges[-1].end : start] in ("", " ", "-"):
                start = ranges.pop().start
            ranges.append(MaskRange(start, word.end(), text[start : word.end()], True))
    return ranges


def _has_mostly_unknown_words(text: str, is_name: Callable[[str], bool]) -> bool:
    """Return whether at least half of the first lowercase words would be names if they were capitalized."""
    words = [word for word in _LONG_WORD.findall(text, 0, 120) if word.islower()]
    return bool(words) and 2 * sum(is_name(word.capitalize()) for word in words) >= len(words)
