"""A lossless XML tree: unmodified nodes serialize to their exact source text."""

import html
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.parsers import expat

from anytell.errors import InputError, LimitError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.html_tokenizer import set_tag_attributes

MAX_ELEMENT_COUNT = 1_000_000  # per file, or for all the parsed parts of an archive
ENCODING_DECLARATION = re.compile(rb"""<\?xml[^>]{0,80}encoding\s*=\s*["'](?!(?i:utf-16))([\w.-]+)""")


class TextNode(NamedTuple):
    """All the character data, comments and processing instructions between two tags."""

    raw: str
    text: str = ""  # the unescaped character data


@dataclass(slots=True, eq=False)
class Element:
    name: str  # includes the namespace prefix
    attributes: dict[str, str]
    start_tag: str
    children: list[Element | TextNode] = field(default_factory=list)
    end_tag: str = ""  # empty for <name/>

    @property
    def local_name(self) -> str:
        return self.name.rpartition(":")[2]

    @property
    def raw(self) -> str:
        return self.start_tag + "".join(child.raw for child in self.children) + self.end_tag

    @property
    def text(self) -> str:
        return "".join(child.text for child in self.children)

    def iter_elements(self, *local_names: str) -> Iterator[Element]:
        """Yield the child elements, filtered by `local_names` if any are passed."""
        for child in self.children:
            if isinstance(child, Element) and (not local_names or child.local_name in local_names):
                yield child

    def iter_descendants(self) -> Iterator[Element]:
        """Yield all descendant elements in post-order."""
        for child in self.iter_elements():
            yield from child.iter_descendants()
            yield child

    def set_attributes(self, attributes: dict[str, str]) -> None:
        self.start_tag = set_tag_attributes(self.start_tag, attributes)
        self.attributes |= attributes

    def set_content(self, raw: str, text: str = "") -> None:
        """Replace the children with the serialized XML `raw`, whose unescaped text is `text`."""
        if not self.end_tag:
            self.start_tag, self.end_tag = re.sub(r"\s*/>$", ">", self.start_tag), f"</{self.name}>"
        self.children = [TextNode(raw, text)]

    def set_text(self, text: str) -> None:
        """Replace the children with `text`, unless that is already their text."""
        if text != self.text:
            self.set_content(escape_xml(text), text)


def escape_xml(text: str) -> str:
    return html.escape(text, quote=False)


def count_elements(data: bytes) -> int:
    """Return an upper bound on the number of elements and comments in XML or HTML, without parsing it."""
    return data.count(b"<") - data.count(b"</")


def check_element_count(element_count: int, context: DocumentContext, limit: int = MAX_ELEMENT_COUNT) -> None:
    if element_count > limit:
        raise LimitError(
            f"{context.file_name} has more than the limit of {limit:,} markup elements; split the document"
        )


def parse_xml(text: str, context: DocumentContext) -> Element:
    """Return a nameless element that contains the prolog and the root element. Custom entities are rejected."""
    return _TreeBuilder(text.encode(), context).parse_document()


def edit_xml(data: bytes, context: DocumentContext, edit_root: Callable[[Element], None]) -> bytes:
    """Parse `data`, call `edit_root` on the root element, and serialize the tree."""

    def edit_text(text: str) -> str:
        document = parse_xml(text, context)
        edit_root(next(document.iter_elements()))
        return document.raw

    return context.transform_text(data, edit_text, context.parse_declared_encoding(ENCODING_DECLARATION.match(data)))


class _TreeBuilder:
    """Builds the tree from expat events. The source text of each node extends to the offset of the next event."""

    def __init__(self, data: bytes, context: DocumentContext) -> None:
        self.data = data
        self.context = context
        self.parser = expat.ParserCreate("utf-8")
        self.stack = [Element("", {}, "")]
        self.position = 0  # byte offset of the pending node
        self.pending_tag: tuple[Element, str] | None = None  # the element and the name of its field, or None for text
        self.pending_texts: list[str] = []

    def parse_document(self) -> Element:
        check_element_count(count_elements(self.data), self.context)
        parser = self.parser
        parser.StartElementHandler, parser.EndElementHandler = self._start_element, self._end_element
        parser.CharacterDataHandler = self._append_text
        parser.DefaultHandler = lambda _: self._append_text("")
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._reject_entity
        parser.specified_attributes = True
        try:
            parser.Parse(self.data, True)
        except expat.ExpatError as error:
            raise InputError(f"{self.context.file_name} is not well-formed XML: {error}") from None
        finally:
            del self.parser  # breaks the reference cycle through the handlers, which would retain the tree
        self._flush_node(len(self.data))
        return self.stack[0]

    def _flush_node(self, end: int) -> None:
        raw = self.data[self.position : end].decode()
        if self.pending_tag:
            setattr(*self.pending_tag, raw)
        elif raw:
            self.stack[-1].children.append(TextNode(raw, "".join(self.pending_texts)))
            self.pending_texts.clear()
        self.position, self.pending_tag = end, None

    def _start_element(self, name: str, attributes: dict[str, str]) -> None:
        self._flush_node(self.parser.CurrentByteIndex)
        element = Element(name, attributes, "")
        self.stack[-1].children.append(element)
        self.stack.append(element)
        self.context.check_depth(len(self.stack) - 1)
        self.pending_tag = element, "start_tag"

    def _end_element(self, _: str) -> None:
        self._flush_node(self.parser.CurrentByteIndex)
        self.pending_tag = self.stack.pop(), "end_tag"

    def _append_text(self, text: str) -> None:
        if self.pending_tag:
            self._flush_node(self.parser.CurrentByteIndex)
        self.pending_texts.append(text)

    def _reject_entity(self, name: str, *_: object) -> None:
        raise InputError(
            f"{self.context.file_name} uses the custom XML entity {name!r}, expected only predefined entities; "
            "replace the entity with its text"
        )
