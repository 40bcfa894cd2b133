"""Temperature sampling of languages, directions and objectives, and similarity filtering of sentence pairs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from anytell.inputs.corpora import Bitext
from anytell.training.data.datasets import DataSource
from anytell.training.feature_cache import FrozenTower
from anytell.training.task import Objective


def compute_sampling_probabilities(sizes: Sequence[float], exponent: float) -> np.ndarray:
    """Return probabilities proportional to `size ** exponent`, where `exponent` is 1 / temperature.

    An exponent of 1 keeps the data distribution, and 0 gives the uniform distribution.
    """
    weights = np.array(sizes, float) ** exponent
    return weights / weights.sum()


def apply_temperature_sampling(
    datasets: Sequence[tuple[DataSource, Bitext]], temperature: float
) -> list[tuple[DataSource, Bitext]]:
    """Rescale the sources' fractions so that a direction with n pairs is sampled in proportion to n ** (1 / T).

    T is `temperature`. The total number of sampled pairs is unchanged.
    """
    sizes: dict[tuple[str, str], float] = defaultdict(float)
    for source, bitext in datasets:
        sizes[bitext.a, bitext.b] += source.fraction * len(bitext.pairs)
    total_size = sum(sizes.values())
    if temperature == 1 or not total_size:  # a rounding error in a scale of 1 could change the sample size
        return list(datasets)
    probabilities = compute_sampling_probabilities(list(sizes.values()), 1 / temperature).tolist()
    scales = {
        direction: probability * total_size / size if size else 0
        for (direction, size), probability in zip(sizes.items(), probabilities, strict=True)
    }
    return [
        (replace(source, fraction=source.fraction * scales[bitext.a, bitext.b]), bitext) for source, bitext in datasets
    ]


def sample_texts(
    texts_by_language: Mapping[str, Sequence[str]], exponent: float, max_texts: int = 500_000
) -> list[str]:
    """Return about `max_texts` sentences at most, with each language resampled to its temperature-scaled fraction."""
    rng = np.random.default_rng(0)
    sizes = [len(texts) for texts in texts_by_language.values()]
    sample_sizes = np.ceil(compute_sampling_probabilities(sizes, exponent) * min(sum(sizes), max_texts)).astype(int)
    return [
        texts[index]
        for texts, sample_size in zip(texts_by_language.values(), sample_sizes, strict=True)
        for index in np.resize(rng.permutation(len(texts)), sample_size).tolist()
    ]


def filter_pairs_by_similarity(pairs: Sequence[tuple[str, str]], tower: FrozenTower) -> list[tuple[str, str]]:
    """Keep the pairs whose mean-centered cosine similarity exceeds the 80th percentile of randomly matched pairs."""
    if len(pairs) < 20:  # too few to estimate the percentile
        return list(pairs)
    side_embeddings = (tower.encode_texts(texts).get_vectors() for texts in zip(*pairs, strict=True))
    sources, targets = (F.normalize(embeddings - embeddings.mean(0), dim=1) for embeddings in side_embeddings)
    shuffled_targets = targets[np.random.default_rng(0).permutation(len(targets)).tolist()]
    threshold = (sources * shuffled_targets).sum(1).quantile(0.8)
    keep_mask = ((sources * targets).sum(1) > threshold).tolist()
    return [pair for pair, is_similar in zip(pairs, keep_mask, strict=True) if is_similar]


class ObjectiveSchedule(Objective):
    """Round-robin schedule over groups of objectives, with one batch per group in each round.

    Within a group, the objective is chosen by temperature sampling on its example count. An epoch has as many rounds
    as the first group has batches.
    """

    def __init__(self, groups: Sequence[Sequence[Objective]], exponent: float) -> None:
        self.groups = groups
        self.exponent = exponent
        self.objectives = [objective for group in groups for objective in group]
        self.example_offsets = np.cumsum([0, *(len(objective.lengths) for objective in self.objectives)])
        super().__init__(np.concatenate([objective.lengths for objective in self.objectives]), self._compute_loss)

    def _compute_loss(self, indices: np.ndarray, rng: np.random.Generator) -> tuple[dict[str, Tensor], int]:
        objective_index = int(self.example_offsets.searchsorted(indices[0], "right")) - 1
        return self.objectives[objective_index].loss(indices - self.example_offsets[objective_index], rng)

    def make_batches(self, batch_tokens: int, rng: np.random.Generator) -> list[np.ndarray]:
        def cycle_batches(objective_index: int) -> Iterator[np.ndarray]:
            while True:
                for indices in self.objectives[objective_index].make_batches(batch_tokens, rng):
                    yield indices + self.example_offsets[objective_index]

        round_count = sum(len(objective.make_batches(batch_tokens, rng)) for objective in self.groups[0])
        group_offsets = np.cumsum([0, *map(len, self.groups[:-1])])
        group_schedules = []
        for offset, group in zip(group_offsets, self.groups, strict=True):
            sizes = [len(objective.lengths) for objective in group]
            probabilities = compute_sampling_probabilities(sizes, self.exponent)
            group_schedules.append(offset + rng.choice(len(group), round_count, p=probabilities))
        batch_iterators = [cycle_batches(index) for index in range(len(self.objectives))]
        return [next(batch_iterators[index]) for index in np.stack(group_schedules, axis=1).flat]
