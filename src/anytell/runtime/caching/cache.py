"""The cache directory, whose entries are built atomically and verified by checksums.

It holds converted towers and models, features and embeddings, all of which can be recomputed.
"""

import errno
import hashlib
import json
import logging
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path

from anytell.errors import ModelError, reraise_signal_handler_error
from anytell.inputs.files import write_atomic

logger = logging.getLogger(__name__)

_UNAVAILABLE_DIRECTORY = Path(os.devnull, "anytell")  # neither exists nor can be created
_STORAGE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)

type _Checksums = dict[str, list[int]]  # by relative path: CRC-32, size, mtime and ctime


def get_cache_directory() -> Path:
    """Return $ANYTELL_CACHE, or the platform's user cache directory if it is not set.

    Without a home directory, the path is one that cannot be created, so a model that needs no cache still runs.
    """
    if directory := os.environ.get("ANYTELL_CACHE"):
        return Path(directory)
    with suppress(RuntimeError):
        if (default_directory := user_cache_path("anytell")).is_absolute():
            return default_directory
    return _UNAVAILABLE_DIRECTORY


def compute_digest(*values: object) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 hash of `repr(values)`."""
    return hashlib.sha256(repr(values).encode(errors="backslashreplace")).hexdigest()[:16]


def slugify(name: str) -> str:
    """Convert `name` to a file name of at most 80 characters."""
    return re.sub(r"[^\w.]+", "-", name).strip("-.")[-80:]


def _get_checksum_path(directory: Path) -> Path:
    return Path(f"{directory}.checksums")


def _read_file_state(path: Path) -> list[int]:
    file_stat = path.stat()
    return [file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns]


def _compute_checksum(path: Path) -> list[int]:
    """Return the entry of `path` in `_Checksums`."""
    crc, file_state = 0, _read_file_state(path)
    with path.open("rb") as file:
        for chunk in iter(partial(file.read, 1 << 20), b""):
            crc = zlib.crc32(chunk, crc)
    return [crc, *file_state]


def _list_files(directory: Path) -> list[Path]:
    return [path for path in directory.rglob("*") if path.is_file()]


def _compute_checksums(directory: Path) -> _Checksums:
    return {path.relative_to(directory).as_posix(): _compute_checksum(path) for path in _list_files(directory)}


def _write_checksums(directory: Path, checksums: _Checksums) -> None:
    write_atomic(_get_checksum_path(directory), json.dumps(checksums).encode(), overwrite=True)


def is_entry_intact(directory: Path) -> bool:
    """Return whether the cache entry `directory` exists, with the content that it was built with.

    Only a file whose size or timestamps have changed is read. An entry without checksums, as release 0.4.0 wrote
    them, is assumed to be intact, and gets them.
    """
    if not directory.is_dir():
        return False
    try:
        if _get_checksum_path(directory).exists():
            stored_checksums: _Checksums = json.loads(_get_checksum_path(directory).read_bytes())
        elif os.access(directory.parent, os.W_OK):
            stored_checksums = {}
        else:
            return True
        checksums = {
            name: checksum
            if checksum[1:] == _read_file_state(directory / name)
            else _compute_checksum(directory / name)
            for name, checksum in stored_checksums.items()
        } or _compute_checksums(directory)
    except FileNotFoundError, ValueError:
        return False
    if any(checksums[name][:2] != checksum[:2] for name, checksum in stored_checksums.items()):
        return False
    if checksums != stored_checksums:
        with suppress(OSError):  # a read-only cache is verified again on the next start
            _write_checksums(directory, checksums)
    return True


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Hold the lock that guards the creation of `directory` against other threads and processes."""
    from filelock import FileLock

    directory.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{directory}.lock")
    try:
        lock.acquire(timeout=0.5)
    except TimeoutError as error:
        reraise_signal_handler_error(error)
        logger.info("waiting for another process, which is creating %s", directory)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _build_atomically(directory: Path, build: Callable[[Path], object], *, with_checksums: bool) -> None:
    """Call `build` on a staging directory, which then replaces `directory`. The caller holds the lock."""
    temporary_directory = directory.with_name(f".{directory.name}.anytell-tmp")
    shutil.rmtree(temporary_directory, ignore_errors=True)  # left by a process that was killed
    try:
        (staging_directory := temporary_directory / "staging").mkdir(parents=True)
        build(staging_directory)
        for path in _list_files(staging_directory):  # so that a power failure cannot zero a file after the rename
            with suppress(PermissionError), path.open("r+b") as file:
                os.fsync(file.fileno())
        if with_checksums:
            checksums = _compute_checksums(staging_directory)
            with suppress(FileNotFoundError):
                directory.rename(temporary_directory / "corrupt")
            _write_checksums(directory, checksums)
        staging_directory.rename(directory)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def build_output_directory(directory: Path, build: Callable[[Path], object]) -> None:
    """Create `directory`, which is outside the cache and does not exist, atomically with `build`."""
    with _lock_directory(directory):
        _build_atomically(directory, build, with_checksums=False)
    Path(f"{directory}.lock").unlink(missing_ok=True)


def get_or_build_directory(directory: Path, build: Callable[[Path], object]) -> Path:
    """Return the cache entry `directory`, creating it atomically with `build` if it is missing or corrupt."""
    try:
        if not is_entry_intact(directory):
            with _lock_directory(directory):
                if not is_entry_intact(directory):
                    if directory.exists():
                        logger.warning("the cache entry %s is corrupt, and is created again", directory)
                    _build_atomically(directory, build, with_checksums=True)
    except OSError as error:
        path = Path(os.fsdecode(error.filename or ""))
        is_cache_path = path.is_relative_to(directory.parent) or directory.is_relative_to(path)
        if not (error.errno in _STORAGE_ERRORS or (error.filename and is_cache_path)):
            raise
        if directory.is_relative_to(_UNAVAILABLE_DIRECTORY):
            cause = "this user has no home directory for the cache"
        else:
            cause = f"cannot use the cache entry {directory}: {error.strerror}"
        raise ModelError(f"{cause}; set ANYTELL_CACHE to a writable directory with free space") from error
    return directory
