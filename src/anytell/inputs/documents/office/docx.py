"""Translation of Word documents: body, tables, text boxes, headers, footers, notes, comments, SmartArt and alt text."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from copy import replace
from dataclasses import dataclass
from functools import partial

from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind
from anytell.inputs.documents.markup.xml_tree import Element, TextNode, parse_xml
from anytell.inputs.documents.office.archive import Archive
from anytell.inputs.documents.office.docx_bindings import BoundValues, get_binding
from anytell.inputs.documents.office.docx_properties import (
    LanguageProperties,
    find_code_styles,
    get_child,
    get_style_id,
)
from anytell.inputs.documents.office.drawingml import translate_alt_text, translate_drawing
from anytell.inputs.documents.office.pptx import translate_embedded_charts
from anytell.inputs.documents.office.runs import RunToken, RunTranslator

_TEXT_PART_NAME = re.compile(r"word/(document|header|footer|footnotes|endnotes|comments)\d*\.xml")
_DRAWING_PART_NAME = re.compile(r"word/diagrams/(data|drawing)\d*\.xml")  # SmartArt
_CHART_PART_NAME = re.compile(r"word/charts/chart[^/]*\.xml")
_STYLES_PART_NAME = "word/styles.xml"
_RUN_CONTAINERS = {
    "hyperlink",
    "ins",
    "moveTo",
    "smartTag",
    "fldSimple",
    "sdt",
    "sdtContent",
    "customXml",
    "dir",
    "bdo",
}
_ELEMENT_KINDS = {
    **dict.fromkeys(("pPr", "tab", "ptab", "footnoteRef", "endnoteRef"), TokenKind.BOUNDARY),
    **dict.fromkeys(("br", "cr"), TokenKind.HARD_BREAK),
    **dict.fromkeys(("sym", "oMath", "object", "footnoteReference", "endnoteReference"), TokenKind.PLACEHOLDER),
}
# Fields whose result is text of the document. Word computes every other result, and restores it on update.
_PROSE_FIELD = re.compile(r"\s*(?:HYPERLINK|TOC|INDEX|FORMTEXT)\b", re.IGNORECASE)
_FIELD_NAME = "field"
# Content controls whose text is one of a fixed set of values.
_VALUE_CONTROLS = ("date", "dropDownList", "checkbox", "citation")


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    archive = Archive(data, context, "DOCX")
    if not any(re.fullmatch(r"word/document\d*\.xml", name) for name in archive.part_names):
        raise archive.build_format_error("the archive has no word/document.xml part")
    has_styles = _STYLES_PART_NAME in archive.part_names
    code_styles = find_code_styles(archive.read_xml(_STYLES_PART_NAME) if has_styles else None)
    bound_values = BoundValues()
    for name in archive.part_names:
        if _TEXT_PART_NAME.fullmatch(name):
            archive.edit_xml(name, _PartTranslator(context.at(name), code_styles, bound_values).translate_part)
        elif _DRAWING_PART_NAME.fullmatch(name):
            archive.edit_xml(name, partial(translate_drawing, context=context.at(name)))
    translate_embedded_charts(archive, list(filter(_CHART_PART_NAME.fullmatch, archive.part_names)), context)
    bound_values.write_values(archive)
    if has_styles and archive.is_modified:
        archive.edit_xml(_STYLES_PART_NAME, LanguageProperties(context.target_language).update_styles)
    return archive.serialize()


@dataclass
class _Field:
    """An open complex field: a begin character, instruction runs, a separator and result runs."""

    instruction: str = ""
    in_result: bool = False

    @property
    def has_prose(self) -> bool:
        return self.in_result and bool(_PROSE_FIELD.match(self.instruction))


class _PartTranslator:
    def __init__(self, context: DocumentContext, code_styles: set[str], bound_values: BoundValues) -> None:
        self.context = context
        self.code_styles = code_styles
        self.bound_values = bound_values
        self.language = LanguageProperties(context.target_language)
        self.prefix = "w:"  # the namespace prefix of WordprocessingML in this part
        self.open_fields: list[_Field] = []  # a field may span paragraphs

    def translate_part(self, root: Element) -> None:
        self.prefix = root.name.removesuffix(root.local_name)
        self._translate_descendants(root)

    def _translate_descendants(self, element: Element) -> None:
        """Translate the paragraphs below `element`, those of a text box before the paragraph that anchors it."""
        for child in element.iter_elements():
            if child.name == f"{self.prefix}sdt":
                self._translate_control(child)
                continue
            self._translate_descendants(child)
            if child.name == f"{self.prefix}p":
                self._translate_paragraph(child)
            else:
                translate_alt_text(child, self.context)

    def _translate_control(self, control: Element) -> None:
        """Translate a content control. Word displays the value that a control is bound to, so that is updated too."""
        if _is_value_control(control) or not (content := get_child(control, "sdtContent")):
            return
        binding = get_binding(control)
        source_text = _get_text(content) if binding else ""
        self._translate_descendants(content)
        if binding:
            if get_child(content, "r"):
                self._translate_runs(content)
            # Translated runs are stored as serialized XML.
            if (translation := _get_text(parse_xml(content.raw, self.context))) != source_text:
                self.bound_values.add_value(binding, translation)

    def _translate_paragraph(self, paragraph: Element) -> None:
        if get_style_id(get_child(paragraph, "pPr")) in self.code_styles:
            deque(self._tokenize_elements(paragraph.iter_elements()), maxlen=0)  # updates `open_fields`
        else:
            self._translate_runs(paragraph)

    def _translate_runs(self, parent: Element) -> None:
        translator = RunTranslator(
            self.context, self.prefix, serialize_properties=partial(self.language.serialize_run, prefix=self.prefix)
        )
        properties = get_child(parent, "pPr")
        children = (child for child in parent.iter_elements() if child is not properties)
        run_tokens = _merge_field_tokens(self._tokenize_elements(children))
        if translator.translate_paragraph(parent, run_tokens) and parent.local_name == "p":
            parent.children.insert(0, TextNode(self.language.serialize_paragraph(properties, self.prefix)))

    def _tokenize_elements(self, elements: Iterator[Element]) -> Iterator[RunToken]:
        for element in elements:
            name = element.local_name
            if element.name == f"{self.prefix}r":
                yield from self._tokenize_run(element)
            elif name in _RUN_CONTAINERS and self._is_verbatim_container(element):
                yield _build_placeholder(element.raw, _get_text(element)), None
            elif name in _RUN_CONTAINERS and element.end_tag:
                properties = "".join(node.raw for node in element.iter_elements() if node.local_name.endswith("Pr"))
                yield MarkupToken(TokenKind.OPEN, element.start_tag + properties, element.name), None
                yield from self._tokenize_elements(element.iter_elements())
                yield MarkupToken(TokenKind.CLOSE, element.end_tag, element.name), None
            elif not name.endswith("Pr"):
                yield MarkupToken(_ELEMENT_KINDS.get(name, TokenKind.ANNOTATION), element.raw), None

    def _is_verbatim_container(self, element: Element) -> bool:
        if element.local_name == "fldSimple":
            return not _PROSE_FIELD.match(element.attributes.get(f"{self.prefix}instr", ""))
        return element.local_name == "sdt" and (_is_value_control(element) or get_binding(element) is not None)

    def _tokenize_run(self, run: Element) -> Iterator[RunToken]:
        properties = get_child(run, "rPr")
        is_code = get_style_id(properties) in self.code_styles
        for child in run.iter_elements():
            name = child.local_name
            is_computed = not all(field.has_prose for field in self.open_fields)
            if name in ("t", "noBreakHyphen") and not is_code and not is_computed:
                yield MarkupToken(TokenKind.TEXT, "", child.text if name == "t" else "\u2011"), properties
            elif child is not properties:
                raw = run.start_tag + (properties.raw if properties else "") + child.raw + run.end_tag
                if name in ("instrText", "fldChar"):
                    yield self._convert_field_syntax(child, raw), None
                elif is_code or is_computed or any(child.iter_elements("inline")):
                    yield _build_placeholder(raw, child.text if is_computed else ""), None
                elif name == "softHyphen":
                    yield MarkupToken(TokenKind.SOURCE_ONLY, raw), None
                else:
                    yield MarkupToken(_ELEMENT_KINDS.get(name, TokenKind.ANNOTATION), raw), None

    def _convert_field_syntax(self, element: Element, raw: str) -> MarkupToken:
        """Convert a field character or instruction, and update `open_fields`. See `_merge_field_tokens`."""
        character_type = element.attributes.get(f"{self.prefix}fldCharType")
        if character_type == "begin":
            self.open_fields.append(_Field())
            self.context.check_depth(len(self.open_fields))
            return MarkupToken(TokenKind.OPEN, raw, _FIELD_NAME)
        if character_type == "end":
            del self.open_fields[-1:]
            return MarkupToken(TokenKind.CLOSE, raw, _FIELD_NAME)
        if self.open_fields:
            field = self.open_fields[-1]
            field.instruction = (field.instruction + element.text)[:100]
            field.in_result |= character_type == "separate"
        return MarkupToken(TokenKind.BOUNDARY, raw, _FIELD_NAME)


def _merge_field_tokens(run_tokens: Iterable[RunToken]) -> Iterator[RunToken]:
    """Merge the instruction and the separator of each field into the token that precedes them, usually its OPEN."""
    previous_token: MarkupToken | None = None
    raw_fragments: list[str] = []
    terminated_tokens: list[tuple[MarkupToken | None, Element | None]] = [*run_tokens, (None, None)]
    for token, properties in terminated_tokens:
        if token and previous_token and (token.kind, token.text) == (TokenKind.BOUNDARY, _FIELD_NAME):
            raw_fragments.append(token.raw)
            continue
        if previous_token:
            yield replace(previous_token, raw="".join(raw_fragments)), None
        previous_token, raw_fragments = None, []
        if token and token.kind is TokenKind.TEXT:
            yield token, properties
        elif token:
            previous_token, raw_fragments = token, [token.raw]


def _build_placeholder(raw: str, text: str) -> MarkupToken:
    """Return a placeholder for a computed value. A number, such as that of a page, is shown to the translator."""
    return MarkupToken(TokenKind.PLACEHOLDER, raw, sample=text if re.fullmatch("[0-9]{1,9}", text) else "")


def _is_value_control(control: Element) -> bool:
    properties = get_child(control, "sdtPr")
    return properties is not None and any(properties.iter_elements(*_VALUE_CONTROLS))


def _get_text(element: Element) -> str:
    """Return the visible text below `element`, with a line feed for each break and between paragraphs."""
    line_ends = {"br": "\n", "p": "\n"}
    texts = (
        node.text if node.local_name == "t" else line_ends.get(node.local_name, "")
        for node in element.iter_descendants()
    )
    return "".join(texts).removesuffix("\n")
