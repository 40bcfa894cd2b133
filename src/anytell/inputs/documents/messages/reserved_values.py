"""Detection of catalog values that a program reads, and which are therefore not natural language."""

import re

MAX_VALUE_LENGTH = 300
_IDENTIFIER = re.compile(r"\S*[A-Za-z0-9][_./\\][A-Za-z0-9]\S*|#[0-9a-fA-F]{3,8}|/\S+|[a-z]{2}-[A-Z]{2}|[a-z]+[A-Z]\w*")
_LABEL = re.compile(r"[A-Z]\w*/[A-Z]|[A-Z][a-z]*_[a-z]+\W*$")  # `Input/Output`, or an accelerator as in `E_xit`
# GTK, KDE and Qt conventions, and `key:value` settings such as `default:LTR` and `calendar:week_start:0`.
_RESERVED_VALUE = re.compile(
    r"translator[-_]credits|Your (?:names|emails)|QT_LAYOUT_DIRECTION|ltr|rtl|LTR|RTL|[a-z_]+(?::\w+)+"
)
_DATE_FIELD_LETTER = "[GyYuQMLwWdDEecaAhHKkmsSzZXxVvBjlFnNgiPT]"  # of CLDR, Moment.js and PHP
_DATE_FIELD = re.compile(rf"{_DATE_FIELD_LETTER}|Do|jS|(?:({_DATE_FIELD_LETTER})\1++T?)++")
_DATE_LITERAL = re.compile(r"'[^']*'|\[[^\]]*\]|\\.|[年月日时時分秒년월일]")


def is_identifier(text: str) -> bool:
    """Return whether `text` is a key, path, color code or locale tag."""
    return (
        len(text) < MAX_VALUE_LENGTH and text.isascii() and bool(_IDENTIFIER.fullmatch(text)) and not _LABEL.match(text)
    )


def is_reserved_value(text: str) -> bool:
    """Return whether `text` is a date pattern, or a value that a toolkit interprets."""
    if len(text) >= MAX_VALUE_LENGTH:
        return False
    if _RESERVED_VALUE.fullmatch(text):
        return True
    fields = re.findall(r"[^\W\d_]+", _DATE_LITERAL.sub(" ", text))
    if not all(map(_DATE_FIELD.fullmatch, fields)) or re.search(r"[%{<\n]", text):
        return False
    has_repeated_letter = any(len(field) > 1 and field != "Do" for field in fields)
    return has_repeated_letter or (len(fields) > 1 and bool(re.search("[FjY:/]", text)))
