"""General-domain text, which limits and measures catastrophic forgetting."""

import json
import logging
from collections.abc import Iterable
from importlib.resources import files

import anytell
from anytell.errors import ModelError, UsageError
from anytell.inputs.corpora import Bitext
from anytell.inputs.files import write_atomic
from anytell.runtime.caching.cache import compute_digest
from anytell.runtime.model import Model
from anytell.training.data.datasets import expand_sources, read_monolingual
from anytell.training.data.synthetic import translate_with_cache
from anytell.training.data.translation_examples import build_examples, filter_usable_pairs
from anytell.training.recipes.translation.datasets import Direction
from anytell.training.recipes.translation.options import TranslateOptions
from anytell.training.seq2seq.model import Example

logger = logging.getLogger(__name__)

HELD_OUT_COUNT = 30  # built-in sentences that only the report uses
BUILT_IN_REPLAY_COUNT = 191  # the built-in sentences that may be replayed; changing them breaks the resumption of runs
MAX_TEXTS = 500  # of each direction, for `interpolation=regmean`
MAX_REPETITIONS = 2  # of a replayed sentence in one epoch
BEAMS = 2


def supports_direction(model: Model, source: str, to: str) -> bool:
    return bool(model.router.plan_route(source, to, lambda _: True))


def read_built_in_text(initial_model: str, lang: str, count: int, *, held_out: bool) -> list[str]:
    """Return up to `count` general sentences in `lang`, machine-translated unless it is English; [] if that fails."""
    sentences = files("anytell.training.data").joinpath("general_text.en.txt").read_text("utf-8").splitlines()
    sentences = (sentences[:HELD_OUT_COUNT] if held_out else sentences[HELD_OUT_COUNT:])[:count]
    if lang == "en":
        return sentences
    try:
        return translate_with_cache([anytell.load([initial_model, "default"])], sentences, "en", lang, BEAMS)
    except (UsageError, ModelError) as error:
        logger.warning("no general text in %s: %s; set replay_data= and general=", lang, error)
        return []


def _translate_general_text(recipe: TranslateOptions, direction: Direction, count: int) -> list[tuple[str, str]]:
    """Return up to `count` general sentences with their translations by `recipe.init`, if it supports `direction`."""
    (source, to), initial_model = direction, anytell.load(str(recipe.init))
    if not supports_direction(initial_model, source, to):
        return []
    if recipe.replay_data:
        corpora = read_monolingual(expand_sources(recipe.replay_data, ()), [source], None)
        texts = [text for *_, corpus_texts in corpora for text in corpus_texts][:count]
        if not texts:
            raise UsageError(f"replay_data has no text in the source language {source}")
    else:
        texts = read_built_in_text(str(recipe.init), source, count, held_out=False)
    translations = translate_with_cache([initial_model], texts, source, to, BEAMS)
    return filter_usable_pairs(zip(texts, translations, strict=True), recipe.max_tokens)


def _read_general_pairs(recipe: TranslateOptions, direction: Direction, count: int) -> list[tuple[str, str]]:
    """Return `_translate_general_text(...)`, stored with the run: another CPU or release translates differently."""
    if not recipe.checkpoint_directory:
        return _translate_general_text(recipe, direction, count)
    digest = compute_digest(recipe.init, recipe.replay_data, recipe.max_tokens, direction, count)
    if not (path := recipe.checkpoint_directory / f"general-{digest}.json").exists():
        write_atomic(path, json.dumps(_translate_general_text(recipe, direction, count)).encode(), overwrite=True)
    return [(text, translation) for text, translation in json.loads(path.read_bytes())]


def build_replay_examples(recipe: TranslateOptions, example_counts: dict[Direction, int]) -> list[Example]:
    """Return the general examples to train on: the fraction `recipe.replay` of each direction's count."""
    examples = []
    for direction, example_count in example_counts.items():
        if replay_count := round(recipe.replay * example_count):
            text_count = replay_count if recipe.replay_data else min(replay_count, BUILT_IN_REPLAY_COUNT)
            pairs = _read_general_pairs(recipe, direction, text_count) * MAX_REPETITIONS
            examples += build_examples(Bitext("replay", *direction, pairs[:replay_count]))
    return examples


def build_general_examples(recipe: TranslateOptions, directions: Iterable[Direction]) -> list[Example]:
    """Return the examples on which `interpolation=regmean` preserves the initial model's behavior."""
    if not recipe.anchor or recipe.interpolation != "regmean":
        return []
    return [
        example
        for direction in directions
        for example in build_examples(Bitext("general", *direction, _read_general_pairs(recipe, direction, MAX_TEXTS)))
    ]
