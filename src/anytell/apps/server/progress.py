"""The progress of model downloads and document translations, which the page polls."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class ByteProgress(NamedTuple):
    completed_bytes: int
    total_bytes: int


class ProgressTracker:
    def __init__(self) -> None:
        self.downloads: dict[str, ByteProgress] = {}  # by model name
        self.document_fractions: dict[str, float] = {}  # by the `progress_id` of a request

    def record_download(self, model_name: str, completed_bytes: int, total_bytes: int) -> None:
        """Store the progress of a download. This is the `progress` callback of `anytell.load`."""
        if completed_bytes < total_bytes:
            self.downloads[model_name] = ByteProgress(completed_bytes, total_bytes)
        else:
            self.downloads.pop(model_name, None)

    @contextmanager
    def track_document(self, progress_id: str) -> Iterator[Callable[[float], None]]:
        """Yield a callback that stores a document's completed fraction under `progress_id` until the block exits."""

        def record_fraction(fraction: float) -> None:
            if progress_id in self.document_fractions:
                self.document_fractions[progress_id] = fraction

        if progress_id:
            self.document_fractions[progress_id] = 0
        try:
            yield record_fraction
        finally:
            self.document_fractions.pop(progress_id, None)
