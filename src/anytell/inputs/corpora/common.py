"""Shared corpus utilities: text cleanup, standard column names, and language codes in filenames."""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from anytell.errors import InputError, LimitError
from anytell.inputs.files import normalize_filename, read_text, split_lines
from anytell.inputs.language_detection import detect_reliable_language
from anytell.inputs.languages import is_language, normalize_language
from anytell.inputs.tables import Table, read_table

IMAGE_COLUMN_NAMES = (
    *("image", "file_name", "filename", "file", "image_path", "image_name"),
    *("video", "clip", "photo", "picture"),
)
LANGUAGE_COLUMN_NAMES = ("lang", "language", "locale")
TEXT_COLUMN_NAMES = ("caption", "text", "sentence", "captions", "description")
CORPUS_SUFFIXES = (".txt", ".tsv", ".csv", ".tab", ".json", ".jsonl", ".tmx", ".po", ".mo", ".xlf", ".xliff")
MAX_JSON_COLUMNS = 1000
_LANGUAGE_TAG = r"[a-z]{2,3}(?:[-_](?:hans|hant|cn|tw|us|gb|br)|_[a-z]{2})?"
_LANGUAGE_PAIR = re.compile(rf"(?<![a-z])(?=({_LANGUAGE_TAG})[-_]({_LANGUAGE_TAG})$)")


def clean_text(text: str) -> str:
    """Replace no-break spaces, strip whitespace and apply Unicode NFC."""
    return unicodedata.normalize("NFC", text.replace("\u00a0", " ").strip())


@lru_cache(maxsize=256)
def parse_language_cell(cell: str, path: Path) -> str:
    """Return the canonical language code for a cell of a `lang` column. `path` appears in the error message."""
    if not re.fullmatch("[a-z]{2,3}|zh-Hant", code := normalize_language(cell)):
        raise InputError(f"{path}: expected a language code such as en, got {cell[:40]!r}")
    return code


def read_lines(path: str | Path) -> list[str]:
    """Read the nonblank lines of a text file, cleaned with `clean_text`."""
    return [line for line in map(clean_text, split_lines(read_text(path))) if line]


def read_json(path: Path) -> Any:
    """Read a JSON file, or a JSON Lines file as a list."""
    text, line_index = read_text(path), 0
    try:
        if normalize_filename(path).suffix == ".json":
            return json.loads(text)
        records = []
        for line_index, line in enumerate(split_lines(text)):  # noqa: B007 - used in the error message
            if line.strip():
                records.append(json.loads(line))
        return records
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {line_index + error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError, ValueError:
        raise LimitError(f"{path}: JSON is nested too deeply, or an integer exceeds the digit limit") from None


def read_corpus_table(path: Path) -> Table:
    """Read a CSV or TSV file, or a JSON Lines file whose keys are column names. A nested object adds its keys."""
    if normalize_filename(path).suffix != ".jsonl":
        return read_table(path)
    records = []
    for number, record in enumerate(read_json(path), 1):
        if not isinstance(record, dict):
            raise InputError(f"{path}, record {number}: expected a JSON object, got {type(record).__name__}")
        nested_items = [item for value in record.values() if isinstance(value, dict) for item in value.items()]
        items = (*nested_items, *record.items())
        records.append({key: str(value) for key, value in items if isinstance(value, str | int | float)})
    # The order of the languages gives the direction, so it must not come from an incomplete record.
    header = list(dict.fromkeys(key for record in sorted(records, key=len, reverse=True) for key in record))
    if len(header) > MAX_JSON_COLUMNS:
        raise LimitError(f"{path} has {len(header)} distinct keys, expected at most {MAX_JSON_COLUMNS}")
    rows = [[record.get(key, "") for key in header] for record in records]
    return Table(str(path), [header, *rows], ",", quoted=True)


def is_plausible_language_code(label: str) -> bool:
    """Return whether a column name or filename component is a known language or any two-letter code."""
    return is_language(label) or bool(re.fullmatch("[a-z]{2}", label))


def get_corpus_stem(path: Path) -> str:
    """Return the lowercase filename without its format and compression suffixes."""
    filename = normalize_filename(path)
    return filename.stem if filename.suffix in CORPUS_SUFFIXES else filename.name


def parse_language_pair(path: Path) -> tuple[str, str] | None:
    """Return the language pair in a filename such as `news.en-de.tsv.xz` or `cc3m_en-zh.tsv`, or None."""
    for component in reversed(get_corpus_stem(path).split(".")):
        pairs = [(a, b) for a, b in _LANGUAGE_PAIR.findall(component) if normalize_language(a) != normalize_language(b)]
        known_pairs = [pair for pair in pairs if all(map(is_language, pair))]
        exact_pairs = [
            pair
            for pair in pairs
            if "-".join(pair) == component and len(component) == 5 and any(map(is_language, pair))
        ]
        if matches := known_pairs or exact_pairs:
            return normalize_language(matches[0][0]), normalize_language(matches[0][1])
    return None


def parse_language_suffix(path: Path) -> str | None:
    """Return the language in a filename such as `coco.en.txt` or `test.de`, or None."""
    suffix = Path(get_corpus_stem(path)).suffix[1:]
    if is_plausible_language_code(suffix) and not parse_language_pair(Path(suffix)):
        return normalize_language(suffix)
    return None


def infer_language(path: Path, texts: Sequence[str], default_lang: str | None) -> str | None:
    """Infer the language of a file.

    The order of precedence is: a known code that `path` declares, `default_lang`, an unknown code in the suffix,
    detection on `texts`, and a code that ends the stem or names the parent directory.
    """
    stem, directory_name, suffix_lang = get_corpus_stem(path), path.parent.name, parse_language_suffix(path)
    stem_lang = stem if len(stem) == 2 else None
    directory_lang = directory_name if "annotations" in path.parts[-4:] and len(directory_name) == 2 else None
    for code in suffix_lang, stem_lang, directory_lang:
        if code and is_language(code):
            return normalize_language(code)
    hints = [code for code in (re.split("[-_ ]", stem)[-1], directory_name) if len(code) == 2 and is_language(code)]
    return (
        default_lang
        or suffix_lang
        or detect_reliable_language(" ".join(texts[:200]))
        or next(map(normalize_language, hints), None)
    )


def find_file(directory: Path, filenames: Iterable[str]) -> Path | None:
    """Return the first of `filenames` that exists in `directory`, ignoring case and compression suffixes."""
    if not directory.is_dir():
        return None
    paths_by_name = {normalize_filename(path).name: path for path in sorted(directory.iterdir(), reverse=True)}
    return next((paths_by_name[name.lower()] for name in filenames if name.lower() in paths_by_name), None)


def require_nonempty(items: object, path: Path, description: str) -> None:
    """Raise InputError if the `items` read from `path` are empty. `description` names them in the message."""
    if not items:
        raise InputError(f"{path} contains no {description}")
