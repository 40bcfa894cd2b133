"""Caption generation from image features."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from anytell.inputs.text.normalization import format_sentence
from anytell.runtime.confidence import calibrate_confidence, compute_caption_features
from anytell.runtime.generation.beam_search import SearchOptions
from anytell.runtime.generation.decoder_state import DecoderState, start_decoding
from anytell.runtime.generation.logits_processors import build_presence_penalty
from anytell.runtime.generation.sequence_generator import SequenceGenerator
from anytell.runtime.image_encoder import ImageFeatures
from anytell.runtime.model_directory.component_config import CaptionerConfig
from anytell.runtime.results import Result

MAX_TOKENS = 40
NON_PHOTO_CAPTIONS = {  # by `ImageFeatures.kind` and language
    "noise": {
        "en": "A picture with nothing to see in it.",
        "de": "Ein Bild, auf dem nichts zu erkennen ist.",
        "fr": "Une image où l'on ne distingue rien.",
        "zh": "一张看不出内容的图片。",
    },
    "unknown": {
        "en": "A picture that was not recognised.",
        "de": "Ein Bild, das nicht erkannt wurde.",
        "fr": "Une image qui n'a pas été reconnue.",
        "zh": "一张未能识别的图片。",
    },
    "page": {"en": "A page of text.", "de": "Eine Seite mit Text.", "fr": "Une page de texte.", "zh": "一页文字。"},
    "chart": {"en": "A chart.", "de": "Ein Diagramm.", "fr": "Un graphique.", "zh": "一张图表。"},
}
SIMILAR_KINDS = {"diagram": "chart", "screenshot": "page", "slide": "page", "map": "unknown", "logo": "unknown"}


class Captioner(SequenceGenerator):
    config: CaptionerConfig

    def accepts_features(self, image: ImageFeatures) -> bool:
        """Return whether `image` has a grid of the expected size, if this captioner requires a grid."""
        expected_size = self.component.network_config.inputs.get("grid")
        return not expected_size or (image.grid is not None and image.grid.shape[1] == expected_size)

    def _select_projection(self, image: ImageFeatures, lang: str) -> str:
        """Return the name of the memory projection for `image`, or "" if the model has none.

        A video uses the projection onto video captions, if the model was trained on any.
        """
        projection_names = self.component.network_config.spaces
        if image.is_video and f"{lang}-clip" in projection_names:
            return f"{lang}-clip"
        return lang if lang in projection_names else ""

    def create_decoder_state(self, images: Sequence[ImageFeatures], lang: str) -> DecoderState:
        """Run the encoder on a batch of only images or only videos, and return the initial decoder state."""
        config = self.component.network_config
        projection_name = self._select_projection(images[0], lang)
        attributes = {"vector": "shared_vector", "grid": "grid"}
        inputs = {name: np.stack([getattr(image, attributes[name]) for image in images]) for name in config.inputs}
        encoder_outputs = self.get_graph("encode", lang, projection_name)(**inputs)
        return start_decoding(self.get_graph("step", lang), encoder_outputs, config, lang)

    def _caption_batch(self, lang: str, options: SearchOptions, images: list[ImageFeatures]) -> list[Result]:
        presence_penalty = build_presence_penalty(self.config.common_token_ids[lang])
        max_length = max(MAX_TOKENS, self.config.max_tokens)
        decoder_state = self.create_decoder_state(images, lang)
        results = self.generate_texts(
            decoder_state, lang, np.full(len(images), max_length), options, [presence_penalty]
        )
        return [self._postprocess_caption(result, image) for image, result in zip(images, results, strict=True)]

    def _postprocess_caption(self, result: Result, image: ImageFeatures) -> Result:
        if fixed_captions := NON_PHOTO_CAPTIONS.get(
            "noise" if image.is_blank else SIMILAR_KINDS.get(image.kind, image.kind)
        ):
            return Result(fixed_captions.get(result.lang, ""), result.lang, 0.0)
        result = replace(result, text=format_sentence(result.text, result.lang))
        return calibrate_confidence(self.component, result, compute_caption_features(result, image.photo_similarity))

    def generate_captions(self, images: Sequence[ImageFeatures], lang: str, options: SearchOptions) -> list[Result]:
        """Return one caption per image.

        To prevent hallucinated captions, an out-of-distribution image gets confidence 0 and its entry in
        NON_PHOTO_CAPTIONS, or an empty text if there is none for `lang`.
        """
        process_batch = partial(self._caption_batch, lang, options)
        results: dict[int, Result] = {}
        for is_video in (False, True):
            indices = [index for index, image in enumerate(images) if image.is_video == is_video]
            group = [images[index] for index in indices]
            captions = self.run_batched(process_batch, group, [1] * len(group), batch_tokens=48)
            results.update(zip(indices, captions, strict=True))
        return [results[index] for index in range(len(images))]
