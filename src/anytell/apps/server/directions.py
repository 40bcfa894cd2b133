"""The translation directions that work, and the opening of their models before a request enters a batch."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

from anytell.apps.server import schemas
from anytell.apps.server.language_codes import describe_language, resolve_api_code, to_api_code
from anytell.apps.server.progress import ProgressTracker
from anytell.errors import UsageError

if TYPE_CHECKING:
    from anytell.runtime.model import Model
    from anytell.runtime.translation.router import Direction

INDEX_TTL_SECONDS = 60  # another process may add a model to the cache
MAX_CONCURRENT_DOWNLOADS = 2

type DirectionIndex = dict[str, dict[str, Direction]]  # by source and target language


class Directions:
    def __init__(self, model: Model, progress: ProgressTracker) -> None:
        self.model, self.progress = model, progress
        self.known_languages = list(dict.fromkeys([*model.translation_languages, *model.source_languages]))
        self._index: asyncio.Future[DirectionIndex] | None = None
        self._index_expiry_time = 0.0
        self._openings: dict[tuple[str, str], asyncio.Future[None]] = {}  # pending or successful
        self._download_executor = ThreadPoolExecutor(MAX_CONCURRENT_DOWNLOADS, "anytell-download")

    async def get_index(self) -> DirectionIndex:
        """Return the directions that work. The result is cached, because a registry has thousands of them."""
        if self._index is None or time.monotonic() > self._index_expiry_time:
            self._index = asyncio.ensure_future(asyncio.to_thread(self._build_index))
            self._index_expiry_time = time.monotonic() + INDEX_TTL_SECONDS
        return await asyncio.shield(self._index)

    def _build_index(self) -> DirectionIndex:
        index: DirectionIndex = {}
        for direction in self.model.list_directions():
            index.setdefault(direction.source, {})[direction.target] = direction
        return index

    async def list_languages(self) -> list[schemas.SourceLanguage]:
        """List the languages, each with the targets into which it can be translated."""
        index = await self.get_index()
        targets = {target for directions in index.values() for target in directions}
        ordered_targets = [code for code in self.known_languages if code in targets]
        return [
            schemas.SourceLanguage(
                **vars(describe_language(source)),
                # As in LibreTranslate, a target language is among its own targets.
                targets=[to_api_code(code) for code in ordered_targets if code in (source, *index.get(source, ()))],
            )
            for source in self.known_languages
            if source in index or source in targets
        ]

    async def get_download_sizes(self, source: str = "en") -> dict[str, int]:
        """Return the bytes that the first translation from `source` downloads, for each target that requires any."""
        directions = (await self.get_index()).get(resolve_api_code(source, self.known_languages), {})
        return {to_api_code(target): item.download_size for target, item in directions.items() if item.download_size}

    def resolve_fields(self, fields: schemas.DirectionFields) -> tuple[str | None, str]:
        """Return the model's (source, target) language codes; the source is None for `auto`."""
        source = None if fields.source.lower() == "auto" else resolve_api_code(fields.source, self.known_languages)
        return source, resolve_api_code(fields.target, self.model.translation_languages)

    async def open_direction(self, source: str, target: str) -> None:
        """Wait until the models of a direction are downloaded and open. Other directions do not wait for them."""
        if source == target:
            return
        if not (opening := self._openings.get((source, target))):
            opening = self._openings[source, target] = asyncio.create_task(self._open_route(source, target))
            opening.add_done_callback(partial(self._remove_failed_opening, (source, target)))
        await asyncio.shield(opening)  # a download continues when one of its requests is cancelled

    def _remove_failed_opening(self, key: tuple[str, str], opening: asyncio.Future[None]) -> None:
        if opening.cancelled() or opening.exception():
            del self._openings[key]

    async def _open_route(self, source: str, target: str) -> None:
        loop = asyncio.get_running_loop()
        directions = []
        if source in self.model.source_languages:
            directions = await asyncio.to_thread(self.model.list_directions, source, target)
        if not directions:
            source_code, target_code = to_api_code(source), to_api_code(target)
            raise UsageError(f"translation from {source_code} to {target_code} is not supported; see /languages")
        executor = None if directions[0].is_cached else self._download_executor
        try:
            await loop.run_in_executor(executor, self.model.router.open_route, source, target)
        finally:
            if executor:  # the download sizes have changed; after a failure, so have the directions
                self._index = None
                for model_name in directions[0].models:
                    self.progress.downloads.pop(model_name, None)
