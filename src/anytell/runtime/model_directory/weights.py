"""Weight files: symmetric per-channel int8 quantization, in the layout of ONNX Runtime's matrix multiplication."""

import json
import math
from collections.abc import Collection, Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from anytell.errors import ModelError
from anytell.runtime.caching.cache import get_cache_directory

Tensors = dict[str, np.ndarray]
WEIGHTS_FILE = "model.safetensors"
SHORTLIST_TENSOR = "shortlist"  # the optional tensor "shortlist.@de" lists the token IDs that German output may use
# The activation range of a linear module whose graph reads the tensors `input_scale` and `input_zero_point` instead.
STORED_RANGE = (-math.inf, math.inf)
# Without VNNI, x86 adds the uint8 x int8 products of the inputs 2i and 2i + 1 in a saturating int16: 255 * 128 fits.
MAX_PAIR_SUM = 128
_BLOCK_SIZE = 2**20  # entries that are requantized at once


def _compute_pair_peaks(rows: np.ndarray) -> np.ndarray:
    """Return the largest absolute sum of the entries 2i and 2i + 1 in each row of `rows` [out, in]."""
    pair_sums = np.add(rows[:, :-1:2], rows[:, 1::2], dtype=np.promote_types(rows.dtype, np.int16))
    return np.abs(pair_sums, out=pair_sums).max(1, initial=0)


def quantize_weights(tensors: Mapping[str, np.ndarray]) -> Tensors:
    """Quantize each matrix `x.weight` and embedding matrix `x.table` to int8, adding the per-row scales `x.scale`.

    `x.weight` is transposed from [out, in] to [in, out]. A matrix that is already int8 is unchanged.
    The scale also keeps the sum of each pair of inputs within MAX_PAIR_SUM, which costs a fraction of a bit.
    """
    stored_tensors = dict(tensors)
    for name, tensor in tensors.items():
        module_name, _, parameter_name = name.rpartition(".")
        if parameter_name in ("weight", "table") and tensor.ndim == 2 and tensor.dtype != np.int8:
            peaks = np.max([tensor.max(1), -tensor.min(1), _compute_pair_peaks(tensor)], axis=0)
            scale = np.maximum(peaks, 1e-12) / np.float32(127)
            scaled_tensor = tensor / scale[:, None]
            quantized_tensor = np.rint(scaled_tensor, out=scaled_tensor).astype(np.int8)
            stored_tensors[name] = quantized_tensor.T if parameter_name == "weight" else quantized_tensor
            stored_tensors[f"{module_name}.scale"] = scale
    return stored_tensors


def limit_pair_sums(stored_tensors: Mapping[str, np.ndarray], parameter_names: Collection[str]) -> Tensors:
    """Requantize each output channel that exceeds MAX_PAIR_SUM, in the int8 matrices named `x.PARAMETER_NAME`.

    Such channels come from release 0.4.0 and from models that were published in int8. No input array is modified.
    """
    tensors = dict(stored_tensors)
    for name, tensor in stored_tensors.items():
        module_name, _, parameter_name = name.rpartition(".")
        if tensor.dtype != np.int8 or parameter_name not in parameter_names:
            continue
        rows = tensor.T if parameter_name == "weight" else tensor
        blocks = [slice(*bounds) for bounds in pairwise([*range(0, len(rows), _BLOCK_SIZE // rows.shape[1]), None])]
        peaks = np.concatenate([_compute_pair_peaks(rows[block]) for block in blocks])
        if peaks.max() > MAX_PAIR_SUM:
            factors = 127 / np.where(peaks > MAX_PAIR_SUM, peaks, 127).astype(np.float32)
            limited_rows = np.empty_like(rows)
            for block in blocks:
                np.rint(rows[block] * factors[block, None], out=limited_rows[block], casting="unsafe")
            tensors[name] = limited_rows.T if parameter_name == "weight" else limited_rows
            tensors[f"{module_name}.scale"] = stored_tensors[f"{module_name}.scale"] / factors
    return tensors


def dequantize_weights(stored_tensors: Mapping[str, np.ndarray]) -> Tensors:
    """Convert the output of `quantize_weights` back to float tensors in the original layout."""
    tensors = dict(stored_tensors)
    for name, tensor in stored_tensors.items():
        module_name, _, parameter_name = name.rpartition(".")
        if tensor.dtype == np.int8:
            scale = tensors.pop(f"{module_name}.scale")
            tensors[name] = (tensor.T if parameter_name == "weight" else tensor) * scale[:, None]
    return tensors


def write_weights(directory: Path, tensors: Mapping[str, np.ndarray]) -> None:
    """Quantize `tensors` and write them to WEIGHTS_FILE in `directory`."""
    stored_tensors = {name: np.ascontiguousarray(tensor) for name, tensor in quantize_weights(tensors).items()}
    (directory / WEIGHTS_FILE).write_bytes(save(stored_tensors))


def compact_weights_file(path: Path) -> None:
    """Rewrite a weight file with float32 tensors of ndim > 1 as float16, and duplicate tensors as aliases."""
    stored_tensors: Tensors = {}
    name_by_content: dict[tuple, str] = {}
    aliases: dict[str, str] = {}
    for name, tensor in read_weights(path).items():
        original_name = name_by_content.setdefault((tensor.dtype, tensor.shape, tensor.tobytes()), name)
        if original_name != name:
            aliases[name] = original_name
        elif tensor.dtype == np.float32 and tensor.ndim > 1:
            stored_tensors[name] = tensor.astype(np.float16)
        else:
            stored_tensors[name] = tensor
    path.write_bytes(save(stored_tensors, metadata={"copies": json.dumps(aliases)}))


def _upcast_half_precision(tensor: np.ndarray) -> np.ndarray:
    return tensor.astype(np.float32) if tensor.dtype.name in ("float16", "bfloat16") else tensor


def read_weights(path: Path, name_prefix: str = "") -> Tensors:
    """Read a safetensors file, converting float16 and bfloat16 to float32 and resolving aliases.

    Only the tensors whose names start with `name_prefix` are read. Int8 tensors stay quantized.
    """
    try:
        path.open("rb").close()  # safetensors reports every failure to open a file as FileNotFoundError
        with safe_open(path, "numpy", backend="pread") as file:  # a memory map would double the peak memory
            names = [name for name in file.offset_keys() if name.startswith(name_prefix)]
            if any(file.get_slice(name).get_dtype() == "BF16" for name in names):
                import ml_dtypes  # noqa: F401 - registers the bfloat16 dtype with NumPy
            tensors = {name: _upcast_half_precision(file.get_tensor(name)) for name in names}
            aliases = json.loads((file.metadata() or {}).get("copies", "{}"))
    except (SafetensorError, FileNotFoundError) as error:
        is_cached = path.is_relative_to(get_cache_directory())
        remedy = f"delete {path.parent}, which is then created again" if is_cached else "copy or download it again"
        raise ModelError(f"weight file {path} is missing or corrupt ({error}); {remedy}") from error
    except (PermissionError, IsADirectoryError) as error:
        raise ModelError(f"cannot read weight file {path}: {error.strerror}") from error
    return tensors | {name: tensors[original_name].copy() for name, original_name in aliases.items()}
