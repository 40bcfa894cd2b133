"""Reads any supported corpus format as monolingual text, grouped by language."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from anytell.errors import InputError
from anytell.inputs.corpora.captions import read_captions
from anytell.inputs.corpora.common import (
    IMAGE_COLUMN_NAMES,
    LANGUAGE_COLUMN_NAMES,
    TEXT_COLUMN_NAMES,
    clean_text,
    infer_language,
    parse_language_cell,
    parse_language_pair,
    parse_language_suffix,
    read_corpus_table,
    read_lines,
    require_nonempty,
)
from anytell.inputs.corpora.pairs import MEMORY_SUFFIXES, find_language_columns, read_memory, read_table_columns
from anytell.inputs.files import normalize_filename, read_text
from anytell.inputs.languages import is_language, normalize_language
from anytell.inputs.tables import TABLE_SUFFIXES


def read_texts(path: str | Path, lang: str | None = None, *, keep_empty: bool = False) -> dict[str, list[str]]:
    """Read the sentences of a corpus, grouped by language.

    `lang` selects one language, or specifies the language of a file that does not declare it.
    `keep_empty` preserves empty cells, so that the columns of a table remain row-aligned.
    """
    path, lang = Path(path), lang and normalize_language(lang)
    columns = {code: column for code, column in _read_columns(path, lang).items() if any(column)}
    texts = {code: [text for text in column if text or keep_empty] for code, column in columns.items()}
    require_nonempty(texts, path, "text")
    if lang and lang not in texts:
        raise InputError(f"{path} has no text in {lang}; its languages are {', '.join(texts)}")
    return {lang: texts[lang]} if lang else texts


def _read_columns(path: Path, lang: str | None) -> dict[str, list[str]]:
    suffix = normalize_filename(path).suffix
    is_caption_file = suffix == ".jsonl" and read_corpus_table(path).find_columns(IMAGE_COLUMN_NAMES)
    if path.is_dir() or suffix == ".json" or is_caption_file:
        return _group_by_language((caption.lang, caption.text) for caption in read_captions(path, lang))
    if suffix in MEMORY_SUFFIXES:
        return read_memory(path)
    if parse_language_pair(path) and not parse_language_suffix(path):
        return read_table_columns(path, None)
    if suffix not in (".csv", ".jsonl") and (suffix not in TABLE_SUFFIXES or _is_headerless_single_column(path)):
        return _assign_language(path, lang, read_lines(path))
    table = read_corpus_table(path)
    if header_match := table.find_columns(LANGUAGE_COLUMN_NAMES, TEXT_COLUMN_NAMES):
        records = table.iter_records(*header_match)
        return _group_by_language((parse_language_cell(code, path), clean_text(text)) for code, text in records)
    if columns := find_language_columns(table):
        return columns
    header_index, column_indices = table.find_columns(TEXT_COLUMN_NAMES) or (None, [0])
    if header_index is None and suffix == ".jsonl":
        raise InputError(f"{path} needs the key 'text' or language codes as keys; {table.describe_first_row()}")
    lines = [clean_text(text) for (text,) in table.iter_records(header_index, column_indices)]
    return _assign_language(path, lang, lines)


def _is_headerless_single_column(path: Path) -> bool:
    """Return whether a TSV has neither tabs nor a header, in which case its commas and quotes are literal text."""
    prefix = read_text(path)[:65536]
    labels = [label.strip(' "').lower() for label in re.split("[,;]", re.split("[\r\n]", prefix)[0])]
    return "\t" not in prefix and set(labels).isdisjoint(TEXT_COLUMN_NAMES) and sum(map(is_language, labels)) < 2


def _assign_language(path: Path, lang: str | None, lines: list[str]) -> dict[str, list[str]]:
    require_nonempty(lines, path, "text")
    if not (code := infer_language(path, lines, lang)):
        raise InputError(f"cannot determine the language of {path}; include it in the filename, as in corpus.en.txt")
    return {code: lines}


def _group_by_language(records: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    texts = defaultdict(list)
    for lang, text in records:
        texts[lang].append(text)
    return texts
