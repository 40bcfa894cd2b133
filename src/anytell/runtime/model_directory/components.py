"""Resolve, read, write and copy model directories.

A directory holds at most one network. Its config lists the directories of the other components under "parts".
"""

import json
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from anytell.errors import ModelError, UsageError
from anytell.inputs.files import write_atomic
from anytell.runtime.caching.cache import build_output_directory
from anytell.runtime.model_directory.component_config import ComponentConfig, complete_config
from anytell.runtime.model_directory.config import Seq2SeqConfig
from anytell.runtime.model_directory.download import Repository
from anytell.runtime.model_directory.tower_cache import LOCAL_REVISION_PREFIX, Tower, TowerConverter
from anytell.runtime.model_directory.weights import WEIGHTS_FILE, Tensors, read_weights

FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
BUILT_IN_DIRECTORY = Path(__file__).parents[2] / "models"


@dataclass(frozen=True)
class ModelComponent:
    """The directory of one network, with its parsed config."""

    directory: Path
    root: Path  # the directory of the enclosing model, which may bundle the tower
    config: dict[str, Any]
    convert_tower: TowerConverter | None = field(default=None, compare=False, repr=False)  # called on a cache miss

    @property
    def kind(self) -> str:
        """One of "text", "vision", "captioner", "translator" and "classifier"."""
        return self.config["kind"]

    @property
    def model_type(self) -> str:
        """The implementation of this component: a key of `engine_registry.ENGINE_CLASSES`."""
        return self.config["model_type"]

    @cached_property
    def model_name(self) -> str:
        """The name of the pretrained, built-in or trained model that this component belongs to."""
        if self.directory.is_relative_to(built_in_directory := BUILT_IN_DIRECTORY.resolve()):
            return self.directory.relative_to(built_in_directory).parts[0]
        return self.config.get("model_name") or self.config.get("converted_from") or self.root.name

    def parse_config[C: ComponentConfig](self, config_class: type[C]) -> C:
        """Return the config as a `config_class`, raising ModelError for a missing key or a wrong type."""
        return config_class.parse(self.config, self.directory / CONFIG_FILE)

    @cached_property
    def tower(self) -> Tower | None:
        return Tower.parse(self.config["tower"]) if self.config.get("tower") else None

    @cached_property
    def network_config(self) -> Seq2SeqConfig:
        """The hyperparameters of a captioner or translator."""
        return Seq2SeqConfig.parse(self.config["network"])

    @cached_property
    def weights(self) -> Tensors:
        return read_weights(self.directory / WEIGHTS_FILE)

    def resolve_tower_directory(self) -> Path:
        """Return the directory of the converted tower; see `Tower.resolve_directory`."""
        assert self.tower
        return self.tower.resolve_directory(self.root, self.convert_tower)


def list_built_in_models() -> list[str]:
    return sorted(path.parent.name for path in BUILT_IN_DIRECTORY.glob(f"*/{CONFIG_FILE}"))


def resolve_repository(name: str | Path) -> Repository:
    """Resolve `name` as a built-in model, a directory or a hub ID, in that order of precedence."""
    if isinstance(name, str) and name in list_built_in_models():
        return Repository(str(BUILT_IN_DIRECTORY / name))
    if (directory := Path(name).expanduser()).is_dir():
        return Repository(str(directory.resolve()))
    if isinstance(name, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not directory.parent.is_dir():
        return Repository(name)
    raise UsageError(
        f"unknown model {str(name)!r}; expected a directory, a hub ID or one of {', '.join(list_built_in_models())}"
    )


def read_model_type(directory: Path) -> str | None:
    """Return the `model_type` of a transformers checkpoint, or None for any other directory."""
    try:
        config = json.loads((directory / CONFIG_FILE).read_bytes())
        return None if "format" in config else config["model_type"]
    except OSError, ValueError, LookupError, TypeError:
        return None


def read_config(directory: Path) -> dict[str, Any]:
    """Return the config of a model directory, with its format version validated and its declarations completed."""
    try:
        config = json.loads((directory / CONFIG_FILE).read_bytes())
    except FileNotFoundError:
        message = f"{directory} is not a model directory: it has no {CONFIG_FILE}"
        if (directory / "checkpoints").is_dir():
            message += "; rerun its `anytell train` command to finish training"
        raise ModelError(message) from None
    except ValueError as error:
        raise ModelError(f"{directory / CONFIG_FILE} is not valid JSON: {error}") from None
    if not isinstance(config, dict) or not isinstance(config.get("format"), int):
        raise ModelError(f"{directory} is not an anytell model: its {CONFIG_FILE} has no integer key 'format'")
    if config["format"] > FORMAT_VERSION:
        raise ModelError(
            f"{directory} has format version {config['format']}, expected at most {FORMAT_VERSION}; "
            "install a newer anytell"
        )
    return complete_config(config)


def write_config(directory: Path, config: dict[str, Any]) -> None:
    """Write `config` atomically, with the format version and all declarations."""
    text = json.dumps({"format": FORMAT_VERSION} | complete_config(config), indent=1, ensure_ascii=False)
    write_atomic(directory / CONFIG_FILE, f"{text}\n".encode(), overwrite=True)


def read_components(root: Path, convert_tower: TowerConverter | None = None) -> list[ModelComponent]:
    """Return the components of the model directory `root` in order of precedence.

    `convert_tower` is required only to use a tower that is neither bundled nor cached.
    """
    config = read_config(root)
    components = [ModelComponent(root, root, config, convert_tower)] if "kind" in config else []
    for relative_path in config.get("parts", []):
        directory = (root / relative_path).resolve()
        components.append(ModelComponent(directory, root, read_config(directory), convert_tower))
    return components


def copy_component(component: ModelComponent, output_directory: Path) -> None:
    """Copy the files of `component`, excluding checkpoints, logs and nested components."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for path in component.directory.iterdir():
        if path.is_file() and path.name not in (CONFIG_FILE, "metrics.jsonl"):
            shutil.copyfile(path, output_directory / path.name)
    config = {key: value for key, value in component.config.items() if key != "parts"}
    write_config(output_directory, config | {"model_name": component.model_name})


def copy_tower(component: ModelComponent, root: Path) -> None:
    """Bundle the tower of `component`, if it has one, in the model directory `root`."""
    if component.tower:
        shutil.copytree(component.resolve_tower_directory(), root / "towers" / component.tower.key, dirs_exist_ok=True)


def copy_components(components: Sequence[ModelComponent], root: Path) -> list[str]:
    """Copy `components` and their local towers into `root`, and return the relative paths for its "parts" key."""
    relative_paths = [f"parts/{number}-{component.kind}" for number, component in enumerate(components, 1)]
    for component, relative_path in zip(components, relative_paths, strict=True):
        copy_component(component, root / relative_path)
        if component.tower and (component.tower.repository.revision or "").startswith(LOCAL_REVISION_PREFIX):
            copy_tower(component, root)
    return relative_paths


def bundle_model(components: Sequence[ModelComponent], root: Path, *, vision: str | None = None) -> None:
    """Write a self-contained model directory, including its towers, for offline use.

    Of the image encoders, only the first and the one named `vision` are included.
    """
    if root.is_dir() and not any(root.iterdir()):
        root.rmdir()
    if root.exists():
        raise UsageError(f"output path {root} already exists; expected a new or empty directory")
    image_encoders = [component for component in components if component.kind == "vision"]
    included_components = [
        component
        for component in components
        if component not in image_encoders[1:] or component.config["name"] == vision
    ]

    def write_bundle(output_directory: Path) -> None:
        for component in included_components:
            copy_tower(component, output_directory)
        write_config(output_directory, {"parts": copy_components(included_components, output_directory)})
        if (model_card := components[0].root / "README.md").exists():
            shutil.copyfile(model_card, output_directory / model_card.name)

    build_output_directory(root, write_bundle)
