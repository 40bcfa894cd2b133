"""Streaming CCNet pipeline: line deduplication, language identification and bucketing by score.

Fingerprints are stored in SQLite, so memory use is constant and there are no Bloom filter false positives.
"""

import hashlib
import lzma
import re
import sqlite3
import unicodedata
import zlib
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cache, partial
from gzip import BadGzipFile
from pathlib import Path
from typing import TextIO

import webencodings

from anytell.errors import InputError, LimitError
from anytell.inputs.corpora.common import CORPUS_SUFFIXES, clean_text
from anytell.inputs.files import COMPRESSED_FILE_OPENERS, normalize_filename
from anytell.inputs.language_detection import detect_languages

MAX_LINE_LENGTH = 1 << 20  # characters
CHUNK_BYTES = 1 << 18
LANGUAGE_CONFIDENCE_THRESHOLD = 0.5  # lines at or below it are assigned UNKNOWN_LANGUAGE
BUCKETS = ("head", "middle", "tail")
UNKNOWN_LANGUAGE = "unknown"

type ScoreFunction = Callable[[Sequence[str], str], Iterable[float]]  # (texts, lang) to scores; lower is better


def stream_lines(path: Path) -> Iterator[list[str]]:
    """Yield the nonblank lines of a text file in batches of about CHUNK_BYTES."""
    if (suffix := normalize_filename(path).suffix) in CORPUS_SUFFIXES and suffix != ".txt":
        raise InputError(f"{path} is a {suffix} file; expected plain text with one sentence or paragraph per line")
    partial_line = ""
    try:
        with COMPRESSED_FILE_OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            for chunk in webencodings.iter_decode(iter(partial(file.read, CHUNK_BYTES), b""), "utf-8", "strict")[0]:
                if "\0" in chunk:
                    raise InputError(f"{path} contains NUL characters; save it as UTF-8 text")
                *lines, partial_line = re.split("[\r\n]", partial_line + chunk)
                if max(map(len, [partial_line, *lines[:1]])) > MAX_LINE_LENGTH:
                    raise LimitError(f"{path} has a line of more than {MAX_LINE_LENGTH:,} characters; split the line")
                yield list(filter(None, map(clean_text, lines)))
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: invalid byte sequence for encoding {error.encoding}; save the file as UTF-8"
        ) from None
    except (lzma.LZMAError, BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} cannot be decompressed: {error}") from None
    yield list(filter(None, [clean_text(partial_line)]))


@cache
def _build_normalization_table() -> dict[int, str | None]:
    """Build a `str.translate` table that maps digits to "0" and deletes punctuation, spaces and tabs."""
    table: dict[int, str | None] = {ord("\t"): None}
    for code_point in range(0x20000):
        category = unicodedata.category(chr(code_point))
        if category == "Nd":
            table[code_point] = "0"
        elif category[0] in "PZ":
            table[code_point] = None
    return table


def compute_fingerprint(line: str) -> bytes:
    """Return a hash of `line` that ignores case, punctuation, whitespace and digit values."""
    return hashlib.blake2b(line.casefold().translate(_build_normalization_table()).encode(), digest_size=12).digest()


def _detect_line_language(line: str) -> str:
    lang, confidence = next(iter(detect_languages(line)), (UNKNOWN_LANGUAGE, 0))
    return lang if confidence > LANGUAGE_CONFIDENCE_THRESHOLD else UNKNOWN_LANGUAGE


def _insert_lines(
    connection: sqlite3.Connection,
    lines: list[str],
    score_functions: Mapping[str, ScoreFunction],
    languages: Collection[str],
) -> Counter[str]:
    """Deduplicate, score and insert `lines`. Return the number of dropped lines by reason."""
    unique_lines = [
        line
        for line in lines
        if connection.execute("INSERT OR IGNORE INTO fingerprints VALUES (?)", [compute_fingerprint(line)]).rowcount
    ]
    lines_by_language = defaultdict(list)
    for line in unique_lines:
        lines_by_language[_detect_line_language(line)].append(line)
    dropped_counts = Counter({"(duplicates)": len(lines) - len(unique_lines)})
    for lang, texts in lines_by_language.items():
        if languages and lang not in (*languages, UNKNOWN_LANGUAGE):
            dropped_counts["(other languages)"] += len(texts)
            continue
        scores = map(float, score_functions[lang](texts, lang)) if lang in score_functions else [None] * len(texts)
        rows = ((lang, score, text) for score, text in zip(scores, texts, strict=True))
        connection.executemany("INSERT INTO lines VALUES (?, ?, ?)", rows)
    return dropped_counts


def _compute_tertiles(connection: sqlite3.Connection, lang: str) -> list[float]:
    """Return the lowest scores of the middle and tail buckets of `lang`."""
    (line_count,) = connection.execute("SELECT count(*) FROM lines WHERE lang = ?", [lang]).fetchone()
    query = "SELECT score FROM lines WHERE lang = ? ORDER BY score LIMIT 1 OFFSET ?"
    offsets = [(line_count * tertile + 2) // 3 for tertile in (1, 2)]  # ceiling division
    return [score for offset in offsets for (score,) in connection.execute(query, [lang, offset])]


def _write_buckets(
    connection: sqlite3.Connection, output_directory: Path, scored_languages: Iterable[str]
) -> Counter[str]:
    """Write one file per language and bucket. Return the line count by filename."""
    thresholds = {lang: _compute_tertiles(connection, lang) for lang in scored_languages}
    line_counts = Counter[str]()
    files: dict[str, TextIO] = {}
    with ExitStack() as stack:
        for lang, score, text in connection.execute("SELECT lang, score, text FROM lines ORDER BY rowid"):
            bucket = "all" if score is None else BUCKETS[bisect_right(thresholds[lang], score)]
            filename = f"{UNKNOWN_LANGUAGE}.txt" if lang == UNKNOWN_LANGUAGE else f"{bucket}.{lang}.txt"
            if filename not in files:
                path = output_directory / filename
                files[filename] = stack.enter_context(path.open("x", encoding="utf-8", newline=""))
            files[filename].write(f"{text}\n")
            line_counts[filename] += 1
    return line_counts


def filter_corpus(
    batches: Iterable[list[str]],
    output_directory: Path,
    score_functions: Mapping[str, ScoreFunction],
    languages: Collection[str] = (),
) -> dict[str, int]:
    """Write the filtered lines to the empty `output_directory`. Return line counts by filename and by drop reason.

    If `languages` is nonempty, lines detected as any other language are dropped.
    """
    dropped_counts = Counter[str]()
    database_path = output_directory / "scratch.db"
    try:
        with closing(sqlite3.connect(database_path)) as connection:
            connection.executescript("""
                PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -65536;
                CREATE TABLE fingerprints (fingerprint BLOB PRIMARY KEY) WITHOUT ROWID;
                CREATE TABLE lines (lang TEXT, score REAL, text TEXT);
                CREATE INDEX lines_by_score ON lines (lang, score);
            """)
            for lines in batches:
                dropped_counts += _insert_lines(connection, lines, score_functions, languages)
            connection.commit()
            line_counts = _write_buckets(connection, output_directory, score_functions)
    except sqlite3.OperationalError as error:
        raise InputError(f"cannot write the temporary database {database_path}: {error}") from None
    database_path.unlink()
    return dict(sorted(line_counts.items(), key=lambda item: item[0].split(".")[::-1])) | dropped_counts
