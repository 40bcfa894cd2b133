"""The model sources: which of them may be contacted, and which downloads failed recently."""

import os
import time
from contextlib import suppress
from pathlib import Path

from anytell.errors import ModelError, UsageError
from anytell.runtime.caching.cache import compute_digest, get_cache_directory

MODEL_SOURCES = {"mozilla": "ANYTELL_MOZILLA_URL", "hub": "HF_ENDPOINT"}  # with the variable that names a mirror
FAILURE_EXPIRY_SECONDS = 24 * 3600


def is_source_enabled(source: str) -> bool:
    """Return whether $ANYTELL_MODEL_SOURCES allows downloads from `source`. By default, it allows every source."""
    setting = os.environ.get("ANYTELL_MODEL_SOURCES", "")
    names = set(setting.lower().replace(",", " ").split()) or set(MODEL_SOURCES)
    if names != {"none"} and not names.issubset(MODEL_SOURCES):
        raise UsageError(
            f"ANYTELL_MODEL_SOURCES is {setting!r}; expected none, or a list of {' and '.join(MODEL_SOURCES)}"
        )
    return source in names


class FailureLog:
    """The recent failures of sources and models, shared between processes through the cache directory.

    A failure applies only to the mirror on which it occurred. If the cache is unwritable, it is kept in memory.
    """

    def __init__(self) -> None:
        self._unsaved_failures: dict[str, tuple[float, str]] = {}

    def _compute_key(self, source: str, name: str) -> str:
        return compute_digest(name, os.environ.get(MODEL_SOURCES[source]))

    def _get_path(self, key: str) -> Path:
        return get_cache_directory() / "failures" / f"{key}.txt"

    def record_failure(self, source: str, name: str, message: str) -> None:
        """Record that the model or source `name` failed with `message`."""
        key = self._compute_key(source, name)
        try:
            (path := self._get_path(key)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(message, "utf-8", "replace")
        except OSError, ModelError:
            self._unsaved_failures[key] = time.time(), message

    def get_message(self, source: str, name: str) -> str | None:
        """Return the message of the failure of `name`, unless there is none or it has expired."""
        key = self._compute_key(source, name)
        failure_time, message = self._unsaved_failures.get(key, (0.0, ""))
        with suppress(OSError, ModelError):
            path = self._get_path(key)
            failure_time, message = max((failure_time, message), (path.stat().st_mtime, path.read_text("utf-8")))
        return message if abs(time.time() - failure_time) < FAILURE_EXPIRY_SECONDS else None

    def clear_failures(self, source: str, *names: str) -> None:
        for key in (self._compute_key(source, name) for name in names):
            self._unsaved_failures.pop(key, None)
            with suppress(OSError, ModelError):
                self._get_path(key).unlink()
