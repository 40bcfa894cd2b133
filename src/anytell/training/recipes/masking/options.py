"""Options of the recipes that mask visually grounded words."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from anytell.training.options import (
    CommaSeparated,
    Options,
    StringList,
    TrainingOptions,
    UnitInterval,
    check_attention_heads,
    parse_none,
)

Strategy = Literal["baseline", "objects", "content", "concrete"]


class WordMasking(Options):
    """Options common to the recipes that mask the input of a text tower."""

    masking: UnitInterval = 0.0
    """Fraction of a sentence's tokens that are masked in the text tower's input."""
    strategy: Annotated[Strategy | None, BeforeValidator(parse_none)] = None
    """Whole-word masking strategy, used instead of `masking`: baseline, objects, content or concrete."""
    lexicons: StringList = ()
    """Files or directories with the object lists and concreteness ratings that `strategy` uses."""


class MaskedVisionOptions(TrainingOptions):
    """Train a small encoder to predict a caption's masked words from their context and the image's feature grid."""

    task = "masking.task:build_masked_vision_task"
    layout: StringList = ("flickr8k/train.tsv*", "coco/train.tsv*")
    val_layout: StringList = ("flickr8k/val.tsv*", "coco/val.tsv*")
    strategy: Strategy = "objects"
    """Strategy that selects the words to mask: baseline, objects, content or concrete."""
    lexicons: StringList = ()
    """Files or directories with the object list or the concreteness ratings, if `strategy` uses them."""
    epochs: PositiveFloat = 8
    batch_tokens: PositiveInt = 1536
    learning_rate: PositiveFloat = 6e-3
    vision: str = "dinov2"
    """The image tower: dinov2, or the hub id or directory of another DINOv2 model."""
    width: PositiveInt = 96
    """Hidden size of the Transformer."""
    heads: PositiveInt = 2
    """Number of attention heads."""
    hidden: PositiveInt = 192
    """Intermediate size of the feed-forward blocks."""
    layers: PositiveInt = 2
    """Number of encoder layers."""
    dropout: UnitInterval = 0.0
    """Dropout probability. It slows training, and helps only in runs of many epochs."""
    words: Annotated[int, Field(ge=16)] = 4096
    """Vocabulary size; the vocabulary consists of the most frequent whole words."""
    blind: UnitInterval = 0.1
    """Probability of dropping a caption's image, so that the model also learns to predict from text only."""

    @model_validator(mode="after")
    def _check_attention_heads(self) -> Self:
        check_attention_heads(self.width, self.heads)
        return self


class MaskingComparisonOptions(Options):
    """Compare masking strategies at equal step counts, on the prompt probe and on fine-tuned image-text retrieval."""

    task = "masking.strategy_comparison:compare_strategies"
    mutable_on_resume: ClassVar[set[str]] = Options.mutable_on_resume | {"strategies", "shares", "seeds"}
    layout: StringList = MaskedVisionOptions.model_fields["layout"].default
    test: Annotated[StringList, Field(min_length=1)]
    """Test set of captioned images."""
    lexicons: Annotated[StringList, Field(min_length=1)]
    """Files or directories with the object list and the concreteness ratings."""
    strategies: Annotated[tuple[Strategy, ...], CommaSeparated, Field(min_length=1)] = (
        "baseline",
        "objects",
        "content",
        "concrete",
    )
    """Masking strategies to compare."""
    shares: Annotated[tuple[Annotated[float, Field(gt=0, le=1)], ...], CommaSeparated, Field(min_length=1)] = (0.1, 1.0)
    """Fractions of the images to pre-train on; each image keeps all of its captions."""
    seeds: PositiveInt = 3
    """Number of runs per configuration; each run has different initial weights and samples different images."""
    steps: PositiveInt = 640
    """Optimizer steps of masked pre-training, the same for every fraction."""
    matching_steps: PositiveInt = 60
    """Optimizer steps of fine-tuning for image-text matching, on all pairs."""
    encoder: StringList = ()
    """KEY=VALUE overrides of the `masked-vision` options for every run: encoder=width=256,heads=4,hidden=1024."""


RECIPES: dict[str, type[Options]] = {"masked-vision": MaskedVisionOptions, "compare-masking": MaskingComparisonOptions}
