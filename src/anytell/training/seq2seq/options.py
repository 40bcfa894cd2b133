"""Options common to all recipes that train a decoder."""

from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from anytell.runtime.generation.beam_search import MAX_BEAMS
from anytell.runtime.model_directory.config import Seq2SeqConfig
from anytell.training.options import OptionalString, StringList, TrainingOptions, UnitInterval, check_attention_heads


class Seq2SeqOptions(TrainingOptions):
    mutable_on_resume: ClassVar[set[str]] = TrainingOptions.mutable_on_resume | {"beams", "length_penalty"}
    small_model_options: ClassVar[set[str]] = {"init"}

    to: StringList = ()
    """Target languages; by default, all languages in the data."""
    lang: OptionalString = None
    """Language of the text files that do not specify one."""
    init: OptionalString = None
    """Model to initialize from; all weights with matching names and shapes are copied."""
    tower: OptionalString = "default"
    """Text tower: default, a hub ID, or a model trained with the `align` recipe."""
    width: PositiveInt = 384
    """Hidden size of the Transformer."""
    heads: PositiveInt = 6
    """Number of attention heads."""
    hidden: PositiveInt = 1536
    """Intermediate size of the feed-forward blocks."""
    encoder_layers: NonNegativeInt = 0
    """Number of trainable encoder layers, applied to the output of the tower if there is one."""
    decoder_layers: PositiveInt = 2
    """Number of decoder layers. Decoding time increases with it."""
    dropout: UnitInterval = 0.0
    """Dropout probability. Dropout slows training, and helps only in runs of many epochs."""
    pieces: Annotated[int, Field(ge=64)] = 4096
    """Subword vocabulary size per language."""
    new_vocabulary: bool = False
    """With `init`, retrain the vocabularies; each piece's embedding starts as the mean of its old subword pieces."""
    subwords: Literal["bpe", "wordpiece"] = "bpe"
    """Subword segmentation algorithm: bpe (byte-pair merges) or wordpiece (longest match first)."""
    shared_vocabulary: bool = False
    """Use one vocabulary for all target languages."""
    embeddings: Literal["initialised", "tied", "apart"] = "initialised"
    """Decoder embeddings: initialised (from the text tower's), tied (a linear map of them) or apart (independent)."""
    voice_at: Literal["start", "type"] = "start"
    """Where the target language embedding is added: start (to the first token) or type (to every token)."""
    max_tokens: Annotated[int, Field(ge=4, le=190)] = 64
    """Maximum example length in tokens; longer examples are skipped."""
    label_smoothing: UnitInterval = 0.1
    """Label smoothing coefficient of the cross-entropy loss."""
    beams: Annotated[int, Field(ge=1, le=MAX_BEAMS)] = 4
    """Default beam size of the exported model."""
    length_penalty: float = 1.0
    """Default length penalty of the exported model; higher values favor longer outputs."""

    @model_validator(mode="after")
    def _check_attention_heads(self) -> Self:
        check_attention_heads(self.width, self.heads)
        return self

    @model_validator(mode="after")
    def _check_new_vocabulary(self) -> Self:
        if self.new_vocabulary and not self.init:
            raise ValueError("new_vocabulary=true requires a recipe with init=MODEL, whose vocabularies it replaces")
        return self

    def apply_dropout(self, config: Seq2SeqConfig) -> Seq2SeqConfig:
        encoder, decoder = (replace(stack, dropout=self.dropout) for stack in (config.encoder, config.decoder))
        return replace(config, encoder=encoder, decoder=decoder)

    def apply_architecture(self, config: Seq2SeqConfig) -> Seq2SeqConfig:
        """Return `config` with the architecture that the options of a subclass select."""
        return config
