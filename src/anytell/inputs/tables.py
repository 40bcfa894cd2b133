"""CSV and TSV parsing with delimiter, quoting and header detection."""

import csv
import importlib.util
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

from anytell.errors import InputError
from anytell.inputs.files import MAX_TEXT_BYTES, normalize_filename, read_text, split_lines

TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
HEADER_SEARCH_ROWS = 20  # title rows may precede the header
_DELIMITERS = "\t;,|"
_DELIMITER_DECLARATION = re.compile(r"sep=(.)[\r\n]")  # Excel's optional first line
_QUOTED_TSV_CELL = re.compile(r'(?<![^\t\r\n])"(?:[^"]++|"")*+"(?![^\t\r\n])')
_FORMULA_PREFIX = re.compile(r"'*(?:\s*[-=+@]|[\t\r])")


def _load_private_csv_module() -> ModuleType:
    """Return a new instance of the `csv` module's parser, whose field size limit does not affect other code."""
    spec: Any = importlib.util.find_spec("_csv")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module.field_size_limit(MAX_TEXT_BYTES)
    return module


_csv_parser = _load_private_csv_module()


@dataclass(frozen=True)
class Table:
    name: str
    rows: list[list[str]]  # unmodified cells of all rows, including title rows and empty rows
    delimiter: str
    quoted: bool  # false for a TSV whose quotation marks are literal text

    def iter_header_candidates(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the index and the normalized cells of each of the first HEADER_SEARCH_ROWS rows that may be the header.

        A row that directly follows a complete row is data. One complete row may be a title, if an empty row follows.
        """
        rows = [[_normalize_column_name(cell) for cell in row] for row in self.rows[:HEADER_SEARCH_ROWS]]
        column_count, follows_complete_row = max(map(len, rows), default=0), False
        for row_index, cells in enumerate(rows):
            if follows_complete_row and any(cells):
                return
            yield row_index, cells
            follows_complete_row = len(cells) == column_count > 1 and all(cells)

    def find_columns(self, *column_aliases: Collection[str]) -> tuple[int, list[int]] | None:
        """Return the header row index and the column indices, or None if no header has all the columns.

        Each argument lists the accepted names of one column, in order of preference.
        """
        for row_index, header in self.iter_header_candidates():
            matches = [
                [name for name in map(_normalize_column_name, aliases) if name in header] for aliases in column_aliases
            ]
            if all(matches):
                if duplicates := [names[0] for names in matches if header.count(names[0]) > 1]:
                    raise InputError(f"{self.name} has more than one column named {duplicates[0]!r}; rename one")
                return row_index, [header.index(names[0]) for names in matches]
        return None

    def iter_records(self, header_index: int | None, column_indices: Sequence[int]) -> Iterator[list[str]]:
        """Yield the stripped cells at `column_indices` of each row after `header_index`, skipping empty records."""
        if header_index is None:
            start_index, column_count = 0, max(column_indices) + 1
        else:
            start_index, column_count = header_index + 1, len(self.rows[header_index])
        for row_number, row in enumerate(islice(self.rows, start_index, None), start_index + 1):
            if len(row) != column_count:
                if any(cell.strip() for cell in row[column_count:]) or (len(row) == 1 and row[0].strip()):
                    raise InputError(
                        f"{self.name}, row {row_number}: expected {column_count} cells separated by "
                        f"{self.delimiter!r}, found {len(row)}; check the delimiters, the quoting and the header"
                    )
                row = row + [""] * (column_count - len(row))
            cells = [row[column_index].strip() for column_index in column_indices]
            if any(cells):
                yield cells

    def select_columns(self, *column_aliases: Collection[str]) -> list[list[str]]:
        """Return the records of the requested columns (see `find_columns`). Raise InputError if one is missing."""
        if not (header_match := self.find_columns(*column_aliases)):
            column_names = ", ".join(repr(next(iter(aliases))) for aliases in column_aliases)
            raise InputError(f"{self.name} needs a header with the columns {column_names}; {self.describe_first_row()}")
        return list(self.iter_records(*header_match))

    def describe_first_row(self) -> str:
        """Describe the first nonempty row, for use in an error message."""
        first_row = next((row for row in self.rows if any(row)), None)
        return f"its first row is {self.delimiter.join(first_row)[:80]!r}" if first_row else "it is empty"


def read_table(path: str | Path, encoding: str | None = None) -> Table:
    return parse_table(read_text(path, encoding), str(path))


def parse_table(text: str, name: str) -> Table:
    """Parse CSV or TSV, detecting the delimiter from `text`. The suffix of `name` selects the default delimiter."""
    if declaration := _DELIMITER_DECLARATION.match(text):
        delimiter = declaration[1]
    else:
        delimiter = _detect_delimiter(text, "," if normalize_filename(name).suffix == ".csv" else "\t")
    if delimiter == "\t" and not _is_quoted_tsv(text):
        return Table(name, [line.split("\t") for line in split_lines(text)], delimiter, quoted=False)
    # Accept a space between the delimiter and an opening quote, as in: a, "b, c"
    skip_space = f'{delimiter} "' in text and f'{delimiter}"' not in text and delimiter != "\t"
    reader = _csv_parser.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, strict=True, skipinitialspace=skip_space
    )
    rows: list[list[str]] = []
    try:
        rows.extend(reader)
    except _csv_parser.Error as error:
        raise InputError(f"{name}, row {len(rows) + 1}: a quoted cell is unterminated or malformed ({error})") from None
    return Table(name, rows, delimiter, quoted=True)


def format_csv_row(*cells: str) -> str:
    """Format one CSV row. Cells that resemble formulas are prefixed with an apostrophe to prevent CSV injection."""
    buffer = io.StringIO()
    csv.writer(buffer).writerow("'" + cell if _FORMULA_PREFIX.match(cell) else cell for cell in cells)
    return buffer.getvalue().removesuffix("\r\n") + "\n"


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe prefix added by `format_csv_row`."""
    return cell.removeprefix("'") if _FORMULA_PREFIX.match(cell) else cell


def _normalize_column_name(cell: str) -> str:
    return " ".join(cell.split()).casefold()


def _detect_delimiter(text: str, default_delimiter: str) -> str:
    """Return the delimiter with the most consistent column count in the first 100 rows; the default breaks ties."""

    def score_delimiter(delimiter: str) -> float:
        reader = _csv_parser.reader(io.StringIO(text[:65536], newline=""), delimiter=delimiter)
        row_lengths = Counter(len(row) for row in islice(reader, 100) if any(cell.strip() for cell in row))
        if delimiter == "\t" and 2 * row_lengths[1] < row_lengths.total() + 1 and max(row_lengths, default=0) > 1:
            return 2.0  # prefer tabs: natural language text contains commas but rarely tabs
        column_count, row_count = max(row_lengths.items(), key=lambda item: item[::-1], default=(1, 0))
        return row_count / row_lengths.total() if column_count > 1 else 0.0

    return max(default_delimiter + _DELIMITERS, key=score_delimiter)


def _is_quoted_tsv(text: str) -> bool:
    """Return whether the quotation marks in a TSV are CSV-style quoting rather than literal text."""
    if '"' not in text or '"' in _QUOTED_TSV_CELL.sub("", text):
        return False
    cells = [cell[1:-1] for cell in _QUOTED_TSV_CELL.findall(text)]
    if any("\n" in cell and "\t" in cell for cell in cells):  # possibly a literal quotation that spans several rows
        return len({line.count("\t") for line in split_lines(text) if line}) > 1
    first_row = split_lines(text[:65536].lstrip())[0].split("\t")
    is_first_row_quoted = all(cell.startswith('"') for cell in first_row if cell)
    return is_first_row_quoted or any(re.search('[",;\t\r\n]', cell) for cell in cells)
