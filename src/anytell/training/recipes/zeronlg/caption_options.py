"""Options of the recipes that train captioners on embeddings of the shared space."""

from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from anytell.runtime.generation.beam_search import MAX_BEAMS
from anytell.training.options import CommaSeparated, OptionalString, Options, StringList, UnitInterval, WeightList
from anytell.training.recipes.masking.options import WordMasking
from anytell.training.seq2seq.options import Seq2SeqOptions


class CaptionerOptions(Seq2SeqOptions):
    """Options common to `caption` and `reconstruct-captions`."""

    mutable_on_resume: ClassVar[set[str]] = Seq2SeqOptions.mutable_on_resume | {
        "examples",
        "projection",
        "temperature",
        "gain",
        "quiet",
        "clips",
    }

    val_layout: StringList = ("flickr8k/val.tsv*", "coco/val.tsv*")
    extends: OptionalString = "zero-shot"
    beams: Annotated[int, Field(ge=1, le=MAX_BEAMS)] = 3
    max_tokens: Annotated[int, Field(ge=4, le=190)] = 32
    noise: NonNegativeFloat = 0.1
    """Standard deviation of the Gaussian noise added to each dimension of the unit-length embedding."""
    examples: Annotated[int, Field(ge=32)] = 1024
    """Size of each language's text memory: the number of k-means centroids of training embeddings to store."""
    projection: WeightList = ("0.2", "en:0", "fr:0", "zh:2.5")
    """Weight of the text memory projection (DeCap) relative to the image embedding: WEIGHT or LANG:WEIGHT."""
    temperature: PositiveFloat = 0.06
    """Softmax temperature over the nearest entries of the text memory."""
    gain: PositiveFloat = 1.5
    """Scale of the decoder's input embedding at inference. Values below 1 give more generic captions."""
    quiet: StringList = ("multi30k",)
    """Corpora that are trained on but whose style is not used at inference, unless a language has no other corpus."""
    clips: StringList = ("msvd",)
    """Video caption corpora, whose style is used for video input only."""


class ReconstructCaptionsOptions(CaptionerOptions, WordMasking):
    """Train a captioner on text only, by reconstructing each sentence from its noised embedding."""

    task = "zeronlg.captioning:build_text_only_task"
    layout: StringList = (
        "flickr8k/train.tsv*",
        "coco/train.tsv*",
        "multi30k/train.tsv*",
        "multi30k/descriptions.tsv*:0.25",
        "caption-text/coco.en.*:0.4",
        "caption-text/coco.zh.*",
        "caption-text/msvd.*:0.3",
    )
    epochs: PositiveFloat = 2
    masking: UnitInterval = 0.0


class SupervisedCaptionOptions(CaptionerOptions):
    """Train a captioner on captioned images or videos, by default initialized from a built-in model."""

    task = "zeronlg.captioning:build_supervised_task"
    small_model_options: ClassVar[set[str]] = {"init", "extends"}
    layout: StringList = ("flickr8k/train.tsv*", "coco/train.tsv*")
    init: OptionalString = "zero-shot"
    epochs: PositiveFloat = 2
    batch_tokens: PositiveInt = 2048
    learning_rate: PositiveFloat = 1e-3
    examples: Annotated[int, Field(ge=32)] = 32
    projection: WeightList = ("0",)
    gain: PositiveFloat = 1.0
    grid: bool = True
    """Also condition the decoder on a 4x4 grid of the image tower's patch features."""
    blind: UnitInterval = 0.1
    """With `text`, the probability of zeroing an image's grid, so that text-only examples transfer to images."""
    text: StringList = ()
    """Additional English captions without images. Patterns may be relative to a directory in `data`."""
    translators: StringList = ()
    """Models that translate English captions into `to`. A second retranslates the 25% with the lowest confidence."""


class LexiconCaptionerOptions(Seq2SeqOptions):
    """Train an open-world English captioner from text alone, whose placeholder tokens are filled from a lexicon."""

    task = "zeronlg.lexicon_captioner.task:build_lexicon_captioner_task"
    layout: StringList = ("caption-text/coco.en.*", "caption-text/nocaps.en.*", "caption-text/xm3600.en.*")
    extends: OptionalString = "default"
    width: PositiveInt = 256
    heads: PositiveInt = 4
    hidden: PositiveInt = 768
    encoder_layers: NonNegativeInt = 1
    decoder_layers: PositiveInt = 3
    pieces: Annotated[int, Field(ge=64)] = 3072
    """Size of the decoder's whole-word vocabulary. Rarer nouns are written through placeholders."""
    epochs: PositiveFloat = 1.6
    batch_tokens: PositiveInt = 3072
    label_smoothing: UnitInterval = 0.0
    beams: Annotated[int, Field(ge=1, le=MAX_BEAMS)] = 6
    length_penalty: float = 0.6
    images: Annotated[StringList, Field(min_length=1)]
    """A few hundred varied images, as files or directories. Only their mean embedding is used, and no caption."""
    vision: str = "siglip2"
    """The dual encoder: siglip2, or the directory of another SigLIP checkpoint."""
    wordnet: str = "/usr/share/wordnet"
    """Directory of the WordNet 3.0 database, which Debian's wordnet-base package installs."""
    embedded_sentences: PositiveInt = 6000
    """Sentences that the text tower embeds. A bag-of-words encoder fitted to them embeds all others."""
    substitutions: NonNegativeFloat = 0.8
    """Copies of captions with a lexicon concept as their subject, per original caption."""
    noise: NonNegativeFloat = 2.1
    """Norm of the isotropic noise that is added to a unit sentence embedding."""
    semantic_noise: NonNegativeFloat = 1.0
    """Norm of the noise that is drawn from the lexicon's embeddings."""
    distractor_weight: NonNegativeFloat = 1.0
    """Largest weight of a related concept that is added to a sentence embedding but not to its target."""
    prior_weight: NonNegativeFloat = 0.45
    """Weight of a concept's log frequency in its retrieval score."""
    mean_score_weight: NonNegativeFloat = 0.3
    """Weight of a concept's score for the mean image in its retrieval score."""


class FewShotOptions(Options):
    """Measure caption quality against the number of labeled images, with and without text-only pre-training."""

    task = "zeronlg.few_shot:run_few_shot_sweep"
    small_model_options: ClassVar[set[str]] = {"pretrained"}
    layout: StringList = ("flickr8k/train.tsv*",)
    test: Annotated[StringList, Field(min_length=1)]
    """Test set of captioned images or videos."""
    lang: str = "en"
    """Language of the captions."""
    pretrained: str = "zero-shot"
    """The model whose captioner was pre-trained on text only."""
    shares: Annotated[tuple[Annotated[float, Field(gt=0, le=1)], ...], CommaSeparated] = (0.0001, 0.001, 0.01, 0.1)
    """Fractions of the labeled images to train on. A fraction with fewer than 2 images is skipped."""
    seeds: PositiveInt = 3
    """Number of runs per configuration; each run samples different images."""
    steps: PositiveInt = 45
    """Optimizer steps for 100 images. The step count scales with the square root of the image count."""


RECIPES: dict[str, type[Options]] = {
    "caption": SupervisedCaptionOptions,
    "reconstruct-captions": ReconstructCaptionsOptions,
    "lexicon-captioner": LexiconCaptionerOptions,
    "few-shot": FewShotOptions,
}
