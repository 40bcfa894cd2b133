"""Interpolation of fine-tuned weights toward the initial ones at export, which reduces catastrophic forgetting."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from anytell.training.task import Objective, Task

BATCH_TOKENS = 512
MAX_BATCHES = 24  # of each objective, for its Gram matrices
SHRINKAGE = 0.02  # added to the diagonal of a Gram matrix, relative to each entry
MIN_RELATIVE_VARIANCE = 0.05  # added to each entry first, relative to their mean, because a ReLU unit may be dead


def compute_gram_matrices(network: nn.Module, objective: Objective) -> dict[Tensor, Tensor]:
    """Return the mean of `x xᵀ` over the inputs `x` of each trained linear layer on `objective`, by its weight."""
    sums: dict[Tensor, Tensor] = {}
    row_counts: dict[Tensor, int] = {}

    def accumulate_inputs(layer: Any, inputs: tuple[Tensor]) -> None:
        x = inputs[0].flatten(0, -2).float()
        sums[layer.weight] = x.T @ x + sums.get(layer.weight, 0)
        row_counts[layer.weight] = len(x) + row_counts.get(layer.weight, 0)

    layers = [module for module in network.modules() if isinstance(module, nn.Linear) and module.weight.requires_grad]
    hooks, rng = [layer.register_forward_pre_hook(accumulate_inputs) for layer in layers], np.random.default_rng(0)
    with torch.no_grad():
        for indices in objective.make_batches(BATCH_TOKENS, rng)[:MAX_BATCHES]:
            objective.loss(indices, rng)
    for hook in hooks:
        hook.remove()
    return {weight: total.div_(row_counts[weight]) for weight, total in sums.items()}


def _regularize(gram: Tensor) -> Tensor:
    variances = gram.diagonal()
    return gram + SHRINKAGE * torch.diag(variances + MIN_RELATIVE_VARIANCE * variances.mean())


def merge_by_regression(
    trained: Tensor, initial: Tensor, domain_gram: Tensor, general_gram: Tensor, coefficient: float
) -> Tensor:
    """Return the matrix whose outputs are nearest to `trained`'s in the domain and to `initial`'s on general text.

    This is RegMean (Jin et al., 2023). `coefficient` weights the squared error on general text, and the remainder that
    in the domain. With equal Gram matrices, it is linear interpolation.
    """
    domain_term, general_term = (1 - coefficient) * _regularize(domain_gram), coefficient * _regularize(general_gram)
    return initial + torch.linalg.solve(domain_term + general_term, (trained - initial) @ domain_term, left=False)


def add_weight_interpolation(task: Task, coefficient: float, general_objective: Objective | None = None) -> Task:
    """Return `task` with an export function that first interpolates toward the current parameters.

    The exported weights are `coefficient * initial + (1 - coefficient) * trained` (WiSE-FT). With `general_objective`,
    those of linear layers come from `merge_by_regression` instead.
    """
    if not coefficient:
        return task
    network = task.network
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    initial_parameters = [parameter.detach().clone() for parameter in parameters]

    def export_model(directory: Path) -> dict[str, Any]:
        domain_grams: Mapping[Tensor, Tensor] = {}
        general_grams: Mapping[Tensor, Tensor] = {}
        if general_objective:
            domain_grams = compute_gram_matrices(network, task.objectives[0])
            general_grams = compute_gram_matrices(network, general_objective)
        for parameter, initial_parameter in zip(parameters, initial_parameters, strict=True):
            trained, initial = parameter.data, initial_parameter.to(parameter.device)
            if parameter in general_grams:
                grams = domain_grams[parameter], general_grams[parameter]
                trained.copy_(merge_by_regression(trained, initial, *grams, coefficient))
            else:
                trained.lerp_(initial, coefficient)
        return task.export(directory)

    return replace(task, export=export_model)
