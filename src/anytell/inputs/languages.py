"""Language tags, names, scripts and plural rules, from CLDR.

Babel is imported on first use, and a locale's data is loaded only by the functions that need it.
"""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Literal

from anytell.errors import UsageError

if TYPE_CHECKING:
    from babel import Locale

PLURAL_CATEGORIES = ("zero", "one", "two", "few", "many", "other")
# Aliases that override CLDR's: the codes of LibreTranslate and of translation models. "src" names a corpus's source.
_ALIAS_OVERRIDES = {"no": "nb", "nor": "nb", "pb": "pt", "zt": "zh-Hant", "src": "src"}
_ALIAS_OVERRIDES |= dict.fromkeys(["tl", "tgl", "fil", "tagalog"], "tl") | dict.fromkeys(["hbs", "sh"], "hbs")
_CLDR_IDENTIFIERS = {"tl": "fil", "hbs": "sr_Latn", "zh-Hant": "zh_Hant"}
_NAME_OVERRIDES = {"hbs": "Serbo-Croatian", "nb": "Norwegian", "bn": "Bengali", "zh-Hant": "Chinese (Traditional)"}
_LANGUAGE_TAG = re.compile(r"([a-z]+)((?:[-_](?:[a-z]{2}|[a-z]{4}|\d{3}))*)(?:\.utf-?8)?")
_TRADITIONAL_CHINESE_SUBTAGS = {"hant", "tw", "hk", "mo"}


@cache
def get_known_languages() -> tuple[str, ...]:
    """Return the canonical codes of the ISO 639-1 languages that CLDR has a locale for."""
    from babel.localedata import locale_identifiers

    codes = {normalize_language(identifier) for identifier in locale_identifiers() if len(identifier) == 2}
    return tuple(sorted(codes | _CLDR_IDENTIFIERS.keys()))


@cache
def _get_codes_by_name() -> dict[str, str]:
    codes = get_known_languages()
    return {name.lower(): code for code in codes for name in (_get_cldr_name(code), get_language_name(code))}


@lru_cache(maxsize=512)
def normalize_language(code: str) -> str:
    """Return the canonical code for a language tag or English name. Unknown codes are returned in lowercase.

    `de-AT`, `deu` and `German` map to `de`, `zh_CN` to `zh`, and `zh-TW` to `zh-Hant`.
    """
    from babel.core import get_global

    code = code.strip().lower()
    match = _LANGUAGE_TAG.fullmatch(code)
    language, subtags = (match[1], set(re.split("[-_]", match[2]))) if match else (code, set())
    if language in _ALIAS_OVERRIDES:
        language = _ALIAS_OVERRIDES[language]
    elif len(language) > 3:
        language = _get_codes_by_name().get(language, language)
    else:
        language = get_global("language_aliases").get(language, language).partition("_")[0]
    is_traditional = language == "zh" and subtags & _TRADITIONAL_CHINESE_SUBTAGS and "hans" not in subtags
    return "zh-Hant" if is_traditional else language


def is_language(code: str) -> bool:
    """Return whether `code` is a tag or the English name of one of `get_known_languages()`."""
    return normalize_language(code) in get_known_languages()


def resolve_language(code: str, available: Iterable[str]) -> str:
    """Return the element of `available` that is equivalent to `code`. Raise UsageError if there is none."""
    available = list(available)
    if code in available:
        return code
    if isinstance(code, str):
        candidates = [candidate for candidate in available if normalize_language(candidate) == normalize_language(code)]
        if candidates:  # prefer the same variant, and then the language without subtags
            return max(
                candidates, key=lambda other: (_parse_subtags(other) == _parse_subtags(code), not _parse_subtags(other))
            )
    raise UsageError(f"language {code!r} is not available; choose from {', '.join(available) or 'none'}")


def _parse_subtags(code: str) -> list[str]:
    return re.split("[-_]", code.strip().lower().partition(".")[0])[1:]


@lru_cache(maxsize=512)
def get_locale(code: str) -> Locale:
    """Return the CLDR locale of a language, without its region. An unknown language gets the root locale."""
    from babel import Locale, localedata

    language = normalize_language(code)
    identifier = _CLDR_IDENTIFIERS.get(language, language)
    return Locale.parse(identifier if re.fullmatch(r"\w+", identifier) and localedata.exists(identifier) else "root")


def _get_cldr_name(language: str) -> str:
    return get_locale("en").languages.get(_CLDR_IDENTIFIERS.get(language, language), language)


def get_language_name(code: str) -> str:
    """Return the English name of a language, or `code` if it is unknown."""
    language = normalize_language(code)
    name = _NAME_OVERRIDES.get(language) or _get_cldr_name(language)
    return code if name == language else name


def _get_likely_subtags(code: str) -> tuple[str, str]:
    """Return the most likely script and region of a language, or empty strings if it is unknown."""
    from babel.core import get_global

    language, likely_subtags = normalize_language(code), get_global("likely_subtags")
    identifier = _CLDR_IDENTIFIERS.get(language, language)
    if language == "hbs":
        return "Latn", ""
    _, script, region = likely_subtags.get(identifier, "__").split("_")
    return script, region


def get_script(code: str) -> str:
    """Return the ISO 15924 code of the language's usual script, such as `Latn` or `Jpan`; empty if it is unknown."""
    return _get_likely_subtags(code)[0]


def get_text_direction(code: str) -> Literal["ltr", "rtl"]:
    """Return the writing direction of a language."""
    return "rtl" if get_locale(code).text_direction == "rtl" else "ltr"


def is_unspaced_language(code: str) -> bool:
    """Return whether the language is written without spaces between words and sentences."""
    return normalize_language(code) in ("zh", "zh-Hant", "ja")


def format_language_tag(code: str, *, with_region: bool = False) -> str:
    """Return the BCP 47 tag of a language: `de`, `zh-Hant`. With `with_region`: `de-DE`, `zh-TW`.

    A region in `code` is preserved.
    """
    language = normalize_language(code)
    subtag = _CLDR_IDENTIFIERS.get(language, language).replace("_", "-")
    if match := re.search(r"[-_]([a-z]{2}|\d{3})(?![a-z\d])", code.partition(".")[0], re.IGNORECASE):
        region = match[1].upper()
    else:
        region = _get_likely_subtags(language)[1] if with_region else ""
    return f"{subtag.removesuffix('-Hant')}-{region}" if region else subtag


def format_gettext_locale(code: str) -> str:
    """Return the value of a PO file's `Language` header: `de`, `pt_BR`, `zh_CN`, `zh_TW`."""
    return format_language_tag(code, with_region=normalize_language(code).startswith("zh")).replace("-", "_")


def get_gettext_plural_forms(code: str) -> str:
    """Return the value of a PO file's `Plural-Forms` header, such as `nplurals=2; plural=(n != 1);`."""
    from babel.messages.plurals import get_plural

    return get_plural(get_locale(code)).plural_forms


def get_plural_categories(code: str, *, ordinal: bool = False) -> tuple[str, ...]:
    """Return the language's CLDR plural categories, in the order of PLURAL_CATEGORIES. The last is `other`."""
    rule = get_locale(code).ordinal_form if ordinal else get_locale(code).plural_form
    return tuple(category for category in PLURAL_CATEGORIES if category in rule.tags or category == "other")


def select_plural_category(code: str, number: float, *, ordinal: bool = False) -> str:
    """Return the CLDR plural category of `number`."""
    return (get_locale(code).ordinal_form if ordinal else get_locale(code).plural_form)(number)
