"""List a model's languages, with the translator and its published FLORES score for each direction.

examples:
  anytell languages
  anytell languages --from de
  anytell languages --model with-czech --format jsonl
"""

import argparse
from dataclasses import asdict
from typing import TYPE_CHECKING

import anytell
from anytell.apps.output_formats import format_json_line, format_size, format_table
from anytell.inputs.languages import get_language_name

if TYPE_CHECKING:
    from anytell.runtime.translation.router import Direction


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("--model", action="append", metavar="NAME|DIR|HUB_ID", help="model to load (default: default)")
    add_argument("--from", dest="source", metavar="LANG", help="list every direction from this language")
    add_argument("--to", metavar="LANG", help="list every direction into this language")
    add_argument("--format", choices=("text", "jsonl"), default="text", help="jsonl writes one record per direction")


def _describe_models(direction: Direction | None) -> str:
    """Return the names of the models of `direction`, with the first published score and any download size."""
    if direction is None:
        return ""
    details = [f"{metric} {score}" for metric, score in direction.scores.items()][:1]
    if not direction.is_cached:
        details.append(f"downloads {format_size(direction.download_size)}")
    return " + ".join(direction.models) + (f" ({', '.join(details)})" if details else "")


def run_command(args: argparse.Namespace) -> int:
    model = anytell.load(args.model or "default")
    directions = model.list_directions(args.source, args.to)
    if args.format == "jsonl":
        for direction in directions:
            print(format_json_line(asdict(direction) | {"is_cached": direction.is_cached}), end="")
        return 0
    if args.source or args.to:
        rows = [(item.source, item.target, _describe_models(item)) for item in directions]
        print(format_table([("from", "to", "model"), *rows]))
        return 0
    by_languages = {(direction.source, direction.target): direction for direction in directions}
    codes_by_role = {
        "caption": set(model.caption_languages),
        "to": {direction.target for direction in directions},
        "from": {direction.source for direction in directions},
    }
    table = [("code", "language", "roles", "from English", "into English")]
    for code in sorted(set().union(*codes_by_role.values())):
        roles = ", ".join(role for role, codes in codes_by_role.items() if code in codes)
        from_english, into_english = map(by_languages.get, [("en", code), (code, "en")])
        table.append(
            (code, get_language_name(code), roles, _describe_models(from_english), _describe_models(into_english))
        )
    print(format_table(table))
    return 0
