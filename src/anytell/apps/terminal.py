"""The standard streams: their encoding, their failures, and the escaping of control characters."""

import io
import os
import re
import sys
from typing import NoReturn, TextIO, override

from anytell.errors import InputError

_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_TERMINAL_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")  # excludes tab, LF and CR


def escape_control_characters(text: str, *, keep_whitespace: bool = False) -> str:
    """Replace control characters with backslash escapes, so that `text` cannot split a line or control the terminal."""
    pattern = _TERMINAL_CONTROL_CHARACTER if keep_whitespace else _CONTROL_CHARACTER
    return pattern.sub(lambda match: repr(match[0])[1:-1], text)


class _ClosedStream(io.BufferedIOBase):
    """Replaces a standard stream that was closed at start-up. Reading or writing raises an error that names it."""

    def __init__(self, name: str) -> None:
        self.name = name

    @override
    def readable(self) -> bool:
        return True

    @override
    def writable(self) -> bool:
        return True

    def _raise_error(self, *_: object) -> NoReturn:
        raise InputError(f"{self.name} is closed")

    read = read1 = write = _raise_error


def configure_standard_streams() -> None:
    """Make standard output UTF-8, and replace the streams that Python sets to None because they were closed.

    Otherwise `print(file=sys.stderr)` would write to standard output, and native code to the next file opened.
    """
    if None in (sys.stdin, sys.stdout, sys.stderr):
        while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:  # occupies the closed descriptors
            pass
        sys.stderr = sys.stderr or os.fdopen(descriptor, "w", errors="backslashreplace")
        sys.stdin = sys.stdin or io.TextIOWrapper(_ClosedStream("standard input"))  # type: ignore[type-var]
        sys.stdout = sys.stdout or io.TextIOWrapper(_ClosedStream("standard output"))  # type: ignore[type-var]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def discard_output(stream: TextIO) -> None:
    """Redirect `stream` to the null device, so that later writes and the flush at exit succeed."""
    descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(descriptor, stream.fileno())
    os.close(descriptor)
