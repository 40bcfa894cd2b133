"""Request handlers for the endpoints that accept images and videos: /caption, /embed and /classify."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from PIL import Image
from starlette.datastructures import UploadFile
from starlette.requests import Request

from anytell.apps.output_formats import encode_thumbnail
from anytell.apps.server import schemas
from anytell.apps.server.batching import Batcher, create_text_batcher
from anytell.apps.server.directions import Directions
from anytell.apps.server.language_codes import resolve_api_code, to_api_code
from anytell.apps.server.metrics import Metrics
from anytell.apps.server.settings import Settings
from anytell.errors import InputError
from anytell.inputs.media import DEFAULT_FRAME_COUNT, ImageProcessorConfig, read_media
from anytell.runtime.caption_styles import CaptionTask
from anytell.runtime.protocols import DecodedMedia
from anytell.runtime.results import Label, Result

if TYPE_CHECKING:
    from anytell.runtime.model import Model

BATCH_CAPACITY_FRAMES = 32
SLOW_BATCH_CAPACITY_FRAMES = 4
PREVIEW_SIZE = 320  # pixels

type DecodingOutcome = DecodedMedia | InputError


class ImageHandlers:
    def __init__(self, model: Model, settings: Settings, directions: Directions, metrics: Metrics) -> None:
        self.model, self.settings, self.directions, self.metrics = model, settings, directions, metrics
        # Each batcher has its own thread, so that a long description blocks neither short captions nor texts.
        self.text_batcher = create_text_batcher()
        self.image_batcher = Batcher(BATCH_CAPACITY_FRAMES, _count_frames)
        self.slow_image_batcher = Batcher(SLOW_BATCH_CAPACITY_FRAMES, _count_frames)
        self._decode_executor = ThreadPoolExecutor(model.threads, "anytell-media")

    async def handle_caption(self, fields: schemas.CaptionFields, _: Request) -> schemas.CaptionResponse:
        """Caption images and videos. An invalid file gets an `error` record; if all are invalid, the request fails."""
        languages = await self._resolve_languages(fields)
        task = self._create_task(languages, fields.style, fields.question)
        processor_config = await asyncio.to_thread(_prepare_task, task)  # may download a model
        outcomes = await self._decode_uploads(fields.files, processor_config, task.frame_count)
        media = [outcome for outcome in outcomes if isinstance(outcome, DecodedMedia)]
        if not media:
            _unwrap_outcomes(outcomes)  # raises the first file's error
        batcher = self.slow_image_batcher if task.is_slow else self.image_batcher
        captions = iter(await batcher.run_batched(self._caption_media, media, languages, fields.style, fields.question))
        self.metrics.captioned_files.inc(len(media))
        records: list[schemas.Caption | schemas.FileError] = []
        for file, outcome in zip(fields.files, outcomes, strict=True):
            name = file.filename or ""
            if isinstance(outcome, InputError):
                records.append(schemas.FileError(file=name, error=str(outcome)))
                continue
            file_records = [
                schemas.Caption(file=name, text=item.text, lang=to_api_code(item.lang), confidence=item.confidence)
                for item in next(captions)
            ]
            if fields.with_preview:
                file_records[0].preview = await asyncio.get_running_loop().run_in_executor(
                    self._decode_executor, encode_thumbnail, outcome.source, PREVIEW_SIZE
                )
            records += file_records
        return schemas.CaptionResponse(results=records)

    async def _resolve_languages(self, fields: schemas.CaptionFields) -> tuple[str, ...] | None:
        """Return the target languages after opening their translators; None leaves recognized text untranslated."""
        if fields.style == "ocr" and not fields.target:
            return None
        supported = self.model.caption_languages
        is_translated = bool(fields.question) or fields.style not in (None, "short")
        if is_translated:
            supported = tuple(dict.fromkeys(["en", *self.model.translation_languages]))
        requested = fields.target or ["en" if "en" in supported or not supported else supported[0]]
        languages = tuple(dict.fromkeys(resolve_api_code(code, supported) for code in requested))
        for language in languages:
            if is_translated or language in self.model.translated_caption_languages:
                await self.directions.open_direction("en", language)
        return languages

    async def handle_embed(self, fields: schemas.EmbedFields, _: Request) -> schemas.EmbedResponse:
        """Embed texts, or images and videos, as unit vectors in one space; their dot product is cosine similarity."""
        if fields.texts:
            embeddings = await self.text_batcher.run_batched(self._embed_texts, fields.texts)
        else:
            media = _unwrap_outcomes(await self._decode_uploads(fields.files))
            embeddings = await self.image_batcher.run_batched(self._embed_media, media)
        return schemas.EmbedResponse(embeddings=embeddings)

    async def handle_classify(self, fields: schemas.ClassifyFields, _: Request) -> schemas.ClassifyResponse:
        """Return the most probable of `labels` for each text, or for each image or video (zero-shot classification)."""
        labels = tuple(fields.labels)
        if fields.texts:
            predictions = await self.text_batcher.run_batched(self._classify_texts, fields.texts, labels)
        else:
            media = _unwrap_outcomes(await self._decode_uploads(fields.files))
            predictions = await self.image_batcher.run_batched(self._classify_media, media, labels)
        file_names = [file.filename for file in fields.files] or [None] * len(predictions)
        records = [
            schemas.Prediction(file=name, **vars(prediction))
            for name, prediction in zip(file_names, predictions, strict=True)
        ]
        return schemas.ClassifyResponse(results=records)

    async def _decode_uploads(
        self,
        files: list[UploadFile],
        config: ImageProcessorConfig | None = None,
        frame_count: int = DEFAULT_FRAME_COUNT,
    ) -> list[DecodingOutcome]:
        """Decode `files` for `config`, which defaults to that of the image tower."""
        loop, config = asyncio.get_running_loop(), config or self.model.get_image_processor_config()
        futures = [
            loop.run_in_executor(self._decode_executor, _decode_upload, file, config, frame_count) for file in files
        ]
        return await asyncio.gather(*futures)

    def _create_task(self, languages: tuple[str, ...] | None, style: str | None, question: str | None) -> CaptionTask:
        return CaptionTask(self.model, languages, style=style, question=question, beams=self.settings.beams)

    def _caption_media(
        self, media: list[DecodedMedia], languages: tuple[str, ...] | None, style: str | None, question: str | None
    ) -> list[list[Result]]:
        """Return, for each item of `media`, one caption per target language."""
        return self._create_task(languages, style, question).caption_batch(media)

    def _embed_texts(self, texts: list[str]) -> list[list[float]]:
        return self.model.embed(texts=texts).tolist()

    def _embed_media(self, media: list[DecodedMedia]) -> list[list[float]]:
        return [features.vector.tolist() for features in self.model.encode_images([item.frames for item in media])]

    def _classify_texts(self, texts: list[str], labels: tuple[str, ...]) -> list[Label]:
        return self.model.classify(labels, texts=texts)

    def _classify_media(self, media: list[DecodedMedia], labels: tuple[str, ...]) -> list[Label]:
        return self.model.classify(labels, images=[list(map(Image.fromarray, item.frames)) for item in media])


def _count_frames(item: DecodedMedia) -> int:
    return len(item.frames)


def _prepare_task(task: CaptionTask) -> ImageProcessorConfig:
    task.validate_options()
    return task.processor_config


def _decode_upload(file: UploadFile, config: ImageProcessorConfig, frame_count: int) -> DecodingOutcome:
    data = file.file.read()  # bytes, so that read_media never opens a client-supplied path or URL
    try:
        return DecodedMedia(data, read_media(data, config, frame_count))
    except InputError as error:
        reason = re.sub(r"cannot be decoded: .*", "the file is corrupt or incomplete", str(error))
        return type(error)(f"{file.filename}: {reason.removeprefix('the data: ')}")


def _unwrap_outcomes(outcomes: list[DecodingOutcome]) -> list[DecodedMedia]:
    """Return the decoded media of `outcomes`, or raise the first error among them."""
    media = []
    for outcome in outcomes:
        if isinstance(outcome, InputError):
            raise outcome
        media.append(outcome)
    return media
