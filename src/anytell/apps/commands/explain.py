"""Show how much an image contributes to predicting each word of a caption, and how well the two match.

A word's loss gap is the increase in its log-probability, in nats, when the model is conditioned on the image. The fit
score aggregates the whole caption and is negative for an unrelated caption. For a directory, lists the .txt sidecar
captions with the lowest fit.

examples:
  anytell explain dogs.jpg "Two dogs play in the snow."
  anytell explain dataset/ --top 20
"""

import argparse
import math
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from anytell.apps.arguments import add_model_arguments, load_model, parse_positive_int, print_diagnostic
from anytell.apps.output_formats import format_json_line, format_text_line
from anytell.errors import InputError, UsageError

if TYPE_CHECKING:
    from anytell.runtime.attribution import Explanation
    from anytell.runtime.model import Model

# (minimum loss gap, ANSI SGR parameters), in descending order.
LOSS_GAP_COLORS = ((2.0, "1;30;42"), (0.7, "32"), (-0.7, "0"), (-2.0, "31"), (-math.inf, "1;37;41"))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("image", metavar="IMAGE|DIR", help="an image, or a directory of images with .txt sidecars")
    add_argument("caption", nargs="?", metavar="CAPTION", help="caption to score against IMAGE")
    add_argument("--lang", help="language of the captions (default: detected)")
    add_argument("--top", type=parse_positive_int, default=20, help="number of captions to list for DIR (default: 20)")
    add_argument("--format", choices=("text", "jsonl"), default="text", help="output format (default: text)")
    add_model_arguments(parser, generates=False)


def run_command(args: argparse.Namespace) -> int:
    if Path(args.image).is_dir() == (args.caption is not None):
        raise UsageError(
            "expected an image with CAPTION, or a directory of images and .txt sidecars without CAPTION; "
            f"got {args.image} {'without' if args.caption is None else 'with'} CAPTION"
        )
    model = load_model(args)
    if args.caption is None:
        return _audit_directory(args, model)
    language = _resolve_caption_language(args, model, args.caption)
    _print_explanation(model.explain(model.look(args.image), [args.caption], language)[0], args)
    return 0


def _resolve_caption_language(args: argparse.Namespace, model: Model, text: str) -> str:
    """Return --lang, else the reliably detected language of `text`, else the most probable supported language."""
    from anytell.inputs.language_detection import detect_languages, detect_reliable_language

    candidates = (language for language, _ in detect_languages(text) if language in model.caption_languages)
    return args.lang or detect_reliable_language(text) or next(candidates, "en")


def _print_explanation(explanation: Explanation, args: argparse.Namespace) -> None:
    word_gaps = zip(explanation.words, explanation.loss_gaps, strict=True)
    if args.format == "jsonl":
        for word, gap in word_gaps:
            record = {"file": args.image, "word": word, "loss_gap": round(gap, 3), "fit": round(explanation.fit, 3)}
            sys.stdout.write(format_json_line(record))
        return
    use_color = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    for word, gap in word_gaps:
        color = next(code for min_gap, code in LOSS_GAP_COLORS if gap >= min_gap)
        print(f"{gap:+6.2f}  \x1b[{color}m{word}\x1b[0m" if use_color else f"{gap:+6.2f}  {word}")
    print(f"fit {explanation.fit:+.2f}")


def _audit_directory(args: argparse.Namespace, model: Model) -> int:
    """Print the --top sidecar captions with the lowest fit, and return the exit status."""
    from anytell.inputs.corpora import read_captions
    from anytell.runtime.execution.batching import map_batches

    captions = read_captions(args.image, args.lang or "en")
    language = _resolve_caption_language(args, model, " ".join(caption.text for caption in captions[:50]))
    texts_by_file = defaultdict(list)
    for caption in captions:
        texts_by_file[str(caption.image)].append(caption.text)
    error_messages = []

    @contextmanager
    def collect_input_error(file: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            error_messages.append(str(error) if file in str(error) else f"{file}: {error}")

    def score_captions(batch: list[str]) -> list[list[tuple[float, str, str]]]:
        (file,) = batch
        scores = []
        with collect_input_error(file):
            features = model.look(file)
            for text in texts_by_file[file]:
                with collect_input_error(file):
                    scores.append((model.explain(features, [text], language)[0].fit, file, text))
        return [scores]

    files = list(texts_by_file)
    scores_per_file = map_batches(score_captions, files, [1] * len(files), batch_tokens=1, threads=model.threads)
    for fit, file, text in sorted(chain.from_iterable(scores_per_file))[: args.top]:
        if args.format == "jsonl":
            sys.stdout.write(format_json_line({"file": file, "fit": round(fit, 3), "text": text}))
        else:
            sys.stdout.write(format_text_line(f"{fit:+.2f}", file, text))
    for message in sorted(error_messages):
        print_diagnostic(message)
    return 1 if error_messages else 0
