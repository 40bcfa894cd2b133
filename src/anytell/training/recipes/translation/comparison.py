"""Compares a trained translator with its initial model, on held-out pairs and on general text."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

import anytell
from anytell.evaluation.metrics import translation_scores
from anytell.inputs.corpora import Bitext
from anytell.runtime.model import Model
from anytell.training.data.datasets import expand_sources, read_directions
from anytell.training.recipes.translation.datasets import Direction, TranslationData
from anytell.training.recipes.translation.general_text import HELD_OUT_COUNT, read_built_in_text, supports_direction
from anytell.training.recipes.translation.options import TranslateOptions
from anytell.training.report import SAMPLE_COUNT, Report, Score

logger = logging.getLogger(__name__)

MAX_PAIRS = 600  # per table, over all directions
MIN_PAIRS_PER_DIRECTION = 100
MAX_GENERAL_CHRF_LOSS = 2  # against references
MIN_GENERAL_AGREEMENT = 65  # chrF against the initial model's translations


def _sample_directions(bitexts: Iterable[Bitext]) -> dict[Direction, list[tuple[str, str]]]:
    pairs_by_direction: dict[Direction, list[tuple[str, str]]] = defaultdict(list)
    for bitext in bitexts:
        pairs_by_direction[bitext.a, bitext.b] += bitext.pairs
    limit = max(MAX_PAIRS // max(len(pairs_by_direction), 1), MIN_PAIRS_PER_DIRECTION)
    return {
        direction: [pairs[index] for index in np.random.default_rng(0).permutation(len(pairs))[:limit]]
        for direction, pairs in pairs_by_direction.items()
    }


def _translate(model: Model, texts: Sequence[str], direction: Direction) -> list[str]:
    return [result.text for result in model.translate(texts, direction[1], source=direction[0])]


def _add_scores(
    report: Report, kind: str, direction: Direction, pairs: list[tuple[str, str]], models: Sequence[Model | None]
) -> Score:
    """Add BLEU, chrF and sample outputs of `models`, the initial and the trained one, to `report`. Return chrF."""
    sources, references = map(list, zip(*pairs, strict=True))
    outputs = [_translate(model, sources, direction) if model else [] for model in models]
    initial, trained = (translation_scores(texts, references, direction[1]) if texts else {} for texts in outputs)
    description = f"{len(pairs)} {kind} {'-'.join(direction)} pairs"
    report.scores += [Score(description, metric, initial.get(metric), trained[metric]) for metric in ("BLEU", "chrF")]
    rows = zip(sources, references, outputs[0] or [""] * len(sources), outputs[1], strict=True)
    header = ("Source", "Reference", "Initial model", "This model")
    report.tables[f"Samples of {description}"] = [header, *list(rows)[:SAMPLE_COUNT]]
    return report.scores[-1]


def _add_agreement(report: Report, direction: Direction, sources: list[str], models: Sequence[Model]) -> Score:
    """Add the chrF of the trained model's translations, with the initial model's as references, to `report`."""
    initial_outputs, trained_outputs = (_translate(model, sources, direction) for model in models)
    description = f"{len(sources)} general {'-'.join(direction)} sentences"
    agreement = translation_scores(trained_outputs, initial_outputs, direction[1])["chrF"]
    report.scores.append(Score(description, "chrF against the initial model", 100.0, agreement))
    rows = list(zip(sources, initial_outputs, trained_outputs, strict=True))
    report.tables[f"Samples of {description}"] = [("Source", "Initial model", "This model"), *rows[:SAMPLE_COUNT]]
    return report.scores[-1]


def compare_translators(recipe: TranslateOptions, data: TranslationData, model_directory: Path) -> Report:
    """Run both int8 models as users do. A lower held-out chrF is a regression; a loss on general text is a warning."""
    report, trained_model = Report(), anytell.load(model_directory)
    initial_model = anytell.load(recipe.init) if recipe.init else None
    initial_models = {
        direction: initial_model
        for direction in data.example_counts
        if initial_model and supports_direction(initial_model, *direction)
    }
    scores = [
        _add_scores(report, "held-out", direction, pairs, [initial_models.get(direction), trained_model])
        for direction, pairs in _sample_directions(data.validation_bitexts).items()
        if direction in data.example_counts
    ]
    if comparable := [(score.initial, score.trained) for score in scores if score.initial is not None]:
        report.check_regression(Score("held-out pairs", "chrF", *map(fmean, zip(*comparable, strict=True))))
    general_sources = expand_sources(recipe.general, ())
    general_pairs = _sample_directions(
        bitext for _, bitext in read_directions(general_sources, recipe.source, recipe.to)
    )
    for direction in data.example_counts:
        model, has_forgotten = initial_models.get(direction), False
        if direction in general_pairs:
            score = _add_scores(report, "general", direction, general_pairs[direction], [model, trained_model])
            has_forgotten = score.trained < (score.initial or 0) - MAX_GENERAL_CHRF_LOSS
        elif model and (sources := read_built_in_text(str(recipe.init), direction[0], HELD_OUT_COUNT, held_out=True)):
            score = _add_agreement(report, direction, sources, [model, trained_model])
            has_forgotten = score.trained < MIN_GENERAL_AGREEMENT
        if has_forgotten:
            logger.warning(
                "regression on general %s-%s text (%s %.1f, initially %.1f); if that matters, raise anchor or replay",
                *(*direction, score.metric, score.trained, score.initial),
            )
    return report
