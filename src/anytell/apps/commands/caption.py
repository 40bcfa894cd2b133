"""Caption images, videos and directories.

An unreadable file is reported on standard error and skipped. An interrupted directory job resumes when the same
command is run again.

examples:
  anytell caption dogs.jpg --to en,de
  anytell caption dogs.jpg --style long
  anytell caption dogs.jpg --question "How many dogs are there?"
  anytell caption photos --style tags --append --prefix ohwx
  anytell caption photos --output captions.csv
  anytell caption photos --sidecar                 # boat.txt for boat.jpg
  anytell caption photos --xmp --to en,de          # alt text, description and keywords in boat.jpg.xmp
  anytell caption talk.mp4 --output talk.vtt       # one cue per scene
  anytell caption vectors.npy --vision clip
  anytell caption --fill-alt page.html --output filled.html
"""

import argparse
import copy
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import batched, groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from anytell.apps import output_formats
from anytell.apps.arguments import add_model_arguments, load_model, make_range_parser
from anytell.apps.file_runner import BatchJob, add_vision_arguments, validate_output_path
from anytell.apps.output_formats import CaptionRecord, LowConfidenceReport
from anytell.apps.sidecars.text import Affixes, TextSidecarFormat
from anytell.apps.sidecars.writer import SidecarFormat, SidecarWriter, drop_collisions, remove_temporary_files
from anytell.apps.sidecars.xmp import XmpSidecarFormat
from anytell.errors import InputError, UsageError
from anytell.inputs.files import is_url, write_atomic
from anytell.inputs.folders import expand, get_suffix, is_directory
from anytell.inputs.languages import normalize_language, resolve_language
from anytell.inputs.media import read_vectors
from anytell.runtime.caching.result_cache import ResultCache
from anytell.runtime.caption_styles import STYLES, CaptionTask, resolve_styles
from anytell.runtime.captioning.user_lexicon import read_lexicon_entries
from anytell.runtime.file_pipeline import MAX_BATCH_FILES, caption_files
from anytell.runtime.protocols import DecodedMedia
from anytell.runtime.results import Result

if TYPE_CHECKING:
    from anytell.runtime.model import Model

FORMATS = ("text", "jsonl", "csv", "coco", "imagefolder", "html", "vtt")
FORMAT_BY_SUFFIX = {".jsonl": "jsonl", ".csv": "csv", ".json": "coco", ".html": "html", ".htm": "html", ".vtt": "vtt"}
SCENE_BATCH_SIZE = 8
VECTOR_BATCH_SIZE = 4 * MAX_BATCH_FILES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("paths", nargs="*", metavar="PATH|URL", help="images, videos, directories or .npy files of embeddings")
    add_argument("--to", metavar="LANGS", help="comma-separated target languages (default: en)")
    add_argument("--style", choices=STYLES, help="a sentence (default), a paragraph, tags, or the text in the image")
    add_argument("--question", metavar="TEXT", help="answer this question about each image instead of captioning it")
    add_argument("--lexicon", type=Path, metavar="FILE", help="your own nouns, one per line: name, description, plural")
    add_argument("--format", choices=FORMATS, help="output format (default: inferred from --output, else text)")
    add_argument("--output", type=Path, metavar="FILE", help="output file (default: standard output)")
    add_argument("--sidecar", action="store_true", help="also write each caption to a .txt file next to its image")
    add_argument("--append", action="store_true", help="like --sidecar, but add to the text of an existing sidecar")
    add_argument("--xmp", action="store_true", help="also write alt text, description and keywords to an XMP sidecar")
    add_argument("--prefix", default="", metavar="TEXT", help="text before each caption, such as a trigger word")
    add_argument("--suffix", default="", metavar="TEXT", help="text after each caption")
    add_argument("--overwrite", action="store_true", help="replace an existing output file, sidecar or XMP description")
    add_argument(
        "--min-confidence",
        type=make_range_parser(float, 0, 1),
        default=0.0,
        metavar="P",
        help="omit captions with a confidence below P",
    )
    add_argument("--fill-alt", type=Path, metavar="FILE", help="copy an HTML or Markdown file, adding missing alt text")
    add_vision_arguments(parser)
    add_model_arguments(parser, generates=True)


def run_command(args: argparse.Namespace) -> int:
    args.sidecar |= args.append
    if args.fill_alt and (args.paths or args.sidecar or args.xmp or args.format):
        raise UsageError("--fill-alt cannot be combined with PATH, --sidecar, --append, --xmp or --format")
    args.format = args.format or _infer_format(None if args.fill_alt else args.output)
    _validate_inputs(args)
    validate_output_path(args.output, [args.fill_alt] if args.fill_alt else args.paths, overwrite=args.overwrite)
    model = load_model(args)
    with BatchJob(args.paths, is_slow=args.style in ("long", "ocr") or args.question is not None) as job:
        command = CaptionCommand(model, args, job)
        if args.fill_alt:
            command.write_alt_text()
        elif args.format == "vtt":
            job.write_output(output_formats.format_vtt(command.generate_cues()), args.output, overwrite=args.overwrite)
        else:
            command.write_captions()
        command.confidence_report.print_summary(job.report_warning)
    return job.exit_status


class CaptionCommand:
    """The state of one invocation of the `caption` subcommand."""

    def __init__(self, model: Model, args: argparse.Namespace, job: BatchJob) -> None:
        self.model, self.args, self.job = model, args, job
        self.confidence_report = LowConfidenceReport("caption")
        self.affixes = Affixes(args.prefix, args.suffix, is_tag_list=args.style == "tags")
        sidecar_formats: list[SidecarFormat] = [TextSidecarFormat(self.affixes, args.append)] if args.sidecar else []
        if args.xmp:
            sidecar_formats.append(XmpSidecarFormat(args.overwrite))
        self.sidecar_writers = [SidecarWriter(item, job, overwrite=args.overwrite) for item in sidecar_formats]
        self.styles = resolve_styles(args.style, args.question)  # the first is that of the output
        if args.xmp:
            self.styles = list(dict.fromkeys([*self.styles, "short", *(["tags"] if model.supports_tags else [])]))
        self.options = {"question": args.question, "vision": args.vision, "frames": args.frames, "beams": args.beams}
        self.lexicon_option = {"lexicon": read_lexicon_entries(args.lexicon)} if args.lexicon else {}
        self.options |= self.lexicon_option
        self.options["style"] = self.styles if args.question is None else None
        self.languages = self._resolve_languages([code for code in (args.to or "").split(",") if code.strip()])
        self._create_task().validate_options()
        if len(self.languages) > 1 and (option := _get_single_language_option(args)):
            raise UsageError(f"{option} requires a single target language, got --to {args.to}")

    def _resolve_languages(self, codes: list[str]) -> list[str]:
        """Return the distinct languages of `codes`. Without any, return the captioner's default, or [] for none."""
        languages = list(dict.fromkeys(normalize_language(code.strip()) for code in codes))
        if (
            "short" not in self.styles
            or not (supported := self.model.caption_languages)
            or self.model.captions_by_prompt
        ):
            return languages
        default_language = "en" if "en" in supported else supported[0]
        return list(dict.fromkeys(resolve_language(code.strip(), supported) for code in codes or [default_language]))

    def _create_task(self) -> CaptionTask:
        return CaptionTask(self.model, self.languages or None, **self.options)

    def write_captions(self) -> None:
        """Caption all inputs and write the output and the sidecars."""
        args = self.args
        cache_settings = (self.model.fingerprint, self.languages, self.options)
        with self.job.open_resume_cache(*cache_settings) as cache:
            records = self._filter_by_confidence(self._caption_inputs(self._select_files(cache), cache))
            if self.sidecar_writers:
                records = self._write_sidecars(records)
            chunks = self._format_records(map(self._add_affixes, records))
            try:
                self.job.write_output(chunks, args.output, overwrite=args.overwrite)
            except BrokenPipeError:  # the downstream process closed the pipe, as `head` does
                if not self.sidecar_writers:
                    raise
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                self.job.write_output(chunks)  # consuming the remaining records writes their sidecars

    def generate_cues(self) -> Iterator[tuple[float, float, str]]:
        """Yield (start, end, caption) for each scene of the input video."""
        from anytell.inputs.media.scenes import read_scenes

        task, args = self._create_task(), self.args
        scenes = read_scenes(args.paths[0], task.processor_config, task.frame_count)
        for batch in batched(scenes, task.batch_size or SCENE_BATCH_SIZE, strict=False):
            results = task.caption_batch([DecodedMedia(scene.frames, scene.frames) for scene in batch])
            for scene, (result,) in zip(batch, results, strict=True):
                if result.text and self._check_confidence(f"{args.paths[0]} at {scene.start:.1f} s", result):
                    yield scene.start, scene.end, self.affixes.apply(result.text)

    def write_alt_text(self) -> None:
        """Write a copy of the --fill-alt document with captions as its missing alt text."""
        from anytell.inputs.documents.text.alt_text import fill_alt_text

        def caption_images(image_paths: list[Path], document_language: str | None) -> list[str | None]:
            if document_language and not self.args.to:
                self.languages = self._resolve_languages([document_language])
            files = [str(path) for path in image_paths]
            records = self._filter_by_confidence(self._caption_media(files, None))
            caption_by_file = {
                record.file: self.affixes.apply(record.results[0].text)
                for record in records
                if self._check_storable(record, "alt text")
            }
            return [caption_by_file.get(file) for file in files]

        document = fill_alt_text(self.args.fill_alt, caption_images)
        if self.args.output:
            write_atomic(self.args.output, document, overwrite=self.args.overwrite)
        else:
            sys.stdout.buffer.write(document)

    def _select_files(self, cache: ResultCache | None) -> Iterable[str]:
        """Return the files to caption. When resuming, also delete the interrupted run's temporary files."""
        args, job = self.args, self.job
        is_resumed = cache is not None and not cache.is_new
        if is_resumed and args.output:
            remove_temporary_files([args.output.parent])
        files: Iterable[str] = expand(args.paths, job.report_failure)
        if args.format == "coco":
            files = drop_collisions(files, output_formats.parse_image_id, "COCO image ID", job)
        for writer in self.sidecar_writers:
            files = writer.select_files(files, args.output)
        if self.sidecar_writers and is_resumed:
            remove_temporary_files({Path(file).parent for file in files})
        # An output file or a structured format must list every input, including those that have a sidecar.
        may_skip_files = not args.output and args.format == "text"
        if may_skip_files and len(self.sidecar_writers) == 1 and not self.sidecar_writers[0].updates_existing:
            files = self.sidecar_writers[0].skip_existing(files, cache)
        return files

    def _write_sidecars(self, records: Iterable[CaptionRecord]) -> Iterator[CaptionRecord]:
        """Write the sidecars of each record that has a caption, and yield all records."""
        for record in records:
            if self._check_storable(record, "sidecar"):
                for writer in self.sidecar_writers:
                    writer.write_sidecar(record)
            yield record

    def _check_storable(self, record: CaptionRecord, destination: str) -> bool:
        """Return whether `record` has a caption, else warn. Later runs would skip a file with stored fallback text."""
        if not (has_caption := all(map(_is_caption, record.results))):
            self.job.report_warning(f"{record.name}: the model produced no caption, so no {destination} was written")
        return has_caption

    def _add_affixes(self, record: CaptionRecord) -> CaptionRecord:
        results = [copy.replace(result, text=self.affixes.apply(result.text)) for result in record.results]
        return copy.replace(record, results=results)

    def _caption_inputs(self, files: Iterable[str], cache: ResultCache | None) -> Iterator[CaptionRecord]:
        for is_vector_group, group in groupby(files, _is_vector_file):
            if is_vector_group:
                for file in group:
                    yield from self._caption_vectors(file)
            else:
                yield from self._caption_media(group, cache)

    def _caption_media(self, files: Iterable[str], cache: ResultCache | None) -> Iterator[CaptionRecord]:
        outcomes = caption_files(self.model, files, self.languages or None, cache=cache, **self.options)
        for file, results in self.job.filter_successes(outcomes):
            result_lists = map(list, batched(results, len(results) // len(self.styles), strict=True))
            results_by_style = dict(zip(self.styles, result_lists, strict=True))
            storable_results = {
                style: [
                    result for result in items if _is_caption(result) and result.confidence >= self.args.min_confidence
                ]
                for style, items in results_by_style.items()
            }
            yield CaptionRecord(file, results_by_style[self.styles[0]], results_by_style=storable_results)

    def _caption_vectors(self, file: str) -> Iterator[CaptionRecord]:
        """Yield a record for each valid row of a .npy file of embeddings."""
        self.job.advance_progress()
        try:
            vectors = read_vectors(file)
        except InputError as error:
            self.job.report_failure(error)
            return
        for rows in batched(self._find_valid_rows(file, vectors), VECTOR_BATCH_SIZE, strict=False):
            try:
                features = self.model.sights(vectors[list(rows)].astype(np.float32), vision=self.args.vision)
            except InputError as error:
                self.job.report_failure(f"{file}: {error}")
                return
            results_by_language = self.model.describe_in_languages(
                features, self.languages or ["en"], beams=self.args.beams, **self.lexicon_option
            )
            for row, *results in zip(rows, *results_by_language, strict=True):
                yield CaptionRecord(file, results, row)

    def _find_valid_rows(self, file: str, vectors: np.ndarray) -> Iterator[int]:
        for row, vector in enumerate(vectors):
            if vector.any() and np.isfinite(vector).all():
                yield row
            else:
                self.job.report_failure(f"{file}[{row}]: expected a finite nonzero vector, got zeros, NaN or infinity")

    def _filter_by_confidence(self, records: Iterable[CaptionRecord]) -> Iterator[CaptionRecord]:
        for record in records:
            if results := [result for result in record.results if self._check_confidence(record.name, result)]:
                yield copy.replace(record, results=results)

    def _check_confidence(self, name: str, result: Result) -> bool:
        """Return whether `result` reaches --min-confidence. Add it to the confidence report if so, else warn."""
        if result.confidence < (min_confidence := self.args.min_confidence):
            self.job.report_warning(
                f"{name}: omitted because confidence {result.confidence:.3f} ({result.lang}) "
                f"is below --min-confidence {min_confidence}"
            )
            return False
        self.confidence_report.add_result(f"{name} in {result.lang}" if len(self.languages) > 1 else name, result)
        return True

    def _format_records(self, records: Iterable[CaptionRecord]) -> Iterator[str]:
        args = self.args
        if args.format == "text":
            show_names = len(args.paths) > 1 or is_directory(args.paths[0])
            return output_formats.format_text(records, show_names=show_names, show_languages=len(self.languages) > 1)
        if args.format == "imagefolder":
            return output_formats.format_imagefolder(records, _get_dataset_directory(args))
        formatters = {
            "jsonl": output_formats.format_jsonl,
            "csv": output_formats.format_csv,
            "coco": output_formats.format_coco,
            "html": output_formats.format_html,
        }
        return formatters[args.format](records)


def _is_caption(result: Result) -> bool:
    """Return whether `result` says something about its image, unlike an empty or a fallback text."""
    return bool(result.text) and result.confidence > 0


def _infer_format(output_path: Path | None) -> str:
    if output_path is None:
        return "text"
    if output_path.name == "metadata.jsonl":
        return "imagefolder"
    return FORMAT_BY_SUFFIX.get(get_suffix(output_path), "text")


def _is_vector_file(file: str) -> bool:
    return file.lower().endswith(".npy") and not is_url(file)


def _get_single_language_option(args: argparse.Namespace) -> str | None:
    """Return the option in `args` that allows only one target language, if there is one."""
    if args.sidecar:
        return "--sidecar"
    if args.fill_alt:
        return "--fill-alt"
    if args.format in ("coco", "imagefolder", "vtt"):
        return f"--format {args.format}"
    return None


def _validate_inputs(args: argparse.Namespace) -> None:
    paths = args.paths
    has_sidecars = args.sidecar or args.xmp
    option = "--sidecar" if args.sidecar else "--xmp" if args.xmp else f"--format {args.format}"
    urls = [path for path in paths if is_url(path)]
    vector_files = [path for path in paths if _is_vector_file(path)]
    if not paths and not args.fill_alt:
        raise UsageError("missing argument PATH|URL; expected an image, video, directory or URL")
    if (has_sidecars or args.format == "imagefolder") and urls:
        raise UsageError(f"{option} requires local files, got {len(urls)} URL(s)")
    if (has_sidecars or args.format in ("imagefolder", "html", "vtt")) and vector_files:
        raise UsageError(f"{option} requires images or videos, got the embedding file {vector_files[0]}")
    if vector_files and (args.question is not None or args.style not in (None, "short")):
        raise UsageError(f"--style and --question require images or videos, got the embedding file {vector_files[0]}")
    if args.xmp and (args.question is not None or args.style == "ocr"):
        raise UsageError("--xmp stores descriptions, so it cannot be combined with --question or --style ocr")
    if args.format == "coco" and len(paths) > 1 and vector_files:
        raise UsageError(f"--format coco uses row indices as image IDs, so {vector_files[0]} must be the only input")
    if args.format == "vtt" and (len(paths) > 1 or is_directory(paths[0]) or has_sidecars):
        raise UsageError("--format vtt requires exactly one video file and cannot be combined with --sidecar or --xmp")


def _get_dataset_directory(args: argparse.Namespace) -> Path:
    """Return the base directory of imagefolder paths: the parent of --output, or else the single input directory."""
    output_directory = args.output.parent if args.output else Path()
    contains_inputs = not any(Path(os.path.relpath(path, output_directory)).parts[:1] == ("..",) for path in args.paths)
    if len(args.paths) == 1 and is_directory(args.paths[0]) and not (args.output and contains_inputs):
        return Path(args.paths[0])
    if not contains_inputs:
        raise UsageError(
            "--format imagefolder requires one input directory, or an --output whose directory contains all inputs; "
            f"some inputs are outside {output_directory}"
        )
    return output_directory
