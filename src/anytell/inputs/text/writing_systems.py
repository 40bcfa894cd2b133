"""Script-dependent character classes, token boundaries and text length."""

import re
import unicodedata

# Ranges for use inside regular expression character classes.
UNSPACED_RANGES = "\u3040-\u30ff\u3400-\u9fff"  # kana and Han, which are written without spaces
SOUTHEAST_ASIAN_RANGES = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Myanmar, Khmer: spaces only end phrases
CJK_RANGES = f"{UNSPACED_RANGES}\u3000-\u303f\uff00-\uffef"  # with punctuation and fullwidth forms
FULLWIDTH_PUNCTUATION_RANGES = "\u3001-\u303f\uff01-\uff0f\uff1a-\uff20"
ALPHABETIC_RANGES = "A-Za-zÀ-ÖØ-öø-ɏ\u0300-\u052f\u1e00-\u1fff"  # Latin, Greek, Cyrillic and combining diacritics
_WIDE_CHARACTER = re.compile("[\u3040-\ud7af]")
_TOKEN = re.compile(rf"[^\s!-/:-@\[-`{{-~«»\u2000-\u2bff{UNSPACED_RANGES}{FULLWIDTH_PUNCTUATION_RANGES}]{{1,16}}|\S")


def has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


def is_unspaced_character(character: str) -> bool:
    """Return whether `character` is written without adjacent spaces: Han, kana or CJK punctuation."""
    return "\u3001" <= character <= "\u9fff" or "\uff01" <= character <= "\uff65"


def is_word_character(character: str) -> bool:
    """Return whether `character` is a letter, combining mark or digit of a script with space-delimited words."""
    category = unicodedata.category(character) if character else "Z"
    return (category[0] in "LM" or category == "Nd") and not is_unspaced_character(character)


def get_weighted_length(text: str) -> int:
    """Return a length that is comparable across scripts: a Han, kana or Hangul character counts as 3."""
    return len(text) + 2 * len(_WIDE_CHARACTER.findall(text))


def find_token_spans(text: str, start: int = 0, end: int | None = None) -> list[tuple[int, int]]:
    """Return the (start, end) offsets of the words, Han characters and punctuation marks in `text[start:end]`."""
    return [match.span() for match in _TOKEN.finditer(text, start, len(text) if end is None else end)]
