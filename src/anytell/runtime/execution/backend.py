"""The `Backend` protocol and its int8 implementation on ONNX Runtime; `network.torch_backend` has the PyTorch one.

A graph file contains no weights. They are passed as external initializers, by name, when the session is created.
"""

import base64
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnxruntime

from anytell.errors import ModelError, reraise_signal_handler_error
from anytell.runtime.model_directory.components import ModelComponent
from anytell.runtime.model_directory.weights import SHORTLIST_TENSOR, WEIGHTS_FILE, limit_pair_sums, read_weights

onnxruntime.disable_telemetry_events()  # in case onnxruntime was imported before anytell set ORT_DISABLE_TELEMETRY

# The ONNX graph (uint8[4, 64] x, int8[64, 16] w) => (int32[4, 16] y) { y = MatMulInteger(x, w) }
_OVERFLOW_PROBE_GRAPH = (
    "CAo6ZQoaCgF4CgF3EgF5Ig1NYXRNdWxJbnRlZ2VyOgASCG92ZXJmbG93WhMKAXgSDgoMCAISCAoCCAQKAghAWhMKAXcSDgoMCAMS"
    "CAoCCEAKAggQYhMKAXkSDgoMCAYSCAoCCAQKAggQQgQKABAV"
)


class Graph(Protocol):
    def __call__(self, **inputs: Any) -> dict[str, Any]:
        """Run the graph and return its outputs by name. Inputs that the graph does not declare are ignored."""


class Backend(Protocol):
    worker_count: int  # number of batches that run concurrently
    batch_scale: int  # batch size relative to the optimum for one CPU core
    runs_batch_on_one_core: bool

    def open_graph(self, component: ModelComponent, graph_name: str, lang: str = "", space: str = "") -> Graph:
        """Load the graph "tower", "score", "bridge", "classify", "encode" or "step" of `component`.

        For "encode" and "step", `lang` selects the target language and `space` the memory projection.
        """


def _create_session(serialized_graph: bytes, options: onnxruntime.SessionOptions) -> onnxruntime.InferenceSession:
    options.intra_op_num_threads = 1  # batching.map_batches parallelizes across batches instead
    options.enable_mem_pattern = False  # input shapes change with every call
    options.log_severity_level = 4
    disabled_optimizers = ["SkipLayerNormFusion"]  # the fused kernel is slower than the two that it replaces
    return onnxruntime.InferenceSession(
        serialized_graph, options, ["CPUExecutionProvider"], disabled_optimizers=disabled_optimizers
    )


@cache
def _detect_int8_overflow() -> bool:
    """Return whether the fast int8 matrix multiplication saturates, as it does on x86 CPUs without VNNI."""
    session = _create_session(base64.b64decode(_OVERFLOW_PROBE_GRAPH), onnxruntime.SessionOptions())
    (product,) = session.run(None, {"x": np.full((4, 64), 255, np.uint8), "w": np.full((64, 16), 127, np.int8)})
    return bool(np.not_equal(product, 64 * 255 * 127).any())


def _raise_if_out_of_memory(error: Exception) -> None:
    """Raise MemoryError if `error` is one, or is ONNX Runtime's report of a failed allocation."""
    if isinstance(error, MemoryError) or "bad_alloc" in str(error) or "Failed to allocate" in str(error):
        raise MemoryError("ONNX Runtime cannot allocate memory") from error


class OnnxGraph:
    """An ONNX Runtime session for a graph file and its weights, which it uses in place.

    `has_lm_head=False` declares that the graph only looks up rows of its embedding matrices, and never multiplies one.
    """

    def __init__(self, path: Path, weights: Mapping[str, np.ndarray], *, has_lm_head: bool = True) -> None:
        serialized_graph = path.read_bytes()
        weights = {name: tensor for name, tensor in weights.items() if name.encode() in serialized_graph}
        if _detect_int8_overflow():  # ONNX Runtime's own remedy, session.x64quantprecision, is a slower kernel
            weights = limit_pair_sums(weights, ("weight", "table") if has_lm_head else ("weight",))
        options = onnxruntime.SessionOptions()
        buffers = [tensor.reshape(-1).view(np.uint8) for tensor in weights.values()]
        buffer_sizes = [len(buffer) for buffer in buffers]
        options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
        self._buffers = buffers  # the session does not keep them alive
        options.add_external_initializers_from_files_in_memory(list(weights), buffers, buffer_sizes)
        try:
            self.session = _create_session(serialized_graph, options)
        except Exception as error:  # ONNX Runtime's exceptions have no narrower common base class
            reraise_signal_handler_error(error)
            _raise_if_out_of_memory(error)
            raise ModelError(f"cannot load the ONNX graph {path}: {str(error).splitlines()[0]}") from error
        self.input_names = [node.name for node in self.session.get_inputs()]
        self.output_names = [node.name for node in self.session.get_outputs()]

    def __call__(self, **inputs: Any) -> dict[str, Any]:
        try:
            outputs = self.session.run(self.output_names, {name: inputs[name] for name in self.input_names})
        except Exception as error:
            _raise_if_out_of_memory(error)
            raise
        return dict(zip(self.output_names, outputs, strict=True))


class OnnxBackend:
    batch_scale = 1
    runs_batch_on_one_core = True

    def __init__(self, threads: int) -> None:
        self.worker_count = threads

    def open_graph(self, component: ModelComponent, graph_name: str, lang: str = "", space: str = "") -> Graph:
        path = component.directory / f"{graph_name}.onnx"
        if graph_name in ("tower", "score"):
            weights = read_weights(component.resolve_tower_directory() / WEIGHTS_FILE)
            return OnnxGraph(path, weights, has_lm_head=graph_name == "score")
        if weight_file := component.config.get("weight_files", {}).get(graph_name):
            return OnnxGraph(path, read_weights(component.directory / weight_file))
        weights = dict(component.weights)
        if lang:  # all languages share one graph, which refers to the tensor "words.@de.bias" as "words.@.bias"
            for group, key in (("words", component.network_config.get_vocabulary_name(lang)), ("spaces", space)):
                prefix = f"{group}.@{key}."
                weights |= {
                    f"{group}.@.{name.removeprefix(prefix)}": tensor
                    for name, tensor in weights.items()
                    if name.startswith(prefix)
                }
        if f"{SHORTLIST_TENSOR}.@{lang}" in weights:
            weights[SHORTLIST_TENSOR] = weights[f"{SHORTLIST_TENSOR}.@{lang}"]
        return OnnxGraph(path, weights, has_lm_head=graph_name != "encode")
