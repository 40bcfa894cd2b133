"""Writes sidecar files, and checks the names derived from a file name for collisions."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Protocol

from anytell.apps.file_runner import BatchJob, is_media_file
from anytell.apps.output_formats import CaptionRecord
from anytell.errors import InputError, LimitError, UsageError
from anytell.inputs.files import write_atomic
from anytell.inputs.folders import VIDEO_SUFFIXES, get_suffix
from anytell.runtime.caching.result_cache import ResultCache, get_file_version

MAX_SIDECAR_BYTES = 16 << 20


class SidecarFormat(Protocol):
    @property
    def merges(self) -> bool:
        """Whether captions are merged into an existing sidecar."""

    def get_path(self, file: str) -> Path:
        """Return the path of the sidecar of the image or video `file`."""

    def serialize(self, record: CaptionRecord, existing_data: bytes | None) -> bytes:
        """Return the content of the sidecar. `existing_data` is None unless there is a sidecar to merge into."""


class SidecarWriter:
    """Writes the sidecars of one format, and reports failures to `job`."""

    def __init__(self, sidecar_format: SidecarFormat, job: BatchJob, *, overwrite: bool) -> None:
        self.format, self.job = sidecar_format, job
        self.updates_existing = overwrite or sidecar_format.merges

    def select_files(self, files: Iterable[str], output_path: Path | None) -> list[str]:
        """Return the `files` that have a sidecar path of their own. Raise UsageError if one is `output_path`."""
        selected_files = drop_collisions(files, self._get_collision_key, "sidecar path", self.job)
        if output_path:
            output_keys = {_normalize_path(output_path), _normalize_path(Path(os.path.realpath(output_path)))}
            for file in selected_files:
                if self._get_collision_key(file) in output_keys:
                    raise UsageError(f"--output {output_path} is also the sidecar of {file}; expected a different path")
        return selected_files

    def skip_existing(self, files: Iterable[str], cache: ResultCache | None) -> Iterator[str]:
        """Yield the files that have no sidecar, or whose result an interrupted run of this job stored in `cache`."""
        for file in files:
            has_sidecar = os.path.lexists(self.format.get_path(file)) and os.path.lexists(file)
            if has_sidecar and not (cache and cache.get(get_file_version(file))):
                self.job.advance_progress()
                self._report_skipped_file(file)
            else:
                yield file

    def write_sidecar(self, record: CaptionRecord) -> None:
        """Write the sidecar of `record`, unless it already has that content. A symbolic link is replaced."""
        path = self.format.get_path(record.file)
        try:
            if is_media_file(path) or (path.exists() and path.samefile(record.file)):
                raise InputError(f"sidecar {path} resolves to an image or video; media files are never written")
            existing_data = self._read_existing(path)
            data = self.format.serialize(record, existing_data if self.format.merges else None)
            if data != existing_data:
                write_atomic(path, data, overwrite=self.updates_existing, follow_symlinks=False)
        except FileExistsError:
            self._report_skipped_file(record.file)
        except OSError as error:
            self.job.report_failure(f"cannot write sidecar {path}: {error.strerror}")
        except InputError as error:
            self.job.report_failure(error)

    def _read_existing(self, path: Path) -> bytes | None:
        if not path.is_file():
            return None
        if (byte_count := path.stat().st_size) <= MAX_SIDECAR_BYTES:
            return path.read_bytes()
        if self.format.merges:
            raise LimitError(f"sidecar {path} has {byte_count:,} bytes, expected at most {MAX_SIDECAR_BYTES:,}")
        return None

    def _get_collision_key(self, file: str) -> str:
        return _normalize_path(self.format.get_path(file))

    def _report_skipped_file(self, file: str) -> None:
        name = self.format.get_path(file).name
        self.job.report_warning(f"{file}: skipped because {name} exists; pass --append or --overwrite to update it")


def _normalize_path(path: Path) -> str:
    """Resolve the directory of `path` and case-fold its name, as most non-Linux file systems ignore case."""
    return os.path.join(os.path.realpath(path.parent), path.name.casefold())  # noqa: PTH118


def drop_collisions(files: Iterable[str], key: Callable[[str], object], key_name: str, job: BatchJob) -> list[str]:
    """Deduplicate `files`, then drop and report those with equal `key` values.

    If exactly one of the colliding files is an image, as in a Live Photo, it is kept and the videos are dropped.
    """
    # abspath does not resolve symbolic links, so a link and its target stay distinct.
    unique_files = list({os.path.abspath(file): file for file in files}.values())  # noqa: PTH100
    files_by_key = defaultdict(list)
    for file in unique_files:
        files_by_key[key(file)].append(file)
    rejected_files = set()
    for group in files_by_key.values():
        if len(group) == 1:
            continue
        images = [file for file in group if get_suffix(file) not in VIDEO_SUFFIXES]
        for file in group:
            if images != [file]:
                rejected_files.add(file)
                other_file = group[1] if file == group[0] else group[0]
                job.advance_progress()
                job.report_failure(f"{file}: {key_name} collides with that of {other_file}; rename one of the files")
    return [file for file in unique_files if file not in rejected_files]


def remove_temporary_files(directories: Iterable[Path]) -> None:
    """Delete the temporary files that `write_atomic` left in `directories` when its process was killed."""
    for directory in directories:
        for path in directory.glob(f".anytell-{'[0-9a-f]' * 16}.tmp"):
            path.unlink(missing_ok=True)
