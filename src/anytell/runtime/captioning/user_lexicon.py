"""The user's own nouns, which the default captioner writes without training."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from anytell.errors import InputError, LimitError
from anytell.inputs.tables import read_table
from anytell.runtime.captioning.lexicon import Concept, Lexicon, format_prompt

MAX_ENTRIES = 20_000
MAX_NAME_LENGTH = 100
USER_LOGIT_BONUS = 3.5  # over a built-in concept with the same embedding, so that the user's name replaces it
_COLUMN_ALIASES = (("name", "term", "noun", "label"), ("description", "looks like", "prompt"), ("plural",))

type LexiconSource = str | os.PathLike[str] | Mapping[str, str] | Iterable[str | tuple[str, ...]]


class LexiconEntry(NamedTuple):
    name: str
    description: str = ""  # what it looks like, for a name that the text tower cannot know
    plural: str = ""  # "-" marks a noun that takes no article and has no plural


def read_lexicon_entries(source: LexiconSource) -> tuple[LexiconEntry, ...]:
    """Return the entries of a table file, of a mapping from names to descriptions, or of names or tuples."""
    if isinstance(source, str | os.PathLike):
        source_name, rows = os.fspath(source), _read_rows(Path(source))
    else:
        source_name = "lexicon"
        items: Iterable[Any] = source.items() if isinstance(source, Mapping) else source
        rows = [list(item[:3]) if isinstance(item, tuple) and item else [item] for item in items]
    if len(rows) > MAX_ENTRIES:
        raise LimitError(f"{source_name} has {len(rows)} entries; the limit is {MAX_ENTRIES}")
    entries: dict[str, LexiconEntry] = {}
    for row in rows:
        if not all(isinstance(cell, str) for cell in row) or not 0 < len(row[0].strip()) <= MAX_NAME_LENGTH:
            raise InputError(
                f"{source_name}: expected a name of 1 to {MAX_NAME_LENGTH} characters, got {row[0]!r:.120}"
            )
        entry = LexiconEntry(*(" ".join(cell.split()) for cell in row))
        if entries.setdefault(entry.name.casefold(), entry)[1:] != entry[1:]:
            raise InputError(f"{source_name} lists {entry.name!r} twice, with different descriptions or plurals")
    if not entries:
        raise InputError(f"{source_name} has no entries; expected one name per line")
    return tuple(entries.values())


def _read_rows(path: Path) -> list[list[str]]:
    """Return the cells of each record in the order of LexiconEntry. Without a header, the columns have that order."""
    table = read_table(path)
    if not (header := table.find_columns(_COLUMN_ALIASES[0])):
        rows = [row[: len(_COLUMN_ALIASES)] for row in table.rows]
    else:
        columns = [match[1][0] if (match := table.find_columns(aliases)) else -1 for aliases in _COLUMN_ALIASES]
        rows = [[row[i] if 0 <= i < len(row) else "" for i in columns] for row in table.rows[header[0] + 1 :]]
    return [row for row in rows if any(cell.strip() for cell in row)]


def add_entries(
    lexicon: Lexicon, entries: Sequence[LexiconEntry], embed_texts: Callable[[list[str]], np.ndarray]
) -> Lexicon:
    """Return `lexicon` with `entries`. Each takes the prior of the most similar built-in concept, plus a bonus."""
    import inflect

    inflector, concepts = inflect.engine(), []
    for name, _, plural in entries:
        if plural == "-" or plural == name:
            concepts.append(Concept(name, "" if plural == "-" else name, ""))
        else:
            article = "an" if inflector.a(name).lower().startswith("an ") else "a"
            concepts.append(Concept(name, plural or inflector.plural_noun(name), article))  # type: ignore[arg-type]
    embeddings = embed_texts([format_prompt(entry.description or entry.name) for entry in entries])
    norms = np.linalg.norm(lexicon.embeddings, axis=1)
    nearest = [(lexicon.embeddings @ (embedding - lexicon.mean) / norms).argmax() for embedding in embeddings]
    return lexicon.extend(concepts, embeddings, lexicon.bias[nearest] + USER_LOGIT_BONUS)
