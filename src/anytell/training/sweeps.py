"""Helpers for recipes that compare several runs: cached scores and result tables."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from anytell.inputs.files import write_atomic


def load_or_compute[T](cache_path: Path, compute_result: Callable[[], T]) -> T:
    """Return the JSON value in `cache_path`, after writing `compute_result()` to it if the file does not exist."""
    if not cache_path.exists():
        write_atomic(cache_path, json.dumps(compute_result()).encode(), overwrite=True)
    return json.loads(cache_path.read_bytes())


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with the characters escaped that would start Markdown or HTML markup."""
    return re.sub(r"[\\`*\[<&|~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def format_markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """Format the plain text cells of `rows` as a Markdown table whose header is `rows[0]`."""
    header, *body = (list(map(escape_markdown, row)) for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *body))
