"""The tasks `evaluate captions` and `evaluate retrieval`."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from anytell.apps.arguments import load_model
from anytell.apps.commands.evaluate.common import EvaluationTask, ResultRows, parse_comma_list, select_languages
from anytell.apps.file_runner import add_vision_arguments
from anytell.apps.output_formats import parse_image_id
from anytell.errors import UsageError
from anytell.inputs.files import write_atomic

if TYPE_CHECKING:
    from anytell.evaluation.captioning import CaptionDataset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument_group("captions and retrieval").add_argument
    add_argument("--images", type=Path, metavar="DIRECTORY", help="image directory (default: next to the caption file)")
    add_argument(
        "--references", type=Path, metavar="FILE", help="reference captions for a .npz (default: in its directory)"
    )
    add_argument(
        "--metrics",
        type=parse_comma_list,
        default=[],
        metavar="meteor,spice",
        help="additional metrics; English only, and require Java",
    )
    add_vision_arguments(parser)


def read_dataset(args: argparse.Namespace) -> CaptionDataset:
    """Read the caption dataset that --data, --references, --images, --split and --limit specify."""
    from anytell.evaluation.captioning import read_caption_dataset

    return read_caption_dataset(
        args.data, references_path=args.references, image_directory=args.images, split=args.split, limit=args.limit
    )


def _evaluate_captions(args: argparse.Namespace) -> ResultRows:
    from anytell.evaluation.captioning import generate_captions, score_captions
    from anytell.evaluation.metrics import get_java_scorer_class, import_optional_module

    # Check the dependencies before running inference.
    extra_metrics = [metric.upper() for metric in args.metrics]
    import_optional_module("pycocoevalcap")
    for metric in extra_metrics:
        get_java_scorer_class(metric)
    dataset, model = read_dataset(args), load_model(args)
    languages = select_languages(args.to, dataset.references, model.caption_languages)
    if extra_metrics and "en" not in languages:
        raise UsageError(f"--metrics supports English only, but the evaluated languages are {', '.join(languages)}")
    if args.output and len(languages) > 1:
        raise UsageError(f"--output writes COCO results in one language; pass --to with one of {', '.join(languages)}")
    predictions = generate_captions(model, dataset, languages, vision=args.vision, frames=args.frames, beams=args.beams)
    if args.output:
        image_ids = [
            parse_image_id(str(file)) if image_id is None else image_id
            for file, image_id in zip(dataset.files, dataset.image_ids, strict=True)
        ]
        records = [
            {"image_id": image_ids[index], "caption": result.text}
            for index, result in predictions[languages[0]].items()
        ]
        write_atomic(args.output, json.dumps(records, indent=1).encode() + b"\n", overwrite=args.overwrite)
    return score_captions(dataset, predictions, extra_metrics)


def _evaluate_retrieval(args: argparse.Namespace) -> ResultRows:
    from anytell.evaluation.captioning import score_retrieval

    dataset = read_dataset(args)
    languages = select_languages(args.to, dataset.references, dataset.references)
    return score_retrieval(load_model(args), dataset, languages, vision=args.vision, frames=args.frames)


TASKS = {
    "captions": EvaluationTask(
        "BLEU-1 to 4, ROUGE-L and CIDEr per reference language",
        _evaluate_captions,
        ("images", "references", "vision", "metrics", "output", "beams"),
    ),
    "retrieval": EvaluationTask(
        "text-to-image and image-to-text recall at 1, 5 and 10", _evaluate_retrieval, ("images", "references", "vision")
    ),
}
