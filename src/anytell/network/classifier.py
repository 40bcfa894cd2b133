"""Classifiers: a text tower with a classification head, and an MLP over frozen sentence embeddings."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anytell.network.towers import TextTower
from anytell.network.transformer import TransformerLayer, build_padding_bias
from anytell.runtime.model_directory.config import StackConfig, TowerConfig

# For the normalization of each sublayer, the linear modules that take that sublayer's input.
INPUT_PROJECTIONS = {"own_norm": ("own.query", "own.key", "own.value"), "feed_norm": ("up",)}


class ClassificationHead(nn.Module):
    """A float32 affine layer.

    It is not a `Linear`, so export does not quantize it: it is small, and its error would reach the logits directly.
    """

    def __init__(self, input_size: int, label_count: int) -> None:
        super().__init__()
        self.matrix = nn.Parameter(0.02 * torch.randn(input_size, label_count))
        self.bias = nn.Parameter(torch.zeros(label_count))

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return x.float() @ self.matrix + self.bias


class SmoothQuantLayer(TransformerLayer):
    """Shifts and scales each input channel of a sublayer. The inverse is folded into the sublayer's projections."""

    def __init__(self, config: StackConfig) -> None:
        super().__init__(config, cross_attention=False)
        for norm_name in INPUT_PROJECTIONS:
            self.get_submodule(norm_name).register_buffer("centre", torch.zeros(config.width))
            self.get_submodule(norm_name).register_buffer("gain", torch.ones(config.width))

    def _prepare_input(self, x: Tensor, norm: nn.Module) -> Tensor:
        return (super()._prepare_input(x, norm) - norm.get_buffer("centre")) * norm.get_buffer("gain")


class TokenClassifier(TextTower):
    """Classifies a text, or a concatenated pair of texts (a cross-encoder), from the mean of its hidden states."""

    segment: Tensor  # token type embedding of the second text, relative to the first's, which is in `positions`

    def __init__(self, config: TowerConfig, label_count: int, *, smoothquant: bool = False) -> None:
        super().__init__(replace(config, projection=0))
        self.head = ClassificationHead(config.stack.width, label_count)
        self.register_buffer("segment", torch.zeros(config.stack.width))
        if smoothquant:
            self.stack.layers = nn.ModuleList(SmoothQuantLayer(config.stack) for _ in self.stack.layers)

    def forward(self, ids: Tensor, mask: Tensor, firsts: Tensor) -> dict[str, Tensor]:  # type: ignore[override]
        """Return `logits` [batch, labels]. The graph input `firsts` [batch] is the length of each first segment."""
        token_types = (torch.arange(ids.shape[1], device=ids.device) >= firsts[:, None]).float()[..., None]
        x = self.words(ids) + self.positions[: ids.shape[1]] + token_types * self.segment
        states, _ = self.stack(self.input_norm(x), build_padding_bias(mask))
        weights = mask[..., None].float()
        return {"logits": self.head((states * weights).sum(1) / weights.sum(1))}


class VectorClassifier(nn.Module):
    """An MLP that classifies an embedding u, or a pair from the InferSent features u, v, |u - v| and u * v.

    The embedding size `width` and the intermediate size `hidden` are named after their keys in `config.json`.
    """

    centre: Tensor
    gain: Tensor

    def __init__(self, width: int, hidden: int, input_count: int, label_count: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.up = nn.Linear(4 * width if input_count == 2 else width, hidden)
        self.head = ClassificationHead(hidden, label_count)
        self.dropout = nn.Dropout(dropout)
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("gain", torch.ones(width))

    def forward(self, vectors: Tensor) -> dict[str, Tensor]:  # [batch, input_count, width]
        standardized = ((vectors - self.centre) * self.gain).unbind(1)
        if len(standardized) == 2:
            u, v = standardized
            features = torch.cat([u, v, (u - v).abs(), u * v], dim=1)
        else:
            features = standardized[0]
        return {"logits": self.head(self.dropout(F.gelu(self.up(self.dropout(features)))))}


def _clamp_small_values(x: Tensor) -> Tensor:
    """Clamp `x` from below at a tenth of its median."""
    return x.clamp(min=0.1 * x.median().item() + 1e-6)


@torch.no_grad()
def apply_smoothquant(network: TokenClassifier, run_calibration: Callable[[], object]) -> TokenClassifier:
    """Return an equivalent classifier with less int8 quantization error, by SmoothQuant (Xiao et al., 2023).

    `run_calibration` must call `network` on sample inputs. A few outlier channels of these encoders are tens of times
    larger than the others, and would determine every row's scale. Each channel is therefore centered, and its scale is
    divided equally between the activations and the weights.
    """
    activations: dict[nn.Module, list[Tensor]] = defaultdict(list)

    def record_input(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        activations[module].append(inputs[0].flatten(0, 1))

    hooks = [
        layer.get_submodule(projection_names[0]).register_forward_pre_hook(record_input)
        for layer in network.stack.layers
        for projection_names in INPUT_PROJECTIONS.values()
    ]
    run_calibration()
    for hook in hooks:
        hook.remove()

    state_dict, has_bias = network.state_dict(), network.config.stack.bias
    for layer_index in range(len(network.stack.layers)):
        prefix = f"stack.layers.{layer_index}"
        for norm_name, projection_names in INPUT_PROJECTIONS.items():
            module_names = [f"{prefix}.{name}" for name in projection_names]
            x = torch.cat(activations.pop(network.get_submodule(module_names[0])))
            weight_rms = torch.cat([state_dict[f"{name}.weight"] for name in module_names]).square().mean(0).sqrt()
            shift = x.mean(0) if has_bias else x.new_zeros(x.shape[1])  # compensating for a shift requires a bias
            scale = (_clamp_small_values(weight_rms) / _clamp_small_values(x.std(0, correction=0))).sqrt()
            state_dict |= {f"{prefix}.{norm_name}.centre": shift, f"{prefix}.{norm_name}.gain": scale}
            for name in module_names:
                if has_bias:
                    state_dict[f"{name}.bias"] = state_dict[f"{name}.bias"] + state_dict[f"{name}.weight"] @ shift
                state_dict[f"{name}.weight"] = state_dict[f"{name}.weight"] / scale
    with torch.device("meta"):
        smoothed_network = TokenClassifier(network.config, len(network.head.bias), smoothquant=True)
    smoothed_network.load_state_dict({name: state_dict[name] for name in smoothed_network.state_dict()}, assign=True)
    return smoothed_network.eval()
