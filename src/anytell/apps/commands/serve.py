"""Serve a web page and a LibreTranslate-compatible HTTP API.

The server binds to the loopback interface by default; any other --host requires API keys.
The web page is at /, and the API reference is at /docs.

examples:
  anytell serve
  anytell serve --port 8080 --allow-origin https://wiki.example.org
  ANYTELL_API_KEYS=first,second anytell serve --host 0.0.0.0
  curl localhost:5000/translate -d q="Good morning." -d source=en -d target=de
  curl localhost:5000/caption -F file=@dogs.jpg -F target=en,de
"""

import argparse
import os
import sys
from dataclasses import fields
from typing import TYPE_CHECKING

from anytell.apps.arguments import add_model_arguments, load_model, print_diagnostic
from anytell.apps.server.settings import MB, Settings
from anytell.errors import AnytellError

if TYPE_CHECKING:
    from anytell.runtime.model import Model

LIMIT_HELP = {
    "max_chars": "maximum number of characters per request",
    "max_document_chars": "maximum number of translatable characters per document",
    "max_upload_mb": "maximum size of a request with images or videos, in megabytes",
    "max_document_mb": "maximum size of a document, in megabytes",
    "max_translator_mb": "memory for open translators, in megabytes; the least recently used are closed",
    "max_queue": "maximum number of running and queued requests; each uploaded file counts as one",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default=Settings.host, help="address to listen on (default: %(default)s)")
    parser.add_argument(
        "--port", type=int, default=Settings.port, help="TCP port; 0 selects a free port (default: %(default)s)"
    )
    add_model_arguments(parser, generates=True)
    access_group = parser.add_argument_group("access")
    for flag, name, metavar, help_text in (
        ("--api-key", "api_keys", "KEY", "require this API key; use ANYTELL_API_KEYS to hide keys from `ps`"),
        ("--allow-origin", "origins", "ORIGIN", "allow cross-origin requests from ORIGIN; * allows every origin"),
        ("--allow-host", "hosts", "NAME", "also accept this Host header, for example behind a reverse proxy"),
    ):
        access_group.add_argument(
            flag, dest=name, metavar=metavar, action="append", default=[], help=f"{help_text} (repeatable)"
        )
    access_group.add_argument("--no-auth", action="store_true", help="allow a non-loopback --host without API keys")
    access_group.add_argument(
        "--downloads",
        action=argparse.BooleanOptionalAction,
        help="whether a request may start a model download (default: only with a loopback --host)",
    )
    limits_group = parser.add_argument_group("limits")
    for name, help_text in LIMIT_HELP.items():
        flag, default = f"--{name.replace('_', '-')}", getattr(Settings, name)
        limits_group.add_argument(
            flag, type=int, metavar="N", default=default, help=f"{help_text} (default: {default})"
        )


def run_command(args: argparse.Namespace) -> int:
    options = {field.name: getattr(args, field.name) for field in fields(Settings)}
    # An empty ANYTELL_API_KEYS produces an empty key, which Settings rejects; it must not disable authentication.
    if (keys := os.environ.get("ANYTELL_API_KEYS")) is not None:
        options["api_keys"] = [*args.api_keys, *(key.strip() for key in keys.strip(", ").split(","))]
    settings = Settings(**options)
    from anytell.apps.server import runner
    from anytell.apps.server.app import create_app
    from anytell.apps.server.progress import ProgressTracker

    with runner.create_listener(settings) as listener:
        progress = ProgressTracker()
        model = load_model(
            args,
            download_translators=settings.allows_downloads,
            translator_memory=settings.max_translator_mb * MB,
            progress=progress.record_download,
        )
        _warm_up_model(model)
        if not settings.allows_downloads:  # also covers the towers and the vision-language model
            os.environ["ANYTELL_MODEL_SOURCES"] = "none"
        host, port = listener.getsockname()[:2]
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        server = runner.create_server(create_app(model, settings, progress))
        runner.run_server(server, listener, lambda: print(f"Serving on {url}", file=sys.stderr))
    return 0


def _warm_up_model(model: Model) -> None:
    """Run one translation and one caption, so that the first request has normal latency. No translator is fetched."""
    from PIL import Image

    from anytell.inputs.language_detection import detect_languages

    sentence = "A dog runs on the beach."
    detect_languages(sentence)
    try:
        if direction := next((item for item in model.list_directions() if item.is_cached), None):
            model.translate([sentence], direction.target, source=direction.source)
    except AnytellError as error:
        print_diagnostic(f"translation is unavailable: {error}")
    try:
        if languages := model.caption_languages:
            model.caption([Image.new("RGB", (8, 8))], "en" if "en" in languages else languages[0])
    except AnytellError as error:
        print_diagnostic(f"captioning is unavailable: {error}")
