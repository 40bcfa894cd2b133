"""Writing a source quantity in the target language, and finding or repairing it in a translation."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import NamedTuple

from anytell.inputs.text.quantities.notation import (
    DOTTED_ORDINAL_LANGUAGES,
    MINUTES_PER_HALF_DAY,
    get_notation,
    join_alternatives,
)
from anytell.inputs.text.quantities.parser import ORDINAL_SUFFIX, find_quantities
from anytell.inputs.text.quantities.quantity import Quantity

_UNIT_CONTEXT_LENGTH = 24  # characters on each side of a number in which its unit is expected
_MINUS = re.compile(r"(?:[-−–]|minus |moins |menos |минус |零下|负|マイナス|영하 ?)\W?$", re.IGNORECASE)
_ENGLISH_ORDINAL_SUFFIX = re.compile(r"(?:st|nd|rd|th)(?![^\W①-➓])")
_ANY_ORDINAL_SUFFIX = re.compile(rf"{ORDINAL_SUFFIX}|\.(?=\s\w)|")
# What follows an ordinal that lacks its suffix, in the languages that always write one.
_MISSING_ORDINAL_SUFFIX = dict.fromkeys(DOTTED_ORDINAL_LANGUAGES, r"\s") | dict.fromkeys(["en", "fr"], r"[\s.,!?]|$")
_TIME_WORD = re.compile(r"(?:\s?(?:Uhr|heures?|h|o['’]clock|[AaPp]\.?[Mm])(?!\w))*+")


class Replacement(NamedTuple):
    """The range of a quantity in a translation, and its correct text."""

    start: int
    end: int
    text: str


def format_quantity(quantity: Quantity, source: str, to: str) -> str:
    """Return `quantity`, without its prefix and suffix, in the notation of `to`."""
    assert quantity.value is not None
    if quantity.is_time:
        return quantity.digits or get_notation(to).format_time(int(quantity.value), is_exact=quantity.is_exact)
    if quantity.exponent:
        return get_notation(to).format_scaled_number(quantity.value)
    if quantity.is_label or quantity.is_ambiguous or quantity.digits.isdecimal():
        return quantity.digits
    return get_notation(source).convert_separators(quantity.digits, get_notation(to))


def match_quantities(quantities: Sequence[Quantity], output: str, source: str, to: str) -> list[Replacement] | None:
    """Locate each source quantity in the translation `output`. Return None if one is missing or has lost its unit.

    A quantity with the same value keeps the translation's wording. One with the same digits but another value, or a
    time in place of another time, is rewritten.
    """
    candidates = find_quantities(output, to, is_source=False)
    if exact_minutes := {quantity.value for quantity in quantities if quantity.is_time and quantity.is_exact}:
        candidates = [_apply_nearby_period(candidate, output, to, exact_minutes) for candidate in candidates]
    replacements: dict[int, Replacement] = {}
    matchers: list[Callable[[Quantity, Quantity, str, str], Replacement | None]] = [_match_value, _repair_quantity]
    for matcher in matchers:
        for index, quantity in enumerate(quantities):
            if index in replacements:
                continue
            target_text = format_quantity(quantity, source, to)
            for candidate in candidates:
                replacement = matcher(quantity, candidate, output, target_text)
                if replacement and _has_affixes(quantity, replacement, output, to):
                    replacements[index] = replacement
                    candidates.remove(candidate)
                    break
    for index, quantity in enumerate(quantities):
        if index not in replacements:
            if not (replacement := _find_number_word(quantity, output, to, list(replacements.values()))):
                return None
            replacements[index] = replacement
    return [replacements[index] for index in range(len(quantities))]


def _apply_nearby_period(candidate: Quantity, output: str, to: str, expected_minutes: set[Decimal | None]) -> Quantity:
    """Return `candidate` as one of `expected_minutes`, if a day period a few words away makes it that time."""
    if candidate.value is None or (candidate.is_time and candidate.is_exact):
        return candidate
    minutes = candidate.value if candidate.is_time else candidate.value * 60
    context = output[max(candidate.start - 12, 0) : candidate.end + 20].lower()
    for word, start_hour in get_notation(to).period_start_hours.items():
        value = Decimal((start_hour * 60 + int(minutes - start_hour * 60) % MINUTES_PER_HALF_DAY) % (24 * 60))
        if word in context and 60 <= minutes < 13 * 60 and value in expected_minutes:
            return candidate._replace(value=value, is_time=True, is_exact=True)
    return candidate


def _match_value(quantity: Quantity, candidate: Quantity, output: str, target_text: str) -> Replacement | None:
    """Return `candidate` unchanged if it has the value of `quantity`."""
    if quantity.value is None or candidate.value is None or quantity.is_label:
        return None
    if not quantity.is_time:
        # "23 Uhr" and "23 h" also translate a plain 23, and leading zeros belong to an identifier.
        is_equal = quantity.value == (candidate.value / 60 if candidate.is_time else candidate.value)
        is_equal = is_equal and (quantity.digits == candidate.digits or not re.match(r"0\d", quantity.digits))
    elif not candidate.is_time and (candidate.suffix or re.match(r"\.?[A-Za-z]", output[candidate.end :])):
        return None
    else:
        minutes = candidate.value if candidate.is_time else candidate.value * 60
        is_equal = minutes == quantity.value
        if not quantity.is_exact:
            is_equal = minutes < 24 * 60 and (minutes - quantity.value) % MINUTES_PER_HALF_DAY == 0
    return Replacement(candidate.start, candidate.end, output[candidate.start : candidate.end]) if is_equal else None


def _repair_quantity(quantity: Quantity, candidate: Quantity, output: str, target_text: str) -> Replacement | None:
    """Return the range of `candidate` with `target_text`, if it is a mistranslation of `quantity`."""
    assert quantity.value is not None
    start, end = candidate.start, candidate.end
    if quantity.is_time:
        hour = int(quantity.value) // 60 % 12 or 12
        is_bare_hour = candidate.value == hour and quantity.value % 60 == 0 and not candidate.suffix
        return Replacement(start, end, target_text) if candidate.is_time or is_bare_hour else None
    if candidate.is_time:
        match = re.compile(rf"(?<!\d){re.escape(quantity.digits)}(?!\d)").search(output, start, end)
        return Replacement(*match.span(), target_text) if match and not quantity.exponent else None
    has_same_digits = re.sub(r"\D", "", quantity.digits) == re.sub(r"\D", "", candidate.digits)
    if quantity.exponent:  # without a recognized scale word in the output, its extent is unknown
        is_match = candidate.exponent and (has_same_digits or not quantity.digits or not candidate.digits)
        return Replacement(start, end, target_text) if is_match else None
    # The source may have a scale word that the parser does not know, so that of the output is preserved.
    return Replacement(start, start + len(candidate.digits), target_text) if has_same_digits else None


def _has_affixes(quantity: Quantity, replacement: Replacement, output: str, to: str) -> bool:
    """Return whether the sign, currency and unit of `quantity` are next to its translation, as symbols or words."""
    left_context = output[max(replacement.start - _UNIT_CONTEXT_LENGTH, 0) : replacement.start]
    if quantity.prefix[:1] in ("-", "−") and not _MINUS.search(left_context):
        return False
    context = f"{left_context}0{output[replacement.end : replacement.end + _UNIT_CONTEXT_LENGTH]}".lower()
    for symbol in filter(None, [quantity.prefix.lstrip("-−"), quantity.suffix.strip()]):
        symbol = symbol[-1] if symbol[0] in "+±" else symbol
        if _contains_unit(context, {symbol.lower().replace(" ", "")}):
            continue
        if not _contains_unit(context, get_notation(to).get_unit_names(symbol)):
            return False
    return True


def _contains_unit(context: str, names: set[str]) -> bool:
    """Return whether `context` has one of `names`. A short Latin symbol must be a whole word."""
    context = " ".join(context.replace("° ", "°").replace("％", "%").replace("℃", "°c").replace("百分之", "%").split())
    return any(
        re.search(rf"(?<![a-z]){re.escape(name)}(?![a-z])", context)
        if len(name) < 4 and name.isascii() and name.isalpha()
        else name in context
        for name in names
    )


def _find_number_word(quantity: Quantity, output: str, to: str, occupied: list[Replacement]) -> Replacement | None:
    """Locate a small number that the translation spells out, and restore its digits unless it is inflected."""
    if not quantity.digits.isdecimal() or quantity.exponent or quantity.prefix or quantity.suffix:
        return None
    if len(quantity.digits) > 2 or (int(quantity.digits) < 2 and not quantity.is_ordinal):  # "one" is often an article
        return None
    notation, number = get_notation(to), int(quantity.digits)
    words = join_alternatives(notation.spell_number(number, ordinal=quantity.is_ordinal))
    ending = r"\w{0,2}" if quantity.is_ordinal else ""
    pattern = f"(?:{words})" if to.startswith(("zh", "ja")) else rf"(?<![\w-])(?:{words}){ending}(?![\w-])"
    for match in re.finditer(pattern, output, re.IGNORECASE):
        is_in_longer_numeral = re.search(
            "[十百千万一二三四五六七八九]",
            output[match.start() - 1 : match.start()] + output[match.end() : match.end() + 1],
        )
        if not is_in_longer_numeral and all(match.end() <= start or end <= match.start() for start, end, _ in occupied):
            if not quantity.is_ordinal:
                return Replacement(*match.span(), quantity.digits)
            return Replacement(*match.span(), notation.format_ordinal(number) if to == "en" else match[0])
    return None


def correct_suffix(quantity: Quantity, text: str, following_text: str, to: str) -> tuple[str, int]:
    """Return the translation `text` of `quantity` with a correct suffix, and the length of the suffix that it replaces.

    A model that sees a marker cannot choose an ordinal suffix for it, and may add a word such as `Uhr` to a time.
    """
    if (quantity.is_time and not text[-1].isdecimal()) or (quantity.is_time and " h " in text):
        return text, len(match[0]) if (match := _TIME_WORD.match(following_text)) else 0
    if not text.isdecimal() or len(text) > 9:
        return text, 0
    pattern = _ANY_ORDINAL_SUFFIX if to == "en" and quantity.is_ordinal else _ENGLISH_ORDINAL_SUFFIX
    match = pattern.match(following_text)
    if to == "fr" and not match:
        match = re.match(r"er(?!\w)" if text != "1" else r"(?:e|ème)(?!\w)", following_text)
    suffix_length = len(match[0]) if match else 0
    lacks_suffix = quantity.is_rank and re.match(_MISSING_ORDINAL_SUFFIX.get(to, "(?!)"), following_text)
    return (get_notation(to).format_ordinal(int(text)), suffix_length) if suffix_length or lacks_suffix else (text, 0)
