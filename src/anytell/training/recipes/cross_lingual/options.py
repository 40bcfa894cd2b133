"""Options of the cross-lingual recipes: text classifiers, word embedding alignment and language model pretraining."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from anytell.runtime.generation.beam_search import MAX_BEAMS
from anytell.training.options import (
    CommaSeparated,
    OptionalPositiveInt,
    OptionalString,
    Options,
    StringList,
    TrainingOptions,
    UnitInterval,
    check_attention_heads,
    is_none,
)

BeamSize = Annotated[int, Field(ge=1, le=MAX_BEAMS)]
DropoutProbability = Annotated[float, Field(ge=0, lt=1)]
OptionOverrides = dict[str, str | list[str]]
OverridesByRun = dict[Annotated[str, Field(pattern=r"^\w[\w+ -]*$")], OptionOverrides]


def _parse_frozen_layers(value: object) -> object:
    """Map "half" and the spellings of none to None, which freezes half of the layers."""
    return None if is_none(value) or str(value).lower() == "half" else value


class ClassifierOptions(TrainingOptions):
    """Options shared by `nli` and `nli-frozen`."""

    layout: StringList = ("nli/train.*",)
    optimizer: Literal["adamw", "muon"] = "adamw"
    warmup: NonNegativeFloat = 0.1
    columns: StringList = ()
    """Column names: TEXT,LABEL or TEXT,TEXT,LABEL. By default, they are detected from the header."""
    translate: StringList = ()
    """Languages to machine-translate the examples into. Each batch uses one of them, or the original text."""
    originals: bool = True
    """Train on the original examples in addition to their translations."""
    translator: str = "default"
    """Model that translates the examples for `translate`."""
    beams: BeamSize = 1
    """Beam size of `translator`."""
    dropout: DropoutProbability = 0.1
    """Dropout probability."""

    def list_base_models(self) -> list[str]:
        return [name for name in (self.extends, self.translate and self.translator) if name]


class NliOptions(ClassifierOptions):
    """Fine-tune an encoder to classify sentences or sentence pairs, with any label set."""

    task = "cross_lingual.nli:build_fine_tuning_task"
    epochs: PositiveFloat = 3
    batch_tokens: PositiveInt = 1024
    """Tokens per batch, summed over all processes. Reduced automatically for a small dataset."""
    learning_rate: PositiveFloat = 1e-4
    weight_decay: NonNegativeFloat = 0.01
    validations: PositiveInt = 1
    checkpoint_minutes: NonNegativeFloat = 5
    encoder: str = "distilbert/distilbert-base-multilingual-cased"
    """Hub ID or directory of a BERT, DistilBERT or XLM-R model, or an output directory of `align` or `xlm`."""
    frozen_layers: Annotated[NonNegativeInt | None, BeforeValidator(_parse_frozen_layers)] = None
    """Number of lower layers to freeze. Defaults to half of the layers."""
    train_words: bool = False
    """Also train the token embeddings. This is slow, and updates only the tokens of the training language."""
    max_tokens: Annotated[int, Field(ge=8)] = 256
    """Maximum length in tokens of a text or pair, in training and inference. Longer inputs are truncated."""


class NliFrozenOptions(ClassifierOptions):
    """Train a classifier of sentences or sentence pairs on a model's frozen sentence embeddings."""

    task = "cross_lingual.nli:build_frozen_embedding_task"
    mutable_on_resume: ClassVar[set[str]] = TrainingOptions.mutable_on_resume - {"extends"}
    small_model_options: ClassVar[set[str]] = {"extends"}
    extends: str = "default"
    """Model that computes the sentence embeddings. It is bundled in the output. default means small."""
    batch_tokens: PositiveInt = 128
    """Examples per batch, summed over all processes. Reduced automatically for a small dataset."""
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.1
    validations: PositiveInt = 10
    dropout: DropoutProbability = 0.2
    hidden: PositiveInt = 256
    """Size of the classifier's hidden layer."""


class NliRegimesOptions(Options):
    """Compare zero-shot, translate-test and translate-train classification, and report the translator's BLEU."""

    task = "cross_lingual.nli_comparison:compare_regimes"
    mutable_on_resume: ClassVar[set[str]] = Options.mutable_on_resume | {"vectors", "rivals"}
    layout: StringList = ("nli/train.*",)
    test: str
    """Test file with label and language columns. BLEU requires parallel examples, in the same order per language."""
    columns: StringList = ()
    """Column names in both `data` and `test`: TEXT,LABEL or TEXT,TEXT,LABEL."""
    source: str = "en"
    """Language of the training examples."""
    to: StringList = ("de", "fr", "zh")
    """Target languages to evaluate in addition to `source`."""
    limit: OptionalPositiveInt = None
    """Maximum number of test examples per language. Defaults to all."""
    encoder: str = NliOptions.model_fields["encoder"].default
    """Encoder to fine-tune, as in `nli`."""
    rivals: StringList = ()
    """Baseline encoders, such as monolingual ones, to fine-tune with the same options and evaluate in `source`."""
    vectors: StringList = ("default",)
    """Models to evaluate by training an `nli-frozen` classifier on their sentence embeddings."""
    translator: str = "default"
    """Model that translates the training and test examples."""
    beams: BeamSize = 1
    """Beam size of `translator`."""
    training: StringList = ("epochs=1", "batch_tokens=640", "dropout=0")
    """KEY=VALUE options for every `nli` run."""


class AlignWordsOptions(Options):
    """Align word embeddings, pretrained or learned from text, across languages with bilingual dictionaries (MUSE)."""

    task = "cross_lingual.word_alignment:align_word_embeddings"
    layout: StringList = ("parallel/*.tsv*", "multi30k/train.tsv*")
    dictionary: Annotated[StringList, Field(min_length=1)]
    """Bilingual dictionary files, named like en-de.txt. They determine which languages are read from `data`."""
    test: StringList = ()
    """Test dictionaries. By default, the least frequent 10% of each training dictionary is held out."""
    pivot: str = "en"
    """Language whose embedding space is the target. Every other language needs a dictionary with it."""
    refinements: NonNegativeInt = 2
    """Number of Procrustes refinement iterations. Each adds mutual nearest neighbors to the dictionary pairs."""
    words: PositiveInt = 200_000
    """Maximum vocabulary size per language."""
    width: Annotated[int, Field(ge=2)] = 300
    """Dimension of embeddings learned from text."""
    window: PositiveInt = 20
    """Context window size, in words on each side. A window does not cross a line boundary."""
    min_count: PositiveInt = 5
    """Minimum number of occurrences in the text for a word to get an embedding."""


class XlmOptions(TrainingOptions):
    """Pretrain a multilingual language model (XLM), to use as a text tower, initialize a translator or score text."""

    task = "cross_lingual.xlm:build_task"
    layout: StringList = ("mono/*.txt*",)
    epochs: PositiveFloat = 5
    objectives: Annotated[tuple[Literal["clm", "mlm", "tlm"], ...], CommaSeparated, Field(min_length=1)] = ("mlm",)
    """Objectives, alternated per batch: causal (clm), masked (mlm) or translation (tlm) language modeling."""
    pairs: StringList = ()
    """Parallel corpus files for tlm. Defaults to the parallel corpora in `data`."""
    to: StringList = ()
    """Languages to train on. Defaults to all languages in `data`."""
    lang: OptionalString = None
    """Language of text files whose names have no language code."""
    disjoint: bool = False
    """Assign each language a disjoint subset of a table's rows, so that the monolingual data is not parallel."""
    exponent: UnitInterval = 0.7
    """A language with n sentences is sampled in proportion to n ** exponent. XLM uses 0.7, XLM-R 0.3."""
    masking: Annotated[float, Field(gt=0, le=1)] = 0.15
    """Fraction of tokens that mlm and tlm predict."""
    tagged: UnitInterval = 0.7
    """Probability of adding the language embedding to a monolingual sentence. 0 disables language embeddings."""
    init: OptionalString = None
    """BERT, DistilBERT, XLM-R or `xlm` model to continue training. Its architecture and vocabulary are kept."""
    train_words: bool = True
    """Also train the token embeddings, which are most of a pretrained multilingual encoder's parameters."""
    layers: PositiveInt = 4
    """Number of Transformer layers."""
    width: PositiveInt = 256
    """Hidden size of the Transformer. Must be even and a multiple of `heads`."""
    heads: PositiveInt = 4
    """Number of attention heads."""
    hidden: PositiveInt = 1024
    """Intermediate size of the feed-forward blocks."""
    dropout: UnitInterval = 0.0
    """Dropout probability. Dropout slows training, and improves results only over many epochs."""
    pieces: Annotated[int, Field(ge=64)] = 8192
    """Size of the subword vocabulary shared by all languages."""
    max_tokens: Annotated[int, Field(ge=4, le=190)] = 128
    """Maximum sentence length in tokens. Longer lines are split into windows; longer pairs are skipped."""

    @model_validator(mode="before")
    @classmethod
    def _apply_fine_tuning_defaults(cls, values: dict[str, object]) -> dict[str, object]:
        """Default to AdamW and a lower learning rate when `init` is set."""
        if is_none(values.get("init")):
            return values
        return {"learning_rate": 1e-4, "optimizer": "adamw"} | values

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        check_attention_heads(self.width, self.heads)
        if self.pairs and "tlm" not in self.objectives:
            raise ValueError(
                f"pairs requires the tlm objective, got objectives={','.join(self.objectives)}; use objectives=mlm,tlm"
            )
        return self


class CompareOptions(Options):
    """Train the runs listed in a YAML file sequentially, and report their scores in one table."""

    task = "cross_lingual.run_comparison:compare_runs"
    runs: OverridesByRun = Field(default={})
    """Mapping from run name to options. `like: NAME` inherits the options of an earlier run."""
    first: OverridesByRun = Field(default={})
    """Runs that are trained first and not evaluated. Other runs can refer to them as {output}/NAME."""
    shared: OptionOverrides = Field(default={})
    """Default options for every run. In any run's options, {data} is replaced by the value of `data`."""
    measure: Literal["perplexity", "bitext", "translation"] = "perplexity"
    """The `anytell evaluate` task that scores each run. BLEU is case-insensitive."""
    test: OptionalString = None
    """Test set file."""
    to: StringList = ()
    """Languages to evaluate. Defaults to all languages in `test`."""
    split: OptionalString = None
    """Monolingual text file to split into `parts`, for a corpus without a test set."""
    parts: dict[Annotated[str, Field(pattern=r"^\w+$")], PositiveInt] = Field(default={})
    """Mapping from subset name to sentence count. Each subset is written to {output}/NAME.LANG.txt."""
    scale: PositiveFloat = 1
    """Multiplier for the `epochs` and `steps` of every run."""
    each: StringList = ()
    """KEY=VALUE options that override the options of every run."""


RECIPES: dict[str, type[Options]] = {
    "nli": NliOptions,
    "nli-frozen": NliFrozenOptions,
    "nli-regimes": NliRegimesOptions,
    "align-words": AlignWordsOptions,
    "xlm": XlmOptions,
    "compare": CompareOptions,
}
