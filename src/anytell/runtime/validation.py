"""Validation of the public API's arguments. Each error names the parameter and, in a sequence, the index."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from anytell.errors import InputError, UsageError
from anytell.inputs.media import MediaSource
from anytell.runtime.generation.beam_search import SearchOptions

_NUMBER_CLASS_BY_SEARCH_OPTION = {
    field.name: Real if field.type is float else Integral for field in fields(SearchOptions)
}


def _list_items(items: Any, parameter_name: str, item_description: str) -> list[Any]:
    """Return `items` as a list. Reject a mapping or a table, which iterate over their keys or column names."""
    if isinstance(items, Mapping) or hasattr(items, "columns"):
        raise InputError(
            f"{parameter_name} must be a sequence of {item_description}, got {type(items).__name__}; "
            "pass its values or one of its columns"
        )
    if isinstance(items, bytes | bytearray) or not np.iterable(items):
        raise InputError(f"{parameter_name} must be a sequence of {item_description}, got {type(items).__name__}")
    return list(items)


def validate_text(text: object, parameter_name: str) -> None:
    """Raise InputError unless `text` is a valid Unicode string."""
    if not isinstance(text, str):
        type_name = repr(text) if isinstance(text, float | None) else type(text).__name__
        raise InputError(f"{parameter_name} must be of type str, got {type_name}")
    if not text.isascii() and any("\ud800" <= character <= "\udfff" for character in set(text)):
        raise InputError(
            f"{parameter_name} ({text[:40]!a}) is not valid Unicode: it contains a surrogate; check its encoding"
        )


def validate_texts(texts: str | Iterable[str], parameter_name: str = "texts") -> list[str]:
    """Return `texts` as a list of valid Unicode strings, wrapping a single text."""
    text_list = [texts] if isinstance(texts, str) else _list_items(texts, parameter_name, "str")
    for index, text in enumerate(text_list):
        validate_text(text, f"{parameter_name}[{index}]")
    return text_list


def validate_text_items(texts: str | Iterable[str | Sequence[str]], texts_per_item: int) -> list[tuple[str, ...]]:
    """Return `texts` as a list of tuples, raising UsageError unless each has `texts_per_item` texts."""
    items = []
    for index, raw_item in enumerate([texts] if isinstance(texts, str) else _list_items(texts, "texts", "str")):
        if isinstance(raw_item, str) or not np.iterable(raw_item):
            validate_text(raw_item, f"texts[{index}]")
        items.append(item := tuple(validate_texts(raw_item, f"texts[{index}]")))
        if len(item) != texts_per_item:
            expected = "pairs of texts, as in texts=[(first, second), ...]" if texts_per_item == 2 else "single texts"
            raise UsageError(f"texts[{index}] has {len(item)} text(s), but this classifier expects {expected}")
    return items


def list_media_sources(images: MediaSource | Iterable[MediaSource]) -> list[MediaSource]:
    """Return `images` as a list, wrapping a single image or video. `read_media` validates each item."""
    source: Any = images
    if isinstance(source, np.ndarray):
        if source.dtype.kind in "OUT":  # of paths or image objects
            return np.atleast_1d(source).tolist()
        return [source] if source.ndim < 4 else list(source)
    is_single = isinstance(source, str | bytes | bytearray | memoryview | os.PathLike | io.IOBase)
    if is_single or hasattr(source, "read") or not isinstance(source, Iterable):
        return [source]
    return _list_items(source, "images", "images")


def validate_language_type(language: object, parameter_name: str) -> None:
    if not isinstance(language, str):
        raise UsageError(f"{parameter_name} must be one language code, such as 'de', got {language!r:.60}")


def list_languages(languages: str | Iterable[str]) -> list[str]:
    """Return the language codes of a sequence or of a comma-separated string; there must be at least one."""
    codes = languages.split(",") if isinstance(languages, str) else validate_texts(languages, "languages")
    if not (stripped_codes := [code.strip() for code in codes if code.strip()]):
        raise UsageError(f"languages must contain at least one language code, got {languages!r}")
    return stripped_codes


def validate_count(count: object, parameter_name: str, minimum: int) -> None:
    """Raise UsageError unless `count` is an integer of at least `minimum`."""
    if not isinstance(count, Integral) or int(count) < minimum:
        raise UsageError(f"{parameter_name} must be an integer of at least {minimum}, got {count!r:.60}")


def validate_search_options(search: Mapping[str, object]) -> None:
    """Raise UsageError for a keyword that is no field of `SearchOptions`, or a value that is not its type or None."""
    for name, value in search.items():
        if not (number_class := _NUMBER_CLASS_BY_SEARCH_OPTION.get(name)):
            raise UsageError(
                f"unknown keyword argument {name!r}; the search options are {', '.join(_NUMBER_CLASS_BY_SEARCH_OPTION)}"
            )
        if value is not None and not (isinstance(value, number_class) and np.isfinite(value)):  # type: ignore[call-overload]
            expected = "an integer" if number_class is Integral else "a finite number"
            raise UsageError(f"{name} must be {expected}, got {value!r:.60}")


def resolve_glossary(
    glossary: Mapping[str, str] | str | os.PathLike[str] | None, source: str | None, to: str
) -> Mapping[str, str] | None:
    """Return `glossary` as a mapping from terms to translations, reading it first if it is a path."""
    if glossary is None:
        return None
    if isinstance(glossary, str | os.PathLike):
        from anytell.inputs.text.glossary import read_glossary

        try:
            return read_glossary(os.fspath(glossary), source, to)
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise InputError(f"cannot read glossary {glossary}: {error.strerror}") from None
    if not isinstance(glossary, Mapping):
        raise UsageError(f"glossary must be a mapping of terms or a file path, got {type(glossary).__name__}")
    for term, translation in glossary.items():
        validate_text(term, "each key of glossary")
        validate_text(translation, f"glossary[{term!r}]")
    return glossary
