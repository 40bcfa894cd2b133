"""Evaluate a model on a test set.

{tasks}

examples:
  anytell evaluate captions --data flickr8k/test.tsv.xz
  anytell evaluate captions --data clip/vit-b-32.npz --vision clip --model zero-shot
  anytell evaluate translation --data multi30k/test.tsv.xz --from en,de,fr --to en,de,fr --lowercase
  anytell evaluate translation --data test.en-de.tsv --to de --model default --systems baseline.txt
  anytell evaluate retrieval --data flickr8k/test.tsv.xz --to en,zh
"""

import argparse
import sys
import warnings
from pathlib import Path

from anytell.apps.arguments import add_model_arguments, parse_positive_int, print_diagnostic
from anytell.apps.commands.evaluate import images, masking, nli, perplexity, translation
from anytell.apps.commands.evaluate.common import ResultRows, parse_comma_list
from anytell.apps.file_runner import validate_output_path
from anytell.apps.output_formats import format_json_line
from anytell.errors import UsageError

TASKS = images.TASKS | translation.TASKS | masking.TASKS | nli.TASKS | perplexity.TASKS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    task_list = "\n".join(f"{name:<13}{task.summary}" for name, task in TASKS.items())
    parser.description = (parser.description or "").format(tasks=task_list)
    add_argument = parser.add_argument
    add_argument("task", choices=TASKS)
    add_argument("--data", type=Path, required=True, metavar="PATH", help="test set file or directory")
    add_argument("--split", choices=("train", "val", "test"), default="test", help="dataset split (default: test)")
    add_argument(
        "--to",
        type=parse_comma_list,
        default=[],
        metavar="LANGS",
        help="target languages (default: all in the data that the model supports)",
    )
    add_argument("--limit", type=parse_positive_int, metavar="N", help="evaluate only the first N images or sentences")
    add_argument("--format", choices=("text", "jsonl"), default="text")
    add_argument(
        "--output", type=Path, metavar="FILE", help="save captions as COCO results; translations or masked words as CSV"
    )
    add_argument("--overwrite", action="store_true", help="replace the output file if it exists")
    for module in (images, translation, masking, nli):
        module.add_arguments(parser)
    add_model_arguments(parser, generates=True)


def run_command(args: argparse.Namespace) -> int:
    from anytell.evaluation.metrics import ScoreWarning

    _check_task_options(args)
    input_paths = filter(None, [args.data, args.references, *(args.systems or ())])
    validate_output_path(args.output, input_paths, overwrite=args.overwrite)
    if len(args.model or ()) > 1 and args.task != "translation":
        print_diagnostic(f"evaluating {' + '.join(args.model)} as one model; run once per --model to compare them")
    with warnings.catch_warnings(action="default", category=ScoreWarning):
        warnings.showwarning = lambda message, *_, **__: print_diagnostic(str(message))
        rows = TASKS[args.task].evaluate(args)
    if args.format == "jsonl":
        metadata = {"task": args.task, "data": str(args.data), "model": args.model, "beams": args.beams}
        metadata = {key: value for key, value in metadata.items() if value}
        sys.stdout.writelines(format_json_line(row | metadata) for row in rows)
    else:
        print(_format_table(rows))
    return 0


def _check_task_options(args: argparse.Namespace) -> None:
    """Raise UsageError if `args` sets an option that only tasks other than `args.task` accept."""
    task_specific_options = {option for task in TASKS.values() for option in task.option_names}
    for option in sorted(task_specific_options - set(TASKS[args.task].option_names)):
        if getattr(args, option):
            raise UsageError(f"--{option.replace('_', '-')} does not apply to the task {args.task}")


def _format_table(rows: ResultRows) -> str:
    """Format `rows` as aligned columns, followed by the BLEU signatures."""

    def format_cell(key: str, value: object) -> str:
        if isinstance(value, float):
            return f"{value:.3f}" if key.endswith((" p", "/character")) else f"{value:.1f}"
        return "" if value is None else str(value)

    columns = []
    for key in dict.fromkeys(key for row in rows for key in row if key != "signature"):
        cells = [key, *(format_cell(key, row.get(key)) for row in rows)]
        justify = str.ljust if isinstance(rows[0].get(key), str) else str.rjust
        columns.append([justify(cell, max(map(len, cells))) for cell in cells])
    directions_by_signature: dict[str, dict[str, None]] = {}  # the inner dict is an ordered set
    for row in rows:
        if "signature" in row:
            directions_by_signature.setdefault(row["signature"], {})[row["direction"]] = None
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    for signature, directions in directions_by_signature.items():
        lines.append(f"BLEU for {', '.join(directions)}: {signature}")
    return "\n".join(lines)
