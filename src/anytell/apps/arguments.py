"""Argument types, model options and diagnostic output shared by the subcommands."""

import argparse
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import anytell
from anytell.apps.terminal import discard_output, escape_control_characters

if TYPE_CHECKING:
    from anytell.runtime.model import Model

DEVICE_HELP = "inference device: cpu (int8, the default), or with PyTorch installed torch, cuda or mps"
THREADS_HELP = "number of CPU threads (default: all cores)"


def parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def make_range_parser(number_type: Callable[[str], float], minimum: float, maximum: float) -> Callable[[str], float]:
    """Return an argparse type that parses a `number_type` value in the closed interval [minimum, maximum]."""

    def parse_number(text: str) -> float:
        try:
            if minimum <= (value := number_type(text)) <= maximum:
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {number_type.__name__} in [{minimum}, {maximum}], got {text!r}")

    return parse_number


def add_model_arguments(parser: argparse.ArgumentParser, *, generates: bool) -> None:
    """Add the options that `load_model` reads, and --beams if the subcommand `generates` text."""
    group = parser.add_argument_group("model")
    group.add_argument(
        "--model",
        action="append",
        metavar="NAME|DIR|HUB_ID",
        help="model to load (default: default); if repeated, each task uses the first model that supports it",
    )
    group.add_argument("--device", default="cpu", help=DEVICE_HELP)
    group.add_argument("--threads", type=parse_positive_int, help=THREADS_HELP)
    if generates:
        group.add_argument(
            "--beams", type=parse_positive_int, help="beam size; 1 is greedy decoding (default: set by the model)"
        )


def load_model(args: argparse.Namespace, **options: Any) -> Model:
    return anytell.load(args.model or "default", device=args.device, threads=args.threads, **options)


def print_diagnostic(message: str) -> None:
    """Print `message` to standard error, prefixed with the program name. A failure to do so never stops the work."""
    try:
        print(f"anytell: {escape_control_characters(message, keep_whitespace=True)}", file=sys.stderr, flush=True)
    except OSError:
        discard_output(sys.stderr)
