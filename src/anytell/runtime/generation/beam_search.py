"""Batched beam search, independent of the network and the backend. Greedy decoding is the case `beams=1`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from anytell.errors import UsageError

MASKED_SCORE = np.float32(-1e9)
MAX_BEAMS = 32
PRUNED_PARENT = -1  # the parent of a pruned beam, whose candidates a decoder need not compute
LOOKAHEAD_TOKENS = 4  # the additional length that the stopping criterion assumes per unit of length_penalty above 1
EXTRA_CANDIDATES = 4  # top-k is beams + EXTRA_CANDIDATES, because logits processors may mask some candidates


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    beams: int = 4  # 1 means greedy
    best: int = 1  # number of hypotheses to return
    length_penalty: float = 1.0  # hypotheses are ranked by log-probability / length ** length_penalty
    min_tokens: int = 1  # excludes the EOS token
    max_tokens: int | None = None  # excludes the EOS token; None derives it from the source length and the model
    repetition_penalty: float = 1.0  # multiplies the log-probability of a token that was already generated
    no_repeat: int = 0  # no n-gram of this size occurs twice; 0 disables the constraint

    def __post_init__(self) -> None:
        if not 1 <= self.best <= self.beams <= MAX_BEAMS:
            raise UsageError(f"beams must be from {max(self.best, 1)} to {MAX_BEAMS}, got {self.beams}")
        if self.min_tokens < 0:
            raise UsageError(f"min_tokens must be at least 0, got {self.min_tokens}")
        if self.max_tokens is not None and self.max_tokens < max(self.min_tokens, 1):
            raise UsageError(
                f"max_tokens must be at least 1 and at least min_tokens ({self.min_tokens}), got {self.max_tokens}"
            )
        if self.repetition_penalty <= 0:
            raise UsageError(f"repetition_penalty must be greater than 0, got {self.repetition_penalty}")
        if self.no_repeat < 0:
            raise UsageError(f"no_repeat must be at least 0, got {self.no_repeat}")


class Hypothesis(NamedTuple):
    score: float  # length-normalized log-probability, used for ranking
    tokens: list[int]  # excludes the EOS token
    log_probability: float  # mean per token


class Candidates(NamedTuple):
    """The input of a logits processor: the top-k next tokens of each beam."""

    scores: np.ndarray  # [batch, beams, top_k] log-probabilities, which the processor modifies in place
    tokens: np.ndarray  # [batch, beams, top_k]
    history: np.ndarray  # [batch, beams, length] the tokens generated so far
    input_indices: np.ndarray  # [batch] the index of each row's input; finished rows are removed


LogitsProcessor = Callable[[Candidates], None]


class Decoder(Protocol):
    bos_id: int
    eos_id: int

    def advance(self, tokens: np.ndarray, parents: np.ndarray, top_k: int) -> tuple[np.ndarray, np.ndarray]:
        """Extend beam `parents[i, j]` of row i with `tokens[i, j]`, and return the top-k next scores and tokens."""

    def select_rows(self, rows: np.ndarray) -> None:
        """Keep only the batch rows with the indices `rows`, in that order."""


def _compact_rows(is_active: np.ndarray) -> np.ndarray:
    """Return the indices of the active rows. The last ones replace the inactive ones, which minimizes copying."""
    active_count = is_active.sum()
    rows = np.arange(active_count)
    rows[~is_active[:active_count]] = active_count + is_active[active_count:].nonzero()[0]
    return rows


def run_beam_search(
    decoder: Decoder,
    max_lengths: np.ndarray,
    options: SearchOptions,
    logits_processors: Sequence[LogitsProcessor] = (),
    max_score_gap: float | None = None,
) -> list[list[Hypothesis]]:
    """Return the `options.best` best hypotheses of each input, best first, with at most `max_lengths[i]` tokens.

    A beam whose log-probability is more than `max_score_gap` below that of its input's best beam is pruned.
    """
    batch_size = len(max_lengths)
    finished: list[list[Hypothesis]] = [[] for _ in range(batch_size)]
    input_indices: np.ndarray = np.arange(batch_size)
    thresholds: np.ndarray = np.full(batch_size, -np.inf)  # the worst kept score, once there are enough hypotheses
    history: np.ndarray = np.zeros((batch_size, 1, 0), np.int64)
    beam_scores: np.ndarray = np.zeros((batch_size, 1), np.float32)  # cumulative log-probabilities
    tokens, parents = np.full(beam_scores.shape, decoder.bos_id), np.zeros(beam_scores.shape, np.int64)
    while True:
        scores, candidate_tokens = decoder.advance(tokens, parents, options.beams + EXTRA_CANDIDATES)
        for process_logits in logits_processors:
            process_logits(Candidates(scores, candidate_tokens, history, input_indices))
        length, top_k = history.shape[2] + 1, scores.shape[2]
        length_norm = length**options.length_penalty
        rows = np.arange(len(input_indices))[:, None]
        scores = (scores + beam_scores[..., None]).reshape(len(input_indices), -1)
        top_indices = np.argsort(-scores, axis=1, kind="stable")[:, : 2 * options.beams]
        beam_scores, parents = scores[rows, top_indices], top_indices // top_k
        tokens = candidate_tokens.reshape(scores.shape)[rows, top_indices]

        is_eos, at_max_length = tokens == decoder.eos_id, max_lengths[input_indices] <= length
        is_finished = (is_eos | at_max_length[:, None])[:, : options.beams]
        for row, beam in zip(*is_finished.nonzero(), strict=True):
            total_score, hypotheses = float(beam_scores[row, beam]), finished[input_indices[row]]
            # A masked hypothesis is accepted only if the input would otherwise have no output.
            is_allowed = total_score > MASKED_SCORE / 2 or (at_max_length[row] and not hypotheses)
            if total_score / length_norm > thresholds[row] and is_allowed:
                output_tokens = history[row, parents[row, beam]].tolist()
                if not is_eos[row, beam]:
                    output_tokens.append(int(tokens[row, beam]))
                hypotheses.append(Hypothesis(total_score / length_norm, output_tokens, total_score / length))
                hypotheses.sort(reverse=True)
                del hypotheses[options.best :]
                thresholds[row] = hypotheses[-1].score if len(hypotheses) == options.best else -np.inf

        beam_scores[is_eos] = MASKED_SCORE
        next_beams = np.argsort(is_eos, axis=1, kind="stable")[:, : options.beams]
        beam_scores, tokens, parents = (array[rows, next_beams] for array in (beam_scores, tokens, parents))
        history = np.concatenate([history[rows, parents], tokens[..., None]], axis=2)
        if max_score_gap is not None:
            is_pruned = beam_scores < beam_scores[:, :1] - max_score_gap
            beam_scores[is_pruned], parents[is_pruned] = MASKED_SCORE, PRUNED_PARENT
        # With length_penalty > 1, the normalized score of a beam can still increase with its length.
        lookahead = LOOKAHEAD_TOKENS * max(options.length_penalty - 1, 0)
        is_active = ~at_max_length & (beam_scores[:, 0] / (length + lookahead) ** options.length_penalty > thresholds)
        if not is_active.any():
            return finished
        if not is_active.all():
            active_rows = _compact_rows(is_active)
            decoder.select_rows(active_rows)
            input_indices, thresholds, history, beam_scores, tokens, parents = (
                array[active_rows] for array in (input_indices, thresholds, history, beam_scores, tokens, parents)
            )
