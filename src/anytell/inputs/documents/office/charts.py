"""Translation of Office Open XML charts: their titles, and their cached series names and categories."""

from collections.abc import Callable

from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.xml_tree import Element
from anytell.inputs.documents.office.drawingml import translate_drawing

_STRING_CONTAINERS = ("strCache", "multiLvlStrCache", "strLit", "strDim", "txData")


def translate_chart(root: Element, context: DocumentContext, translate_cell: Callable[[str], str]) -> None:
    """Translate a chart part. `translate_cell` returns the new text of a cell that the chart has cached."""
    translate_drawing(root, context)
    for element in root.iter_descendants():
        if element.local_name in _STRING_CONTAINERS:
            values = [child for child in element.iter_descendants() if child.local_name in ("v", "pt")]
            is_literal = element.local_name == "strLit"
        else:
            values, is_literal = list(element.iter_elements("v")) if element.local_name == "tx" else [], True
        for value in values:
            if not any(value.iter_elements()):
                value.set_text(context.translate_text(value.text) if is_literal else translate_cell(value.text))
