"""The task `evaluate translation`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

import anytell
from anytell.apps.commands.evaluate.common import EvaluationTask, ResultRows, parse_comma_list, select_languages
from anytell.errors import UsageError
from anytell.inputs.files import write_atomic
from anytell.inputs.languages import normalize_language, resolve_language

if TYPE_CHECKING:
    from anytell.evaluation.translation import Direction


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument_group("translation").add_argument
    add_argument(
        "--from",
        type=parse_comma_list,
        default=[],
        metavar="LANGS",
        help="source languages (default: all in the data that the model supports)",
    )
    add_argument("--columns", type=parse_comma_list, metavar="SOURCE,REFERENCE", help="names of the columns to read")
    add_argument("--lowercase", action="store_true", help="compute case-insensitive BLEU")
    add_argument(
        "--systems", type=Path, nargs="+", metavar="FILE", help="system outputs to compare; add --model to run a model"
    )


def _evaluate_translation(args: argparse.Namespace) -> ResultRows:
    from anytell.evaluation.metrics import import_optional_module
    from anytell.evaluation.translation import format_csv, read_system_outputs, score_directions

    import_optional_module("sacrebleu")
    directions = select_directions(args)
    system_outputs = {str(path): read_system_outputs(path, directions[0]) for path in args.systems or ()}
    for direction in directions:
        direction.sources, direction.references = direction.sources[: args.limit], direction.references[: args.limit]
        direction.outputs = {name: texts[: args.limit] for name, texts in (direction.outputs | system_outputs).items()}
    if args.model or not directions[0].outputs:
        directions = _add_model_outputs(args, directions)
    if args.output:
        write_atomic(args.output, format_csv(directions).encode("utf-8-sig"), overwrite=args.overwrite)
    return score_directions(directions, lowercase=args.lowercase, name_systems=len(set(args.model or ())) > 1)


def select_directions(args: argparse.Namespace) -> list[Direction]:
    """Read --data, and return the directions that match --from and --to."""
    from anytell.evaluation.translation import read_directions, read_saved_outputs

    source_languages = [normalize_language(code) for code in getattr(args, "from")]
    target_languages = [normalize_language(code) for code in args.to]
    source_language = source_languages[0] if len(source_languages) == 1 else None
    target_language = target_languages[0] if len(target_languages) == 1 else None
    if args.columns and len(args.columns) != 2:
        raise UsageError(f"--columns expects two names, SOURCE,REFERENCE; got {','.join(args.columns)}")
    directions = [] if args.columns else read_saved_outputs(args.data, source_language, target_language)
    if not directions:
        language_pair = None
        if source_language and target_language and source_language != target_language:
            language_pair = source_language, target_language
        directions = read_directions(args.data, language_pair, columns=args.columns, split=args.split)
    # resolve_language raises for a requested language that is not in the data.
    for code in source_languages:
        resolve_language(code, dict.fromkeys(direction.source_language for direction in directions))
    for code in target_languages:
        resolve_language(code, dict.fromkeys(direction.target_language for direction in directions))
    selected = [
        direction
        for direction in directions
        if (not source_languages or direction.source_language in source_languages)
        and (not target_languages or direction.target_language in target_languages)
    ]
    if not selected or (args.systems and len(selected) > 1):
        raise UsageError(
            f"--from and --to match {len(selected)} directions; "
            f"select one of {', '.join(direction.name for direction in directions)}"
        )
    return selected


def _add_model_outputs(args: argparse.Namespace, directions: list[Direction]) -> list[Direction]:
    """Return the `directions` that any --model supports, with each model's translations before the other systems'."""
    from tqdm import tqdm

    models = [
        anytell.load(name, device=args.device, threads=args.threads)
        for name in dict.fromkeys(args.model or ["default"])
    ]
    data_sources = dict.fromkeys(direction.source_language for direction in directions)
    data_targets = dict.fromkeys(direction.target_language for direction in directions)
    model_sources = dict.fromkeys(lang for model in models for lang in model.source_languages)
    model_targets = dict.fromkeys(lang for model in models for lang in model.translation_languages)
    source_languages = select_languages(getattr(args, "from"), data_sources, model_sources)
    target_languages = select_languages(args.to, data_targets, model_targets)
    jobs = [
        (direction, model)
        for direction in directions
        for model in reversed(models)  # the first model becomes the baseline
        if direction.source_language in set(source_languages) & set(model.source_languages)
        and direction.target_language in set(target_languages) & set(model.translation_languages)
    ]
    for model in models:
        if not any(model is job_model for _, job_model in jobs):
            direction_names = ", ".join(direction.name for direction in directions)
            raise UsageError(f"model {model.name} supports none of the directions {direction_names}")
    for direction, model in tqdm(jobs, unit="direction", disable=None, leave=False):
        if not all(direction.sources):
            raise UsageError(f"--data {args.data} has empty source sentences; running a model requires all of them")
        results = model.translate(
            direction.sources, direction.target_language, source=direction.source_language, beams=args.beams
        )
        direction.outputs = {model.name: [result.text for result in results]} | direction.outputs
        direction.confidences = [result.confidence for result in results]
    return list({direction.name: direction for direction, _ in jobs}.values())


TASKS = {
    "translation": EvaluationTask(
        "BLEU and chrF per direction, and their mean, for a model, a saved CSV or other systems' outputs",
        _evaluate_translation,
        ("from", "columns", "lowercase", "systems", "output", "beams"),
    ),
}
