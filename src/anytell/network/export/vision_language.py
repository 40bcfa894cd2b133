"""Exports the two graphs of a vision-language model."""

from collections.abc import Callable
from pathlib import Path

import torch

from anytell.network.export.onnx_graphs import export_graph
from anytell.network.vision_language import build_vision_language_module
from anytell.runtime.vision_language.config import VisionLanguageNetworkConfig


def export_vision_language(
    directory: Path, config: VisionLanguageNetworkConfig, write_graph: Callable[..., None] = export_graph
) -> None:
    """Write `image_tokens.onnx` and `step.onnx`. They contain no weights, so the modules are left uninitialized."""
    decoder = config.decoder
    cache = torch.zeros(3, decoder.key_value_head_count, 9, decoder.head_size)
    inputs_by_graph = {
        "image_tokens": {"pixels": torch.zeros(2, config.image_size, config.image_size, 3, dtype=torch.uint8)},
        "step": {
            "image_tokens": torch.zeros(3, 7, decoder.hidden_size),
            "tokens": torch.zeros(3, 4, dtype=torch.int64),
            "asked": torch.zeros(3, 2, dtype=torch.int64),
            "choices": torch.zeros(6, dtype=torch.bool),
            "columns": torch.zeros(20, dtype=torch.int64),
            "ancestors": torch.zeros(3, 1, 11, 20),
            **{f"past_{name}_{index}": cache.clone() for index in range(decoder.layer_count) for name in "kv"},
        },
    }
    for graph_name, inputs in inputs_by_graph.items():
        module = build_vision_language_module(config, graph_name).to_empty(device="cpu").requires_grad_(False)
        write_graph(directory / f"{graph_name}.onnx", module, inputs, {})
