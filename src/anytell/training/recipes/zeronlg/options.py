"""Options of the recipes that align a tower or a language with the shared embedding space."""

import json
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from anytell.training.options import OptionalString, Options, StringList, TrainingOptions, UnitInterval

SELF_TEACHER = "self"  # the target is the student's embedding of the English sentence
# Defaults of `align` when the student is a word embedding model, and the overrides for each `encoder`.
WORD_STUDENT_DEFAULTS = {"teacher": SELF_TEACHER, "english": 0, "mse": 0, "contrastive": 1, "temperature": 0.07}
WORD_ENCODER_DEFAULTS: dict[str, dict[str, Any]] = {
    "mean": {"train_words": True, "learning_rate": 5e-3, "batch_tokens": 16384},
    "bilstm": {"learning_rate": 3e-3},
}
MEMORY_BRIDGE_DEFAULTS = {
    "vision": "siglip2",
    "layout": ("flickr8k/train.tsv*:0.12", "caption-text/coco.en.*:0.008", "caption-text/msvd.en.*:0.007"),
    "val_layout": (),
    "epochs": 2,
    "learning_rate": 1e-3,
    "weight_decay": 0.0,
}


def is_word_embedding_model(name: str) -> bool:
    """Return whether `name` is a model directory written by `align-words`."""
    try:
        return json.loads(Path(name, "config.json").read_bytes())["recipe"] == "align-words"
    except OSError, ValueError, LookupError, TypeError:
        return False


def _defines_new_space(teacher: str) -> bool:
    """Return whether `teacher` yields an embedding space that no image tower is aligned with."""
    return teacher == SELF_TEACHER or is_word_embedding_model(teacher)


class AddLanguageOptions(Options):
    """Add a target language to a model, or adapt one of its languages to a domain, from monolingual text."""

    task = "zeronlg.add_language:add_language"
    resolver = "zeronlg.add_language:resolve_teaching_options"
    derived_options: ClassVar[set[str]] = {"captioner", "epochs"}
    extendable_options: ClassVar[set[str]] = {"epochs"}
    release_0_4_defaults: ClassVar[dict[str, Any]] = {"captioner": True}
    lang: str
    """Code of the language of the text."""
    extends: str = "default"
    """The model to add the language to. Its best translators back-translate the text and are fine-tuned."""
    captioner: bool = True
    """Also train a captioner. By default, only if `extends` cannot caption in `lang`."""
    tower: str = "default"
    """The text tower: default, or an `align` model that supports the new language."""
    epochs: PositiveFloat = 2
    """Number of epochs of each network. For a pretrained translator, the default is that of `translate`."""
    pieces: Annotated[int, Field(ge=64)] = 4096
    """Subword vocabulary size of the new language."""
    through: StringList = ("en",)
    """Languages that the text is back-translated into, to create synthetic sentence pairs."""


class AlignOptions(TrainingOptions):
    """Align a multilingual text encoder with the shared embedding space, from sentence pairs with English."""

    task = "zeronlg.text_alignment:build_alignment_task"
    mutable_on_resume: ClassVar[set[str]] = TrainingOptions.mutable_on_resume | {"plot"}
    small_model_options: ClassVar[set[str]] = {"extends"}
    layout: StringList = ("multi30k/train.tsv*:0.3", "parallel/flickr8k-machine.*:0.4")
    val_layout: StringList = ("multi30k/val.tsv*:0.2",)
    extends: OptionalString = "zero-shot"
    epochs: PositiveFloat = 1
    batch_tokens: PositiveInt = 2048
    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: PositiveFloat = 2e-4
    validations: PositiveInt = 2
    student: str = "distilbert/distilbert-base-multilingual-cased"
    """The encoder to train: a hub id or directory of a BERT, DistilBERT or XLM-R model, or an `align-words` model."""
    encoder: Literal["mean", "bilstm"] = "mean"
    """Sentence encoder of an `align-words` student: mean of the word embeddings, or a BiLSTM with max pooling."""
    hidden: PositiveInt = 256
    """Hidden size of each direction of the BiLSTM."""
    teacher: str = "default"
    """Encoder of the English target embeddings: default, another text tower, a CLIP model, or self (the student)."""
    to: StringList = ()
    """Languages to align. Default: every language that the data pairs with English."""
    english: UnitInterval = 0.3
    """Fraction of the pairs whose English sentence is also a student input."""
    plot: OptionalString = None
    """Image caption dataset for alignment.png, a t-SNE plot of the embeddings before and after training."""
    frozen_layers: NonNegativeInt = 0
    """Number of lower layers of the student to freeze."""
    train_words: bool = False
    """Also train the token embeddings, which are most of the parameters."""
    mse: NonNegativeFloat = 1.0
    """Weight of the mean squared error loss."""
    contrastive: NonNegativeFloat = 0.1
    """Weight of the contrastive loss."""
    temperature: PositiveFloat = 0.02
    """Softmax temperature of the contrastive loss."""

    @model_validator(mode="before")
    @classmethod
    def _apply_dependent_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Fill in the defaults that depend on `student`, `encoder` and `teacher`."""
        if is_word_embedding_model(str(values.get("student"))):
            values = WORD_STUDENT_DEFAULTS | WORD_ENCODER_DEFAULTS.get(str(values.get("encoder", "mean")), {}) | values
        if _defines_new_space(str(values.get("teacher"))):
            values = {"extends": None} | values
        return values

    @model_validator(mode="after")
    def _check_option_compatibility(self) -> Self:
        if self.encoder == "bilstm" and not is_word_embedding_model(self.student):
            raise ValueError(f"encoder=bilstm requires an `align-words` model as student, got student={self.student}")
        if _defines_new_space(self.teacher) and (self.extends or self.plot):
            raise ValueError(
                f"teacher={self.teacher} defines an embedding space with no image tower; "
                f"omit extends and plot (got extends={self.extends}, plot={self.plot})"
            )
        if self.teacher == SELF_TEACHER and not self.contrastive:
            raise ValueError("teacher=self requires contrastive > 0; with contrastive=0 all embeddings collapse")
        return self


class BridgeOptions(TrainingOptions):
    """Train a projection from an image tower into the shared embedding space, from captioned images or from text."""

    task = "zeronlg.bridge:build_bridge_task"
    small_model_options: ClassVar[set[str]] = {"extends"}
    mutable_on_resume: ClassVar[set[str]] = TrainingOptions.mutable_on_resume | {"oddities", "neutral"}
    layout: StringList = ("flickr8k/train.tsv*", "coco/train.tsv*")
    val_layout: StringList = ("flickr8k/val.tsv*", "coco/val.tsv*")
    extends: OptionalString = "zero-shot"
    epochs: PositiveFloat = 30
    batch_tokens: PositiveInt = 512
    """Number of images in a batch, summed over all processes."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: PositiveFloat = 2e-3
    weight_decay: NonNegativeFloat = 0.1
    projection: Literal["mlp", "memory"] = "mlp"
    """mlp learns from images with captions. memory needs only English text, and an image tower with a text encoder."""
    vision: str = "dinov2"
    """The image tower: dinov2 or another DINOv2 model; with projection=memory, siglip2 or another SigLIP model."""
    images: StringList = ()
    """With projection=memory, images without captions. Their mean embedding improves the projection."""
    memory_temperature: PositiveFloat = 0.012
    """Softmax temperature of the attention over the text memory."""
    tower: str = "default"
    """The text tower: default, a hub id, or an `align` model."""
    hidden: PositiveInt = 1024
    """Size of the bridge's hidden layer."""
    dropout: UnitInterval = 0.3
    """Dropout probability in the bridge."""
    contrastive: NonNegativeFloat = 1.0
    """Weight of the contrastive loss."""
    cosine: NonNegativeFloat = 0.5
    """Weight of the cosine distance loss."""
    oddities: NonNegativeInt = 140
    """Synthetic images per category (text page, chart, noise) for out-of-distribution detection; 0 disables it."""
    neutral: bool = True
    """Project the languages' mean text embeddings out of the image embeddings, so retrieval is language-neutral."""
    unpaired: NonNegativeFloat = 0.0
    """Weight of the retrieval loss on unpaired non-English captions. Above 0, `contrastive` is text-to-image only."""
    flips: bool = False
    """Augment the data with horizontally flipped images, at the cost of a second pass of the image tower."""
    temperature: PositiveFloat = 0.06
    """Softmax temperature of the contrastive loss."""

    @model_validator(mode="before")
    @classmethod
    def _apply_memory_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        return MEMORY_BRIDGE_DEFAULTS | values if values.get("projection") == "memory" else values


RECIPES: dict[str, type[Options]] = {"teach": AddLanguageOptions, "align": AlignOptions, "bridge": BridgeOptions}
