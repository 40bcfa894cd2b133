"""Search a directory for the images and videos that match a text or image query.

A text query may be in any source language of the model. Embeddings are stored in the cache directory, so a later
search reads only new and modified files.

examples:
  anytell search "a dog on the beach" photos
  anytell search "ein Hund am Strand" photos --top 20 --format jsonl
  anytell search boat.jpg photos
"""

import argparse

from anytell.apps.arguments import add_model_arguments, load_model, parse_positive_int
from anytell.apps.file_runner import BatchJob, add_vision_arguments
from anytell.apps.output_formats import format_json_line, format_text_line
from anytell.errors import UsageError
from anytell.inputs.folders import is_directory, is_media_argument
from anytell.inputs.media import read_media


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("query", metavar="QUERY", help="a text, or the path or URL of an image or video")
    add_argument("directory", metavar="DIR", help="directory to search recursively")
    add_argument("--top", type=parse_positive_int, default=5, metavar="N", help="number of results (default: 5)")
    add_argument("--format", choices=("text", "jsonl"), default="text", help="output format (default: text)")
    add_vision_arguments(parser)
    add_model_arguments(parser, generates=False)


def run_command(args: argparse.Namespace) -> int:
    if not args.query.strip():
        raise UsageError("QUERY is empty; expected a text, or the path or URL of an image or video")
    model = load_model(args)
    with BatchJob([args.directory]) as job:
        if is_media_argument(args.query) and not is_directory(args.query):
            frames = read_media(args.query, model.get_image_processor_config(args.vision), args.frames)
            query = model.encode_images([frames], vision=args.vision)[0].vector
        else:
            query = args.query
        matches = model.search(
            query,
            args.directory,
            args.top,
            vision=args.vision,
            frames=args.frames,
            on_error=job.report_failure,
            on_file=job.advance_progress,
        )
        if args.format == "jsonl":
            lines = (format_json_line({"file": match.file, "score": round(match.score, 4)}) for match in matches)
        else:
            lines = (format_text_line(match.file, f"{match.score:.3f}") for match in matches)
        job.write_output(lines)
    return job.exit_status
