"""A `Seq2SeqModel` as the two graphs of beam search: `EncoderGraph` runs once per batch, `DecoderStep` per token."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anytell.network.seq2seq import VOCABULARY_BLOCK_SIZE, LMHead, Seq2SeqModel, get_language_module
from anytell.network.transformer import MASKED_BIAS, KeyValues


def _get_cache_axes(model: Seq2SeqModel, prefix: str) -> dict[str, int]:
    """Return the layout of the cross-attention cache if `prefix` is "source", and otherwise of the decoder's own."""
    block: Any = model.decoder.get_submodule("layers.0.cross" if prefix == "source" else "layers.0.own")
    return block.cache_axes


def _project_alignment_head(model: Seq2SeqModel, projection_name: str, x: Tensor) -> Tensor:
    """Return head 0 of the "query" or "key" projection of `x` in the last cross-attention block."""
    config = model.config.decoder
    projection = model.decoder.get_submodule(f"layers.{config.layers - 1}.cross.{projection_name}")
    return projection(x)[..., : config.width // config.heads]


def _flatten_cache(prefix: str, cache: list[KeyValues], model: Seq2SeqModel) -> dict[str, Tensor]:
    """Return the tensors of a KV cache under their graph names, such as "past_k_0"."""
    return {
        f"{prefix}_{name}_{layer_index}": tensor
        for layer_index, key_values in enumerate(cache)
        for name, tensor in zip(_get_cache_axes(model, prefix), key_values, strict=True)
    }


def _unflatten_cache(prefix: str, inputs: dict[str, Tensor], model: Seq2SeqModel) -> list[KeyValues]:
    """Collect a KV cache from graph inputs; the inverse of `_flatten_cache`."""
    return [
        tuple(inputs[f"{prefix}_{name}_{layer_index}"] for name in _get_cache_axes(model, prefix))
        for layer_index in range(model.config.decoder.layers)
    ]


def select_top_k(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the unsorted top `k` values and indices of `logits` [batch, beams, vocabulary], faster than `topk`.

    The top `k` entries all lie in the `k` blocks with the largest maxima, so only those blocks are searched.
    """
    block_size = VOCABULARY_BLOCK_SIZE
    if logits.shape[2] < block_size * block_size:
        values, token_ids = logits.topk(k, sorted=False)
        return values, token_ids
    blocks = logits.reshape(-1, logits.shape[2] // block_size, block_size)
    top_block_indices = blocks.amax(2).topk(k, sorted=False).indices
    row_offsets = torch.arange(blocks.shape[0], device=logits.device)[:, None] * blocks.shape[1]
    candidates = F.embedding(top_block_indices + row_offsets, blocks.flatten(0, 1)).flatten(1)
    values, candidate_indices = candidates.topk(k, sorted=False)
    candidate_blocks = candidate_indices.div(block_size, rounding_mode="trunc")
    token_ids = (top_block_indices.gather(1, candidate_blocks) - candidate_blocks) * block_size + candidate_indices
    return values.reshape(*logits.shape[:2], -1), token_ids.reshape(*logits.shape[:2], -1)


class EncoderGraph(nn.Module):
    """Encodes the source, and returns the initial state of `DecoderStep`."""

    def __init__(self, model: Seq2SeqModel, projection_name: str | None = None, *, use_shortlist: bool = False) -> None:
        super().__init__()
        self.model, self.projection_name, self.use_shortlist = model, projection_name, use_shortlist

    def _build_empty_cache(self, source_key_values: KeyValues, memory: Tensor) -> KeyValues:
        """Return the state of one decoder layer before the first step."""
        if self.model.config.decoder.ssru:
            return (torch.zeros_like(memory[:, :1], dtype=torch.float32),)
        axes = _get_cache_axes(self.model, "past").values()
        return tuple(tensor.narrow(axis, 0, 0) for tensor, axis in zip(source_key_values, axes, strict=True))

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        state = {}
        if self.projection_name:
            projection = get_language_module(self.model.spaces, self.projection_name)
            inputs["vector"], state["voice"] = projection(inputs["vector"])
        memory, memory_bias = self.model.encode(inputs)
        source_cache = self.model.decoder.project_key_values(memory)
        empty_cache = [self._build_empty_cache(key_values, memory) for key_values in source_cache]
        state |= _flatten_cache("source", source_cache, self.model) | _flatten_cache("past", empty_cache, self.model)
        if self.model.config.alignment:
            state["alignment_keys"] = _project_alignment_head(self.model, "key", memory)
        if self.use_shortlist:
            # Keep each source token once. Replace duplicates and padding with EOS, which is in every shortlist.
            ids, positions = inputs["ids"], torch.arange(inputs["ids"].shape[1])
            is_duplicate = ((ids[..., None] == ids[:, None]) & (positions < positions[:, None])).any(2)
            state["source_pieces"] = ids.masked_fill(is_duplicate | ~inputs["mask"], self.model.config.end)
        if memory_bias is not None:
            state["source_bias"] = memory_bias
        return state


class DecoderStep(nn.Module):
    """Decodes one token on every beam. `runtime.generation.decoder_state.DecoderState` maintains its inputs.

    The inputs `tokens` and `asked` (forced target ids) are [batch, beams]. `ancestors` [batch, 1, beams, columns] is
    the self-attention bias, and `columns` holds the position of each cache entry. The length of `choices` is the
    top-k size. The output `top_asked` is the log-probability of the forced ids. With a `shortlist`, the candidates are
    restricted to its tokens and those of the row's source. An SSRU decoder has no input `ancestors`.
    """

    shortlist: Tensor | None

    def __init__(self, model: Seq2SeqModel, lang: str, shortlist: Tensor | None = None) -> None:
        super().__init__()
        self.model, self.lang = model, lang
        self.register_buffer("shortlist", shortlist)
        # T5's output bias is zero on the shortlist, so its graph omits the addition.
        self.has_output_bias = shortlist is None or bool(model.get_lm_head(lang).bias[shortlist].any())

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        model, lm_head, position = self.model, self.model.get_lm_head(self.lang), inputs["columns"][-1:]
        source_cache, past_cache = _unflatten_cache("source", inputs, model), _unflatten_cache("past", inputs, model)
        x = model.build_decoder_input(lm_head.pieces(inputs["tokens"]), inputs["voice"], position)
        bias, cross_inputs = None, list[Tensor]()
        if not model.config.decoder.ssru:
            bias = model.decoder.add_relative_position_bias(inputs["ancestors"], position, inputs["columns"])
        states, next_cache = model.decoder(x, bias, source_cache, inputs.get("source_bias"), past_cache, cross_inputs)
        if self.shortlist is None:
            top_scores, top_ids, target_scores = _score_full_vocabulary(lm_head, states, inputs)
        else:
            output_bias = lm_head.bias[self.shortlist] if self.has_output_bias else None
            logits = lm_head.pieces.compute_logits(states, output_bias, self.shortlist)
            top_scores, top_ids, target_scores = _score_shortlist(lm_head, states, inputs, self.shortlist, logits)
        outputs = {"top_scores": top_scores, "top_tokens": top_ids, "top_asked": target_scores}
        if model.config.alignment:
            outputs["alignment_query"] = _project_alignment_head(model, "query", cross_inputs[-1])
        return outputs | _flatten_cache("next_past", next_cache, model)


def _score_full_vocabulary(lm_head: LMHead, states: Tensor, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the top-k log-probabilities, their token ids, and the log-probabilities of the forced target ids."""
    log_probs = lm_head(states).float().log_softmax(-1)
    top_scores, top_ids = select_top_k(log_probs, inputs["choices"].shape[0])
    return top_scores, top_ids, log_probs.gather(2, inputs["asked"][..., None])[..., 0]


def _score_shortlist(
    lm_head: LMHead, states: Tensor, inputs: dict[str, Tensor], shortlist: Tensor, shortlist_logits: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the outputs of `_score_full_vocabulary` for a softmax over the shortlist and the source tokens.

    The softmax is computed in two levels, with the shortlist as one group, to avoid concatenating `shortlist_logits`.
    """
    source_ids, target_ids, top_k = inputs["source_pieces"], inputs["asked"], inputs["choices"].shape[0]
    shortlist_log_probs = shortlist_logits.log_softmax(-1)
    shortlist_logsumexp = shortlist_logits[..., :1] - shortlist_log_probs[..., :1]
    source_token_bias = lm_head.bias.scatter(0, shortlist, MASKED_BIAS)  # masks source tokens that are shortlisted
    source_logits = lm_head.pieces.compute_batched_logits(states, source_ids) + source_token_bias[source_ids][:, None]
    group_log_probs = torch.cat([shortlist_logsumexp, source_logits], dim=2).log_softmax(-1)

    shortlist_scores, shortlist_indices = select_top_k(shortlist_log_probs, top_k)
    candidate_scores = torch.cat([shortlist_scores + group_log_probs[..., :1], group_log_probs[..., 1:]], dim=2)
    top_scores, top_indices = candidate_scores.topk(top_k, sorted=False)
    candidate_ids = torch.cat([shortlist[shortlist_indices], source_ids[:, None].expand(-1, states.shape[1], -1)], 2)
    top_ids = candidate_ids.gather(2, top_indices)

    beam_indices = torch.arange(target_ids.shape[1]).expand_as(target_ids)[..., None]
    target_logits = lm_head.pieces.compute_batched_logits(states, target_ids).gather(2, beam_indices)
    target_scores = (target_logits + group_log_probs[..., :1] - shortlist_logsumexp)[..., 0] + lm_head.bias[target_ids]
    return top_scores, top_ids, target_scores
