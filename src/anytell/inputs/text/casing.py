"""Truecasing of words in capitals, which are rare in training data, and protection of acronyms.

The model's vocabulary decides: the usual case of a word is the one with the fewest, and the most frequent, tokens.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from anytell.inputs.text.writing_systems import ALPHABETIC_RANGES

type WordEncoder = Callable[[str], Sequence[int]]  # returns the token IDs of one word, without special tokens

_WORD = re.compile(r"[^\W\d_①-➓]+")
_UPPERCASE_LETTER = "[A-ZÀ-ÖØ-ÞĀ-ŽΑ-ΩЀ-Я]"
_WORD_CHARACTER = rf"[{ALPHABETIC_RANGES}\d_]"
_UPPERCASE_RUN = re.compile(
    rf"(?<!{_WORD_CHARACTER}){_UPPERCASE_LETTER}{{2,}}+"
    rf"(?:[ '’-]{_UPPERCASE_LETTER}++(?!{_WORD_CHARACTER}))*+(?!{_WORD_CHARACTER})"
)
_ACRONYM = re.compile(rf"(?<!{_WORD_CHARACTER})[A-Z]{{2,}}+(?!{_WORD_CHARACTER})")
_NON_ACRONYM = re.compile(r"[^\W\d]{5}|[^\W\d]\W+[^\W\d]")
_CONSONANTS = re.compile("[B-DF-HJ-NP-TV-XZ]+")
_GERMAN_VERB_ENDING = re.compile(r"(?:(?<!hei|kei|haf|itä)t|te|en)$")
_MAX_ACRONYM_LENGTH = 5


class TruecasedText(NamedTuple):
    text: str  # as long as the original
    is_uppercase: bool  # the whole original is in capitals
    uppercase_ranges: list[tuple[int, int]]  # otherwise, the words of the original that are in capitals


def is_uppercase_text(text: str) -> bool:
    """Return whether `text` is words in capitals. One acronym, or caseless text that contains acronyms, is not."""
    return (
        text.isupper()
        and all(character.isupper() for character in text if character.isalpha())
        and bool(_NON_ACRONYM.search(text))
    )


def truecase(text: str, lang: str | None, encode: WordEncoder | None) -> TruecasedText:
    """Convert the words of `text` that are in capitals to their usual case. Acronyms are unchanged."""
    is_uppercase = is_uppercase_text(text)
    ranges = [(0, len(text))] if is_uppercase else list(_find_uppercase_words(text, encode))
    if not ranges:
        return TruecasedText(text, False, [])
    first_word = _WORD.search(text)

    def convert_word(match: re.Match[str]) -> str:
        if not any(start <= match.start() < end for start, end in ranges):
            return match[0]
        word = _select_case(match[0], lang, encode)
        if text[match.start() - 1 : match.start()] in ("'", "’") and len(word) < 3:
            word = word.lower()
        elif first_word and match.start() == first_word.start():
            word = word[0].upper() + word[1:]
        return word if len(word) == len(match[0]) else match[0]

    return TruecasedText(_WORD.sub(convert_word, text), is_uppercase, [] if is_uppercase else ranges)


def convert_to_uppercase(text: str, lang: str) -> str:
    return (text.replace("i", "İ") if lang in ("tr", "az") else text).upper()


def _select_case(word: str, lang: str | None, encode: WordEncoder | None) -> str:
    lowercase = word.replace("İ", "i").replace("I", "ı").lower() if lang in ("tr", "az") else word.lower()
    if len(word) == 1:
        return word if word == "I" and lang in ("en", None) else lowercase
    if not encode:
        return lowercase
    variants = [lowercase, word[0] + lowercase[1:], *[word] * (len(word) <= _MAX_ACRONYM_LENGTH)]

    def compute_cost(variant: str) -> tuple[int, int]:
        token_ids = encode(variant)  # a lower ID is a more frequent token
        if len(token_ids) == 1:
            return 1, token_ids[0]
        is_german_noun = lang == "de" and variant.istitle() and not _GERMAN_VERB_ENDING.search(lowercase)
        return len(token_ids), -1 if is_german_noun else 0

    return min(variants, key=compute_cost)


def _is_ordinary_word(word: str, encode: WordEncoder | None) -> bool:
    """Return whether a word in capitals is an ordinary word rather than an acronym."""
    if _CONSONANTS.fullmatch(word):
        return False
    if not encode:
        return len(word) > _MAX_ACRONYM_LENGTH
    token_count = min(len(encode(word.lower())), len(encode(word.title())))
    return token_count < len(encode(word)) and token_count <= max(len(word) // 3, 1)


def _find_uppercase_words(text: str, encode: WordEncoder | None) -> Iterator[tuple[int, int]]:
    for match in _UPPERCASE_RUN.finditer(text):
        words = [word for word in _WORD.findall(match[0]) if len(word) > 2]
        ordinary_words = [word for word in words if _is_ordinary_word(word, encode)]
        if 2 * len(ordinary_words) > len(words) and len(match[0]) > 3:
            yield match.span()


def find_rare_acronyms(text: str, encode: WordEncoder) -> list[re.Match[str]]:
    """Return the acronyms of `text` that are not single tokens of the vocabulary, and so have no usual translation."""
    if not _ACRONYM.search(text) or is_uppercase_text(text):
        return []
    word_ranges = list(_find_uppercase_words(text, encode))
    return [
        match
        for match in _ACRONYM.finditer(text)
        if len(encode(match[0])) > 1 and not any(start <= match.start() < end for start, end in word_ranges)
    ]


def repair_acronyms(source_text: str, output_text: str) -> str:
    """Replace the misspellings of source acronyms in a translation, such as `HTPS` and `ExE`.

    A different acronym, such as `OTAN` for `NATO` or `UNO` for `UN`, is a translation and is preserved.
    """
    for acronym in dict.fromkeys(_ACRONYM.findall(source_text)):
        if acronym in output_text:
            continue
        words = {
            word.upper(): word
            for word in re.findall(r"(?<![A-Za-z])[A-Z][A-Za-z]*[A-Z][A-Za-z]*", output_text)
            if word not in source_text and (word.upper() == acronym or sorted(word) != sorted(acronym))
        }
        for misspelling in get_close_matches(acronym, words, n=1, cutoff=0.85 if len(acronym) > 3 else 1):
            output_text = re.sub(rf"(?<![A-Za-z]){words[misspelling]}(?![A-Za-z])", acronym, output_text)
    return output_text
