"""XMP sidecars with the IPTC alt text, description and keywords. All other content of a sidecar is preserved."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar
from xml.dom import XMLNS_NAMESPACE, minidom
from xml.parsers.expat import ExpatError

from anytell.apps.output_formats import CaptionRecord
from anytell.errors import InputError

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
}
DEFAULT_LANGUAGE = "x-default"

_RDF = NAMESPACES["rdf"]
_EMPTY_PACKET = f'<x:xmpmeta xmlns:x="adobe:ns:meta/">\n <rdf:RDF xmlns:rdf="{_RDF}">\n </rdf:RDF>\n</x:xmpmeta>'
_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class XmpDocument:
    """An XMP packet whose top-level array properties can be edited. Property names use the prefixes of NAMESPACES."""

    def __init__(self, data: bytes | None) -> None:
        """Parse `data`, or create an empty packet. Raise ValueError if it is not XMP."""
        self.document = minidom.parseString(data if data and data.strip() else _EMPTY_PACKET)
        self.is_modified = False
        if self.document.doctype:
            raise ValueError("XMP does not allow a document type declaration")
        if not (rdf_elements := self.document.getElementsByTagNameNS(_RDF, "RDF")):
            raise ValueError("it has no rdf:RDF element")
        self.root = rdf_elements[0]

    def serialize(self) -> bytes:
        return "".join(f"{node.toxml()}\n" for node in self.document.childNodes).encode()

    def set_localized_text(self, name: str, text_by_language: Mapping[str, str], *, overwrite: bool) -> None:
        """Add each language to the language alternative `name`. Existing text is replaced only with `overwrite`."""
        if not text_by_language:
            return
        array = self._get_or_create_array(name, "Alt")
        items = {
            (item.getAttribute("xml:lang") or DEFAULT_LANGUAGE).lower(): item for item in _iter_children(array, _RDF)
        }
        old_texts = {language: _get_text(item) for language, item in items.items()}
        default_text = old_texts.pop(DEFAULT_LANGUAGE, "")
        is_default_untagged = default_text not in old_texts.values()
        # Viewers prefer a tagged item, which would hide a default text of unknown language.
        if default_text and is_default_untagged and not overwrite:
            return
        new_default_text = next(iter(text_by_language.values())) if is_default_untagged or not default_text else None
        for language, text in text_by_language.items():
            pattern = rf"{re.escape(language.lower())}(-[a-z]{{2}})?"  # "en" matches "en-US"
            stored_language = next((code for code in old_texts if re.fullmatch(pattern, code)), None)
            if stored_language is None:
                self._append_item(array, text).setAttribute("xml:lang", language)
            elif overwrite or not old_texts[stored_language]:
                self._set_text(items[stored_language], text)
                if default_text and old_texts[stored_language] == default_text:
                    new_default_text = text
        if new_default_text is not None:
            if (default_item := items.get(DEFAULT_LANGUAGE)) is None:
                default_item = self._append_item(array, "")
                if default_item is not (first_item := next(_iter_children(array, _RDF))):
                    indentation = default_item.previousSibling
                    assert isinstance(indentation, minidom.Text)
                    array.insertBefore(default_item, first_item)  # the XMP specification requires it to be first
                    array.insertBefore(indentation, first_item)
            default_item.setAttribute("xml:lang", DEFAULT_LANGUAGE)
            self._set_text(default_item, new_default_text)

    def add_keywords(self, keywords: Iterable[str]) -> None:
        """Add the `keywords` that dc:subject does not contain, ignoring case."""
        for keyword in keywords:
            array = self._get_or_create_array("dc:subject", "Bag")
            if all(_get_text(item).casefold() != keyword.casefold() for item in _iter_children(array, _RDF)):
                self._append_item(array, keyword)

    def _get_or_create_array(self, name: str, array_type: str) -> minidom.Element:
        """Return the array of the property `name`. A simple value, which some programs write, becomes its item."""
        prefix, _, local_name = name.partition(":")
        namespace = NAMESPACES[prefix]
        descriptions = list(_iter_children(self.root, _RDF))
        elements = (child for parent in descriptions for child in _iter_children(parent, namespace))
        simple_value = ""
        if element := next((element for element in elements if element.localName == local_name), None):
            if array := next(_iter_children(element, _RDF), None):
                if array.localName not in ("Alt", "Bag", "Seq"):
                    raise ValueError(f"{name} contains rdf:{array.localName}, expected rdf:{array_type}")
                return array
            simple_value = _get_text(element)
            element.childNodes.clear()
        else:
            for description in descriptions:
                if description.hasAttributeNS(namespace, local_name):
                    simple_value = description.getAttributeNS(namespace, local_name)
                    description.removeAttributeNS(namespace, local_name)
            if not descriptions:
                descriptions.append(self._append_element(self.root, "rdf:Description", 2))
                descriptions[0].setAttributeNS(_RDF, "rdf:about", "")
            element = self._append_element(descriptions[0], name, 3)
        array = self._append_element(element, f"rdf:{array_type}", 4)
        if simple_value:
            item = self._append_item(array, simple_value)
            if array_type == "Alt":
                item.setAttribute("xml:lang", DEFAULT_LANGUAGE)
        return array

    def _append_element(self, parent: minidom.Element, name: str, depth: int) -> minidom.Element:
        """Append an element indented by `depth`, declaring its namespace prefix unless an ancestor does."""
        prefix = name.partition(":")[0]
        element = self.document.createElementNS(NAMESPACES[prefix], name)
        ancestor: object = parent
        while isinstance(ancestor, minidom.Element) and not ancestor.hasAttribute(f"xmlns:{prefix}"):
            ancestor = ancestor.parentNode
        if not isinstance(ancestor, minidom.Element) or ancestor.getAttribute(f"xmlns:{prefix}") != NAMESPACES[prefix]:
            element.setAttributeNS(XMLNS_NAMESPACE, f"xmlns:{prefix}", NAMESPACES[prefix])
        if isinstance(parent.lastChild, minidom.Text) and parent.lastChild.data.isspace():
            parent.removeChild(parent.lastChild)
        parent.appendChild(self.document.createTextNode("\n" + " " * depth))
        parent.appendChild(element)
        parent.appendChild(self.document.createTextNode("\n" + " " * (depth - 1)))
        return element

    def _append_item(self, array: minidom.Element, text: str) -> minidom.Element:
        item = self._append_element(array, "rdf:li", 5)
        self._set_text(item, text)
        return item

    def _set_text(self, element: minidom.Element, text: str) -> None:
        if (valid_text := _INVALID_XML_CHARACTER.sub("", text).strip()) != _get_text(element):
            element.childNodes.clear()
            element.appendChild(self.document.createTextNode(valid_text))
            self.is_modified = True


def _iter_children(parent: minidom.Element, namespace: str) -> Iterator[minidom.Element]:
    return (node for node in parent.childNodes if isinstance(node, minidom.Element) and node.namespaceURI == namespace)


def _get_text(element: minidom.Element) -> str:
    return "".join(node.data for node in element.childNodes if isinstance(node, minidom.Text)).strip()


@dataclass(frozen=True)
class XmpSidecarFormat:
    overwrite: bool  # if true, existing text in the same language is replaced; keywords are always only added
    merges: ClassVar[bool] = True

    def get_path(self, file: str) -> Path:
        """Return the existing sidecar of `file` (`boat.jpg.xmp`, else `boat.xmp`), or else `boat.jpg.xmp`."""
        path = Path(file)
        candidates = [path.parent / f"{name}.{suffix}" for name in (path.name, path.stem) for suffix in ("xmp", "XMP")]
        return next(filter(os.path.lexists, candidates), candidates[0])

    def serialize(self, record: CaptionRecord, existing_data: bytes | None) -> bytes:
        short_texts, long_texts, tag_lists = (
            {result.lang: result.text for result in record.results_by_style.get(style, ())}
            for style in ("short", "long", "tags")
        )
        texts_by_property = {
            "Iptc4xmpCore:AltTextAccessibility": short_texts,
            "Iptc4xmpCore:ExtDescrAccessibility": long_texts,
            "dc:description": long_texts or short_texts,
        }
        try:
            document = XmpDocument(existing_data)
            for name, text_by_language in texts_by_property.items():
                document.set_localized_text(name, text_by_language, overwrite=self.overwrite)
            document.add_keywords(tag for tags in tag_lists.values() for tag in tags.split(", "))
            return existing_data if existing_data and not document.is_modified else document.serialize()
        except (ExpatError, ValueError, LookupError, RecursionError) as error:
            reason = "its elements are nested too deeply" if isinstance(error, RecursionError) else error
            raise InputError(f"sidecar {self.get_path(record.file)} is not valid XMP: {reason}") from None
