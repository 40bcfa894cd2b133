"""Detection of proper names: capitalized words that are copied instead of translated."""

from collections.abc import Set

from anytell.runtime.model_directory.components import ModelComponent

KNOWN_WORDS_FILE = "known.txt"
_NON_LATIN_LANGUAGES = "ar be bg bn el fa gu he hi hy ja ka kk ko mk mn mr my ne ru sr ta th uk ur zh"


def read_known_words(component: ModelComponent) -> frozenset[str] | None:
    """Return the entries of the translator's word list, or None if it has no list.

    The entry formats are:

    word      a word that the model was trained on
    Name      a name to copy
    +Word     a word to copy when it is next to a name or another such word, as in "Black Beauty"
    ...@de    either of the last two formats, restricted to one target language
    """
    path = component.directory / KNOWN_WORDS_FILE
    return frozenset(path.read_text("utf-8").split()) if path.exists() else None


def uses_latin_script(lang: str) -> bool:
    """Return whether `lang` uses the Latin script, so that names need no transliteration."""
    return lang.partition("-")[0] not in _NON_LATIN_LANGUAGES.split()


def _is_listed_name(entry: str, known_words: Set[str], to: str) -> bool:
    return uses_latin_script(to) and (entry in known_words or f"{entry}@{to}" in known_words)


def is_name(word: str, known_words: Set[str] | None, source: str | None, to: str) -> bool:
    """Return whether the capitalized `word` is in the Latin script and is a listed name or an unknown word.

    German capitalizes all nouns, so a compound with a known constituent is not a name. If `word` is two words
    separated by a space, each must be a name or a "+Word" entry.
    """
    if known_words is None or max(word) > "\u024f":
        return False
    if " " in word:
        return all(
            _is_listed_name(f"+{token}", known_words, to) or is_name(token, known_words, source, to)
            for token in word.split()
        )
    if _is_listed_name(word, known_words, to):
        return True
    word = word.lower()
    if word in known_words or (len(word) > 6 and (word[:-1] in known_words or word[:-2] in known_words)):
        return False
    if source in (None, "de") and to != "de" and len(word) > 8:
        offsets = range(3, len(word) - 3)
        return not any(word[offset:] in known_words or word[:-offset] in known_words for offset in offsets)
    return True
