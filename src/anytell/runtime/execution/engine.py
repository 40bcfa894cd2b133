"""The base class that runs a model component: batching, and lazily loaded graphs and tokenizers."""

import filecmp
from annotationlib import Format
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, get_type_hints

from tokenizers import Tokenizer

from anytell.runtime.execution.backend import Backend, Graph
from anytell.runtime.execution.batching import map_batches
from anytell.runtime.execution.locks import ForkSafeLock
from anytell.runtime.execution.thread_pools import submit_task
from anytell.runtime.model_directory.component_config import ComponentConfig
from anytell.runtime.model_directory.components import ModelComponent
from anytell.runtime.vocabulary.tokenization import read_tokenizer


class Engine:
    """The annotation of `config` in a subclass selects the class that its `config.json` is parsed into."""

    config: ComponentConfig

    def __init__(self, component: ModelComponent, backend: Backend) -> None:
        self.component, self.backend = component, backend
        self.config = component.parse_config(get_type_hints(type(self), format=Format.FORWARDREF)["config"])
        self._cache: dict[object, Any] = {}
        self._lock_by_key: dict[object, ForkSafeLock] = {}

    def get_or_create[T](self, key: object, factory: Callable[[], T]) -> T:
        """Return the value cached under `key`, calling `factory` on first use. This method is thread-safe."""
        if key not in self._cache:
            with self._lock_by_key.setdefault(key, ForkSafeLock()):
                if key not in self._cache:
                    self._cache[key] = factory()
        return self._cache[key]

    def run_batched[T, R](
        self,
        process_batch: Callable[[list[T]], Iterable[R]],
        items: Sequence[T],
        lengths: Sequence[int],
        batch_tokens: int,
    ) -> list[R]:
        """Call `map_batches` with the backend's settings. `batch_tokens` is the token budget for one CPU core."""
        return map_batches(
            process_batch,
            items,
            lengths,
            batch_tokens=batch_tokens * self.backend.batch_scale,
            threads=self.backend.worker_count,
        )

    def get_graph(self, name: str, lang: str = "", space: str = "") -> Graph:
        """Return a cached graph; see `Backend.open_graph` for the parameters."""
        return self.get_or_create(
            (name, lang, space), lambda: self.backend.open_graph(self.component, name, lang, space)
        )

    def prefetch(self, key: object, load_resources: Callable[[], object]) -> None:
        """Start `load_resources` on another core, if there is one, once per `key`. Its errors recur on first use."""
        if self.backend.worker_count > 1:
            _ = self.component.weights  # read on this thread, because `cached_property` has no lock
            self.get_or_create(("prefetch", key), partial(submit_task, "prefetch", 1, load_resources))

    def get_vocabulary(self, name: str) -> Tokenizer:
        """Return the tokenizer stored as `vocabulary.NAME.json`. Identical source and target files are parsed once."""

        def read_vocabulary() -> Tokenizer:
            path, source_path = (self.component.directory / f"vocabulary.{key}.json" for key in (name, "source"))
            if name != "source" and path.exists() and source_path.exists() and filecmp.cmp(path, source_path, False):
                return self.get_vocabulary("source")
            return read_tokenizer(path)

        return self.get_or_create(name, read_vocabulary)

    def get_source_tokenizer(self) -> Tokenizer:
        """Return the tower's tokenizer, or the "source" vocabulary if the component has no tower."""
        if not self.component.tower:
            return self.get_vocabulary("source")
        return self.get_or_create(
            "tokenizer", lambda: read_tokenizer(self.component.resolve_tower_directory() / "tokenizer.json")
        )
