"""Translation of the string values of a JSON file, at any nesting depth."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple

from anytell.errors import InputError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.edits import Edit, apply_edits
from anytell.inputs.documents.messages import translate_message
from anytell.inputs.documents.messages.plurals import select_category_sources
from anytell.inputs.documents.messages.reserved_values import is_identifier
from anytell.inputs.languages import PLURAL_CATEGORIES, normalize_language

_TOKEN = re.compile(r'(?P<string>"(?:[^"\\]++|\\.)*+"?)(?P<colon>\s*+:)?|[\[\]{}]|,\s*+', re.DOTALL)
_NUL_OR_SURROGATES = re.compile(r"([\0\ud800-\udfff]+)")  # representable only as escape sequences
_EXTENSION_METADATA_KEYS = ("description", "placeholders")  # siblings of "message" in a WebExtension messages.json


class _Member(NamedTuple):
    """A string value, with its key or its index in an array."""

    key: str
    value: str
    separator_start: int  # offset of the preceding comma, or of the whitespace after the opening bracket
    key_span: tuple[int, int]
    value_span: tuple[int, int]


@dataclass
class _Container:
    context: DocumentContext  # its location is the key path of the container
    separator_start: int
    key: str = "0"
    key_span: tuple[int, int] = (0, 0)
    item_count: int = 1
    members: list[_Member] = field(default_factory=list)


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    return context.transform_text(data, lambda text: _translate_json(text, context))


def parse_json(text: str, context: DocumentContext, **options: Any) -> Any:
    """Return `json.loads(text, **options)`. Raise InputError if `text` is invalid or nested too deeply."""
    depth = 0
    for token in _TOKEN.finditer(text):
        if token[0] in "[{":
            depth += 1
            context.check_depth(depth)
        elif token[0] in "]}":
            depth -= 1
    try:
        return json.loads(text, **options)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{context.file_name}, line {error.lineno}, column {error.colno}: invalid JSON ({error.msg})"
        ) from None
    except ValueError as error:  # an integer with too many digits
        raise InputError(f"{context.file_name} is invalid JSON: {error}") from None


def _translate_json(text: str, context: DocumentContext) -> str:
    parse_json(text, context, parse_int=str)
    is_extension_catalog = PurePath(context.file_name).name.lower() == "messages.json" and '"message"' in text
    containers = [_Container(context, 0)]
    edits: list[Edit] = []
    key_path: list[str] = []  # the keys of `containers`, without that of the innermost

    def is_metadata(keys: list[str]) -> bool:
        if is_extension_catalog and len(keys) > 2 and keys[2] in _EXTENSION_METADATA_KEYS:
            return True
        return any(key.startswith(("@", "$")) for key in keys)

    for token in _TOKEN.finditer(text):
        container = containers[-1]
        if token[0] in "[{":
            key_path.append(container.key)
            containers.append(_Container(context.at(*key_path[1:]), token.end()))
        elif token[0] in "]}":
            edits += _translate_members(containers.pop(), text)
            key_path.pop()
        elif not token["string"]:
            container.key, container.separator_start = str(container.item_count), token.start()
            container.item_count += 1
        elif token["colon"]:
            container.key, container.key_span = json.loads(token["string"]), token.span("string")
        elif container.key == "@@locale":
            if normalize_language(json.loads(token[0])) != normalize_language(context.target_language):
                edits.append((*token.span(), json.dumps(context.target_language)))
        elif not is_metadata([*key_path, container.key]):
            member = _Member(
                container.key, json.loads(token[0]), container.separator_start, container.key_span, token.span()
            )
            container.members.append(member)
    edits += _translate_members(containers.pop(), text)
    return apply_edits(text, edits)


def _translate_members(container: _Container, text: str) -> Iterator[Edit]:
    plural_members: set[_Member] = set()
    for key_prefix, members_by_category in _group_plural_members(container).items():
        plural_members.update(members_by_category.values())
        yield from _translate_plural_members(key_prefix, members_by_category, text, container.context)
    for member in container.members:
        if member not in plural_members:
            yield from _replace_value(member, _translate_value(member.value, container.context.at(member.key)))


def _group_plural_members(container: _Container) -> dict[str, dict[str, _Member]]:
    """Group i18next's `key_one` and `key_other`, or the members of `{"one": ..., "other": ...}`, by key prefix."""
    groups: dict[str, dict[str, _Member]] = {}
    for member in container.members:
        category = member.key.rpartition("_")[2]
        if category in PLURAL_CATEGORIES:
            groups.setdefault(member.key.removesuffix(category), {})[category] = member
    if len(groups.get("", ())) < container.item_count:
        groups.pop("", None)
    return {
        key_prefix: members
        for key_prefix, members in groups.items()
        if "other" in members
        and (re.search(r"\{\s*count\b", members["other"].value) or members.keys() & {"one", "two"} == {"one"})
    }


def _translate_plural_members(
    key_prefix: str, members_by_category: dict[str, _Member], text: str, context: DocumentContext
) -> Iterator[Edit]:
    """Replace the members of one plural message with a member per category of the target language."""
    sources = {category: member.value for category, member in members_by_category.items()}
    forms = select_category_sources(
        sources, context.target_language, is_ordinal=key_prefix.endswith("_ordinal_"), has_explicit_zero=True
    )
    translations = {
        category: _translate_value(form.text, context.at(key_prefix + category), form.sample_count)
        for category, form in forms.items()
    }
    if translations.keys() == sources.keys():
        for category, member in members_by_category.items():
            yield from _replace_value(member, translations[category])
        return
    first, *others = sorted(members_by_category.values(), key=lambda member: member.key_span)
    sibling = others[0] if others else first
    separator = "," + text[sibling.separator_start : sibling.key_span[0]].removeprefix(",")
    colon = text[first.key_span[1] : first.value_span[0]]
    lines = (
        _encode_string(key_prefix + category) + colon + _encode_string(value)
        for category, value in translations.items()
    )
    yield first.key_span[0], first.value_span[1], separator.join(lines)
    yield from ((member.separator_start, member.value_span[1], "") for member in others)


def _replace_value(member: _Member, translation: str) -> Iterator[Edit]:
    if translation != member.value:
        yield *member.value_span, _encode_string(translation)


def _translate_value(value: str, context: DocumentContext, sample_count: int | None = None) -> str:
    if is_identifier(value):
        return value
    fragments = _NUL_OR_SURROGATES.split(value)
    fragments[::2] = [translate_message(text, context, sample_count=sample_count) or text for text in fragments[::2]]
    return "".join(fragments)


def _encode_string(value: str) -> str:
    return json.dumps(value, ensure_ascii=bool(_NUL_OR_SURROGATES.search(value)))
