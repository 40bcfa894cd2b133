"""File I/O: text decoding, decompression, atomic writes, and HTTP downloads with size and time limits."""

import codecs
import errno
import gzip
import lzma
import os
import stat
import threading
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, TYPE_CHECKING

import webencodings

from anytell.errors import InputError, LimitError, UsageError, reraise_signal_handler_error

if TYPE_CHECKING:
    from urllib.request import OpenerDirector

MAX_TEXT_BYTES = 1 << 30  # after decompression
MAX_DOWNLOAD_BYTES = 2**30
DOWNLOAD_TIMEOUT_SECONDS = 120.0
SOCKET_TIMEOUT_SECONDS = 20.0
COMPRESSED_FILE_OPENERS: dict[str, Callable] = {".xz": lzma.open, ".gz": gzip.open}


def normalize_filename(path: str | Path) -> Path:
    """Return the lowercase filename without a compression suffix: `A.TSV.xz` becomes `a.tsv`."""
    filename = Path(Path(path).name.lower())
    return filename.with_suffix("") if filename.suffix in COMPRESSED_FILE_OPENERS else filename


def read_bytes(path: str | Path) -> bytes:
    """Read a file, decompressing it if its suffix is .xz or .gz."""
    try:
        with COMPRESSED_FILE_OPENERS.get(Path(path).suffix.lower(), open)(path, "rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except (lzma.LZMAError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} cannot be decompressed: {error}") from None
    if len(data) > MAX_TEXT_BYTES:
        raise LimitError(f"{path} exceeds the limit of {MAX_TEXT_BYTES >> 20} MiB of uncompressed text; split the file")
    return data


def decode_text(data: bytes, name: str | Path, encoding: str | None = None) -> str:
    """Decode `data`; a byte order mark overrides `encoding` (default UTF-8). `name` appears in error messages."""
    encoding = encoding or "utf-8"
    try:
        text, _ = webencodings.decode(data, webencodings.Encoding(encoding, codecs.lookup(encoding)), "strict")
    except LookupError:
        raise UsageError(f"unknown encoding {encoding!r}; expected a codec name such as utf-8 or cp1252") from None
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{name}, line {line_number}: invalid byte sequence for encoding {error.encoding}; save the file as UTF-8"
        ) from None
    if "\0" in text:
        raise InputError(f"{name} contains NUL characters (binary data or wrong encoding); save it as UTF-8 text")
    return text


def read_text(path: str | Path, encoding: str | None = None) -> str:
    """Read and decode a text file, preserving its line endings."""
    return decode_text(read_bytes(path), path, encoding)


def split_lines(text: str) -> list[str]:
    """Split `text` at LF and CRLF, or at CR if it contains no LF. Line endings are removed."""
    lines = text.replace("\r\n", "\n").split("\n" if "\n" in text else "\r")
    return lines if lines[-1] else lines[:-1]


def write_atomic(path: str | Path, data: bytes, *, overwrite: bool, follow_symlinks: bool = True) -> None:
    """Write `data` to `path` atomically. Raise FileExistsError if `path` exists and `overwrite` is false.

    Without `follow_symlinks`, a symbolic link or special file at `path` is replaced, not written through.
    """
    path = Path(path)
    if follow_symlinks and (path.is_char_device() or path.is_fifo()):
        path.write_bytes(data)
        return
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: directory {path.parent} does not exist")
    target_path = path.resolve() if overwrite and follow_symlinks else path
    temporary_path = target_path.with_name(f".anytell-{os.urandom(8).hex()}.tmp")
    try:
        with temporary_path.open("xb") as file:
            replaces_existing = overwrite and target_path.is_file(follow_symlinks=False)
            if replaces_existing:
                temporary_path.chmod(stat.S_IMODE(target_path.stat().st_mode))
            file.write(data)
            if replaces_existing:  # fsync before the rename, so that a power failure cannot lose both versions
                file.flush()
                os.fsync(file.fileno())
        if overwrite:
            temporary_path.replace(target_path)
        else:
            _link_exclusive(temporary_path, target_path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary_path.unlink(missing_ok=True)


def _link_exclusive(source_path: Path, target_path: Path) -> None:
    """Hard-link or rename `source_path` to `target_path`. Raise FileExistsError if `target_path` exists."""
    try:
        target_path.hardlink_to(source_path)
    except OSError:
        if os.path.lexists(target_path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
        source_path.rename(target_path)  # FAT and some network file systems do not support hard links


def is_url(text: str) -> bool:
    return text[:8].lower().startswith(("http://", "https://"))


def download_url(url: str) -> IO[bytes]:
    """Download `url` into a temporary file, which is deleted when it is closed."""
    from concurrent.futures import Future

    future: Future[IO[bytes]] = Future()

    def run_download() -> None:
        try:
            future.set_result(_fetch_body(url, time.monotonic() + DOWNLOAD_TIMEOUT_SECONDS))
        except Exception as error:
            future.set_exception(error)

    # A socket timeout bounds neither DNS resolution nor slowly sent headers; the timeout on the future bounds both.
    threading.Thread(target=run_download, daemon=True).start()
    try:
        return future.result(DOWNLOAD_TIMEOUT_SECONDS)
    except InputError:
        raise
    except Exception as error:
        reraise_signal_handler_error(error)
        reason = getattr(error, "reason", error)
        if isinstance(reason, TimeoutError):
            raise LimitError(
                f"download timed out (total timeout {DOWNLOAD_TIMEOUT_SECONDS:g} s, "
                f"socket timeout {SOCKET_TIMEOUT_SECONDS:g} s)"
            ) from None
        raise InputError(f"download failed: {error if hasattr(error, 'code') else reason}") from error


def _fetch_body(url: str, deadline: float) -> IO[bytes]:
    """Stream the response body into a temporary file. `deadline` is a `time.monotonic()` value."""
    import string
    import tempfile
    from contextlib import ExitStack
    from urllib.parse import quote, urlsplit

    url_parts = urlsplit(url)
    quoted_url = url_parts._replace(
        path=quote(url_parts.path, string.punctuation), query=quote(url_parts.query, string.punctuation)
    ).geturl()
    with _build_http_opener().open(quoted_url, timeout=SOCKET_TIMEOUT_SECONDS) as response, ExitStack() as cleanup:
        body = cleanup.enter_context(tempfile.SpooledTemporaryFile(2**24))
        content_length = response.length or 0
        while max(content_length, body.tell()) <= MAX_DOWNLOAD_BYTES and (chunk := response.read1(2**18)):
            if time.monotonic() > deadline:
                raise TimeoutError
            body.write(chunk)
        if max(content_length, body.tell()) > MAX_DOWNLOAD_BYTES:
            raise LimitError(f"response body exceeds the download limit of {MAX_DOWNLOAD_BYTES:,} bytes")
        if body.tell() < content_length:
            raise InputError(f"incomplete download: received {body.tell():,} of {content_length:,} bytes")
        body.seek(0)
        cleanup.pop_all()
        return body


def _build_http_opener() -> OpenerDirector:
    """Build a URL opener restricted to HTTP and HTTPS, including for redirects."""
    from urllib import request

    opener = request.OpenerDirector()
    opener.addheaders = [("User-Agent", "anytell")]
    for handler in (
        request.ProxyHandler(),
        request.UnknownHandler(),
        request.HTTPHandler(),
        request.HTTPSHandler(),
        request.HTTPRedirectHandler(),
        request.HTTPDefaultErrorHandler(),
        request.HTTPErrorProcessor(),
    ):
        opener.add_handler(handler)
    return opener
