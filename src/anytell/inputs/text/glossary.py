"""Glossary files, and matching of their terms in source text."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from anytell.errors import InputError
from anytell.inputs.files import normalize_filename
from anytell.inputs.languages import normalize_language
from anytell.inputs.text.normalization import normalize_source
from anytell.inputs.text.protected_spans import MASK_PATTERN, MaskRange
from anytell.inputs.text.writing_systems import find_token_spans, is_word_character

_SENTENCE_START = re.compile(r"(?:^|[.!?\n])[\W⑴]*$")


def read_glossary(path: str | Path, source: str | None, to: str) -> dict[str, str]:
    """Read a mapping from terms to their translations into `to` from a table or TMX file.

    If `source` is None, the terms of all languages other than `to` are included.
    """
    from anytell.inputs.corpora.pairs import read_memory, read_table_columns

    path, to, source = Path(path), normalize_language(to), normalize_language(source) if source else None
    suffix = normalize_filename(path).suffix
    if suffix in (".json", ".xlsx"):
        raise InputError(f"{path}: unsupported glossary format {suffix}; expected a CSV, TSV or TMX file")
    default_source = source if source and source != to else "source"
    columns = read_memory(path) if suffix == ".tmx" else read_table_columns(path, (default_source, to))
    if source == to:
        return {}
    if missing_languages := [lang for lang in (source, to) if lang and lang not in columns]:
        raise InputError(
            f"{path} has no terms in {missing_languages[0]}; its languages are {', '.join(columns) or 'none'}"
        )
    glossary: dict[str, str] = {}
    source_languages = [source] if source else [lang for lang in columns if lang != to]
    for lang in source_languages:
        for term, translation in zip(columns[lang], columns[to], strict=True):
            if term and not translation and len(columns) == 2:
                raise InputError(
                    f"{path}: term {term!r} has no translation; to leave it untranslated, repeat it in the {to} column"
                )
            if term and translation and glossary.setdefault(term, translation) != translation:
                raise InputError(f"{path} maps term {term!r} to both {glossary[term]!r} and {translation!r}")
    if not glossary:
        raise InputError(f"{path} contains no terms with a translation into {to}")
    return glossary


class GlossaryMatcher:
    """Finds terms at word boundaries, longest match first. Only lowercase terms match case-insensitively."""

    def __init__(self, glossary: Mapping[str, str]) -> None:
        self._glossary = {normalize_source(term).strip(): translation for term, translation in glossary.items()}
        self._glossary.pop("", None)
        self._term_lengths_by_first_token: dict[str, set[int]] = {}
        for term in self._glossary:
            first_token = term[: find_token_spans(term)[0][1]].lower()
            self._term_lengths_by_first_token.setdefault(first_token, set()).add(len(term))

    def find_terms(self, text: str) -> Iterator[MaskRange]:
        """Yield the non-overlapping term matches in a masked text, for `MaskedText.mask_ranges`."""
        previous_end = 0
        for start, token_end in find_token_spans(text):
            if start < previous_end or _is_inside_word(text, start):
                continue
            term_lengths = self._term_lengths_by_first_token.get(text[start:token_end].lower(), ())
            for length in sorted(term_lengths, reverse=True):
                end = start + length
                if end > len(text) or _is_inside_word(text, end):
                    continue
                if translation := self._get_translation(text, start, end):
                    yield MaskRange(start, end, translation)
                    previous_end = end
                    break

    def _get_translation(self, text: str, start: int, end: int) -> str | None:
        """Look up `text[start:end]`. A case-insensitive match at the start of a sentence is capitalized."""
        term = text[start:end].replace("\u00a0", " ")
        if MASK_PATTERN.search(term):
            return None
        if term in self._glossary:
            return self._glossary[term]
        translation = self._glossary.get(term.lower())
        if translation and translation.islower() and _SENTENCE_START.search(text[max(start - 8, 0) : start]):
            return translation[0].upper() + translation[1:]
        return translation


def _is_inside_word(text: str, offset: int) -> bool:
    return offset > 0 and is_word_character(text[offset - 1]) and is_word_character(text[offset : offset + 1])
