"""Options of `grid-captioner`, which decodes from a ResNet feature grid instead of the shared embedding space."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from anytell.runtime.generation.beam_search import MAX_BEAMS
from anytell.training.options import OptionalString, Options, StringList, UnitInterval
from anytell.training.seq2seq.options import Seq2SeqOptions


class GridCaptionerOptions(Seq2SeqOptions):
    """Train a captioner from scratch: a word-level Transformer decoder over a ResNet feature grid."""

    task = "grid_captioner.task:build_grid_captioner_task"

    # These inherited options are removed: the model has one language, a word-level vocabulary and no text tower.
    to: ClassVar[tuple[()]] = ()  # type: ignore[misc]
    init: ClassVar[None] = None  # type: ignore[misc]
    tower: ClassVar[None] = None  # type: ignore[misc]
    subwords: ClassVar[Literal["bpe"]] = "bpe"  # type: ignore[misc]
    shared_vocabulary: ClassVar[bool] = False  # type: ignore[misc]
    embeddings: ClassVar[Literal["apart"]] = "apart"  # type: ignore[misc]
    voice_at: ClassVar[Literal["start"]] = "start"  # type: ignore[misc]

    layout: StringList = ("flickr8k/train.tsv*",)
    val_layout: StringList = ("flickr8k/val.tsv*", "val.tsv*", "Flickr_8k.devImages.txt", "*/Flickr_8k.devImages.txt")
    epochs: PositiveFloat = 10
    batch_tokens: PositiveInt = 2048
    learning_rate: PositiveFloat = 2e-3
    weight_decay: NonNegativeFloat = 0.2
    compile: Literal["auto", "yes", "no"] = "no"
    lang: OptionalString = None
    """Language of the captions. Default: English if the data contains it, otherwise the first language in the data."""
    width: PositiveInt = 192
    heads: PositiveInt = 4
    hidden: PositiveInt = 512
    decoder_layers: PositiveInt = 6
    dropout: UnitInterval = 0.2
    pieces: Annotated[int, Field(ge=64)] = 10000
    """Maximum vocabulary size, in words."""
    max_tokens: Annotated[int, Field(ge=4, le=190)] = 40
    """Maximum caption length in words; longer captions are skipped."""
    beams: Annotated[int, Field(ge=1, le=MAX_BEAMS)] = 3
    vision: str = "resnet-50"
    """The image tower: resnet-50, or the hub id or directory of another ResNet in transformers format."""
    min_count: PositiveInt = 4
    """Minimum number of occurrences in the captions for a word to be in the vocabulary."""
    glove: OptionalString = None
    """Text file of word vectors that initialize the embeddings. Words without a vector are out of vocabulary."""
    feature_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.3
    """Channel dropout probability on the feature grid, sampled per image."""
    blind: Annotated[float, Field(gt=0, lt=1)] = 0.04
    """Probability of zeroing an image's entire grid, which trains the no-image baseline that `explain` uses."""


RECIPES: dict[str, type[Options]] = {"grid-captioner": GridCaptionerOptions}
