"""The `nli-regimes` recipe: the XNLI transfer regimes, compared on the same data and number of epochs."""

import shutil
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import anytell
from anytell.errors import InputError
from anytell.evaluation.classification import (
    compute_accuracy,
    compute_example_bleu,
    group_by_language,
    translate_examples,
)
from anytell.evaluation.metrics import import_optional_module
from anytell.inputs.corpora.classification import LabeledExample, read_examples
from anytell.inputs.files import write_atomic
from anytell.inputs.languages import normalize_language, resolve_language
from anytell.runtime.caching.cache import compute_digest
from anytell.runtime.model_directory.components import CONFIG_FILE
from anytell.training.options import Options
from anytell.training.recipe_loading import load_recipe
from anytell.training.recipes.cross_lingual.options import NliFrozenOptions, NliOptions, NliRegimesOptions
from anytell.training.run import run_recipe
from anytell.training.run_directory import CHECKPOINT_DIRECTORY, initialize_run_directory
from anytell.training.sweeps import format_markdown_table, load_or_compute

# Filename prefixes of cached scores. Existing output directories contain them, so they must not change.
_CACHE_PREFIXES: dict[type[Options], str] = {NliOptions: "fine_tuned", NliFrozenOptions: "on_vectors"}

type ScoresByLanguage = dict[str, float | None]


def _format_table(rows: dict[str, ScoresByLanguage], source_language: str, target_languages: list[str]) -> str:
    table = [["Accuracy", source_language, *target_languages, f"Mean without {source_language}"]]
    for name, scores in rows.items():
        target_scores = [score for lang in target_languages if (score := scores.get(lang)) is not None]
        mean_score = fmean(target_scores) if target_scores else None
        cells = [*map(scores.get, (source_language, *target_languages)), mean_score]
        table.append([name, *("" if cell is None else f"{cell:.1f}" for cell in cells)])
    return format_markdown_table(table)


class _RegimeComparison:
    """Trains and evaluates each regime. Scores are cached on disk, so an interruption loses at most one regime."""

    def __init__(self, recipe: NliRegimesOptions, output_directory: Path) -> None:
        self.recipe, self.output_directory = recipe, output_directory
        self.source_language = normalize_language(recipe.source)
        self.fine_tuning_options = self._build_options("nli", *recipe.training, f"encoder={recipe.encoder}")
        self.test_sets = group_by_language(read_examples(Path(recipe.test).expanduser(), recipe.columns), recipe.limit)
        self.translator = anytell.load(recipe.translator)
        requested = dict.fromkeys(resolve_language(lang, self.translator.translation_languages) for lang in recipe.to)
        self.target_languages = [lang for lang in requested if lang != self.source_language]
        self.languages = [self.source_language, *self.target_languages]
        if missing := [lang for lang in self.languages if lang not in self.test_sets]:
            raise InputError(
                f"test={recipe.test} has no examples in {missing[0]}; its languages are {', '.join(self.test_sets)}"
            )
        self.frozen_embedding_options = self._build_options("nli-frozen")
        self.translate_test_set = cache(self._translate_test_set)

    def _build_options(self, recipe_name: str, *assignments: str) -> Options:
        """Parse `assignments` as options of `recipe_name`, and copy the shared options from `self.recipe`."""
        shared = self.recipe.model_dump(include={"data", "layout", "columns", "seed", "device", "translator", "beams"})
        return load_recipe(recipe_name, ["data=placeholder", *assignments]).model_copy(update=shared)

    def _translate_test_set(self, source_language: str, target_language: str) -> list[LabeledExample]:
        return translate_examples(self.translator, self.test_sets[source_language], target_language, self.recipe.beams)

    def get_cached_scores(self, name: str, compute_scores: Callable[[], ScoresByLanguage]) -> ScoresByLanguage:
        """Return the scores cached under `name`, calling `compute_scores` on a cache miss."""
        return load_or_compute(self.output_directory / CHECKPOINT_DIRECTORY / f"{name}.json", compute_scores)

    def score_temporary_classifier(
        self, options: Options, languages: list[str], **overrides: object
    ) -> ScoresByLanguage:
        """Train a classifier with `options` and `overrides`, return its cached accuracy, and delete the classifier."""
        run_name = f"{_CACHE_PREFIXES[type(options)]}-{compute_digest(overrides)}"
        run_directory = self.output_directory / CHECKPOINT_DIRECTORY / run_name

        def compute_scores() -> ScoresByLanguage:
            model = anytell.load(run_recipe(options.model_copy(update=overrides), run_directory))
            return {lang: compute_accuracy(model, self.test_sets[lang]) for lang in languages}

        scores = self.get_cached_scores(run_name, compute_scores)
        shutil.rmtree(run_directory, ignore_errors=True)
        return scores

    def score_source_classifier(self, languages: list[str], *, translate_test: bool) -> ScoresByLanguage:
        """Return the accuracy of the classifier trained on untranslated data, which is kept in `classifier/`."""
        model_directory = self.output_directory / "classifier"
        if not (model_directory / CONFIG_FILE).exists():
            run_recipe(self.fine_tuning_options, model_directory)
        model = anytell.load(model_directory)
        scores: ScoresByLanguage = {}
        for lang in languages:
            examples = self.translate_test_set(lang, self.source_language) if translate_test else self.test_sets[lang]
            scores[lang] = compute_accuracy(model, examples)
        return scores

    def compute_translator_bleu(self, *, into_source: bool) -> ScoresByLanguage:
        """Return the test set BLEU per target language, translating into or from the source language."""
        scores: ScoresByLanguage = {}
        for lang in self.target_languages:
            source, target = (lang, self.source_language) if into_source else (self.source_language, lang)
            scores[lang] = compute_example_bleu(self.translate_test_set(source, target), self.test_sets[target])
        return scores

    def score_translation_regimes(self) -> dict[str, ScoresByLanguage]:
        """Return the table rows of translate-test, translate-train and translate-train-all, with their BLEU rows."""
        source, targets, options = self.source_language, self.target_languages, self.fine_tuning_options
        return {
            "Translate-test": self.get_cached_scores(
                "translate-test", partial(self.score_source_classifier, targets, translate_test=True)
            ),
            f"its BLEU, into {source}": self.get_cached_scores(
                "bleu-in", partial(self.compute_translator_bleu, into_source=True)
            ),
            "Translate-train": {
                lang: self.score_temporary_classifier(options, [lang], translate=(lang,), originals=False)[lang]
                for lang in targets
            },
            "Translate-train-all": self.score_temporary_classifier(options, self.languages, translate=tuple(targets)),
            f"their BLEU, from {source}": self.get_cached_scores(
                "bleu-out", partial(self.compute_translator_bleu, into_source=False)
            ),
        }


def compare_regimes(recipe: NliRegimesOptions, output_directory: Path) -> None:
    """Evaluate every regime, and write the table to `regimes.md` in `output_directory`."""
    import_optional_module("sacrebleu")
    comparison = _RegimeComparison(recipe, output_directory)
    for name in recipe.vectors:
        anytell.load(name)  # reject an invalid model name before training
    initialize_run_directory(recipe, output_directory)
    score_zero_shot = partial(comparison.score_source_classifier, comparison.languages, translate_test=False)
    rows = {"Zero-shot": comparison.get_cached_scores("zero-shot", score_zero_shot)}
    if comparison.target_languages:
        rows |= comparison.score_translation_regimes()
    for name in recipe.vectors:
        rows[f"Frozen vectors of {name}"] = comparison.score_temporary_classifier(
            comparison.frozen_embedding_options, comparison.languages, extends=name
        )
    for name in recipe.rivals:
        rows[f"Fine-tuned {name}"] = comparison.score_temporary_classifier(
            comparison.fine_tuning_options, [comparison.source_language], encoder=name
        )
    table = _format_table(rows, comparison.source_language, comparison.target_languages)
    write_atomic(output_directory / "regimes.md", table.encode(), overwrite=True)
