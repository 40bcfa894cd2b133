"""Measure each graph's utilization of the peak single-core int8 matrix throughput. Invoked by `speed.py`."""

import math
import tempfile
import time
import timeit
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from samples import T5_MODEL, TEST_SETS, sample_images, sample_sentences, translate_texts

import anytell
from anytell.loading import load_components
from anytell.network.export.token_merging import MERGE_COUNT_BY_LAYER
from anytell.runtime.execution.backend import Graph, OnnxBackend, OnnxGraph
from anytell.runtime.model import Model
from anytell.runtime.model_directory.components import ModelComponent
from anytell.runtime.model_directory.config import TowerConfig
from anytell.runtime.model_directory.tower_cache import read_tower_config
from anytell.runtime.model_directory.weights import SHORTLIST_TENSOR


def measure_peak_rate() -> float:
    """Return the best operations per second over repeated int8 matrix products whose operands fit the CPU cache."""
    signature = '<ir_version: 10, opset_import: ["" : 21]> g (uint8[512, 512] x) => (int32[512, 512] y)'
    model = onnx.parser.parse_model(signature + "{ y = MatMulInteger(x, w) }")
    matrix = np.ones((512, 512), np.uint8)
    model.graph.initializer.append(onnx.numpy_helper.from_array(matrix.view(np.int8), "w"))
    with tempfile.TemporaryDirectory() as directory:
        onnx.save(model, path := Path(directory, "matmul.onnx"))
        graph = OnnxGraph(path, {})
    durations = timeit.repeat(lambda: graph(x=matrix), timer=time.thread_time, number=10, repeat=30)
    return 2 * 512**3 / min(durations) * 10


def count_operations_per_token(component: ModelComponent, graph_name: str, lang: str) -> int:
    """Return the operations per input token in the graph's matrix products with stored weights."""
    initializers = onnx.load(component.directory / f"{graph_name}.onnx", load_external_data=False).graph.initializer
    weight_count = sum(
        math.prod(tensor.dims)
        for tensor in initializers
        if tensor.data_type == tensor.INT8 and tensor.name.endswith(".weight")
    )
    if graph_name == "step":
        embeddings = component.weights[f"words.@{component.network_config.get_vocabulary_name(lang)}.pieces.table"]
        weight_count += len(component.weights.get(f"{SHORTLIST_TENSOR}.@{lang}", embeddings)) * embeddings.shape[1]
    return 2 * weight_count


def compute_mean_image_tokens(config: TowerConfig) -> float:
    """Return the token count of one image, averaged over the layers after any token merging."""
    if not config.merges_tokens:
        return config.positions
    return config.positions - sum(
        merge_count * (1 - layer_index / config.stack.layers)
        for layer_index, merge_count in MERGE_COUNT_BY_LAYER.items()
    )


class ProfilingBackend(OnnxBackend):
    """Accumulates the CPU time and operation count of each graph, excluding operations on padding."""

    def __init__(self) -> None:
        super().__init__(1)
        self.seconds: dict[str, float] = defaultdict(float)
        self.operation_counts: dict[str, float] = defaultdict(float)

    def open_graph(self, component: ModelComponent, graph_name: str, lang: str = "", space: str = "") -> Graph:
        graph = super().open_graph(component, graph_name, lang, space)
        operations_per_token = count_operations_per_token(component, graph_name, lang)
        image_token_count = 0.0
        if graph_name == "tower" and component.kind == "vision":
            image_token_count = compute_mean_image_tokens(read_tower_config(component.resolve_tower_directory()))

        def run_profiled(**inputs: Any) -> dict[str, Any]:
            start_time = time.thread_time()
            outputs = graph(**inputs)
            self.seconds[graph_name] += time.thread_time() - start_time
            token_count = inputs["tokens"].size if "tokens" in inputs else inputs.get("mask", np.ones(1)).sum()
            self.operation_counts[graph_name] += operations_per_token * (image_token_count or token_count)
            return outputs

        return run_profiled


def profile_workload(
    workload: str, model_name: str, run_inference: Callable[[Model, list], object], inputs: list, peak_rate: float
) -> None:
    backend = ProfilingBackend()
    model = Model(model_name, load_components(model_name), backend, threads=1, reload=anytell.load)
    run_inference(model, inputs[:1])
    backend.seconds.clear()
    backend.operation_counts.clear()
    start_time = time.process_time()
    run_inference(model, inputs)
    total_seconds = time.process_time() - start_time
    for graph_name, seconds in backend.seconds.items():
        if seconds > 0.03 * total_seconds:
            utilization = backend.operation_counts[graph_name] / seconds / peak_rate
            print(f"| {workload} | `{graph_name}` | {seconds / total_seconds:.0%} | {utilization:.0%} |")
    total_utilization = sum(backend.operation_counts.values()) / total_seconds / peak_rate
    print(f"| {workload} | all | 100% | {total_utilization:.0%} |", flush=True)


def benchmark_utilization(args: Namespace) -> None:
    peak_rate = measure_peak_rate()
    print(f"\n| Workload | Graph | Fraction of time | Utilization of one core's {peak_rate / 1e9:.0f} int8 GOP/s |")
    print("|---|---|---|---|")
    multi30k_texts, _ = sample_sentences(args.data, TEST_SETS["Multi30k"], args.scale_count(256))
    flores_texts, _ = sample_sentences(args.data, TEST_SETS["FLORES"], args.scale_count(96))
    image_paths = list(sample_images(args.data, args.scale_count(48)))
    profile_workload("t5-small, FLORES", T5_MODEL, translate_texts, flores_texts, peak_rate)
    profile_workload("`small`, Multi30k", "small", translate_texts, multi30k_texts, peak_rate)
    profile_workload("Embed sentences", "small", Model.embed, multi30k_texts, peak_rate)
    profile_workload("Caption images", "default", Model.caption, image_paths, peak_rate)
