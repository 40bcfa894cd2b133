"""Transformer building blocks, shared by every Transformer encoder, decoder and tower.

Module attributes are stored tensor names and cannot be renamed: `own` is self-attention, `own_norm` is its
normalization, and `feed_norm` is that of the feed-forward block. Optimizer state is stored by parameter index, so
the registration order is fixed as well.
"""

from collections.abc import Callable
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anytell.runtime.model_directory.config import StackConfig

type KeyValues = tuple[Tensor, ...]  # keys and values, each [batch, heads, length, head_size]

MASKED_BIAS = -1e9  # additive bias that excludes an entry from a softmax


def relu(x: Tensor) -> Tensor:
    """Apply ReLU, as (x + |x|) / 2 when compiling in bfloat16.

    The compiled `F.relu` saves a boolean mask for the backward pass, which costs a sixth of a training step on a CPU.
    """
    if x.dtype == torch.bfloat16 and torch.compiler.is_compiling():
        return (x + x.abs()) / 2
    return F.relu(x)


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": relu,
    "gelu": F.gelu,
    "gelu_pytorch_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
}


def build_padding_bias(mask: Tensor) -> Tensor:
    """Convert `mask` [batch, length], which is false on padding, to an attention bias [batch, 1, 1, length]."""
    return ((mask.float() - 1) * -MASKED_BIAS)[:, None, None]


def build_causal_bias(positions: Tensor) -> Tensor:
    """Return the attention bias [1, 1, length, length] that masks keys after each query's position."""
    return (positions[:, None] < positions)[None, None] * MASKED_BIAS


def build_sinusoidal_positions(length: int, hidden_size: int) -> Tensor:
    """Return sinusoidal position embeddings [length, hidden_size], with all sines before all cosines."""
    angles = torch.arange(length)[:, None] * 10000 ** (-torch.arange(0, hidden_size, 2) / hidden_size)
    return torch.cat([angles.sin(), angles.cos()], dim=1)


def build_norm(config: StackConfig) -> nn.Module:
    norm_class = nn.RMSNorm if config.rms_norm else nn.LayerNorm
    return norm_class(config.width, config.eps)


class Embedding(nn.Module):
    """An embedding matrix that also computes dot products with its rows, for tied output layers and vector search."""

    def __init__(self, row_count: int, hidden_size: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.empty(row_count, hidden_size).normal_(std=hidden_size**-0.5))

    def forward(self, ids: Tensor) -> Tensor:
        return F.embedding(ids, self.table)

    def compute_logits(self, x: Tensor, bias: Tensor | None = None, row_ids: Tensor | None = None) -> Tensor:
        """Return the dot products of `x` with all rows, or with `row_ids` only, plus `bias`."""
        return F.linear(x, self.table if row_ids is None else self.table[row_ids], bias)

    def compute_batched_logits(self, x: Tensor, ids: Tensor) -> Tensor:
        """Return the dot products of `x` [batch, length, hidden_size] with the rows `ids` [batch, count]."""
        return x @ self(ids).mT


def compute_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """Return scaled dot-product attention over tensors [batch, heads, length, head_size]."""
    if query.device.type != "cpu" or query.dtype == torch.float32:
        return F.scaled_dot_product_attention(query, key, value, bias)
    # At sentence lengths, PyTorch's fused bfloat16 CPU kernel is 5 times slower than these operations.
    scores = (query @ key.mT).float() * query.shape[3] ** -0.5
    if bias is not None:
        scores = scores + bias
    return scores.softmax(-1).to(value.dtype) @ value


class Attention(nn.Module):
    """Multi-head attention with a KV cache."""

    # The name and the sequence axis of each tensor that `project_key_values` returns. The names appear in graph inputs.
    cache_axes: ClassVar = {"k": 2, "v": 2}

    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.head_count = config.heads
        self.query = nn.Linear(config.width, config.width, config.bias)
        self.key = nn.Linear(config.width, config.width, config.bias)
        self.value = nn.Linear(config.width, config.width, config.bias)
        self.out = nn.Linear(config.width, config.width, config.bias)

    def split_heads(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.head_count, -1)).transpose(1, 2)

    def project_key_values(self, memory: Tensor) -> KeyValues:
        return self.split_heads(self.key(memory)), self.split_heads(self.value(memory))

    def compute_context(self, query: Tensor, key_values: KeyValues, bias: Tensor | None) -> Tensor:
        """Return the attention output [batch, length, hidden_size], before the output projection."""
        key, value = key_values
        return compute_attention(self.split_heads(query), key, value, bias).transpose(1, 2).flatten(2)

    def forward(
        self, x: Tensor, bias: Tensor | None, memory: KeyValues | None = None, past: KeyValues | None = None
    ) -> tuple[Tensor, KeyValues]:
        """Attend to `memory` if it is set, otherwise to `past` and `x`. Return the output and the keys and values."""
        key_values = memory or self.project_key_values(x)
        if past:
            key_values = tuple(
                torch.cat([cached, current], axis)
                for cached, current, axis in zip(past, key_values, self.cache_axes.values(), strict=True)
            )
        return self.out(self.compute_context(self.query(x), key_values, bias)), key_values


class SSRU(nn.Module):
    """The Simpler Simple Recurrent Unit (Kim et al., 2019), which replaces a decoder's self-attention.

    Its state is one cell vector per beam, so the cost of a step does not depend on the output length.
    """

    cache_axes: ClassVar = {"cell": 1}

    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.value = nn.Linear(config.width, config.width, bias=False)
        self.forget = nn.Linear(config.width, config.width)

    def forward(self, x: Tensor, _bias: Tensor | None, past: KeyValues | None = None) -> tuple[Tensor, KeyValues]:
        """Return the output and the cells. Axis 1 of `x` holds beams if `past` is set, and otherwise a sequence."""
        values, gates = self.value(x).float(), self.forget(x).float().sigmoid()
        if past:
            cells = values + gates * (past[0] - values)
        else:
            history = [torch.zeros_like(values[:, 0])]
            for value, gate in zip(values.unbind(1), gates.unbind(1), strict=True):
                history.append(torch.lerp(value, history[-1], gate))
            cells = torch.stack(history[1:], dim=1)
        return F.relu(cells), (cells,)


class TransformerLayer(nn.Module):
    """Self-attention, optional cross-attention and a feed-forward block, with pre-norm or post-norm residuals."""

    def __init__(self, config: StackConfig, *, cross_attention: bool) -> None:
        super().__init__()
        self.config = config
        self.own, self.own_norm = (SSRU if config.ssru else Attention)(config), build_norm(config)
        if cross_attention:
            self.cross, self.cross_norm = Attention(config), build_norm(config)
        self.up = nn.Linear(config.width, config.hidden, config.bias)
        self.down = nn.Linear(config.hidden, config.width, config.bias)
        self.feed_norm = build_norm(config)

    def _prepare_input(self, x: Tensor, norm: nn.Module) -> Tensor:
        return norm(x) if self.config.pre_norm else x

    def _add_residual(self, x: Tensor, sublayer_output: Tensor, norm: nn.Module) -> Tensor:
        if self.training and self.config.dropout:
            sublayer_output = F.dropout(sublayer_output, self.config.dropout)
        x = x + sublayer_output
        return x if self.config.pre_norm else norm(x)

    def apply_feed_forward(self, x: Tensor) -> Tensor:
        return self.down(ACTIVATIONS[self.config.activation](self.up(x)))

    def forward(
        self,
        x: Tensor,
        bias: Tensor | None,
        memory: KeyValues | None = None,
        memory_bias: Tensor | None = None,
        past: KeyValues | None = None,
        cross_inputs: list[Tensor] | None = None,
    ) -> tuple[Tensor, KeyValues]:
        output, present = self.own(self._prepare_input(x, self.own_norm), bias, past=past)
        x = self._add_residual(x, output, self.own_norm)
        if memory:
            cross_input = self._prepare_input(x, self.cross_norm)
            if cross_inputs is not None:
                cross_inputs.append(cross_input)
            output, _ = self.cross(cross_input, memory_bias, memory)
            x = self._add_residual(x, output, self.cross_norm)
        output = self.apply_feed_forward(self._prepare_input(x, self.feed_norm))
        return self._add_residual(x, output, self.feed_norm), present


class TransformerStack(nn.Module):
    """Transformer layers, with a final normalization if pre-norm, and an optional T5-style relative position bias."""

    def __init__(self, config: StackConfig, *, cross_attention: bool = False) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            TransformerLayer(config, cross_attention=cross_attention) for _ in range(config.layers)
        )
        self.norm = build_norm(config) if config.pre_norm else nn.Identity()
        self.distances = nn.Parameter(torch.zeros(2 * config.reach + 1, config.heads)) if config.reach else None

    def add_relative_position_bias(self, bias: Tensor, query_positions: Tensor, key_positions: Tensor) -> Tensor:
        """Return `bias` plus the learned bias of each query-key distance, or unchanged if the stack has none."""
        if self.distances is None:
            return bias
        max_distance = len(self.distances) // 2
        distances = (key_positions - query_positions[:, None]).clamp(-max_distance, max_distance)
        return bias + F.embedding(distances + max_distance, self.distances).permute(2, 0, 1)

    def project_key_values(self, memory: Tensor) -> list[KeyValues]:
        """Return each layer's cross-attention keys and values for the encoder output `memory`."""
        return [
            module.project_key_values(memory) for name, module in self.layers.named_modules() if name.endswith(".cross")
        ]

    def forward(
        self,
        x: Tensor,
        bias: Tensor | None = None,
        memory: list[KeyValues] | None = None,
        memory_bias: Tensor | None = None,
        past: list[KeyValues] | None = None,
        cross_inputs: list[Tensor] | None = None,
    ) -> tuple[Tensor, list[KeyValues]]:
        """Return hidden states [batch, length, hidden_size] and the KV cache to pass as `past` in the next call.

        If `cross_inputs` is set, the input of each cross-attention block is appended to it.
        """
        cache = []
        for index, layer in enumerate(self.layers):
            layer_memory, layer_past = memory[index] if memory else None, past[index] if past else None
            x, present = layer(x, bias, layer_memory, memory_bias, layer_past, cross_inputs)
            cache.append(present)
        return self.norm(x), cache
