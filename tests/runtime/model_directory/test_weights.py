import numpy as np
import pytest

from anytell.runtime.model_directory import weights
from anytell.runtime.model_directory.weights import dequantize_weights, limit_pair_sums, quantize_weights

PARAMETER_NAMES = ("weight", "table")


def multiply_with_saturation(activations, matrix):
    """Emulate VPMADDUBSW on uint8 `activations` [in] and an int8 `matrix` [in, out]."""
    products = np.pad(activations[:, None].astype(int) * matrix, ((0, len(matrix) % 2), (0, 0)))
    return (products[::2] + products[1::2]).clip(-(2**15), 2**15 - 1).sum(0)


def is_product_exact(tensors, parameter_name):
    matrix = tensors["x.weight"] if parameter_name == "weight" else tensors["x.table"].T
    activations = np.full(len(matrix), 255, np.uint8)
    return np.array_equal(multiply_with_saturation(activations, matrix), activations.astype(int) @ matrix)


@pytest.mark.parametrize("parameter_name", PARAMETER_NAMES)
@pytest.mark.parametrize("input_size", [1, 2, 7, 64])
def test_quantized_weights_never_saturate(parameter_name, input_size):
    matrix = np.random.default_rng(input_size).standard_normal((200, input_size), np.float32)
    stored_tensors = quantize_weights({f"x.{parameter_name}": matrix})
    assert is_product_exact(stored_tensors, parameter_name)
    errors = dequantize_weights(stored_tensors)[f"x.{parameter_name}"] - matrix
    assert (np.abs(errors).max(1) <= np.abs(matrix).max(1) / 127).all()
    limited_tensors = limit_pair_sums(stored_tensors, PARAMETER_NAMES)
    assert all(limited_tensors[name] is tensor for name, tensor in stored_tensors.items())


@pytest.mark.parametrize("parameter_name", PARAMETER_NAMES)
@pytest.mark.parametrize("size", [2, 7, 64])
def test_limit_pair_sums_requantizes_full_range_weights(parameter_name, size, monkeypatch):
    monkeypatch.setattr(weights, "_BLOCK_SIZE", 5 * size)
    name, matrix = f"x.{parameter_name}", np.random.default_rng(size).integers(-128, 128, (size, size), np.int8)
    matrix[:2, :2] = -128
    matrix.flags.writeable = False
    stored_tensors = {name: matrix, "x.scale": np.ones(size, np.float32)}
    limited_tensors = limit_pair_sums(stored_tensors, [parameter_name])
    assert is_product_exact(limited_tensors, parameter_name) and not is_product_exact(stored_tensors, parameter_name)
    expected = dequantize_weights(stored_tensors)[name]
    np.testing.assert_allclose(dequantize_weights(limited_tensors)[name], expected, atol=128 / 127)
    assert limit_pair_sums(stored_tensors, [])[name] is matrix
