"""The encoder-decoder Transformer of every captioner and translator.

Stored tensor names: `words` holds the LM heads, `voices` the embeddings of the target tags (language and style), and
`spaces` the memory projections.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anytell.convert.mozilla.architectures import build_marian_positions
from anytell.convert.templates import SUPPRESSED_LOGIT, VOCABULARY_BLOCK_SIZE
from anytell.network.modality_gap import MemoryProjection
from anytell.network.transformer import (
    Embedding,
    TransformerStack,
    build_causal_bias,
    build_padding_bias,
    build_sinusoidal_positions,
)
from anytell.runtime.model_directory.config import Seq2SeqConfig

MAX_GRID_CELLS = 64


def get_language_module(modules: nn.ModuleDict, name: str) -> nn.Module:
    """Return the module stored under a key such as "@de". The ONNX graph, shared by all languages, calls it "@"."""
    return modules[f"@{name}"]


def _build_position_embeddings(config: Seq2SeqConfig, hidden_size: int) -> nn.Parameter:
    if config.marian_inputs:
        return nn.Parameter(torch.tensor(build_marian_positions(config.positions, hidden_size)), requires_grad=False)
    return nn.Parameter(0.5 * build_sinusoidal_positions(config.positions, hidden_size))


class LMHead(nn.Module):
    """An output layer tied to its input embeddings. The bias also suppresses padding rows and special tokens."""

    def __init__(self, vocabulary_size: int, padded_size: int, hidden_size: int) -> None:
        super().__init__()
        self.pieces = Embedding(padded_size, hidden_size)
        self.bias = nn.Parameter(torch.where(torch.arange(padded_size) < vocabulary_size, 0.0, SUPPRESSED_LOGIT))

    def forward(self, states: Tensor) -> Tensor:
        return self.pieces.compute_logits(states, self.bias)


class ImageSourceEmbedding(nn.Module):
    """Projects an image embedding to prefix tokens, and appends the projected grid features. Each is optional."""

    def __init__(self, config: Seq2SeqConfig) -> None:
        super().__init__()
        self.hidden_size = hidden_size = config.encoder.width
        input_sizes = config.inputs
        self.slots = nn.Linear(input_sizes["vector"], config.slots * hidden_size) if "vector" in input_sizes else None
        self.cells = nn.Linear(input_sizes["grid"], hidden_size) if "grid" in input_sizes else None
        if self.cells:
            self.positions = nn.Parameter(0.02 * torch.randn(MAX_GRID_CELLS, hidden_size))

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        sequences = []
        if self.slots:
            sequences.append(self.slots(inputs["vector"]).unflatten(1, (-1, self.hidden_size)))
        if self.cells:
            grid = inputs["grid"]
            sequences.append(self.cells(F.layer_norm(grid, grid.shape[2:])) + self.positions[: grid.shape[1]])
        return torch.cat(sequences, dim=1).float()


class TextSourceEmbedding(nn.Module):
    """Embeds token ids, or projects a tower's hidden states and input embeddings, and adds position embeddings."""

    def __init__(self, config: Seq2SeqConfig) -> None:
        super().__init__()
        self.hidden_size = hidden_size = config.encoder.width
        self.readers = nn.ModuleDict(
            {
                name: Embedding(size, hidden_size) if name == "ids" else nn.Linear(size, hidden_size)
                for name, size in config.inputs.items()
            }
        )
        self.positions = _build_position_embeddings(config, hidden_size) if config.ordered_source else None

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        x: Any = 0 if self.positions is None else self.positions[: inputs["mask"].shape[1]]
        for name, module in self.readers.items():
            features = inputs[name]
            if name == "ids":
                x = x + module(features) * self.hidden_size**0.5
            else:
                x = x + module(F.layer_norm(features, features.shape[2:]))
        return x.float()


class Seq2SeqModel(nn.Module):
    """An encoder-decoder Transformer with text or image input, and one LM head for each output vocabulary."""

    def __init__(self, config: Seq2SeqConfig) -> None:
        super().__init__()
        self.config = config
        hidden_size, tag_count = config.decoder.width, len(config.voices)
        self.has_image_input = bool(config.inputs.keys() & {"vector", "grid"})
        self.source = ImageSourceEmbedding(config) if self.has_image_input else TextSourceEmbedding(config)
        self.encoder = TransformerStack(config.encoder)
        self.decoder = TransformerStack(config.decoder, cross_attention=True)
        if config.decoder.pre_norm:
            # With norm.weight at 1.0, tied embeddings would initially give the input token a dominant logit.
            nn.init.constant_(self.decoder.get_parameter("norm.weight"), 0.5)
        padded_size = math.ceil(max(config.vocabularies.values()) / VOCABULARY_BLOCK_SIZE) * VOCABULARY_BLOCK_SIZE
        self.words = nn.ModuleDict(
            {f"@{name}": LMHead(size, padded_size, hidden_size) for name, size in config.vocabularies.items()}
        )
        self.spaces = nn.ModuleDict(
            {
                f"@{name}": MemoryProjection(config.examples, config.inputs["vector"], tag_count)
                for name in config.spaces
            }
        )
        self.voices = nn.Parameter(torch.randn(tag_count, hidden_size) * 0.5, requires_grad=config.voice_at != "none")
        self.positions = _build_position_embeddings(config, hidden_size)

    def get_lm_head(self, lang: str) -> LMHead:
        lm_head = get_language_module(self.words, self.config.get_vocabulary_name(lang))
        assert isinstance(lm_head, LMHead)
        return lm_head

    def encode(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor | None]:
        """Return the encoder output [batch, length, hidden_size] and its padding bias, which is None for images."""
        x = self.source(inputs)
        if self.has_image_input:
            return self.encoder(x)[0], None
        bias, positions = build_padding_bias(inputs["mask"]), torch.arange(x.shape[1], device=x.device)
        return self.encoder(x, self.encoder.add_relative_position_bias(bias, positions, positions))[0], bias

    def build_decoder_input(self, embeddings: Tensor, target_tag_ids: Tensor, positions: Tensor) -> Tensor:
        """Scale `embeddings` [batch, length, hidden_size], and add those of `positions` [length] and tags [batch]."""
        if self.config.marian_inputs:
            embeddings = embeddings * (positions > 0)[:, None]
        offsets = F.embedding(positions, self.positions)
        if self.config.voice_at != "none":
            tag_embeddings = F.embedding(target_tag_ids, self.voices)[:, None]
            if self.config.voice_at == "start":
                tag_embeddings = tag_embeddings * (positions == 0)[:, None]
            offsets = offsets + tag_embeddings
        return embeddings * self.config.decoder.width**0.5 + offsets

    def forward(self, inputs: Mapping[str, Tensor], embeddings: Tensor, target_tag_ids: Tensor) -> Tensor:
        return self.decode(*self.encode(inputs), embeddings, target_tag_ids)

    def decode(self, memory: Tensor, memory_bias: Tensor | None, embeddings: Tensor, target_tag_ids: Tensor) -> Tensor:
        """Return the decoder's hidden states for complete target sequences (teacher forcing)."""
        positions = torch.arange(embeddings.shape[1], device=embeddings.device)
        causal_bias = self.decoder.add_relative_position_bias(build_causal_bias(positions), positions, positions)
        x = self.build_decoder_input(embeddings, target_tag_ids, positions)
        return self.decoder(x, causal_bias, self.decoder.project_key_values(memory), memory_bias)[0]
