"""Evaluation of translations (from a model, a saved CSV or other systems' files) and of bitext retrieval."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from anytell.errors import InputError
from anytell.evaluation.metrics import (
    QUERY_CHUNK_SIZE,
    compare_systems,
    compute_confidence_auroc,
    compute_sentence_chrf,
    translation_scores,
)
from anytell.inputs.corpora import read_pairs
from anytell.inputs.corpora.common import clean_text, parse_language_pair, require_nonempty
from anytell.inputs.corpora.pairs import SOURCE_COLUMN_NAMES
from anytell.inputs.files import normalize_filename, read_text, split_lines
from anytell.inputs.language_detection import detect_reliable_language
from anytell.inputs.languages import normalize_language
from anytell.inputs.tables import TABLE_SUFFIXES, format_csv_row, read_table, unescape_cell
from anytell.runtime.model import Model
from anytell.runtime.text_encoder import l2_normalize

_REFERENCE_COLUMN_NAMES = ("reference", "ref", "label", "target")
_OUTPUT_COLUMN_NAMES = ("output", "hypothesis", "hyp", "prediction")
_UNDETERMINED_LANGUAGE = "und"  # ISO 639 code


@dataclass
class Direction:
    """The test set and system outputs for one translation direction."""

    source_language: str
    target_language: str
    sources: list[str]
    references: list[str]
    outputs: dict[str, list[str]] = field(default_factory=dict)  # system name -> outputs; the first is the baseline
    confidences: list[float] = field(default_factory=list)  # for the baseline; empty if it was read from a file

    @property
    def name(self) -> str:
        return f"{self.source_language}-{self.target_language}"


def read_directions(
    path: Path, languages: tuple[str, str] | None = None, *, columns: tuple[str, str] | None = None, split: str = "test"
) -> list[Direction]:
    """Read both directions of each language pair of a parallel corpus, the direction in the file first."""
    directions: list[Direction] = []
    for bitext in read_pairs(path, languages, columns=columns, split=split):
        sources, targets = [source for source, _ in bitext.pairs], [target for _, target in bitext.pairs]
        directions += Direction(bitext.a, bitext.b, sources, targets), Direction(bitext.b, bitext.a, targets, sources)
    return directions


def read_saved_outputs(
    path: Path, source_language: str | None = None, target_language: str | None = None
) -> list[Direction]:
    """Read a table with reference and output columns, as written by `format_csv`. Return [] for any other file."""
    if normalize_filename(path).suffix not in TABLE_SUFFIXES:
        return []
    table, required_columns = read_table(path), (_REFERENCE_COLUMN_NAMES, _OUTPUT_COLUMN_NAMES)
    if not table.find_columns(*required_columns):
        return []
    column_names: dict[str, Sequence[str]] = {
        "reference": _REFERENCE_COLUMN_NAMES,
        "output": _OUTPUT_COLUMN_NAMES,
        "source": SOURCE_COLUMN_NAMES,
        "from": ["from"],
        "to": ["to"],
    }
    columns = {key: names for key, names in column_names.items() if table.find_columns(*required_columns, names)}
    rows = [
        dict(zip(columns, map(unescape_cell, cells), strict=True)) for cells in table.select_columns(*columns.values())
    ]
    require_nonempty(rows, path, "translations")
    filename_source, filename_target = parse_language_pair(path) or (None, None)
    default_source = source_language or filename_source or _UNDETERMINED_LANGUAGE
    default_target = (
        target_language or filename_target or detect_reliable_language(" ".join(row["reference"] for row in rows[:200]))
    )
    directions: dict[tuple[str, str], Direction] = {}
    for row in rows:
        if not (row_target := row.get("to") or default_target):
            raise InputError(f"cannot detect the language of the references in {path}; pass --to")
        if not row["reference"]:
            raise InputError(f"{path}: the reference column is empty for output {row['output'][:60]!r}")
        language_pair = normalize_language(row.get("from") or default_source), normalize_language(row_target)
        direction = directions.setdefault(language_pair, Direction(*language_pair, [], [], {str(path): []}))
        direction.sources.append(clean_text(row.get("source", "")))
        direction.references.append(clean_text(row["reference"]))
        direction.outputs[str(path)].append(clean_text(row["output"]))
    return list(directions.values())


def read_system_outputs(path: Path, direction: Direction) -> list[str]:
    """Read a system's outputs for `direction`: one line per test sentence, or a table with the same references."""
    if saved_directions := read_saved_outputs(path, direction.source_language, direction.target_language):
        for saved_direction in saved_directions:
            if saved_direction.name == direction.name and saved_direction.references == direction.references:
                return saved_direction.outputs[str(path)]
        raise InputError(f"--systems {path}: expected the same {direction.name} references as in --data")
    lines, expected_count = [clean_text(line) for line in split_lines(read_text(path))], len(direction.references)
    if len(lines) < expected_count or any(lines[expected_count:]):
        raise InputError(
            f"--systems {path} has {len(lines)} lines, expected {expected_count}, one per {direction.name} pair"
        )
    return lines[:expected_count]


def score_directions(
    directions: Sequence[Direction], *, lowercase: bool = False, name_systems: bool = False
) -> list[dict[str, Any]]:
    """Return one row per direction and system, and a mean row if there are several directions with one system each.

    `name_systems` names the system in every row, and omits the mean, which could combine different systems.
    """
    rows: list[dict[str, Any]] = []
    for direction in directions:
        if len(direction.outputs) > 1:
            scores = compare_systems(direction.outputs, direction.references, direction.target_language, lowercase)
        else:
            ((system_name, outputs),) = direction.outputs.items()
            scores = [{"system": system_name} if name_systems else {}]
            scores[0] |= translation_scores(outputs, direction.references, direction.target_language, lowercase)
            if direction.confidences:
                sentence_scores = compute_sentence_chrf(outputs, direction.references)
                scores[0] |= compute_confidence_auroc(direction.confidences, sentence_scores)
        rows += [{"direction": direction.name, "sentences": len(direction.references)} | row for row in scores]
    if len(rows) == len(directions) > 1 and not name_systems:
        rows.append({"direction": "mean"} | {key: fmean(row[key] for row in rows) for key in ("BLEU", "chrF")})
    return rows


def format_csv(directions: Sequence[Direction]) -> str:
    """Serialize each source sentence, its reference and the baseline system's output as CSV."""
    lines = [format_csv_row("source", "reference", "output", "from", "to")]
    for direction in directions:
        rows = zip(direction.sources, direction.references, next(iter(direction.outputs.values())), strict=True)
        lines += [format_csv_row(*row, direction.source_language, direction.target_language) for row in rows]
    return "".join(lines)


def score_bitext(model: Model, direction: Direction) -> dict[str, Any]:
    """Return recall@1 and 5 for retrieving each source sentence's reference by cosine similarity.

    Each side is mean-centered, because its mean encodes only the language. Duplicate references are one candidate.
    """
    candidate_indices = {text: index for index, text in enumerate(dict.fromkeys(direction.references))}
    source_embeddings, candidate_embeddings = (
        l2_normalize(embeddings - embeddings.mean(0))
        for embeddings in map(model.embed, (direction.sources, list(candidate_indices)))
    )
    ranks = []
    for start in range(0, len(source_embeddings), QUERY_CHUNK_SIZE):
        chunk = slice(start, start + QUERY_CHUNK_SIZE)
        similarity = source_embeddings[chunk] @ candidate_embeddings.T
        positive_indices = [candidate_indices[text] for text in direction.references[chunk]]
        ranks.append((similarity >= similarity[np.arange(len(positive_indices)), positive_indices, None]).sum(1))
    recalls = {f"R@{k}": 100 * float(np.mean(np.concatenate(ranks) <= k)) for k in (1, 5)}
    return {"direction": direction.name, "sentences": len(source_embeddings)} | recalls
