"""Typed views of a component's `config.json`, and the reader that completes the configs of earlier releases.

`kind` names a component's role: "text", "vision", "captioner", "translator" or "classifier". `model_type` names its
implementation, and selects its engine in `runtime.execution.engine_registry`. Further keys declare capabilities.
"""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, Self, get_origin

from anytell.errors import ModelError

_DEFAULT_MODEL_TYPES = {  # by `kind`
    "text": "text_encoder",
    "vision": "image_encoder",
    "captioner": "seq2seq_captioner",
    "translator": "seq2seq_translator",
}
_MODEL_TYPE_BY_RECIPE = {"xlm": "language_model", "align-words": "word_embeddings"}
_MODEL_TYPE_BY_CLASSIFIER_INPUT = {"vectors": "vector_classifier", "tokens": "token_classifier"}
EXPORT_TIME_OPTIONS = ("anchor", "neutral")  # recipe options that change the weights after the last checkpoint


def complete_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return `config` with the declarations that it lacks, derived from its other keys and its recipe.

    Release 0.4.0 stored none of them. No other code infers a component's type or capabilities.
    """
    if not (kind := config.get("kind")):
        return dict(config)
    options = config.get("options", {})
    model_type = (
        config.get("model_type")
        or _MODEL_TYPE_BY_RECIPE.get(config.get("recipe", ""))
        or _MODEL_TYPE_BY_CLASSIFIER_INPUT.get(config.get("input", ""))
        or _DEFAULT_MODEL_TYPES.get(kind, kind)
    )
    declarations = {"model_type": model_type}
    if options and not any(map(options.get, EXPORT_TIME_OPTIONS)):
        declarations["float_weights"] = "checkpoints/best.safetensors"
    if model_type == "seq2seq_translator":
        declarations["multilingual_encoder"] = bool(config.get("tower"))
    elif model_type == "seq2seq_captioner":
        declarations["max_tokens"] = options.get("max_tokens", 0)
    elif model_type == "language_model":
        declarations["is_causal"] = "clm" in options.get("objectives", ())
        declarations["has_language_embeddings"] = bool(options.get("tagged"))
        declarations["max_tokens"] = options.get("max_tokens", 0)
    return {**config, **{key: value for key, value in declarations.items() if key not in config}}


def stored_as(key: str, **field_options: Any) -> Any:
    """Return a dataclass field that is read from the `config.json` key `key`."""
    return field(metadata={"key": key}, **field_options)


@dataclass(frozen=True, kw_only=True)
class ComponentConfig:
    """The keys of every component. A field's key in `config.json` is its name, unless it uses `stored_as`."""

    kind: str
    model_type: str
    float_weights: str = ""  # relative path of optional full-precision weights, which the torch backend prefers

    @classmethod
    def parse(cls, config: Mapping[str, Any], source_name: object) -> Self:
        """Return the fields of this class from `config`. Other keys are ignored; `source_name` appears in errors."""
        values = {}
        for config_field in fields(cls):
            key = config_field.metadata.get("key", config_field.name)
            if key not in config:
                if config_field.default is MISSING and config_field.default_factory is MISSING:
                    raise ModelError(f"{source_name} lacks the key {key!r}, which {cls.__name__} requires")
                continue
            expected_type: Any = get_origin(config_field.type) or config_field.type
            is_checked = expected_type in (bool, int, str, list, dict)
            if is_checked and not isinstance(config[key], expected_type):
                raise ModelError(
                    f"{source_name}: key {key!r} must be of type {expected_type.__name__}, "
                    f"got {type(config[key]).__name__}"
                )
            values[config_field.name] = config[key]
        return cls(**values)


@dataclass(frozen=True, kw_only=True)
class TextEncoderConfig(ComponentConfig):
    source_languages: list[str] = stored_as("reads", default_factory=list)  # empty if unknown


@dataclass(frozen=True, kw_only=True)
class LanguageModelConfig(TextEncoderConfig):
    """A model of the `xlm` recipe."""

    languages: list[str] = stored_as("voices")  # in the order of the language embeddings
    is_causal: bool  # trained with the `clm` objective, so it can score text
    has_language_embeddings: bool
    max_tokens: int


@dataclass(frozen=True, kw_only=True)
class ImageEncoderConfig(ComponentConfig):
    name: str  # the value of `vision=` that selects this encoder
    image_processor: dict[str, Any] = stored_as("view", default_factory=dict)  # fields of ImageProcessorConfig
    bridge_sizes: dict[str, int] = stored_as("network", default_factory=dict)  # empty if there is no bridge
    centroid_counts: dict[str, int] = stored_as("landmarks", default_factory=dict)  # by image kind
    min_photo_similarity: float = stored_as("least_familiarity", default=0.0)


@dataclass(frozen=True, kw_only=True)
class GeneratorConfig(ComponentConfig):
    search: dict[str, Any] = field(default_factory=dict)  # default fields of SearchOptions


@dataclass(frozen=True, kw_only=True)
class CaptionerConfig(GeneratorConfig):
    common_token_ids: dict[str, list[int]] = stored_as("common")  # by language; exempt from the presence penalty
    max_tokens: int  # of the training captions
    vision: str = ""  # the name of the image encoder that it was trained with, if it depends on one


@dataclass(frozen=True, kw_only=True)
class TranslatorConfig(GeneratorConfig):
    source_languages: list[str] = stored_as("reads")
    multilingual_encoder: bool  # encodes any supported source language, so routing needs no language detection
    supports_markers: bool = stored_as("markers", default=False)  # copies placeholder and tag markers to its output
    prompts: dict[str, str] = field(default_factory=dict)  # by target language: the prefix that selects it
    batch_tokens: int = 640  # source tokens per decoder batch, with 4 beams
    converted_from: str = ""  # the name of the pretrained checkpoint, if any


@dataclass(frozen=True, kw_only=True)
class ClassifierConfig(ComponentConfig):
    labels: list[str]
    texts_per_item: int = stored_as("sides")
    source_languages: list[str] = stored_as("reads")  # empty if unknown
    max_tokens: int = 0  # of a token classifier's input
