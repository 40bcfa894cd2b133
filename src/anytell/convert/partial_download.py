"""Downloads one half of a dual encoder from a safetensors file on the hub, by byte range."""

import hashlib
import json
import os
import struct
from collections.abc import Iterator
from pathlib import Path

from anytell.errors import ModelError, reraise_signal_handler_error
from anytell.runtime.caching.cache import compute_digest, get_cache_directory, slugify
from anytell.runtime.model_directory.download import Repository, convert_hub_error
from anytell.runtime.model_directory.sources import is_source_enabled
from anytell.runtime.model_directory.tower_cache import TENSOR_SHA256
from anytell.runtime.model_directory.weights import WEIGHTS_FILE

MAX_HEADER_BYTES = 100_000_000  # the limit of the safetensors format


def fetch_tensor_subset(repository: Repository) -> Path:
    """Return a safetensors file that has at least the tensors whose names start with `repository.tensor_prefix`.

    An interrupted download resumes. The data is verified if TENSOR_SHA256 has the repository.
    """
    from filelock import FileLock
    from huggingface_hub import hf_hub_url, try_to_load_from_cache

    if Path(repository.name).is_dir():
        return Path(repository.name, WEIGHTS_FILE)
    if isinstance(cached := try_to_load_from_cache(repository.name, WEIGHTS_FILE, revision=repository.revision), str):
        return Path(cached)
    filename = f"{slugify(repository.name)}-{repository.tensor_prefix}-{compute_digest(repository.revision)[:8]}"
    path = get_cache_directory() / "checkpoints" / f"{filename}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            if not is_source_enabled("hub"):
                raise ModelError(f"{repository.name} is not cached, and ANYTELL_MODEL_SOURCES excludes hub")
            _download_tensors(hf_hub_url(repository.name, WEIGHTS_FILE, revision=repository.revision), repository, path)
    return path


def _download_tensors(url: str, repository: Repository, path: Path) -> None:
    from tqdm import tqdm

    header, start, stop = _read_subset_header(url, repository.tensor_prefix)
    partial_path = path.with_suffix(".partial")
    with partial_path.open("a+b") as file:
        if file.tell() < len(header):
            file.truncate(0)
            file.write(header)
        downloaded_bytes = file.seek(0, os.SEEK_END) - len(header)
        bar_options = {"unit": "B", "unit_scale": True, "desc": repository.name, "disable": None}
        with tqdm(total=stop - start, initial=downloaded_bytes, **bar_options) as progress_bar:
            for chunk in _stream_range(url, start + downloaded_bytes, stop):
                progress_bar.update(file.write(chunk))
        file.seek(len(header))
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if digest != TENSOR_SHA256.get(repository, digest):
        partial_path.unlink()
        raise ModelError(
            f"the download of {repository.name} has SHA-256 {digest}, expected {TENSOR_SHA256[repository]}; try again"
        )
    partial_path.replace(path)


def _read_subset_header(url: str, tensor_prefix: str) -> tuple[bytes, int, int]:
    """Return the safetensors header of the selected tensors, and their byte range in the file at `url`."""
    (header_size,) = struct.unpack("<Q", b"".join(_stream_range(url, 0, 8)))
    if header_size > MAX_HEADER_BYTES:
        raise ModelError(f"{url} is not a safetensors file: its header has {header_size} bytes")
    entries = json.loads(b"".join(_stream_range(url, 8, 8 + header_size)))
    entries = {name: entry for name, entry in entries.items() if name.startswith(tensor_prefix)}
    offsets = [entry["data_offsets"] for entry in entries.values()]
    start, stop = min(offsets, default=[0])[0], max(offsets, default=[0])[-1]
    if not entries or stop - start != sum(end - begin for begin, end in offsets):
        raise ModelError(f"{url} has no contiguous range of tensors with the prefix {tensor_prefix!r}")
    for entry in entries.values():
        entry["data_offsets"] = [offset - start for offset in entry["data_offsets"]]
    header = json.dumps(entries).encode()
    return struct.pack("<Q", len(header)) + header, 8 + header_size + start, 8 + header_size + stop


def _stream_range(url: str, start: int, stop: int) -> Iterator[bytes]:
    """Yield the bytes from `start` up to `stop` of the file at `url`."""
    from huggingface_hub import constants, get_session
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

    if start >= stop:
        return
    headers = build_hf_headers() | {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
    try:
        with get_session().stream("GET", url, headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT) as response:
            hf_raise_for_status(response)
            if response.status_code != 206:
                raise OSError(f"status {response.status_code} for a range request, expected 206")
            yield from response.iter_bytes()
    except Exception as error:  # huggingface_hub propagates the exceptions of its HTTP library
        reraise_signal_handler_error(error)
        raise convert_hub_error(url, error) from error
