"""Converting source sentences to a translator's encoder inputs, with a frozen tower or a source vocabulary."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor

from anytell.runtime.model_directory.components import ModelComponent
from anytell.runtime.vocabulary.tokenization import encode_sources, pad_sequences, read_tokenizer
from anytell.training.data.masking import Masker
from anytell.training.feature_cache import FrozenTower, pad_features
from anytell.training.seq2seq.model import InputBuilder

type TokenSequences = list[list[int]]


class SourceEncoder(Protocol):
    input_sizes: dict[str, int]  # feature size or vocabulary size of each encoder input

    def tokenize(self, texts: Sequence[str]) -> TokenSequences: ...

    def make_input_builder(self, texts: Sequence[str], sequences: TokenSequences) -> InputBuilder:
        """Precompute the features of a fixed dataset, and return a function that builds batches from them."""

    def encode_batch(self, sequences: TokenSequences) -> dict[str, Tensor]:
        """Return the encoder inputs for sequences that are generated during training, without caching."""

    def save(self, directory: Path) -> dict[str, Any]:
        """Write the files that inference needs to `directory`, and return the config.json entries."""


def _build_token_inputs(sequences: TokenSequences) -> dict[str, Tensor]:
    token_ids, mask = pad_sequences(sequences)
    return {"ids": torch.from_numpy(token_ids), "mask": torch.from_numpy(mask)}


class VocabularySourceEncoder:
    """Provides token IDs, for a translator that trains its source embeddings."""

    def __init__(self, vocabulary: Tokenizer) -> None:
        self.vocabulary = vocabulary
        self.input_sizes = {"ids": vocabulary.get_vocab_size()}

    def tokenize(self, texts: Sequence[str]) -> TokenSequences:
        return encode_sources(self.vocabulary, texts)

    def make_input_builder(self, texts: Sequence[str], sequences: TokenSequences) -> InputBuilder:
        return lambda indices, _rng: _build_token_inputs([sequences[index] for index in indices])

    def encode_batch(self, sequences: TokenSequences) -> dict[str, Tensor]:
        return _build_token_inputs(sequences)

    def save(self, directory: Path) -> dict[str, Any]:
        self.vocabulary.save(str(directory / "vocabulary.source.json"), pretty=False)
        return {}


class TowerSourceEncoder:
    """Provides the token states of a frozen tower.

    `noise` is the standard deviation of Gaussian noise added to the L2-normalized states. `masking` is applied to the
    tower's input tokens, as in `FrozenTower.encode_texts`.
    """

    def __init__(self, tower: FrozenTower, *, noise: float = 0, masking: float | Masker = 0) -> None:
        self.tower = tower
        self.noise = noise
        self.masking = masking
        hidden_size = tower.config.stack.width
        if tower.tower.output == "aligned":
            self.input_sizes = {"states": tower.config.projection or hidden_size}
        else:
            self.input_sizes = {"states": hidden_size, "words": hidden_size}

    def tokenize(self, texts: Sequence[str]) -> TokenSequences:
        return self.tower.tokenize(texts)

    def _build_inputs(self, sequences: TokenSequences, states: Tensor) -> dict[str, Tensor]:
        inputs = _build_token_inputs(sequences) | {"states": states}
        if self.noise:
            inputs["states"] = F.normalize(states, dim=-1) + self.noise * torch.randn_like(states)
        if "words" in self.input_sizes:
            inputs["words"] = self.tower.embed_tokens(inputs["ids"])
        return inputs

    def make_input_builder(self, texts: Sequence[str], sequences: TokenSequences) -> InputBuilder:
        features = self.tower.encode_texts(texts, self.masking)

        def build_inputs(indices: np.ndarray, _rng: np.random.Generator) -> dict[str, Tensor]:
            return self._build_inputs([sequences[index] for index in indices], features[indices])

        return build_inputs

    def encode_batch(self, sequences: TokenSequences) -> dict[str, Tensor]:
        return self._build_inputs(sequences, pad_features(self.tower.encode_token_ids(sequences)))

    def save(self, directory: Path) -> dict[str, Any]:
        return {"tower": self.tower.save(directory)}


def load_source_encoder(
    component: ModelComponent, device: torch.device, masking: float | Masker = 0
) -> tuple[SourceEncoder, FrozenTower | None]:
    """Return the source encoder of a trained translator, and its tower if it has one."""
    if not component.tower:
        return VocabularySourceEncoder(read_tokenizer(component.directory / "vocabulary.source.json")), None
    tower = FrozenTower(component.tower, device, component.root)
    return TowerSourceEncoder(tower, masking=masking), tower
