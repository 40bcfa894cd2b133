"""Beam search and logits processors, on a fake decoder with a known distribution; and batching."""

import itertools
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anytell.errors import UsageError
from anytell.runtime.execution.batching import map_batches, split_into_batches
from anytell.runtime.generation.beam_search import MASKED_SCORE, Candidates, SearchOptions, run_beam_search
from anytell.runtime.generation.logits_processors import (
    build_logits_processors,
    build_marker_constraint,
    build_presence_penalty,
)

VOCABULARY_SIZE, EOS_ID = 4, 1


def compute_next_scores(seed, prefix):
    """Return pseudorandom next-token log-probabilities that depend only on `seed` and `prefix`."""
    logits = np.random.default_rng(zlib.crc32(repr((seed, tuple(prefix))).encode())).normal(size=VOCABULARY_SIZE) * 2
    return (logits - np.logaddexp.reduce(logits)).astype(np.float32)


class FakeDecoder:
    bos_id, eos_id = 0, EOS_ID

    def __init__(self, seeds):
        self.seeds = list(seeds)
        self.beams = [[()] for _ in seeds]
        self.decoded_row_count = 0

    def advance(self, tokens, parents, top_k):
        self.beams = [
            [(*row_beams[parent], token) for token, parent in zip(row_tokens, row_parents, strict=True)]
            for row_beams, row_tokens, row_parents in zip(self.beams, tokens.tolist(), parents.tolist(), strict=True)
        ]
        self.decoded_row_count += len(self.beams)
        rows = zip(self.seeds, self.beams, strict=True)
        scores = np.array([[compute_next_scores(seed, beam[1:]) for beam in row_beams] for seed, row_beams in rows])
        return scores, np.broadcast_to(np.arange(VOCABULARY_SIZE), scores.shape)

    def select_rows(self, rows):
        self.seeds, self.beams = [self.seeds[row] for row in rows], [self.beams[row] for row in rows]


def run_search(seeds, max_lengths, **fields):
    options = SearchOptions(**fields)
    return run_beam_search(FakeDecoder(seeds), np.array(max_lengths), options, build_logits_processors(options, EOS_ID))


def build_candidates(history, tokens):
    scores = np.full((1, 1, len(tokens)), -1, np.float32)
    return Candidates(scores, np.array([[tokens]]), np.array([[history]]), np.array([0]))


@given(st.integers(0, 999))
def test_beam_search_with_one_beam_equals_greedy_decoding(seed):
    expected_tokens = []
    while len(expected_tokens) < 8 and (token := int(compute_next_scores(seed, expected_tokens).argmax())) != EOS_ID:
        expected_tokens.append(token)
    assert run_search([seed], [8], beams=1, min_tokens=0)[0][0].tokens == expected_tokens


@given(st.integers(0, 999))
def test_beam_search_with_many_beams_equals_exhaustive_search(seed):
    def score_sequence(sequence):
        tokens = sequence if len(sequence) == 3 else (*sequence, EOS_ID)
        return sum(compute_next_scores(seed, tokens[:index])[token] for index, token in enumerate(tokens))

    all_sequences = [sequence for length in range(4) for sequence in itertools.product((0, 2, 3), repeat=length)]
    expected_sequences = sorted(all_sequences, key=score_sequence, reverse=True)[:3]
    (hypotheses,) = run_search([seed], [3], beams=32, best=3, length_penalty=0, min_tokens=0)
    assert [tuple(hypothesis.tokens) for hypothesis in hypotheses] == expected_sequences


@given(st.lists(st.tuples(st.integers(0, 999), st.integers(3, 9)), min_size=1, max_size=6), st.integers(1, 4))
def test_beam_search_is_batch_invariant(inputs, beams):
    seeds, max_lengths = zip(*inputs, strict=True)
    batch_results = run_search(seeds, max_lengths, beams=beams, min_tokens=2)
    single_results = [run_search([seed], [max_length], beams=beams, min_tokens=2)[0] for seed, max_length in inputs]
    assert batch_results == single_results
    for (hypothesis,), max_length in zip(batch_results, max_lengths, strict=True):
        assert 2 <= len(hypothesis.tokens) <= max_length


@given(st.integers(0, 999))
def test_no_repeat_prevents_repeated_ngrams(seed):
    tokens = run_search([seed], [6], beams=3, no_repeat=2, min_tokens=4)[0][0].tokens
    assert len(set(itertools.pairwise(tokens))) == len(tokens) - 1


def test_beam_search_removes_finished_rows():
    decoder, options = FakeDecoder(range(4)), SearchOptions(beams=2, min_tokens=50)
    run_beam_search(decoder, np.array([2, 2, 2, 20]), options, build_logits_processors(options, EOS_ID))
    assert decoder.decoded_row_count == 3 * 2 + 20
    decoder = FakeDecoder(range(20))
    run_beam_search(decoder, np.arange(1, 21), options, build_logits_processors(options, EOS_ID))
    assert decoder.decoded_row_count == sum(range(1, 21))


def test_length_penalty_increases_output_length():
    def count_output_tokens(length_penalty):
        results = run_search(range(30), [9] * 30, length_penalty=length_penalty)
        return sum(len(hypothesis.tokens) for (hypothesis,) in results)

    assert count_output_tokens(0) < count_output_tokens(2)


def test_repetition_penalty_applies_only_to_generated_tokens():
    candidates = build_candidates([5, 6], [5, 7])
    build_logits_processors(SearchOptions(repetition_penalty=2), EOS_ID)[-1](candidates)
    assert candidates.scores.tolist() == [[[-2, -1]]]


def test_presence_penalty_skips_exempt_tokens():
    candidates = build_candidates([5, 6], [5, 6, 7])
    build_presence_penalty([6])(candidates)
    assert candidates.scores.tolist() == [[[-3, -1, -1]]]


def test_marker_constraint_allows_each_source_marker_once():
    candidates = build_candidates([10], [10, 11, 12, EOS_ID, 5])
    build_marker_constraint([10, 11, 12], np.array([[True, True, False]]), EOS_ID)(candidates)
    assert candidates.scores.tolist() == [[[MASKED_SCORE, -1, MASKED_SCORE, -11, -1]]]


@pytest.mark.parametrize("fields", [{"beams": 0}, {"beams": 99}, {"best": 5}, {"max_tokens": 2, "min_tokens": 3}])
def test_search_options_reject_invalid_values(fields):
    with pytest.raises(UsageError):
        SearchOptions(**fields)


@given(st.lists(st.integers(1, 30), max_size=40), st.integers(1, 60), st.integers(1, 3))
def test_batching_respects_token_budget_and_preserves_order(lengths, batch_tokens, threads):
    def negate_batch(batch):
        return [-item for item in batch]

    item_lengths = np.array(lengths, int)
    for indices in split_into_batches(np.arange(len(lengths)), item_lengths, batch_tokens):
        assert len(indices) == 1 or len(indices) * item_lengths[indices].max() <= batch_tokens
    items = list(range(len(lengths)))
    assert map_batches(negate_batch, items, lengths, batch_tokens=batch_tokens, threads=threads) == negate_batch(items)


def test_map_batches_does_not_deadlock_when_nested():
    def double_batch(batch):
        return [sum(map_batches(list, [item, item], [1, 1], batch_tokens=1, threads=2)) for item in batch]

    assert map_batches(double_batch, range(8), [1] * 8, batch_tokens=1, threads=2) == list(range(0, 16, 2))
