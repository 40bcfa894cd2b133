"""Parsing of the quantities in a sentence by the notation of its language."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from itertools import chain, pairwise

from anytell.inputs.text.quantities.notation import (
    CJK_LANGUAGES,
    CJK_SCALE_EXPONENTS,
    CURRENCY_CODES,
    DOTTED_ORDINAL_LANGUAGES,
    Notation,
    get_notation,
    join_alternatives,
    normalize_word,
)
from anytell.inputs.text.quantities.quantity import Quantity
from anytell.inputs.text.quantities.times import RANGE_SEPARATOR, find_times, may_contain_spelled_time
from anytell.inputs.text.writing_systems import ALPHABETIC_RANGES

CURRENCY_SYMBOLS = "".join(CURRENCY_CODES)
ORDINAL_SUFFIX = r"(?:st|nd|rd|th|ème|ère|er|re|e|\.?[ºª])(?![^\W①-➓])"
_LETTER = f"[{ALPHABETIC_RANGES}_]"
_DIGITS = r"\d{1,3}(?:\s\d{3}(?!\d))++(?:[.,]\d++)?|\d++(?:[.,'’]\d++)*+"
_NUMBER = re.compile(
    rf"(?<![{ALPHABETIC_RANGES}_\d])(?<!\d[.,:/'’])(?<![A-Z]-)(?P<prefix>(?:(?<!\d)[-+−±])?[{CURRENCY_SYMBOLS}]?)"
    rf"(?P<digits>{_DIGITS})(?![:/]\d)"
)
_UNIT = re.compile(
    rf"\s?(?:[%‰{CURRENCY_SYMBOLS}](?!\d)|(?:°\s?[CF]|°|km/h|m/s|mph|mAh|kcal|dB|dpi|px|rpm|fps|[kMGT]?(?:Wh?|Hz)|"
    rf"[kKMGT]i?B|[kMG]bps|[hkM]?Pa|[kcmµμn]m[²³]?|m[²³]|[kmµμ]g|[mcd][lL]|m[sAV]|k[VJ])(?![\w/]))"
    r"|\s[mglLV](?![\w'’/.-]\w|\w)"
)
_ORDINAL_SUFFIX = re.compile(ORDINAL_SUFFIX)
_WORD_SUFFIX = re.compile(r"(?:s|am|pm|h|ern|[^\W\dA-Z_]{4,})(?!\w)")  # 1990s, 5jährig
_CJK_SCALE = "[十百千백천]?(?:万亿|萬億|[万萬만亿億억兆조])"
_CJK_SCALED_NUMBER = re.compile(
    rf"(?:[\d,.]++\s?{_CJK_SCALE}(?!字节|赫|瓦|[간건각])(?:\s(?=\d++\s?{_CJK_SCALE}))?)++(?:\d[千천](?![米克瓦]))?(?:\d{{3,4}}(?!\d))?"
)
_CJK_TERM = re.compile(r"([\d,.]+)\s?([^\d\s]*)")
_MONEY_SCALE = re.compile(r"(?:k|K|m|M|B|tn)\b")
_MONEY_SCALE_EXPONENTS = {"k": 3, "m": 6, "b": 9, "tn": 12}
_RANGE_SEPARATOR = re.compile(RANGE_SEPARATOR)
_DASHED_DIGITS = re.compile(r"(?<![\d.,])\d[\d.,]*+(?:[-–]\d[\d.,]*+)++")
_MIN_SPELLED_SOURCE_EXPONENT = 9  # scale words differ between languages from here on
_SCALE_PREFILTER = re.compile(r"illi|ilh[ãõ]|ill[oó]n|ilj|илли|ilia|ili[oó]n")
_LABEL_KEYWORD = re.compile(
    r"\b(?:v|ver|version|release|build|section|chapter|figure|fig|table|step|article|rule|item|no)s?\.?\s$|§\s?$",
    re.IGNORECASE,
)
_RELEASE_KEYWORD = re.compile(r"version|upgrad|downgrad|updat|install|releas", re.IGNORECASE)
_PRECEDING_NAME = re.compile(r"(?<![\w'’])(\w*[A-Z][\w+#]*|①)\s$")
_SENTENCE_OPENERS = re.compile(
    r"A|An|The|About|Around|Almost|Nearly|Only|Over|Under|Just|Some|Roughly|Approximately|Add|Use|Take|Mix|Pour|Wait|"
    r"Walk|Drive|Cut|Pay|Every|After|For|With|At|In|Another"
)


def may_contain_quantity(text: str, lang: str) -> bool:
    """Return whether `text` has digits or the keyword of a spelled-out quantity. This loads no locale data."""
    lowercase_text = text.lower()
    return bool(re.search(r"\d", text) or _SCALE_PREFILTER.search(lowercase_text)) or may_contain_spelled_time(
        lowercase_text, lang
    )


def find_quantities(text: str, lang: str, *, is_source: bool = True) -> list[Quantity]:
    """Return the quantities of a sentence in order. Identifiers, dates and phone numbers are not quantities.

    With `is_source=False`, the text is a translation: every expression that may be a quantity is included, even if its
    digits are not well-formed in `lang`.
    """
    if not may_contain_quantity(text, lang):
        return []
    notation, quantities = get_notation(lang), []
    is_occupied = bytearray(len(text))
    for match in _DASHED_DIGITS.finditer(text):
        if not _is_range(match, notation):
            is_occupied[match.start() : match.end()] = b"\1" * len(match[0])
    for quantity in chain(
        find_times(text, notation, is_source=is_source),
        _find_numbers(text, notation, is_source),
        _find_spelled_scaled_numbers(text, notation, is_source),
    ):
        if not any(is_occupied[quantity.start : quantity.end]):
            is_occupied[quantity.start : quantity.end] = b"\1" * (quantity.end - quantity.start)
            quantities.append(quantity)
    return _propagate_scales(text, sorted(quantities, key=lambda quantity: quantity.start), notation)


def _is_range(match: re.Match[str], notation: Notation) -> bool:
    """Return whether digits joined by dashes are a range that needs conversion, rather than a date or an identifier."""
    bounds, text = re.split("[-–]", match[0].rstrip(".,")), match.string
    if len(bounds) != 2 or re.match(r"[:/]\d", text[match.end() : match.end() + 2]):
        return False
    return bool(
        re.search(r"\d[.,]\d", match[0])
        or re.match(r"\s?(?i:[ap]\.?m\b)", text[match.end() : match.end() + 6])
        or _compile_scale_pattern(notation, True).match(text, match.end())
        or _CJK_SCALED_NUMBER.match(text, match.end() - 1)
    )


@lru_cache(maxsize=256)
def _compile_scale_pattern(notation: Notation, allow_inflection: bool) -> re.Pattern[str]:
    ending = r"(?:(?<=\w{6})[^\W\d]{1,3})?" if allow_inflection else ""
    return re.compile(rf"[\s-]?({join_alternatives(notation.scale_exponents)}){ending}(?![^\W①-➓])", re.IGNORECASE)


def _match_scale_word(text: str, offset: int, notation: Notation, is_source: bool) -> tuple[int, int] | None:
    """Return the end offset and the exponent of the scale word at `offset`."""
    match = _compile_scale_pattern(notation, notation.inflects_scale_words or not is_source).match(text, offset)
    if not match or normalize_word(match[1]) not in notation.scale_exponents:
        return None
    ends_sentence = match[0].endswith(".") and match.end() == len(text)
    return match.end() - ends_sentence, notation.scale_exponents[normalize_word(match[1])]


def _find_numbers(text: str, notation: Notation, is_source: bool) -> Iterator[Quantity]:
    end = 0
    while match := _NUMBER.search(text, end):
        (start, end), digits, prefix = match.span("digits"), match["digits"], match["prefix"]
        value = notation.parse_number(digits) if len(digits) < 30 else None
        exponent = 0
        if notation.lang in CJK_LANGUAGES and (scaled := _CJK_SCALED_NUMBER.match(text, start)):
            end, (value, exponent) = scaled.end(), _evaluate_cjk_number(scaled[0], notation)
        elif scale := _match_scale_word(text, end, notation, is_source):
            end, exponent = scale
            if value is None and digits.count(".") == 1:  # a decimal point, as is common in every language
                value = get_notation("en").parse_number(digits) if is_source else None
            value = value and value.scaleb(exponent)
        elif notation.lang == "en" and prefix[-1:] in CURRENCY_CODES and (money := _MONEY_SCALE.match(text, end)):
            end, exponent = money.end(), _MONEY_SCALE_EXPONENTS[money[0].lower()]
            value = value and value.scaleb(exponent)
        unit = _UNIT.match(text, end)
        is_ordinal = digits.isdecimal() and not exponent and _is_ordinal(text, start, end, notation.lang)
        quantity = Quantity(
            start,
            end,
            value,
            digits,
            exponent=exponent,
            is_ordinal=is_ordinal,
            prefix=prefix,
            suffix=unit[0] if unit else "",
        )
        if not is_source:
            yield quantity
        elif value is not None and not re.match(r"\s?[月월]", text[end : end + 2]):  # months become names
            is_identifier = re.match(rf"{_LETTER}|[²³]", text[end : end + 1])
            if not is_identifier or unit or is_ordinal or _WORD_SUFFIX.match(text, end):
                is_rank = is_ordinal and _is_rank(text, start, end, notation)
                yield _classify_decimal(text, quantity._replace(is_rank=is_rank), notation)


def _evaluate_cjk_number(text: str, notation: Notation) -> tuple[Decimal | None, int]:
    """Return the value of a sum of terms such as `3亿5000万`, and the exponent of the first term."""
    terms = [
        (notation.parse_number(digits), sum(CJK_SCALE_EXPONENTS[character] for character in scale))
        for digits, scale in _CJK_TERM.findall(text)
    ]
    values = [coefficient.scaleb(exponent) for coefficient, exponent in terms if coefficient is not None]
    return sum(values, Decimal(0)) if len(values) == len(terms) and len(text) < 30 else None, terms[0][1]


def _is_ordinal(text: str, start: int, end: int, lang: str) -> bool:
    if lang in DOTTED_ORDINAL_LANGUAGES:
        return bool(re.match(r"\.\s\w", text[end : end + 3]))
    return bool(_ORDINAL_SUFFIX.match(text, end)) or text[start - 1 : start] in ("第", "제")


def _is_rank(text: str, start: int, end: int, notation: Notation) -> bool:
    """Return whether an ordinal precedes a noun, and has no month name near it."""
    next_words = re.findall(r"\s([^\W\d]+)", text[end : end + 30])[:3]
    nearby_words = [*re.findall(r"[^\W\d]+", text[max(start - 15, 0) : start])[-1:], *next_words]
    has_month = any(word[:3].lower() in notation.month_prefixes for word in nearby_words)
    return bool(re.match(r"\S+\s(?!(?:of|and|at|in|to)\b)[^\W\d]", text[end : end + 12])) and not has_month


def _classify_decimal(text: str, quantity: Quantity, notation: Notation) -> Quantity:
    """Mark a number with a decimal point as a label, such as `Python 3.14`, or as ambiguous, by its context."""
    if notation.decimal_separator != "." or not re.fullmatch(r"\d+\.\d+", quantity.digits):
        return quantity
    if quantity.prefix or quantity.suffix or quantity.exponent:
        return quantity
    context_start = max(quantity.start - 30, 0)
    if _LABEL_KEYWORD.search(text, context_start, quantity.start):
        return quantity._replace(is_label=True)
    name = _PRECEDING_NAME.search(text, context_start, quantity.start)
    follows_name = name and not _SENTENCE_OPENERS.fullmatch(name[1])
    is_heading_number = quantity.start == 0 and text[quantity.end :].lstrip()[:1].isupper()
    if follows_name or is_heading_number:
        return quantity._replace(is_label=True)
    is_ambiguous = bool(_RELEASE_KEYWORD.search(text)) or not any(map(str.isalpha, text))
    return quantity._replace(is_ambiguous=is_ambiguous)


def _find_spelled_scaled_numbers(text: str, notation: Notation, is_source: bool) -> Iterator[Quantity]:
    """Yield quantities such as `two trillion`, whose coefficient is one number word."""
    if not _SCALE_PREFILTER.search(text.lower()):
        return
    for match in re.finditer(r"(?<![\w-])(?:(?=([^\W\d]++\s)([^\W\d]++(?:-[^\W\d]++)?)\s)|^(?=()([^\W\d]++)\s))", text):
        group = 2 if match[2] else 4
        scale = _match_scale_word(text, match.end(group), notation, is_source)
        if not scale or (is_source and scale[1] < _MIN_SPELLED_SOURCE_EXPONENT):
            continue
        previous_word = normalize_word(match[1] or "")
        is_compound = previous_word in ("half", "and", "point", "hundred", "cent", "et", "komma", "of")
        coefficient = notation.number_words.get(normalize_word(match[group]))
        if coefficient and not is_compound and previous_word not in notation.number_words:
            yield Quantity(match.start(group), scale[0], Decimal(coefficient).scaleb(scale[1]), "", exponent=scale[1])


def _propagate_scales(text: str, quantities: list[Quantity], notation: Notation) -> list[Quantity]:
    """Give the first bound of a range such as `2 to 3 billion` the scale of the second."""
    for index, (first, second) in enumerate(pairwise(quantities)):
        if not (first.value and second.value and second.exponent) or first.exponent or first.is_time or first.suffix:
            continue
        scaled_value = first.value.scaleb(second.exponent)
        is_range = _RANGE_SEPARATOR.fullmatch(text, first.end, second.start - len(second.prefix))
        if is_range and second.value / 100 <= scaled_value < second.value:
            quantities[index] = first._replace(value=scaled_value, exponent=second.exponent, is_label=False)
    return quantities
