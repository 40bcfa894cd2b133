"""The notation of quantities in a language, from CLDR: separators, scale words, day periods and number words."""

import re
from collections.abc import Iterable
from datetime import time
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from anytell.inputs.languages import get_locale, get_plural_categories

if TYPE_CHECKING:
    from unicode_rbnf import RbnfEngine

MINUTES_PER_HALF_DAY = 12 * 60
CJK_SCALE_EXPONENTS = {
    character: exponent
    for characters, exponent in {"十": 1, "百백": 2, "千천": 3, "万萬만": 4, "亿億억": 8, "兆조": 12}.items()
    for character in characters
}
CJK_LANGUAGES = ("zh", "zh-Hant", "ja", "ko")
DOTTED_ORDINAL_LANGUAGES = {"bs", "cs", "da", "de", "et", "fi", "hr", "hu", "is", "lv", "nb", "pl", "sk", "sl", "tr"}
CURRENCY_CODES = {"$": "USD", "£": "GBP", "¥": "JPY", "₩": "KRW", "€": "EUR", "₹": "INR"}
# Words in common use that CLDR lacks.
_EXTRA_SCALE_WORDS = {
    "en": {"bn": 9, "billions": 9, "trillions": 12, "quadrillion": 15, "lakh": 5, "crore": 7},
    "de": {"mio": 6, "mrd": 9, "mia.": 9, "billiarde": 15, "billiarden": 15},
    "fr": {"mds": 9, "billiard": 15, "billiards": 15},
}
_EXTRA_PERIOD_START_HOURS = {
    "de": {"am morgen": 0, "früh": 0, "am abend": 12, "am nachmittag": 12, "am vormittag": 0},
    "fr": {"le matin": 0, "le soir": 12},
    "ko": {"오전": 0, "아침": 0, "오후": 12, "저녁": 13, "밤": 18},
    "zh": {"傍晚": 12},
}


def join_alternatives(words: Iterable[str]) -> str:
    """Return a pattern for any of the normalized `words`, longest first. It never matches if there are none."""
    pattern = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return pattern.replace(r"\ ", r"\s").replace("'", "['’]") or "(?!)"


def normalize_word(word: str) -> str:
    return " ".join(word.lower().replace("’", "'").split())


class Notation:
    """The quantity notation of one language. Each table is loaded on first use."""

    def __init__(self, lang: str) -> None:
        self.lang, self.locale = lang, get_locale(lang)
        symbols = self.locale.number_symbols["latn"]
        self.decimal_separator: str = symbols["decimal"]
        self.group_separator: str = symbols["group"]

    @cached_property
    def _number_pattern(self) -> re.Pattern[str]:
        group = "" if self.group_separator.isspace() else re.escape(self.group_separator)
        grouped = rf"(?!0)\d{{1,3}}(?:(?:,\d\d)+(?=,))?(?:[{group}\s'’]\d{{3}})+"  # two-digit groups are Indian
        return re.compile(rf"({grouped}|\d+)(?:{re.escape(self.decimal_separator)}(\d+))?")

    def parse_number(self, text: str) -> Decimal | None:
        """Return the value of digits with separators, or None if they are not well-formed in this language."""
        if not (match := self._number_pattern.fullmatch(text)):
            return None
        return Decimal(re.sub(r"\D", "", match[1]) + (f".{match[2]}" if match[2] else ""))

    def convert_separators(self, text: str, target: Notation) -> str:
        """Return a well-formed number with the separators of `target`. Ordinary spaces are preserved."""
        if self.group_separator == "," and re.search(r",\d\d,", text):  # Indian two-digit groups
            integer, point, fraction = text.partition(".")
            text = f"{int(re.sub(r'\D', '', integer)):,}{point}{fraction}"
        separators = {self.decimal_separator: target.decimal_separator}
        for separator in "\xa0\u202f" if self.group_separator.isspace() else self.group_separator:
            separators[separator] = target.group_separator
        return "".join(separators.get(character, character) for character in text)

    @cached_property
    def scale_exponents(self) -> dict[str, int]:
        """The power of ten of each normalized scale word, such as 9 for `milliarden` and `mrd.`."""
        exponents = dict(_EXTRA_SCALE_WORDS.get(self.lang, {}))
        for width, patterns_by_category in self.locale.compact_decimal_formats.items():
            for patterns in patterns_by_category.values():
                for magnitude, pattern in patterns.items():
                    match = re.fullmatch(r"(0+)\s([^0]{2,})", re.sub("['\u200f]", "", pattern.pattern))
                    if match and (width == "long" or len(match[2]) > 2):  # shorter abbreviations are also units
                        exponents.setdefault(normalize_word(match[2]), len(magnitude) - len(match[1]))
        return exponents

    @property
    def inflects_scale_words(self) -> bool:
        """Whether scale words have case endings beyond the plural forms that CLDR lists."""
        return "few" in get_plural_categories(self.lang) or self.lang in ("fi", "et", "hu", "tr", "lv")

    @cached_property
    def period_start_hours(self) -> dict[str, int]:
        """The first hour of the 12 hours that each normalized day period, such as `pm` or `abends`, refers to."""
        start_hours = {"am": 0, "pm": 12, "night1": 18, "noon": 9, "afternoon1": 10}
        start_hours |= {"morning1": 0, "morning2": 0, "afternoon2": 12, "evening1": 13, "evening2": 13}
        hours_by_word = dict(_EXTRA_PERIOD_START_HOURS.get(self.lang, {}))
        for period, start_hour in start_hours.items():
            for width in "wide", "abbreviated":
                word = normalize_word(self.locale.day_periods["format"][width].get(period, ""))
                if len(word) > 1 and word not in ("am", "pm"):  # the parser knows those
                    hours_by_word.setdefault(word, start_hour)
        if self.lang == "fr":
            hours_by_word["du matin"] = 0  # CLDR also uses it for the night
        return hours_by_word

    @cached_property
    def month_prefixes(self) -> set[str]:
        """The first three letters of each month name, in lowercase."""
        return {name[:3].lower() for name in self.locale.months["format"]["wide"].values()}

    @cached_property
    def _spellout_engine(self) -> RbnfEngine | None:
        from unicode_rbnf import RbnfEngine

        lang = self.lang.replace("-", "_")
        return RbnfEngine.for_language(lang) if lang in RbnfEngine.get_supported_languages() else None

    def spell_number(self, number: int, *, ordinal: bool = False) -> set[str]:
        """Return the normalized spellings of `number`, in every gender and case."""
        engine, prefix = self._spellout_engine, "spellout-ordinal" if ordinal else "spellout-cardinal"
        if not engine or not (names := [name for name in engine.rulesets if name.startswith(prefix)]):
            return set()
        spellings = engine.format_number(number, ruleset_names=names).text_by_ruleset.values()
        return {normalize_word(spelling.replace("\xad", "")) for spelling in spellings}

    @cached_property
    def number_words(self) -> dict[str, int]:
        """The value of each normalized number word from 1 to 99."""
        words = {word: number for number in range(1, 100) for word in self.spell_number(number)}
        return words | {"en": {"a": 1}, "de": {"eins": 1}}.get(self.lang, {})

    def format_ordinal(self, number: int) -> str:
        """Return an ordinal in digits, such as `3rd`, `3.` or `3e`."""
        if self.lang in DOTTED_ORDINAL_LANGUAGES:
            return f"{number}."
        engine = self._spellout_engine
        rulesets: list[str] = ["digits-ordinal-masculine", "digits-ordinal"]
        names = [name for name in rulesets if engine and name in engine.rulesets]
        return engine.format_number(number, ruleset_names=names[:1]).text if engine and names else str(number)

    def format_scaled_number(self, value: Decimal) -> str:
        """Return `value` with this language's scale word, such as `2 Billionen` or `350万`, and without rounding."""
        from babel.numbers import format_compact_decimal, format_decimal

        if value < 10**6 and self.lang not in CJK_LANGUAGES:
            return format_decimal(value, locale=self.locale, decimal_quantization=False)
        return format_compact_decimal(value, format_type="long", locale=self.locale, fraction_digits=12).strip("\u200f")

    def format_time(self, minutes: int, *, is_exact: bool) -> str:
        """Return the time `minutes` after midnight. Without `is_exact`, it does not tell morning from afternoon."""
        from babel.dates import format_time

        hour, minute = divmod(minutes, 60)
        pattern = self.locale.time_formats["short"].pattern
        if is_exact and re.search("[hK]", pattern):
            return format_time(time(hour, minute), pattern, locale=self.locale).replace("\u202f", " ")
        if self.lang == "fr":
            return f"{hour} h {minute:02}" if minute else f"{hour} h"
        if self.lang == "de":
            return f"{hour}:{minute:02} Uhr" if minute else f"{hour} Uhr"
        return f"{hour}:{minute:02}"

    def get_unit_names(self, symbol: str) -> set[str]:
        """Return the lowercase symbols and name stems that stand for a unit or currency `symbol` in this language."""
        if symbol in CURRENCY_CODES:
            code = CURRENCY_CODES[symbol]
            names = {code, *re.split(r"[\s-]", self.locale.currencies.get(code, code))}
            names = {name for name in names if len(name) > 3 or name == code or not name.isascii()}
        else:
            # Babel's public API formats units, but cannot list their patterns.
            unit_patterns = self.locale._data["unit_patterns"].get(_get_unit_identifiers().get(symbol.lower()), {})
            names = {_strip_argument(pattern) for patterns in unit_patterns.values() for pattern in patterns.values()}
        return {symbol.lower(), *(name.lower()[: max(len(name) - 2, 4)] for name in names if name)}


def _strip_argument(pattern: str) -> str:
    return " ".join(pattern.replace("{0}", "").split())


@lru_cache(maxsize=1)
def _get_unit_identifiers() -> dict[str, str]:
    """Return the CLDR identifier of each lowercase unit symbol, such as `volume-milliliter` for `ml`."""
    identifiers: dict[str, str] = {}
    for identifier, patterns in get_locale("en")._data["unit_patterns"].items():
        symbol = _strip_argument(patterns.get("short", {}).get("other", "")).lower()
        if symbol not in identifiers or identifier.endswith("byte"):
            identifiers[symbol] = identifier
    return identifiers | {"ml": "volume-milliliter", "mm": "length-millimeter", "mw": "power-megawatt"}


@lru_cache(maxsize=128)
def get_notation(lang: str) -> Notation:
    return Notation(lang)
