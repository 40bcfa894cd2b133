"""Translation of selected columns of a CSV or TSV file."""

import re
from collections.abc import Iterator

from anytell.errors import InputError, UsageError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.messages import MessageSyntax, translate_message
from anytell.inputs.tables import Table, parse_table

_FORMULA_PREFIXES = tuple("=+-@")
_CELL_SYNTAX = MessageSyntax(accelerator_markers="")


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    return context.transform_text(data, lambda text: "".join(_translate_table(text, context)))


def _translate_table(text: str, context: DocumentContext) -> Iterator[str]:
    """Yield the fragments of the output text."""
    table = parse_table(text, context.file_name)
    first_row_index, column_indices = _resolve_columns(table, context)
    position = 0
    for row_index, column_index, start, end in _locate_cells(text, table):
        if row_index >= first_row_index and column_index in column_indices:
            cell = table.rows[row_index][column_index]
            if (translation := _translate_cell(cell, context.at(f"row {row_index + 1}"))) != cell:
                needs_quotes = end - start > len(cell) or re.search(f'["\r\n{table.delimiter}]', translation)
                yield text[position:start]
                yield _quote_cell(translation) if table.quoted and needs_quotes else translation
                position = end
    yield text[position:]


def _resolve_columns(table: Table, context: DocumentContext) -> tuple[int, list[int]]:
    """Return the index of the first data row and the selected column indices. Column numbers imply no header row."""
    if not context.columns:
        raise UsageError(f"--column is required to translate {context.file_name}; {table.describe_first_row()}")
    column_aliases = [[name] for name in context.columns]
    if all(re.fullmatch(r"[1-9]\d{0,5}", name) for name in context.columns):
        column_indices = [int(name) - 1 for name in context.columns]
        column_count = max(map(len, table.rows), default=0)
        if max(column_indices) < column_count:
            has_delimiter_declaration = table.rows[0][:1] in (["sep="], [f"sep={table.delimiter}"])
            return 1 if has_delimiter_declaration else 0, column_indices
        if not table.find_columns(*column_aliases):  # a larger number, such as a year, is a column name
            raise InputError(
                f"{context.file_name} has no column {max(column_indices) + 1}, expected a column name or a number of "
                f"at most {column_count}; {table.describe_first_row()}"
            )
    table.select_columns(*column_aliases)  # raises on missing columns and ragged rows
    header_index, column_indices = table.find_columns(*column_aliases) or (0, [])
    return header_index + 1, column_indices


def _locate_cells(text: str, table: Table) -> Iterator[tuple[int, int, int, int]]:
    """Yield the row index, column index, start offset and end offset in `text` of each cell."""
    position = 0
    for row_index, cells in enumerate(table.rows):
        for column_index, cell in enumerate(cells):
            if column_index > 0:
                position += 1  # the delimiter
            start = position
            while text.startswith(" ", start):
                start += 1
            if table.quoted and text.startswith(_quote_cell(cell), start):
                position = start + len(_quote_cell(cell))
            else:
                start = text.index(cell, position) if cell else start
                position = start + len(cell)
            yield row_index, column_index, start, position
        position += 2 if text.startswith("\r\n", position) else 1


def _translate_cell(cell: str, context: DocumentContext) -> str:
    """Translate `cell` unless it is a formula. A translation that would become a formula is prefixed with `'`."""
    if cell.startswith("="):
        return cell
    translation = translate_message(cell, context, _CELL_SYNTAX) or cell
    first_character = translation.lstrip()[:1]
    if first_character in _FORMULA_PREFIXES and first_character != cell.lstrip()[:1]:
        return f"'{translation}"
    return translation


def _quote_cell(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'
