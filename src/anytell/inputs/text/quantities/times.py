"""Parsing of clock times, in digits and spelled out."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache

from anytell.inputs.text.quantities.notation import (
    CJK_LANGUAGES,
    MINUTES_PER_HALF_DAY,
    Notation,
    join_alternatives,
    normalize_word,
)
from anytell.inputs.text.quantities.quantity import Quantity

RANGE_SEPARATOR = r"\s?[-–~～至到]\s?|\s(?:to|and|or|until|till|bis|und|oder|à|et|ou|a|y|e|до|až|do|tot)\s"
_LATIN_PERIOD = r"[ap](?:\.\s?m(?:\.(?=\s?[^\sA-Z])|(?=\.)|\b)|m\b)"  # a final period may also end the sentence
_HOUR_WORDS = {"de": "uhr", "fr": "heures?|h", "en": "o['’]clock", "nl": "uur"}
_CJK_TIME = (
    r"(?P<hour>\d\d?)\s?(?P<hour_word>[点點时時시][钟鐘整]?)(?![间間간代])"
    r"(?:\s?(?P<minute>\d\d?(?!\d)|[半반])(?:\s?[分분])?)?"
)
_FRENCH_PREPOSITION = re.compile(r"\b(?:à|vers|dès|avant|après|est|était)\s$", re.IGNORECASE)
_FRENCH_DURATION = re.compile(r"\s(?:de\s|d['’]|par\s)")
_RANGE_START = re.compile(rf"(?<![\w.,:/-])(\d\d?)(?:[:.](\d\d))?(?=(?:{RANGE_SEPARATOR})$)")

_NUMBER = r"\d\d?|[^\W\d]++(?:-[^\W\d]++)?"
# Each language's keyword prefilter and pattern. The group `offset` is a number of minutes or a word of _OFFSET_MINUTES,
# `before` negates it, and `half` subtracts 30 minutes.
_SPELLED_TIMES = {
    "en": (
        r"(?:half|quarter|five|ten|twenty|minutes|\d)[ -]past|(?:quarter|five|ten|twenty) to|o.clock"
        r"|(?:one|two|three|four|five|six|ven|eight|nine|ten|twelve) [ap]\.?m\b",
        [
            rf"(?:a\s)?(?P<offset>{_NUMBER})(?:\sminutes)?[\s-]past\s(?P<hour>{_NUMBER})(?:\so['’]clock)?",
            rf"(?:a\s(?=quarter)|(?=quarter)|(?<=\bat\s)|(?<=\bis\s)|(?<=['’]s\s))"
            rf"(?P<offset>quarter|five|ten|twenty(?:-five)?)\s(?P<before>to)\s(?P<hour>{_NUMBER})"
            r"(?=\s*+(?:[^\w\s]|$)|\s(?:in|on|at|and|[ap]\.?m|today|tonight|tomorrow|every|when)\b)",
            rf"(?P<hour>[^\W\d]++)(?:\so['’]clock|(?=\s{_LATIN_PERIOD})(?!\sam\s))",
        ],
    ),
    "de": (
        r"\bhalb |viertel |(?:fünf|zehn|zwanzig) (?:vor|nach)|[a-z] uhr",
        [
            rf"(?:(?P<offset>viertel|fünf|zehn|zwanzig)\s(?:(?P<before>vor)|nach)\s)(?P<half>halb\s)?"
            rf"(?P<hour>{_NUMBER})(?:\suhr)?",
            rf"(?P<half>halb\s)(?P<hour>(?!eine?[nmrs]?\b(?<!eins))(?:{_NUMBER}))(?:\suhr)?",
            rf"(?P<before>(?P<offset>dreiviertel|drei\sviertel))\s(?P<hour>{_NUMBER})(?:\suhr)?",
            r"(?P<hour>(?!eine)[^\W\d]++)\suhr",
        ],
    ),
    "fr": (
        r"[a-z] heures?\b|\d h(?:eures?)? (?:et|moins)|(?:midi|minuit) (?:et|moins)",
        [
            rf"(?:(?P<hour>{_NUMBER})\s(?:heures?|h)|(?P<named_hour>midi|minuit))\s(?:et|(?P<before>moins)(?:\sle)?)\s"
            r"(?P<offset>demie?|quart|cinq|dix|vingt(?:-cinq)?)",
            r"(?P<hour>[^\W\d]++(?:-[^\W\d]++)?)\sheures?"
            r"(?:\s(?P<offset>cinq|dix|quinze|(?:vingt|trente|quarante|cinquante)(?:-cinq)?))?",
        ],
    ),
}
_OFFSET_MINUTES = {"half": 30, "demi": 30, "demie": 30, "midi": 12, "minuit": 0, "noon": 12, "midnight": 0}
_OFFSET_MINUTES |= dict.fromkeys(["quarter", "viertel", "quart", "dreiviertel", "drei viertel"], 15)
_SPELLED_PREFILTERS = {lang: re.compile(keywords) for lang, (keywords, _) in _SPELLED_TIMES.items()}


def may_contain_spelled_time(lowercase_text: str, lang: str) -> bool:
    return lang in _SPELLED_PREFILTERS and bool(_SPELLED_PREFILTERS[lang].search(lowercase_text))


@lru_cache(maxsize=128)
def _compile_patterns(notation: Notation, *, spelled: bool) -> list[re.Pattern[str]]:
    period = join_alternatives(notation.period_start_hours)
    if notation.lang in CJK_LANGUAGES:
        start, end = rf"(?:(?P<period>{period})\s?)?(?<![\d.:A-Za-z])", ""
        bodies = [_CJK_TIME, r"(?P<hour>\d\d?):(?P<minute>\d\d)(?![\d:])"]
        return [re.compile(start + body) for body in bodies]
    # "am" is also a German preposition, so the Latin abbreviations are read only after digits in other languages.
    latin_period = r"(?!am\s\w)" * (notation.lang == "de") + _LATIN_PERIOD
    start, end = r"(?<![\w.,:/])", rf"(?:\s?(?P<period>{latin_period}|(?:{period})(?!\w)))?(?![\w]|[.,:/]\d)"
    if spelled:
        bodies = _SPELLED_TIMES[notation.lang][1]
    else:
        hour_word = _HOUR_WORDS.get(notation.lang, "(?!)")
        bodies = [
            rf"(?P<hour>\d\d?)(?:(?P<separator>[:.]|\s?h\s?)(?P<minute>\d\d))?(?:\s?(?P<hour_word>{hour_word}))?"
            rf"(?:(?<=uhr|res)\s(?P<late_minute>[0-5]\d)(?!\s?[A-Z%]|\.\s\w))?"
        ]
    return [re.compile(start + f"(?i:{body})" + f"(?i:{end})") for body in bodies]


def find_times(text: str, notation: Notation, *, is_source: bool) -> Iterator[Quantity]:
    """Yield the times in `text`, which may overlap; an earlier one takes precedence.

    With `is_source`, an expression that may also be a duration or a count is skipped.
    """
    patterns = _compile_patterns(notation, spelled=False)
    if may_contain_spelled_time(text.lower(), notation.lang):
        patterns = _compile_patterns(notation, spelled=True) + patterns
    for pattern in patterns:
        for match in pattern.finditer(text):
            if _is_clock_time(match, notation.lang, is_source) and (quantity := _evaluate_time(match, notation)):
                yield quantity
                if match["period"] and notation.lang not in CJK_LANGUAGES:
                    yield from _find_range_start(text, quantity)


def _is_clock_time(match: re.Match[str], lang: str, is_source: bool) -> bool:
    groups = match.groupdict()
    separator = groups.get("separator") or ""
    if groups["period"] or separator == ":" or groups.get("named_hour"):
        return True
    if lang in CJK_LANGUAGES:
        return not is_source or bool(groups["minute"]) or groups["hour_word"] not in ("点", "點")
    if "hour_word" in groups and not groups["hour_word"] and not (lang == "fr" and "h" in separator):
        return False
    if lang == "fr" and is_source:
        has_preposition = _FRENCH_PREPOSITION.search(match.string, max(match.start() - 8, 0), match.start())
        return bool(has_preposition) and not _FRENCH_DURATION.match(match.string, match.end())
    return True


def _evaluate_time(match: re.Match[str], notation: Notation) -> Quantity | None:
    groups = match.groupdict()

    def parse_word(word: str) -> int | None:
        word = normalize_word(word)
        return int(word) if word.isdecimal() else _OFFSET_MINUTES.get(word, notation.number_words.get(word))

    hour_text = groups["hour"] or groups["named_hour"]
    minute_text = groups.get("minute") or groups.get("late_minute") or groups.get("offset") or "0"
    hour, minute = parse_word(hour_text), 30 if minute_text in "半반" else parse_word(minute_text)
    if hour is None or minute is None or hour > 24 or minute > 59 or "a" in (hour_text.lower(), minute_text.lower()):
        return None
    is_exact = hour > 12 or hour == 0 or hour_text[0] == "0" or not (hour_text.isdecimal() or groups["hour"])
    if groups["period"] and 0 < hour <= 12:
        period = normalize_word(groups["period"])
        start_hour = notation.period_start_hours.get(period, 12 if period[0] == "p" else 0)
        hour, is_exact = start_hour + (hour - start_hour) % 12, True
    minutes = hour * 60 + (-minute if groups.get("before") else minute) - (30 if groups.get("half") else 0)
    if not is_exact and minutes < 60:
        minutes += MINUTES_PER_HALF_DAY
    digits = match[0] if re.fullmatch(r"\d+:\d+", match[0]) else ""
    return Quantity(*match.span(), Decimal(minutes % (2 * MINUTES_PER_HALF_DAY)), digits, True, is_exact)


def _find_range_start(text: str, end_time: Quantity) -> Iterator[Quantity]:
    """Yield the start of a range such as `9 to 11 pm`, which is less than 12 hours before `end_time`."""
    match = _RANGE_START.search(text, max(end_time.start - 12, 0), end_time.start)
    if match and 0 < int(match[1]) <= 12 and int(match[2] or 0) < 60 and end_time.value is not None:
        duration = (int(end_time.value) - int(match[1]) * 60 - int(match[2] or 0)) % MINUTES_PER_HALF_DAY
        yield Quantity(*match.span(), Decimal((int(end_time.value) - duration) % (2 * MINUTES_PER_HALF_DAY)), "", True)
