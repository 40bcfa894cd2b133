"""Translation of XLIFF 1 and 2. Untranslated units receive a target that is marked for review."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from anytell.errors import InputError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.localization.catalogs import needs_language_update
from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind
from anytell.inputs.documents.markup.xml_tree import Element, TextNode, edit_xml, escape_xml
from anytell.inputs.documents.messages import TOKEN_REFERENCE, MessageSyntax, translate_message

_V1_TARGET_ATTRIBUTES = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
_V2_SEGMENT_ATTRIBUTES = {"state": "translated", "subState": "anytell:needs-review"}  # the state before "reviewed"
_PAIRED_CODE_KINDS = {
    **dict.fromkeys(("bx", "bpt", "sc", "sm"), TokenKind.OPEN),
    **dict.fromkeys(("ex", "ept", "ec", "em"), TokenKind.CLOSE),
}
_ANGULAR_PLACEHOLDER_ID = re.compile(r"(START|CLOSE)_(\w+?)(?:_\d+)?")  # <x id="START_LINK"/> and <x id="CLOSE_LINK"/>
_SIZE_ATTRIBUTES = ("maxwidth", "size-unit", "maxbytes", "slr:sizeRestriction", "slr:storageRestriction")


class _Settings(NamedTuple):
    """The attribute values that an element inherits."""

    is_translatable: bool
    preserve_space: bool  # whether line endings are significant
    unit_id: str
    size_attributes: dict[str, str]


class _Unit(NamedTuple):
    element: Element
    source: Element
    text: str  # the content of `source`, with a reference to `tokens` for each inline tag
    tokens: list[MarkupToken]
    settings: _Settings


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    return edit_xml(data, context, lambda root: _translate_catalog(root, context))


def _translate_catalog(root: Element, context: DocumentContext) -> None:
    if root.local_name != "xliff":
        raise InputError(f"{context.file_name} is not XLIFF: the root element is <{root.name}>, expected <xliff>")
    if root.attributes.get("version", "").startswith("2"):
        language_attribute, scopes = "trgLang", [root]
    else:
        language_attribute, scopes = "target-language", list(root.iter_elements("file"))
    for scope in scopes:
        units = list(_iter_units(scope, _Settings(True, False, "", {})))
        untranslated_units = [unit for unit in units if not _is_translated(unit.element)]
        if not untranslated_units:
            continue
        declared_language = scope.attributes.get(language_attribute, "")
        if needs_language_update(declared_language, context, has_translations=len(untranslated_units) < len(units)):
            scope.set_attributes({language_attribute: context.target_language})
        for unit in untranslated_units:
            _translate_unit(unit, scope.attributes[language_attribute], context.at(unit.settings.unit_id))


def _inherit_settings(element: Element, settings: _Settings) -> _Settings:
    attributes = element.attributes
    return _Settings(
        _parse_translate_attribute(element, settings.is_translatable),
        {"preserve": True, "default": False}.get(attributes.get("xml:space", ""), settings.preserve_space),
        attributes.get("id", "") if element.local_name.endswith("unit") else settings.unit_id,
        settings.size_attributes | {name: attributes[name] for name in _SIZE_ATTRIBUTES if name in attributes},
    )


def _parse_translate_attribute(element: Element, inherited_value: bool) -> bool:
    if element.attributes.get("mtype") == "protected":
        return False
    return {"yes": True, "no": False}.get(element.attributes.get("translate", ""), inherited_value)


def _iter_units(element: Element, settings: _Settings, encoder: _InlineEncoder | None = None) -> Iterator[_Unit]:
    """Yield each <trans-unit> or <segment> below `element` that has a source to translate."""
    settings = _inherit_settings(element, settings)
    if element.local_name.endswith("unit"):
        encoder = _InlineEncoder(settings.is_translatable)
    for child in element.iter_elements(
        "file", "body", "group", "unit", "bin-unit", "trans-unit", "segment", "ignorable"
    ):
        yield from _iter_units(child, settings, encoder)
    if encoder and (sources := [*element.iter_elements("source", "seg-source")]):
        text, tokens = encoder.encode_source(sources[-1])
        has_content = TOKEN_REFERENCE.sub("", text).strip() or (tokens and settings.is_translatable)
        if has_content and element.local_name != "ignorable":
            yield _Unit(element, sources[-1], text, tokens, _inherit_settings(sources[0], settings))


def _is_translated(unit: Element) -> bool:
    """Return whether `unit` has a non-empty target. A copy of the source in an initial state does not count."""
    source, target = next(unit.iter_elements("source")), next(unit.iter_elements("target"), None)
    if target is None:
        return False
    if not target.text.strip() and all(element.local_name == "mrk" for element in target.iter_descendants()):
        return False
    state = target.attributes.get("state") or unit.attributes.get("state")
    return not (state in ("new", "needs-translation", "initial") and target.text == source.text)


def _translate_unit(unit: _Unit, language: str, context: DocumentContext) -> None:
    line_break_kind = TokenKind.HARD_BREAK if unit.settings.preserve_space else TokenKind.SOFT_BREAK
    syntax = MessageSyntax(line_break_kind=line_break_kind)
    translation = translate_message(unit.text, context, syntax, external_tokens=unit.tokens)
    if translation is None:
        return
    _check_size(TOKEN_REFERENCE.sub("", translation), unit.settings, context)
    element = unit.element
    target = next(element.iter_elements("target"), None) or _insert_target(element, unit.source)
    target.set_content(TOKEN_REFERENCE.sub(lambda match: unit.tokens[int(match[1])].raw, escape_xml(translation)))
    if "xml:lang" in target.attributes:
        target.set_attributes({"xml:lang": language})
    if element.local_name == "segment":
        element.set_attributes(_V2_SEGMENT_ATTRIBUTES)
    else:
        target.set_attributes(_V1_TARGET_ATTRIBUTES)
        if "approved" in element.attributes:
            element.set_attributes({"approved": "no"})


def _check_size(text: str, settings: _Settings, context: DocumentContext) -> None:
    """Add a warning for each size limit of the unit that `text` exceeds. A width in pixels cannot be checked."""
    attributes = settings.size_attributes
    sizes = {"char": len(text), "glyph": len(text), "byte": len(text.encode())}
    units = {"maxwidth": attributes.get("size-unit", "pixel"), "maxbytes": "byte"}
    units |= {"slr:sizeRestriction": "char", "slr:storageRestriction": "byte"}
    for name, size_unit in units.items():
        limit = re.fullmatch(r"(?:\d+,)?(\d{1,9})", attributes.get(name, ""))
        if limit and sizes.get(size_unit, 0) > int(limit[1]):
            context.warnings.append(
                f"{context.file_name}, unit {settings.unit_id!r}: the translation has {sizes[size_unit]} {size_unit}s, "
                f"which exceeds {name}={limit[1]}; shorten it"
            )


def _insert_target(unit: Element, source: Element) -> Element:
    """Insert an empty <target> after `source`, with the same indentation, and return it."""
    source_index = indent_index = unit.children.index(source)
    if indent_index and isinstance(sibling := unit.children[indent_index - 1], TextNode) and sibling.raw.isspace():
        indent_index -= 1
    name = source.name.removesuffix(source.local_name) + "target"
    target = Element(name, {}, f"<{name}>")
    if "xml:space" in source.attributes:
        target.set_attributes({"xml:space": source.attributes["xml:space"]})
    unit.children[source_index + 1 : source_index + 1] = [*unit.children[indent_index:source_index], target]
    return target


class _InlineEncoder:
    """Encodes the sources of one unit in order, because an <sm/> annotation may end in a later segment."""

    def __init__(self, is_translatable: bool) -> None:
        self.translate_values: dict[object, bool] = {None: is_translatable}  # of the unit and each open annotation
        self.tokens: list[MarkupToken] = []

    @property
    def is_translatable(self) -> bool:
        return next(reversed(self.translate_values.values()))

    def encode_source(self, source: Element) -> tuple[str, list[MarkupToken]]:
        """Return the text of `source` with references in place of inline tags and protected text, and their tokens."""
        self.tokens = []
        return "".join(self._encode_children(source)), self.tokens

    def _register_token(self, kind: TokenKind, raw: str, name: str = "") -> str:
        self.tokens.append(MarkupToken(kind, raw, f"\0{name}"))
        return f"\0{len(self.tokens) - 1}\0"

    def _encode_children(self, element: Element) -> Iterator[str]:
        for child in element.children:
            if isinstance(child, TextNode):
                yield child.text if self.is_translatable else self._register_token(TokenKind.PLACEHOLDER, child.raw)
            elif child.local_name in ("g", "pc", "mrk") and child.end_tag:
                yield from self._encode_paired_element(child)
            else:
                yield self._encode_standalone_element(child)

    def _encode_paired_element(self, element: Element) -> Iterator[str]:
        is_parent_translatable = self.is_translatable
        self.translate_values[element] = _parse_translate_attribute(element, is_parent_translatable)
        is_boundary = element.attributes.get("mtype") == "seg" or self.is_translatable > is_parent_translatable
        yield self._register_token(TokenKind.BOUNDARY if is_boundary else TokenKind.OPEN, element.start_tag)
        yield from self._encode_children(element)
        yield self._register_token(TokenKind.BOUNDARY if is_boundary else TokenKind.CLOSE, element.end_tag)
        del self.translate_values[element]

    def _encode_standalone_element(self, element: Element) -> str:
        attributes, name = element.attributes, element.local_name
        if name == "x" and (match := _ANGULAR_PLACEHOLDER_ID.fullmatch(attributes.get("id", ""))):
            return self._register_token(
                TokenKind.OPEN if match[1] == "START" else TokenKind.CLOSE, element.raw, match[2]
            )
        pair_id = attributes.get("rid") or attributes.get("startRef") or attributes.get("id", "")
        if name == "sm" and "translate" in attributes:
            self.translate_values[pair_id] = _parse_translate_attribute(element, self.is_translatable)
        elif name == "em":
            self.translate_values.pop(pair_id, None)
        return self._register_token(_PAIRED_CODE_KINDS.get(name, TokenKind.PLACEHOLDER), element.raw, f"#{pair_id}")
