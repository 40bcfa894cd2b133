"""Translation of PowerPoint presentations: slides, notes, tables, charts, SmartArt, comments and alt text."""

import re
from functools import partial

from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.xml_tree import Element
from anytell.inputs.documents.office.archive import Archive
from anytell.inputs.documents.office.charts import translate_chart
from anytell.inputs.documents.office.drawingml import translate_drawing
from anytell.inputs.documents.office.xlsx import WorkbookTranslator

_TEXT_PART = re.compile(r"ppt/(slides/|notesSlides/|comments/|diagrams/(data|drawing)|drawings/)[^/]*\.xml")
_LAYOUT_PART = re.compile(r"ppt/slide(Layouts|Masters)/[^/]+\.xml")
_CHART_PART = re.compile(r"ppt/charts/chart[^/]*\.xml")


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    archive = Archive(data, context, "PPTX")
    if "ppt/presentation.xml" not in archive.part_names:
        raise archive.build_format_error("the archive has no ppt/presentation.xml part")
    for name in archive.part_names:
        if _TEXT_PART.fullmatch(name):
            archive.edit_xml(name, partial(_translate_part, context=context.at(name)))
        elif _LAYOUT_PART.fullmatch(name):
            archive.edit_xml(name, partial(_translate_layout, context=context.at(name)))
    translate_embedded_charts(archive, list(filter(_CHART_PART.fullmatch, archive.part_names)), context)
    return archive.serialize()


def translate_embedded_charts(archive: Archive, chart_names: list[str], context: DocumentContext) -> None:
    """Translate each chart and its embedded workbook, from which Office rebuilds the chart when its data is edited."""
    workbooks: dict[str, WorkbookTranslator] = {}
    for name in chart_names:
        chart_context = context.at(name)
        translate_cell = chart_context.translate_text
        for target in archive.read_relationships(name).values():
            if target.lower().endswith(".xlsx") and target in archive.part_names:
                if target not in workbooks:
                    workbooks[target] = WorkbookTranslator(archive.read_part(target), chart_context, parent=archive)
                    archive.write_part(target, workbooks[target].translate_workbook())
                translate_cell = workbooks[target].get_cell_translation
        archive.edit_xml(name, partial(translate_chart, context=chart_context, translate_cell=translate_cell))


def _translate_part(root: Element, context: DocumentContext) -> None:
    translate_drawing(root, context)
    for comment in root.iter_elements("cm"):
        for text in comment.iter_elements("text"):
            text.set_text(context.translate_text(text.text))


def _translate_layout(root: Element, context: DocumentContext) -> None:
    """Translate the shapes that appear on slides. The prompt of a placeholder appears only in the editor."""
    for shape in root.iter_descendants():
        if shape.local_name in ("sp", "graphicFrame"):
            types = {child.attributes.get("type") for child in shape.iter_descendants() if child.local_name == "ph"}
            if types <= {"ftr"}:
                translate_drawing(shape, context)
