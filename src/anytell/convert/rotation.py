"""Orthogonal rotations that make a pre-norm Transformer easier to quantize, as in QuaRot (Ashkboos et al., 2024).

A few outlier channels of the residual stream would determine every row's int8 scale. A rotation spreads them over all
channels. RMSNorm without a gain commutes with it, so it is folded into the weights and the function is unchanged.
"""

from functools import cache

import numpy as np

from anytell.runtime.model_directory.weights import Tensors


@cache
def build_rotation(size: int) -> np.ndarray:
    """Return the DCT-IV matrix, which is orthogonal and symmetric, and has no entry above sqrt(2 / size)."""
    centers = np.arange(size) + 0.5
    return (np.cos(np.pi / size * np.outer(centers, centers)) * (2 / size) ** 0.5).astype(np.float32)


def rotate_blocks(matrix: np.ndarray, block_size: int) -> np.ndarray:
    """Rotate each block of `block_size` consecutive values along the last axis."""
    return (matrix.reshape(-1, block_size) @ build_rotation(block_size)).reshape(matrix.shape)


def rotate_states(states: np.ndarray, *, center: bool) -> np.ndarray:
    """Rotate rows that are added to the residual stream. With `center`, LayerNorm on them equals RMSNorm."""
    return rotate_blocks(states - states.mean(-1, keepdims=True) if center else states, states.shape[-1])


def rotate_output(tensors: Tensors, module_name: str, *, center: bool) -> None:
    """Rotate the output of a linear module that is added to the residual stream, in place."""
    tensors[f"{module_name}.weight"] = rotate_states(tensors[f"{module_name}.weight"].T, center=center).T
    if f"{module_name}.bias" in tensors:
        tensors[f"{module_name}.bias"] = rotate_states(tensors[f"{module_name}.bias"], center=center)


def rotate_inputs(tensors: Tensors, norm_name: str, *module_names: str) -> None:
    """Fold a normalization's gain and bias into the linear modules that follow it, and rotate their inputs, in place.

    The input of a module may be a concatenation of several normalized states.
    """
    gain, bias = tensors[f"{norm_name}.weight"], tensors.pop(f"{norm_name}.bias", None)
    tensors[f"{norm_name}.weight"] = np.ones_like(gain)
    for module_name in module_names:
        weight = tensors[f"{module_name}.weight"]
        state_count = weight.shape[1] // len(gain)
        if bias is not None:
            tensors[f"{module_name}.bias"] = tensors.get(f"{module_name}.bias", 0) + weight @ np.tile(bias, state_count)
        tensors[f"{module_name}.weight"] = rotate_blocks(weight * np.tile(gain, state_count), len(gain))
