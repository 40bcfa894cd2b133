"""Readers for lexicons of objects, attributes and relationships, and for word concreteness ratings."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from anytell.errors import InputError
from anytell.inputs.corpora.common import clean_text, read_lines, require_nonempty
from anytell.inputs.files import normalize_filename
from anytell.inputs.tables import TABLE_SUFFIXES, read_table

# Maps a filename substring to the Lexicons field that the file populates.
_SUBSTRING_TO_FIELD = {
    "object": "objects",
    "attribute": "attributes",
    "relation": "relationships",
    "concrete": "concreteness",
}
_WORD_COLUMN_NAMES = ("word", "term")
_RATING_COLUMN_NAMES = ("conc.m", "concreteness", "rating", "score")


@dataclass(frozen=True)
class Lexicons:
    """Lexicons keyed by lowercase term. The first three map each term to its canonical (first listed) synonym."""

    objects: dict[str, str] = field(default_factory=dict)
    attributes: dict[str, str] = field(default_factory=dict)
    relationships: dict[str, str] = field(default_factory=dict)
    concreteness: dict[str, float] = field(default_factory=dict)


def _normalize_term(cell: str) -> str:
    return " ".join(clean_text(cell).strip('"').lower().split())


def read_terms(path: Path) -> dict[str, str]:
    """Read a Visual Genome vocabulary, with comma-separated synonyms on each line. Map each term to the first one."""
    synonym_lists = [
        [term for term in map(_normalize_term, re.split("[,;\t]", line)) if term] for line in read_lines(path)
    ]
    return {term: synonyms[0] for synonyms in reversed(synonym_lists) for term in synonyms}


def _parse_finite_float(cell: str) -> float | None:
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def read_ratings(path: Path) -> dict[str, float]:
    """Read (word, rating) rows, with or without a header such as Brysbaert's `Word` and `Conc.M`."""
    table, ratings = read_table(path), {}
    header_index, column_indices = table.find_columns(_WORD_COLUMN_NAMES, _RATING_COLUMN_NAMES) or (None, [0, 1])
    for word, cell in table.iter_records(header_index, column_indices):
        if (rating := _parse_finite_float(cell)) is None:
            raise InputError(f"{path}: the rating of {word[:40]!r} is {cell[:40]!r}, which is not a number")
        if word:
            ratings[_normalize_term(word)] = rating
    return ratings


def _match_lexicon_fields(path: Path) -> list[str]:
    """Return the names of the Lexicons fields that the filename of `path` matches."""
    filename = normalize_filename(path).name
    return [field_name for substring, field_name in _SUBSTRING_TO_FIELD.items() if substring in filename]


def _find_lexicon_files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"lexicon path {path} does not exist")
    text_files = (file for file in path.glob("[!.]*") if normalize_filename(file).suffix in (".txt", *TABLE_SUFFIXES))
    files = [file for file in sorted(text_files) if _match_lexicon_fields(file)] if path.is_dir() else [path]
    invalid_paths = [file for file in files if len(_match_lexicon_fields(file)) != 1] if files else [path]
    if invalid_paths:
        field_names = ", ".join(_SUBSTRING_TO_FIELD.values())
        raise InputError(f"{invalid_paths[0]}: a lexicon filename must contain exactly one of {field_names}")
    return files


def read_lexicons(paths: Iterable[str | Path]) -> Lexicons:
    """Read lexicons from files and directories. Each filename determines the lexicon that the file extends."""
    lexicons = Lexicons()
    for path in paths:
        for file in _find_lexicon_files(Path(path).expanduser()):
            (field_name,) = _match_lexicon_fields(file)
            entries = read_ratings(file) if field_name == "concreteness" else read_terms(file)
            require_nonempty(entries, file, field_name)
            getattr(lexicons, field_name).update(entries)
    return lexicons
