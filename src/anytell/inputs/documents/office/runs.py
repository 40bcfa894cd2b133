"""Translation of Office Open XML paragraphs, whose text is a flat sequence of runs with formatting properties."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.inline import InlineTranslator
from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind
from anytell.inputs.documents.markup.xml_tree import Element, TextNode, escape_xml

# Names of child elements (WordprocessingML) and attributes (DrawingML) of <rPr> that do not affect rendering.
_NONVISUAL_PROPERTIES = {"lang", "noProof", "altLang", "dirty", "err", "smtClean", "smtId"}
_FORMAT_PREFIX = "format "  # name prefix of a tag pair whose OPEN token stores run properties

# A token and, for TEXT, the <rPr> element of its run. TEXT tokens need no `raw`, because their runs are rebuilt.
type RunToken = tuple[MarkupToken, Element | None]


@dataclass(frozen=True)
class RunTranslator:
    context: DocumentContext
    namespace_prefix: str  # of the <r> and <t> elements: "w:", "a:" or ""
    text_attributes: str = ' xml:space="preserve"'  # of <t>; DrawingML allows none
    # Serializes the <rPr> of a translated run, for example with the target language.
    serialize_properties: Callable[[Element | None], str] = lambda properties: properties.raw if properties else ""

    def translate_paragraph(self, paragraph: Element, run_tokens: Iterable[RunToken]) -> bool:
        """Replace the children of `paragraph` with the translation of `run_tokens`, and return whether they changed.

        Runs with equal formatting are merged, and formatting moves with its words.
        """
        tokens, properties_by_key, default_key = _insert_format_tags(list(run_tokens))
        translated_tokens = InlineTranslator(self.context).translate_tokens(tokens)
        if translated_tokens == tokens:
            return False
        raw_by_key = {key: self.serialize_properties(properties) for key, properties in properties_by_key.items()}
        paragraph.children = [TextNode("".join(self._serialize_runs(translated_tokens, raw_by_key, default_key)))]
        return True

    def _serialize_runs(self, tokens: list[MarkupToken], raw_by_key: dict[str, str], default_key: str) -> Iterator[str]:
        run_name, text_name = f"{self.namespace_prefix}r", f"{self.namespace_prefix}t"
        key_stack = [default_key]
        for token in tokens:
            if token.kind is TokenKind.TEXT:
                text_element = f"<{text_name}{self.text_attributes}>{escape_xml(token.text)}</{text_name}>"
                yield f"<{run_name}>{raw_by_key[key_stack[-1]]}{text_element}</{run_name}>"
            elif not token.text.startswith(_FORMAT_PREFIX):
                yield token.raw
            elif token.kind is TokenKind.OPEN:
                key_stack.append(token.text.removeprefix(_FORMAT_PREFIX))
            else:
                key_stack.pop()


def _insert_format_tags(run_tokens: list[RunToken]) -> tuple[list[MarkupToken], dict[str, Element | None], str]:
    """Enclose each span that differs from the paragraph's most frequent format in a tag pair.

    Returns the tokens, the run properties of each format key, and the key of the most frequent format.
    """
    character_counts: Counter[str] = Counter()
    properties_by_key: dict[str, Element | None] = {}
    format_keys = [_get_format_key(properties) for _, properties in run_tokens]
    for (token, properties), format_key in zip(run_tokens, format_keys, strict=True):
        if token.kind is TokenKind.TEXT:
            character_counts[format_key] += len(token.text)
            properties_by_key.setdefault(format_key, properties)
    default_key = current_key = max(character_counts, key=character_counts.__getitem__, default="")
    tokens: list[MarkupToken] = []
    terminated_tokens = [*(token for token, _ in run_tokens), MarkupToken(TokenKind.BOUNDARY, "")]
    for token, run_key in zip(terminated_tokens, [*format_keys, ""], strict=True):
        format_key = run_key if token.kind is TokenKind.TEXT else default_key
        if format_key != current_key and token.kind is not TokenKind.ANNOTATION and not token.text.isspace():
            if current_key != default_key:
                tokens.append(MarkupToken(TokenKind.CLOSE, "", _FORMAT_PREFIX + current_key))
            if format_key != default_key:
                tokens.append(MarkupToken(TokenKind.OPEN, "", _FORMAT_PREFIX + format_key))
            current_key = format_key
        tokens.append(token)
    return tokens, properties_by_key, default_key


def _get_format_key(properties: Element | None) -> str:
    """Return the serialized run properties that affect rendering."""
    if properties is None:
        return ""
    attributes = sorted(item for item in properties.attributes.items() if item[0] not in _NONVISUAL_PROPERTIES)
    children = (child.raw for child in properties.iter_elements() if child.local_name not in _NONVISUAL_PROPERTIES)
    return "".join([*(f'{name}="{value}" ' for name, value in attributes), *children])
