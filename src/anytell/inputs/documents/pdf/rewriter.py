"""Removal of the translated glyphs from a PDF's content streams, and addition of the translations."""

import io
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pypdf import PdfReader, PdfWriter
from pypdf.errors import DependencyError
from pypdf.generic import (
    ArrayObject,
    ByteStringObject,
    ContentStream,
    DictionaryObject,
    FloatObject,
    IndirectObject,
    NameObject,
    StreamObject,
    TextStringObject,
)

from anytell.errors import AnytellError, InputError, LimitError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.inline import InlineTranslator
from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind
from anytell.inputs.documents.pdf.fonts import Font, FontSelector
from anytell.inputs.documents.pdf.glyphs import Glyph, Page, Style, read_pages
from anytell.inputs.documents.pdf.paragraphs import Span, extract_spans, find_paragraphs
from anytell.inputs.documents.pdf.typesetting import PlacedLine, typeset_paragraph
from anytell.inputs.languages import format_language_tag, get_text_direction

MAX_DECODED_BYTES = 512 << 20  # of all streams other than images
_TEXT_SHOWING_OPERATORS = (b"Tj", b"TJ", b"'", b'"')

type _Edits = dict[int, list[Glyph | float]]  # by the index of a text-showing operation


def rewrite_pdf(data: bytes, context: DocumentContext) -> bytes:
    with _report_invalid_pdf(context):
        reader = _open_pdf(data, context)
        pages = list(read_pages(data, context))
    if not (paragraphs := find_paragraphs(pages)):
        raise InputError(
            f"{context.file_name} has no visible text layer with Unicode text; if it is a scan, extract its text "
            "with OCR and translate that"
        )
    fonts = FontSelector(context.target_language, context.file_name)
    is_right_to_left = get_text_direction(context.target_language) == "rtl"
    lines_by_page: dict[int, list[PlacedLine]] = defaultdict(list)
    for blocks in paragraphs:
        if spans := _translate_spans(extract_spans(blocks), context.at(f"page {blocks[0].page_index + 1}")):
            for line in typeset_paragraph(spans, blocks, fonts, is_right_to_left=is_right_to_left):
                lines_by_page[line.page_index].append(line)
            for glyph in (glyph for block in blocks for line in block.lines for glyph in line.glyphs):
                glyph.is_removed = True
    with _report_invalid_pdf(context):
        _translate_bookmarks(reader.root_object, context)
        return _write_pdf(reader, pages, lines_by_page, context) if lines_by_page else data


@contextmanager
def _report_invalid_pdf(context: DocumentContext) -> Iterator[None]:
    try:
        yield
    except AnytellError, MemoryError:
        raise
    except Exception as error:  # both parsers raise many built-in types for a malformed file
        raise InputError(f"{context.file_name} is not a valid PDF file: {str(error)[:200] or repr(error)}") from None


def _open_pdf(data: bytes, context: DocumentContext) -> PdfReader:
    """Open the file and check the size of its streams, since pdfminer decodes them without a limit."""
    try:
        is_encrypted = (reader := PdfReader(io.BytesIO(data))).is_encrypted
    except DependencyError:  # pypdf tries the empty password, which needs a library for AES
        is_encrypted = True
    if is_encrypted:
        raise InputError(f"{context.file_name} is encrypted; save a copy without a password or restrictions")
    decoded_byte_count = 0
    for generation, offsets in list(reader.xref.items()):
        for number in list(offsets):
            stream = reader.get_object(IndirectObject(number, generation, reader))
            if isinstance(stream, StreamObject) and stream.get("/Subtype") != "/Image":
                decoded_byte_count += len(stream.get_data())
                if decoded_byte_count > MAX_DECODED_BYTES:
                    raise LimitError(f"{context.file_name} decompresses to more than {MAX_DECODED_BYTES >> 20} MiB")
    return reader


def _translate_spans(spans: list[Span], context: DocumentContext) -> list[Span] | None:
    """Return the translation of `spans`, in which each style follows its words, or None if the text is unchanged."""
    lengths: dict[Style, int] = defaultdict(int)
    for text, style in spans:
        lengths[style] += len(text)
    styles = sorted(lengths, key=lengths.__getitem__, reverse=True)
    tokens = []
    for text, style in spans:
        name, text_token = str(styles.index(style)), MarkupToken(TokenKind.TEXT, text, text)
        if style == styles[0] or not text.strip():
            tokens.append(text_token)
        else:
            is_verbatim = style.family in ("math", "mono")
            content = MarkupToken(TokenKind.PLACEHOLDER, text) if is_verbatim else text_token
            tokens += [MarkupToken(TokenKind.OPEN, "", name), content, MarkupToken(TokenKind.CLOSE, "", name)]
    if (translated_tokens := InlineTranslator(context).translate_tokens(tokens)) == tokens:
        return None
    translated_spans, style = [], styles[0]
    for token in translated_tokens:
        if token.kind in (TokenKind.OPEN, TokenKind.CLOSE):
            style = styles[int(token.text) if token.kind is TokenKind.OPEN else 0]
        else:
            translated_spans.append((token.raw, style))
    return translated_spans


def _translate_bookmarks(catalog: DictionaryObject, context: DocumentContext) -> None:
    pending, visited = [catalog.get("/Outlines")], set()
    while pending:
        item = (reference := pending.pop()) and reference.get_object()
        if isinstance(item, DictionaryObject) and id(item) not in visited:
            visited.add(id(item))
            if "/Title" in item and isinstance(title := item["/Title"], str):
                item[NameObject("/Title")] = TextStringObject(context.at("bookmarks").translate_text(str(title)))
            pending += [item.get("/Next"), item.get("/First")]


def _write_pdf(
    reader: PdfReader, pages: list[Page], lines_by_page: dict[int, list[PlacedLine]], context: DocumentContext
) -> bytes:
    writer = PdfWriter(clone_from=reader)
    writer.pdf_header = max(reader.pdf_header, "%PDF-1.6")  # the first version with OpenType fonts
    writer.root_object[NameObject("/Lang")] = TextStringObject(format_language_tag(context.target_language))
    fonts: dict[str, Font] = {
        font.name: font for lines in lines_by_page.values() for line in lines for font in line.fonts
    }
    font_references = {name: writer._add_object(font.build_dictionary(writer)) for name, font in fonts.items()}
    form_edits: dict[int, tuple[Any, _Edits]] = {}  # several pages may draw the same form
    for page_index, (page, output_page) in enumerate(zip(pages, writer.pages, strict=True)):
        page_edits: _Edits = {}
        for form_path, index, items in page.operations:
            if any(isinstance(item, Glyph) and item.is_removed for item in items):
                form = _find_form(output_page, form_path)
                (form_edits.setdefault(id(form), (form, {}))[1] if form_path else page_edits)[index] = items
        lines = lines_by_page.get(page_index, [])
        if not lines and not page_edits:
            continue
        content = ContentStream(output_page.get_contents(), writer, "bytes")
        operators = [operator for _, operator in content.operations]
        restore = "Q " * (1 + max(operators.count(b"q") - operators.count(b"Q"), 0))
        a, b, c, d, e, f = page.matrix  # a rotation and a translation
        inverse = f"{a} {c} {b} {d} {-(a * e + b * f):.3f} {-(c * e + d * f):.3f} cm"
        overlay = "\n".join([f"\n{restore}q {inverse}", *(line.operations for line in lines), "Q\n"])
        content.set_data(b"q\n" + _remove_glyphs(content, page_edits) + overlay.encode())
        output_page[NameObject("/Contents")] = writer._add_object(content.flate_encode())
        resources = output_page.setdefault(NameObject("/Resources"), DictionaryObject()).get_object()
        page_fonts = resources.setdefault(NameObject("/Font"), DictionaryObject()).get_object()
        page_fonts.update(
            {NameObject(f"/Anytell{font.name}"): font_references[font.name] for line in lines for font in line.fonts}
        )
    for form, edits in form_edits.values():
        form_data = _remove_glyphs(ContentStream(form, writer, "bytes"), edits)
        form.pop("/DecodeParms", None)
        form[NameObject("/Filter")] = NameObject("/FlateDecode")
        StreamObject.set_data(form, zlib.compress(form_data))
    writer.compress_identical_objects()  # also drops the replaced content streams
    output = io.BytesIO()
    writer.write(output)
    return output.getvalue()


def _find_form(page: Any, form_path: tuple[str, ...]) -> Any:
    form, resources = page, None
    for name in form_path:
        resources = form["/Resources"] if "/Resources" in form else resources
        form = resources["/XObject"][f"/{name}"]  # type: ignore[index]
    return form


def _remove_glyphs(content: ContentStream, edits: _Edits) -> bytes:
    """Return `content` with each removed glyph replaced by its advance, so that other glyphs retain their position."""
    operations, index = [], 0
    for operands, operator in content.operations:
        if operator in _TEXT_SHOWING_OPERATORS and (index := index + 1) - 1 in edits:
            if operator == b'"':
                operations += [(operands[:1], b"Tw"), (operands[1:2], b"Tc")]
            if operator in (b"'", b'"'):
                operations.append(([], b"T*"))
            array = ArrayObject()
            for item in edits[index - 1]:
                if isinstance(item, Glyph) and not item.is_removed:
                    array.append(ByteStringObject(item.code))
                else:
                    adjustment = item.adjustment if isinstance(item, Glyph) else item
                    array.append(
                        FloatObject(adjustment + (array.pop() if array and isinstance(array[-1], float) else 0))
                    )
            operands, operator = [array], b"TJ"
        operations.append((operands, operator))
    content.operations = operations
    return content.get_data()
