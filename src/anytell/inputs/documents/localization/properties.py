"""Translation of Java .properties resource bundles."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import javaproperties

from anytell.errors import InputError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.edits import apply_edits
from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind
from anytell.inputs.documents.messages import TOKEN_REFERENCE, MessageSyntax, translate_message
from anytell.inputs.documents.messages.reserved_values import is_identifier

_KEY_AND_SEPARATOR = re.compile(
    r"[ \t\f]*+(?:[^\s\\=:]|\\(?:\r\n?|\n)[ \t\f]*|\\.|[^\x00-\x7f])*+[ \t\f]*+[=:]?[ \t\f]*+", re.DOTALL
)
_NUMBERED_ARGUMENT = re.compile(r"\{\d+\s*[,}]")
_ICU_CLAUSE = re.compile(r",\s*(?:plural|select|selectordinal)\s*,")
# In java.text.MessageFormat: an escaped apostrophe, a quoted section with braces, or an argument.
_MESSAGE_FORMAT_SYNTAX = re.compile(r"''|'(?=[{}])(?:[^']|'')*+'|\{\d+(?:[^{}]|\{[^{}]*+\})*+\}")
_CHOICE_ARGUMENT = re.compile(r"\{\d+\s*,\s*choice\s*,")
_CHOICE_TEXT = re.compile(r"(?<![^|,])(\s*-?[\d.∞]+\s*[#<≤])([^|]*)")
_NON_ASCII = re.compile(r"[^\x00-\x7f]+")
_ESCAPE_TABLE = str.maketrans({"\\": r"\\", "\n": r"\n", "\r": r"\r", "\t": r"\t", "\f": r"\f"})
_SYNTAX = MessageSyntax(allows_positions=True)


class Property(NamedTuple):
    key: str
    value: str
    start: int
    end: int  # includes the line terminator


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    """Translate the values. Non-ASCII characters are escaped unless the source contains UTF-8, which needs Java 9."""
    use_escapes = data.isascii() or context.encoding is not None

    def translate_bundle(text: str) -> str:
        edits = []
        for key, value, start, end in iter_properties(text, context):
            translation = value if is_identifier(value) else _translate_value(value, context.at(key))
            if translation != value:
                prefix = _KEY_AND_SEPARATOR.match(text, start, end)
                assert prefix  # the pattern matches the empty string
                literal = re.sub(r"^[ =:]", r"\\\g<0>", translation.translate(_ESCAPE_TABLE))
                edits.append((prefix.end(), start + len(text[start:end].rstrip("\r\n")), literal))
        pattern = _NON_ASCII if use_escapes else r"[\0\ud800-\udfff]"
        return re.sub(pattern, lambda match: javaproperties.escape(match[0]), apply_edits(text, edits))

    return context.transform_text(data, translate_bundle)


def iter_properties(text: str, context: DocumentContext) -> Iterator[Property]:
    position = 0
    try:
        for element in javaproperties.parse(text):
            if isinstance(element, javaproperties.KeyValue):
                yield Property(element.key, element.value, position, position + len(element.source))
            position += len(element.source)
    except javaproperties.InvalidUEscapeError as error:
        raise InputError(f"{context.file_name}, line {text.count('\n', 0, position) + 1}: {error}") from None


def _translate_value(value: str, context: DocumentContext) -> str:
    """Translate `value`. Java passes it through MessageFormat, which needs `''`, only if it has arguments."""
    if value in context.memory:
        return context.memory[value]
    if re.search(r"[\0\ud800-\udfff]", value):
        return value
    if not _NUMBERED_ARGUMENT.search(value) or _ICU_CLAUSE.search(value):
        return translate_message(value, context, _SYNTAX) or value
    return _translate_message_format(value, context)


def _translate_message_format(pattern: str, context: DocumentContext) -> str:
    tokens: list[MarkupToken] = []

    def translate_choice(match: re.Match[str]) -> str:
        translation = _translate_message_format(match[2], context).replace("|", "¦")
        # A choice is unquoted once more if it has an argument; U+2019 needs no quoting at any level.
        return match[1] + (translation if translation == match[2] else translation.replace("''", "’"))

    def replace_syntax(match: re.Match[str]) -> str:
        raw = match[0]
        if raw == "''":
            return "'"
        if choice := _CHOICE_ARGUMENT.match(raw):
            raw = choice[0] + _CHOICE_TEXT.sub(translate_choice, raw[choice.end() : -1]) + "}"
        tokens.append(MarkupToken(TokenKind.PLACEHOLDER, raw))
        return f"\0{len(tokens) - 1}\0"

    def restore_syntax(text: str) -> str:
        return TOKEN_REFERENCE.sub(lambda match: tokens[int(match[1])].raw, text.replace("'", "''"))

    text = _MESSAGE_FORMAT_SYNTAX.sub(replace_syntax, pattern)
    translation = translate_message(text, context, _SYNTAX, external_tokens=tokens) or text
    is_unchanged = translation == text and all(token.raw in pattern for token in tokens)
    return pattern if is_unchanged else restore_syntax(translation)
