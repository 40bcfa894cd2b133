"""Export-only replacement modules, each traced as one of ONNX Runtime's int8 or fused kernels.

No quantization scale is computed across the rows of a batch, so outputs are batch-invariant. The input of a matrix
multiplication gets a static scale if calibration shows that it is precise enough, and a slower dynamic per-row scale
otherwise.
"""

import copy
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.onnx.ops import symbolic

from anytell.network.export.token_merging import TokenMergingTower, supports_token_merging
from anytell.network.seq2seq import LMHead, Seq2SeqModel
from anytell.network.transformer import ACTIVATIONS, Attention, Embedding, KeyValues, TransformerLayer
from anytell.runtime.model_directory.config import StackConfig
from anytell.runtime.model_directory.weights import STORED_RANGE

type ActivationRange = tuple[float, float]

RANGE_MARGIN = 1.1  # widens a calibrated range, for inputs slightly outside it
MAX_RELATIVE_NOISE = 0.025  # the quantization noise allowed for a static scale, relative to the input's RMS
ROW_BLOCK_SIZE = 2**16  # a QuantizeLinear block size larger than any row, which gives one scale per row
ACTIVATION_MINIMA = {"relu": 0.0, "gelu": -0.17, "gelu_pytorch_tanh": -0.17, "quick_gelu": -0.17, "silu": -0.28}
NEGATIVE_LEVEL_COUNT = 16  # quantization levels, of 255, reserved for values between such a minimum and 0
LARGE_DECODER_THRESHOLD = 2048  # layers x hidden size from which a batch's KV cache exceeds the CPU cache


class QuantizedTensor(NamedTuple):
    """A uint8 tensor that represents (values - zero_point) * scale, with a scalar or per-row scale."""

    values: Tensor
    scale: Tensor
    zero_point: Tensor


def _strip_language_key(module_name: str) -> str:
    """Map names such as "words.@de" to "words": all languages use one graph, and so one activation range."""
    return module_name.partition(".@")[0]


def calibrate_activation_ranges(
    network: nn.Module, run_calibration: Callable[[], object]
) -> dict[str, ActivationRange]:
    """Return the input ranges of the linear modules and LM heads for which a static scale is precise enough.

    `run_calibration` must call `network` on sample inputs.
    """
    row_statistics: dict[str, list[Tensor]] = defaultdict(list)

    def record_statistics(name: str, _module: nn.Module, inputs: tuple[Tensor]) -> None:
        x = inputs[0].detach().float().flatten(0, -2)
        row_statistics[name].append(torch.stack([x.amin(1), x.amax(1), x.square().mean(1).sqrt()]))

    hooks = [
        module.register_forward_pre_hook(partial(record_statistics, _strip_language_key(name)))
        for name, module in network.named_modules()
        if isinstance(module, nn.Linear | LMHead)
    ]
    with torch.no_grad():
        run_calibration()
    for hook in hooks:
        hook.remove()
    activation_ranges = {}
    for name, batches in row_statistics.items():
        row_minima, row_maxima, row_rms = torch.cat(batches, dim=1)
        low = RANGE_MARGIN * min(row_minima.min().item(), 0)
        high = RANGE_MARGIN * max(row_maxima.max().item(), 1e-6)
        # Uniform quantization to 255 levels has an RMS error of (high - low) / 255 / sqrt(12).
        max_static_span = MAX_RELATIVE_NOISE * 255 * 12**0.5 * row_rms.median().item()
        median_dynamic_span = 2 * torch.maximum(-row_minima, row_maxima).median().item()
        if high - low < max(max_static_span, 1.5 * median_dynamic_span):
            activation_ranges[name] = (low, high)
    return activation_ranges


def _quantize_static(x: Tensor, scale: Tensor, zero_point: Tensor) -> QuantizedTensor:
    values = symbolic("QuantizeLinear", [x, scale, zero_point], dtype=torch.uint8, shape=x.shape)
    return QuantizedTensor(values, scale, zero_point)


def quantize_activations(
    x: Tensor, static_range: ActivationRange | None, *, lower_bound: float | None = None
) -> QuantizedTensor:
    """Quantize `x` to uint8, with a scalar scale for `static_range`, or with per-row scales if that is None.

    With per-row scales, values below `lower_bound` may saturate, which leaves more levels for the other values.
    `lower_bound=0` applies ReLU.
    """
    if static_range:
        low, high = static_range
        step_size = (high - low) / 255
        return _quantize_static(x, torch.tensor(step_size), torch.tensor(round(-low / step_size), dtype=torch.uint8))
    if lower_bound is None:
        negative_levels, scale = 128, x.abs().amax(-1, keepdim=True) * (1 / 127)
    else:
        negative_levels = NEGATIVE_LEVEL_COUNT if lower_bound else 0
        scale = x.amax(-1, keepdim=True) * (1 / (255 - negative_levels))
        scale = scale.clamp(min=-lower_bound / NEGATIVE_LEVEL_COUNT)
    zero_point = torch.tensor(negative_levels, dtype=torch.uint8)
    attributes: dict[str, Any] = {"axis": -1, "block_size": ROW_BLOCK_SIZE}
    inputs = [x, scale, zero_point.expand(scale.shape)]
    values = symbolic("QuantizeLinear", inputs, attributes, dtype=torch.uint8, shape=x.shape)
    return QuantizedTensor(values, scale, zero_point)


def multiply_quantized(x: QuantizedTensor, weight: Tensor, weight_scale: Tensor, bias: Tensor | None) -> Tensor:
    """Return `x` [..., in] @ `weight` [..., in, out] + `bias`. `weight` is int8, or uint8 with zero point 128."""
    weight_zero_point = torch.tensor(128, dtype=torch.uint8) if weight.dtype == torch.uint8 else None
    # The kernel applies per-row scales last, which would scale a fused bias as well.
    has_row_scales = x.scale.ndim > 0
    fused_bias = None if has_row_scales else bias
    output = symbolic(
        "com.microsoft::MatMulIntegerToFloat",
        [x.values, weight, x.scale, weight_scale, x.zero_point, weight_zero_point, fused_bias],  # type: ignore[list-item]
        dtype=torch.float32,
        shape=[*x.values.shape[:-1], weight.shape[-1]],
        version=1,
    )
    return output + bias if has_row_scales and bias is not None else output


class Int8Linear(nn.Module):
    weight: Tensor
    scale: Tensor
    input_scale: Tensor
    input_zero_point: Tensor

    def __init__(self, linear: nn.Linear, static_range: ActivationRange | None) -> None:
        super().__init__()
        self.static_range, self.bias = static_range, linear.bias
        self.register_buffer("weight", torch.empty(linear.in_features, linear.out_features, dtype=torch.int8))
        self.register_buffer("scale", torch.empty(linear.out_features))
        if static_range == STORED_RANGE:
            self.register_buffer("input_scale", torch.empty(()))
            self.register_buffer("input_zero_point", torch.empty((), dtype=torch.uint8))

    def forward(self, x: Tensor) -> Tensor:
        if self.static_range == STORED_RANGE:
            quantized = _quantize_static(x, self.input_scale, self.input_zero_point)
        else:
            quantized = quantize_activations(x, self.static_range)
        return multiply_quantized(quantized, self.weight, self.scale, self.bias)


class Int8Embedding(nn.Module):
    table: Tensor
    scale: Tensor

    def __init__(self, embedding: Embedding, static_range: ActivationRange | None) -> None:
        super().__init__()
        self.static_range = static_range
        self.register_buffer("table", torch.empty(embedding.table.shape, dtype=torch.int8))
        self.register_buffer("scale", torch.empty(len(embedding.table)))

    def forward(self, ids: Tensor) -> Tensor:
        return F.embedding(ids, self.table).float() * F.embedding(ids, self.scale[:, None])

    def compute_logits(self, x: Tensor, bias: Tensor | None = None, row_ids: Tensor | None = None) -> Tensor:
        # ONNX Runtime constant-folds the row selection and prepacks the result when it creates the session.
        table, scale = (self.table, self.scale) if row_ids is None else (self.table[row_ids], self.scale[row_ids])
        return multiply_quantized(quantize_activations(x, self.static_range), table.T, scale, bias)

    def compute_batched_logits(self, x: Tensor, ids: Tensor) -> Tensor:
        """Return the logits of `ids`, with `x` quantized as in `compute_logits`.

        Much of the quantization error is then common to both sets of logits, and cancels in their joint softmax.
        """
        values, scale, zero_point = quantize_activations(x, self.static_range)
        rows = F.embedding(ids, self.table).float()
        dequantized = (values.float() - zero_point.float()) * scale
        return (rows @ dequantized.mT * F.embedding(ids, self.scale[:, None])).mT


class FusedAttention(Attention):
    """Uses the ONNX Attention operator, which takes keys and values as [batch, length, hidden_size], untransposed."""

    cache_axes: ClassVar = {"key_rows": 1, "value_rows": 1}

    def project_key_values(self, memory: Tensor) -> KeyValues:
        return self.key(memory), self.value(memory)

    def compute_context(self, query: Tensor, key_values: KeyValues, bias: Tensor | None) -> Tensor:
        inputs = [query, *key_values]
        if bias is not None:  # the kernel broadcasts its mask over the batch and head axes only
            inputs.append(bias.expand(-1, -1, query.shape[1], -1))
        attributes: dict[str, Any] = {"q_num_heads": self.head_count, "kv_num_heads": self.head_count}
        return symbolic("Attention", inputs, attributes, dtype=query.dtype, shape=query.shape)


class Int8Attention(Attention):
    """Keeps an 8-bit KV cache with a scale per token and head, because large decoders are memory-bandwidth bound."""

    cache_axes: ClassVar = {"keys": 3, "values": 2, "key_steps": 3, "value_steps": 3}

    def _quantize_heads(self, x: Tensor) -> QuantizedTensor:
        return quantize_activations(x.unflatten(2, (self.head_count, -1)), None)

    def project_key_values(self, memory: Tensor) -> KeyValues:
        key, value = self._quantize_heads(self.key(memory)), self._quantize_heads(self.value(memory))
        keys, key_scales, value_scales = (x.permute(0, 2, 3, 1) for x in (key.values, key.scale, value.scale))
        return keys, value.values.transpose(1, 2), key_scales, value_scales

    def compute_context(self, query: Tensor, key_values: KeyValues, bias: Tensor | None) -> Tensor:
        keys, values, key_scales, value_scales = key_values
        queries, query_scales, zero_point = self._quantize_heads(query)
        attention_scale = int(queries.shape[3]) ** -0.5
        scaled_query = QuantizedTensor(
            queries.transpose(1, 2), query_scales.transpose(1, 2) * attention_scale, zero_point
        )
        weights = multiply_quantized(scaled_query, keys, key_scales, bias).softmax(-1) * value_scales
        quantized_weights = quantize_activations(weights, None, lower_bound=0)
        return multiply_quantized(quantized_weights, values, torch.tensor(1.0), None).transpose(1, 2).flatten(2)


class FusedTransformerLayer(TransformerLayer):
    def apply_feed_forward(self, x: Tensor) -> Tensor:
        """Apply the feed-forward block, with ReLU fused into the saturation of the quantizer.

        Without a bias, a per-row scale commutes with ReLU, so it is applied once, after both projections.
        """
        up: Any = self.up
        down: Any = self.down
        if down.static_range:
            return super().apply_feed_forward(x)
        is_relu = self.config.activation == "relu"
        if not is_relu or up.static_range or up.bias is not None:
            intermediate = up(x) if is_relu else ACTIVATIONS[self.config.activation](up(x))
            quantized = quantize_activations(intermediate, None, lower_bound=ACTIVATION_MINIMA[self.config.activation])
            return multiply_quantized(quantized, down.weight, down.scale, down.bias)
        quantized_input = quantize_activations(x, None)
        intermediate = multiply_quantized(quantized_input._replace(scale=torch.tensor(1.0)), up.weight, up.scale, None)
        quantized = quantize_activations(intermediate, None, lower_bound=0)
        quantized = quantized._replace(scale=quantized.scale * quantized_input.scale)
        return multiply_quantized(quantized, down.weight, down.scale, down.bias)


def _is_large_decoder(config: StackConfig) -> bool:
    return config.layers * config.width >= LARGE_DECODER_THRESHOLD


def build_export_model(network: nn.Module, activation_ranges: dict[str, ActivationRange]) -> nn.Module:
    """Return a copy of `network` with int8 modules, for ONNX tracing only.

    Its tensors have the names and layouts that `runtime.model_directory.weights` stores.
    """
    network = copy.deepcopy(network, {id(parameter): parameter for parameter in network.parameters()})
    large_decoder_modules = {
        module
        for model in network.modules()
        if isinstance(model, Seq2SeqModel) and _is_large_decoder(model.config.decoder)
        for module in model.decoder.modules()
    }
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.Linear):
            if name.endswith(".key"):  # a key bias adds a constant to a query's scores, which softmax ignores
                module.register_parameter("bias", None)
            network.set_submodule(name, Int8Linear(module, activation_ranges.get(name)))
        elif isinstance(module, Embedding):
            network.set_submodule(name, Int8Embedding(module, activation_ranges.get(_strip_language_key(name))))
        elif isinstance(module, Attention):
            module.__class__ = Int8Attention if module in large_decoder_modules else FusedAttention
        elif type(module) is TransformerLayer:
            module.__class__ = FusedTransformerLayer
        elif supports_token_merging(module):
            module.__class__ = TokenMergingTower
    return network.eval()
