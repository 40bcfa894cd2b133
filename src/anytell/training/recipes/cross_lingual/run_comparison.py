"""The `compare` recipe: trains the runs listed in a YAML file, and writes a table of their scores."""

import logging
import math
from functools import partial
from pathlib import Path

import numpy as np

import anytell
from anytell.errors import InputError, UsageError
from anytell.evaluation.metrics import translation_scores
from anytell.evaluation.perplexity import load_scorers
from anytell.evaluation.translation import read_directions, score_bitext
from anytell.inputs.corpora import read_texts
from anytell.inputs.files import write_atomic
from anytell.inputs.languages import normalize_language
from anytell.runtime.model_directory.components import CONFIG_FILE
from anytell.training.data.datasets import expand_sources
from anytell.training.options import TrainingOptions
from anytell.training.recipe_loading import get_recipe_class
from anytell.training.recipes.cross_lingual.options import CompareOptions, OptionOverrides
from anytell.training.run import run_recipe
from anytell.training.run_directory import CHECKPOINT_DIRECTORY, initialize_run_directory
from anytell.training.sweeps import format_markdown_table, load_or_compute

logger = logging.getLogger(__name__)


def _expand_placeholders(text: str, recipe: CompareOptions, output_directory: Path) -> str:
    """Replace {data} and {output} in `text` with their paths."""
    return text.replace("{data}", str(Path(recipe.data[0]).expanduser())).replace("{output}", str(output_directory))


def resolve_run_options(recipe: CompareOptions, output_directory: Path) -> dict[str, TrainingOptions]:
    """Resolve and validate the options of every run, so that an invalid run is reported before training starts."""
    if malformed := [assignment for assignment in recipe.each if "=" not in assignment]:
        raise UsageError(f"each={malformed[0]}: expected KEY=VALUE")
    global_overrides = dict(assignment.split("=", 1) for assignment in recipe.each)
    declared_options: dict[str, OptionOverrides] = {}
    runs = {}
    for name, overrides in [*recipe.first.items(), *recipe.runs.items()]:
        if name in declared_options:
            raise UsageError(f"run name {name!r} occurs in both `first` and `runs`, expected unique names")
        parent_name = str(overrides.get("like", ""))
        if parent_name and parent_name not in declared_options:
            raise UsageError(f"run {name!r} has like={parent_name}, expected the name of an earlier run")
        inherited_options = declared_options.get(parent_name, recipe.shared)
        declared_options[name] = inherited_options | {key: value for key, value in overrides.items() if key != "like"}
        values = {"seed": recipe.seed, "device": recipe.device} | declared_options[name] | global_overrides
        recipe_name = str(values.pop("recipe", "xlm"))
        options = get_recipe_class(recipe_name).parse(values)
        if not isinstance(options, TrainingOptions):
            raise UsageError(f"run {name!r} has recipe={recipe_name}, expected a recipe with a single training run")
        updates: dict[str, object] = {
            "epochs": options.epochs * recipe.scale,
            "steps": math.ceil(options.steps * recipe.scale) if options.steps else None,
        }
        for key, value in options:
            if isinstance(value, str):
                updates[key] = _expand_placeholders(value, recipe, output_directory)
            elif isinstance(value, tuple):
                updates[key] = tuple(_expand_placeholders(item, recipe, output_directory) for item in value)
        runs[name] = options.model_copy(update=updates)
    return runs


def _split_corpus(path: Path, subset_sizes: dict[str, int]) -> dict[str, list[str]]:
    """Sample disjoint subsets of the distinct sentences in `path`. Return filename -> sentences."""
    lang, texts = next(iter(read_texts(path).items()))
    sentences, required_count = list(dict.fromkeys(texts)), sum(subset_sizes.values())
    if len(sentences) < required_count:
        raise InputError(f"split={path} has {len(sentences)} distinct sentences, but `parts` requires {required_count}")
    subsets = np.split(np.random.default_rng(0).permutation(len(sentences)), np.cumsum(list(subset_sizes.values())))
    return {
        f"{name}.{lang}.txt": [sentences[index] for index in indices]
        for name, indices in zip(subset_sizes, subsets, strict=False)  # the last subset is the unused remainder
    }


def _evaluate_run(recipe: CompareOptions, model_directory: Path, test_path: Path) -> dict[str, float]:
    """Return the `recipe.measure` scores of a trained model, keyed by table column."""
    languages = [normalize_language(lang) for lang in recipe.to]
    if recipe.measure == "perplexity":
        scorers, texts = load_scorers([str(model_directory)]), read_texts(test_path)
        rows = [scorers[lang].compute_perplexity(texts[lang], lang) for lang in languages or texts if lang in scorers]
        return {f"{row['lang']} {key}": row[key] for row in rows for key in ("bits/character", "perplexity")}
    model = anytell.load(model_directory)
    scores: dict[str, float] = {}
    for direction in read_directions(test_path):
        source_language, target_language = direction.source_language, direction.target_language
        if languages and not {source_language, target_language} <= set(languages):
            continue
        if recipe.measure == "bitext":
            row, metric_names = score_bitext(model, direction), ("R@1", "R@5")
        else:
            results = model.translate(direction.sources, target_language, source=source_language)
            outputs = [result.text for result in results]
            row = translation_scores(outputs, direction.references, target_language, lowercase=True)
            metric_names = ("BLEU", "chrF")
        scores |= {f"{direction.name} {name}": row[name] for name in metric_names}
    return scores


def _format_table(scores_by_run: dict[str, dict[str, float]]) -> str:
    columns = list(dict.fromkeys(column for scores in scores_by_run.values() for column in scores))

    def format_cell(scores: dict[str, float], column: str) -> str:
        decimals = 3 if "bits" in column else 1
        return f"{scores[column]:.{decimals}f}" if column in scores else ""

    rows = [[name, *(format_cell(scores, column) for column in columns)] for name, scores in scores_by_run.items()]
    return format_markdown_table([["Run", *columns], *rows])


def compare_runs(recipe: CompareOptions, output_directory: Path) -> None:
    """Train and evaluate each unfinished run, then log the table of scores and write it to `results.md`."""
    if not recipe.runs or not recipe.test or len(recipe.data) > 1:
        raise UsageError(
            "compare requires one directory as `data`, and a YAML file with `runs` and `test`; "
            f"got data={','.join(recipe.data)}, {len(recipe.runs)} runs and test={recipe.test}"
        )
    output_directory = output_directory.resolve()
    runs = resolve_run_options(recipe, output_directory)
    test_path = _expand_placeholders(recipe.test, recipe, output_directory)
    input_paths = [test_path, *(path for options in runs.values() for path in (*options.data, *options.val))]
    # Report missing input files before training. Those in output_directory are written later.
    expand_sources([path for path in input_paths if not path.startswith(str(output_directory))], ())
    subsets = {}
    if recipe.split:
        subsets = _split_corpus(Path(_expand_placeholders(recipe.split, recipe, output_directory)), recipe.parts)
    initialize_run_directory(recipe, output_directory)
    for filename, lines in subsets.items():
        write_atomic(output_directory / filename, "".join(f"{line}\n" for line in lines).encode(), overwrite=True)
    scores_by_run = {}
    for name, options in runs.items():
        run_directory = output_directory / name
        if not (run_directory / CONFIG_FILE).exists():
            run_recipe(options, run_directory)
        if name in recipe.runs:
            cache_path = output_directory / CHECKPOINT_DIRECTORY / f"{name}.scores"
            compute_scores = partial(_evaluate_run, recipe, run_directory, Path(test_path))
            scores_by_run[name] = load_or_compute(cache_path, compute_scores)
    table, results_path = _format_table(scores_by_run), output_directory / "results.md"
    write_atomic(results_path, table.encode(), overwrite=True)
    logger.info("wrote %s:\n%s", results_path, table.rstrip("\n"))
