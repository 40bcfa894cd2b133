"""Cache entries and per-file results under corruption, concurrency, kills and deleted inputs."""

import errno
import os
import pwd
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest

from anytell.errors import ModelError
from anytell.runtime.caching import cache, result_cache
from anytell.runtime.caching.cache import get_cache_directory, get_or_build_directory
from anytell.runtime.caching.result_cache import ResultCache, get_file_version

CONTENT = bytes(range(1, 256)) * 40


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYTELL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def build():
    return mock.Mock(side_effect=lambda directory: (directory / "weights").write_bytes(CONTENT))


def zero_second_half(path):
    """Overwrite half of `path`, keeping its size and mtime."""
    file_stat = path.stat()
    while path.stat().st_ctime_ns == file_stat.st_ctime_ns:  # the file system's clock is coarse
        path.write_bytes(CONTENT[: len(CONTENT) // 2].ljust(len(CONTENT), b"\0"))
        os.utime(path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))


@pytest.mark.parametrize("corrupt_file", [zero_second_half, lambda path: os.truncate(path, 100), Path.unlink])
def test_corrupt_entry_is_rebuilt(cache_directory, build, corrupt_file):
    corrupt_file(get_or_build_directory(cache_directory / "entry", build) / "weights")
    assert (get_or_build_directory(cache_directory / "entry", build) / "weights").read_bytes() == CONTENT
    assert build.call_count == 2


def test_entry_is_read_only_after_its_timestamps_change(cache_directory, build):
    path = get_or_build_directory(cache_directory / "entry", build) / "weights"
    with mock.patch.object(cache, "_compute_checksum", wraps=cache._compute_checksum) as compute_checksum:
        get_or_build_directory(path.parent, build)
        assert compute_checksum.call_count == 0
        os.utime(path, (1, 1))  # as after copying the cache to another machine
        for _ in range(3):
            get_or_build_directory(path.parent, build)
        assert compute_checksum.call_count == 1
    assert build.call_count == 1


def test_entry_without_checksums_is_kept_and_then_verified(cache_directory, build):
    (directory := cache_directory / "entry").mkdir(parents=True)
    (directory / "weights").write_bytes(CONTENT)
    get_or_build_directory(directory, build)
    assert build.call_count == 0
    zero_second_half(directory / "weights")
    get_or_build_directory(directory, build)
    assert build.call_count == 1


def test_build_removes_temporary_files_of_killed_process(cache_directory, build):
    script = (
        "import os; from anytell.runtime.caching.cache import *; "
        "get_or_build_directory(get_cache_directory() / 'entry', lambda new: ((new / 'partial').touch(), os._exit(9)))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert list(cache_directory.rglob("partial"))
    get_or_build_directory(cache_directory / "entry", build)
    assert [path.name for path in cache_directory.iterdir() if path.is_dir()] == ["entry"]
    assert not list(cache_directory.rglob("partial"))


def test_second_builder_logs_that_it_waits(cache_directory, build, monkeypatch):
    has_logged = threading.Event()
    monkeypatch.setattr(cache.logger, "info", lambda message, *_: "waiting" in message and has_logged.set())
    second_builder = threading.Thread(target=get_or_build_directory, args=(cache_directory / "entry", build))

    def build_slowly(directory):
        second_builder.start()
        assert has_logged.wait(20)
        build(directory)

    get_or_build_directory(cache_directory / "entry", build_slowly)
    second_builder.join()
    assert build.call_count == 1


def test_unwritable_or_full_cache_names_the_variable(cache_directory, build):
    with pytest.raises(ModelError, match=r"No space left.*ANYTELL_CACHE"):
        get_or_build_directory(cache_directory / "entry", mock.Mock(side_effect=OSError(errno.ENOSPC, "No space left")))
    assert not (cache_directory / "entry").exists()
    (cache_directory / "file").touch()
    with pytest.raises(ModelError, match="ANYTELL_CACHE"):
        get_or_build_directory(cache_directory / "file" / "towers" / "entry", build)


def test_missing_home_directory_fails_only_when_an_entry_is_built(monkeypatch, build):
    for name in ("HOME", "ANYTELL_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", mock.Mock(side_effect=KeyError))
    with ResultCache("jobs") as results:
        results.put([(get_file_version(__file__), b"caption")])
        assert results.get(get_file_version(__file__)) == b"caption"
    with pytest.raises(ModelError, match=r"no home directory.*ANYTELL_CACHE"):
        get_or_build_directory(get_cache_directory() / "towers" / "entry", build)


@pytest.fixture
def indexed_file(tmp_path):
    (path := tmp_path / "private-album" / "a.jpg").parent.mkdir()
    path.touch()
    with ResultCache("vectors") as results:
        results.put([(get_file_version(path), b"private-value" * 1000)])
    return path


def read_database_bytes(cache_directory):
    return b"".join(path.read_bytes() for path in cache_directory.rglob("*.sqlite*"))


@pytest.mark.parametrize("is_renamed", [False, True])
def test_eviction_erases_path_and_value_from_database_file(cache_directory, indexed_file, is_renamed):
    directory = indexed_file.parent
    assert b"private-" in read_database_bytes(cache_directory)
    if is_renamed:
        directory = directory.rename(directory.with_name("renamed"))
    else:
        indexed_file.unlink()
    with ResultCache("vectors") as results:
        results.evict_missing_files(directory)
    assert b"private-" not in read_database_bytes(cache_directory)


def test_eviction_keeps_entries_of_unmounted_file_system(indexed_file, tmp_path):
    version = get_file_version(indexed_file)._replace(device="another")
    shutil.rmtree(indexed_file.parent)
    with ResultCache("vectors") as results:
        results.put([(version, b"value")])
        results.evict_missing_files(tmp_path / "other")
        assert results.get(version) == b"value"


def test_corrupt_value_is_a_cache_miss(cache_directory, indexed_file):
    with closing(sqlite3.connect(next(cache_directory.rglob("*.sqlite")))) as connection, connection:
        connection.execute("UPDATE files SET value = zeroblob(length(value))")
    with ResultCache("vectors") as results:
        assert results.get(get_file_version(indexed_file)) is None


def test_only_unused_databases_expire(cache_directory):
    for settings in ("old", "recent"):
        with ResultCache("jobs", settings):
            pass
        if settings == "old":
            (old_path,) = cache_directory.rglob("*.sqlite")
    os.utime(old_path, (0, old_path.stat().st_mtime - 8 * 86400))
    result_cache.delete_expired_results()
    assert not old_path.exists() and len(list(cache_directory.rglob("*.sqlite"))) == 1
