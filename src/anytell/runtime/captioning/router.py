"""Selects the captioner for a language and an image encoder, and translates English captions where none writes it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anytell.errors import InputError, UsageError
from anytell.runtime.captioner import Captioner
from anytell.runtime.captioning.lexicon_captioner import LexiconCaptioner
from anytell.runtime.captioning.siglip import SiglipImageEncoder
from anytell.runtime.image_encoder import ImageFeatures
from anytell.runtime.results import Result
from anytell.runtime.text_encoder import l2_normalize


def convert_embeddings(
    vectors: np.ndarray, siglip_encoders: Sequence[SiglipImageEncoder], captioners: Sequence[Captioner]
) -> list[ImageFeatures]:
    """Return the features of stored embeddings. Their size tells SigLIP's space from the shared one."""
    encoder_by_size = {encoder.embedding_size: encoder for encoder in reversed(siglip_encoders)}
    shared_sizes = {x.component.network_config.inputs.get("vector", 0) for x in captioners} - {0}
    if not (sizes := sorted(shared_sizes | encoder_by_size.keys())):
        raise UsageError("the model's captioner requires images, not vectors")
    vectors = np.atleast_2d(vectors)
    if vectors.ndim != 2 or vectors.shape[1] not in sizes or vectors.dtype.kind not in "fiu":
        shapes = " or ".join(f"(n, {size})" for size in sizes)
        raise InputError(
            f"vectors must be a numeric array of shape {shapes}, got {vectors.dtype} of shape {vectors.shape}"
        )
    if not np.isfinite(vectors).all():
        raise InputError(f"row {np.isfinite(vectors).all(1).argmin()} of vectors is not finite")
    vectors = l2_normalize(vectors.astype(np.float64)).astype(np.float32)
    if encoder := encoder_by_size.get(vectors.shape[1]):
        return [encoder.build_features({"embedding": x}, is_video=False, is_blank=not x.any()) for x in vectors]
    return [ImageFeatures(vector, is_blank=not vector.any()) for vector in vectors]


def select_captioner[C: Captioner | LexiconCaptioner](
    captioners: Sequence[C],
    images: Sequence[ImageFeatures],
    lang: str,
    translation_languages: Sequence[str],
) -> C:
    """Return the first captioner that accepts `images` and writes `lang`, itself or through translation."""
    for captioner in captioners:
        is_translated = isinstance(captioner, LexiconCaptioner) and lang in translation_languages
        if (lang in captioner.languages or is_translated) and all(map(captioner.accepts_features, images)):
            return captioner
    raise UsageError(f"the model's {lang} captioner requires images encoded by the image tower it was trained with")


def translate_captions(captions: Sequence[Result], lang: str, translate: Callable[..., list[Result]]) -> list[Result]:
    """Translate English `captions` into `lang` with `Model.translate`. The confidence stays that of the caption."""
    if lang == "en":
        return list(captions)
    texts = list(dict.fromkeys(text for caption in captions for text in (caption.text, *caption.alternatives)))
    translations: dict[str, Any] = dict(zip(texts, translate(texts, lang, source="en") if texts else [], strict=True))
    return [
        replace(
            caption,
            text=translations[caption.text].text,
            lang=lang,
            alternatives=tuple(translations[text].text for text in caption.alternatives),
        )
        for caption in captions
    ]
