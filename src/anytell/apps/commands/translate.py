"""Translate text arguments, standard input, a document or a directory.

  anytell translate "Good morning." --to de
  anytell translate --to fr < lines.txt
  anytell translate --file film.srt --to zh --output film.zh.srt
  anytell translate --file products.csv --column title --to de
  anytell translate --file docs --to de,fr,ja --output 'site/{lang}' --update
  anytell translate --file res/values/strings.xml --to de,fr --report review.html

A document keeps its format:
  text       plain text, Markdown, HTML, CSV, TSV, SRT, WebVTT, ASS
  office     DOCX, PPTX, XLSX, ODT, ODP, ODS, EPUB, PDF
  catalogs   PO, XLIFF, JSON, ARB, YAML, Android XML, .strings, .xcstrings, .properties, Qt .ts
"""

import argparse
import codecs
import copy
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from anytell.apps import arguments
from anytell.apps.arguments import add_model_arguments, make_range_parser, print_diagnostic
from anytell.apps.file_runner import validate_output_path
from anytell.apps.output_formats import LowConfidenceReport, format_json_line, serialize_result
from anytell.errors import InputError, LimitError, UsageError
from anytell.inputs.documents import BINARY_SUFFIXES, MAX_BYTES, SUFFIXES, read_document
from anytell.inputs.files import write_atomic
from anytell.inputs.languages import format_language_tag, resolve_language
from anytell.localization.report import format_report, validate_report_name
from anytell.localization.segments import (
    DocumentTranslator,
    ProgressCallback,
    Segment,
    TranslateFunction,
    translate_with_memory,
)
from anytell.runtime.results import Result

CHUNK_SIZE = 1 << 17  # bytes of standard input per model call
PROGRESS_DELAY_SECONDS = 0.5
PROGRESS_INTERVAL_SECONDS = 30
OUT_OF_DOMAIN_HINT = "a pretrained translator may be more accurate on this text: omit --model"
_UNDECODABLE_CHARACTER = re.compile("[\0\ud800-\udfff]")  # NULs and surrogate escapes indicate another encoding

type Line = tuple[str, str]  # (text, line terminator)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("texts", nargs="*", metavar="TEXT", help="texts to translate (default: the lines of standard input)")
    add_argument(
        "--to", required=True, metavar="LANG", help="target language; with --file, several separated by commas"
    )
    add_argument("--from", dest="source", metavar="LANG", help="source language (default: any)")
    add_argument(
        "--file",
        type=Path,
        metavar="PATH",
        help="document or directory to translate; the suffix of a file determines its format",
    )
    add_argument(
        "--column", action="append", metavar="NAME", help="CSV or TSV column, by header or number (repeatable)"
    )
    add_argument("--glossary", type=Path, metavar="FILE", help="table of terms and their required translations")
    add_argument("--encoding", help="encoding of the document or standard input, if it is neither UTF-8 nor declared")
    add_argument(
        "--format", choices=("text", "jsonl"), default="text", help="output format; jsonl has text, lang and confidence"
    )
    add_argument(
        "--min-confidence",
        type=make_range_parser(float, 0, 1),
        default=0.0,
        metavar="P",
        help="below this confidence, output an empty line, or leave a document's passage untranslated",
    )
    add_argument(
        "--output",
        metavar="PATH",
        help="output file or directory, in which {lang} is each target language (default: standard output for one "
        "document in one language, and otherwise beside each source)",
    )
    add_argument("--overwrite", action="store_true", help="replace existing output files")
    add_argument(
        "--update", action="store_true", help="translate only what has changed since the last run, and preserve edits"
    )
    add_argument(
        "--memory",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="TMX, PO or XLIFF file whose exact matches take precedence over the model (repeatable)",
    )
    add_argument("--report", type=Path, metavar="FILE", help="list the low-confidence segments in a .csv or .html file")
    add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="GLOB",
        help="files of a directory to copy rather than translate (repeatable)",
    )
    add_model_arguments(parser, generates=True)


def run_command(args: argparse.Namespace) -> int:
    _validate_arguments(args)
    input_paths = [*args.memory, *filter(None, [args.glossary])]
    validate_output_path(
        args.report, [*input_paths, *filter(None, [args.file])], overwrite=args.overwrite or args.update
    )
    if args.file and (args.file.is_dir() or args.update or "," in args.to or "{lang}" in (args.output or "")):
        return _localize_files(args)
    output_path = Path(args.output) if args.output else None
    if args.file and output_path and args.file.suffix.lower() == output_path.suffix.lower() == ".ts":  # not a video
        if output_path.exists() and not args.overwrite:
            raise InputError(f"--output {output_path} exists; pass --overwrite to replace it")
    else:
        validate_output_path(output_path, input_paths, overwrite=args.overwrite)
    output_chunks: list[bytes] = []
    write_output = output_chunks.append if output_path else _write_stdout
    has_failures = False
    if args.file:
        _translate_document(args, write_output)
    else:
        has_failures = _translate_text_input(args, write_output)
    if output_path:
        write_atomic(output_path, b"".join(output_chunks), overwrite=args.overwrite)
    return 1 if has_failures else 0


def _validate_arguments(args: argparse.Namespace) -> None:
    suffix = args.file.suffix.lower() if args.file else ""
    if args.file and args.texts:
        raise UsageError("expected either TEXT or --file, got both")
    for text in args.texts:
        is_file_name = Path(text).suffix.lower() in SUFFIXES and "://" not in text
        if (is_file_name and (os.path.lexists(text) or len(text.split()) == 1)) or (
            text.endswith("/") and text[1:] and os.path.lexists(text)
        ):
            raise UsageError(
                f"TEXT {text} is a file name; pass --file {text} to translate the file, or the name on standard input"
            )
    if not args.file:
        for option, is_set in {
            "--update": args.update,
            "--report": args.report,
            "--exclude": args.exclude,
            f"--to {args.to}": "," in args.to,
        }.items():
            if is_set:
                raise UsageError(f"{option} requires --file")
    if args.file and args.format != "text":
        raise UsageError(
            f"--format {args.format} cannot be combined with --file, which preserves the document format; "
            "pass the lines on standard input instead"
        )
    if args.column and suffix not in (".csv", ".tsv") and not (args.file and args.file.is_dir()):
        raise UsageError(f"--column requires a CSV or TSV file as --file, got {args.file or 'no --file'}")
    if args.report:
        validate_report_name(str(args.report))
        if args.output and args.report.resolve() == Path(args.output).resolve():
            raise UsageError(f"--report and --output are both {args.report}; expected different paths")
    try:
        "a".encode(args.encoding or "utf-8")
    except LookupError:
        raise UsageError(f"unknown --encoding {args.encoding!r}; expected a text encoding such as cp1252") from None


def _localize_files(args: argparse.Namespace) -> int:
    from anytell.localization.workflow import localize

    with _open_progress_bar("B") as set_progress:
        result = localize(
            arguments.load_model(args),
            args.file,
            args.to,
            args.output,
            source=args.source,
            update=args.update,
            overwrite=args.overwrite,
            memory=args.memory,
            glossary=args.glossary,
            exclude=args.exclude,
            min_confidence=args.min_confidence,
            columns=args.column,
            encoding=args.encoding,
            on_progress=set_progress,
            beams=args.beams,
        )
    for notice in result.notices:
        print_diagnostic(str(notice))
    _report_segments(args, result.segments)
    print_diagnostic(
        f"files: {len(result.translated)} translated, {len(result.copied)} copied, {len(result.unchanged)} unchanged, "
        f"{len(result.errors)} failed"
    )
    return 1 if result.errors else 0


def _translate_document(args: argparse.Namespace, write_output: Callable[[bytes], None]) -> None:
    if args.file.suffix.lower() in BINARY_SUFFIXES and not args.output and sys.stdout.isatty():
        raise UsageError(f"cannot write the binary translation of {args.file} to a terminal; pass --output FILE")
    data = read_document(args.file)
    translator = _load_translator(args)
    with _open_progress_bar("char") as set_progress:
        document = translator.translate(data, str(args.file), on_progress=set_progress)
    write_output(document.data)
    _report_segments(args, document.segments)


def _translate_text_input(args: argparse.Namespace, write_output: Callable[[bytes], None]) -> bool:
    """Translate the TEXT arguments or standard input, and return whether any line failed."""
    translator, report = _load_translator(args), LowConfidenceReport("line")

    def translate_texts(texts: list[str]) -> list[Result]:
        results = translate_with_memory(translator.translate_texts, translator.memory, translator.to, texts)
        return [
            result if _record_result(args, report, text, result) else copy.replace(result, text="")
            for text, result in zip(texts, results, strict=True)
        ]

    chunks = [[(text, "\n") for text in args.texts]] if args.texts else _read_stdin_lines(args)
    has_failures = _translate_lines(
        chunks, translate_texts, translator.to, write_output, as_json=args.format == "jsonl"
    )
    _print_confidence_summary(args, report)
    return has_failures


def _load_translator(args: argparse.Namespace) -> DocumentTranslator:
    """Load the model, the glossary and the translation memories for the one target language."""
    model = arguments.load_model(args)
    target = resolve_language(args.to, model.translation_languages)
    source = None if args.source in (None, "auto") else resolve_language(args.source, model.source_languages)
    tag, glossary, memory = format_language_tag(args.to), None, {}
    if args.glossary:
        from anytell.inputs.text.glossary import read_glossary

        glossary = read_glossary(args.glossary, source, target)
    if args.memory:
        from anytell.localization.memory import read_memories

        memory = read_memories(args.memory, source, [tag])[tag]
    translate_texts = partial(model.translate, to=target, source=source, glossary=glossary, beams=args.beams)
    return DocumentTranslator(
        translate_texts, tag if args.file else target, source, memory, args.min_confidence, args.column, args.encoding
    )


def _record_result(args: argparse.Namespace, report: LowConfidenceReport, text: str, result: Result) -> bool:
    """Add `result` to `report` and return True if it reaches --min-confidence. Otherwise report it as omitted."""
    excerpt = repr(text if len(text) <= 30 else f"{text[:29]}…")
    if result.confidence < args.min_confidence:
        print_diagnostic(
            f"{excerpt}: omitted because confidence {result.confidence:.3f} "
            f"is below --min-confidence {args.min_confidence}"
        )
        return False
    if text.strip():
        report.add_result(excerpt, result)
    return True


def _report_segments(args: argparse.Namespace, segments: list[Segment]) -> None:
    report = LowConfidenceReport("passage")
    for segment in segments:
        _record_result(args, report, segment.source, Result(segment.translation, segment.lang, segment.confidence))
    _print_confidence_summary(args, report)
    if args.report:
        write_atomic(args.report, format_report(segments, str(args.report)), overwrite=args.overwrite or args.update)


def _print_confidence_summary(args: argparse.Namespace, report: LowConfidenceReport) -> None:
    is_built_in_model = args.model in (["small"], ["zero-shot"])
    report.print_summary(print_diagnostic, OUT_OF_DOMAIN_HINT if is_built_in_model else "")


def _write_stdout(data: bytes) -> None:
    remaining = memoryview(data)
    while remaining:  # an unbuffered stream may perform a partial write
        remaining = remaining[sys.stdout.buffer.write(remaining) :]
    sys.stdout.buffer.flush()


@contextmanager
def _open_progress_bar(unit: str, *, enabled: bool = True) -> Iterator[ProgressCallback]:
    """Yield a callback that takes the completed and the total amount, or 0 if the total is unknown.

    If standard error is no terminal, a known total gives a line every PROGRESS_INTERVAL_SECONDS.
    """
    if not (enabled and sys.stderr.isatty()):
        last_time = time.monotonic()

        def print_progress(completed: int, total: int) -> None:
            nonlocal last_time
            if total and time.monotonic() - last_time >= PROGRESS_INTERVAL_SECONDS:
                last_time = time.monotonic()
                print_diagnostic(f"{completed / total:.0%} translated")

        yield print_progress
        return
    from tqdm import tqdm

    with tqdm(unit=unit, unit_scale=True, leave=False, delay=PROGRESS_DELAY_SECONDS) as progress_bar:

        def set_progress(completed: int, total: int) -> None:
            progress_bar.total = total or None
            progress_bar.update(completed - progress_bar.n)

        yield set_progress


def _read_stdin_lines(args: argparse.Namespace) -> Iterator[list[Line]]:
    """Yield the complete lines of each read, without blocking for more input. Only LF and CRLF terminate a line."""
    if sys.stdin.isatty():
        print("Type a line to translate it; end with Ctrl-D.", file=sys.stderr)
    decoder = codecs.getincrementaldecoder(args.encoding or "utf-8-sig")("surrogateescape")
    pending: list[str] = []  # fragments of the current unterminated line
    # A progress bar would be interleaved with lines that are typed or printed on the same terminal.
    is_interactive = sys.stdin.isatty() or (sys.stdout.isatty() and not args.output)
    line_byte_count = total_byte_count = 0
    with _open_progress_bar("B", enabled=not is_interactive) as set_progress:
        while True:
            data = sys.stdin.buffer.read1(CHUNK_SIZE)  # type: ignore[union-attr]
            first_line, newline_byte, _ = data.partition(b"\n")
            if line_byte_count + len(first_line) > MAX_BYTES:
                raise LimitError(f"a line of standard input exceeds the limit of {MAX_BYTES >> 20} MiB")
            line_byte_count = len(data.rpartition(b"\n")[2]) + (0 if newline_byte else line_byte_count)
            total_byte_count += len(data)
            try:
                text = decoder.decode(data, final=not data)
            except UnicodeError as error:
                raise InputError(f"cannot decode standard input with --encoding {args.encoding}: {error}") from None
            complete_lines, newline, remainder = text.rpartition("\n")
            if newline:
                lines = "".join([*pending, complete_lines]).split("\n")
                yield [(line[:-1], "\r\n") if line.endswith("\r") else (line, "\n") for line in lines]
                pending = []
            if remainder:
                pending.append(remainder)
            set_progress(total_byte_count, 0)
            if not data:
                break
    if pending:
        yield [("".join(pending), "\n")]


def _translate_isolating_errors(translate_texts: TranslateFunction, texts: list[str]) -> list[Result | InputError]:
    """Return the result or the error of each text. A batch that fails is bisected."""
    try:
        return list(translate_texts(texts))
    except InputError as error:
        if len(texts) <= 1:
            return [error]
    halves = texts[: len(texts) // 2], texts[len(texts) // 2 :]
    return [outcome for half in halves for outcome in _translate_isolating_errors(translate_texts, half)]


def _translate_lines(
    chunks: Iterable[list[Line]],
    translate_texts: TranslateFunction,
    target: str,
    write_output: Callable[[bytes], None],
    *,
    as_json: bool,
) -> bool:
    """Translate and write each chunk of lines, and return whether any line failed.

    A line that is undecodable or invalid is reported and copied unchanged, so that input and output lines stay aligned.
    """
    has_failures, line_count = False, 0
    for lines in chunks:
        texts = [text for text, _ in lines if not _UNDECODABLE_CHARACTER.search(text)]
        outcomes = iter(_translate_isolating_errors(translate_texts, texts))
        output_lines = []
        for line_number, (text, terminator) in enumerate(lines, line_count + 1):
            is_undecodable = _UNDECODABLE_CHARACTER.search(text)
            result = (
                InputError("it is not valid UTF-8; convert it or pass --encoding") if is_undecodable else next(outcomes)
            )
            if isinstance(result, InputError):
                print_diagnostic(f"line {line_number} was not translated: {result}")
                result, has_failures = Result(text, target, 0.0), True
            output_lines.append(format_json_line(serialize_result(result)) if as_json else result.text + terminator)
        write_output("".join(output_lines).encode(errors="surrogateescape"))
        line_count += len(lines)
    return has_failures
