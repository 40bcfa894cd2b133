"""Translation of Android string resources: <string>, <string-array> and <plurals>."""

import re
from copy import replace

from anytell.errors import InputError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind
from anytell.inputs.documents.markup.xml_tree import Element, TextNode, edit_xml, escape_xml
from anytell.inputs.documents.messages import TOKEN_REFERENCE, MessageSyntax, translate_message
from anytell.inputs.documents.messages.plurals import select_category_sources
from anytell.inputs.documents.messages.reserved_values import is_identifier

# A quoted section, in which whitespace is significant; an escape sequence; or whitespace that collapses.
_SYNTAX = re.compile(r'"((?:[^"\\]++|\\.)*+)"?|\\(?:u[0-9A-Fa-f]{4}|.)|[ \t\r\n]+', re.DOTALL)
_ESCAPE_SEQUENCE = re.compile(r"\\(?:u([0-9A-Fa-f]{4})|(.))", re.DOTALL)
_ESCAPE_TABLE = str.maketrans({"\\": r"\\", "'": r"\'", '"': r"\"", "\n": r"\n", "\t": r"\t"})
_UNWRITABLE_CHARACTER = re.compile(r"^ | \Z|(?<= ) |[\x01-\x1f\ud800-\udfff\ufffe\uffff]")
_MESSAGE_SYNTAX = MessageSyntax(allows_positions=True, accelerator_markers="")
_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    return edit_xml(data, context, lambda root: _translate_resources(root, context))


def _translate_resources(root: Element, context: DocumentContext) -> None:
    if root.name != "resources":
        raise InputError(
            f"{context.file_name} is not an Android resource file: the root element is <{root.name}>, "
            "expected <resources>"
        )
    if not _is_translatable(root):
        return
    if "tools:locale" in root.attributes:
        root.set_attributes({"tools:locale": context.target_language.partition("-")[0]})
    for resource in filter(_is_translatable, root.iter_elements("string", "string-array", "plurals")):
        resource_context = context.at(resource.attributes.get("name", ""))
        if resource.name == "plurals":
            _translate_plurals(resource, resource_context)
            continue
        for element in [resource] if resource.name == "string" else resource.iter_elements("item"):
            _translate_string(element, resource_context)


def _is_translatable(element: Element) -> bool:
    return element.attributes.get("translatable", "").lower() != "false"


def _translate_plurals(plurals: Element, context: DocumentContext) -> None:
    """Give `plurals` one translated <item> for each plural category of the target language."""
    items = {item.attributes.get("quantity", ""): item for item in plurals.iter_elements("item")}
    if not items:
        return
    sources = {quantity: item.text for quantity, item in items.items()}
    quantities_by_text = {text: quantity for quantity, text in sources.items()}
    forms = select_category_sources(sources, context.target_language)
    # The nodes before each item are its indentation and comments.
    leading_nodes: dict[str, list[Element | TextNode]] = {}
    pending_nodes: list[Element | TextNode] = []
    for child in plurals.children:
        if isinstance(child, Element) and child.name == "item":
            leading_nodes[child.attributes.get("quantity", "")], pending_nodes = pending_nodes, []
        else:
            pending_nodes.append(child)
    plurals.children = []
    for quantity in items if items.keys() == forms.keys() else forms:
        is_own_source = sources.get(quantity) == forms[quantity].text
        source_quantity = quantity if is_own_source else quantities_by_text[forms[quantity].text]
        item = replace(items[source_quantity], attributes=dict(items[source_quantity].attributes))
        if not is_own_source:
            item.set_attributes({"quantity": quantity})
        _translate_string(item, context, forms[quantity].sample_count)
        plurals.children += [*leading_nodes.get(quantity, leading_nodes[source_quantity]), item]
    plurals.children += pending_nodes


def _translate_string(element: Element, context: DocumentContext, sample_count: int | None = None) -> None:
    tokens: list[MarkupToken] = []
    source = _encode_children(element, tokens).strip(" \t\r\n")
    text = _unescape(source)
    if source.startswith(("@", "?")) or is_identifier(text):  # a reference to another resource
        return
    translation = translate_message(text, context, _MESSAGE_SYNTAX, external_tokens=tokens, sample_count=sample_count)
    if translation is None or translation == text:
        return
    escaped = re.sub(r"^[@?]", r"\\\g<0>", translation.translate(_ESCAPE_TABLE))
    escaped = _UNWRITABLE_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04X}", escaped)
    if not tokens and "<![CDATA[" in element.raw and "]]>" not in escaped:
        raw = f"<![CDATA[{escaped}]]>"
    else:
        raw = TOKEN_REFERENCE.sub(lambda match: tokens[int(match[1])].raw, escape_xml(escaped))
    content = "".join(child.raw for child in element.children if isinstance(child, TextNode))
    element.set_content(raw + ("" if "<![CDATA[" in content else "".join(_COMMENT.findall(content))))


def _encode_children(element: Element, tokens: list[MarkupToken]) -> str:
    """Return the text of `element` with each tag appended to `tokens` and replaced by a reference."""

    def register_token(kind: TokenKind, raw: str, name: str = "") -> str:
        tokens.append(MarkupToken(kind, raw, name))
        return f"\0{len(tokens) - 1}\0"

    fragments = []
    for child in element.children:
        if isinstance(child, TextNode):
            fragments.append(child.text)
        elif child.local_name == "g" or not child.end_tag:  # <xliff:g> encloses text that is not translated
            fragments.append(register_token(TokenKind.PLACEHOLDER, child.raw))
        else:
            is_block = child.local_name in ("p", "div", "ul", "li")
            fragments += [
                register_token(TokenKind.BOUNDARY if is_block else TokenKind.OPEN, child.start_tag, child.name),
                _encode_children(child, tokens),
                register_token(TokenKind.BOUNDARY if is_block else TokenKind.CLOSE, child.end_tag, child.name),
            ]
    return "".join(fragments)


def _unescape(source: str) -> str:
    """Return the string that the resource compiler derives from `source`."""

    def replace_escape(match: re.Match[str]) -> str:
        return chr(int(match[1], 16) or 0x20) if match[1] else {"n": "\n", "t": "\t"}.get(match[2], match[2])

    def replace_syntax(match: re.Match[str]) -> str:
        if match[0].isspace():
            return " "
        return _ESCAPE_SEQUENCE.sub(replace_escape, match[0] if match[1] is None else match[1])

    return _SYNTAX.sub(replace_syntax, source).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
