"""The downloaded models in the cache: their names, licenses and paths, and the components that each task needs."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from anytell.convert.conversion_cache import CONVERSION_DIRECTORY
from anytell.errors import ModelError
from anytell.loading import RegistryStore
from anytell.runtime.caching.cache import get_cache_directory, slugify
from anytell.runtime.model_directory.components import ModelComponent, read_config
from anytell.runtime.model_directory.download import Repository
from anytell.runtime.model_directory.tower_cache import IMAGE_TOWERS, SIGLIP_TEXT_TOWER, TEXT_TOWER, Tower
from anytell.runtime.translation.registry import read_registry
from anytell.runtime.vision_language.config import DEFAULT_REPOSITORY

TOWER_TASKS = ("caption", "search", "embed", "classify")
LICENSES = {  # of the pretrained models that are not in the registry
    DEFAULT_REPOSITORY.name: "Apache-2.0",
    TEXT_TOWER.name: "Apache-2.0",
    **{IMAGE_TOWERS[name].name: "Apache-2.0" for name in ("siglip2", "dinov2", "resnet-50")},
    IMAGE_TOWERS["clip"].name: "MIT",
}


class CachedModel(NamedTuple):
    name: str
    license: str
    paths: list[Path]  # of every revision and conversion

    def compute_size(self) -> int:
        files = [file for path in self.paths for file in (path, *path.rglob("*")) if file.is_file()]
        return sum(file.stat().st_size for file in files)


def list_tower_paths(repository: Repository) -> list[Path]:
    """Return the converted directory of a tower and its partial download, if they are cached."""
    checkpoint_pattern = f"checkpoints/{slugify(repository.name)}-{repository.tensor_prefix}-*"
    paths = [get_cache_directory() / "towers" / Tower(repository).key, *get_cache_directory().glob(checkpoint_pattern)]
    return [path for path in paths if path.exists() and path.suffix != ".lock"]


def list_cached_models() -> list[CachedModel]:
    """Return the cached translators, vision-language models and towers, by name."""
    paths_by_name, licenses, store = defaultdict(list), dict(LICENSES), RegistryStore()
    for entry in read_registry().values():
        paths_by_name[entry.name], licenses[entry.name] = store.list_paths(entry), entry.license
    for repository in (*IMAGE_TOWERS.values(), SIGLIP_TEXT_TOWER, TEXT_TOWER):
        paths_by_name[repository.name] += list_tower_paths(repository)
    known_paths = {path for paths in paths_by_name.values() for path in paths}
    for parent_name in (CONVERSION_DIRECTORY, "towers"):
        for directory in (get_cache_directory() / parent_name).glob("[!.]*/"):
            config = {}
            with suppress(ModelError):  # a tower has no model config
                config = read_config(directory)
            if directory not in known_paths:
                name = config.get("converted_from") or directory.name
                paths_by_name[name].append(directory)
                licenses.setdefault(name, config.get("license", ""))
    return [CachedModel(name, licenses[name], paths) for name, paths in sorted(paths_by_name.items()) if paths]


def remove_cache_paths(paths: Sequence[Path]) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
        Path(f"{path}.checksums").unlink(missing_ok=True)


def select_task_components(components: Sequence[ModelComponent], task: str, vision: str | None) -> list[ModelComponent]:
    """Return the components whose towers `task`, one of TOWER_TASKS, loads with the image tower `vision`."""
    by_kind = defaultdict(list)
    for component in components:
        by_kind[component.kind].append(component)
    image_encoders = [component for component in by_kind["vision"] if vision in (None, component.config["name"])][:1]
    names = {component.config["name"] for component in image_encoders}
    query_encoders = [component for component in by_kind["query_encoder"] if component.config["vision"] in names]
    if task == "caption":
        selected = image_encoders + by_kind["captioner"][:1]
    elif task == "search":  # a dual encoder's own text tower, or else the first
        selected = image_encoders + (query_encoders or by_kind["text"])[:1]
    else:
        selected = image_encoders + query_encoders + by_kind["text"] + by_kind["classifier"][: task == "classify"]
    return [component for component in selected if component.tower]
