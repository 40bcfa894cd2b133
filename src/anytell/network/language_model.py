"""A text tower with an LM head, for masked and causal language modeling."""

import re
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anytell.network.towers import TransformerTower, load_tensors
from anytell.network.transformer import ACTIVATIONS, Embedding, build_causal_bias, build_norm, build_padding_bias
from anytell.runtime.model_directory.config import TowerConfig
from anytell.runtime.model_directory.tower_cache import read_tower_config
from anytell.runtime.model_directory.weights import WEIGHTS_FILE, Tensors, dequantize_weights, read_weights

_DENSE_PATTERN = r"(vocab_transform|cls\.predictions\.transform\.dense|lm_head\.dense)"
_NORM_PATTERN = r"(vocab_layer_norm|cls\.predictions\.transform\.LayerNorm|lm_head\.layer_norm)"
# Maps each LM head tensor to a pattern for its name in DistilBERT, BERT and XLM-R checkpoints.
LM_HEAD_NAME_PATTERNS = {
    "head.weight": rf"{_DENSE_PATTERN}\.weight",
    "head.bias": rf"{_DENSE_PATTERN}\.bias",
    "head_norm.weight": rf"{_NORM_PATTERN}\.(weight|gamma)",
    "head_norm.bias": rf"{_NORM_PATTERN}\.(bias|beta)",
    "prior": r"(vocab_projector|cls\.predictions|lm_head)\.bias",
}


class LanguageModel(TransformerTower):
    """An XLM-style language model. `voices` holds the language embeddings, and `prior` the output bias.

    Language id 0 has a zero embedding, so the state dict also loads into a `TextTower`, which has no such input.
    """

    def __init__(self, config: TowerConfig, language_count: int) -> None:
        super().__init__(config, "scores")
        hidden_size = config.stack.width
        self.words = Embedding(config.words, hidden_size)
        self.voices = nn.Parameter(torch.zeros(1 + language_count, hidden_size))
        self.prior = nn.Parameter(torch.zeros(config.words))
        if self.has_bert_layout:
            self.head, self.head_norm = nn.Linear(hidden_size, hidden_size), build_norm(config.stack)

    @property
    def has_bert_layout(self) -> bool:
        """True for a pretrained BERT-style model. A model trained from scratch has a `Seq2SeqModel` stack's layout."""
        return self.config.lm_head == "bert"

    def _compute_states(self, ids: Tensor, language_ids: Tensor, positions: Tensor, bias: Tensor) -> Tensor:
        x = self.words(ids) + F.embedding(positions, self.positions)
        x = x + F.embedding(language_ids, self.voices, padding_idx=0)
        return self.stack(self.input_norm(x), bias)[0]

    def encode_bidirectional(self, ids: Tensor, language_ids: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
        """Return hidden states [batch, length, hidden_size]. All arguments are [batch, length]."""
        return self._compute_states(ids, language_ids, positions, build_padding_bias(mask))

    def encode_causal(self, ids: Tensor, language_ids: Tensor) -> Tensor:
        """Return hidden states [batch, length, hidden_size] under a causal mask. `language_ids` is [batch]."""
        positions = torch.arange(ids.shape[1], device=ids.device)
        return self._compute_states(ids, language_ids[:, None], positions, build_causal_bias(positions))

    def compute_logits(self, states: Tensor) -> Tensor:
        if not self.has_bert_layout:  # scale down, because the tied embeddings have unit variance
            return self.words.compute_logits(states * self.config.stack.width**-0.5, self.prior)
        activation = ACTIVATIONS[self.config.stack.activation]
        return self.words.compute_logits(self.head_norm(activation(self.head(states))), self.prior)

    def forward(self, ids: Tensor, asked: Tensor, voice: Tensor) -> dict[str, Tensor]:
        """Return the log-probability of each next token. The graph inputs are input, target and language ids."""
        log_probs = self.compute_logits(self.encode_causal(ids, voice)).float().log_softmax(-1)
        return {"scores": log_probs.gather(2, asked[..., None])[..., 0]}


def build_language_model(config: TowerConfig, tensors: Tensors) -> LanguageModel:
    with torch.device("meta"):
        network = LanguageModel(config, len(tensors["voices"]) - 1)
    load_tensors(network, tensors)
    return network.eval()


def read_language_model(tower_directory: Path) -> tuple[TowerConfig, Tensors]:
    return read_tower_config(tower_directory), dequantize_weights(read_weights(tower_directory / WEIGHTS_FILE))


def read_pretrained_lm_head(checkpoint_directory: Path, config: TowerConfig) -> Tensors:
    """Return the LM head tensors of a pretrained masked language model; empty if the checkpoint has none."""
    tensors = {
        target_name: tensor.astype(np.float32)
        for source_name, tensor in read_weights(checkpoint_directory / WEIGHTS_FILE).items()
        for target_name, pattern in LM_HEAD_NAME_PATTERNS.items()
        if re.fullmatch(pattern, source_name)
    }
    if "prior" in tensors:  # extend the output bias to the marker tokens that were added to the vocabulary
        tensors["prior"] = np.pad(tensors["prior"], (0, config.words - len(tensors["prior"])), "minimum")
    return tensors
