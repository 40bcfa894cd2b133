"""Expansion of path arguments and directories into media files."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from anytell.errors import InputError
from anytell.inputs.files import is_url

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".gif", ".webp", ".avif", ".heic", ".heif", ".hif"}
    | {".bmp", ".tif", ".tiff", ".jp2", ".j2k", ".jpx", ".ppm", ".pgm", ".pbm", ".pnm", ".tga", ".psd", ".ico"}
    | {".qoi", ".pcx", ".dds", ".sgi"}
)
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".f4v", ".ogv"}
    | {".mpg", ".mpeg", ".m2v", ".vob", ".ts", ".mts", ".m2ts", ".mxf", ".dv", ".rm", ".rmvb", ".y4m", ".h264", ".hevc"}
)
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
_IGNORED_PREFIXES = (".", "@eaDir", "__MACOSX", "$RECYCLE.BIN", "System Volume Information")

type ErrorHandler = Callable[[InputError], None]


def get_suffix(path: str | Path) -> str:
    return Path(path).suffix.lower()


def is_directory(argument: str) -> bool:
    return os.path.isdir(argument)  # noqa: PTH112 - Path("") is the current directory


def is_media_argument(argument: str) -> bool:
    """Return whether `argument` is a path or URL rather than text. A nonexistent `x.jpg` counts as a path."""
    if is_url(argument):
        return len(argument.split()) == 1
    return os.path.lexists(argument) or get_suffix(argument) in MEDIA_SUFFIXES


def expand_wildcards(arguments: Iterable[str]) -> list[str]:
    """Replace each pattern with its sorted matches, as a POSIX shell does. A pattern without matches is kept.

    Brackets are literal, as on Windows. A question mark is a wildcard only before a media suffix: it ends many texts.
    """
    expanded_arguments = []
    for argument in arguments:
        is_pattern = "*" in argument or ("?" in argument and get_suffix(argument) in MEDIA_SUFFIXES)
        matches = glob.glob(argument.replace("[", "[[]")) if is_pattern and not is_url(argument) else []  # noqa: PTH207
        expanded_arguments += sorted(matches) or [argument]
    return expanded_arguments


def expand(arguments: Iterable[str | Path], on_error: ErrorHandler) -> Iterator[str]:
    """Yield `arguments` in order, replacing each directory with its media files, recursively and sorted by name."""
    for argument in map(str, arguments):
        if not is_directory(argument):
            yield argument
            continue
        paths = _walk_directory(argument, on_error, frozenset())
        if (first_path := next(paths, None)) is None:
            on_error(InputError(f"{argument}: directory contains no image or video files"))
        else:
            yield first_path
            yield from paths


def _walk_directory(directory: str, on_error: ErrorHandler, ancestors: frozenset[Path]) -> Iterator[str]:
    if (resolved_directory := Path(directory).resolve()) in ancestors:  # symbolic link cycle
        return
    try:
        with os.scandir(directory) as entries:
            entry_by_path = {entry.path: entry for entry in entries if not entry.name.startswith(_IGNORED_PREFIXES)}
    except OSError as error:
        on_error(InputError(f"{directory}: {error.strerror}"))
        return
    for path in sorted(entry_by_path):
        suffix = os.path.splitext(path)[1].lower()  # noqa: PTH122 - a Path per file would double the time of the walk
        if _is_directory_entry(entry_by_path[path]):
            yield from _walk_directory(path, on_error, ancestors | {resolved_directory})
        elif suffix in MEDIA_SUFFIXES and not (suffix in (".ts", ".mts") and _is_typescript(path)):
            yield path


def _is_directory_entry(entry: os.DirEntry[str]) -> bool:
    """Return `is_directory(entry.path)`, with a system call only for a symbolic link."""
    try:
        return entry.is_dir()
    except OSError:
        return False


def _is_typescript(path: str) -> bool:
    """Return whether a .ts or .mts file is TypeScript. An MPEG transport stream has a NUL in its first packets."""
    if not os.access(path, os.R_OK) or not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return b"\0" not in file.read(4096)
