"""`masked-vision`: masked language modeling on captions, conditioned on the image."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from anytell.errors import InputError, UsageError
from anytell.evaluation.masking import ImageCaptionPairs
from anytell.inputs.corpora.word_categories import WordClassifier
from anytell.inputs.media import ImageProcessorConfig
from anytell.inputs.text.normalization import format_sentence
from anytell.network.masked_vision import MAX_CAPTION_WORDS, MaskedVisionModel
from anytell.network.towers import GRID_SIZE
from anytell.runtime.model_directory.components import read_config, resolve_repository
from anytell.runtime.model_directory.config import StackConfig
from anytell.runtime.model_directory.tower_cache import Tower
from anytell.runtime.vocabulary.tokenization import MASK_ID, SPECIAL_TOKENS, UNK_ID
from anytell.training.data.datasets import find_sources, split_validation
from anytell.training.data.image_captions import read_english_captioned_images
from anytell.training.data.masking import STRATEGIES, load_strategy_lexicons, mask_words
from anytell.training.feature_cache import FrozenTower
from anytell.training.model_card import write_network_weights
from anytell.training.recipes.masking.options import MaskedVisionOptions
from anytell.training.task import Objective, Task
from anytell.training.tower_loading import load_frozen_tower

CONFIG_KEY = "masked_vision"  # the network's key in config.json


def load_image_tower(name: str, device: torch.device) -> FrozenTower:
    """Load the tower `name`, which must output a grid of patch features."""
    image_tower = load_frozen_tower(name, device)
    if not image_tower.config.patch or image_tower.config.projection:
        raise UsageError(f"vision={name} has no patch feature grid; expected a DINOv2 model")
    return image_tower


def prepare_dataset(
    images: Sequence[tuple[Path, Sequence[str]]], image_tower: FrozenTower, classify_words: WordClassifier
) -> ImageCaptionPairs:
    """Encode `images`, given as (path, English captions), and classify the words of their non-empty captions."""
    paths = [path for path, _ in images]
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"image {missing[0]} does not exist ({len(missing)} of {len(paths)} images are missing)")
    features = image_tower.encode_images(paths, ImageProcessorConfig())
    hidden_size = image_tower.config.stack.width

    def get_grids(indices: np.ndarray) -> Tensor:
        return features[indices][:, 0, 2 * hidden_size :].unflatten(1, (GRID_SIZE**2, hidden_size))

    sentences, image_indices = [], []
    for index, (_, captions) in enumerate(images):
        for caption in captions:
            if sentence := format_sentence(caption, "en"):
                sentences.append(sentence)
                image_indices.append(index)
    if not sentences:
        raise InputError(f"all captions of the {len(paths)} images are empty; expected at least one word")
    words = [classify_words(sentence) for sentence in sentences]
    return ImageCaptionPairs(paths, get_grids, sentences, words, np.array(image_indices))


def build_vocabulary(pairs: ImageCaptionPairs, size: int) -> list[str]:
    """Return the special tokens followed by the most frequent words, at most `size` tokens in total."""
    counts = Counter(word.text for words in pairs.words for word in words)
    return [*SPECIAL_TOKENS, *(word for word, _ in counts.most_common(size - len(SPECIAL_TOKENS)))]


def build_network(
    recipe: MaskedVisionOptions, image_tower: FrozenTower, vocabulary: Sequence[str]
) -> MaskedVisionModel:
    config = StackConfig(**recipe.model_dump(include={"layers", "width", "heads", "hidden", "dropout"}))
    return MaskedVisionModel(config, image_tower.config.stack.width, vocabulary)


def build_masking_objective(
    recipe: MaskedVisionOptions, network: MaskedVisionModel, pairs: ImageCaptionPairs
) -> Objective:
    """Return the cross-entropy on masked in-vocabulary words. `recipe.strategy` samples new masks for every batch."""
    caption_ids = pairs.encode_captions(network)
    select_words = STRATEGIES[recipe.strategy]
    replacement_ids = range(len(SPECIAL_TOKENS), len(network.vocabulary))

    def compute_loss(rows: np.ndarray, rng: np.random.Generator) -> tuple[dict[str, Tensor], int]:
        selections = [(caption_ids[row], select_words(pairs.words[row][:MAX_CAPTION_WORDS], rng)) for row in rows]
        masked_ids = [
            mask_words(ids, ([index] for index in indices), rng, MASK_ID, replacement_ids)
            for ids, indices in selections
        ]
        image_mask = torch.tensor(rng.random(len(rows)) >= recipe.blind)
        states = network(masked_ids, pairs.get_grids(pairs.image_indices[rows]), image_mask)
        targets = [
            (batch_index, index, ids[index])
            for batch_index, (ids, indices) in enumerate(selections)
            for index in indices
            if ids[index] != UNK_ID
        ]
        batch_indices, positions, labels = torch.tensor(targets, dtype=torch.long, device=states.device).view(-1, 3).T
        loss = F.cross_entropy(network.words(states[batch_indices, positions]).float(), labels, reduction="sum")
        return {"masked_words": loss}, max(len(targets), 1)

    return Objective(np.array([len(ids) for ids in caption_ids]), compute_loss)


def build_masked_vision_task(recipe: MaskedVisionOptions, device: torch.device) -> Task:
    classify_words = WordClassifier(load_strategy_lexicons([recipe.strategy], recipe.lexicons))
    splits = split_validation(*map(read_english_captioned_images, find_sources(recipe)))
    image_tower = load_image_tower(recipe.vision, device)
    train, val = (prepare_dataset(images, image_tower, classify_words) for images in splits)
    network = build_network(recipe, image_tower, build_vocabulary(train, recipe.words))

    def export_model(output_directory: Path) -> dict[str, Any]:
        write_network_weights(output_directory, network)
        return {CONFIG_KEY: network.export_metadata(output_directory), "tower": image_tower.save(output_directory)}

    train_objective, val_objective = (build_masking_objective(recipe, network, pairs) for pairs in (train, val))
    return Task(network, [train_objective], [val_objective], export_model)


def load_masked_vision(model: str, device: torch.device) -> tuple[MaskedVisionModel, FrozenTower]:
    """Load a `masked-vision` model and its image tower from a directory or a hub id."""
    model_directory = resolve_repository(model).fetch_files("*.json", "*.safetensors", prefer_cache=True)
    config = read_config(model_directory)
    if CONFIG_KEY not in config:
        raise UsageError(f"model {model} has no masked-vision encoder; train one with `anytell train masked-vision`")
    network = MaskedVisionModel.from_directory(model_directory, config[CONFIG_KEY]).to(device)
    return network, FrozenTower(Tower.parse(config["tower"]), device, model_directory)
