"""Loading the student tower of `align`, and writing a trained tower as a model's text component."""

import hashlib
import shutil
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer

from anytell.convert.tower_conversion import convert_tower, read_pretrained_tower
from anytell.errors import UsageError
from anytell.network.export.onnx_graphs import export_tower
from anytell.network.towers import BiLSTMTower, TextTower, TowerModule, build_tower
from anytell.runtime.model_directory.components import read_components
from anytell.runtime.model_directory.download import Repository
from anytell.runtime.model_directory.tower_cache import (
    LOCAL_REVISION_PREFIX,
    TEXT_LANGUAGES,
    TEXT_TOWER,
    Tower,
    read_tower_config,
    write_tower,
)
from anytell.runtime.model_directory.weights import WEIGHTS_FILE, dequantize_weights, read_weights
from anytell.runtime.vocabulary.tokenization import read_tokenizer
from anytell.training.model_card import extract_tensors
from anytell.training.recipes.zeronlg.options import AlignOptions, is_word_embedding_model
from anytell.training.tower_loading import pin_repository

type Student = tuple[TextTower, Tokenizer, list[str]]  # the list holds the languages that are already aligned


def _load_transformer_student(recipe: AlignOptions, embedding_size: int | None) -> Student:
    repository = pin_repository(recipe.student)
    config, tensors, tokenizer = read_pretrained_tower(repository)
    if not tokenizer:
        raise UsageError(f"student={recipe.student} has no tokenizer; expected a text encoder")
    if embedding_size and config.projection != embedding_size:
        config = replace(config, projection=embedding_size)
        tensors["projection.weight"] = 0.002 * torch.randn(embedding_size, config.stack.width).numpy()
    student = build_tower(config, tensors)
    assert isinstance(student, TextTower)
    if recipe.frozen_layers:
        for module in (student.positions, student.input_norm, student.stack.layers[: recipe.frozen_layers]):
            module.requires_grad_(False)
    return student, tokenizer, TEXT_LANGUAGES.split() if repository == TEXT_TOWER else []


def _load_word_embedding_student(recipe: AlignOptions, embedding_size: int | None) -> Student:
    """Build a BiLSTM or mean-pooling encoder over the word embeddings of an `align-words` model.

    The mean-pooling encoder is a Transformer with no layers and position embeddings frozen at zero.
    """
    tower_directory = read_components(Path(recipe.student), convert_tower)[0].resolve_tower_directory()
    config = read_tower_config(tower_directory)
    config = replace(config, projection=embedding_size or config.stack.width)
    tensors = dequantize_weights(read_weights(tower_directory / WEIGHTS_FILE))
    if recipe.encoder == "bilstm":
        student: TextTower = BiLSTMTower(
            replace(config, model_type="bilstm", stack=replace(config.stack, hidden=recipe.hidden))
        )
    else:
        student = TextTower(config)
        tensors["projection.weight"] = torch.eye(config.projection, config.stack.width).numpy()
    student.load_state_dict({name: torch.from_numpy(array) for name, array in tensors.items()}, strict=False)
    student.positions.requires_grad_(False)
    return student, read_tokenizer(tower_directory / "tokenizer.json"), []


def load_student(recipe: AlignOptions, embedding_size: int | None) -> Student:
    """Load `recipe.student`. `embedding_size` is the teacher's output size, or None if there is no teacher."""
    if is_word_embedding_model(recipe.student):
        student, tokenizer, aligned_languages = _load_word_embedding_student(recipe, embedding_size)
    else:
        student, tokenizer, aligned_languages = _load_transformer_student(recipe, embedding_size)
    student.words.requires_grad_(recipe.train_words)
    return student, tokenizer, aligned_languages


def write_text_component(
    model_directory: Path, network: TowerModule, tokenizer: Tokenizer, source_languages: Iterable[str]
) -> dict[str, Any]:
    """Write the tower's weights and ONNX graph into `model_directory`, and return the component's config."""
    tensors = extract_tensors(network.cpu())
    weights_hash = hashlib.sha256()
    for tensor in tensors.values():
        weights_hash.update(tensor.tobytes())
    tower = Tower(Repository("aligned", f"{LOCAL_REVISION_PREFIX}-{weights_hash.hexdigest()[:16]}"))
    tower_directory = model_directory / "towers" / tower.key
    shutil.rmtree(tower_directory, ignore_errors=True)
    tower_directory.mkdir(parents=True)
    write_tower(tower_directory, network.config, tensors, tokenizer)
    export_tower(model_directory / "tower.onnx", network)
    return {"kind": "text", "tower": asdict(tower), "reads": sorted(source_languages)}
