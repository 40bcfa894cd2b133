"""Readers for image tower inputs: images and videos as uint8 frames, and precomputed embeddings."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from anytell.errors import AnytellError, InputError, LimitError, UsageError, reraise_signal_handler_error
from anytell.inputs.files import MAX_DOWNLOAD_BYTES, download_url, is_url
from anytell.inputs.media.images import (
    ImageProcessorConfig,
    open_image,
    preprocess_image,
    read_image_frames,
    sample_uniform_indices,
)

__all__ = [
    "DEFAULT_FRAME_COUNT",
    "MAX_FRAME_COUNT",
    "ImageProcessorConfig",
    "MediaSource",
    "open_source",
    "read_media",
    "read_vectors",
    "validate_frame_count",
]

DEFAULT_FRAME_COUNT = 8
MAX_FRAME_COUNT = 256

type EncodedSource = str | os.PathLike[str] | bytes | IO[bytes]
type SingleSource = EncodedSource | bytearray | Image.Image | np.ndarray
type MediaSource = SingleSource | Sequence[SingleSource]


def read_media(
    source: MediaSource, image_config: ImageProcessorConfig, frame_count: int = DEFAULT_FRAME_COUNT
) -> np.ndarray:
    """Read an image, or up to `frame_count` evenly spaced video frames, as uint8 [frames, size, size, 3].

    The format is detected from the content. A `bytes` source never causes file or network access.
    Failures raise an InputError that names the source.
    """
    validate_frame_count(frame_count)
    if isinstance(source, list | tuple) or (isinstance(source, np.ndarray) and source.ndim == 4):
        if not len(source):
            raise InputError("source is an empty list of frames; expected at least 1 frame")
        indices = sample_uniform_indices(len(source), frame_count)
        return _stack_frames([_read_frames(source[index], image_config, 1)[0] for index in indices])
    return _stack_frames(_read_frames(source, image_config, frame_count))


def _stack_frames(frames: list[np.ndarray]) -> np.ndarray:
    """Stack `frames`, padded with white if an `ImageProcessorConfig` that keeps their size left them unequal."""
    stacked_frames = np.full((len(frames), *np.max([frame.shape for frame in frames], axis=0)), 255, np.uint8)
    for destination, frame in zip(stacked_frames, frames, strict=True):
        destination[: frame.shape[0], : frame.shape[1]] = frame
    return stacked_frames


def read_vectors(path: str | Path) -> np.ndarray:
    """Memory-map a .npy file of embeddings as [rows, dim]. Pickled arrays are rejected."""
    try:
        vectors = np.lib.format.open_memmap(path, mode="r")
    except Exception as error:  # NumPy parses the header as a Python literal, which can raise many exception types
        reraise_signal_handler_error(error)
        if isinstance(error, OSError):
            raise InputError(f"{path}: {error.strerror}") from None
        raise InputError(f"{path}: invalid or truncated .npy file; expected a numeric array ({error})") from None
    if vectors.ndim not in (1, 2) or not vectors.size or vectors.dtype.kind not in "fiu":
        raise InputError(
            f"{path}: expected a nonempty numeric array with one vector per row, "
            f"got dtype {vectors.dtype} and shape {list(vectors.shape)}"
        )
    return np.atleast_2d(vectors)


def validate_frame_count(frame_count: int) -> None:
    if not isinstance(frame_count, int | np.integer) or not 1 <= frame_count <= MAX_FRAME_COUNT:
        raise UsageError(f"frames must be from 1 to {MAX_FRAME_COUNT}, got {frame_count!r}")


@contextmanager
def open_source(source: EncodedSource) -> Iterator[IO[bytes]]:
    """Open `source` as a seekable stream. Exceptions in the block become InputErrors that name it."""
    source_name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the data"
    with _wrap_errors(source_name), _open_stream(source) as stream:
        if not stream.read(1):
            raise InputError("the file is empty")
        stream.seek(0)
        yield stream


def _read_frames(source: Any, image_config: ImageProcessorConfig, frame_count: int) -> list[np.ndarray]:
    if isinstance(source, Image.Image | np.ndarray):
        with _wrap_errors("the image"):
            image = _convert_array(source) if isinstance(source, np.ndarray) else _require_open_image(source)
            if frame_count > 1:
                return read_image_frames(image, image_config, frame_count)
            return [preprocess_image(image, image_config)]
    if isinstance(source, bytearray | memoryview):
        source = bytes(source)
    if not isinstance(source, str | os.PathLike | bytes) and not hasattr(source, "read"):
        raise InputError(
            f"source must be a path, URL, bytes, file, image or list of frames, got {type(source).__name__}"
        )
    with open_source(source) as stream:
        if opened_image := open_image(stream, image_config):
            return read_image_frames(opened_image, image_config, frame_count)
        from anytell.inputs.media.video import read_video_frames

        return read_video_frames(stream, image_config, frame_count)


def _convert_array(array: np.ndarray) -> Image.Image:
    """Return `array` as an image. A grayscale array [height, width] may also have 16-bit, 32-bit or float values."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    is_color = array.ndim == 3 and array.shape[2] <= 4 and array.dtype == np.uint8
    if not is_color and not (array.ndim == 2 and array.dtype.kind in "biuf" and array.dtype.name[-5:] != "int64"):
        raise InputError(
            "expected a uint8 array of shape (height, width, 3), (height, width, 4) or (height, width), "
            f"got {array.dtype} of shape {array.shape}"
        )
    return Image.fromarray(array)


def _require_open_image(image: Image.Image) -> Image.Image:
    """Return `image`, unless its file was closed before Pillow, which reads lazily, had loaded the pixels."""
    if getattr(image, "tile", None) and getattr(getattr(image, "fp", None), "closed", image.fp is None):  # type: ignore[attr-defined]
        raise InputError("its file is closed; call load() on the image before the file is closed")
    return image


def _open_file_object(file: IO[bytes]) -> AbstractContextManager[IO[bytes]]:
    """Return a seekable stream at the start of `file`, which stays open."""
    if isinstance(file, io.TextIOBase):
        raise InputError('the file is open in text mode; expected binary mode, as in open(path, "rb")')
    if getattr(file, "closed", False):
        raise InputError("the file is closed")
    if getattr(file, "seekable", bool)():
        file.seek(0)
        return nullcontext(file)
    if len(data := file.read(MAX_DOWNLOAD_BYTES + 1)) > MAX_DOWNLOAD_BYTES:
        raise LimitError(f"the stream exceeds the limit of {MAX_DOWNLOAD_BYTES:,} bytes")
    return io.BytesIO(data)


def _open_stream(source: EncodedSource) -> AbstractContextManager[IO[bytes]]:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if not isinstance(source, str | os.PathLike):
        return _open_file_object(source)
    if isinstance(source, str) and is_url(source):
        return download_url(source)
    path = Path(source)
    if path.exists() and not path.is_file():
        raise InputError(f"expected a regular file, got a {'directory' if path.is_dir() else 'special file'}")
    return path.open("rb")


@contextmanager
def _wrap_errors(source_name: str) -> Iterator[None]:
    """Re-raise any exception as an AnytellError whose message is prefixed with `source_name`."""
    try:
        yield
    except AnytellError as error:
        raise type(error)(f"{source_name}: {error}") from None
    except Image.DecompressionBombError as error:
        raise LimitError(f"{source_name}: {error}") from None
    except MemoryError:
        raise LimitError(f"{source_name}: not enough memory to decode it") from None
    except Exception as error:  # decoders raise almost every built-in exception type on corrupt data
        reraise_signal_handler_error(error)
        reason = getattr(error, "strerror", None) or f"cannot be decoded: {error or type(error).__name__}"
        raise InputError(f"{source_name}: {' '.join(reason.split())}") from error
