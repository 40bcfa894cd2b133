"""Translation of SubStation Alpha subtitles (ASS and SSA)."""

import re
from collections.abc import Iterator

import pysubs2

from anytell.errors import InputError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind, tokenize_markup
from anytell.inputs.documents.subtitles.cues import Cue, translate_cues

OVERRIDE_PATTERN = r"\{(?:\\|[A-Za-z]:)[^{}]*+\}"
_DRAWING = r"\{[^{}]*\\p[1-9][^{}]*+\}(?:[^{]++|\{(?![^{}]*\\p0))*+"  # vector drawing commands, from {\p1} to {\p0}
_MARKUP = re.compile(
    rf"(?P<placeholder>\{{\{{\w+\}}\}})|(?=\{{[^{{}}]*+\}}){_DRAWING}|\{{[^{{}}]*+\}}|(?P<line_break>\\[Nn])"
)
_STYLE_OVERRIDE = re.compile(r"\{\\([ibus])(\d*)\}")
_TEXT_STYLE_NAME = r"[1-4]?c|alpha|[1-4]a|fn|fsc[xy]|fsp|fs|[xy]?bord|[xy]?shad|blur|be|[ibus](?![a-z])|r"
_TEXT_STYLE_BLOCK = re.compile(
    rf"\{{(?:\\(?:{_TEXT_STYLE_NAME})[^\\(){{}}]*+)++\}}"
)  # applies to the text that follows
_DIALOGUE_LINE = re.compile(r"(?<![^\r\n])[ \t]*Dialogue:[^\r\n]*")
_FORMAT_LINE = re.compile(r"^Format:.*,\s*Text\s*$", re.MULTILINE | re.IGNORECASE)


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    return context.transform_text(
        data, lambda text: translate_cues(text, list(_parse_cues(text, context)), context, _escape_ass)
    )


def parse_override(raw: str) -> MarkupToken:
    r"""Convert a style override such as `{\i1}` or `{\i0}` to OPEN or CLOSE, and any other block to an ANNOTATION."""
    if match := _STYLE_OVERRIDE.fullmatch(raw):
        return MarkupToken(TokenKind.OPEN if match[2].strip("0") else TokenKind.CLOSE, raw, match[1])
    return MarkupToken(TokenKind.ANNOTATION, raw)


def pair_style_overrides(tokens: list[MarkupToken]) -> list[MarkupToken]:
    r"""Convert each style block, and the next block that sets the same styles or has `\r`, to a tag pair."""
    output_tokens = list(tokens)
    open_blocks: list[tuple[int, set[str]]] = []
    for index, token in enumerate(tokens):
        if token.kind is TokenKind.TEXT or not _TEXT_STYLE_BLOCK.fullmatch(token.raw):
            continue
        names = {name.replace("1c", "c") for name in re.findall(rf"\\({_TEXT_STYLE_NAME})", token.raw)}
        if open_blocks and (names == open_blocks[-1][1] or "r" in names):
            open_index, open_names = open_blocks.pop()
            pair_name = " ".join(sorted(open_names))
            output_tokens[open_index] = MarkupToken(TokenKind.OPEN, tokens[open_index].raw, pair_name)
            output_tokens[index] = MarkupToken(TokenKind.CLOSE, token.raw, pair_name)
        elif token.kind is not TokenKind.CLOSE:
            open_blocks.append((index, names))
    return output_tokens


def _parse_cues(text: str, context: DocumentContext) -> Iterator[Cue]:
    if "[events]" not in text.lower():
        raise InputError(f"{context.file_name} is not an ASS or SSA file: expected an [Events] section")
    format_line = _FORMAT_LINE.search(text)
    text_field_index = format_line[0].count(",") if format_line else 9
    for line in _DIALOGUE_LINE.finditer(text):
        *fields, body = line[0].rstrip().split(",", text_field_index)
        try:
            if len(fields) < max(text_field_index, 3):
                raise ValueError(f"got {len(fields) + 1} fields, expected {max(text_field_index, 3) + 1}")
            event = pysubs2.SSAFile.from_string(",".join(fields[:3]), format_="ass")[0]
        except ValueError as error:
            line_number = text.count("\n", 0, line.start()) + 1
            raise InputError(f"{context.file_name}, line {line_number}: invalid Dialogue event ({error})") from None
        start = line.start() + len(line[0].rstrip()) - len(body)
        tokens = list(tokenize_markup(body, _MARKUP, _parse_markup, lambda raw: raw.replace(r"\h", "\xa0")))
        yield Cue((start, start + len(body)), event.start, event.end, pair_style_overrides(tokens))


def _parse_markup(match: re.Match[str]) -> MarkupToken:
    if match["placeholder"]:
        return MarkupToken(TokenKind.PLACEHOLDER, match[0])
    return MarkupToken(TokenKind.LINE_BREAK, match[0]) if match["line_break"] else parse_override(match[0])


def _escape_ass(text: str) -> str:
    """Replace markup characters in `text` with homoglyphs, because no escape syntax is supported by all players."""
    return re.sub(r"\\(?=[Nnh]|$)", "＼", text).replace("{", "｛").replace("\xa0", r"\h")
