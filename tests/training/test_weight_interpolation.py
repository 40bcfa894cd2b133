"""Tests of RegMean interpolation."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from anytell.training.task import Objective, Task
from anytell.training.weight_interpolation import add_weight_interpolation, merge_by_regression


def build_objective(network, inputs):
    return Objective(np.ones(len(inputs), int), lambda indices, _: ({"loss": network(inputs[indices]).sum()}, 1))


@given(st.integers(0, 999), st.floats(0, 1))
def test_regmean_is_linear_interpolation_for_equal_input_statistics(seed, coefficient):
    trained, initial, inputs = torch.randn(3, 6, 6, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    inputs[:, 0] = 0  # a dead unit
    merged = merge_by_regression(trained, initial, inputs.T @ inputs, inputs.T @ inputs, coefficient)
    torch.testing.assert_close(merged, trained.lerp(initial, coefficient))


def test_regmean_keeps_trained_outputs_in_the_domain_and_initial_outputs_elsewhere(tmp_path):
    torch.manual_seed(0)
    network, inputs = nn.Linear(8, 4, bias=False), torch.randn(200, 8) * (torch.arange(8) < 4)
    domain_inputs, general_inputs = inputs, inputs.flip(1)
    task = Task(network, [build_objective(network, domain_inputs)], [], lambda _: {})
    task = add_weight_interpolation(task, 0.5, build_objective(network, general_inputs))
    initial_outputs = network(general_inputs)
    network.weight.data += torch.randn(4, 8)
    trained_outputs = network(domain_inputs)
    task.export(tmp_path)
    torch.testing.assert_close(network(domain_inputs), trained_outputs, atol=0.02, rtol=0)
    torch.testing.assert_close(network(general_inputs), initial_outputs, atol=0.02, rtol=0)
