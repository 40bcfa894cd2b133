"""The hyperparameters of a vision-language model. Field names are keys of `config.json`."""

from dataclasses import dataclass
from typing import Any, Self

from anytell.runtime.model_directory.component_config import GeneratorConfig
from anytell.runtime.model_directory.config import TowerConfig
from anytell.runtime.model_directory.download import Repository

DEFAULT_REPOSITORY = Repository("HuggingFaceTB/SmolVLM-256M-Instruct", "d039ab0d4b9311b617e8ffec1d06c8464364aeb3")
ROTATION_BLOCK_SIZE = 64  # the input of each down projection is rotated in blocks of this size; see convert.rotation


@dataclass(frozen=True, kw_only=True)
class LlamaConfig:
    layer_count: int
    hidden_size: int
    intermediate_size: int
    head_count: int
    key_value_head_count: int
    vocabulary_size: int
    eps: float = 1e-5

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.head_count


@dataclass(frozen=True, kw_only=True)
class VisionLanguageNetworkConfig:
    """A ViT whose patch states become prefix tokens of a Llama decoder."""

    tower: TowerConfig
    decoder: LlamaConfig
    shuffle_factor: int  # a square of this many patches per side becomes one token

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Self:
        return cls(
            tower=TowerConfig.parse(fields["tower"]),
            decoder=LlamaConfig(**fields["decoder"]),
            shuffle_factor=fields["shuffle_factor"],
        )

    @property
    def image_size(self) -> int:
        return round(self.tower.positions**0.5) * self.tower.patch

    @property
    def tokens_per_image(self) -> int:
        return self.tower.positions // self.shuffle_factor**2


@dataclass(frozen=True, kw_only=True)
class VisionLanguageConfig(GeneratorConfig):
    network: dict[str, Any]  # the fields of VisionLanguageNetworkConfig
    weight_files: dict[str, str]  # by graph name; each file is released once its session exists
    converted_from: str = ""  # the name of the pretrained checkpoint
