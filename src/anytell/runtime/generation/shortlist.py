"""Per-sentence output candidates, from a lexicon of the likely translations of each source token."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

# The translations of source token s are ids[offsets[s] : offsets[s + 1]].
LEXICON_OFFSETS, LEXICON_IDS = "lexicon.offsets", "lexicon.ids"


def build_lexical_candidates(
    weights: Mapping[str, np.ndarray], sequences: Sequence[Sequence[int]], eos_id: int
) -> np.ndarray:
    """Return the distinct translations of the tokens of each sequence, as [batch, count], padded with `eos_id`."""
    offsets, target_ids = weights[LEXICON_OFFSETS], weights[LEXICON_IDS]
    source_ids = np.fromiter(chain.from_iterable(sequences), np.int64)
    starts, counts = offsets[source_ids], offsets[source_ids + 1] - offsets[source_ids]
    indices = np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
    rows = np.repeat(np.arange(len(sequences)), [len(sequence) for sequence in sequences]).repeat(counts)
    keys = np.sort(rows * 2**32 + target_ids[indices])
    rows, candidate_ids = np.divmod(keys[np.diff(keys, prepend=-1) > 0], 2**32)  # np.unique would import numpy.ma
    row_counts = np.bincount(rows, minlength=len(sequences))
    candidates = np.full((len(sequences), int(row_counts.max(initial=1))), eos_id, np.int64)
    candidates[np.arange(candidates.shape[1]) < row_counts[:, None]] = candidate_ids
    return candidates
