"""The interface between a recipe and the trainer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from anytell.runtime.execution.batching import split_into_batches
from anytell.training.report import Report

# Maps example indices to named loss terms, summed over the batch, and the count to normalize them by.
type LossFunction = Callable[[np.ndarray, np.random.Generator], tuple[dict[str, Tensor], int]]


@dataclass(frozen=True)
class Objective:
    """A dataset, represented by its example lengths, and the loss function over batches of its indices."""

    lengths: np.ndarray  # token count of each example
    loss: LossFunction
    source_lengths: np.ndarray | None = None  # secondary sort key, to reduce source padding
    batch_fraction: float = 1.0  # multiplies the recipe's batch_tokens
    delay: float = 0.0  # fraction of the total steps to skip before training on this objective

    def make_batches(self, batch_tokens: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Return one epoch of example indices, bucketed by length, with the batches in random order."""
        sort_keys = [rng.random(len(self.lengths)), self.lengths]
        if self.source_lengths is not None:
            # Alternating the sort direction keeps source lengths similar across a change of target length.
            sort_keys.insert(1, self.source_lengths * (-1) ** self.lengths)
        batches = split_into_batches(np.lexsort(sort_keys), self.lengths, round(batch_tokens * self.batch_fraction))
        return [batches[index] for index in rng.permutation(len(batches))]


class ValidationMetric(NamedTuple):
    name: str
    compute: Callable[[], float]  # scores the current weights on the validation data; higher is better


@dataclass(frozen=True)
class Task:
    """A network with its training objectives, validation objectives and export function."""

    network: nn.Module
    objectives: list[Objective]  # every step takes batches from all of them; the first defines the epoch length
    validation: list[Objective]
    export: Callable[[Path], dict[str, Any]]  # writes the network's files and returns its config.json entries
    loss_weights: dict[str, float] = field(default_factory=dict)  # by loss term name; the default is 1
    learning_rate_scales: dict[nn.Parameter, float] = field(default_factory=dict)  # for all parameters, or empty
    metric: ValidationMetric | None = None  # selects the checkpoint; by default, the validation loss does
    compare: Callable[[Path], Report] | None = None  # evaluates the exported model against the initial one
