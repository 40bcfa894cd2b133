"""Logits processors: decoding constraints and penalties that lower candidate scores in place."""

from collections.abc import Callable, Sequence

import numpy as np

from anytell.runtime.generation.beam_search import MASKED_SCORE, Candidates, LogitsProcessor, SearchOptions

MISSING_MARKER_PENALTY = 10  # subtracted from the EOS score for each required marker that was not generated


def _find_repeated_tokens(candidates: Candidates) -> np.ndarray:
    """Return a mask [batch, beams, top_k] of the candidates that already occur in their beam's history."""
    return (candidates.tokens[..., None] == candidates.history[:, :, None]).any(3)  # type: ignore[return-value]


def _build_membership_test(token_ids: Sequence[int]) -> Callable[[np.ndarray], np.ndarray]:
    """Return an equivalent of `np.isin(tokens, token_ids)` that uses a precomputed lookup table."""
    lookup_table = np.isin(np.arange(max(token_ids, default=0) + 2), token_ids)
    return lambda tokens: lookup_table.take(tokens, mode="clip")  # larger IDs map to the last entry, which is false


def build_min_length_constraint(min_tokens: int, eos_id: int) -> LogitsProcessor:
    """Return a processor that masks EOS until `min_tokens` tokens have been generated."""

    def process_logits(candidates: Candidates) -> None:
        if candidates.history.shape[2] < min_tokens:
            candidates.scores[candidates.tokens == eos_id] = MASKED_SCORE

    return process_logits


def build_repetition_penalty(factor: float) -> LogitsProcessor:
    """Return a processor that multiplies the log-probability of each repeated token by `factor`."""

    def process_logits(candidates: Candidates) -> None:
        candidates.scores[_find_repeated_tokens(candidates)] *= factor

    return process_logits


def build_presence_penalty(exempt_ids: Sequence[int], penalty: float = 2.0) -> LogitsProcessor:
    """Return a processor that subtracts `penalty` from the score of each repeated token that is not in `exempt_ids`.

    It discourages captions such as "a giraffe next to a giraffe".
    """
    is_exempt = _build_membership_test(exempt_ids)

    def process_logits(candidates: Candidates) -> None:
        candidates.scores[_find_repeated_tokens(candidates) & ~is_exempt(candidates.tokens)] -= penalty

    return process_logits


def build_no_repeat_ngram_constraint(ngram_size: int) -> LogitsProcessor:
    """Return a processor that masks each token that would repeat an n-gram of `ngram_size` tokens."""

    def process_logits(candidates: Candidates) -> None:
        history = candidates.history
        ngram_count = history.shape[2] - ngram_size + 1
        if ngram_count > 0:
            prefix_matches = np.ones((*history.shape[:2], ngram_count), bool)
            for offset in range(ngram_size - 1):
                prefix_matches &= (
                    history[..., offset : offset + ngram_count] == history[..., ngram_count + offset, None]
                )
            banned_tokens = np.where(prefix_matches, history[..., ngram_size - 1 :], -1)
            candidates.scores[(candidates.tokens[..., None] == banned_tokens[:, :, None]).any(3)] = MASKED_SCORE

    return process_logits


def build_marker_constraint(marker_ids: Sequence[int], is_required: np.ndarray, eos_id: int) -> LogitsProcessor:
    """Return a processor that allows marker m once for input i if `is_required[i, m]`, and otherwise masks it.

    EOS is penalized while a required marker is missing.
    """
    marker_array = np.array(marker_ids)
    is_marker = _build_membership_test(marker_ids)
    required_counts = is_required.sum(1)

    def process_logits(candidates: Candidates) -> None:
        is_banned = is_marker(candidates.tokens)
        (rows,) = required_counts[candidates.input_indices].nonzero()
        if rows.size:
            tokens, history = candidates.tokens[rows], candidates.history[rows]
            is_generated = (history[..., None] == marker_array).any(2)  # [rows, beams, markers]
            is_missing = is_required[candidates.input_indices[rows], None] & ~is_generated
            is_banned[rows] &= ~((tokens[..., None] == marker_array) & is_missing[:, :, None]).any(3)
            candidates.scores[rows] -= MISSING_MARKER_PENALTY * (tokens == eos_id) * is_missing.sum(2, keepdims=True)
        candidates.scores[is_banned] = MASKED_SCORE

    return process_logits


def build_logits_processors(options: SearchOptions, eos_id: int) -> list[LogitsProcessor]:
    """Return the processors that implement `options`."""
    processors = [build_min_length_constraint(options.min_tokens, eos_id)]
    if options.repetition_penalty != 1:
        processors.append(build_repetition_penalty(options.repetition_penalty))
    if options.no_repeat:
        processors.append(build_no_repeat_ngram_constraint(options.no_repeat))
    return processors
