"""The report that ends a run: the trained model's scores beside those of its initial model."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from anytell.inputs.files import write_atomic
from anytell.training.run_directory import LOG_DIRECTORY
from anytell.training.sweeps import format_markdown_table

logger = logging.getLogger(__name__)

REPORT_FILE = LOG_DIRECTORY / "report.md"
SAMPLE_COUNT = 10  # outputs per table


class Score(NamedTuple):
    data: str  # describes the evaluation data
    metric: str
    initial: float | None  # None if there is no initial model for `data`
    trained: float


@dataclass
class Report:
    """`scores` and `regressions` are stored in the model's config and card. `tables` may contain private text."""

    scores: list[Score] = field(default_factory=list)
    regressions: list[str] = field(default_factory=list)
    tables: dict[str, list[Sequence[str]]] = field(default_factory=dict)  # by title; the first row is the header

    def check_regression(self, score: Score, *, lower_is_better: bool = False) -> None:
        """Record a regression if `score` is worse than the initial model's, at the reported precision."""
        if score.initial is not None:
            initial, trained = round(score.initial, 2), round(score.trained, 2)
            if trained > initial if lower_is_better else trained < initial:
                self.regressions.append(f"{score.metric} on {score.data} is {trained:.2f}, initially {initial:.2f}")


def format_scores(scores: Sequence[Score]) -> str:
    """Return `scores` as a Markdown table."""
    rows = [
        (data, metric, "" if initial is None else f"{initial:.2f}", f"{trained:.2f}")
        for data, metric, initial, trained in scores
    ]
    return format_markdown_table([("Data", "Metric", "Initial model", "This model"), *rows])


def write_report(output_directory: Path, report: Report) -> None:
    """Write `report` as Markdown, and log its scores."""
    sections = [f"**Regression:** {regression}\n" for regression in report.regressions]
    sections.append(f"## Scores\n\n{format_scores(report.scores)}")
    sections += [f"## {title}\n\n{format_markdown_table(rows)}" for title, rows in report.tables.items()]
    (output_directory / LOG_DIRECTORY).mkdir(exist_ok=True)
    write_atomic(output_directory / REPORT_FILE, "\n".join(sections).encode(), overwrite=True)
    for data, metric, initial, trained in report.scores:
        logger.info("%s: %s %.2f%s", data, metric, trained, "" if initial is None else f", initially {initial:.2f}")
    logger.info("the report is in %s", output_directory / REPORT_FILE)
