"""Translation of OpenDocument texts, presentations, spreadsheets and drawings, with their charts."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import groupby

from anytell.errors import InputError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.inline import InlineTranslator
from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind, serialize_tokens
from anytell.inputs.documents.markup.xml_tree import Element, TextNode, escape_xml
from anytell.inputs.documents.messages.reserved_values import is_identifier
from anytell.inputs.documents.office.archive import Archive
from anytell.inputs.documents.office.formulas import ReferencedTexts
from anytell.inputs.languages import format_language_tag, get_script

_TEXT_PART = re.compile(r"(?:[^/]+/)*content\.xml|styles\.xml")
_ELEMENT_KINDS = {
    "tab": TokenKind.BOUNDARY,
    "s": TokenKind.BOUNDARY,  # several spaces
    "line-break": TokenKind.HARD_BREAK,
    "note": TokenKind.PLACEHOLDER,
}
_INVISIBLE_ELEMENT = re.compile(r"(bookmark|change|annotation|.*-mark)(-start|-end)?|soft-page-break")
_SKIPPED_ELEMENTS = {"tracked-changes", "scripts", "binary-data", "automatic-styles", "math"}
_CODE_STYLES = {"Preformatted_20_Text", "Source_20_Text", "Teletype"}
_NONVISUAL_PROPERTY = re.compile(r"officeooo:.*|(fo|style):(language|country).*")
_FORMULA_ATTRIBUTES = ("table:formula", "table:condition", "table:expression", "style:condition", "calcext:value")
_WHITESPACE = re.compile(r"[ \t\r\n]+")


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    archive = Archive(data, context, "ODF")
    if b"encryption-data" in archive.read_part("META-INF/manifest.xml"):
        raise InputError(f"{context.file_name} is encrypted; save it without a password")
    translator = _OdfTranslator(context)
    # The charts of a spreadsheet cache its cells, so its own content comes first.
    for name in dict.fromkeys(["content.xml", *filter(_TEXT_PART.fullmatch, archive.part_names)]):
        archive.edit_xml(name, partial(translator.translate_part, name=name))
    if archive.is_modified and "styles.xml" in archive.part_names:
        archive.edit_xml("styles.xml", partial(_set_language, language=context.target_language))
    return archive.serialize()


class _OdfTranslator:
    def __init__(self, context: DocumentContext) -> None:
        self._context = context
        self._referenced_texts = ReferencedTexts()
        self._cell_translations: dict[str, str] = {}
        self._format_keys: dict[str, str] = {}  # by the name of an automatic style of the current part
        self._code_styles: set[str] = set()
        self._formula_cells: list[Element] = []
        self._paragraph_count = 0

    def translate_part(self, root: Element, name: str) -> None:
        self._format_keys, self._code_styles, self._formula_cells = {}, set(_CODE_STYLES), []
        self._paragraph_count = 0
        for styles in root.iter_elements("automatic-styles"):
            for style in styles.iter_elements("style"):
                self._read_style(style)
        if name == "content.xml" and any(any(body.iter_elements("spreadsheet")) for body in root.iter_elements("body")):
            self._scan_references(root)
        self._translate_block(root, self._context if name == "content.xml" else self._context.at(name))
        for cell in self._formula_cells:  # a formula that shows another cell's text has cached it
            if translation := self._cell_translations.get(cell.attributes.get("office:string-value", "")):
                cell.set_attributes({"office:string-value": translation})
                if len(paragraphs := list(cell.iter_elements("p"))) == 1:
                    paragraphs[0].set_text(translation)

    def _read_style(self, style: Element) -> None:
        """Record the visible properties of `style`. LibreOffice splits text into spans that differ only in others."""
        name, parent_name = style.attributes.get("style:name", ""), style.attributes.get("style:parent-style-name", "")
        properties = [
            f"{key}={value}"
            for element in style.iter_descendants()
            for key, value in sorted(element.attributes.items())
            if not _NONVISUAL_PROPERTY.fullmatch(key)
        ]
        self._format_keys[name] = parent_name + " ".join(properties)
        if parent_name in _CODE_STYLES:
            self._code_styles.add(name)

    def _scan_references(self, root: Element) -> None:
        texts, names = self._referenced_texts, []
        for element in root.iter_descendants():
            attributes = element.attributes
            for key in attributes.keys() & _FORMULA_ATTRIBUTES:
                texts.add_formula(attributes[key])
            if element.local_name.startswith(("filter-", "data-pilot-")):
                for key in ("table:value", "table:source-field-name", "table:name"):
                    texts.add_text(attributes.get(key, ""))
            elif "table:name" in attributes:
                names.append(attributes["table:name"])
        for name in names if texts.has_indirect_references else ():  # a cell may hold the name of a sheet or range
            texts.add_text(name)

    def _translate_block(self, element: Element, context: DocumentContext) -> None:
        """Translate the paragraphs in `element`, innermost first."""
        name = element.local_name
        if name == "table":
            self._translate_table(element, context.at(element.attributes.get("table:name", "table")))
        elif element.name in ("svg:title", "svg:desc") and not any(element.iter_elements()):
            element.set_text(context.translate_text(element.text))
        elif name not in _SKIPPED_ELEMENTS and not self._is_master_prompt(element, context):
            if name == "page":
                context = context.at(element.attributes.get("draw:name", "page"))
            for child in element.iter_elements():
                self._translate_block(child, context)
            if name in ("p", "h") and element.attributes.get("text:style-name") not in self._code_styles:
                self._paragraph_count += 1
                self._translate_paragraph(
                    element, context if context.location else context.at(f"paragraph {self._paragraph_count}")
                )

    @staticmethod
    def _is_master_prompt(element: Element, context: DocumentContext) -> bool:
        """Return whether `element` is a placeholder of a master slide, whose text appears only in the editor."""
        is_placeholder = element.attributes.get("presentation:class") in ("title", "subtitle", "outline", "notes")
        return is_placeholder and "styles.xml" in context.location

    def _translate_table(self, table: Element, context: DocumentContext) -> None:
        row_number = 1
        for row in _iter_rows(table):
            if row.local_name != "table-row":
                self._translate_block(row, context)
                continue
            column_index = 0
            for cell in row.iter_elements():
                if cell.children:
                    self._translate_cell(cell, context.at(f"{_format_column(column_index)}{row_number}"))
                column_index += _get_repeat_count(cell, "table:number-columns-repeated")
            row_number += _get_repeat_count(row, "table:number-rows-repeated")

    def _translate_cell(self, cell: Element, context: DocumentContext) -> None:
        attributes, text = cell.attributes, _get_cell_text(cell)
        if "table:formula" in attributes:
            self._formula_cells.append(cell)
        is_prose = (
            attributes.get("office:value-type", "string") == "string"
            and "table:formula" not in attributes
            and not (text in self._referenced_texts or is_identifier(text))
        )
        for child in cell.iter_elements():
            # In a chart's table, <draw:g> holds the address of the source range.
            if (is_prose or child.local_name != "p") and not (child.name == "draw:g" and not child.attributes):
                self._translate_block(child, context)
        if is_prose and (translation := _get_cell_text(cell)) != text:
            self._cell_translations[text] = translation
            if "office:string-value" in attributes:
                cell.set_attributes({"office:string-value": translation})

    def _translate_paragraph(self, paragraph: Element, context: DocumentContext) -> None:
        if not any(paragraph.iter_elements()):
            text = _WHITESPACE.sub(" ", paragraph.text)
            if (translation := context.translate_text(text)) != text:
                paragraph.set_text(translation)
            return
        tokens, main_span = _remove_main_span(_merge_adjacent_spans(self._iter_tokens(paragraph)))
        if (translated_tokens := InlineTranslator(context, escape_xml).translate_tokens(tokens)) != tokens:
            text = "".join(token.text for token in translated_tokens if token.kind is TokenKind.TEXT)
            paragraph.set_content("".join(_serialize_spans(translated_tokens, main_span)), text)

    def _iter_tokens(self, parent: Element) -> Iterator[MarkupToken]:
        for child in parent.children:
            if isinstance(child, TextNode):
                yield MarkupToken(TokenKind.TEXT, child.raw, _WHITESPACE.sub(" ", child.text))
                continue
            name, style = child.local_name, child.attributes.get("text:style-name", "")
            if child.name in ("text:span", "text:a", "text:meta") and child.end_tag and style not in self._code_styles:
                format_key = self._format_keys.get(style, style) if name == "span" else child.start_tag
                if format_key:
                    yield MarkupToken(TokenKind.OPEN, child.start_tag, format_key)
                yield from self._iter_tokens(child)
                if format_key:
                    yield MarkupToken(TokenKind.CLOSE, child.end_tag, format_key)
            elif name == "s" and _get_repeat_count(child, "text:c") == 1:
                yield MarkupToken(TokenKind.TEXT, child.raw, " ")
            else:
                is_floating = child.attributes.get("text:anchor-type", "as-char") != "as-char"
                is_invisible = (
                    is_floating or _INVISIBLE_ELEMENT.fullmatch(name) or (name == "span" and not child.children)
                )
                kind = TokenKind.ANNOTATION if is_invisible else _ELEMENT_KINDS.get(name, TokenKind.PLACEHOLDER)
                yield MarkupToken(kind, child.raw)


def _merge_adjacent_spans(tokens: Iterator[MarkupToken]) -> list[MarkupToken]:
    merged: list[MarkupToken] = []
    for token in tokens:
        if (
            token.kind is TokenKind.OPEN
            and merged
            and (merged[-1].kind, merged[-1].text) == (TokenKind.CLOSE, token.text)
        ):
            merged.pop()
        else:
            merged.append(token)
    return merged


def _iter_with_depth(tokens: list[MarkupToken]) -> Iterator[tuple[MarkupToken, int]]:
    """Yield each token with the number of tag pairs around it."""
    depth = 0
    for token in tokens:
        depth -= token.kind is TokenKind.CLOSE
        yield token, depth
        depth += token.kind is TokenKind.OPEN


def _remove_main_span(tokens: list[MarkupToken]) -> tuple[list[MarkupToken], str]:
    """Remove the outer spans that format most of the text, and return the other tokens and their start tag, if any.

    Impress puts all text in spans, so a word that the translator places between two spans must get that format.
    """
    lengths: Counter[str] = Counter()
    start_tags, key = {"": ""}, ""
    for token, depth in _iter_with_depth(tokens):
        if not depth:
            key = token.text if token.kind is TokenKind.OPEN and token.raw.startswith("<text:span") else ""
            start_tags.setdefault(key, token.raw)
        lengths[key] += len(token.text.strip()) if token.kind is TokenKind.TEXT else 0
    if not (main_key := max(lengths, key=lengths.__getitem__, default="")):
        return tokens, ""
    output_tokens = []
    for token, depth in _iter_with_depth(tokens):
        if not depth and token.kind is TokenKind.TEXT and token.text.strip():  # unformatted text becomes a tag pair
            output_tokens += [MarkupToken(TokenKind.OPEN, ""), token, MarkupToken(TokenKind.CLOSE, "")]
        elif depth or token.kind not in (TokenKind.OPEN, TokenKind.CLOSE) or token.text != main_key:
            output_tokens.append(token)
    return output_tokens, start_tags[main_key]


def _serialize_spans(tokens: list[MarkupToken], main_span: str) -> Iterator[str]:
    """Serialize `tokens`, enclosing those outside any tag pair in `main_span`."""

    def is_enclosed(item: tuple[MarkupToken, int]) -> bool:
        return bool(main_span) and not item[1] and item[0].kind not in (TokenKind.OPEN, TokenKind.CLOSE)

    for has_span, group in groupby(_iter_with_depth(tokens), is_enclosed):
        raw = serialize_tokens(token for token, _ in group)
        yield f"{main_span}{raw}</text:span>" if has_span else raw


def _iter_rows(parent: Element) -> Iterator[Element]:
    """Yield the children of a table, with row groups replaced by their children."""
    for child in parent.iter_elements():
        if child.local_name in ("table-rows", "table-row-group", "table-header-rows"):
            yield from _iter_rows(child)
        else:
            yield child


def _get_repeat_count(element: Element, attribute: str) -> int:
    value = element.attributes.get(attribute, "")
    return int(value) if value.isdecimal() and len(value) < 10 else 1


def _get_cell_text(cell: Element) -> str:
    return "\n".join(paragraph.text for paragraph in cell.iter_elements("p"))


def _format_column(index: int) -> str:
    """Return the letters of the 0-based column `index`: A, B, ..., AA."""
    return (_format_column(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def _set_language(styles: Element, language: str) -> None:
    """Set the proofing language of the styles that have one for the script of `language`."""
    code, _, region = format_language_tag(language, with_region=True).partition("-")
    script = get_script(language)
    if script in ("Latn", "Cyrl", "Grek", "Armn", "Geor"):
        language_key, country_key = "fo:language", "fo:country"
    else:
        group = "asian" if script in ("Hans", "Hant", "Jpan", "Kore") else "complex"
        language_key, country_key = f"style:language-{group}", f"style:country-{group}"
    for element in styles.iter_descendants():
        if element.attributes.get(language_key, "zxx") != "zxx":
            element.set_attributes({language_key: code, country_key: region if region.isalpha() else "none"})
