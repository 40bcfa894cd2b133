"""The report of low-confidence segments, as CSV or HTML."""

import html
from collections.abc import Iterable
from pathlib import PurePath

from anytell.errors import UsageError
from anytell.inputs.tables import format_csv_row
from anytell.localization.segments import Segment

_COLUMNS = ("file", "lang", "location", "source", "translation", "confidence", "omitted")
_HTML_START = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Low-confidence translations</title>
<style>
:root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif }
table { border-collapse: collapse; width: 100% }
th, td { border-bottom: 1px solid #8886; padding: .4em .6em; text-align: start; vertical-align: top }
th { position: sticky; top: 0; background: Canvas }
</style>
<h1>Low-confidence translations</h1>
"""


def validate_report_name(name: str) -> None:
    if PurePath(name).suffix.lower() not in (".csv", ".html", ".htm"):
        raise UsageError(f"report {name} has an unsupported suffix; expected .csv or .html")


def format_report(segments: Iterable[Segment], name: str) -> bytes:
    """Return the report of the low-confidence `segments`, least confident first. The suffix of `name` is its format."""
    validate_report_name(name)
    rows = [
        (s.file, s.lang, s.location, s.source, s.translation, f"{s.confidence:.3f}", "yes" if s.omitted else "no")
        for s in sorted(segments, key=lambda segment: segment.confidence)
        if s.has_low_confidence
    ]
    if name.lower().endswith(".csv"):  # Excel needs the byte order mark to read UTF-8
        return "".join(format_csv_row(*row) for row in (_COLUMNS, *rows)).encode("utf-8-sig", "backslashreplace")
    lines = [f"<p>Segments to review: {len(rows)}</p>", "<table>"]
    lines.append(f"<tr>{''.join(f'<th>{column}</th>' for column in _COLUMNS)}</tr>")
    lines += [f"<tr>{''.join(f'<td dir="auto">{html.escape(cell)}</td>' for cell in row)}</tr>" for row in rows]
    return (_HTML_START + "\n".join(lines) + "\n</table>\n").encode(errors="backslashreplace")
