"""Selects the initial translator of a supervised run, and the option defaults that suit it."""

import logging
from typing import Any

from anytell.errors import ModelError, UsageError
from anytell.inputs.corpora import Bitext
from anytell.inputs.corpora.common import parse_language_pair
from anytell.loading import find_translator, load_components
from anytell.runtime.model_directory.component_config import TranslatorConfig
from anytell.runtime.model_directory.components import ModelComponent
from anytell.training.data.datasets import DataSource
from anytell.training.recipes.translation.datasets import read_training_directions
from anytell.training.recipes.translation.options import TranslateOptions
from anytell.training.seq2seq.model import find_component, get_pretrained_name

logger = logging.getLogger(__name__)

FINE_TUNING_DEFAULTS = {"learning_rate": 5e-4, "anchor": 0.2, "replay": 0.06}
PRETRAINED_DEFAULTS = {
    "anchor": 0.65,
    "interpolation": "regmean",
    "optimizer": "adamw",
    "steps": None,
    "warmup": 0.04,
    "weight_decay": 0.0,
    "label_smoothing": 0.0,
    "max_tokens": 128,
    "validations": 2,
    "marked": 0.0,
    "lexicon": False,
}
# Relative to each tensor's root mean square. Post-norm Transformers (Marian, Mozilla's) diverge at lower rates.
PRE_NORM_LEARNING_RATE, POST_NORM_LEARNING_RATE = 4e-3, 2e-3
MIN_TRAINING_PAIRS = 10_000  # a smaller dataset is repeated up to MAX_EPOCHS times to reach this count
MAX_EPOCHS = 5
LARGE_DATASET_PAIRS = 50_000


def find_pretrained_translator(name: str, source: str, to: str) -> tuple[str, ModelComponent] | None:
    """Return the pretrained translator with which the model `name` translates from `source` to `to`, and its name."""
    if load_components(name)[0].model_type == "language_model":
        return None
    try:
        translator_name, component = find_translator(name, source, to)
    except (UsageError, ModelError) as error:
        if not any(map(_can_learn_languages, load_components(name))):
            raise
        if isinstance(error, ModelError):
            logger.warning("training from a built-in translator, because %s", error)
        return None
    return (translator_name, component) if get_pretrained_name(component) else None


def _can_learn_languages(component: ModelComponent) -> bool:
    """Return whether `component` is one of anytell's own translators, which can get new vocabularies."""
    return component.model_type == "seq2seq_translator" and not get_pretrained_name(component)


def _reverses_filename(dataset: tuple[DataSource, Bitext]) -> bool:
    """Return whether the direction is the reverse of the one in its filename, which outranks the column order."""
    source, bitext = dataset
    return parse_language_pair(source.path) == (bitext.b, bitext.a)


def _select_pretrained(name: str, bitexts: list[Bitext]) -> tuple[str, ModelComponent] | None:
    """Return the pretrained translator of the first direction, or of a later one that a pretrained `name` supports."""
    try:
        return find_pretrained_translator(name, bitexts[0].a, bitexts[0].b)
    except UsageError:
        if len(bitexts) == 1:
            raise
        return _select_pretrained(name, bitexts[1:])


def resolve_translation_options(recipe: TranslateOptions) -> dict[str, Any]:
    """Return the values of `init=default` and of the options whose defaults depend on the initial model."""
    if not recipe.init:
        return {}
    if load_components(recipe.init)[0].model_type == "language_model":
        return {"learning_rate": FINE_TUNING_DEFAULTS["learning_rate"]}
    bitexts = [bitext for _, bitext in sorted(read_training_directions(recipe), key=_reverses_filename)]
    if not (pretrained := _select_pretrained(recipe.init, bitexts)):
        name = "small" if recipe.init == "default" else recipe.init
        languages = find_component(name, "translator").network_config.languages
        if recipe.new_vocabulary or any(bitext.b not in languages for bitext in bitexts):
            return FINE_TUNING_DEFAULTS | {"anchor": 0.0}  # the initial embeddings of a new vocabulary are untrained
        return dict(FINE_TUNING_DEFAULTS)
    name, component = pretrained
    config, network_config = component.parse_config(TranslatorConfig), component.network_config
    supported = [
        bitext for bitext in bitexts if bitext.a in config.source_languages and bitext.b in network_config.languages
    ]
    directions = dict.fromkeys(f"{bitext.a}-{bitext.b}" for bitext in supported)
    logger.info("fine-tuning %s for %s", name, ", ".join(directions))
    pair_count = sum(len(bitext.pairs) for bitext in supported)
    return PRETRAINED_DEFAULTS | {
        "init": name,
        "source": sorted({bitext.a for bitext in supported}),
        "to": sorted({bitext.b for bitext in supported}),
        "learning_rate": PRE_NORM_LEARNING_RATE if network_config.decoder.pre_norm else POST_NORM_LEARNING_RATE,
        "epochs": float(min(max(round(MIN_TRAINING_PAIRS / pair_count), 1), MAX_EPOCHS)),
        "batch_tokens": 512 if pair_count < LARGE_DATASET_PAIRS else 2048,
        "beams": config.search.get("beams", recipe.beams),
    }
