"""SigLIP 2's image and text encoders, whose own embedding space serves search, classification and the captioner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from anytell.inputs.language_detection import detect_likely_language
from anytell.runtime.captioning.lexicon import format_prompt
from anytell.runtime.execution.engine import Engine
from anytell.runtime.image_encoder import ImageEncoder, ImageFeatures
from anytell.runtime.model_directory.component_config import ComponentConfig, ImageEncoderConfig
from anytell.runtime.results import Label, Result
from anytell.runtime.text_encoder import l2_normalize
from anytell.runtime.vocabulary.tokenization import pad_sequences

LOGIT_SCALE = 112.7  # SigLIP 2's own
SIGLIP_EMBEDDING_SIZE = 768
WINDOW_TOKENS = 64
TRANSLATED_QUERY_LANGUAGES = ("zh",)  # on validation images, translation helps Chinese and harms German
MIN_SUBTYPE_FRACTION = 0.6  # of its kind's probability; below it, a bar chart is called a chart


@dataclass(frozen=True, kw_only=True)
class SiglipImageEncoderConfig(ImageEncoderConfig):
    # The kind and the caption of each row of the tensor "kinds.prompts". A caption that ends in " of" is a prefix.
    image_kinds: list[list[str]] = field(default_factory=list)


class SiglipImageEncoder(ImageEncoder):
    config: SiglipImageEncoderConfig

    @property
    def embedding_size(self) -> int:
        return self.config.bridge_sizes["inputs"]

    def build_features(self, outputs: dict[str, np.ndarray], *, is_video: bool, is_blank: bool) -> ImageFeatures:
        embedding = l2_normalize(outputs["embedding"])
        bridged_vector = self.get_graph("bridge")(summary=embedding[None])["vector"][0]
        kind, kind_label, kind_probability = self._detect_kind(embedding)
        return ImageFeatures(
            embedding,
            is_video=is_video,
            is_blank=is_blank,
            kind=kind,
            kind_label=kind_label,
            kind_probability=kind_probability,
            bridged_vector=bridged_vector,
        )

    @cached_property
    def _kinds(self) -> np.ndarray:
        return np.array([kind for kind, _ in self.config.image_kinds])

    def _detect_kind(self, embedding: np.ndarray) -> tuple[str, str, float]:
        """Classify the image's medium zero-shot. Return its kind, that kind's best caption, and their probability."""
        if not self.config.image_kinds:
            return "photo", "", 1.0
        weights = self.component.weights
        logits = LOGIT_SCALE * weights["kinds.prompts"] @ embedding + weights["kinds.bias"]
        probabilities = np.exp(logits - np.logaddexp.reduce(logits))
        best_row = int(logits.argmax())
        kind = self.config.image_kinds[best_row][0]
        rows = np.flatnonzero(self._kinds == kind)
        kind_probability = float(probabilities[rows].sum())
        row = best_row if probabilities[best_row] > MIN_SUBTYPE_FRACTION * kind_probability else rows[0]
        return kind, self.config.image_kinds[row][1], kind_probability


@dataclass(frozen=True, kw_only=True)
class SiglipTextEncoderConfig(ComponentConfig):
    vision: str  # the name of the image encoder that shares its space


class SiglipTextEncoder(Engine):
    config: SiglipTextEncoderConfig

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Return L2-normalized embeddings [texts, dim]. A long text gets the length-weighted mean of its windows."""

        def embed_batch(batch: list[list[int]]) -> np.ndarray:
            token_ids, mask = pad_sequences(batch)
            return self.get_graph("tower")(ids=token_ids, mask=mask)["vector"]

        windows: list[list[int]] = []
        stride, offsets = WINDOW_TOKENS - 1, []
        for *token_ids, eos_id in (x.ids for x in self.get_source_tokenizer().encode_batch_fast(list(texts))):
            offsets.append(len(windows))
            windows += [[*token_ids[start : start + stride], eos_id] for start in range(0, len(token_ids) or 1, stride)]
        embeddings = np.stack(self.run_batched(embed_batch, windows, [1] * len(windows), batch_tokens=4))
        return l2_normalize(np.add.reduceat(embeddings * np.float32([[len(x)] for x in windows]), offsets))

    def classify(self, vectors: np.ndarray, labels: Sequence[str]) -> list[Label]:
        """Return the label whose prompt is most similar to each image embedding, with its softmax probability."""
        # Callers pass the same labels with every batch of files, and each label costs a third of an image.
        embed_prompts = self.get_or_create("embed_prompts", lambda: lru_cache(maxsize=4)(self.embed))
        label_vectors = embed_prompts(tuple(format_prompt(label.strip() or "?") for label in labels))
        logits = LOGIT_SCALE * np.einsum("id,jd->ij", vectors, label_vectors)
        probabilities = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        return [Label(labels[row.argmax()], float(row.max())) for row in probabilities]


def translate_queries(
    texts: Sequence[str], source_languages: Sequence[str], translate: Callable[..., list[Result]]
) -> list[str]:
    """Return `texts`, with those in TRANSLATED_QUERY_LANGUAGES translated into English by `Model.translate`."""
    queries, languages = list(texts), [None if text.isascii() else detect_likely_language(text) for text in texts]
    for lang in set(TRANSLATED_QUERY_LANGUAGES).intersection(source_languages, languages):
        indices = [index for index, language in enumerate(languages) if language == lang]
        for index, result in zip(indices, translate([texts[i] for i in indices], "en", source=lang), strict=True):
            queries[index] = result.text
    return queries
