"""Reader for classification tables of labeled sentences or sentence pairs."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from anytell.errors import InputError, UsageError
from anytell.inputs.corpora.common import (
    LANGUAGE_COLUMN_NAMES,
    clean_text,
    infer_language,
    parse_language_cell,
    read_corpus_table,
    require_nonempty,
)
from anytell.inputs.tables import Table

# One tuple of accepted names per text column.
SINGLE_TEXT_COLUMNS = [
    ("text", "sentence", "review", "comment", "message", "content", "tweet", "utterance", "question", "caption")
]
TEXT_PAIR_COLUMNS = [
    ("premise", "sentence1", "sentence 1", "sentence_a", "text1", "text_a", "question1", "text"),
    ("hypothesis", "hypo", "sentence2", "sentence 2", "sentence_b", "text2", "text_b", "question2", "text_pair"),
]
LABEL_COLUMN_NAMES = ("gold_label", "label", "labels", "class", "category", "sentiment", "intent", "topic", "target")
UNDETERMINED_LANGUAGE = "und"  # ISO 639 code
_LABEL_PUNCTUATION = " .,;:!'\"“”‘’。"  # "+", "-" and "#" distinguish labels such as "A-" and "C#"


class DataWarning(UserWarning):
    """Issued when rows of a data file are skipped."""


class LabeledExample(NamedTuple):
    texts: tuple[str, ...]  # one text or a text pair
    label: str
    lang: str = UNDETERMINED_LANGUAGE


def normalize_label(label: str) -> str:
    """Collapse whitespace and fold case, so that spelling variants of a label compare equal."""
    return " ".join(label.split()).casefold()


def get_label_names(examples: Iterable[LabeledExample]) -> dict[str, str]:
    """Map each normalized label to its most frequent spelling.

    Raise InputError for two labels that differ only in outer punctuation, which is probably a typing error.
    """
    label_counts = Counter(example.label for example in examples)
    label_names = {normalize_label(label): label for label, _ in reversed(label_counts.most_common())}
    name_by_stem: dict[str, str] = {}
    for label, name in label_names.items():
        if (stem := label.strip(_LABEL_PUNCTUATION)) and (other_name := name_by_stem.setdefault(stem, name)) != name:
            raise InputError(
                f"labels {other_name!r} and {name!r} differ only in punctuation; use one spelling, or distinct names"
            )
    return dict(sorted(label_names.items()))


def _resolve_column_aliases(table: Table, columns: Sequence[str]) -> list[tuple[str, ...]]:
    """Return the accepted names of each text column and of the label column, from `columns` or from the header."""
    if columns:
        if len(columns) not in (2, 3) or len(set(map(normalize_label, columns))) < len(columns):
            raise UsageError(
                f"columns must be TEXT,LABEL or TEXT,TEXT,LABEL with distinct names, got {','.join(columns)}"
            )
        return [(name,) for name in columns]
    for text_columns in (TEXT_PAIR_COLUMNS, SINGLE_TEXT_COLUMNS):
        if table.find_columns(*text_columns, LABEL_COLUMN_NAMES):
            return [*text_columns, LABEL_COLUMN_NAMES]
    raise InputError(
        f"{table.name} needs a header with the columns 'text' and 'label', or 'premise', 'hypothesis' and 'label', "
        f"unless the option `columns` specifies other names; {table.describe_first_row()}"
    )


def read_examples(path: Path, columns: Sequence[str] = ()) -> list[LabeledExample]:
    """Read labeled examples from a table, skipping rows with a missing text or label.

    `columns` names one or two text columns followed by the label column; by default they are detected from the header.
    """
    table = read_corpus_table(path)
    column_aliases = _resolve_column_aliases(table, columns)
    label_index = len(column_aliases) - 1
    language_aliases = tuple(name for name in LANGUAGE_COLUMN_NAMES if name not in map(normalize_label, columns))
    has_language = bool(table.find_columns(*column_aliases, language_aliases))
    if has_language:
        column_aliases.append(language_aliases)
    records = [list(map(clean_text, cells)) for cells in table.select_columns(*column_aliases)]
    missing_label = "-" if table.find_columns(["gold_label"]) else ""  # SNLI and MNLI use "-" for no gold label
    valid_records = [
        cells for cells in records if all(cells[: label_index + 1]) and cells[label_index] != missing_label
    ]
    require_nonempty(valid_records, path, "labeled rows")
    if skipped_count := len(records) - len(valid_records):
        warnings.warn(f"{path}: skipped {skipped_count} rows with a missing text or label", DataWarning, stacklevel=2)
    file_lang = None if has_language else infer_language(path, [cells[0] for cells in valid_records], None)
    examples = []
    for cells in valid_records:
        lang = parse_language_cell(cells[-1], path) if has_language and cells[-1] else file_lang
        examples.append(LabeledExample(tuple(cells[:label_index]), cells[label_index], lang or UNDETERMINED_LANGUAGE))
    return examples
