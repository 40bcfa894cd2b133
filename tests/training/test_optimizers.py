"""Tests of the optimizers and the learning rate schedule."""

import pytest
import torch

from anytell.training.optimizers import Float32Muon, compute_learning_rate
from anytell.training.recipe_loading import load_recipe


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_float32_muon_matches_torch_muon(shape):
    torch.manual_seed(0)
    initial_weight, gradients = torch.randn(shape), torch.randn(3, *shape)
    updates = []
    for optimizer_class in (Float32Muon, torch.optim.Muon):
        weight = torch.nn.Parameter(initial_weight.clone())
        optimizer = optimizer_class([weight], lr=0.1, momentum=0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw")
        for gradient in gradients:
            weight.grad = gradient.clone()
            optimizer.step()
        assert optimizer.state[weight].keys() == {"momentum_buffer"}
        updates.append(weight.detach() - initial_weight)
    assert (updates[0] - updates[1]).norm() < 0.05 * updates[1].norm()


@pytest.mark.parametrize(("decay", "expected_rate_at_step_35"), [("linear", 0.75), ("cosine", 0.8536)])
def test_learning_rate_warms_up_and_decays(decay, expected_rate_at_step_35):
    recipe = load_recipe("translate", ["data=x", "learning_rate=1", "warmup=10", f"decay={decay}"])
    learning_rates = [compute_learning_rate(recipe, step, 110) for step in (0, 9, 35, 110)]
    assert learning_rates == pytest.approx([0.1, 1, expected_rate_at_step_35, 0], abs=1e-4)
