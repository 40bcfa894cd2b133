"""SmolVLM (Idefics3): a ViT whose patch states become prefix tokens of a Llama decoder."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anytell.network.decoder_step import select_top_k
from anytell.network.towers import VisionTransformerTower, load_tensors
from anytell.network.transformer import Embedding, KeyValues, compute_attention
from anytell.runtime.model_directory.components import ModelComponent
from anytell.runtime.model_directory.weights import dequantize_weights, read_weights
from anytell.runtime.vision_language.config import (
    ROTATION_BLOCK_SIZE,
    LlamaConfig,
    VisionLanguageConfig,
    VisionLanguageNetworkConfig,
)


class ImageTokenEncoder(VisionTransformerTower):
    """Returns `image_tokens` [batch, tokens, decoder hidden size] for uint8 `pixels` [batch, size, size, 3]."""

    def __init__(self, config: VisionLanguageNetworkConfig) -> None:
        super().__init__(config.tower)
        self.shuffle_factor = config.shuffle_factor
        merged_size = config.tower.stack.width * config.shuffle_factor**2
        self.connector = nn.Linear(merged_size, config.decoder.hidden_size)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        states, _ = self.stack(self.embed_patches(pixels) + self.positions)
        factor = self.shuffle_factor
        side = math.isqrt(self.config.positions) // factor
        merged_states = states.reshape(-1, side, factor, side, factor * states.shape[2]).transpose(2, 3)
        return {"image_tokens": self.connector(merged_states.flatten(3).flatten(1, 2))}


class LlamaLayer(nn.Module):
    """Grouped-query attention with rotary position embeddings, then a gated feed-forward block."""

    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        self.config, hidden_size = config, config.hidden_size
        self.attention_norm, self.feed_forward_norm = (nn.RMSNorm(hidden_size, config.eps) for _ in range(2))
        key_value_size = 2 * config.key_value_head_count * config.head_size
        self.query_key_value = nn.Linear(hidden_size, hidden_size + key_value_size, bias=False)
        self.out = nn.Linear(hidden_size, hidden_size, bias=False)
        self.gate_up = nn.Linear(hidden_size, 2 * config.intermediate_size, bias=False)
        self.down = nn.Linear(config.intermediate_size, hidden_size, bias=False)

    def apply_attention(
        self, x: Tensor, cos: Tensor, sin: Tensor, bias: Tensor, past: KeyValues
    ) -> tuple[Tensor, KeyValues]:
        """Return the attention output, and the KV cache [batch, key_value_heads, length, head_size] including `x`."""
        head_count, key_value_head_count = self.config.head_count, self.config.key_value_head_count
        heads = self.query_key_value(x).unflatten(2, (-1, self.config.head_size)).transpose(1, 2)
        queries_and_keys, values = heads.split([head_count + key_value_head_count, key_value_head_count], dim=1)
        first_half, second_half = queries_and_keys.split([self.config.head_size // 2] * 2, dim=3)
        rotated = queries_and_keys * cos + torch.cat([second_half, first_half], dim=3) * sin
        queries, keys = rotated.to(values.dtype).split([head_count, key_value_head_count], dim=1)
        keys, values = torch.cat([past[0], keys], dim=2), torch.cat([past[1], values], dim=2)
        # The query heads that share a key head become additional rows, so the cache is read once and never repeated.
        grouped_queries = queries.reshape(x.shape[0], key_value_head_count, -1, self.config.head_size)
        context = compute_attention(grouped_queries, keys, values, bias).reshape(queries.shape)
        return self.out(context.transpose(1, 2).flatten(2)), (keys, values)

    def apply_feed_forward(self, x: Tensor, block_rotation: Tensor) -> Tensor:
        gate, up = self.gate_up(x).split([self.config.intermediate_size] * 2, dim=2)
        rotated = (F.silu(gate) * up).reshape(-1, ROTATION_BLOCK_SIZE) @ block_rotation
        return self.down(rotated.reshape(up.shape))


class LlamaStep(nn.Module):
    """Appends `image_tokens` and then `tokens` to the KV cache. One graph serves the prompt and each decoding step.

    The inputs follow `DecoderStep`. `columns` holds the position of each cache entry, and `ancestors` is the attention
    bias, so the order of the entries is arbitrary. Only the last `asked.shape[1]` tokens are scored.
    """

    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        self.config = config
        self.embedding = Embedding(config.vocabulary_size, config.hidden_size)
        self.rotary_frequencies = nn.Parameter(torch.zeros(config.head_size // 2))
        self.block_rotation = nn.Parameter(torch.zeros(ROTATION_BLOCK_SIZE, ROTATION_BLOCK_SIZE))
        self.layers = nn.ModuleList(LlamaLayer(config) for _ in range(config.layer_count))
        self.norm = nn.RMSNorm(config.hidden_size, config.eps)
        self.lm_head = nn.Linear(config.hidden_size, config.vocabulary_size, bias=False)

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        x = torch.cat([inputs["image_tokens"], self.embedding(inputs["tokens"])], dim=1)
        positions = inputs["columns"][torch.arange(-x.shape[1], 0, device=x.device) + inputs["columns"].shape[0]]
        angles = positions[:, None].float() * self.rotary_frequencies
        cos, sin = torch.cat([angles.cos()] * 2, dim=1), torch.cat([-angles.sin(), angles.sin()], dim=1)
        group_size = self.config.head_count // self.config.key_value_head_count
        bias = torch.cat([inputs["ancestors"]] * group_size, dim=2)
        outputs = {}
        for index, layer in enumerate(self.layers):
            assert isinstance(layer, LlamaLayer)
            past = inputs[f"past_k_{index}"], inputs[f"past_v_{index}"]
            output, present = layer.apply_attention(layer.attention_norm(x), cos, sin, bias, past)
            outputs[f"next_past_k_{index}"], outputs[f"next_past_v_{index}"] = present
            x = x + output
            x = x + layer.apply_feed_forward(layer.feed_forward_norm(x), self.block_rotation)
        scored_indices = torch.arange(-inputs["asked"].shape[1], 0, device=x.device) + x.shape[1]
        log_probs = self.lm_head(self.norm(x.index_select(1, scored_indices))).float().log_softmax(-1)
        outputs["top_scores"], outputs["top_tokens"] = select_top_k(log_probs, inputs["choices"].shape[0])
        return outputs | {"top_asked": log_probs.gather(2, inputs["asked"][..., None])[..., 0]}


def build_vision_language_module(config: VisionLanguageNetworkConfig, graph_name: str) -> nn.Module:
    """Return the module of the graph "image_tokens" or "step", on the meta device."""
    with torch.device("meta"):
        return ImageTokenEncoder(config) if graph_name == "image_tokens" else LlamaStep(config.decoder)


def load_vision_language_module(component: ModelComponent, graph_name: str) -> nn.Module:
    """Return the module of a graph of `component`, with its dequantized weights."""
    config = component.parse_config(VisionLanguageConfig)
    module = build_vision_language_module(VisionLanguageNetworkConfig.parse(config.network), graph_name)
    load_tensors(module, dequantize_weights(read_weights(component.directory / config.weight_files[graph_name])))
    return module.eval()
