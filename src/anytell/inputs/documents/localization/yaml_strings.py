"""Translation of the string values of a YAML file, with the conventions of Rails locale files."""

import re
from collections.abc import Iterator
from pathlib import PurePath

import yaml

from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.localization.yaml_tree import RESOLVER, YamlNode, parse_yaml, replace_scalar
from anytell.inputs.documents.markup.edits import Edit, apply_edits
from anytell.inputs.documents.messages import translate_message
from anytell.inputs.documents.messages.plurals import select_category_sources
from anytell.inputs.documents.messages.reserved_values import is_identifier
from anytell.inputs.languages import PLURAL_CATEGORIES, format_language_tag, is_language

_LOCALE = re.compile(r"[a-z]{2}(?:[-_][A-Za-z0-9]{2,4})*")
_RUBY_SYMBOL = re.compile(r":[\w.]+")


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    def translate_stream(text: str) -> str:
        edits = [edit for root in parse_yaml(text, context) for edit in _translate_root(text, root, context)]
        return apply_edits(text, edits)

    return context.transform_text(data, translate_stream)


def has_locale_root(root: YamlNode, file_name: str) -> bool:
    """Return whether the only key of `root` is a locale that holds a mapping, as in Rails."""
    if len(root.pairs) != 1 or not root.children[1].is_mapping:
        return False
    key = root.children[0].value
    return is_language(key) and bool(_LOCALE.fullmatch(key) or key in PurePath(file_name).name.split("."))


def _translate_root(text: str, root: YamlNode, context: DocumentContext) -> Iterator[Edit]:
    if has_locale_root(root, context.file_name):
        key, root = root.children
        locale = "no" if context.target_language == "no" else format_language_tag(context.target_language)
        yield replace_scalar(text, key, locale, in_flow=False)
    yield from _translate_node(text, root, context, in_flow=False)


def _translate_node(text: str, node: YamlNode, context: DocumentContext, *, in_flow: bool) -> Iterator[Edit]:
    in_flow |= node.is_flow
    if isinstance(node.event, yaml.ScalarEvent):
        yield from _translate_scalar(text, node, context, in_flow=in_flow)
    elif not node.is_mapping:
        if context.location[-2:] != ("date", "order"):  # Rails reads [year, month, day] as keywords
            for index, item in enumerate(node.children):
                yield from _translate_node(text, item, context.at(str(index)), in_flow=in_flow)
    elif _has_plural_forms(node):
        yield from _translate_plural_forms(text, node, context, in_flow=in_flow)
    else:
        for key, value in node.pairs:
            yield from _translate_node(text, value, context.at(key.value), in_flow=in_flow)


def _translate_scalar(
    text: str, node: YamlNode, context: DocumentContext, *, in_flow: bool, sample_count: int | None = None
) -> Iterator[Edit]:
    if isinstance(node.event, yaml.ScalarEvent) and _is_prose(node.event):
        translation = translate_message(node.value, context, sample_count=sample_count)
        if translation and translation != node.value:
            yield replace_scalar(text, node, translation, in_flow=in_flow)


def _is_prose(scalar: yaml.ScalarEvent) -> bool:
    if (
        scalar.tag not in (None, "!", RESOLVER.DEFAULT_SCALAR_TAG)
        or "\0" in scalar.value
        or is_identifier(scalar.value)
    ):
        return False
    if scalar.style or scalar.tag:
        return True
    # An unquoted `Yes` or `No` is a boolean in YAML 1.1.
    is_string = RESOLVER.resolve(yaml.ScalarNode, scalar.value, (True, False)) == RESOLVER.DEFAULT_SCALAR_TAG
    return is_string and not _RUBY_SYMBOL.fullmatch(scalar.value)


def _has_plural_forms(node: YamlNode) -> bool:
    pairs = node.pairs
    if not {"other"} <= {key.value for key, _ in pairs} <= set(PLURAL_CATEGORIES):
        return False
    if not all(value.value and not value.event.anchor for _, value in pairs):  # an anchor cannot be copied or dropped
        return False
    return len(pairs) > 1 or "count}" in pairs[0][1].value


def _translate_plural_forms(text: str, node: YamlNode, context: DocumentContext, *, in_flow: bool) -> Iterator[Edit]:
    """Yield the edits that give the mapping `node` the plural categories of the target language."""
    pairs = {key.value: (key, value) for key, value in node.pairs}
    sources = {category: value.value for category, (_, value) in pairs.items()}
    pairs_by_text = {value.value: (key, value) for key, value in node.pairs}
    forms = select_category_sources(sources, context.target_language, has_explicit_zero=True)
    first_key = node.children[0]
    newline = "\r\n" if text[text.find("\n", first_key.start) - 1] == "\r" else "\n"
    separator = ", " if in_flow else newline + " " * first_key.event.start_mark.column  # type: ignore[union-attr]

    def format_pair(category: str) -> str:
        source, sample_count = forms[category]
        key, value = pairs[category] if sources.get(category) == source else pairs_by_text[source]
        edits = _translate_scalar(text, value, context.at(category), in_flow=in_flow, sample_count=sample_count)
        key_text = text[key.start : key.end].replace(key.value, category)
        shifted_edits = [(start - key.end, end - key.end, literal) for start, end, literal in edits]
        return key_text + apply_edits(text[key.end : value.end], shifted_edits)

    added_categories = [category for category in forms if category not in pairs]
    for index, (key, value) in enumerate(node.pairs):
        if key.value in forms:
            categories = [*added_categories, "other"] if key.value == "other" else [key.value]
            yield key.start, value.end, separator.join(map(format_pair, categories))
        elif any(later_key.value in forms for later_key in node.children[2 * index + 2 :: 2]):
            yield key.start, node.children[2 * index + 2].start, ""
        else:
            yield node.children[2 * index - 1].end, value.end, ""
