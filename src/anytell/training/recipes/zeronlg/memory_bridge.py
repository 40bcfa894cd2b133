"""`bridge projection=memory`: projects SigLIP's image embeddings into the shared space without image-caption pairs."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from anytell.errors import InputError
from anytell.inputs.text.normalization import format_sentence
from anytell.network.export.onnx_graphs import export_graph
from anytell.network.modality_gap import MemoryBridge, remove_mean_direction
from anytell.runtime.model_directory.components import write_config
from anytell.runtime.model_directory.weights import write_weights
from anytell.training.data.datasets import find_sources, read_monolingual
from anytell.training.losses import compute_cosine_distance
from anytell.training.model_card import extract_tensors
from anytell.training.recipes.zeronlg.image_kinds import embed_image_kinds
from anytell.training.recipes.zeronlg.options import BridgeOptions
from anytell.training.recipes.zeronlg.siglip import compute_image_mean, load_siglip_towers
from anytell.training.task import Objective, Task
from anytell.training.tower_loading import load_frozen_tower

IMAGE_MEAN_WEIGHT = 0.5
QUERY_SIGNAL = 0.15  # the component of an image embedding along the centered embedding of its caption
QUERY_NOISE = 0.012  # per dimension


def read_memory_sentences(recipe: BridgeOptions) -> list[str]:
    """Return the distinct English sentences of the recipe's data. A caption table is read without its images."""
    groups = read_monolingual(find_sources(recipe)[0], ["en"], "en")
    return list(dict.fromkeys(format_sentence(text, "en") for _, _, texts in groups for text in texts))


def build_memory_bridge_task(recipe: BridgeOptions, device: torch.device) -> Task:
    """Fill the memory with sentences embedded by both text towers, and refine its values on noisy sentence queries."""
    if len(sentences := read_memory_sentences(recipe)) < 16:
        raise InputError(f"the data has {len(sentences)} distinct English sentences; the memory needs at least 16")
    image_tower, siglip_text_tower = load_siglip_towers(recipe.vision, device)
    keys = siglip_text_tower.encode_texts(sentences).get_vectors()
    values = load_frozen_tower(recipe.tower, device).encode_texts(sentences).get_vectors()
    keys, axis = keys - keys.mean(0), F.normalize(values.mean(0), dim=0)
    targets = remove_mean_direction(values, axis)
    layer_sizes = {"inputs": keys.shape[1], "entries": len(keys), "outputs": values.shape[1]}
    bridge = MemoryBridge(**layer_sizes)
    bridge.keys.table.requires_grad_(False).copy_(keys / recipe.memory_temperature)
    bridge.values.table.data.copy_(targets)
    bridge.axis = axis
    if recipe.images:
        bridge.query_offset = IMAGE_MEAN_WEIGHT * torch.from_numpy(compute_image_mean(image_tower, recipe.images))
    keys, targets = F.normalize(keys).to(device), targets.to(device)

    def build_objective(entries: np.ndarray) -> Objective:
        def compute_loss(rows: np.ndarray, _: np.random.Generator) -> tuple[dict[str, Tensor], int]:
            # An image's own caption is not in the memory, so each query's entry is excluded.
            indices = torch.from_numpy(entries[rows]).to(device)
            queries = QUERY_SIGNAL * keys[indices] + QUERY_NOISE * torch.randn_like(keys[indices])
            return {"cosine": compute_cosine_distance(bridge.project(queries, indices), targets[indices])}, len(rows)

        return Objective(np.ones(len(entries), int), compute_loss)

    def export_model(directory: Path) -> dict[str, Any]:
        image_kinds, kind_tensors = embed_image_kinds(lambda x: siglip_text_tower.encode_texts(x).get_vectors().numpy())
        write_weights(directory, extract_tensors(bridge.cpu()) | kind_tensors)
        export_graph(directory / "bridge.onnx", bridge, {"summary": torch.zeros(3, layer_sizes["inputs"])}, {})
        name, query_directory = Path(recipe.vision).name, directory / "query-encoder"
        query_directory.mkdir(exist_ok=True)
        query_config = {"kind": "query_encoder", "model_type": "siglip_text_encoder", "vision": name}
        write_config(query_directory, query_config | {"tower": siglip_text_tower.save(query_directory, directory)})
        return {
            "kind": "vision",
            "model_type": "siglip_image_encoder",
            "name": name,
            "tower": image_tower.save(directory),
            "network": layer_sizes,
            "image_kinds": image_kinds,
            "parts": [query_directory.name],
        }

    validation_entries, train_entries = np.split(np.random.default_rng(0).permutation(len(keys)), [len(keys) // 16])
    return Task(bridge, [build_objective(train_entries)], [build_objective(validation_entries)], export_model)
