"""The XML values that Word content controls are bound to, and from which Word restores their text on opening."""

import re
from functools import partial
from typing import NamedTuple

from anytell.inputs.documents.markup.xml_tree import Element, escape_xml
from anytell.inputs.documents.office.archive import Archive
from anytell.inputs.documents.office.docx_properties import get_attribute, get_child

_PART_BY_STORE_ID = {
    "{6C3C8BC8-F283-45AE-878A-BAB7291924A1}": "docProps/core.xml",
    "{6668398D-A668-4E3E-A5EB-62B293D839F1}": "docProps/app.xml",
}
_STORE_PROPERTIES_NAME = re.compile(r"customXml/itemProps\d+\.xml")
_PATH_STEP = re.compile(r"(?P<at>@?)(?:[\w.-]+:)?(?P<name>[\w.-]+)(?:\[(?P<position>\d{1,9})\])?")


class Binding(NamedTuple):
    store_id: str
    xpath: str


def get_binding(control: Element) -> Binding | None:
    """Return the binding of a content control, or None if it has none or displays its placeholder text."""
    properties = get_child(control, "sdtPr")
    if not (binding := get_child(properties, "dataBinding")) or get_child(properties, "showingPlcHdr"):
        return None
    return Binding(get_attribute(binding, "storeItemID").upper(), get_attribute(binding, "xpath"))


class BoundValues:
    def __init__(self) -> None:
        self._values_by_store: dict[str, dict[str, str]] = {}

    def add_value(self, binding: Binding, value: str) -> None:
        self._values_by_store.setdefault(binding.store_id, {})[binding.xpath] = value

    def write_values(self, archive: Archive) -> None:
        """Store the values in the parts of `archive`. As in Word, a binding without a store id applies to any part."""
        if not self._values_by_store:
            return
        part_names = dict(_PART_BY_STORE_ID)
        for name in filter(_STORE_PROPERTIES_NAME.fullmatch, archive.part_names):
            part_names[get_attribute(archive.read_xml(name), "itemID").upper()] = name.replace("itemProps", "item")
        for store_id, name in part_names.items():
            values = self._values_by_store.get("", {}) | self._values_by_store.get(store_id, {})
            if values and name in archive.part_names:
                archive.edit_xml(name, partial(_set_values, values=values))


def _set_values(root: Element, values: dict[str, str]) -> None:
    """Set the node that each XPath selects. Word writes absolute paths of names and positions."""
    document = Element("", {}, "", [root])
    children_cache: dict[Element, dict[str, list[Element]]] = {}

    def find_child(parent: Element, name: str, position: int) -> Element | None:
        if parent not in children_cache:
            children_cache[parent] = {}
            for child in parent.iter_elements():
                children_cache[parent].setdefault(child.local_name, []).append(child)
        return next(iter(children_cache[parent].get(name, [])[position - 1 : position]), None)

    for xpath, value in values.items():
        element: Element | None = document
        for step in map(_PATH_STEP.fullmatch, xpath.strip("/").split("/")):
            if element and step and step["at"]:
                element.set_attributes(
                    {name: value for name in element.attributes if name.rpartition(":")[2] == step["name"]}
                )
            element = (
                find_child(element, step["name"], int(step["position"] or 1))
                if element and step and not step["at"]
                else None
            )
        if element and not any(element.iter_elements()):
            element.set_content(escape_xml(value))
