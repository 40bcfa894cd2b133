"""Predict a label for each image, video or text.

With --labels, classification is zero-shot: labels and texts may be in any source language of the model. Otherwise
--model must be a classifier from `anytell train nli`. A text-pair classifier takes consecutive texts as pairs.

examples:
  anytell classify photos --labels "a dog,a cat,a bicycle"
  anytell classify "Der Zug hat Verspätung." boat.jpg --labels travel,food,sport --format jsonl
  anytell classify --file reviews.csv --column text --labels delivery,price,quality
  anytell classify --file reviews.csv --model my-classifier
  anytell classify "Ein Hund rennt." "Ein Tier bewegt sich." --model my-nli
"""

import argparse
import json
import re
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from anytell.apps.arguments import add_model_arguments, load_model
from anytell.apps.file_runner import BatchJob, add_text_argument, add_tower_argument, map_texts_and_files
from anytell.apps.output_formats import format_json_line, format_text_line
from anytell.errors import InputError, UsageError
from anytell.inputs.folders import is_directory, is_media_argument
from anytell.inputs.media import DEFAULT_FRAME_COUNT
from anytell.inputs.tables import read_table
from anytell.runtime.caching.result_cache import ResultCache
from anytell.runtime.file_pipeline import map_files
from anytell.runtime.results import Label

if TYPE_CHECKING:
    from anytell.runtime.model import Model

ROW_BATCH_SIZE = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("inputs", nargs="*", metavar="PATH|TEXT", help="images, videos, directories, URLs and texts")
    add_argument("--labels", metavar="A,B,C", help="two or more comma-separated candidate labels")
    add_argument("--format", choices=("text", "jsonl"), default="text", help="output format (default: text)")
    add_argument("--file", type=Path, metavar="FILE", help="classify the rows of a CSV or TSV file")
    add_argument(
        "--column",
        action="append",
        metavar="NAME",
        help="header of the text column; pass it twice for text pairs (default: detected from common header names)",
    )
    add_argument("--encoding", help="encoding of --file (default: UTF-8)")
    add_text_argument(parser)
    add_tower_argument(parser)
    add_model_arguments(parser, generates=False)


def run_command(args: argparse.Namespace) -> int:
    labels = None if args.labels is None else _parse_labels(args.labels)
    if not (labels or args.model):
        raise UsageError("expected --labels, or a classifier from `anytell train nli` as --model")
    if bool(args.inputs) == bool(args.file):
        raise UsageError(f"expected either PATH|TEXT arguments or --file, got {'both' if args.file else 'neither'}")
    if args.column and not args.file:
        raise UsageError("--column requires --file")
    model = load_model(args)
    if not (labels or model.labels):
        raise UsageError(f"model {model.name} has no trained classifier; pass --labels")
    if labels and not (args.file or args.text):
        return _classify_mixed_inputs(args, model, labels)
    return _classify_texts(args, model, labels)


def _classify_texts(args: argparse.Namespace, model: Model, labels: list[str] | None) -> int:
    """Classify the texts or text pairs of --file or of the arguments, and return the exit status."""
    texts_per_item = 2 if not labels and model.classifies_pairs else 1
    items = _read_rows(args, texts_per_item) if args.file else _group_arguments(args, texts_per_item)
    show_input = bool(args.file) or len(items) > 1
    job = BatchJob(())
    for batch in batched(_track_progress(items), ROW_BATCH_SIZE, strict=False):
        valid_items = []
        for item in batch:
            if texts_per_item == 1 or all(item):
                valid_items.append(item)
            else:
                job.report_failure(f"the pair containing {max(item)[:60]!r} has an empty text; expected two texts")
        predictions = model.classify(labels, texts=[item if texts_per_item == 2 else item[0] for item in valid_items])
        job.write_output(
            _format_prediction(args, dict(zip(("text", "text_pair"), item, strict=False)), label, show_input=show_input)
            for item, label in zip(valid_items, predictions, strict=True)
        )
    return job.exit_status


def _classify_mixed_inputs(args: argparse.Namespace, model: Model, labels: list[str]) -> int:
    """Classify text and media arguments zero-shot, and return the exit status."""
    with (
        BatchJob(args.inputs) as job,
        job.open_resume_cache("classify", model.fingerprint, labels, args.vision) as cache,
    ):
        predictions = map_texts_and_files(
            job,
            lambda texts: model.classify(labels, texts=texts),
            partial(_classify_files, model, labels, args.vision, cache),
            force_text=False,
        )
        show_input = len(args.inputs) > 1 or is_directory(args.inputs[0])
        job.write_output(
            _format_prediction(args, {input_type: name}, label, show_input=show_input)
            for input_type, name, label in predictions
        )
    return job.exit_status


def _parse_labels(text: str) -> list[str]:
    labels = list(dict.fromkeys(label.strip() for label in re.split("[,，]", text) if label.strip()))
    if len(labels) < 2:
        raise UsageError(f"--labels requires two or more distinct comma-separated labels, got {text!r}")
    return labels


def _format_prediction(
    args: argparse.Namespace, input_fields: dict[str, str], prediction: Label, *, show_input: bool
) -> str:
    if args.format == "jsonl":
        confidence = round(float(prediction.confidence), 4)
        return format_json_line(input_fields | {"label": prediction.label, "confidence": confidence})
    if show_input:
        return format_text_line(*input_fields.values(), prediction.label)
    return format_text_line(prediction.label)


def _track_progress(items: list[tuple[str, ...]]) -> Iterable[tuple[str, ...]]:
    """Wrap `items` in a progress bar, unless they fit in one batch or the results are printed to a terminal."""
    if len(items) <= ROW_BATCH_SIZE or sys.stdout.isatty():
        return items
    from tqdm import tqdm

    return tqdm(items, unit="row", disable=None, leave=False)


def _group_arguments(args: argparse.Namespace, texts_per_item: int) -> list[tuple[str, ...]]:
    if not args.text and (paths := [argument for argument in args.inputs if is_media_argument(argument)]):
        raise UsageError(
            f"{paths[0]} is a path, but a trained classifier expects text; see --file, --text and --labels"
        )
    if len(args.inputs) % texts_per_item:
        raise UsageError(f"a text-pair classifier expects an even number of texts, got {len(args.inputs)}")
    return list(batched(args.inputs, texts_per_item, strict=True))


def _read_rows(args: argparse.Namespace, texts_per_item: int) -> list[tuple[str, ...]]:
    from anytell.inputs.corpora.classification import SINGLE_TEXT_COLUMNS, TEXT_PAIR_COLUMNS
    from anytell.inputs.corpora.common import clean_text

    if args.column and len(args.column) != texts_per_item:
        raise UsageError(f"expected {texts_per_item} --column option(s) for this classifier, got {len(args.column)}")
    default_columns = TEXT_PAIR_COLUMNS if texts_per_item == 2 else SINGLE_TEXT_COLUMNS
    columns = [(name,) for name in args.column] if args.column else default_columns
    if rows := read_table(args.file, args.encoding).select_columns(*columns):
        return [tuple(map(clean_text, cells)) for cells in rows]
    raise InputError(f"{args.file}: column {columns[0][0]!r} is empty")


def _classify_files(
    model: Model, labels: list[str], vision: str | None, cache: ResultCache | None, files: Iterable[str]
) -> Iterator[tuple[str, Label | InputError]]:
    def process_batch(media: list[np.ndarray]) -> list[bytes]:
        predictions = model.classify(labels, images=media, vision=vision)
        return [json.dumps([prediction.label, float(prediction.confidence)]).encode() for prediction in predictions]

    processor_config = model.get_image_processor_config(vision)
    for file, outcome in map_files(process_batch, files, processor_config, DEFAULT_FRAME_COUNT, model.threads, cache):
        yield file, outcome if isinstance(outcome, InputError) else Label(*json.loads(outcome))
