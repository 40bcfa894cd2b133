"""The parts of `Model` that the pipelines and the server depend on. The tests' fake models implement them too."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from anytell.inputs.media import ImageProcessorConfig
from anytell.runtime.image_encoder import ImageFeatures
from anytell.runtime.results import Result
from anytell.runtime.vision_language.generator import VisionLanguageGenerator


class DecodedMedia(NamedTuple):
    source: Any  # a MediaSource, for a model that decodes it again at another size
    frames: np.ndarray  # from `read_media`


@runtime_checkable
class MediaModel(Protocol):
    """A model that encodes and captions decoded images and videos."""

    threads: int

    @property
    def fingerprint(self) -> str:
        """A cache key that changes when the model's files change."""

    def get_image_processor_config(self, vision: str | None = None) -> ImageProcessorConfig:
        """Return the resize and crop settings of the image tower."""

    def encode_images(self, media: Sequence[np.ndarray], *, vision: str | None = None) -> list[ImageFeatures]:
        """Run the image tower on arrays from `read_media`."""

    def describe(self, sights: Sequence[ImageFeatures], to: str = "en", **search: Any) -> list[Result]:
        """Return one caption in the language `to` for each of `sights`."""

    def describe_in_languages(
        self, sights: Sequence[ImageFeatures], languages: Sequence[str], **search: Any
    ) -> list[list[Result]]:
        """Return the result of `describe` for each of `languages`."""

    @property
    def captions_by_prompt(self) -> bool:
        """Whether the vision-language model takes precedence over the captioners for short captions."""

    def get_vision_language_generator(self) -> VisionLanguageGenerator:
        """Return the model that writes long descriptions and answers questions, fetching it if necessary."""

    def generate_tags(self, sights: Sequence[ImageFeatures], **options: Any) -> list[Result]:
        """Return comma-separated English tags for each of `sights`."""

    def translate(
        self,
        texts: str | Iterable[str],
        to: str,
        *,
        source: str | None = None,
        glossary: Mapping[str, str] | None = None,
        alternatives: int = 0,
        **search: Any,
    ) -> list[Result]:
        """Return one translation per text."""
