"""A decoder that computes only the beams that beam search has not pruned."""

import numpy as np

from anytell.runtime.generation.beam_search import MASKED_SCORE, PRUNED_PARENT
from anytell.runtime.generation.decoder_state import DecoderState


class PackedDecoder:
    """Runs each live beam as one row of `state`, which must be unused and hold NumPy arrays.

    Beams then share no KV cache, so attention costs more per beam. That pays if matrix products with the weights
    dominate a step. A beam keeps its row between steps, so its cross-attention keys and values are rarely copied.
    """

    def __init__(self, state: DecoderState, max_beams: int) -> None:
        self.state, self.bos_id, self.eos_id = state, state.bos_id, state.eos_id
        batch_size = len(state.ancestor_mask)
        self.row_by_beam = np.full((batch_size, max_beams), -1)  # -1 for a pruned beam
        self.row_by_beam[:, 0] = np.arange(batch_size)
        self.source_buffers = {}  # the inputs that are equal for all beams of an input, with room for every beam
        for name, value in state.row_state.items():
            if not name.startswith("past_"):
                self.source_buffers[name] = np.empty((batch_size * max_beams, *value.shape[1:]), value.dtype)
                self.source_buffers[name][:batch_size] = value

    def _assign_rows(self, is_live: np.ndarray) -> np.ndarray:
        """Return the new `row_by_beam`, in which the live beams have the rows from 0, and fill the reassigned rows."""
        row_count = is_live.sum()
        row_by_beam = np.where(is_live & (self.row_by_beam < row_count), self.row_by_beam, -1)
        needs_row = is_live & (row_by_beam < 0)
        if needs_row.any():
            is_free = np.ones(row_count, bool)
            is_free[row_by_beam[row_by_beam >= 0]] = False
            (free_rows,) = is_free.nonzero()
            row_by_beam[needs_row] = free_rows
            source_rows = self.row_by_beam.max(1)[needs_row.nonzero()[0]]
            for buffer in self.source_buffers.values():
                buffer[free_rows] = buffer[source_rows]
        return row_by_beam

    def advance(self, tokens: np.ndarray, parents: np.ndarray, top_k: int) -> tuple[np.ndarray, np.ndarray]:
        """Extend the live beams as `Decoder.advance` does. The candidates of a pruned beam have MASKED_SCORE."""
        state, is_live = self.state, parents != PRUNED_PARENT
        previous_row_by_beam, beam_count = self.row_by_beam, parents.shape[1]
        is_slot_live = np.zeros(previous_row_by_beam.shape, bool)
        is_slot_live[:, :beam_count] = is_live
        self.row_by_beam = self._assign_rows(is_slot_live)
        rows = self.row_by_beam[:, :beam_count]
        order = rows[is_live].argsort()
        parent_rows = np.take_along_axis(previous_row_by_beam, parents, 1)[is_live][order]
        state.row_state = {
            name: self.source_buffers[name][: len(order)] if name in self.source_buffers else value.take(parent_rows, 0)
            for name, value in state.row_state.items()
        }
        state.ancestor_mask = state.ancestor_mask[parent_rows]
        scores, top_tokens = state.advance(tokens[is_live][order, None], np.zeros((len(order), 1), np.int64), top_k)
        return np.where(is_live[..., None], scores[rows, 0], MASKED_SCORE), top_tokens[rows, 0]

    def select_rows(self, rows: np.ndarray) -> None:
        """Keep only the inputs with the indices `rows`. The next step reuses the rows of the others' beams."""
        self.row_by_beam = self.row_by_beam[rows]
