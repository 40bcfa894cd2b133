"""Downloads the gzip files of Mozilla's translators, with limits on time and on size."""

import gzip
import hashlib
import io
import os
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from http.client import HTTPException, HTTPResponse
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from anytell.convert.mozilla.conversion import MozillaFiles
from anytell.errors import ModelError, UnreachableSourceError, UsageError
from anytell.inputs.files import is_url

DEFAULT_BASE_URL = "https://storage.googleapis.com/moz-fx-translations-data--303e-prod-translations-data"
RESPONSE_TIMEOUT_SECONDS = 5.0  # for DNS, the connection and the response headers together
STALL_TIMEOUT_SECONDS = 15.0
MIN_BYTES_PER_SECOND = 2000  # on average, after STALL_TIMEOUT_SECONDS
MAX_AUXILIARY_BYTES = 2**25  # of a vocabulary or a shortlist, for which the registry has no size

type ProgressCallback = Callable[[int, int], None]  # takes the bytes received, and the total of the requested files


def _get_base_url() -> str:
    base_url = os.environ.get("ANYTELL_MOZILLA_URL", "").strip() or DEFAULT_BASE_URL
    if not is_url(base_url):
        raise UsageError(f"ANYTELL_MOZILLA_URL must start with http:// or https://, got {base_url!r}")
    return base_url.rstrip("/")


def _open_url(url: str) -> HTTPResponse:
    """Return the response to a GET request, or raise TimeoutError after RESPONSE_TIMEOUT_SECONDS.

    A socket timeout would not cover DNS resolution, and would start again for each address of the host.
    """
    future: Future[HTTPResponse] = Future()

    def send_request() -> None:
        try:
            # Without Accept-Encoding, Google Cloud Storage may decompress a gzip object before sending it.
            request = Request(url, headers={"User-Agent": "anytell", "Accept-Encoding": "gzip"})
            future.set_result(urlopen(request, timeout=STALL_TIMEOUT_SECONDS))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=send_request, daemon=True).start()
    return future.result(RESPONSE_TIMEOUT_SECONDS)


class _Downloader:
    """Downloads files from one server in sequence, and reports their combined progress."""

    def __init__(self, base_url: str, progress: ProgressCallback | None) -> None:
        self.base_url, self.progress = base_url, progress
        self.completed_bytes = 0

    def _read_body(self, url: str, max_bytes: int) -> io.BytesIO:
        body, start_time = io.BytesIO(), time.monotonic()
        with _open_url(url) as response:
            content_length = response.length or 0
            while chunk := response.read1(2**18):
                body.write(chunk)
                total_bytes = max(content_length, body.tell())
                if total_bytes > max_bytes:
                    raise ModelError(f"{url} exceeds the size limit of {max_bytes:,} bytes")
                if time.monotonic() - start_time > STALL_TIMEOUT_SECONDS + body.tell() / MIN_BYTES_PER_SECOND:
                    raise TimeoutError(f"received fewer than {MIN_BYTES_PER_SECOND} bytes per second")
                if self.progress:
                    self.progress(self.completed_bytes + body.tell(), self.completed_bytes + total_bytes)
        if body.tell() < content_length:
            raise ModelError(f"incomplete download of {url}: received {body.tell():,} of {content_length:,} bytes")
        self.completed_bytes += body.tell()
        body.seek(0)
        return body

    def download_file(self, path: str, max_bytes: int) -> bytes:
        """Return the decompressed content of the gzip file `path`, which may have at most `max_bytes` bytes."""
        url = f"{self.base_url}/{path}"
        try:
            body = self._read_body(url, max_bytes + max_bytes // 100)  # gzip expands incompressible data
        except HTTPError as error:
            error.close()
            error_class = UnreachableSourceError if error.code >= 500 else ModelError
            raise error_class(f"cannot download {url}: HTTP {error.code} {error.reason}") from error
        except (OSError, HTTPException, ValueError) as error:
            reason = str(getattr(error, "reason", error)) or f"no response in {RESPONSE_TIMEOUT_SECONDS:g} s"
            raise UnreachableSourceError(f"cannot reach {self.base_url}: {reason}") from error
        try:
            content = gzip.GzipFile(fileobj=body).read(max_bytes + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise ModelError(f"{url} is not a valid gzip file: {error}") from error
        if len(content) > max_bytes:
            raise ModelError(f"{url} exceeds the size limit of {max_bytes:,} bytes after decompression")
        return content


def download_files(paths: Mapping[str, str], sha256: str, size: int, progress: ProgressCallback | None) -> MozillaFiles:
    """Download a translator, and verify the `sha256` of its weights; see `fetch.fetch_mozilla_model`."""
    downloader = _Downloader(_get_base_url(), progress)
    model = downloader.download_file(paths["model"], size)
    if (actual_sha256 := hashlib.sha256(model).hexdigest()) != sha256:
        raise ModelError(f"{downloader.base_url}/{paths['model']} has the SHA-256 {actual_sha256}, expected {sha256}")
    vocabulary_keys = ["vocab"] if "vocab" in paths else ["srcVocab", "trgVocab"]
    *vocabularies, shortlist = (
        downloader.download_file(paths[key], MAX_AUXILIARY_BYTES) for key in (*vocabulary_keys, "lexicalShortlist")
    )
    return MozillaFiles(model, vocabularies[0], vocabularies[-1], shortlist)
