"""Opens the registry's translators on demand, and closes the least recently used ones."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Protocol

from anytell.errors import ModelError, UnreachableSourceError
from anytell.runtime.execution.backend import Backend
from anytell.runtime.execution.locks import ForkSafeLock
from anytell.runtime.model_directory.sources import FailureLog, is_source_enabled
from anytell.runtime.model_directory.weights import WEIGHTS_FILE
from anytell.runtime.translation.registry import RegistryEntry, read_entry_component
from anytell.runtime.translation.translator import Translator

DEFAULT_MEMORY_LIMIT = 2**30
MEMORY_PER_WEIGHT_BYTE = 3  # the weights, their prepacked copies in the sessions, and the tokenizers

type ProgressCallback = Callable[[str, int, int], None]  # (model name, downloaded bytes, total bytes)


class TranslatorStore(Protocol):
    """The downloads and the cache. The implementation is `loading.RegistryStore`."""

    def list_directories(self, entry: RegistryEntry) -> list[Path]:
        """Return the cached conversions of `entry`, including outdated ones, newest first."""

    def is_current(self, entry: RegistryEntry) -> bool:
        """Return whether `fetch_directory` needs no download."""

    def fetch_directory(self, entry: RegistryEntry, progress: Callable[[int, int], None] | None) -> Path:
        """Return the model directory of `entry`, downloading and converting it if necessary."""


class TranslatorPool:
    def __init__(
        self,
        store: TranslatorStore,
        backend: Backend,
        *,
        allow_downloads: bool = True,
        progress: ProgressCallback | None = None,
        memory_limit: int = DEFAULT_MEMORY_LIMIT,
    ) -> None:
        self.store, self.backend, self.failures = store, backend, FailureLog()
        self.allow_downloads, self.progress, self.memory_limit = allow_downloads, progress, memory_limit
        self._open_translators: dict[str, tuple[Translator, int]] = {}  # with their memory; least recently used first
        self._lock = ForkSafeLock()

    def is_cached(self, entry: RegistryEntry) -> bool:
        return entry.name in self._open_translators or bool(self.store.list_directories(entry))

    def is_download_allowed(self, entry: RegistryEntry) -> bool:
        return self.allow_downloads and is_source_enabled(entry.source)

    def get_recent_failure(self, entry: RegistryEntry) -> str | None:
        """Return the error of a recent attempt to download `entry`, or to reach its source."""
        return self.failures.get_message(entry.source, entry.source) or self.failures.get_message(
            entry.source, entry.name
        )

    def is_available(self, entry: RegistryEntry) -> bool:
        """Return whether `entry` is cached, or can be expected to download."""
        return self.is_cached(entry) or (self.is_download_allowed(entry) and not self.get_recent_failure(entry))

    def open_translator(self, entry: RegistryEntry, *, retry: bool = False) -> Translator:
        """Return the translator of `entry`. With `retry`, an outdated one is updated even after a recent failure."""
        if not (item := self._open_translators.get(entry.name)):
            directory = self._resolve_directory(entry, retry)
            translator = Translator(read_entry_component(entry, directory), self.backend)
            item = translator, (directory / WEIGHTS_FILE).stat().st_size * MEMORY_PER_WEIGHT_BYTE
        with self._lock:
            item = self._open_translators[entry.name] = self._open_translators.pop(entry.name, item)
            # The last two stay open, because a pivot uses both. A call in progress keeps its own reference.
            for name in list(self._open_translators)[:-2]:
                if sum(memory for _, memory in self._open_translators.values()) > self.memory_limit:
                    del self._open_translators[name]
        return item[0]

    def _resolve_directory(self, entry: RegistryEntry, retry: bool) -> Path:
        """Return the current conversion of `entry`, or an outdated one if the download is impossible."""
        cached_directories = self.store.list_directories(entry)
        is_download_skipped = not self.is_download_allowed(entry) or (not retry and self.get_recent_failure(entry))
        if cached_directories and is_download_skipped and not self.store.is_current(entry):
            return cached_directories[0]
        try:
            directory = self.store.fetch_directory(entry, self.progress and partial(self.progress, entry.name))
        except (ModelError, OSError) as error:
            is_unreachable = isinstance(error, UnreachableSourceError)
            self.failures.record_failure(entry.source, entry.source if is_unreachable else entry.name, str(error))
            if cached_directories := self.store.list_directories(entry):
                return cached_directories[0]
            if isinstance(error, OSError):
                raise ModelError(f"cannot store {entry.name} in the cache: {error}") from error
            raise
        if not cached_directories:
            self.failures.clear_failures(entry.source, entry.source, entry.name)
        return directory
