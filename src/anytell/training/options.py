"""Options common to all recipes, and their parsing from strings. Attribute docstrings are the help text."""

import difflib
import os
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    ValidationError,
)

from anytell.errors import UsageError


def is_none(value: object) -> bool:
    """Return whether an unparsed option value means None: None, "", "none" or "null", case-insensitively."""
    return value is None or (isinstance(value, str) and value.lower() in ("", "none", "null"))


def parse_none(value: object) -> object:
    return None if is_none(value) else value


def replace_default_model(model_names: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options of `model_names` that name the model `default`, with `small` in its position."""
    return {
        key: "small" if value == "default" else ["small" if name == "default" else name for name in value]
        for key, value in model_names.items()
        if _names_default_model(value)
    }


def _names_default_model(value: object) -> bool:
    return value == "default" or (isinstance(value, list | tuple) and "default" in value)


def _convert_paths(value: object) -> object:
    """Convert path objects to strings. A single path is not split at commas."""
    if isinstance(value, list | tuple):
        return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in value]
    return _PathString(os.fspath(value)) if isinstance(value, os.PathLike) else value


class _PathString(str):
    """An option value that was passed as a path object."""


def _split_commas(value: object) -> object:
    if isinstance(value, _PathString):
        return [str(value)]
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


def check_attention_heads(width: int, heads: int) -> None:
    """Raise ValueError unless `width` is even (for sinusoidal positions) and divisible by `heads`."""
    if width % heads or width % 2:
        raise ValueError(f"width={width} must be even and a multiple of heads={heads}")


CommaSeparated = BeforeValidator(_split_commas)
StringList = Annotated[tuple[str, ...], CommaSeparated]
WeightList = Annotated[tuple[Annotated[str, Field(pattern=r"^([\w-]+:)?\d*\.?\d+$")], ...], CommaSeparated]
OptionalString = Annotated[str | None, BeforeValidator(parse_none)]
OptionalPositiveInt = Annotated[PositiveInt | None, BeforeValidator(parse_none)]
UnitInterval = Annotated[float, Field(ge=0, le=1)]


class Options(BaseModel):
    """Base class of all recipes. A recipe that is not a `TrainingOptions` manages its own sequence of runs."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    task: ClassVar[str]  # "module:function", relative to anytell.training.recipes
    # Options that do not affect the trained weights, and may differ when a run is resumed or exported again.
    mutable_on_resume: ClassVar[set[str]] = {"extends", "device", "compile", "checkpoint_minutes"}
    extendable_options: ClassVar[set[str]] = set()  # may increase, to continue a finished run
    # Options that name models, where the recipe has them.
    model_options: ClassVar[set[str]] = {
        *("init", "encoder_init", "decoder_init", "extends"),
        *("model", "pretrained", "translator", "translators"),
    }
    # Those that need anytell's own networks or the CLIP text space, for which `default` means `small`.
    small_model_options: ClassVar[set[str]] = set()
    # A function that returns the values of `derived_options` for a new run, in the format of `task`.
    resolver: ClassVar[str] = ""
    derived_options: ClassVar[set[str]] = set()  # their defaults depend on other options
    release_0_4_defaults: ClassVar[dict[str, Any]] = {}  # the values with which a run of that release resumes
    _resolved_options: dict[str, Any] = PrivateAttr(default_factory=dict)
    _checkpoint_directory: Path | None = PrivateAttr(None)

    data: Annotated[StringList, Field(min_length=1)]
    """Comma-separated files, glob patterns or directories. FILE:0.5 samples half of FILE; FILE@de reads only German."""
    layout: StringList = ()
    """Glob patterns of the training files, relative to each directory in `data`."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Device to train on; auto selects a GPU if one is available."""
    seed: NonNegativeInt = 0
    """Seed of the random number generators."""

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, and report the first invalid option as a one-line UsageError."""
        values = {str(key).replace("-", "_"): _convert_paths(value) for key, value in values.items()}
        for key in values.keys() - cls.model_fields.keys():
            (suggestion,) = difflib.get_close_matches(key.lower(), cls.model_fields, n=1, cutoff=0)
            raise UsageError(f"unknown option {key!r}; did you mean {suggestion!r}?")
        try:
            return cls(**values)
        except ValidationError as validation_error:
            error = validation_error.errors()[0]
            if error["type"] == "missing":
                raise UsageError(f"missing required option {error['loc'][0]}=...; see `anytell recipes`") from None
            value = error["input"][:200] if isinstance(error["input"], str) else reprlib.repr(error["input"])
            prefix = f"{error['loc'][0]}={value}: " if error["loc"] else ""
            raise UsageError(prefix + error["msg"].removeprefix("Value error, ")) from None

    @classmethod
    def get_option_help(cls, option_name: str) -> str:
        """Return an option's docstring, inherited from a base class if this class overrides only its default."""
        fields = (base.model_fields.get(option_name) for base in cls.__mro__ if issubclass(base, Options))
        return next((field.description for field in fields if field and field.description), "")

    @classmethod
    def get_model_option_names(cls) -> list[str]:
        return [name for name in cls.model_fields if name in cls.model_options]

    def list_base_models(self) -> list[str]:
        """Return the models whose weights or outputs become part of the trained model."""
        values = (getattr(self, name) for name in self.get_model_option_names())
        return [name for value in values for name in (value if isinstance(value, tuple) else [value]) if name]

    @property
    def resolved_options(self) -> dict[str, Any]:
        """The argument of `apply_resolved_options`."""
        return self._resolved_options

    @property
    def checkpoint_directory(self) -> Path | None:
        """The directory for generated data that a resumed run must reuse; None outside a run."""
        return self._checkpoint_directory

    def set_checkpoint_directory(self, directory: Path) -> None:
        self._checkpoint_directory = directory

    def apply_resolved_options(self, values: dict[str, Any]) -> Self:
        """Return a copy in which `values` replace the options that are unset or that name the model `default`."""
        updates = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in values.items()
            if key in type(self).model_fields
            and (key not in self.model_fields_set or _names_default_model(getattr(self, key)))
        }
        recipe = self.model_copy(update=updates)
        recipe._resolved_options = values
        return recipe


class TrainingOptions(Options):
    """Options of a single run of the trainer."""

    extendable_options: ClassVar[set[str]] = {"epochs", "steps"}

    val: StringList = ()
    """Validation files. If there are none, a subset of the training data is held out."""
    val_layout: StringList = ()
    """Glob patterns of the validation files, relative to each directory in `val`, or else in `data`."""
    extends: OptionalString = None
    """Model whose components are copied into the output, for the tasks that the new network does not support."""
    epochs: PositiveFloat = 10
    """Number of passes over the training data. Increase it to extend a finished run."""
    steps: OptionalPositiveInt = None
    """Number of optimizer steps; overrides `epochs`."""
    batch_tokens: PositiveInt = 4096
    """Target tokens per batch, summed over all processes."""
    accumulate: PositiveInt = 1
    """Gradient accumulation: number of batches per optimizer step."""
    optimizer: Literal["adamw", "muon"] = "muon"
    """adamw, or muon: Muon for the weight matrices of linear layers and AdamW for all other parameters."""
    learning_rate: PositiveFloat = 3e-3
    """Peak learning rate."""
    warmup: NonNegativeFloat = 0.04
    """Number of learning rate warmup steps; a value below 1 is a fraction of the total steps."""
    decay: Literal["linear", "cosine"] = "linear"
    """Schedule of the learning rate's decay to zero: linear or cosine."""
    weight_decay: NonNegativeFloat = 0.03
    """Weight decay coefficient, applied to parameters with ndim > 1."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """Compute precision: bf16, fp32, or auto, which selects bf16 if the device supports it natively."""
    compile: Literal["auto", "yes", "no"] = "auto"
    """Whether to use torch.compile: yes, no, or auto, which compiles long runs if g++ is installed."""
    validations: PositiveInt = 8
    """Number of validations per run. The weights with the best validation score or loss are exported."""
    patience: OptionalPositiveInt = None
    """Early stopping: number of consecutive validations without improvement after which training stops."""
    keep_epochs: bool = False
    """Also export a model after each epoch, to the subdirectory epoch-N."""
    checkpoint_minutes: NonNegativeFloat = 2
    """Interval in minutes between the checkpoints that an interrupted run resumes from."""
