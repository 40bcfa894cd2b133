import numpy as np
import onnx
import pytest

from anytell.runtime.execution import backend

MATMUL_GRAPH = """<ir_version: 10, opset_import: ["" : 21]> g (uint8[n, 515] x) => (float[n, 40] y) {
    product = MatMulInteger(x, weight)
    unscaled = Cast<to = 1>(product)
    y = Mul(unscaled, scale)
}"""


def open_matmul_graph(path, weights):
    model = onnx.parser.parse_model(MATMUL_GRAPH)
    for node, (name, tensor) in zip(model.graph.node[::2], weights.items(), strict=True):
        initializer = onnx.numpy_helper.from_array(tensor, name)
        onnx.external_data_helper.set_external_data(initializer, name)
        initializer.ClearField("raw_data")
        model.graph.initializer.append(initializer)
        node.input[1] = name
    path.write_bytes(model.SerializeToString())
    return backend.OnnxGraph(path, weights)


@pytest.mark.parametrize("row_count", [1, 5])
@pytest.mark.parametrize("force_requantization", [False, True])
def test_full_range_weights_do_not_saturate_on_this_cpu(tmp_path, monkeypatch, row_count, force_requantization):
    if force_requantization:
        monkeypatch.setattr(backend, "_detect_int8_overflow", lambda: True)
    matrix = np.random.default_rng(0).integers(60, 128, (515, 40), np.int8)
    graph = open_matmul_graph(tmp_path / "g.onnx", {"x.weight": matrix, "x.scale": np.ones(40, np.float32)})
    activations = np.full((row_count, 515), 255, np.uint8)
    np.testing.assert_allclose(graph(x=activations)["y"], activations.astype(int) @ matrix, rtol=0.005)


def test_weights_are_unchanged_if_the_kernel_does_not_saturate(tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "_detect_int8_overflow", lambda: False)
    matrix = np.random.default_rng(0).integers(60, 128, (515, 40), np.int8)
    graph = open_matmul_graph(tmp_path / "g.onnx", {"x.weight": matrix, "x.scale": np.ones(40, np.float32)})
    np.testing.assert_array_equal(graph(x=np.ones((2, 515), np.uint8))["y"][0], matrix.sum(0))
