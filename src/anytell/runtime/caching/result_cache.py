"""The SQLite cache of per-file results: the journals of interrupted jobs, and the search index."""

import os
import sqlite3
import time
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import batched
from pathlib import Path
from typing import NamedTuple, Self

from anytell.runtime.caching.cache import compute_digest, get_cache_directory

MAX_UNUSED_DAYS = {"jobs": 7, "vectors": 90}  # by `kind`; a database that was not opened for longer is deleted
MAX_QUERY_PATHS = 512  # below SQLite's limit on the parameters of a statement
_SCHEMA = "CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stamp TEXT, device TEXT, value BLOB, crc INTEGER)"


class FileVersion(NamedTuple):
    path: bytes
    signature: str  # size, mtime and ctime
    device: str  # the ID of the file system, which is not part of the key


def get_file_version(file: object) -> FileVersion | None:
    """Return the cache key for the current state of `file`, or None for a URL, a missing file or in-memory data."""
    if not isinstance(file, str | os.PathLike):
        return None
    try:
        # A Path costs more than the system call. Unlike `abspath`, it keeps "..", which may follow a symbolic link.
        path = Path(file).absolute() if ".." in os.fspath(file) else os.path.abspath(file)  # noqa: PTH100
        file_stat = os.stat(path)  # noqa: PTH116
    except OSError, ValueError:
        return None
    signature = f"{file_stat.st_size} {file_stat.st_mtime_ns} {file_stat.st_ctime_ns}"
    return FileVersion(os.fsencode(path), signature, str(file_stat.st_dev))


def delete_expired_results() -> None:
    """Delete each database that has not been opened for the MAX_UNUSED_DAYS of its kind."""
    for kind, day_count in MAX_UNUSED_DAYS.items():
        for path in (get_cache_directory() / kind).glob("*.sqlite*"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > day_count * 86400:
                    path.unlink()


def _get_nearest_device(path: Path) -> str | None:
    """Return the file system ID of `path` or, if it does not exist, of its nearest existing ancestor."""
    for ancestor in (path, *path.parents):
        with suppress(OSError):
            return str(ancestor.stat().st_dev)
    return None


class ResultCache:
    """Per-file results that stay valid until the file changes, in one SQLite database per `kind` and `settings`.

    Database errors are not raised: a cache that fails behaves as an empty one.
    """

    def __init__(self, kind: str, *settings: object) -> None:
        self._path: Path | None = None
        self.is_new = True
        delete_expired_results()
        try:
            directory = get_cache_directory() / kind
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # results reveal the content of private images
            self._path = directory / f"{compute_digest(_SCHEMA, *settings)}.sqlite"
            self.is_new = not self._path.exists()
            self._path.touch()  # postpones the expiry
            self._connection = sqlite3.connect(self._path, check_same_thread=False)
        except OSError, sqlite3.Error:
            self._connection = sqlite3.connect("", check_same_thread=False)
        self._execute_statement("PRAGMA secure_delete = ON")  # overwrites deleted rows in the file
        self._execute_statement(_SCHEMA)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def get(self, version: FileVersion | None) -> bytes | None:
        """Return the value cached for `version`, or None on a cache miss or if the value is corrupt."""
        return self.get_many([version])[0]

    def get_many(self, versions: Sequence[FileVersion | None]) -> list[bytes | None]:
        """Return the result of `get` for each of `versions`, with one query per MAX_QUERY_PATHS of them."""
        values = {}
        for paths in batched((version.path for version in versions if version), MAX_QUERY_PATHS, strict=False):
            statement = f"SELECT path, stamp, value, crc FROM files WHERE path IN ({','.join('?' * len(paths))})"
            for path, signature, value, crc in self._execute_statement(statement, *paths):
                if isinstance(value, bytes) and zlib.crc32(value) == crc:
                    values[path, signature] = value
        return [values.get(version[:2]) if version else None for version in versions]

    def put(self, entries: Iterable[tuple[FileVersion | None, bytes]]) -> None:
        """Store `entries` in a single transaction, skipping those whose version is None."""
        with suppress(sqlite3.Error), self._connection:
            rows = [(*version, value, zlib.crc32(value)) for version, value in entries if version]
            self._connection.executemany("REPLACE INTO files VALUES (?, ?, ?, ?, ?)", rows)

    def evict_missing_files(self, directory: str | Path) -> None:
        """Delete the entries of missing files under `directory`, and of every other directory that is missing.

        The entries of an unmounted file system are kept.
        """
        prefix = os.fsencode(Path(directory).absolute() / "_")[:-1]

        @cache
        def is_directory_deleted(parent: bytes, device: str) -> bool:
            parent_path = Path(os.fsdecode(parent))
            return not parent_path.is_dir() and _get_nearest_device(parent_path) == device

        # The paths come from the primary key's index, so the rows under `directory` are not read.
        paths = "SELECT path FROM files WHERE typeof(path) = 'blob' AND substr(path, 1, ?) {} ?"
        inside_rows = self._execute_statement(paths.format("="), len(prefix), prefix)
        outside_rows = self._execute_statement(
            f"SELECT path, device FROM files WHERE path IN ({paths.format('!=')})", len(prefix), prefix
        )
        stale_rows = [(path,) for (path,) in inside_rows if not os.path.lexists(path)]
        stale_rows += [(path,) for path, device in outside_rows if is_directory_deleted(os.path.dirname(path), device)]  # noqa: PTH120 - a Path cannot hold bytes
        with suppress(sqlite3.Error), self._connection:
            self._connection.executemany("DELETE FROM files WHERE path = ?", stale_rows)

    def delete(self) -> None:
        """Close the connection and delete the database file."""
        self._connection.close()
        if self._path:
            with suppress(OSError):
                self._path.unlink()

    def _execute_statement(self, statement: str, *parameters: object) -> list[tuple]:
        try:
            return self._connection.execute(statement, parameters).fetchall()
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
                self.delete()  # the next run creates a new database
            return []
