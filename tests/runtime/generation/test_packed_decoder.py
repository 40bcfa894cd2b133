import numpy as np
import pytest

from anytell.runtime.generation.beam_search import SearchOptions, run_beam_search
from anytell.runtime.generation.decoder_state import DecoderState
from anytell.runtime.generation.packed_decoder import PackedDecoder

VOCABULARY_SIZE = 12


class FakeStepGraph:
    """Returns pseudorandom scores that depend on a row's source and on the cached tokens that a beam attends to."""

    def __init__(self):
        self.token_count = 0

    def __call__(self, tokens, ancestors, source_seed, past_tokens, **_):
        self.token_count += tokens.size
        cache = np.concatenate([past_tokens, tokens], axis=1)
        logits = np.array(
            [
                [np.random.default_rng([seed, *row[mask == 0]]).normal(size=VOCABULARY_SIZE) * 2 for mask in masks]
                for seed, row, masks in zip(source_seed, cache, ancestors[:, 0], strict=True)
            ],
            np.float32,
        )
        return {
            "top_scores": logits - np.logaddexp.reduce(logits, axis=2, keepdims=True),
            "top_tokens": np.broadcast_to(np.arange(VOCABULARY_SIZE), logits.shape),
            "next_past_tokens": cache,
        }


def run_search(seeds, beams, max_score_gap, *, is_packed):
    """Return the hypotheses, and the number of tokens that the graph computed."""
    graph, seeds = FakeStepGraph(), np.array(seeds)
    state = DecoderState(graph, {"source_seed": seeds.copy(), "past_tokens": np.zeros((len(seeds), 0), np.int64)})
    decoder = PackedDecoder(state, beams) if is_packed else state
    return run_beam_search(decoder, 2 + seeds % 9, SearchOptions(beams=beams), (), max_score_gap), graph.token_count


@pytest.mark.parametrize("beams", [2, 4, 7])
@pytest.mark.parametrize("max_score_gap", [None, 0.5, 2.0])
def test_packed_decoder_matches_the_dense_decoder_in_any_batch(beams, max_score_gap):
    expected, dense_token_count = run_search(range(20), beams, max_score_gap, is_packed=False)
    hypotheses, token_count = run_search(range(20), beams, max_score_gap, is_packed=True)
    assert hypotheses == expected
    assert hypotheses[:5] == [run_search([seed], beams, max_score_gap, is_packed=True)[0][0] for seed in range(5)]
    assert token_count < dense_token_count if max_score_gap else token_count == dense_token_count


def test_large_gap_prunes_nothing_and_zero_gap_keeps_one_beam():
    unpruned_hypotheses, _ = run_search(range(20), 4, None, is_packed=False)
    assert run_search(range(20), 4, 1000.0, is_packed=True)[0] == unpruned_hypotheses
    assert run_search(range(20), 4, 0.0, is_packed=True)[1] <= sum(2 + seed % 9 for seed in range(20))
