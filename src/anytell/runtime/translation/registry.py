"""The registry of pretrained translators, which `recipes/build_registry.py` generates."""

import json
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from anytell.runtime.execution.engine import Engine
from anytell.runtime.model_directory.component_config import ComponentConfig
from anytell.runtime.model_directory.components import ModelComponent, read_components

REGISTRY_FILE = Path(__file__).with_name("registry.json")


@dataclass(frozen=True, eq=False)
class RegistryEntry:
    """A pretrained translator."""

    name: str  # a hub ID, or "mozilla-en-de"
    family: str  # "mozilla", "opus-mt" or "t5"
    source: str  # one of `sources.MODEL_SOURCES`
    license: str
    source_languages: list[str]
    target_languages: list[str]
    download_size: int  # in bytes; an estimate if the publisher gives none
    scores: dict[str, float] = field(default_factory=dict)  # published, on FLORES devtest: "BLEU", "chrF" and "COMET"
    revision: str | None = None  # of a hub repository
    paths: dict[str, str] = field(default_factory=dict)  # of Mozilla's files, by their keys in its registry
    sha256: str = ""  # of Mozilla's decompressed weight file
    size: int = 0  # of that file, in bytes


@cache
def read_registry() -> dict[str, RegistryEntry]:
    """Return the entries by name. An earlier entry is preferred for any direction that several support."""
    return {
        fields["name"]: RegistryEntry(family=family, **section["defaults"] | fields)
        for family, section in json.loads(REGISTRY_FILE.read_bytes()).items()
        for fields in section["models"]
    }


def read_entry_component(entry: RegistryEntry, directory: Path) -> ModelComponent:
    """Return the component in `directory`, the conversion of `entry`, with the entry's name and license."""
    (component,) = read_components(directory)
    license_name = component.config.get("license") or entry.license
    return replace(component, config=component.config | {"model_name": entry.name, "license": license_name})


@dataclass(frozen=True, kw_only=True)
class RegistryConfig(ComponentConfig):
    families: list[str]  # in order of preference


class RegistryEngine(Engine):
    """A component without weights, which gives the registry's translators a position among a model's translators."""

    config: RegistryConfig

    def list_entries(self, family: str) -> list[RegistryEntry]:
        return [entry for entry in read_registry().values() if entry.family == family]
