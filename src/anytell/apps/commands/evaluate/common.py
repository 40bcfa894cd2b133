"""Types and argument handling shared by the tasks of `anytell evaluate`."""

import argparse
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from anytell.apps.arguments import print_diagnostic
from anytell.errors import UsageError
from anytell.inputs.languages import normalize_language, resolve_language

type ResultRows = list[dict[str, Any]]


class EvaluationTask(NamedTuple):
    summary: str
    evaluate: Callable[[argparse.Namespace], ResultRows]
    option_names: tuple[str, ...] = ()  # options accepted in addition to those common to all tasks


def parse_comma_list(text: str) -> list[str]:
    """Split `text` at commas, dropping empty and duplicate items."""
    return list(dict.fromkeys(item.strip() for item in text.split(",") if item.strip()))


def select_languages(
    requested: list[str], data_languages: Collection[str], model_languages: Collection[str]
) -> list[str]:
    """Return the `requested` languages, or if there are none, all `data_languages` that the model supports."""
    if requested:
        supported = (resolve_language(code, model_languages) for code in requested)
        return list(dict.fromkeys(resolve_language(code, data_languages) for code in supported))
    selected = [code for code in data_languages if code in map(normalize_language, model_languages)]
    if not selected:
        raise UsageError(
            f"the model supports none of the data's languages ({', '.join(data_languages)}); "
            f"it supports {', '.join(model_languages) or 'no language'}"
        )
    if skipped := [code for code in data_languages if code not in selected]:
        print_diagnostic(f"skipping languages that the model does not support: {', '.join(skipped)}")
    return selected
