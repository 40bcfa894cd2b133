"""Translation of Apple .strings files."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from anytell.errors import InputError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.edits import Edit, apply_edits
from anytell.inputs.documents.messages import MessageSyntax, translate_message
from anytell.inputs.documents.messages.reserved_values import is_identifier

_SPACE = r"(?:\s++|/\*(?:[^*]++|\*(?!/))*+\*/|//[^\r\n]*+)*+"
_STRING = r'"(?:[^"\\]++|\\.)*+"|[\w$/:.-]++'
_SPACE_PATTERN = re.compile(_SPACE)
_ENTRY = re.compile(rf"(?P<key>{_STRING}){_SPACE}(?:={_SPACE}(?P<value>{_STRING}){_SPACE})?;", re.DOTALL)
_ESCAPE_SEQUENCE = re.compile(r"\\(?:[Uu]([0-9A-Fa-f]{1,4})|([0-7]{1,3})|(.))", re.DOTALL)
_CHARACTER_BY_ESCAPE = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_ESCAPE_TABLE = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n", "\r": r"\r", "\t": r"\t"})
APPLE_SYNTAX = MessageSyntax(allows_positions=True, accelerator_markers="")


class StringsEntry(NamedTuple):
    key: str
    value: str
    match: re.Match[str]


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    if data.startswith((b"bplist", b"<?xml")):
        raise InputError(
            f"{context.file_name} is a compiled property list, expected the text format; use the project's source file"
        )

    return context.transform_text(data, lambda text: apply_edits(text, _translate_entries(text, context)))


def _translate_entries(text: str, context: DocumentContext) -> Iterator[Edit]:
    for key, value, match in iter_entries(text, context):
        if is_identifier(value) or re.search(r"[\0\ud800-\udfff]", value):
            continue
        if (translation := translate_message(value, context.at(key), APPLE_SYNTAX) or value) != value:
            literal = f'"{translation.translate(_ESCAPE_TABLE)}"'
            if match["value"]:
                yield *match.span("value"), literal
            else:  # `"key";` abbreviates `"key" = "key";`
                yield match.end("key"), match.end("key"), f" = {literal}"


def iter_entries(text: str, context: DocumentContext) -> Iterator[StringsEntry]:
    position = 0
    while (space := _SPACE_PATTERN.match(text, position)) and space.end() < len(text):
        if not (match := _ENTRY.match(text, space.end())):
            raise InputError(
                f"{context.file_name}, line {text.count('\n', 0, space.end()) + 1}: "
                f'expected "key" = "value"; got {text[space.end() : space.end() + 40]!r}'
            )
        yield StringsEntry(_parse_string(match["key"]), _parse_string(match["value"] or match["key"]), match)
        position = match.end()


def _parse_string(literal: str) -> str:
    def unescape(match: re.Match[str]) -> str:
        if match[3]:
            return _CHARACTER_BY_ESCAPE.get(match[3], match[3])
        return chr(int(match[1], 16) if match[1] else int(match[2], 8))

    text = _ESCAPE_SEQUENCE.sub(unescape, literal[1:-1]) if literal.startswith('"') else literal
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")  # joins surrogate pairs
