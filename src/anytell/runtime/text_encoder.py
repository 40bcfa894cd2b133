"""Text embeddings in the shared image-text space, and zero-shot classification."""

from collections.abc import Sequence

import numpy as np

from anytell.runtime.execution.engine import Engine
from anytell.runtime.model_directory.component_config import TextEncoderConfig
from anytell.runtime.results import Label
from anytell.runtime.vocabulary.tokenization import encode_sources, pad_sequences

WINDOW_TOKENS = 128  # the maximum sequence length that the text tower was trained on
LOGIT_SCALE = 15  # multiplies cosine similarities to give label logits
GENERIC_SENTENCES = (
    "Something.",
    "A photo of something.",
    "This is a thing.",
    "Somebody does something.",
    "There it is.",
    "It was so.",
)


def l2_normalize(vectors: np.ndarray) -> np.ndarray:
    """Scale `vectors` to unit length along the last axis. A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


class TextEncoder(Engine):
    config: TextEncoderConfig

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Return L2-normalized embeddings [texts, dim].

        A text longer than WINDOW_TOKENS is not truncated: its embedding is the length-weighted mean of its windows.
        """

        def embed_batch(batch: list[list[int]]) -> np.ndarray:
            token_ids, mask = pad_sequences(batch)
            return self.get_graph("tower")(ids=token_ids, mask=mask)["vector"]

        stride = WINDOW_TOKENS - 2  # each window repeats the CLS and SEP tokens
        windows_by_text = [
            [[cls_id, *token_ids[start : start + stride], sep_id] for start in range(0, len(token_ids) or 1, stride)]
            for cls_id, *token_ids, sep_id in encode_sources(self.get_source_tokenizer(), texts)
        ]
        windows = [window for text_windows in windows_by_text for window in text_windows]
        lengths = [len(window) for window in windows]
        embeddings = self.run_batched(embed_batch, windows, lengths, batch_tokens=512)
        weighted_embeddings = np.stack(embeddings) * np.array(lengths, np.float32)[:, None]
        text_offsets = np.cumsum([0, *map(len, windows_by_text[:-1])])
        return l2_normalize(np.add.reduceat(weighted_embeddings, text_offsets))

    def classify(self, vectors: np.ndarray, labels: Sequence[str]) -> list[Label]:
        """Return the label with the highest cosine similarity to each of `vectors`, with its softmax probability.

        The mean direction of GENERIC_SENTENCES is projected out first, because it favors the most generic label.
        """
        label_vectors = self.embed(labels) + self.embed([f"A photo of {label}." for label in labels])
        generic_embeddings = self.get_or_create("generic_embeddings", lambda: self.embed(GENERIC_SENTENCES))
        mean_direction = l2_normalize(generic_embeddings.mean(0))
        item_vectors, label_vectors = (
            l2_normalize(matrix - np.outer(matrix @ mean_direction, mean_direction))
            for matrix in (vectors, label_vectors)
        )
        exp_logits = np.exp(LOGIT_SCALE * np.einsum("id,jd->ij", item_vectors, label_vectors))
        return [Label(labels[row.argmax()], float(row.max() / row.sum())) for row in exp_logits]
