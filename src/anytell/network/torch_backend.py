"""Runs the runtime's graphs as PyTorch modules: on a GPU, during training, and as the full-precision reference."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import nn

from anytell.errors import UsageError
from anytell.network.classifier import TokenClassifier, VectorClassifier
from anytell.network.cuda_graphs import CudaGraphStep
from anytell.network.decoder_step import DecoderStep, EncoderGraph
from anytell.network.language_model import build_language_model, read_language_model
from anytell.network.modality_gap import MemoryBridge
from anytell.network.seq2seq import Seq2SeqModel
from anytell.network.towers import Bridge, load_tensors, load_tower
from anytell.network.transformer import Embedding
from anytell.network.vision_language import load_vision_language_module
from anytell.runtime.execution.backend import Graph
from anytell.runtime.model_directory.component_config import ComponentConfig
from anytell.runtime.model_directory.components import ModelComponent
from anytell.runtime.model_directory.config import TowerConfig
from anytell.runtime.model_directory.weights import dequantize_weights

DEVICE_OUTPUT_PREFIXES = ("source_", "past_", "next_past_", "states", "words")  # only consumed by another graph


def resolve_device(name: str) -> torch.device:
    """Return the device called `name`, where "torch" means the CPU. Raise `UsageError` if it is unavailable."""
    try:
        device = torch.device("cpu" if name == "torch" else name)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError, NotImplementedError) as error:
        raise UsageError(f"device {name!r} is not available: {str(error).splitlines()[0][:120]}") from None
    return device


def get_autocast_dtype(network: nn.Module) -> torch.dtype | None:
    """Return bfloat16 for a network with RMSNorm, because T5's activations overflow float16, and otherwise None.

    None selects autocast's current dtype: float16, or bfloat16 during training.
    """
    return torch.bfloat16 if any(isinstance(module, nn.RMSNorm) for module in network.modules()) else None


def cast_decoder_to_half(model: Seq2SeqModel) -> None:
    """Cast the decoder's matrices to half precision in place, so that autocast does not cast them at every step."""
    dtype = get_autocast_dtype(model) or torch.float16
    for module in (*model.decoder.modules(), *model.words.modules()):
        if isinstance(module, nn.Linear | Embedding):
            module.to(dtype)


class TorchGraph:
    """Calls a module with the NumPy interface of an ONNX graph. Outputs for other graphs remain device tensors."""

    def __init__(self, network: nn.Module, input_names: tuple[str, ...] = ()) -> None:
        """Wrap `network`, which receives the inputs in `input_names`, or all inputs if that is empty."""
        self.network, self.input_names = network, input_names
        self.device, self.autocast_dtype = next(network.parameters()).device, get_autocast_dtype(network)

    def __call__(self, **inputs: Any) -> dict[str, Any]:
        tensors = {name: torch.as_tensor(inputs[name], device=self.device) for name in self.input_names or inputs}
        is_cuda = self.device.type == "cuda"
        # CUDA graph capture is incompatible with autocast's weight cache.
        autocast = torch.autocast("cuda", self.autocast_dtype, cache_enabled=False) if is_cuda else nullcontext()
        with torch.no_grad(), autocast:
            outputs = self.network(**tensors)
        return {
            name: tensor if name.startswith(DEVICE_OUTPUT_PREFIXES) else _to_numpy(tensor)
            for name, tensor in outputs.items()
        }


def _to_numpy(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.float() if tensor.is_floating_point() else tensor).cpu().numpy()


def _build_network(component: ModelComponent, *, from_checkpoint: bool) -> nn.Module:
    """Build the module of `component`. A token classifier has SmoothQuant layers only in its exported weights."""
    config = component.config
    if component.model_type == "siglip_image_encoder":
        return MemoryBridge(**config["network"])
    if component.kind == "vision":
        return Bridge(**config["network"])
    if component.kind != "classifier":
        return Seq2SeqModel(component.network_config)
    label_count = len(config["labels"])
    with torch.device("meta"):
        if component.model_type == "vector_classifier":
            return VectorClassifier(**config["network"], input_count=config["sides"], label_count=label_count)
        return TokenClassifier(TowerConfig.parse(config["network"]), label_count, smoothquant=not from_checkpoint)


def load_network(component: ModelComponent) -> nn.Module:
    """Load `component` from the full-precision weights that it declares, if they exist, or else from its int8 ones."""
    tensors = dequantize_weights(component.weights)
    checkpoint_path = component.directory / component.parse_config(ComponentConfig).float_weights
    from_checkpoint = checkpoint_path.is_file()
    network = _build_network(component, from_checkpoint=from_checkpoint)
    if from_checkpoint:
        tensors |= load_file(checkpoint_path)
    load_tensors(network, tensors)
    return network.eval()


class TorchBackend:
    """The PyTorch implementation of `runtime.execution.backend.Backend`."""

    worker_count = 1  # PyTorch parallelizes within a batch
    runs_batch_on_one_core = False

    def __init__(self, device: str, threads: int | None = None) -> None:
        """`threads` changes PyTorch's process-wide thread count; None leaves it as it is."""
        self.device = resolve_device(device)
        self.batch_scale = 4 if self.device.type == "cpu" else 16
        self.networks: dict[Path, nn.Module] = {}
        if threads:
            torch.set_num_threads(threads)

    def open_graph(self, component: ModelComponent, graph_name: str, lang: str = "", space: str = "") -> Graph:
        if graph_name == "tower":
            assert component.tower
            return TorchGraph(load_tower(component.tower, component.root).to(self.device))
        if graph_name == "score":
            language_model = build_language_model(*read_language_model(component.resolve_tower_directory()))
            return TorchGraph(language_model.to(self.device))
        if component.model_type == "vision_language":
            return TorchGraph(load_vision_language_module(component, graph_name).to(self.device))
        if component.directory not in self.networks:
            self.networks[component.directory] = load_network(component).to(self.device)
        network = self.networks[component.directory]
        if not isinstance(network, Seq2SeqModel):
            return TorchGraph(network, ("summary",) if graph_name == "bridge" else ())
        is_cuda = self.device.type == "cuda"
        if is_cuda:
            cast_decoder_to_half(network)
        if graph_name == "encode":
            return TorchGraph(EncoderGraph(network, space))
        step = DecoderStep(network, lang)
        return TorchGraph(CudaGraphStep(step) if is_cuda else step)
