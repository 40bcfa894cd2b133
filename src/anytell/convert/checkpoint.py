"""Reads the tensors of a transformers checkpoint as float32 arrays, without PyTorch."""

import json
import pickle
import struct
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from anytell.errors import ModelError
from anytell.runtime.model_directory.weights import WEIGHTS_FILE, Tensors, read_weights

PICKLE_FILE = "pytorch_model.bin"
_STORAGE_DTYPES = {
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "BFloat16Storage": "<u2",  # NumPy has no bfloat16
    "DoubleStorage": "<f8",
    "LongStorage": "<i8",
    "IntStorage": "<i4",
}
_LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C


def read_json_file(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"checkpoint file {path} is missing or is not valid JSON ({error})") from None


def read_checkpoint_tensors(directory: Path) -> Tensors:
    """Return the tensors of `model.safetensors` in `directory`, or else those of `pytorch_model.bin`."""
    if (directory / WEIGHTS_FILE).exists():
        return read_weights(directory / WEIGHTS_FILE)
    if not (path := directory / PICKLE_FILE).exists():
        raise ModelError(f"checkpoint {directory} has neither {WEIGHTS_FILE} nor {PICKLE_FILE}")
    try:
        return _read_pickle(path)
    except Exception as error:  # unpickling corrupt data can raise any exception
        raise ModelError(f"cannot read the weight file {path} ({type(error).__name__}: {error})") from error


def _convert_to_float32(array: np.ndarray) -> np.ndarray:
    """Convert a floating-point array, or the uint16 bit patterns of a bfloat16 one. Integer arrays are unchanged."""
    if array.dtype == np.uint16:
        return (array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array


@dataclass(frozen=True)
class _TensorView:
    """The position of a pickled tensor in its storage, in elements."""

    storage_key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def select_elements(self, storage: np.ndarray) -> np.ndarray:
        # Unlike `as_strided`, the constructor verifies that the view lies inside the buffer.
        strides = [stride * storage.itemsize for stride in self.strides]
        return np.ndarray(self.shape, storage.dtype, storage, self.offset * storage.itemsize, strides)


class _RestrictedUnpickler(pickle.Unpickler):
    """Loads a state dict as `_TensorView` objects. It refuses every other global, so a file cannot execute code."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.storage_dtypes: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda storage_key, offset, shape, strides, *_: _TensorView(storage_key, offset, shape, strides)
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name in _STORAGE_DTYPES:
                return _STORAGE_DTYPES[name]
        raise pickle.UnpicklingError(f"global {module}.{name} is not allowed in a state dict")

    def persistent_load(self, persistent_id: Any) -> str:
        _, dtype, storage_key, *_ = persistent_id
        if dtype not in _STORAGE_DTYPES.values():
            raise pickle.UnpicklingError(f"storage {storage_key} has the unsupported type {dtype!r}")
        self.storage_dtypes[storage_key] = dtype
        return storage_key


def _read_pickle(path: Path) -> Tensors:
    """Read the ZIP format of `torch.save`, or the sequential format that it wrote before PyTorch 1.6."""
    with path.open("rb") as file:
        if file.peek(4).startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(file) as archive:
                prefix = archive.namelist()[0].partition("/")[0]
                unpickler = _RestrictedUnpickler(archive.open(f"{prefix}/data.pkl"))
                views = unpickler.load()
                buffers = {key: _read_member(archive, f"{prefix}/data/{key}") for key in unpickler.storage_dtypes}
        else:
            magic_number, _protocol, _system_info = (_RestrictedUnpickler(file).load() for _ in range(3))
            if magic_number != _LEGACY_MAGIC_NUMBER:
                raise ValueError("not a file written by torch.save")
            unpickler = _RestrictedUnpickler(file)
            views, buffers = unpickler.load(), {}
            for key in _RestrictedUnpickler(file).load():
                (element_count,) = struct.unpack("<Q", file.read(8))
                byte_count = element_count * np.dtype(unpickler.storage_dtypes[key]).itemsize
                buffers[key] = file.read(min(byte_count, path.stat().st_size))
    storages = {
        key: _convert_to_float32(np.frombuffer(buffer, unpickler.storage_dtypes[key]))
        for key, buffer in buffers.items()
    }
    return {name: view.select_elements(storages[view.storage_key]) for name, view in views.items()}


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Return a member that `torch.save` stored. It never compresses, so a member is no larger than the archive."""
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"member {name} is compressed")
    return archive.read(name)
