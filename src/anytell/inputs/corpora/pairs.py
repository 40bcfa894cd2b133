"""Readers for parallel corpora: tables, JSON Lines, line-aligned files, TMX and bilingual catalogs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from pathlib import Path
from xml.etree import ElementTree

from anytell.errors import InputError
from anytell.inputs.corpora.catalogs import CATALOG_READERS, read_catalog
from anytell.inputs.corpora.common import (
    clean_text,
    get_corpus_stem,
    is_plausible_language_code,
    parse_language_pair,
    parse_language_suffix,
    read_corpus_table,
    require_nonempty,
)
from anytell.inputs.files import normalize_filename, read_bytes, read_text, split_lines
from anytell.inputs.language_detection import detect_reliable_language
from anytell.inputs.languages import is_language, normalize_language
from anytell.inputs.tables import TABLE_SUFFIXES, Table

type StringPair = tuple[str, str]
type LanguageColumns = dict[str, list[str]]  # row-aligned texts by language; "" marks a missing text

SOURCE_COLUMN_NAMES = ("source", "src", "source text", "source_text", "original")
TARGET_COLUMN_NAMES = ("target", "tgt", "trg", "target text", "target_text", "translation", "reference")
MEMORY_SUFFIXES = (".tmx", *CATALOG_READERS)
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_TMX_INLINE_CODE_TAGS = {"bpt", "ept", "it", "ph", "ut"}  # these elements contain markup of the original document


@dataclass(frozen=True)
class Bitext:
    name: str
    a: str  # language of the first text of each pair
    b: str  # language of the second text
    pairs: list[StringPair]


def read_pairs(
    path: str | Path,
    languages: StringPair | None = None,
    *,
    columns: StringPair | None = None,
    split: str = "train",
    exact: bool = False,
) -> list[Bitext]:
    """Read one Bitext per language pair of a corpus, or only the one for `languages`, in that order.

    `languages` also labels the columns of a file that does not declare its languages. `columns` selects table columns
    by name, and `split` selects the line-aligned files in a directory. `exact` preserves the whitespace of a
    translation memory or catalog.
    """
    path = Path(path)
    if languages:
        languages = normalize_language(languages[0]), normalize_language(languages[1])
    if normalize_filename(path).suffix in MEMORY_SUFFIXES:
        texts = read_memory(path, languages, exact=exact)
    elif not _is_table(path):
        texts = _read_aligned_columns(path / split if path.is_dir() else path, languages)
    elif columns:
        records = read_corpus_table(path).select_columns([columns[0]], [columns[1]])
        texts = _assign_languages(path, languages or parse_language_pair(path), records)
    else:
        texts = read_table_columns(path, languages)
    if languages and not set(languages) <= set(texts):
        raise InputError(f"{path} has no {'-'.join(languages)} pairs; its languages are {', '.join(texts) or 'none'}")
    corpus_name = get_corpus_stem(path).split(".")[0]
    language_pairs = [languages] if languages else combinations(texts, 2)
    bitexts = []
    for lang_a, lang_b in language_pairs:
        if pairs := [pair for pair in zip(texts[lang_a], texts[lang_b], strict=True) if all(pair)]:
            bitexts.append(Bitext(corpus_name, lang_a, lang_b, pairs))
    require_nonempty(bitexts, path, "sentence pairs")
    return bitexts


def read_aligned(paths: Sequence[str | Path]) -> list[list[str]]:
    """Read line-aligned files, including blank lines. Blank lines beyond the end of the shortest file are ignored."""
    line_lists = [[clean_text(line) for line in split_lines(read_text(path))] for path in paths]
    line_count = min(map(len, line_lists))
    if any(any(lines[line_count:]) for lines in line_lists):
        counts = ", ".join(f"{path} has {len(lines)} lines" for path, lines in zip(paths, line_lists, strict=True))
        raise InputError(f"the files are not aligned: {counts}")
    return [lines[:line_count] for lines in line_lists]


def find_language_columns(table: Table, expected_languages: StringPair | None = None) -> LanguageColumns | None:
    """Return the texts by language if `table` has a header of language codes or names; otherwise None."""
    for header_index, labels in table.iter_header_candidates():
        matches = [
            (normalize_language(label), column_index)
            for column_index, label in enumerate(labels)
            if _is_language_column(table, header_index, column_index, label)
        ]
        column_indices = dict(matches)
        languages = set(column_indices)
        if len(languages) < 2 or not any(map(is_language, languages)):
            continue
        if expected_languages and not set(expected_languages) <= languages:
            continue
        follows_pairs = header_index and all(len(row) == 2 and all(row) for row in table.rows[: header_index + 1])
        if follows_pairs and not set(labels) <= languages:  # a row such as "English, German" may be a sentence pair
            return None
        if len(languages) < len(matches):
            codes = ", ".join(lang for lang, _ in matches)
            raise InputError(f"{table.name} has duplicate language columns ({codes}); expected one column per language")
        records = list(table.iter_records(header_index, list(column_indices.values())))
        return _transpose_records(list(column_indices), records)
    return None


def _is_language_column(table: Table, header_index: int, column_index: int, label: str) -> bool:
    if label in ("id", "no", "nr", "cat"):  # an ID or category column, unless its cells contain sentences
        sample_rows = table.rows[header_index + 1 : header_index + 50]
        return any(" " in row[column_index].strip() for row in sample_rows if column_index < len(row))
    return is_plausible_language_code(label)


def _is_table(path: Path) -> bool:
    return normalize_filename(path).suffix in (*TABLE_SUFFIXES, ".jsonl") or (
        path.is_file() and not parse_language_suffix(path)
    )


def read_table_columns(path: Path, default_languages: StringPair | None) -> LanguageColumns:
    """Read a table as texts by language. The languages come from its header, its filename or `default_languages`."""
    table, filename_languages = read_corpus_table(path), parse_language_pair(path)
    if texts := find_language_columns(table, filename_languages):
        return texts
    header_index, column_indices = table.find_columns(SOURCE_COLUMN_NAMES, TARGET_COLUMN_NAMES) or (None, [0, 1])
    if header_index is None and normalize_filename(path).suffix == ".jsonl":
        raise InputError(
            f"{path} needs two language codes, or source and target, as keys; {table.describe_first_row()}"
        )
    records = list(table.iter_records(header_index, column_indices))
    return _assign_languages(path, filename_languages or default_languages, records)


def _assign_languages(path: Path, languages: StringPair | None, records: list[list[str]]) -> LanguageColumns:
    """Label the two columns of `records` with `languages`. Raise InputError if they are detected in reverse order."""
    require_nonempty(records, path, "sentence pairs")
    if not languages:
        raise InputError(
            f"{path} does not declare its languages; add a header of language codes or use a filename like "
            "corpus.en-de.tsv"
        )
    detected_languages = tuple(
        detect_reliable_language(" ".join(record[column_index] for record in records[:200])) for column_index in (0, 1)
    )
    if detected_languages[::-1] == languages:
        raise InputError(f"{path}: expected {'-'.join(languages)} columns, but detected them in reverse order")
    return _transpose_records(languages, records)


def _transpose_records(languages: Sequence[str], records: list[list[str]]) -> LanguageColumns:
    return {lang: [clean_text(record[index]) for record in records] for index, lang in enumerate(languages)}


def _read_aligned_columns(path: Path, languages: StringPair | None) -> LanguageColumns:
    """Read line-aligned files such as `test.en` and `test.de`. `path` is one of them or their common prefix."""
    prefix = Path(get_corpus_stem(path)).stem if path.is_file() else path.name.lower()
    files_by_language: dict[str, Path] = {}
    for file in sorted(path.parent.iterdir(), key=lambda file: (file != path, file)):
        if Path(get_corpus_stem(file)).stem == prefix and (lang := parse_language_suffix(file)) and file.is_file():
            files_by_language.setdefault(lang, file)
    if not files_by_language:
        raise InputError(f"{path} is neither an existing file nor the prefix of line-aligned files such as {path}.en")
    if len(files_by_language) == 1:
        (file,) = files_by_language.values()
        raise InputError(f"{file} has no line-aligned file of another language in the same directory")
    language_order = languages or parse_language_pair(path) or parse_language_pair(Path(path.parent.name))
    if language_order and set(language_order) <= set(files_by_language):
        files_by_language = {lang: files_by_language[lang] for lang in language_order}
    return dict(zip(files_by_language, read_aligned(list(files_by_language.values())), strict=True))


def read_memory(path: Path, languages: StringPair | None = None, *, exact: bool = False) -> LanguageColumns:
    """Read a TMX file or a catalog as texts by language. Unless `exact` is set, whitespace is collapsed."""
    rows = _read_tmx_units(path) if normalize_filename(path).suffix == ".tmx" else read_catalog(path, languages)
    columns = {lang: [row.get(lang, "") for row in rows] for lang in dict.fromkeys(chain.from_iterable(rows))}
    if exact:
        return columns
    return {lang: [clean_text(" ".join(text.split())) for text in texts] for lang, texts in columns.items()}


def _read_tmx_units(path: Path) -> list[dict[str, str]]:
    """Return the texts by language of each translation unit."""
    try:
        root = ElementTree.fromstring(read_bytes(path).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not valid TMX: {error}") from None
    rows = []
    for translation_unit in root.iterfind(".//{*}tu"):
        row: dict[str, str] = {}
        for variant in translation_unit.iterfind("{*}tuv"):
            lang, segment = variant.get(_XML_LANG) or variant.get("lang"), variant.find("{*}seg")
            if lang and segment is not None:
                row.setdefault(normalize_language(lang), _extract_segment_text(segment))
        rows.append(row)
    return rows


def _extract_segment_text(segment: ElementTree.Element) -> str:
    """Return the text of a TMX `seg` element. Its inline code elements are cleared in place."""
    for element in segment.iter():
        if element.tag.rpartition("}")[2] in _TMX_INLINE_CODE_TAGS:
            element.text = ""
            del element[:]
    return "".join(segment.itertext())
