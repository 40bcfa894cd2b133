"""Writing the weights, the model card and config.json of a trained model."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import nn
from torch.nn.utils import parametrize

from anytell.runtime.model_directory.components import write_config
from anytell.runtime.model_directory.weights import write_weights
from anytell.training.options import Options
from anytell.training.recipe_loading import get_recipe_name

MODEL_CARD_TEMPLATE = """---
library_name: anytell
---
# {title}

{summary} Trained with anytell's `{recipe_name}` recipe on {datasets}; the license terms of that data apply.
`config.json` records every option. Use it with `--model` or `anytell.load()`.
"""


def extract_tensors(network: nn.Module) -> dict[str, np.ndarray]:
    """Return the state dict as NumPy arrays, with parametrized (tied) embeddings materialized."""
    state_dict = {name: tensor for name, tensor in network.state_dict().items() if ".parametrizations." not in name}
    for name, module in network.named_modules():
        if parametrize.is_parametrized(module):
            state_dict[f"{name}.table"] = module.table
    return {name: tensor.detach().cpu().numpy() for name, tensor in state_dict.items()}


def write_network_weights(directory: Path, network: nn.Module) -> None:
    write_weights(directory, extract_tensors(network))


def _strip_directories(value: Any) -> Any:
    """Reduce paths in an option value to their base names, so that a distributed model leaks no local paths."""
    if isinstance(value, list):
        return [_strip_directories(item) for item in value]
    is_path = isinstance(value, str) and (value.startswith(("/", "~", ".")) or Path(value).is_absolute())
    return Path(value).name if is_path else value


def write_model_metadata(directory: Path, recipe: Options, config: dict[str, Any], component_paths: list[str]) -> None:
    """Write config.json, which marks the model as complete, and README.md unless it exists."""
    recipe_name = get_recipe_name(recipe)
    options = {key: _strip_directories(value) for key, value in recipe.model_dump(mode="json").items()}
    card_path = directory / "README.md"
    if not card_path.exists():
        datasets = ", ".join(f"`{entry}`" for entry in options["data"])
        model_card = MODEL_CARD_TEMPLATE.format(
            title=directory.resolve().name, summary=recipe.__doc__, recipe_name=recipe_name, datasets=datasets
        )
        card_path.write_text(model_card, "utf-8")
    component_paths = [*config.get("parts", []), *component_paths]  # a task's export may add components
    write_config(directory, config | {"parts": component_paths, "recipe": recipe_name, "options": options})
