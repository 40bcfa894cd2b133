"""The cache of converted checkpoints.

A directory is named MODEL-DIGEST.EXPORTER.REVISION, so a new exporter or revision causes a new conversion. Finding
one needs neither the network nor huggingface_hub.
"""

import logging
import os
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from anytell.convert.checkpoint import PICKLE_FILE
from anytell.convert.templates import get_exporter_version
from anytell.runtime.caching.cache import compute_digest, get_cache_directory, get_or_build_directory, slugify
from anytell.runtime.model_directory.download import Repository
from anytell.runtime.model_directory.weights import WEIGHTS_FILE

logger = logging.getLogger(__name__)

CONVERSION_DIRECTORY = "translators"
TRANSLATOR_FILES = ("*.json", "*.spm", "spiece.model", "README.md")


class Converter(NamedTuple):
    convert: Callable[[Path, str, Path], None]  # (checkpoint_directory, model_name, output_directory)
    file_patterns: tuple[str, ...] = TRANSLATOR_FILES  # the files to download beside the weights


def _read_local_revision(repository: Repository) -> str | None:
    """Return the revision of `repository` without a network request, or None if it is unknown.

    It is a digest of a directory's modification times, a pinned revision, or the one that the hub cache last saw.
    """
    if (directory := Path(repository.name)).is_dir():
        files = [path for path in sorted(directory.iterdir()) if path.is_file()]
        return compute_digest([(path.name, path.stat().st_mtime_ns) for path in files])
    if repository.revision:
        return repository.revision
    hub_home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    hub_cache = Path(os.environ.get("HF_HUB_CACHE") or Path(hub_home, "hub"))
    try:
        return (hub_cache.expanduser() / f"models--{repository.name.replace('/', '--')}/refs/main").read_text().strip()
    except OSError, RuntimeError:  # RuntimeError if there is no home directory
        return None


def _format_prefix(repository: Repository) -> str:
    return f"{slugify(repository.name)}-{compute_digest(repository.name)[:8]}"


def _get_conversion_directory(repository: Repository, revision: str) -> Path:
    name = f"{_format_prefix(repository)}.{get_exporter_version()[:8]}.{slugify(revision)[:12]}"
    return get_cache_directory() / CONVERSION_DIRECTORY / name


def list_newest_first(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: path.stat().st_mtime_ns, reverse=True)


def list_conversions(repository: Repository) -> list[Path]:
    """Return the cached conversions of `repository` by any exporter and of any revision, newest first."""
    return list_newest_first((get_cache_directory() / CONVERSION_DIRECTORY).glob(f"{_format_prefix(repository)}.*/"))


def find_conversion(repository: Repository) -> Path | None:
    """Return the cached conversion of the current revision of `repository` by the current exporter, if any."""
    if revision := _read_local_revision(repository):
        directory = _get_conversion_directory(repository, revision)
        return directory if directory.is_dir() else None
    exporter_infix = f".{get_exporter_version()[:8]}."
    return next((path for path in list_conversions(repository) if exporter_infix in path.name), None)


def fetch_checkpoint(repository: Repository, file_patterns: tuple[str, ...]) -> Path:
    """Return a local directory with the checkpoint's weights and the files that match `file_patterns`."""
    checkpoint_directory = repository.fetch_files(*file_patterns, WEIGHTS_FILE)
    if not (checkpoint_directory / WEIGHTS_FILE).exists():
        checkpoint_directory = repository.fetch_files(*file_patterns, PICKLE_FILE)
    return checkpoint_directory


def get_or_convert(repository: Repository, get_converter: Callable[[], Converter]) -> Path:
    """Return the converted directory of `repository`, downloading and converting the checkpoint if necessary."""

    @cache
    def fetch_memoized() -> Path:
        return fetch_checkpoint(repository, get_converter().file_patterns)

    def convert_checkpoint(output_directory: Path) -> None:
        checkpoint_directory = fetch_memoized()
        logger.info("converting %s; the result is cached", repository.name)
        get_converter().convert(checkpoint_directory, repository.name, output_directory)

    if not (directory := find_conversion(repository)):
        checkpoint_directory = fetch_memoized()
        # The name of a hub snapshot is its revision.
        directory = _get_conversion_directory(repository, _read_local_revision(repository) or checkpoint_directory.name)
    return get_or_build_directory(directory, convert_checkpoint)
