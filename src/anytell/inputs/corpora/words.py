"""Bilingual dictionaries, and word vectors in the word2vec text format."""

import codecs
import lzma
import re
import zlib
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np

from anytell.errors import InputError, LimitError
from anytell.inputs.corpora.common import clean_text, get_corpus_stem, parse_language_pair, require_nonempty
from anytell.inputs.corpora.pairs import Bitext, read_pairs
from anytell.inputs.files import COMPRESSED_FILE_OPENERS, normalize_filename, read_text, split_lines, write_atomic
from anytell.inputs.languages import is_language, normalize_language
from anytell.inputs.tables import TABLE_SUFFIXES

MAX_LINE_BYTES = 1 << 20
_NUMBER = re.compile(rb"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class WordVectors:
    words: list[str]  # lowercase, by descending frequency
    vectors: np.ndarray  # float32 [words, dim]

    @cached_property
    def word_to_index(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words)}


def _iter_line_fields(path: Path) -> Generator[tuple[int, list[bytes]]]:
    """Yield the line number and fields of each nonblank line. Pretrained vector files are too large for memory."""
    try:
        with COMPRESSED_FILE_OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            for line_number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES), b""), 1):
                if len(line) == MAX_LINE_BYTES:
                    raise LimitError(f"{path}, line {line_number}: longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
                if fields := line.removeprefix(codecs.BOM_UTF8).split():
                    yield line_number, fields
    except (lzma.LZMAError, OSError, zlib.error, EOFError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def is_word_vector_file(path: Path) -> bool:
    """Return whether `path` is a .vec file, or a .txt file in any encoding with a word and numbers on lines 2 to 6."""
    if (suffix := normalize_filename(path).suffix) != ".txt" or not path.is_file():
        return suffix == ".vec"
    try:
        with closing(_iter_line_fields(path)) as lines:
            rows = [b" ".join(fields).replace(b"\0", b"").split()[1:] for _, fields in islice(lines, 1, 6)]
    except LimitError:  # a text file without line breaks
        return False
    return any(len(row) > 1 for row in rows) and all(_NUMBER.fullmatch(field) for row in rows for field in row)


def parse_vector_language(path: Path) -> str:
    """Return the language in a filename such as `de.vec`, `wiki.de.align.vec` or `cc.de.300.vec.gz`."""
    codes = [component for component in re.split("[._]", get_corpus_stem(path)) if is_language(component)]
    if len(codes) != 1:
        raise InputError(
            f"cannot determine the language of {path}; specify it as {path}@de, or use a filename like wiki.de.vec"
        )
    return normalize_language(codes[0])


def read_word_vectors(path: Path, max_words: int) -> WordVectors:
    """Read the first `max_words` lowercased words; the first case variant is kept. The header line is optional."""
    vectors: dict[str, np.ndarray] = {}
    dimension = 0
    for line_number, (word_bytes, *values) in _iter_line_fields(path):
        if not dimension and len(values) == 1 and word_bytes.isdigit() and values[0].isdigit():
            dimension = int(values[0])
            continue
        if len(values) > dimension > 0 and not _NUMBER.fullmatch(values[0]):  # skip multi-word phrases
            continue
        dimension = dimension or len(values)
        try:
            word, vector = clean_text(word_bytes.decode()).lower(), np.array(values, np.float32)
        except UnicodeDecodeError:
            raise InputError(f"{path}, line {line_number}: the encoding is not UTF-8; save it as UTF-8 text") from None
        except ValueError:
            raise InputError(f"{path}, line {line_number}: expected a word and numbers such as -0.25") from None
        if not 0 < dimension == len(vector) or not np.isfinite(vector).all():
            raise InputError(
                f"{path}, line {line_number}: expected a word and {dimension or 'one or more'} finite numbers"
            )
        if word:
            vectors.setdefault(word, vector)
        if len(vectors) == max_words:
            break
    require_nonempty(vectors, path, "word vectors")
    return WordVectors(list(vectors), np.stack(list(vectors.values())))


def write_word_vectors(path: Path, word_vectors: WordVectors) -> None:
    words, vectors = word_vectors.words, word_vectors.vectors
    line_format = "%s" + " %.4f" * vectors.shape[1] + "\n"
    body = "".join(line_format % (word, *vector.tolist()) for word, vector in zip(words, vectors, strict=True))
    write_atomic(path, f"{len(words)} {vectors.shape[1]}\n{body}".encode(), overwrite=True)


def _read_muse_dictionary(path: Path) -> Bitext:
    if not (languages := parse_language_pair(path)):
        raise InputError(f"{path} does not declare its languages; use a filename like en-de.txt")
    pairs = []
    for line_number, line in enumerate(split_lines(read_text(path)), 1):
        words = [word for word in map(clean_text, line.split("\t" if "\t" in line.strip() else None)) if word]
        if len(words) == 2:
            pairs.append((words[0], words[1]))
        elif words:
            raise InputError(
                f"{path}, line {line_number}: expected a word, a space or tab, and its translation; "
                f"got {len(words)} fields"
            )
    require_nonempty(pairs, path, "word pairs")
    return Bitext(path.name, *languages, pairs)


def read_dictionary(path: Path) -> list[Bitext]:
    """Read distinct lowercase word pairs from a table or a MUSE dictionary (two words per line)."""
    bitexts = read_pairs(path) if normalize_filename(path).suffix in TABLE_SUFFIXES else [_read_muse_dictionary(path)]
    return [
        Bitext(path.name, bitext.a, bitext.b, list(dict.fromkeys((a.lower(), b.lower()) for a, b in bitext.pairs)))
        for bitext in bitexts
    ]
