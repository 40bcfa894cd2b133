"""Text and image towers (Transformer, BiLSTM, ViT, ResNet), and the bridge into the shared embedding space."""

import math
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.onnx.ops import symbolic

from anytell.convert.tower_conversion import read_pretrained_tower
from anytell.network.modality_gap import remove_mean_direction
from anytell.network.resnet import ResNet
from anytell.network.transformer import (
    ACTIVATIONS,
    Attention,
    Embedding,
    TransformerStack,
    build_norm,
    build_padding_bias,
)
from anytell.runtime.model_directory.config import StackConfig, TowerConfig
from anytell.runtime.model_directory.tower_cache import Tower, read_tower_config
from anytell.runtime.model_directory.weights import WEIGHTS_FILE, Tensors, dequantize_weights, read_weights

GRID_SIZE = 4  # a ViT's patch states are pooled to GRID_SIZE x GRID_SIZE cells


class TowerModule(nn.Module):
    """Base class of the towers. `output` selects what a text tower returns."""

    def __init__(self, config: TowerConfig, output: str) -> None:
        super().__init__()
        self.config, self.output = config, output


class TransformerTower(TowerModule):
    def __init__(self, config: TowerConfig, output: str) -> None:
        super().__init__(config, output)
        hidden_size = config.stack.width
        self.positions = nn.Parameter(torch.zeros(config.positions, hidden_size))
        self.input_norm = build_norm(config.stack) if config.input_norm else nn.Identity()
        self.stack = TransformerStack(config.stack)
        self.projection = nn.Linear(hidden_size, config.projection, bias=False) if config.projection else nn.Identity()


class TextTower(TransformerTower):
    """A Transformer text encoder.

    With `output="vector"` it returns the mean-pooled, L2-normalized sentence embedding. With "states" it returns the
    hidden states and, as `words`, the input embeddings. With "aligned" it returns L2-normalized hidden states in the
    shared embedding space.
    """

    def __init__(self, config: TowerConfig, output: str = "vector") -> None:
        super().__init__(config, output)
        self.words = Embedding(config.words, config.stack.width)

    def forward(self, ids: Tensor, mask: Tensor) -> dict[str, Tensor]:
        embeddings = self.words(ids)
        states, _ = self.stack(self.input_norm(embeddings + self.positions[: ids.shape[1]]), build_padding_bias(mask))
        if self.output == "states":
            return {"states": states, "words": embeddings}
        if self.output == "aligned":
            return {"states": F.normalize(self.projection(states), dim=-1)}
        weights = mask[..., None].to(states.dtype)
        return {"vector": F.normalize(self.projection((states * weights).sum(1) / weights.sum(1)), dim=-1)}


def _reorder_gates_for_onnx(weight: Tensor) -> Tensor:
    """Reorder LSTM gates from PyTorch's (input, forget, cell, output) to ONNX's (input, output, forget, cell)."""
    input_gate, forget_gate, cell_gate, output_gate = weight.chunk(4)
    return torch.cat([input_gate, output_gate, forget_gate, cell_gate])[None]


def _run_lstm(lstm: nn.LSTM, x: Tensor) -> Tensor:
    """Return the hidden states [length, batch, hidden_size] for `x` [length, batch, input_size].

    The export is one float32 kernel, because ONNX Runtime's int8 LSTM uses one scale for all rows of a batch.
    """
    if not torch.onnx.is_in_onnx_export():
        return lstm(x)[0]
    input_weight, recurrent_weight, *biases = (_reorder_gates_for_onnx(weight) for weight in lstm.parameters())
    inputs = [x, input_weight, recurrent_weight, torch.cat(biases, dim=1)]
    output_shape = [x.shape[0], 1, x.shape[1], lstm.hidden_size]
    return symbolic("LSTM", inputs, {"hidden_size": lstm.hidden_size}, dtype=x.dtype, shape=output_shape).squeeze(1)


class BiLSTMTower(TextTower):
    """A BiLSTM sentence encoder with max pooling, which returns an L2-normalized `vector`.

    `config.stack` has no layers, and `config.stack.hidden` is the hidden size of each direction.
    """

    def __init__(self, config: TowerConfig, output: str = "vector") -> None:
        super().__init__(config, output)
        self.forwards = nn.LSTM(config.stack.width, config.stack.hidden)
        self.backwards = nn.LSTM(config.stack.width, config.stack.hidden)
        self.projection = nn.Linear(2 * config.stack.hidden, config.projection, bias=False)

    def forward(self, ids: Tensor, mask: Tensor) -> dict[str, Tensor]:
        # Reverse each row within its unpadded length, so that padding comes last in both directions.
        positions = torch.arange(ids.shape[1], device=ids.device)
        reversed_ids = ids.gather(1, (mask.sum(1, keepdim=True) - 1 - positions).clamp(min=0))
        scale = self.config.stack.width**0.5  # word embeddings have unit norm; an LSTM expects unit-variance inputs
        forward_states = _run_lstm(self.forwards, scale * self.words(ids.T))
        backward_states = _run_lstm(self.backwards, scale * self.words(reversed_ids.T))
        pooled = torch.where(mask.T[..., None], torch.cat([forward_states, backward_states], dim=2), -1.0).amax(0)
        return {"vector": F.normalize(self.projection(pooled).float(), dim=-1)}


class VisionTransformerTower(TransformerTower):
    """A ViT image encoder.

    With a projection into the shared embedding space, it returns an L2-normalized `vector`. Otherwise it returns the
    pooled `grid` features and `summary`, the input of a bridge: the CLS state concatenated with the mean patch state.
    """

    def __init__(self, config: TowerConfig, output: str = "vector") -> None:
        super().__init__(config, output)
        self.patches = nn.Parameter(torch.zeros(config.patch**2 * 3, config.stack.width))

    def build_pooling_matrix(self) -> Tensor:
        """Return the matrix [cells, tokens] that average-pools patches into grid cells, ignoring the CLS token."""
        device = self.patches.device
        patches_per_side = math.isqrt(self.config.positions - 1) // GRID_SIZE  # within one cell
        cell_coordinates = torch.arange(GRID_SIZE * patches_per_side, device=device) // patches_per_side
        cell_indices = (GRID_SIZE * cell_coordinates[:, None] + cell_coordinates).flatten()
        membership = torch.arange(GRID_SIZE * GRID_SIZE, device=device)[:, None] == cell_indices
        return F.pad(membership / patches_per_side**2, (1, 0))

    def encode_tokens(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the CLS state and the pooled grid features for the token embeddings `x`."""
        states, _ = self.stack(x)
        return states[:, 0], self.build_pooling_matrix().to(states.dtype) @ states

    def embed_patches(self, pixels: Tensor) -> Tensor:
        """Return the patch embeddings [batch, patches, hidden_size] of uint8 `pixels` [batch, size, size, 3]."""
        patch_size = self.config.patch
        side = pixels.shape[1] // patch_size
        patches = pixels.to(self.patches.dtype).reshape(-1, side, patch_size, side, patch_size * 3).transpose(2, 3)
        return patches.reshape(-1, side * side, patch_size * patch_size * 3) @ self.patches

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        x = self.input_norm(F.pad(self.embed_patches(pixels), (0, 0, 1, 0)) + self.positions)
        if self.config.projection:
            return {"vector": F.normalize(self.projection(self.stack(x)[0][:, 0]), dim=-1)}
        cls_state, grid = self.encode_tokens(x)
        return {"summary": torch.cat([cls_state, grid.mean(1)], dim=1), "grid": grid}


class AttentionPooling(nn.Module):
    """SigLIP's pooling head: one learned query attends to all patches, followed by a residual feed-forward block."""

    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[config.activation]
        self.probe = nn.Parameter(torch.zeros(1, 1, config.width))
        self.attention, self.norm = Attention(config), build_norm(config)
        self.up, self.down = nn.Linear(config.width, config.hidden), nn.Linear(config.hidden, config.width)

    def forward(self, states: Tensor, bias: Tensor | None = None) -> Tensor:
        query = self.probe.expand(states.shape[0], -1, -1)
        x, _ = self.attention(query, bias, self.attention.project_key_values(states))
        return (x + self.down(self.activation(self.up(self.norm(x)))))[:, 0]


class SiglipImageTower(VisionTransformerTower):
    """Returns the L2-normalized `embedding` of an image in SigLIP's own image-text space."""

    def __init__(self, config: TowerConfig, output: str = "vector") -> None:
        super().__init__(config, output)
        self.head = AttentionPooling(config.stack)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        states, _ = self.stack(self.embed_patches(pixels) + self.positions)
        return {"embedding": F.normalize(self.head(states).float(), dim=-1)}


class SiglipTextTower(TextTower):
    """Returns the L2-normalized sentence `vector` in SigLIP's own image-text space.

    SigLIP attends to its padding and pools the last position, so every input is padded to `config.positions`.
    """

    def __init__(self, config: TowerConfig, output: str = "vector") -> None:
        super().__init__(config, output)
        self.projection = nn.Linear(config.stack.width, config.projection)

    def forward(self, ids: Tensor, mask: Tensor) -> dict[str, Tensor]:
        padded_ids = F.pad(ids * mask, (0, self.config.positions))[:, : self.config.positions]
        states, _ = self.stack(self.words(padded_ids) + self.positions)
        return {"vector": F.normalize(self.projection(states[:, -1]).float(), dim=-1)}


class ResNetTower(TowerModule):
    """Returns a ResNet's feature map as a row-major `grid` [batch, cells, channels], outside the shared space."""

    def __init__(self, config: TowerConfig, output: str = "vector") -> None:
        super().__init__(config, output)
        self.resnet = ResNet(config.blocks)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        return {"grid": self.resnet(pixels).flatten(1, 2)}


class Bridge(nn.Module):
    """An MLP from an image tower's pooled output to an L2-normalized embedding near those of the image's captions.

    The sizes `inputs`, `hidden` and `outputs` are named after their keys in `config.json`.
    """

    axis: Tensor  # mean direction of the caption embeddings

    def __init__(self, inputs: int, hidden: int, outputs: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(inputs), nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)
        self.dropout = nn.Dropout(dropout)
        self.register_buffer("axis", torch.zeros(outputs))

    def forward(self, summary: Tensor) -> dict[str, Tensor]:
        offset = self.down(self.dropout(F.gelu(self.up(self.dropout(self.norm(summary))))))
        return {"vector": F.normalize(self.axis + 0.5 * remove_mean_direction(offset.float(), self.axis), dim=-1)}


def load_tensors(network: nn.Module, tensors: Tensors) -> None:
    """Assign every state dict entry of `network` from `tensors`. Extra tensors are ignored; missing ones raise."""
    network.load_state_dict({name: torch.from_numpy(tensors[name]) for name in network.state_dict()}, assign=True)


TOWER_CLASSES: dict[str, type[TowerModule]] = {  # by `TowerConfig.model_type`
    "text_transformer": TextTower,
    "bilstm": BiLSTMTower,
    "vit": VisionTransformerTower,
    "resnet": ResNetTower,
    "siglip_image": SiglipImageTower,
    "siglip_text": SiglipTextTower,
}


def build_tower(
    config: TowerConfig, tensors: Tensors, layer_count: int | None = None, output: str = "vector"
) -> TowerModule:
    """Build a tower in eval mode from `tensors`, truncated to its first `layer_count` layers if that is set."""
    if layer_count:
        config = replace(config, stack=replace(config.stack, layers=min(layer_count, config.stack.layers)))
    with torch.device("meta"):
        tower = TOWER_CLASSES[config.model_type](config, output)
    load_tensors(tower, tensors)
    return tower.eval()


def load_tower(tower: Tower, model_directory: Path | None = None) -> TowerModule:
    """Load the int8 copy of `tower` bundled in `model_directory`, or else its full-precision pretrained weights."""
    if model_directory and (directory := model_directory / "towers" / tower.key).is_dir():
        config, tensors = read_tower_config(directory), dequantize_weights(read_weights(directory / WEIGHTS_FILE))
    else:
        config, tensors, _ = read_pretrained_tower(tower.repository)
    return build_tower(config, tensors, tower.layers, tower.output)
