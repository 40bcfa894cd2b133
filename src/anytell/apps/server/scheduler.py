"""Scheduling of translations: short requests and long ones have separate batchers, each with its own thread."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from anytell.apps.server.batching import create_text_batcher
from anytell.apps.server.directions import Directions
from anytell.apps.server.metrics import Metrics
from anytell.errors import LimitError
from anytell.localization.segments import DocumentTranslator, TranslatedDocument
from anytell.runtime.results import Result
from anytell.runtime.translation.source_languages import group_by_source_language

if TYPE_CHECKING:
    from anytell.apps.server.settings import Settings
    from anytell.runtime.model import Model

MAX_SHORT_REQUEST_CHARS = 1000
MAX_SHORT_DOCUMENT_BYTES = 50_000


@dataclass(frozen=True)
class TranslationOptions:
    source: str | None
    target: str
    alternatives: int = 0
    glossary: tuple[tuple[str, str], ...] = ()  # hashable, since only requests with equal options share a batch


class TranslationScheduler:
    def __init__(self, model: Model, settings: Settings, directions: Directions, metrics: Metrics) -> None:
        self.model, self.settings, self.directions, self.metrics = model, settings, directions, metrics
        self._short_batcher = create_text_batcher()
        self._long_batcher = create_text_batcher()
        # A parser thread blocks while the model runs. Separate pools keep long documents from starving short ones.
        self._short_document_executor = ThreadPoolExecutor(32, "anytell-short-document")
        self._long_document_executor = ThreadPoolExecutor(4, "anytell-long-document")

    async def translate_texts(
        self, texts: Sequence[str], options: TranslationOptions, *, is_long: bool = False
    ) -> list[Result]:
        """Translate the texts of one request. Languages are detected first, so other requests cannot affect them."""
        character_count = sum(map(len, texts))
        is_long = is_long or character_count > MAX_SHORT_REQUEST_CHARS
        if options.source:
            indices_by_source = {options.source: list(range(len(texts)))}
        else:
            group_texts = partial(group_by_source_language, texts, self.model.source_languages, options.target)
            indices_by_source = await asyncio.to_thread(group_texts) if is_long else group_texts()
        batcher = self._long_batcher if is_long else self._short_batcher
        result_by_index: dict[int, Result] = {}
        for source, indices in indices_by_source.items():
            await self.directions.open_direction(source, options.target)
            batch_options = TranslationOptions(source, options.target, options.alternatives, options.glossary)
            results = await batcher.run_batched(self._call_model, [texts[index] for index in indices], batch_options)
            result_by_index.update(zip(indices, results, strict=True))
        self.metrics.characters.inc(character_count)
        return [result_by_index[index] for index in range(len(texts))]

    def _call_model(self, texts: list[str], options: TranslationOptions) -> list[Result]:
        return self.model.translate(
            texts,
            options.target,
            source=options.source,
            glossary=dict(options.glossary) or None,
            alternatives=options.alternatives,
            beams=self.settings.beams,
        )

    async def translate_document(
        self,
        data: bytes,
        file_name: str,
        options: TranslationOptions,
        *,
        columns: Sequence[str] | None = None,
        encoding: str | None = None,
        on_progress: Callable[[float], None] = lambda _: None,
    ) -> TranslatedDocument:
        """Parse a document on a thread that submits its segments to the event loop. Cancellation stops both."""
        loop = asyncio.get_running_loop()
        is_long, is_cancelled, character_count = len(data) > MAX_SHORT_DOCUMENT_BYTES, False, 0
        pending_chunk: Future[list[Result]] = Future()

        async def translate_chunk(texts: list[str]) -> list[Result]:
            if is_cancelled:
                raise CancelledError
            return await self.translate_texts(texts, options, is_long=is_long)

        def translate_chunk_blocking(texts: list[str]) -> list[Result]:
            nonlocal pending_chunk
            pending_chunk = asyncio.run_coroutine_threadsafe(translate_chunk(texts), loop)
            return pending_chunk.result()

        def count_characters(text: str, _: object) -> None:
            """Enforce the size limit. As the `reuse` callback, this sees every segment before any is translated."""
            nonlocal character_count
            character_count += len(text)
            if character_count > (limit := self.settings.max_document_chars):
                raise LimitError(f"{file_name} exceeds this server's limit of {limit:,} translatable characters")

        def record_progress(completed_chars: int, total_chars: int) -> None:
            on_progress(completed_chars / max(total_chars, 1))

        translator = DocumentTranslator(
            translate_chunk_blocking, options.target, options.source, columns=columns, encoding=encoding
        )
        executor = self._long_document_executor if is_long else self._short_document_executor
        try:
            return await loop.run_in_executor(
                executor,
                partial(translator.translate, data, file_name, reuse=count_characters, on_progress=record_progress),
            )
        finally:
            is_cancelled = True
            pending_chunk.cancel()
