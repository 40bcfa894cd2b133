"""The known pretrained towers, and the directories that hold their converted int8 weights."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from tokenizers import Tokenizer

from anytell.errors import ModelError
from anytell.runtime.caching.cache import compute_digest, get_cache_directory, get_or_build_directory, slugify
from anytell.runtime.model_directory.config import TowerConfig
from anytell.runtime.model_directory.download import Repository
from anytell.runtime.model_directory.weights import Tensors, write_weights

TEXT_TOWER = Repository(
    "sentence-transformers/clip-ViT-B-32-multilingual-v1", "58edf8cada9e398793dca955574a48cbb7f18be2"
)
# The languages that the text tower was aligned on, according to its model card.
TEXT_LANGUAGES = """ar bg ca cs da de el en es et fa fi fr gl gu he hi hr hu hy id it ja ka ko ku lt lv mk mn mr ms
my nb nl pl pt ro ru sk sl sq sr sv th tr uk ur vi zh zh-Hant"""
SIGLIP_IMAGE_TOWER, SIGLIP_TEXT_TOWER = (
    Repository("google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2", tensor_prefix=prefix)
    for prefix in ("vision_model", "text_model")
)
TENSOR_SHA256 = {  # of the byte range that holds the tensors
    SIGLIP_IMAGE_TOWER: "18961e504f32bb65c0c1bb0ae3d0b23b7b2d587c733644d3df1be655b4a52fb5",
    SIGLIP_TEXT_TOWER: "3603bc231e76de98d0788015815ef63dc1e893dea80c742c1b8e5e7565a5ff5a",
}
IMAGE_TOWERS = {
    "siglip2": SIGLIP_IMAGE_TOWER,
    "dinov2": Repository("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    "clip": Repository("sentence-transformers/clip-ViT-B-32", subfolder="0_CLIPModel"),
    "resnet-50": Repository("microsoft/resnet-50", "34c2154c194f829b11125337b98c8f5f9965ff19"),
}
LOCAL_REVISION_PREFIX = "own"  # marks a tower that is not on the hub, and must be bundled with each model that uses it
_LAYOUT_VERSION = 1  # of a converted tower's directory

# Writes a repository's converted tower to a directory. The implementation is `convert.tower_conversion.convert_tower`.
TowerConverter = Callable[[Repository, Path], None]


@dataclass(frozen=True)
class Tower:
    """A reference to a pretrained tower, with the number of layers and the output that a network uses."""

    repository: Repository
    layers: int | None = None  # number of leading layers; None means all
    output: str = "vector"  # see network.towers

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Self:
        return cls(**{**fields, "repository": Repository(**fields["repository"])})

    @property
    def key(self) -> str:
        """The name of the converted tower's directory."""
        repository = self.repository
        digest = compute_digest(_LAYOUT_VERSION, repository.name, repository.revision, repository.subfolder)
        return f"{slugify(f'{repository.name} {repository.tensor_prefix}')}-{digest[:8]}"

    def resolve_directory(self, model_root: Path | None = None, convert_tower: TowerConverter | None = None) -> Path:
        """Return the converted tower's directory: the one bundled in `model_root`, or else the one in the cache.

        On a cache miss, `convert_tower` creates it.
        """
        if model_root and (bundled_directory := model_root / "towers" / self.key).is_dir():
            return bundled_directory
        cached_directory = get_cache_directory() / "towers" / self.key
        if convert_tower:
            return get_or_build_directory(cached_directory, partial(convert_tower, self.repository))
        if not cached_directory.exists():
            raise ModelError(
                f"tower {self.repository.name} is neither bundled nor cached, and convert_tower is None; "
                "load the model with anytell.load"
            )
        return cached_directory


def write_tower(directory: Path, config: TowerConfig, tensors: Tensors, tokenizer: Tokenizer | None) -> None:
    """Write a tower's config, quantized weights and tokenizer to `directory`."""
    (directory / "config.json").write_text(json.dumps(asdict(config)))
    write_weights(directory, tensors)
    if tokenizer:
        tokenizer.save(str(directory / "tokenizer.json"), pretty=False)


def read_tower_config(directory: Path) -> TowerConfig:
    return TowerConfig.parse(json.loads((directory / "config.json").read_bytes()))
