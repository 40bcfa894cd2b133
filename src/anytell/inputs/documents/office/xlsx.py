"""Translation of Excel workbooks: text cells, comments, text boxes, charts, and print headers and footers."""

import html
import re
from collections.abc import Iterator
from functools import partial

from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind
from anytell.inputs.documents.markup.xml_tree import Element
from anytell.inputs.documents.messages.reserved_values import is_identifier
from anytell.inputs.documents.office.archive import Archive
from anytell.inputs.documents.office.charts import translate_chart
from anytell.inputs.documents.office.drawingml import translate_drawing
from anytell.inputs.documents.office.formulas import ReferencedTexts
from anytell.inputs.documents.office.runs import RunToken, RunTranslator

MAX_CELL_LENGTH = 32_767
_WORKBOOK_PART = "xl/workbook.xml"
_SHEET_PART = re.compile(r"xl/worksheets/[^/]+\.xml")
_TABLE_PART = re.compile(r"xl/tables/[^/]+\.xml")
_PIVOT_CACHE_PART = re.compile(r"xl/pivotCache/pivotCacheDefinition[^/]*\.xml")
# Sheets are large and usually contain no text of their own, so they are searched rather than parsed.
_FORMULA = re.compile(r"<(?:\w+:)?(?:f|formula[12]?|definedName|\w+Formula)(?:\s[^<>]*+)?>([^<]+)")
_FILTER_VALUE = re.compile(r'<(?:\w+:)?(?:filter|customFilter)\s[^<>]*?\bval="([^"]*)"')
_PIVOT_VALUE = re.compile(r'<(?:\w+:)?(?:cacheField|s)\s[^<>]*?\b(?:name|v)="([^"]*)"')
_SHARED_STRING_CELL = re.compile(r'<(?:\w+:)?c r="(\w+)"[^<>]*?\st="s"[^<>]*+>\s*<(?:\w+:)?v>(\d{1,9})<')
_SHEET_TEXT = re.compile(rb'"inlineStr"|"str"|(?:Header|Footer)>|\s(?:prompt|error)="')
_HEADER_CODE = re.compile(r'(&(?:"[^"]*"|\d+|K[\w+-]{6}|.))')  # a section, font, color or field
_ESCAPED_CHARACTER = re.compile(r"(_x[0-9A-Fa-f]{4}_)")
_VALIDATION_TEXT_LIMITS = {"promptTitle": 32, "errorTitle": 32, "prompt": 255, "error": 255}


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    return WorkbookTranslator(data, context).translate_workbook()


class WorkbookTranslator:
    def __init__(self, data: bytes, context: DocumentContext, parent: Archive | None = None) -> None:
        self._archive, self._context = Archive(data, context, "XLSX", parent), context
        self._referenced_texts = ReferencedTexts()
        self._string_locations: dict[int, tuple[str, str]] = {}  # the first cell that shows each shared string
        self._translations: dict[str, str] = {}  # by the text of a cell
        self._sheet_names = self._read_sheet_names()

    def get_cell_translation(self, text: str) -> str:
        """Return the text that `translate_workbook` gave the cells that held `text`."""
        return self._translations.get(text, text)

    def translate_workbook(self) -> bytes:
        archive = self._archive
        self._scan_references()
        for name in self._list_parts(_TABLE_PART):
            archive.edit_xml(name, partial(self._translate_table, context=self._context.at(name)))
        for name in self._list_parts(re.compile(r"(?i)xl/sharedStrings\.xml")):
            archive.edit_xml(name, self._translate_shared_strings)
        sheet_parts = [name for name in self._list_parts(_SHEET_PART) if _SHEET_TEXT.search(archive.read_part(name))]
        for name in sheet_parts:
            archive.edit_xml(
                name, partial(self._translate_sheet, context=self._context.at(self._sheet_names.get(name, name)))
            )
        formula_parts = [name for name in sheet_parts if b'"str"' in archive.read_part(name)]
        for name in formula_parts:
            archive.edit_xml(name, self._update_formula_results)
        for name in archive.part_names:
            context = self._context.at(name)
            if re.fullmatch(r"xl/drawings/[^/]+\.xml|xl/diagrams/(data|drawing)[^/]*\.xml", name):
                archive.edit_xml(name, partial(translate_drawing, context=context))
            elif re.fullmatch(r"xl/charts/chart[^/]*\.xml", name):
                archive.edit_xml(
                    name, partial(translate_chart, context=context, translate_cell=self.get_cell_translation)
                )
            elif re.fullmatch(r"xl/(comments/|threadedComments/threaded)?[Cc]omment[^/]*\.xml", name):
                archive.edit_xml(name, partial(_translate_comments, context=context))
        if formula_parts and archive.is_modified:
            archive.edit_xml(_WORKBOOK_PART, _request_recalculation)
        return archive.serialize()

    def _list_parts(self, pattern: re.Pattern[str]) -> list[str]:
        return list(filter(pattern.fullmatch, self._archive.part_names))

    def _read_sheet_names(self) -> dict[str, str]:
        """Return the name of each sheet by its part name."""
        sheets = [
            child for child in self._archive.read_xml(_WORKBOOK_PART).iter_descendants() if child.local_name == "sheet"
        ]
        targets = self._archive.read_relationships(_WORKBOOK_PART)
        return {
            targets.get(value, ""): sheet.attributes.get("name", "")
            for sheet in sheets
            for key, value in sheet.attributes.items()
            if key.endswith(":id")
        }

    def _scan_references(self) -> None:
        """Collect the texts that formulas, filters and pivot tables name, and the location of each shared string."""
        archive, texts = self._archive, self._referenced_texts
        for name in (_WORKBOOK_PART, *self._list_parts(_SHEET_PART), *self._list_parts(_TABLE_PART)):
            xml = archive.read_part(name).decode(errors="replace")
            for formula in set(_FORMULA.findall(xml)):
                texts.add_formula(html.unescape(formula))
            for value in _FILTER_VALUE.findall(xml):
                texts.add_text(html.unescape(value))
            for cell, index in _SHARED_STRING_CELL.findall(xml):
                self._string_locations.setdefault(int(index), (self._sheet_names.get(name, name), cell))
        for name in self._list_parts(_PIVOT_CACHE_PART):
            for value in _PIVOT_VALUE.findall(archive.read_part(name).decode(errors="replace")):
                texts.add_text(html.unescape(value))
        if texts.has_indirect_references:  # a cell may hold the name of a sheet or range
            for element in archive.read_xml(_WORKBOOK_PART).iter_descendants():
                texts.add_text(element.attributes.get("name", ""))

    def _translate_cell_text(self, text: str, context: DocumentContext) -> str:
        if text in self._referenced_texts or is_identifier(text):
            return text
        translation = _translate_escaped_text(text, context)
        self._translations[text] = translation if len(translation) <= MAX_CELL_LENGTH else text
        return self._translations[text]

    def _translate_table(self, root: Element, context: DocumentContext) -> None:
        """Translate the column names of a table, which must equal its header cells and be unique."""
        columns = [element for element in root.iter_descendants() if element.local_name == "tableColumn"]
        names = [column.attributes.get("name", "") for column in columns]
        used_names = {name.casefold() for name in names}
        for column, name in zip(columns, names, strict=True):
            translation = self._translate_cell_text(name, context)
            if translation.casefold() in used_names - {name.casefold()} or "_x0" in name:
                self._referenced_texts.add_text(name.replace("_x000a_", "\n"))
                self._translations.pop(name, None)
            elif translation != name:
                used_names.add(translation.casefold())
                column.set_attributes({"name": translation})
            if (label := column.attributes.get("totalsRowLabel", "")) != self._translate_cell_text(label, context):
                column.set_attributes({"totalsRowLabel": self._translations[label]})

    def _translate_shared_strings(self, root: Element) -> None:
        for index, string in enumerate(root.iter_elements("si")):
            self._translate_string(string, self._context.at(*self._string_locations.get(index, ("shared strings",))))

    def _translate_string(self, string: Element, context: DocumentContext) -> None:
        text = _get_string_text(string)
        if not any(string.iter_elements("r")) or text in self._translations:
            _set_string_text(string, self._translate_cell_text(text, context))
        elif text not in self._referenced_texts and (translation := _translate_runs(string, context)):
            self._translations.setdefault(text, translation)

    def _translate_sheet(self, root: Element, context: DocumentContext) -> None:
        for element in root.iter_descendants():
            name = element.local_name
            if name == "c":
                for string in element.iter_elements("is"):
                    self._translate_string(string, context.at(element.attributes.get("r", "")))
            elif name.endswith(("Header", "Footer")) and name != "headerFooter":
                fragments = _HEADER_CODE.split(element.text)
                fragments[::2] = [context.at(name).translate_text(text).replace("&", "&&") for text in fragments[::2]]
                if len(text := "".join(fragments)) <= 255:
                    element.set_text(text)
            elif name == "dataValidation":
                for key, max_length in _VALIDATION_TEXT_LIMITS.items():
                    text = element.attributes.get(key, "")
                    translation = _translate_escaped_text(text, context.at(name))
                    if translation != text and len(translation) <= max_length:
                        element.set_attributes({key: translation})

    def _update_formula_results(self, root: Element) -> None:
        """Update the cached result of a formula that shows another cell's text, for readers that do not recalculate."""
        for cell in root.iter_descendants():
            if cell.local_name == "c" and cell.attributes.get("t") == "str":
                for value in cell.iter_elements("v"):
                    has_formula = any(cell.iter_elements("f"))  # SheetJS stores plain text this way
                    context = self._context.at(cell.attributes.get("r", ""))
                    text = value.text
                    value.set_text(
                        self.get_cell_translation(text) if has_formula else self._translate_cell_text(text, context)
                    )


def _translate_escaped_text(text: str, context: DocumentContext) -> str:
    fragments = _ESCAPED_CHARACTER.split(text)
    fragments[::2] = map(context.translate_text, fragments[::2])
    return "".join(fragments)


def _get_string_text(string: Element) -> str:
    """Return the text of an <si>, <is> or comment <text> element, without phonetic runs."""
    return "".join(text.text for parent in (string, *string.iter_elements("r")) for text in parent.iter_elements("t"))


def _set_string_text(string: Element, text: str) -> None:
    """Replace the content of `string` by unformatted `text`, unless it already has that text."""
    if text != _get_string_text(string):
        name = string.name.removesuffix(string.local_name) + "t"
        string.children = [element := Element(name, {}, f'<{name} xml:space="preserve"/>')]
        element.set_text(text)


def _translate_runs(string: Element, context: DocumentContext, authors: frozenset[str] = frozenset()) -> str | None:
    """Translate formatted text, and return its new text if it changed. A run `Author:` of `authors` is preserved."""

    def iter_tokens() -> Iterator[RunToken]:
        for run in (string, *string.iter_elements("r")):
            text = "".join(element.text for element in run.iter_elements("t"))
            if run is not string and (text.strip().removesuffix(":") in authors or _ESCAPED_CHARACTER.fullmatch(text)):
                yield MarkupToken(TokenKind.BOUNDARY, run.raw), None
            elif text:
                yield MarkupToken(TokenKind.TEXT, "", text.replace("_x000D_", "")), next(run.iter_elements("rPr"), None)

    if RunTranslator(context, string.name.removesuffix(string.local_name)).translate_paragraph(string, iter_tokens()):
        return html.unescape(re.sub(r"<[^<>]*+>", "", string.raw))
    return None


def _translate_comments(root: Element, context: DocumentContext) -> None:
    authors = frozenset(element.text for element in root.iter_descendants() if element.local_name == "author")
    for comment in root.iter_descendants():
        for string in comment.iter_elements("text"):
            comment_context = context.at(comment.attributes.get("ref", ""))
            if any(string.iter_elements("r")):
                _translate_runs(string, comment_context, authors)
            elif any(string.iter_elements("t")):
                _set_string_text(string, _translate_escaped_text(_get_string_text(string), comment_context))
            elif not any(comment.iter_elements("mentions")):  # a mention is a range of offsets into the text
                string.set_text(comment_context.translate_text(string.text))


def _request_recalculation(workbook: Element) -> None:
    for properties in workbook.iter_elements("calcPr"):
        properties.set_attributes({"fullCalcOnLoad": "1"})
