"""Options of the translation recipes."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from anytell.convert.mozilla.architectures import apply_mozilla_architecture
from anytell.runtime.generation.beam_search import MAX_BEAMS
from anytell.runtime.model_directory.config import Seq2SeqConfig
from anytell.training.options import OptionalPositiveInt, OptionalString, Options, StringList, UnitInterval, is_none
from anytell.training.recipes.masking.options import WordMasking
from anytell.training.seq2seq.options import Seq2SeqOptions


class TranslatorOptions(Seq2SeqOptions):
    marked: UnitInterval = 0.08
    """Fraction of the examples in which words are replaced by or wrapped in markers, which the model must preserve."""


class WarmStartOptions(TranslatorOptions):
    """Options of a translator that can be initialized from `xlm` language models, in which case it has no tower."""

    mutable_on_resume: ClassVar[set[str]] = Seq2SeqOptions.mutable_on_resume | {"anchor", "check_pairs"}
    release_0_4_defaults: ClassVar[dict[str, Any]] = {"check_pairs": False}
    init: OptionalString = None
    """Translator to initialize from, or an `xlm` model that initializes both the encoder and the decoder."""
    encoder_init: OptionalString = None
    """`xlm` model that initializes the encoder; cannot be combined with `init`."""
    decoder_init: OptionalString = None
    """`xlm` model that initializes the decoder; cannot be combined with `init`."""
    anchor: UnitInterval = 0.0
    """Coefficient of the `init` translator in weight interpolation at export, which reduces forgetting."""
    check_pairs: bool = True
    """Refuse misaligned sentence pairs, warn about duplicates, and do not score validation pairs seen in training."""

    @model_validator(mode="before")
    @classmethod
    def _clear_default_init(cls, values: dict[str, object]) -> dict[str, object]:
        """Make `init` default to None if `encoder_init` or `decoder_init` is set."""
        if is_none(values.get("encoder_init")) and is_none(values.get("decoder_init")):
            return values
        return {"init": None} | values

    @model_validator(mode="after")
    def _check_init_options(self) -> Self:
        if self.init and (self.encoder_init or self.decoder_init):
            raise ValueError(f"init={self.init} cannot be combined with encoder_init or decoder_init; set init=none")
        return self


class TranslateOptions(WarmStartOptions):
    """A translator trained on sentence pairs, from scratch in every direction or by fine-tuning `init`."""

    task = "translation.supervised:build_supervised_task"
    resolver = "translation.initialization:resolve_translation_options"
    mutable_on_resume: ClassVar[set[str]] = WarmStartOptions.mutable_on_resume | {"general"}
    derived_options: ClassVar[set[str]] = {
        *("anchor", "batch_tokens", "beams", "epochs", "interpolation", "label_smoothing", "learning_rate", "lexicon"),
        *("marked", "max_tokens", "optimizer", "replay", "source", "steps", "to", "validations", "warmup"),
        "weight_decay",
    }
    init: OptionalString = None
    """Translator to fine-tune (`default` selects the best for the direction), or an `xlm` model for both stacks."""
    learning_rate: PositiveFloat = 3e-3
    """Peak learning rate. For a pretrained `init`, it is relative to each tensor's root mean square."""
    replay: NonNegativeFloat = 0.0
    """General sentences to add with their translations by `init`, as a fraction of the pairs; reduces forgetting."""
    replay_data: StringList = ()
    """Files of general text in the source language, for `replay` and `regmean`; by default, built-in sentences."""
    interpolation: Literal["linear", "regmean"] = "linear"
    """How `anchor` applies: linear, or regmean, which restores mostly the weights that general text depends on."""
    general: StringList = ()
    """Files of general-domain sentence pairs, on which the report measures forgetting."""
    layout: StringList = (
        "multi30k/train.tsv*:2",
        "parallel/tatoeba.??-[dfz]?.*",
        "parallel/flickr8k-machine.*",
        "parallel/3am.*",
    )
    val_layout: StringList = ("multi30k/val.tsv*",)
    epochs: PositiveFloat = 3
    batch_tokens: PositiveInt = 3072
    encoder_layers: NonNegativeInt = 2
    hidden: PositiveInt = 1024
    pieces: Annotated[int, Field(ge=64)] = 6144
    source: StringList = ()
    """Source languages; by default, all languages in the data."""
    columns: StringList = ()
    """Names of the source and the target column of a table; `source` and `to` specify their languages."""
    tower_layers: PositiveInt = 3
    """Number of tower layers that encode the source. Lower layers preserve token identity best."""
    lexicon: bool = True
    """Also train on the word pairs that word alignment extracts from the data."""
    temperature: Annotated[float, Field(ge=1)] = 1.0
    """Sampling temperature over translation directions; above 1, small ones are upsampled, large ones downsampled."""
    clean: StringList = ()
    """Corpora from which to remove the pairs with low embedding similarity between source and target."""
    architecture: Literal["transformer", "ssru", "mozilla"] = "transformer"
    """transformer; ssru (a faster, recurrent decoder); or mozilla (ssru, post-norm and biases, as in Firefox)."""

    @model_validator(mode="after")
    def _check_architecture(self) -> Self:
        if self.architecture != "transformer" and (self.init or self.encoder_init or self.decoder_init):
            raise ValueError(f"architecture={self.architecture} cannot be set with init, which determines it")
        return self

    def apply_architecture(self, config: Seq2SeqConfig) -> Seq2SeqConfig:
        if self.architecture == "mozilla":
            return apply_mozilla_architecture(config)
        return replace(config, decoder=replace(config.decoder, ssru=True)) if self.architecture == "ssru" else config

    @model_validator(mode="after")
    def _check_fine_tuning_options(self) -> Self:
        if (self.replay or self.replay_data) and not self.init:
            raise ValueError("replay and replay_data require init=MODEL, the translator whose outputs are replayed")
        return self


class DeepShallowOptions(TranslateOptions):
    """A translator trained on sentence pairs, with no tower: 12 encoder layers, 1 decoder layer, the paper's size."""

    layout: StringList = ("parallel/*.en-ko.*",)
    val_layout: StringList = ("tests/jhe-val.*",)
    tower: OptionalString = None
    width: PositiveInt = 512
    heads: PositiveInt = 8
    hidden: PositiveInt = 2048
    encoder_layers: NonNegativeInt = 12
    decoder_layers: PositiveInt = 1
    dropout: UnitInterval = 0.1
    pieces: Annotated[int, Field(ge=64)] = 10000
    subwords: Literal["bpe", "wordpiece"] = "wordpiece"
    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: PositiveFloat = 5e-4
    weight_decay: NonNegativeFloat = 0.01
    warmup: NonNegativeFloat = 4700
    decay: Literal["linear", "cosine"] = "cosine"
    steps: OptionalPositiveInt = 190_000
    batch_tokens: PositiveInt = 6144  # about 256 sentences
    label_smoothing: UnitInterval = 0.0


class DeepShallowSmallOptions(DeepShallowOptions):
    """A deep-shallow translator with a smaller hidden size, which trains in under an hour on two CPU cores."""

    width: PositiveInt = 256
    heads: PositiveInt = 4
    hidden: PositiveInt = 768
    pieces: Annotated[int, Field(ge=64)] = 6144
    subwords: Literal["bpe", "wordpiece"] = "bpe"
    optimizer: Literal["adamw", "muon"] = "muon"
    learning_rate: PositiveFloat = 3e-3
    warmup: NonNegativeFloat = 0.04
    decay: Literal["linear", "cosine"] = "linear"
    steps: OptionalPositiveInt = None
    epochs: PositiveFloat = 5
    batch_tokens: PositiveInt = 3072
    dropout: UnitInterval = 0.0
    label_smoothing: UnitInterval = 0.1


class DistillationOptions(Options):
    """A small, fast translator distilled from a teacher's translations of monolingual source text."""

    task = "translation.distillation:run_distillation"
    model_options: ClassVar[set[str]] = {"teacher"}
    teacher: str
    """Teacher model: any translator that anytell can load."""
    source: str
    """Source language, which is the language of `data`."""
    to: str
    """Target language."""
    beams: Annotated[int, Field(ge=1, le=MAX_BEAMS)] = 1
    """Beam size for the teacher's translations."""
    student: StringList = ()
    """KEY=VALUE options of the student, which override the defaults of `deep-shallow-small`."""


class MonolingualOptions(TranslatorOptions, WordMasking):
    layout: StringList = (
        "multi30k/descriptions.tsv*:0.3",
        "multi30k/train.tsv*@fr:1.5",
        "parallel/flickr8k-machine.*@zh",
        "flickr8k/train.tsv*@zh:0.3",
    )
    disjoint: bool = False
    """Assign each row of a multilingual table to one language, so that the training data has no parallel sentences."""


class ReconstructTranslationOptions(MonolingualOptions):
    """A translator trained on monolingual text, by reconstructing sentences from masked, noisy tower states."""

    task = "zeronlg.unsupervised_translation:build_reconstruction_task"
    epochs: PositiveFloat = 3
    decoder_layers: PositiveInt = 3
    noise: NonNegativeFloat = 0.01
    """Standard deviation of the Gaussian noise added to the L2-normalized token states."""
    masking: UnitInterval = 0.05
    """Probability of masking each input token of the tower."""


class BackTranslationOptions(MonolingualOptions, WarmStartOptions):
    """A translator trained or fine-tuned on monolingual text, by denoising and online back-translation."""

    task = "zeronlg.unsupervised_translation:build_back_translation_task"
    init: OptionalString = "zero-shot"
    """Translator to fine-tune. With an `xlm` model or none, a new translator without a tower is trained."""
    pairs: StringList = ()
    """Files of sentence pairs for an additional supervised batch in every step."""
    epochs: PositiveFloat = 1
    batch_tokens: PositiveInt = 2048
    learning_rate: PositiveFloat = 1e-3
    masking: UnitInterval = 0.05
    """Probability of masking each input token of the tower when generating back-translations."""
    anchor: UnitInterval = 0.55
    """Coefficient of the `init` translator in weight interpolation at export (WiSE-FT), which limits paraphrasing."""
    denoising: UnitInterval = 0.25
    """Batch size and loss weight of denoising, relative to back-translation."""
    delay: Annotated[float, Field(ge=0, lt=1)] = 0.3
    """Fraction of the steps before back-translation starts, if `init` is not a translator."""
    shuffle: NonNegativeFloat = 3
    """Denoising: maximum distance, in positions, by which a token is moved."""
    drop: UnitInterval = 0.1
    """Denoising: probability of deleting each token."""
    blank: UnitInterval = 0.1
    """Denoising: probability of replacing each token with the mask token."""


RECIPES: dict[str, type[Options]] = {
    "translate": TranslateOptions,
    "deep-shallow": DeepShallowOptions,
    "deep-shallow-small": DeepShallowSmallOptions,
    "distil": DistillationOptions,
    "reconstruct-translation": ReconstructTranslationOptions,
    "back-translate": BackTranslationOptions,
}
