"""A masked language model over a caption and the grid features of its image."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anytell.errors import ModelError
from anytell.inputs.files import read_text
from anytell.network.seq2seq import SUPPRESSED_LOGIT, ImageSourceEmbedding, LMHead
from anytell.network.towers import load_tensors
from anytell.network.transformer import TransformerStack, build_padding_bias, build_sinusoidal_positions
from anytell.runtime.model_directory.config import Seq2SeqConfig, StackConfig
from anytell.runtime.model_directory.weights import WEIGHTS_FILE, dequantize_weights, read_weights
from anytell.runtime.vocabulary.tokenization import MASK_ID, SPECIAL_TOKENS, UNK_ID, pad_sequences

MAX_CAPTION_WORDS = 64  # longer captions are truncated
PROMPT = ("a", "photo", "of", "a", SPECIAL_TOKENS[MASK_ID], ".")
VOCABULARY_FILE = "vocabulary.json"


class MaskedVisionModel(nn.Module):
    """A single-stream vision-language encoder.

    Tokens are whole words, so each masked word is one prediction. `vocabulary` must start with `SPECIAL_TOKENS`.
    """

    def __init__(self, config: StackConfig, grid_feature_size: int, vocabulary: Sequence[str]) -> None:
        super().__init__()
        self.config, self.grid_feature_size, self.vocabulary = config, grid_feature_size, list(vocabulary)
        self._word_to_id = {word: index for index, word in enumerate(vocabulary)}
        input_sizes = {"grid": grid_feature_size}
        self.source = ImageSourceEmbedding(
            Seq2SeqConfig(inputs=input_sizes, encoder=config, decoder=config, vocabularies={}, voices=[])
        )
        self.words = LMHead(len(vocabulary), len(vocabulary), config.width)
        self.stack = TransformerStack(config)
        self.positions = nn.Parameter(build_sinusoidal_positions(MAX_CAPTION_WORDS, config.width))
        self.words.bias.data[: len(SPECIAL_TOKENS)] = SUPPRESSED_LOGIT
        nn.init.constant_(self.stack.get_parameter("norm.weight"), 0.5)

    def encode_words(self, words: Sequence[str]) -> list[int]:
        """Return the token ids of the first `MAX_CAPTION_WORDS` words."""
        return [self._word_to_id.get(word, UNK_ID) for word in words[:MAX_CAPTION_WORDS]]

    def forward(
        self, token_ids: Sequence[Sequence[int]], grid: Tensor | None = None, image_mask: Tensor | None = None
    ) -> Tensor:
        """Return the hidden states of the words [batch, length, hidden_size], with zeros on padding.

        Rows where `image_mask` [batch] is false do not attend to `grid`.
        """
        ids, text_mask = (torch.from_numpy(array).to(self.positions.device) for array in pad_sequences(token_ids))
        x = self.words.pieces(ids) * self.config.width**0.5 + self.positions[: ids.shape[1]]
        attention_mask = text_mask
        if grid is not None:
            grid_embeddings = self.source({"grid": grid.to(x.device)})
            image_mask = text_mask.new_ones(len(ids)) if image_mask is None else image_mask.to(x.device)
            x = torch.cat([x, grid_embeddings], dim=1)
            attention_mask = torch.cat([text_mask, image_mask[:, None].expand(grid_embeddings.shape[:2])], dim=1)
        states, _ = self.stack(x, build_padding_bias(attention_mask))
        return states[:, : ids.shape[1]] * text_mask[..., None]

    def encode_prompt(self, grid: Tensor, *, use_image: bool = True) -> Tensor:
        """Return, for each image, the hidden state at the mask token of `PROMPT`."""
        states = self([self.encode_words(PROMPT)] * len(grid), grid if use_image else None)
        return states[:, PROMPT.index(SPECIAL_TOKENS[MASK_ID])]

    def embed_images(self, grid: Tensor) -> Tensor:
        return F.normalize(self.encode_prompt(grid).float(), dim=1)

    def embed_captions(self, token_ids: Sequence[Sequence[int]]) -> Tensor:
        return F.normalize(self(token_ids).float().sum(1), dim=1)

    def export_metadata(self, directory: Path) -> dict[str, Any]:
        """Write the vocabulary to `directory`, and return the config that `from_directory` requires."""
        (directory / VOCABULARY_FILE).write_text(json.dumps(self.vocabulary))
        return {"stack": asdict(self.config), "cell_width": self.grid_feature_size}

    @classmethod
    def from_directory(cls, directory: Path, config: dict[str, Any]) -> Self:
        try:
            vocabulary = json.loads(read_text(directory / VOCABULARY_FILE))
            network = cls(StackConfig(**config["stack"]), config["cell_width"], vocabulary)
            load_tensors(network, dequantize_weights(read_weights(directory / WEIGHTS_FILE)))
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise ModelError(
                f"model directory {directory} is corrupt ({str(error).splitlines()[0]}); copy or train the model again"
            ) from error
        return network.eval()
