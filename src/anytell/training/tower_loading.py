"""Resolving the tower names in recipe options."""

from dataclasses import replace
from pathlib import Path

import torch

from anytell.convert.towers import CHECKPOINT_FILES
from anytell.errors import UsageError
from anytell.runtime.caching.cache import compute_digest
from anytell.runtime.model_directory.components import CONFIG_FILE, read_components, read_model_type
from anytell.runtime.model_directory.download import Repository
from anytell.runtime.model_directory.tower_cache import (
    IMAGE_TOWERS,
    LOCAL_REVISION_PREFIX,
    TEXT_LANGUAGES,
    TEXT_TOWER,
    Tower,
)
from anytell.training.feature_cache import FrozenTower


def pin_repository(name: str) -> Repository:
    """Return the repository `name` with a fixed revision, so that caches cannot serve stale weights.

    The revision of a hub ID is its current commit; that of a local directory is a digest of file sizes and mtimes.
    """
    if repository := ({"default": TEXT_TOWER, TEXT_TOWER.name: TEXT_TOWER} | IMAGE_TOWERS).get(name):
        return repository
    directory = Repository(name).fetch_files(*CHECKPOINT_FILES)
    if not Path(name).is_dir():
        return Repository(name, directory.name)
    stats = [(directory / filename).stat() for filename in CHECKPOINT_FILES if (directory / filename).exists()]
    digest = compute_digest([(stat.st_size, stat.st_mtime_ns) for stat in stats])
    return Repository(name, f"{LOCAL_REVISION_PREFIX}-{digest}")


def load_frozen_tower(
    name: str, device: torch.device, output: str = "vector", layers: int | None = None
) -> FrozenTower:
    """Load the pretrained tower `name`, or the text tower of the anytell model directory `name`."""
    if not Path(name, CONFIG_FILE).exists() or read_model_type(Path(name)):
        repository = pin_repository(name)
        languages = TEXT_LANGUAGES.split() if repository == TEXT_TOWER else []
        return FrozenTower(Tower(repository, layers, output), device, languages=languages)
    for component in read_components(Path(name)):
        if component.kind == "text" and component.tower:
            tower = replace(component.tower, layers=layers, output=output)
            return FrozenTower(tower, device, component.root, component.config["reads"])
    raise UsageError(f"model {name} has no text tower; train one with `anytell train align`")


def load_aligned_tower(name: str | None, languages: set[str], device: torch.device, output: str) -> FrozenTower:
    """Load a text tower and check that it is aligned on all `languages`, as text-only training requires."""
    if not name:
        raise UsageError("tower=none is invalid: text-only training requires a text tower")
    tower = load_frozen_tower(name, device, output)
    if tower.languages and (unsupported_languages := languages - set(tower.languages)):
        language = min(unsupported_languages)
        raise UsageError(
            f"tower={name} does not support language {language}; run `anytell train align` on en-{language} "
            "sentence pairs and pass its output directory as tower=DIR"
        )
    return tower
