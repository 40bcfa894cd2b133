"""The decoder's KV cache, which connects beam search to the "step" graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anytell.runtime.execution.backend import Graph
from anytell.runtime.model_directory.config import Seq2SeqConfig
from anytell.runtime.vocabulary.tokenization import BOS_ID, EOS_ID

MASKED_BIAS = np.float32(-1e9)  # the attention bias of a masked position


def concatenate_encoder_outputs(chunks: Sequence[dict[str, np.ndarray]], eos_id: int) -> dict[str, np.ndarray]:
    """Concatenate outputs of the "encode" graph along the batch axis, padding the sources to the longest."""
    if len(chunks) == 1:
        return chunks[0]
    padding_values = {"source_bias": MASKED_BIAS, "source_pieces": eos_id}
    outputs = {}
    for name, first_array in chunks[0].items():
        row_counts, *axis_sizes = zip(*(chunk[name].shape for chunk in chunks), strict=True)
        shape = (sum(row_counts), *map(max, axis_sizes))
        outputs[name] = np.full(shape, padding_values.get(name, 0), first_array.dtype)
        for destination, chunk in zip(np.split(outputs[name], np.cumsum(row_counts)), chunks, strict=False):
            destination[tuple(map(slice, chunk[name].shape))] = chunk[name]
    return outputs


class DecoderState:
    """Incremental decoding with one append-only KV cache per input, shared by all of its beams.

    Each beam attends to the cache through a mask that selects its ancestors. Reordering beams therefore copies no
    cache entries, and the cross-attention keys and values are computed once per input. An SSRU decoder has one
    cell per beam instead of a KV cache. The arrays of `encoder_outputs` are modified in place.
    """

    def __init__(
        self,
        step_graph: Graph,
        encoder_outputs: Mapping[str, Any],
        bos_id: int = BOS_ID,
        eos_id: int = EOS_ID,
        *,
        cache_positions: Sequence[int] | np.ndarray = (),
    ) -> None:
        """`cache_positions` has the position of each prompt token that the KV cache already holds."""
        self.step_graph, self.bos_id, self.eos_id = step_graph, bos_id, eos_id
        self.row_state = dict(encoder_outputs)  # the target tag ID, cross-attention keys and values, and KV cache
        self.row_state.pop("alignment_keys", None)
        self.cell_names = [name for name in self.row_state if name.startswith("past_cell_")]
        self.cache_positions = np.array(cache_positions, np.int64)  # the sequence position of each cached token
        self.position = len(cache_positions)
        batch_size = len(next(iter(self.row_state.values())))
        self.ancestor_mask = np.zeros((batch_size, 1, self.position), np.float32)

    def _select_cells(self, parents: np.ndarray) -> dict[str, np.ndarray]:
        """Give each beam the SSRU cells of its parent, and return the position input of the step graph."""
        if parents.shape[1] > 1:
            rows = np.arange(len(parents))[:, None]
            self.row_state |= {name: self.row_state[name][rows, parents] for name in self.cell_names}
        return {"columns": np.array([self.position], np.int64)}

    def _extend_ancestor_mask(self, parents: np.ndarray) -> dict[str, np.ndarray]:
        """Add one cache entry per beam, and return the position and attention bias inputs of the step graph."""
        batch_size, beam_count = parents.shape
        ancestor_mask = np.full((batch_size, beam_count, len(self.cache_positions) + beam_count), MASKED_BIAS)
        ancestor_mask[..., :-beam_count] = self.ancestor_mask[np.arange(batch_size)[:, None], parents]
        ancestor_mask[:, range(beam_count), range(-beam_count, 0)] = 0
        self.ancestor_mask = ancestor_mask
        self.cache_positions = np.concatenate([self.cache_positions, [self.position] * beam_count])
        return {"columns": self.cache_positions, "ancestors": ancestor_mask[:, None]}

    def _run_step(self, tokens: np.ndarray, parents: np.ndarray, top_k: int, target_ids: np.ndarray) -> dict[str, Any]:
        """Run the step graph, append `tokens` to the KV cache, and return the graph's outputs."""
        beam_inputs = self._select_cells(parents) if self.cell_names else self._extend_ancestor_mask(parents)
        self.position += 1
        outputs = self.step_graph(
            tokens=tokens, asked=target_ids, choices=np.zeros(top_k, bool), **beam_inputs, **self.row_state
        )
        self.row_state.update(
            (name.removeprefix("next_"), value) for name, value in outputs.items() if name.startswith("next_")
        )
        return outputs

    def advance(self, tokens: np.ndarray, parents: np.ndarray, top_k: int) -> tuple[np.ndarray, np.ndarray]:
        """Extend beam `parents[i, j]` of row i with `tokens[i, j]`, and return the top-k next scores and tokens."""
        outputs = self._run_step(tokens, parents, top_k, tokens)
        return outputs["top_scores"], outputs["top_tokens"]

    def select_rows(self, rows: np.ndarray) -> None:
        """Keep only the batch rows with the indices `rows`. Only rows whose index changes are copied."""
        (moved_rows,) = (rows != np.arange(len(rows))).nonzero()
        if moved_rows.size:
            for value in self.row_state.values():
                value[moved_rows] = value[rows[moved_rows]]
        self.row_state = {name: value[: len(rows)] for name, value in self.row_state.items()}
        self.ancestor_mask = self.ancestor_mask[rows]

    def score_targets(self, target_ids: np.ndarray) -> np.ndarray:
        """Return the log-probability of each token of `target_ids` [batch, length] under teacher forcing."""
        return self.force_targets(target_ids, "top_asked")

    def force_targets(self, target_ids: np.ndarray, output_name: str) -> np.ndarray:
        """Decode `target_ids` [batch, length] by teacher forcing, and concatenate one step output along axis 1."""
        previous_ids = np.full((len(target_ids), 1), self.bos_id)
        outputs = []
        for column in np.split(target_ids, target_ids.shape[1], axis=1):
            current_ids = np.ascontiguousarray(column)
            outputs.append(self._run_step(previous_ids, np.zeros_like(previous_ids), 2, current_ids)[output_name])
            previous_ids = current_ids
        return np.concatenate(outputs, axis=1)


def start_decoding(
    step_graph: Graph, encoder_outputs: Mapping[str, Any], config: Seq2SeqConfig, lang: str
) -> DecoderState:
    """Return the initial state for decoding `encoder_outputs` into `lang`.

    The target tag is that of `lang`, unless a memory projection has selected one, as the output "voice".
    """
    if "voice" not in encoder_outputs:
        batch_size = len(next(iter(encoder_outputs.values())))
        target_tag_ids = np.full(batch_size, config.voices.index(lang))
        encoder_outputs = {**encoder_outputs, "voice": target_tag_ids}
    return DecoderState(step_graph, encoder_outputs, config.start, config.end)
