"""Shared by the subcommands that process many files: options, progress, error reporting, resumption and output."""

import argparse
import io
import math
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from itertools import batched, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from anytell.apps.arguments import make_range_parser, print_diagnostic
from anytell.apps.terminal import escape_control_characters
from anytell.errors import InputError, UsageError
from anytell.inputs.files import write_atomic
from anytell.inputs.folders import MEDIA_SUFFIXES, expand, get_suffix, is_directory, is_media_argument
from anytell.inputs.media import DEFAULT_FRAME_COUNT, MAX_FRAME_COUNT
from anytell.runtime.caching.result_cache import ResultCache, delete_expired_results
from anytell.runtime.file_pipeline import MAX_BATCH_FILES

if TYPE_CHECKING:
    from tqdm import tqdm

TEXT_BATCH_SIZE = 256
PROGRESS_INTERVAL_SECONDS = 60


def add_tower_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--vision", metavar="TOWER", help="image tower, such as clip (default: set by the model)")


def add_vision_arguments(parser: argparse.ArgumentParser) -> None:
    add_tower_argument(parser)
    parser.add_argument(
        "--frames",
        type=make_range_parser(int, 1, MAX_FRAME_COUNT),
        default=DEFAULT_FRAME_COUNT,
        metavar="N",
        help="number of frames to sample from each video (default: %(default)s)",
    )


def add_text_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--text", action="store_true", help="treat every argument as text, even if it is a file path")


def validate_output_path(path: Path | None, inputs: Iterable[str | Path], *, overwrite: bool) -> None:
    """Raise if `path` cannot or must not be written, so that a subcommand fails before it runs the model."""
    if path is None or path.is_char_device() or path.is_fifo():
        return
    if path.is_dir():
        raise UsageError(f"--output {path} is a directory; expected a file path")
    if is_media_file(path):
        raise UsageError(f"--output {path} is an image or video path; media files are never written")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"--output {path} exists; pass --overwrite to replace it")
    if path.exists() and any(os.path.exists(file) and path.samefile(file) for file in inputs):  # noqa: PTH110
        raise UsageError(f"--output {path} is also an input file; expected a different path")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write --output {path}: {path.parent} is not a writable directory")


def is_media_file(path: Path) -> bool:
    """Return whether `path`, after resolving symbolic links, has an image or video suffix."""
    return get_suffix(os.path.realpath(path)) in MEDIA_SUFFIXES


class BatchJob:
    """One run over the input `arguments`. Reports each failure and continues; shows its progress if it is long."""

    def __init__(self, arguments: Sequence[str], *, is_slow: bool = False) -> None:
        """`is_slow` states that each file takes seconds."""
        self.arguments = arguments
        self.failure_count = 0
        self._is_long_running = len(arguments) > (1 if is_slow else MAX_BATCH_FILES) or any(
            map(is_directory, arguments)
        )
        self._processed_count = 0
        self._start_time = self._last_report_time = time.monotonic()
        self._progress_bar: tqdm | None = None

    def __enter__(self) -> Self:
        # Pillow's warnings about metadata and image size do not name the file.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        delete_expired_results()
        if self._is_long_running and sys.stderr.isatty():
            from tqdm import tqdm

            self._progress_bar = tqdm(total=self._file_count, unit="file", smoothing=0, leave=False)
        return self

    def __exit__(self, *_: object) -> None:
        if self._progress_bar is not None:
            self._progress_bar.close()

    @property
    def exit_status(self) -> int:
        return 1 if self.failure_count else 0

    @cached_property
    def _file_count(self) -> int:
        return sum(1 for _ in expand(self.arguments, lambda _: None))

    def advance_progress(self) -> None:
        """Count one file. Without a terminal, report the progress once per PROGRESS_INTERVAL_SECONDS."""
        self._processed_count += 1
        if self._progress_bar is not None:
            self._progress_bar.update()
        elif self._is_long_running and (now := time.monotonic()) - self._last_report_time >= PROGRESS_INTERVAL_SECONDS:
            self._last_report_time = now
            remaining_count = max(self._file_count - self._processed_count, 0)
            minutes = math.ceil(remaining_count * (now - self._start_time) / self._processed_count / 60)
            self.report_warning(f"{self._processed_count} of {self._file_count} files; about {minutes} min remaining")

    def report_warning(self, message: str) -> None:
        with self._suspend_progress_bar():
            print_diagnostic(escape_control_characters(message))

    def report_failure(self, error: object) -> None:
        self.failure_count += 1
        self.report_warning(str(error))

    def filter_successes[T](self, outcomes: Iterable[tuple[str, T | InputError]]) -> Iterator[tuple[str, T]]:
        """Yield the (name, result) pairs of `outcomes` that succeeded, and report the errors."""
        for name, outcome in outcomes:
            self.advance_progress()
            if isinstance(outcome, InputError):
                self.report_failure(outcome)
            else:
                yield name, outcome

    @contextmanager
    def open_resume_cache(self, *settings: object) -> Iterator[ResultCache | None]:
        """Yield the result cache from which an interrupted job with the same `settings` resumes; None if it is short.

        The cache is deleted when the block exits without an exception.
        """
        if not self._is_long_running:
            yield None
            return
        with ResultCache("jobs", Path.cwd(), list(self.arguments), *settings) as cache:
            yield cache
            cache.delete()

    def write_output(self, chunks: Iterable[str], path: Path | None = None, *, overwrite: bool = False) -> None:
        """Stream `chunks` to standard output, or write them atomically to `path`. Empty output creates no file."""
        buffer = io.BytesIO()
        for chunk in chunks:
            data = chunk.encode(errors="backslashreplace")  # a file name may be invalid UTF-8
            if path:
                buffer.write(data)
                continue
            with self._suspend_progress_bar() if sys.stdout.isatty() else nullcontext():
                sys.stdout.buffer.write(data)  # UTF-8 regardless of the locale
                sys.stdout.buffer.flush()
        if path and buffer.tell():
            write_atomic(path, buffer.getvalue(), overwrite=overwrite)
        elif path:
            self.report_warning(f"no results; --output {path} was not written")

    def _suspend_progress_bar(self) -> AbstractContextManager:
        return nullcontext() if self._progress_bar is None else self._progress_bar.external_write_mode()


def map_texts_and_files[T](
    job: BatchJob,
    process_texts: Callable[[list[str]], Iterable[T]],
    process_files: Callable[[Iterable[str]], Iterable[tuple[str, T | InputError]]],
    *,
    force_text: bool,
) -> Iterator[tuple[Literal["file", "text"], str, T]]:
    """Yield (input type, name, result) for each input of `job` that succeeds, in input order.

    An argument is a text, an image, a video or a directory; with `force_text`, every argument is a text.
    """
    for is_file_group, group in groupby(job.arguments, lambda argument: not force_text and is_media_argument(argument)):
        if is_file_group:
            for file, result in job.filter_successes(process_files(expand(group, job.report_failure))):
                yield "file", file, result
        else:
            for texts in batched(group, TEXT_BATCH_SIZE, strict=False):
                for text, result in job.filter_successes(zip(texts, process_texts(list(texts)), strict=True)):
                    yield "text", text, result
