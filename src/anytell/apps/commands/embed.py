"""Save L2-normalized embeddings of images, videos and texts.

The output file has one float32 row per input, in input order, and standard output lists the input of each row. An
input that fails has no row.

examples:
  anytell embed photos --output photos.npy > photos.txt
  anytell embed "a red boat" "ein rotes Boot" boat.jpg --output three.npy
"""

import argparse
import io
from pathlib import Path

import numpy as np

from anytell.apps.arguments import add_model_arguments, load_model
from anytell.apps.file_runner import (
    BatchJob,
    add_text_argument,
    add_vision_arguments,
    map_texts_and_files,
    validate_output_path,
)
from anytell.apps.output_formats import format_text_line
from anytell.inputs.files import write_atomic
from anytell.runtime.file_pipeline import embed_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="PATH|TEXT", help="images, videos, directories, URLs and texts")
    parser.add_argument("--output", type=Path, required=True, metavar="FILE.npy", help="output file")
    parser.add_argument("--overwrite", action="store_true", help="replace the output file if it exists")
    add_text_argument(parser)
    add_vision_arguments(parser)
    add_model_arguments(parser, generates=False)


def run_command(args: argparse.Namespace) -> int:
    validate_output_path(args.output, args.inputs, overwrite=args.overwrite)
    model = load_model(args)
    with (
        BatchJob(args.inputs) as job,
        job.open_resume_cache("embed", model.fingerprint, args.vision, args.frames) as cache,
    ):
        rows = list(
            map_texts_and_files(
                job,
                lambda texts: model.embed(texts=texts, vision=args.vision),
                lambda files: embed_files(model, files, vision=args.vision, frames=args.frames, cache=cache),
                force_text=args.text,
            )
        )
        if rows:
            buffer = io.BytesIO()
            np.save(buffer, np.stack([embedding for _, _, embedding in rows], dtype=np.float32))
            write_atomic(args.output, buffer.getvalue(), overwrite=args.overwrite)
        job.write_output(format_text_line(name) for _, name, _ in rows)
    return job.exit_status
