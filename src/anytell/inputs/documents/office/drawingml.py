"""Translation of DrawingML text, which slides, text boxes, chart titles and SmartArt share."""

from collections.abc import Iterator
from copy import replace

from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.html_tokenizer import set_tag_attributes
from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind
from anytell.inputs.documents.markup.xml_tree import Element
from anytell.inputs.documents.office.runs import RunToken, RunTranslator
from anytell.inputs.languages import format_language_tag

_ELEMENT_KINDS = {"pPr": TokenKind.BOUNDARY, "endParaRPr": TokenKind.BOUNDARY, "br": TokenKind.HARD_BREAK}


def translate_drawing(root: Element, context: DocumentContext) -> None:
    """Translate the DrawingML paragraphs and the alt text below `root`."""
    for element in root.iter_descendants():
        if element.local_name == "p":
            _translate_paragraph(element, context)
        else:
            translate_alt_text(element, context)


def translate_alt_text(element: Element, context: DocumentContext) -> None:
    """Translate the description and title of `element`, if it holds the non-visual properties of a drawing."""
    if element.local_name in ("docPr", "cNvPr"):
        for name in ("descr", "title"):
            text = element.attributes.get(name, "")
            if (translation := context.translate_text(text)) != text:
                element.set_attributes({name: translation})


def _translate_paragraph(paragraph: Element, context: DocumentContext) -> None:
    def serialize_properties(properties: Element | None) -> str:
        if properties and "lang" in properties.attributes:
            start_tag = set_tag_attributes(
                properties.start_tag, {"lang": format_language_tag(context.target_language, with_region=True)}
            )
            properties = replace(properties, start_tag=start_tag)
        return properties.raw if properties else ""

    translator = RunTranslator(context, paragraph.name.removesuffix("p"), "", serialize_properties)
    translator.translate_paragraph(paragraph, _tokenize_paragraph(paragraph))


def _tokenize_paragraph(paragraph: Element) -> Iterator[RunToken]:
    for child in paragraph.iter_elements():
        if child.local_name == "r":
            text = "".join(element.text for element in child.iter_elements("t"))
            yield MarkupToken(TokenKind.TEXT, "", text), next(child.iter_elements("rPr"), None)
        else:
            yield MarkupToken(_ELEMENT_KINDS.get(child.local_name, TokenKind.PLACEHOLDER), child.raw), None
