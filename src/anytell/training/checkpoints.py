"""Training checkpoints, stored as safetensors files and written atomically."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.optim import Optimizer

from anytell.errors import UsageError
from anytell.inputs.files import write_atomic
from anytell.runtime.model_directory.components import FORMAT_VERSION


@dataclass
class Progress:
    """Trainer state other than weights and optimizer state. The field names are keys of the checkpoint metadata.

    No RNG state is stored, because the batch order and all random numbers are derived from the seed and `step`.
    """

    data: str  # digest of the training examples
    step: int = 0
    best: float | None = None  # validation loss of the best checkpoint
    stale: int = 0  # number of validations since the best checkpoint
    best_score: float = 0.0  # its validation metric, if the task has one
    total_steps: int = 0  # planned when the checkpoint was written


def _write_tensors(path: Path, tensors: dict[str, Tensor], **metadata: str) -> None:
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomic(path, save(cpu_tensors, {"anytell_format": str(FORMAT_VERSION), **metadata}), overwrite=True)


def save_weights(path: Path, network: nn.Module) -> None:
    _write_tensors(path, network.state_dict())


def load_weights(path: Path, network: nn.Module) -> None:
    network.load_state_dict(load_file(path))


def save_checkpoint(path: Path, network: nn.Module, optimizers: list[Optimizer], progress: Progress) -> None:
    """Write the weights, the optimizer state and `progress` to `path`."""
    tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
    for optimizer_index, optimizer in enumerate(optimizers):
        for parameter_index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{optimizer_index}/{parameter_index}/{name}": tensor for name, tensor in state.items()}
    _write_tensors(path, tensors, progress=json.dumps(asdict(progress)))


def load_checkpoint(path: Path, network: nn.Module, optimizers: list[Optimizer], dataset_digest: str) -> Progress:
    """Restore `network` and `optimizers` from `path`, which must have been written for the same `dataset_digest`."""
    with safe_open(path, "pt") as file:
        progress = Progress(**json.loads(file.metadata()["progress"]))
    if progress.data != dataset_digest:
        raise UsageError(
            f"cannot resume {path}: dataset digest is {dataset_digest}, expected {progress.data}; "
            "use a new --output directory"
        )
    state_dict = {}
    optimizer_states: list[dict] = [defaultdict(dict) for _ in optimizers]
    for name, tensor in load_file(path).items():
        prefix, *keys = name.split("/")
        if prefix == "network":
            state_dict[keys[0]] = tensor
        else:
            parameter_index, state_name = keys
            optimizer_states[int(prefix)][int(parameter_index)][state_name] = tensor.clone()
    network.load_state_dict(state_dict)
    for optimizer, state in zip(optimizers, optimizer_states, strict=True):
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return progress
