"""Filter a text corpus: deduplicate, split by language, and rank with a language model.

Each line is a sentence or a paragraph. Writes DIR/all.LANG.txt for each language, or with --model the
best, middle and worst third as head.LANG.txt, middle.LANG.txt and tail.LANG.txt. Lines without a
reliably detected language are written to unknown.txt.

examples:
  anytell filter crawl-*.txt.gz --output clean
  anytell train xlm data=wikipedia.ne.txt objectives=clm --output nepali-lm
  anytell filter crawl.txt --lang ne --model nepali-lm --output ranked
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from anytell.apps.arguments import DEVICE_HELP, THREADS_HELP, parse_positive_int, print_diagnostic
from anytell.apps.commands.evaluate.common import parse_comma_list
from anytell.errors import InputError, UsageError
from anytell.inputs.languages import is_language, normalize_language, resolve_language


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("files", nargs="+", type=Path, metavar="FILE", help="plain text file, optionally .gz or .xz")
    add_argument("--output", required=True, type=Path, metavar="DIR", help="output directory; must not exist")
    add_argument("--lang", type=parse_comma_list, default=[], metavar="LANGS", help="languages to keep (default: all)")
    add_argument("--model", action="append", metavar="DIR|HUB_ID", help="language model to rank with (repeatable)")
    add_argument("--device", default="cpu", help=DEVICE_HELP)
    add_argument("--threads", type=parse_positive_int, help=THREADS_HELP)


def run_command(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    from anytell.inputs.corpora.filtering import ScoreFunction, filter_corpus, stream_lines

    _validate_arguments(args)
    languages = [normalize_language(code) for code in args.lang]
    score_functions: dict[str, ScoreFunction] = {}
    if args.model:
        from anytell.evaluation.perplexity import load_scorers

        scorers = load_scorers(args.model, args.device, args.threads)
        for language in languages or scorers:
            score_functions[language] = scorers[resolve_language(language, scorers)].compute_bits_per_character
    batches = (lines for path in args.files for lines in stream_lines(path))
    with tempfile.TemporaryDirectory(prefix=".anytell-", dir=args.output.parent) as temporary_directory:
        staging_directory = Path(temporary_directory, "staging")
        staging_directory.mkdir()
        progress = tqdm(batches, unit=" blocks", disable=None, leave=False)
        line_counts = filter_corpus(progress, staging_directory, score_functions, languages)
        if not line_counts:
            raise InputError(f"no text in {', '.join(map(str, args.files))}; expected at least one non-empty line")
        staging_directory.rename(args.output)
    sys.stdout.writelines(f"{name}\t{count}\n" for name, count in line_counts.items())
    for language in languages:
        if not any(name.endswith(f".{language}.txt") for name in line_counts):
            print_diagnostic(f"no line was detected as --lang {language}")
    return 0


def _validate_arguments(args: argparse.Namespace) -> None:
    if os.path.lexists(args.output):
        raise UsageError(f"--output {args.output} already exists; expected a new directory")
    if not args.output.parent.is_dir():
        raise InputError(f"cannot write --output {args.output}: directory {args.output.parent} does not exist")
    for path in args.files:
        if path.is_dir() or not path.exists():
            raise InputError(f"FILE {path} does not exist or is a directory")
    for code in args.lang:
        if not is_language(code) and len(code) > 3:
            raise UsageError(f"--lang expects language codes such as en, got {code!r}")
