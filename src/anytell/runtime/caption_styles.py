"""Caption styles: the choice of model for each kind of output, and its translation into the target languages."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from anytell.errors import InputError, LimitError, UsageError
from anytell.inputs.language_detection import detect_likely_language, detect_reliable_language
from anytell.inputs.languages import normalize_language
from anytell.inputs.media import DEFAULT_FRAME_COUNT, ImageProcessorConfig, read_media, validate_frame_count
from anytell.runtime.captioning.router import translate_captions
from anytell.runtime.execution.batching import map_batches
from anytell.runtime.generation.beam_search import SearchOptions
from anytell.runtime.image_encoder import ImageFeatures
from anytell.runtime.ocr.passages import add_quotes, read_main_passages, read_text
from anytell.runtime.ocr.recognition import TEXT_IMAGE_CONFIG
from anytell.runtime.protocols import DecodedMedia, MediaModel
from anytell.runtime.results import Result
from anytell.runtime.validation import list_languages, validate_search_options, validate_text, validate_texts
from anytell.runtime.vision_language.descriptions import MAX_VIDEO_FRAMES, answer_question, generate_descriptions
from anytell.runtime.vision_language.generator import BATCH_SIZE

logger = logging.getLogger(__name__)

STYLES = ("short", "long", "tags", "ocr")
ANSWER_STYLE = "answer"  # the style that `question` selects
MAX_QUESTION_CHARACTERS = 2000
TEXT_KINDS = {"chart", "diagram", "logo", "map", "page", "screenshot", "sign", "slide"}  # of `ImageFeatures.kind`


def resolve_styles(style: str | Sequence[str] | None, question: str | None) -> list[str]:
    """Validate `style` and `question`, and return the styles to generate."""
    if question is None:
        styles = ["short"] if style is None else validate_texts(style, "style")
        if not styles or not set(styles) <= set(STYLES):
            raise UsageError(f"style must be one of {', '.join(STYLES)}, got {style!r:.60}")
        return styles
    validate_text(question, "question")
    if style is not None:
        raise UsageError(f"question cannot be combined with style, got style {style!r:.60}")
    if not question.strip():
        raise UsageError("question is empty")
    if len(question) > MAX_QUESTION_CHARACTERS:
        raise LimitError(f"question has {len(question):,} characters, expected at most {MAX_QUESTION_CHARACTERS:,}")
    return [ANSWER_STYLE]


def _is_unlabelled_sign(image: ImageFeatures) -> bool:
    return image.kind == "sign" and not image.kind_label


class CaptionTask:
    """The options of one captioning call, and the computation of a batch's results.

    Each item gets one result per style and language, ordered by style. Without `languages`, the results are English,
    except that recognized text stays in its own language.
    """

    def __init__(
        self,
        model: MediaModel,
        languages: str | Sequence[str] | None = None,
        *,
        style: str | Sequence[str] | None = None,
        question: str | None = None,
        vision: str | None = None,
        frames: int = DEFAULT_FRAME_COUNT,
        **search: Any,
    ) -> None:
        validate_frame_count(frames)
        self.model, self.question, self.vision, self.frames, self.search = model, question, vision, frames, search
        self.styles = resolve_styles(style, question)
        self.translates_text = languages is not None
        self.languages = ["en"] if languages is None else list_languages(languages)
        prompted_styles = {"long", ANSWER_STYLE, *(["short"] if model.captions_by_prompt else [])}
        self.prompted_styles = prompted_styles.intersection(self.styles)  # those of the vision-language model
        self.uses_tower = not self.prompted_styles | {"ocr"} >= set(self.styles)

    def validate_options(self) -> None:
        """Raise UsageError for an option that the model does not support, before any file is decoded."""
        if not self.uses_tower:
            validate_search_options({name: value for name, value in self.search.items() if value is not None})
            SearchOptions(**self._search_options)
        for style in self.styles:
            if style == "tags":
                self.model.generate_tags([], **self.search)
            for language in self.languages:
                if style == "short" and style not in self.prompted_styles:
                    self.model.describe([], language, **self.search)
                elif normalize_language(language) != "en":
                    self.model.translate([], language)

    @property
    def is_slow(self) -> bool:
        """Whether an image takes seconds, rather than a fraction of one."""
        return bool(self.prompted_styles) or "ocr" in self.styles

    @property
    def batch_size(self) -> int | None:
        """The number of files between two updates of the progress and the resume cache; None for the default."""
        return self.model.threads * (BATCH_SIZE if self.prompted_styles else 2) if self.is_slow else None

    @cached_property
    def processor_config(self) -> ImageProcessorConfig:
        """The settings with which `caption_batch` expects its media to be decoded."""
        if self.uses_tower:
            return self.model.get_image_processor_config(self.vision)
        if self.prompted_styles:
            return self.model.get_vision_language_generator().image_processor_config
        return TEXT_IMAGE_CONFIG

    @property
    def frame_count(self) -> int:
        """The number of video frames that `caption_batch` expects."""
        return min(self.frames, MAX_VIDEO_FRAMES) if self.prompted_styles and not self.uses_tower else self.frames

    @cached_property
    def _search_options(self) -> dict[str, Any]:
        names = {field.name for field in fields(SearchOptions)}
        return {name: value for name, value in self.search.items() if name in names and value is not None}

    def caption_batch(self, media: Sequence[DecodedMedia]) -> list[list[Result]]:
        """Return the results of each item. Each model runs once per item, for any number of languages."""
        features = []
        if self.uses_tower:
            features = self.model.encode_images([item.frames for item in media], vision=self.vision)
        columns: list[list[Result]] = []
        language_codes = list(map(normalize_language, self.languages))
        for style in self.styles:
            if style in self.prompted_styles:
                english_results = self._generate_by_prompt(media, style)
                columns += [translate_captions(english_results, code, self.model.translate) for code in language_codes]
            elif style == "ocr":
                columns += self._recognize_text(media)
            elif style == "tags":
                tag_lists = self.model.generate_tags(features, **self.search)
                columns += [self._translate_tags(tag_lists, code) for code in language_codes]
            else:
                columns += self._caption_with_quotes(media, features)
        return [list(results) for results in zip(*columns, strict=True)]

    def _map_items[T, R](self, process_item: Callable[[T], R], items: Sequence[T]) -> list[R]:
        def process_batch(batch: list[T]) -> Iterable[R]:
            return [process_item(item) for item in batch]

        return map_batches(process_batch, items, [1] * len(items), batch_tokens=1, threads=self.model.threads)

    def _read_frames(self, item: DecodedMedia, config: ImageProcessorConfig, frame_count: int) -> np.ndarray:
        """Return the frames of `item` for a model that requires `config`, decoding its source again if necessary."""
        if config == self.processor_config:
            return item.frames
        try:
            return read_media(item.source, config, frame_count)
        except InputError as error:
            logger.warning("using the reduced image, because the source can no longer be read: %s", error)
            return read_media(item.frames, config, frame_count)

    def _caption_with_quotes(self, media: Sequence[DecodedMedia], features: list[ImageFeatures]) -> list[list[Result]]:
        """Return the short captions by language. OCR runs only on the kinds of image that consist of text."""

        def read_passages(index: int) -> list[Result]:
            return read_main_passages(self._read_frames(media[index], TEXT_IMAGE_CONFIG, 1)[0])

        indices = [index for index, image in enumerate(features) if image.kind in TEXT_KINDS and not image.is_blank]
        passages = dict(zip(indices, self._map_items(read_passages, indices), strict=True))
        # The image tower reads text as content, so the decoder would caption "Beware of the dog" as a dog.
        features = [
            replace(image, kind_label="a sign") if passages.get(index) and _is_unlabelled_sign(image) else image
            for index, image in enumerate(features)
        ]
        columns = self.model.describe_in_languages(features, self.languages, **self.search)
        return [
            [add_quotes(caption, passages.get(index, ())) for index, caption in enumerate(captions)]
            for captions in columns
        ]

    def _generate_by_prompt(self, media: Sequence[DecodedMedia], style: str) -> list[Result]:
        generator, frame_count = self.model.get_vision_language_generator(), min(self.frames, MAX_VIDEO_FRAMES)
        frames = self._map_items(
            lambda item: self._read_frames(item, generator.image_processor_config, frame_count), media
        )
        if style == ANSWER_STYLE:
            return answer_question(generator, frames, self._english_question, self._search_options)
        return generate_descriptions(generator, frames, style, self._search_options)

    @cached_property
    def _english_question(self) -> str:
        """The question in English, the only language of the vision-language model."""
        assert self.question
        if (language := detect_likely_language(self.question)) in (None, "en"):
            return self.question
        try:
            return self.model.translate([self.question], "en", source=language)[0].text
        except (InputError, UsageError) as error:
            logger.warning("the question appears to be in %s, and is used untranslated: %s", language, error)
            return self.question

    def _translate_tags(self, tag_lists: list[Result], language: str) -> list[Result]:
        """Translate each tag by itself, since a translator would merge or drop the items of a list."""
        tags = [Result(tag, "en", 1.0) for result in tag_lists for tag in result.text.split(", ")]
        texts = (
            tag.text.replace(",", "").rstrip(".。") for tag in translate_captions(tags, language, self.model.translate)
        )
        return [
            replace(result, text=", ".join(dict.fromkeys(next(texts) for _ in result.text.split(", "))), lang=language)
            for result in tag_lists
        ]

    def _recognize_text(self, media: Sequence[DecodedMedia]) -> list[list[Result]]:
        """Return the text of each item by language. To be translated, each paragraph becomes one line."""

        def read_item(item: DecodedMedia) -> Result:
            frames = self._read_frames(item, TEXT_IMAGE_CONFIG, self.frames)
            result = read_text(frames, join_paragraphs=self.translates_text)
            return replace(result, lang=detect_reliable_language(result.text) or result.lang)

        results = self._map_items(read_item, media)
        if not self.translates_text:
            return [results]
        return [[self._translate_text(result, language) for result in results] for language in self.languages]

    def _translate_text(self, result: Result, language: str) -> Result:
        """Translate recognized text. Text in an unsupported language is returned as it is, with its own `lang`."""
        try:
            (translation,) = self.model.translate([result.text], language)
            return replace(result, text=translation.text, lang=translation.lang)
        except (InputError, UsageError) as error:
            logger.warning("recognized text is left untranslated: %s", error)
            return result
