"""Caption images and videos, and translate text: offline, on a CPU.

examples:
  anytell caption dogs.jpg --to en,de
  anytell translate "Good morning." --to fr
  anytell COMMAND --help
"""

import argparse
import atexit
import gc
import importlib
import logging
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn, override

import anytell
from anytell.apps.arguments import print_diagnostic
from anytell.apps.terminal import configure_standard_streams, discard_output, escape_control_characters
from anytell.errors import AnytellError

SUBCOMMANDS = (
    "caption",
    "translate",
    "search",
    "embed",
    "classify",
    "explain",
    "train",
    "evaluate",
    "serve",
    "filter",
    "recipes",
    "models",
    "languages",
    "completion",
)
PATH_LIST_ARGUMENTS = {"paths", "inputs"}  # the positional arguments of caption, embed and classify
GC_THRESHOLD = 100_000  # net allocations between collections; imports allocate many objects and free none
EXTRA_BY_SUBCOMMAND = {"train": "train", "evaluate": "evaluate", "serve": "serve"}


class _DiagnosticHandler(logging.Handler):
    """Prints log records to the current `sys.stderr`; a `StreamHandler` would keep the stream it was created with."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        try:
            print_diagnostic(self.format(record))
        except Exception:
            self.handleError(record)


class _ArgumentParser(argparse.ArgumentParser):
    @override
    def error(self, message: str) -> NoReturn:
        super().error(escape_control_characters(message))


_LOG_HANDLER = _DiagnosticHandler()


def configure_logging() -> None:
    """Show the `anytell` logger's records of level INFO and above on standard error. Idempotent."""
    logger = logging.getLogger("anytell")
    logger.setLevel(logging.INFO)
    logger.addHandler(_LOG_HANDLER)  # a no-op if this handler is already attached
    logger.propagate = False  # a root handler installed by a dependency would print each record twice


def build_parser(
    subcommands: Sequence[str] = SUBCOMMANDS,
) -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Import the modules of `subcommands`, and return the top-level parser and the subparsers by name."""
    options: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter, "suggest_on_error": True}
    parser = _ArgumentParser(prog="anytell", description=__doc__, **options)
    parser.add_argument("--version", action="version", version=f"anytell {anytell.__version__}")
    subparsers = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)
    for name in subcommands:
        module = importlib.import_module(f"anytell.apps.commands.{name}")
        description = module.__doc__ or ""
        subparser = subparsers.add_parser(name, help=description.partition("\n")[0], description=description, **options)
        subparser.set_defaults(run_command=module.run_command, subcommand=name)
        if name == "completion":  # injected, so that the subcommand does not import this module
            subparser.set_defaults(build_parser=build_parser)
        module.add_arguments(subparser)
    return parser, dict(subparsers.choices)


def _parse_arguments(argv: list[str]) -> argparse.Namespace:
    """Parse `argv`, importing only the module of the subcommand that it names."""
    if not argv or argv[0] not in SUBCOMMANDS:
        parser, _ = build_parser()
        return parser.parse_args(argv)
    subcommand, *arguments = argv
    _, subparsers = build_parser([subcommand])
    parser = subparsers[subcommand]
    return parser.parse_args(arguments) if "--" in arguments else parser.parse_intermixed_args(arguments)


def _report_fatal_error(message: str) -> None:
    """Print `message` on one line, after the results that are still buffered."""
    try:
        sys.stdout.flush()
    except OSError:
        discard_output(sys.stdout)
    except AnytellError:  # standard output is closed
        pass
    print_diagnostic(escape_control_characters(message))


def _skip_final_collection() -> None:
    """Exempt all objects from the garbage collection at exit, which takes a tenth of a short command."""
    if "torch" not in sys.modules:  # Triton would report its objects as leaked
        gc.freeze()


def main(argv: Sequence[str] | None = None) -> int:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle OpenBLAS threads busy-wait and slow down inference
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(_skip_final_collection)
    configure_standard_streams()
    configure_logging()
    args = _parse_arguments(list(sys.argv[1:] if argv is None else argv))
    if sys.platform == "win32" and not getattr(args, "text", False):  # its shells do not expand wildcards
        from anytell.inputs.folders import expand_wildcards

        vars(args).update(
            {name: expand_wildcards(vars(args)[name]) for name in PATH_LIST_ARGUMENTS & vars(args).keys()}
        )
    try:
        exit_status = args.run_command(args)
        sys.stdout.flush()
        return exit_status
    except AnytellError as error:
        _report_fatal_error(str(error))
        return error.status
    except ModuleNotFoundError as error:
        extra = EXTRA_BY_SUBCOMMAND.get(args.subcommand, "train")
        print_diagnostic(
            f"{args.subcommand} requires the module {error.name} from the {extra} extra; "
            f"run pip install '.[{extra}]' in anytell's source directory"
        )
        return 2
    except BrokenPipeError:  # the downstream process closed the pipe, as `head` does
        discard_output(sys.stdout)
        return 0
    except OSError as error:
        _report_fatal_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    except MemoryError:
        _report_fatal_error("not enough memory; use fewer --threads, or raise the memory limit")
        return 1
    except ImportError as error:  # a shared library cannot be mapped, for example under a memory limit
        _report_fatal_error(f"cannot load a library: {str(error).strip().rpartition('\n')[2]}")
        return 1
    except KeyboardInterrupt:
        return 130
