"""Perplexity and bits per character of a causal language model."""

import math
from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np

from anytell.runtime.model_directory.component_config import LanguageModelConfig
from anytell.runtime.text_encoder import TextEncoder
from anytell.runtime.vocabulary.tokenization import encode_sources, get_unk_id, pad_sequences

SCORE_GRAPH_FILE = "score.onnx"
UNK_PENALTY_BITS = math.log2(0x110000)  # cost of encoding the Unicode code point that an unknown token replaces
TEXT_CHUNK_SIZE = 4096  # maximum number of tokenized texts in memory at once


def split_into_windows(ids: list[int], window_size: int) -> list[list[int]]:
    """Split `ids` into windows that overlap by one token, so each token after the first is a target exactly once."""
    return [ids[start : start + window_size + 1] for start in range(0, len(ids) - 1, window_size)]


class LanguageModelScorer(TextEncoder):
    """Runs a model of the `xlm` recipe. It embeds text and, if `config.is_causal` is true, scores it."""

    config: LanguageModelConfig

    @property
    def languages(self) -> list[str]:
        return self.config.languages

    def compute_bits(self, texts: Sequence[str], lang: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the negative log2-likelihood and the token count of each text, both including the EOS token."""
        language_id = self.languages.index(lang) + 1 if self.config.has_language_embeddings else 0
        graph, tokenizer = self.get_graph("score"), self.get_source_tokenizer()
        unk_id = get_unk_id(tokenizer)

        def score_batch(batch: list[list[int]]) -> np.ndarray:
            ids, mask = pad_sequences(batch)
            input_ids, target_ids = np.ascontiguousarray(ids[:, :-1]), np.ascontiguousarray(ids[:, 1:])
            outputs = graph(ids=input_ids, asked=target_ids, voice=np.full(len(batch), language_id))
            token_bits = UNK_PENALTY_BITS * (target_ids == unk_id) - outputs["scores"].astype(float) / math.log(2)
            return (token_bits * mask[:, 1:]).sum(1)

        sequences = encode_sources(tokenizer, texts)
        windows_by_text = [split_into_windows(ids, self.config.max_tokens) for ids in sequences]
        windows = [window for text_windows in windows_by_text for window in text_windows]
        lengths = [len(window) for window in windows]
        window_bits = self.run_batched(score_batch, windows, lengths, batch_tokens=512)
        text_offsets = np.cumsum([0, *map(len, windows_by_text[:-1])])
        return np.add.reduceat(window_bits, text_offsets), np.array([len(ids) - 1 for ids in sequences])

    def compute_bits_per_character(self, texts: Sequence[str], lang: str) -> np.ndarray:
        """Return the bits per character of each text, counting EOS as one character."""
        return self.compute_bits(texts, lang)[0] / [len(text) + 1 for text in texts]

    def compute_perplexity(self, texts: Sequence[str], lang: str) -> dict[str, Any]:
        """Return corpus perplexity and bits per character.

        Perplexity is per subword piece, so only bits per character is comparable across vocabularies.
        """
        chunks = batched(texts, TEXT_CHUNK_SIZE, strict=False)
        chunk_totals = [np.sum(self.compute_bits(chunk, lang), axis=1) for chunk in chunks]
        total_bits, token_count = np.sum(chunk_totals, axis=0).tolist()
        return {
            "lang": lang,
            "sentences": len(texts),
            "pieces": round(token_count),
            "perplexity": 2 ** (total_bits / token_count),
            "bits/character": total_bits / sum(len(text) + 1 for text in texts),
        }
