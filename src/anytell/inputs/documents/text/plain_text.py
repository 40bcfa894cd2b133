"""Translation of plain text, line by line, except that a hard-wrapped paragraph is translated as one unit."""

from collections.abc import Iterator
from itertools import groupby, pairwise

from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.continuation import continues_line
from anytell.inputs.documents.markup.inline import InlineTranslator
from anytell.inputs.documents.markup.tokens import LINE_ENDING, MarkupToken, TokenKind, ends_sentence, serialize_tokens

WRAPPED_LINE_LENGTHS = range(45, 101)


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    return context.transform_text(data, lambda text: "".join(_translate_paragraphs(text, context)))


def _translate_paragraphs(text: str, context: DocumentContext) -> Iterator[str]:
    fragments = LINE_ENDING.split(text)
    lines_with_endings = zip(fragments[::2], [*fragments[1::2], ""], strict=True)
    for _, group in groupby(lines_with_endings, key=lambda pair: not pair[0].strip()):
        paragraph = list(group)
        if _is_hard_wrapped([line for line, _ in paragraph]):
            yield serialize_tokens(InlineTranslator(context).translate_tokens(list(_tokenize_paragraph(paragraph))))
        else:
            yield from (context.translate_text(line) + line_ending for line, line_ending in paragraph)


def _is_hard_wrapped(lines: list[str]) -> bool:
    """Return whether `lines` are full-length and form complete sentences, at least one of which spans two lines."""
    return (
        all(len(line) in WRAPPED_LINE_LENGTHS and "\t" not in line.strip() for line in lines[:-1])
        and not lines[0].lstrip()[:1].islower()
        and any(
            next_line.lstrip()[:1].islower() or continues_line(line, next_line) for line, next_line in pairwise(lines)
        )
        and ends_sentence(lines[-1])
    )


def _tokenize_paragraph(lines_with_endings: list[tuple[str, str]]) -> Iterator[MarkupToken]:
    separator, previous_text = "", ""
    for line, line_ending in lines_with_endings:
        text = line.strip()
        indent, _, trailing_whitespace = line.partition(text)
        first_word = text.split()[0]
        is_list_item = first_word.rstrip(".)").lstrip("0123456789-*•>") == "" and not first_word.isdigit()
        continues_sentence = previous_text and not ends_sentence(previous_text) and not is_list_item
        yield MarkupToken(TokenKind.LINE_BREAK if continues_sentence else TokenKind.BOUNDARY, separator + indent)
        yield MarkupToken(TokenKind.TEXT, text, text)
        separator, previous_text = trailing_whitespace + line_ending, text
    yield MarkupToken(TokenKind.BOUNDARY, separator)
