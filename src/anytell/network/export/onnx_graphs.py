"""Exports PyTorch networks as ONNX graphs that reference their weights by name, as external initializers."""

import logging
import re
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

import onnx_ir as ir
import onnxscript.optimizer
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from anytell.convert.towers import IMAGE_SIZE
from anytell.network.decoder_step import DecoderStep, EncoderGraph
from anytell.network.export.quantization import ActivationRange, FusedAttention, Int8Attention, build_export_model
from anytell.network.seq2seq import Seq2SeqModel
from anytell.network.towers import TowerModule
from anytell.network.transformer import SSRU
from anytell.runtime.model_directory.config import Seq2SeqConfig

# Maps a pattern for input names to their dynamic axes. The batch axis is always dynamic.
DYNAMIC_AXES = {
    "ids|mask|states|words|grid|tokens|image_tokens|asked|source_pieces": [1],
    "source_bias": [3],
    "ancestors": [2, 3],
    r"past_[kv]_\d+": [2],
    **{
        rf"(source|past)_{name}_\d+": [axis]
        for name, axis in (FusedAttention.cache_axes | Int8Attention.cache_axes | SSRU.cache_axes).items()
    },
}


class _PositionalAdapter(nn.Module):
    """Adapts a network with keyword inputs and a dict output to the exporter's positional inputs and outputs."""

    def __init__(self, network: nn.Module, input_names: list[str]) -> None:
        super().__init__()
        self.network, self.input_names = network, input_names

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        return tuple(self.network(**dict(zip(self.input_names, inputs, strict=True))).values())


def _get_dynamic_axes(input_name: str) -> dict[int, object]:
    axes = [axis for pattern, axes in DYNAMIC_AXES.items() if re.fullmatch(pattern, input_name) for axis in axes]
    return dict.fromkeys([0, *axes], torch.export.Dim.DYNAMIC)


def export_graph(
    path: Path, network: nn.Module, example_inputs: Mapping[str, Tensor], activation_ranges: dict[str, ActivationRange]
) -> None:
    """Write `network` to `path` as an int8 graph. Each dynamic axis of `example_inputs` needs a size of at least 2."""
    export_model = build_export_model(network, activation_ranges)
    with torch.no_grad():
        output_names = list(export_model(**example_inputs))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _PositionalAdapter(export_model, list(example_inputs)).eval(),
            ([tensor.clone() for tensor in example_inputs.values()],),
            input_names=list(example_inputs),
            output_names=output_names,
            dynamic_shapes=([_get_dynamic_axes(name) for name in example_inputs],),
            opset_version=23,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    graph = program.model.graph
    weight_names = {f"network.{name}" for name in export_model.state_dict()}
    weights = [graph.initializers.pop(name) for name in list(graph.initializers) if name in weight_names]
    for weight in weights:  # make the weights graph inputs, so that the optimizer cannot constant-fold them
        weight.const_value = None
        graph.inputs.append(weight)
    onnxscript.optimizer.optimize(program.model)
    for weight in weights:
        graph.inputs.remove(weight)
        if weight.uses():
            _register_external_initializer(graph, weight)
    ClearMetadataAndDocStringPass()(program.model)
    for value in (*graph.inputs, *graph.initializers.values(), *(value for node in graph for value in node.outputs)):
        value.metadata_props.clear()
    ir.save(program.model, path)


def _register_external_initializer(graph: ir.Graph, weight: ir.Value) -> None:
    """Register `weight` as an external initializer under its stored name, with any language key reduced to "@"."""
    assert weight.name and weight.dtype and weight.shape is not None
    name = weight.name = re.sub(r"@[^.]+", "@", weight.name.removeprefix("network.").removeprefix("model."))
    weight.const_value = ir.ExternalTensor(name, 0, None, weight.dtype, shape=weight.shape, name=name)
    graph.register_initializer(weight)


def export_tower(path: Path, tower: TowerModule) -> None:
    """Export `tower` with dynamic per-row scales, because its varied inputs could exceed any calibrated range."""
    if tower.config.words:
        example_inputs = {"ids": torch.zeros(3, 5, dtype=torch.int64), "mask": torch.ones(3, 5, dtype=torch.bool)}
    else:
        example_inputs = {"pixels": torch.zeros(3, IMAGE_SIZE, IMAGE_SIZE, 3, dtype=torch.uint8)}
    export_graph(path, tower, example_inputs, {})


def _build_encoder_inputs(config: Seq2SeqConfig) -> dict[str, Tensor]:
    """Return example encoder inputs with batch size 3 and length 5."""
    inputs = {name: torch.ones((3, size) if name == "vector" else (3, 5, size)) for name, size in config.inputs.items()}
    if "ids" in inputs:
        inputs["ids"] = torch.zeros(3, 5, dtype=torch.int64)
    if not inputs.keys() & {"vector", "grid"}:
        inputs["mask"] = torch.ones(3, 5, dtype=torch.bool)
    return inputs


def _build_step_inputs(encoder_outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return example decoder step inputs with batch size 3, 2 beams and 9 cached tokens."""
    cache_inputs = {
        name: tensor.new_zeros([size or 9 for size in tensor.shape])
        for name, tensor in encoder_outputs.items()
        if name.startswith(("source_", "past_"))
    }
    if "past_cell_0" in cache_inputs:
        cache_inputs |= {name: cell.repeat(1, 2, 1) for name, cell in cache_inputs.items() if name.startswith("past_")}
    else:
        cache_inputs["ancestors"] = torch.zeros(3, 1, 2, 11)
    token_ids = torch.zeros(3, 2, dtype=torch.int64)
    return cache_inputs | {
        "tokens": token_ids,
        "asked": token_ids,
        "voice": token_ids[:, 0],
        "choices": torch.zeros(6, dtype=torch.bool),
        "columns": torch.zeros(11, dtype=torch.int64),
    }


def export_seq2seq(
    directory: Path,
    model: Seq2SeqModel,
    activation_ranges: dict[str, ActivationRange],
    shortlist: Tensor | None = None,
    *,
    write_graph: Callable[[Path, nn.Module, Mapping[str, Tensor], dict[str, ActivationRange]], None] = export_graph,
) -> None:
    """Write `encode.onnx` and `step.onnx`. If the weights have shortlists, pass any language's as `shortlist`."""
    config, encoder_inputs = model.eval().config, _build_encoder_inputs(model.config)
    activation_ranges = {f"model.{name}": bounds for name, bounds in activation_ranges.items()}
    encoder = EncoderGraph(model, next(iter(config.spaces), None), use_shortlist=shortlist is not None)
    write_graph(directory / "encode.onnx", encoder, encoder_inputs, activation_ranges)
    with torch.no_grad():
        step_inputs = _build_step_inputs(build_export_model(encoder, {})(**encoder_inputs))
    step = DecoderStep(model, config.languages[0], shortlist)
    write_graph(directory / "step.onnx", step, step_inputs, activation_ranges)
