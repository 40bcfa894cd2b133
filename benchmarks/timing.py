"""Interleaved timing, so that background load affects all measured functions equally."""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

TABLE_HEADER = (
    "| Workload | anytell | Baseline | Baseline rate | Ratio (range) | Quality: anytell, baseline |\n"
    "|---|---|---|---|---|---|"
)


def time_interleaved(functions: Sequence[Callable[[], Any]], repeats: int) -> tuple[list[list[float]], list[Any]]:
    """Return the duration in seconds of each function in each repeat, and the last output of each function."""
    durations: list[list[float]] = [[] for _ in functions]
    outputs = [None] * len(functions)
    for _ in range(repeats):
        for index, function in enumerate(functions):
            start_time = time.perf_counter()
            outputs[index] = function()
            durations[index].append(time.perf_counter() - start_time)
    return durations, outputs


def select_fastest(candidates: Sequence[Callable[[Any], Any]], sample: Any) -> Callable[[Any], Any]:
    """Return the candidate that processes the sliceable `sample` fastest, after a warm-up call."""
    for candidate in candidates:
        candidate(sample[:1])
    durations, _ = time_interleaved([partial(candidate, sample) for candidate in candidates], 1)
    return candidates[durations.index(min(durations))]


def print_comparison_row(
    workload: str, baseline_name: str, durations: Sequence[list[float]], item_counts: tuple[int, int], quality: str = ""
) -> None:
    """Print one table row. `durations` and `item_counts` each hold the anytell value, then the baseline value."""
    (anytell_durations, baseline_durations), (anytell_count, baseline_count) = durations, item_counts
    speedups = [
        (baseline_seconds / baseline_count) / (anytell_seconds / anytell_count)
        for anytell_seconds, baseline_seconds in zip(anytell_durations, baseline_durations, strict=True)
    ]
    anytell_rate = anytell_count / statistics.median(anytell_durations)
    baseline_rate = baseline_count / statistics.median(baseline_durations)
    speedup_summary = f"{statistics.median(speedups):.1f}× ({min(speedups):.1f}–{max(speedups):.1f})"
    print(
        f"| {workload} | {anytell_rate:.1f}/s | {baseline_name} | {baseline_rate:.1f}/s "
        f"| {speedup_summary} | {quality} |",
        flush=True,
    )
