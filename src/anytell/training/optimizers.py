"""Optimizers and the learning rate schedule."""

import math
from collections.abc import Mapping
from typing import Any, override

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from anytell.training.options import TrainingOptions


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def _orthogonalize(matrix: Tensor, coefficients: tuple[float, float, float], step_count: int, eps: float) -> Tensor:
    """Return the Newton-Schulz approximation of the nearest semi-orthogonal matrix."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize(matrix.T, coefficients, step_count, eps).T
    a, b, c = coefficients
    matrix = matrix / matrix.norm().clamp(min=eps)
    for _ in range(step_count):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Float32Muon(torch.optim.Muon):
    """Muon with Nesterov momentum and "match_rms_adamw" scaling, with the state layout of `torch.optim.Muon`.

    That class always orthogonalizes in bfloat16, which is 40 times slower than float32 on a CPU with only AVX2.
    """

    @override
    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                state = self.state[parameter]
                if not state:
                    state["momentum_buffer"] = torch.zeros_like(parameter)
                momentum_buffer = state["momentum_buffer"].lerp_(parameter.grad, 1 - group["momentum"])
                update = parameter.grad.lerp(momentum_buffer, group["momentum"])
                update = _orthogonalize(update, group["ns_coefficients"], group["ns_steps"], group["eps"])
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.add_(update, alpha=-group["lr"] * 0.2 * math.sqrt(max(parameter.shape)))


def create_optimizers(
    network: nn.Module, recipe: TrainingOptions, learning_rate_scales: Mapping[nn.Parameter, float]
) -> list[Optimizer]:
    """Return AdamW and, if `recipe.optimizer` is "muon", a Muon optimizer for the nn.Linear weights.

    Each parameter group has the key "lr_scale", the factor of its learning rate, from `learning_rate_scales` or 1.
    """
    linear_weights = {module.weight for module in network.modules() if isinstance(module, nn.Linear)}
    muon_parameters, decay_parameters, no_decay_parameters = [], [], []
    for parameter in network.parameters():
        if not parameter.requires_grad:
            continue
        if recipe.optimizer == "muon" and parameter in linear_weights:
            muon_parameters.append(parameter)
        elif parameter.ndim > 1:
            decay_parameters.append(parameter)
        else:
            no_decay_parameters.append(parameter)

    def build_groups(parameters: list[nn.Parameter], weight_decay: float) -> list[dict[str, Any]]:
        if not learning_rate_scales:
            return [{"params": parameters, "weight_decay": weight_decay, "lr_scale": 1.0}]
        return [
            {"params": [parameter], "weight_decay": weight_decay, "lr_scale": learning_rate_scales[parameter]}
            for parameter in parameters
        ]

    adamw_groups = build_groups(decay_parameters, recipe.weight_decay) + build_groups(no_decay_parameters, 0.0)
    optimizers: list[Optimizer] = [torch.optim.AdamW(adamw_groups, betas=(0.9, 0.98), fused=True)]
    if muon_parameters:
        muon_class = torch.optim.Muon if has_native_bf16(muon_parameters[0].device) else Float32Muon
        muon_groups = build_groups(muon_parameters, recipe.weight_decay)
        optimizers.append(muon_class(muon_groups, momentum=0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw"))
    return optimizers


def compute_learning_rate(recipe: TrainingOptions, step: int, total_steps: int) -> float:
    """Return the learning rate at the zero-based `step`: linear warmup, then linear or cosine decay to zero."""
    warmup_steps = recipe.warmup if recipe.warmup >= 1 else recipe.warmup * total_steps
    if step + 1 < warmup_steps:
        return recipe.learning_rate * (step + 1) / warmup_steps
    remaining_fraction = min(1.0, (total_steps - step) / max(total_steps - warmup_steps, 1))
    if recipe.decay == "linear":
        return recipe.learning_rate * remaining_fraction
    return recipe.learning_rate * math.sin(remaining_fraction * math.pi / 2) ** 2
