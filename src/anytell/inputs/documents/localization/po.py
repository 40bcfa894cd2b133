"""Translation of gettext catalogs. Empty entries are translated and flagged fuzzy; other entries are unchanged."""

import gettext
import re
from collections.abc import Iterator
from typing import NamedTuple

import polib

from anytell.errors import InputError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.localization.catalogs import needs_language_update
from anytell.inputs.documents.messages import MessageSyntax, translate_message
from anytell.inputs.documents.messages.plurals import PluralForm, group_counts, select_source
from anytell.inputs.files import decode_text
from anytell.inputs.languages import format_gettext_locale, get_gettext_plural_forms

_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_STRINGS = rf"(?:\s*+{_STRING})++"
_ENTRY = re.compile(
    rf"(?P<comments>(?:\s*+#.*+)*+\s*+)(?P<keys>(?:msgctxt(?P<msgctxt>{_STRINGS})\s*+)?msgid(?P<msgid>{_STRINGS})\s*+"
    rf"(?:msgid_plural(?P<msgid_plural>{_STRINGS})\s*+)?)"
    rf"(?P<values>msgstr(?:\[\d+\])?{_STRINGS}(?:\s*+msgstr\[\d+\]{_STRINGS})*+)"
)
_ESCAPE_SEQUENCE = re.compile(rb"\\(?:(?P<octal>[0-7]{1,3})|x(?P<hex>[0-9a-fA-F]{1,2})|(?P<character>.))")
_CHARACTER_ESCAPES = bytes.maketrans(b"abfnrtv", b"\a\b\f\n\r\t\v")
_TRAILER = re.compile(r"(?:\s*+#.*+)*+\s*+")
CHARSET = re.compile(rb'"Content-Type:[^"\n]{0,80}charset=(?!CHARSET)([\w.:-]+)')
# Format flags from the gettext manual. Python's and Lua's printf syntax has no `%2$s`.
_POSITIONAL_PRINTF_FLAGS = {
    f"{name}-format" for name in ("c", "objc", "php", "perl", "awk", "tcl", "java-printf", "javascript", "ruby")
}
_PRINTF_FLAGS = _POSITIONAL_PRINTF_FLAGS | {"python-format", "lua-format", "go-format"}
_RST_LOCATION = re.compile(r"^#:.*\.rst\b", re.MULTILINE)


class _Entry(NamedTuple):
    match: re.Match[str]
    msgctxt: str | None
    msgid: str
    msgid_plural: str | None
    msgstr: str  # the concatenation of all forms

    @property
    def is_header(self) -> bool:
        return not self.msgid and self.msgctxt is None

    @property
    def forms(self) -> list[str]:
        """The value of each msgstr."""
        return [_decode_strings(strings) or "" for strings in re.findall(_STRINGS, self.match["values"])]

    @property
    def flags(self) -> set[str]:
        flag_lines = re.findall(r"^[ \t]*#[,=](.*)", self.match["comments"], re.MULTILINE)
        return {flag.strip() for line in flag_lines for flag in line.split(",")}


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    """Translate the empty entries. A modified catalog is written as UTF-8 without a BOM, as gettext requires."""
    encoding = context.encoding or context.parse_declared_encoding(CHARSET.search(data))
    text = decode_text(data, context.file_name, encoding)
    if "\n" not in text:
        text = text.replace("\r", "\n")
    entries = list(parse_entries(text, context))
    messages = [entry for entry in entries if entry.msgid]
    if all(entry.msgstr for entry in messages):
        return data
    newline = "\r\n" if "\r\n" in text else "\n"
    header = next((entry for entry in entries if entry.is_header), None)
    header_fields = (line.partition(":") for line in (header.msgstr if header else "").split("\n"))
    metadata = {name: value.strip() for name, _, value in header_fields}
    header_updates = _compute_header_updates(metadata, messages, context)
    form_counts = _parse_plural_rule((metadata | header_updates).get("Plural-Forms", ""), context)
    accelerator_markers = metadata.get("X-Accelerator-Marker", "&_")
    fragments = [] if header else [f'msgid ""{newline}{_update_header("", header_updates, newline)}{newline}{newline}']
    for entry in entries:
        comments, keys, values = entry.match.group("comments", "keys", "values")
        if entry is header:
            values = _update_header(values, header_updates, newline)
        elif entry.msgid and not entry.msgstr:
            syntax = _get_message_syntax(entry, accelerator_markers)
            if lines := _translate_entry(entry, form_counts, syntax, context):
                comments = comments if "fuzzy" in entry.flags else _add_fuzzy_flag(comments, newline)
            values = newline.join(lines or _format_empty_values(entry, len(form_counts)))
        fragments += comments, keys, values
    return "".join([*fragments, text[entries[-1].match.end() :]]).encode()


def parse_entries(text: str, context: DocumentContext) -> Iterator[_Entry]:
    """Yield the entries of `text`. Obsolete entries are comments. polib's parser is quadratic in an entry's lines."""

    position = 0
    while match := _ENTRY.match(text, position):
        msgctxt, msgid, msgid_plural, msgstr = map(
            _decode_strings, match.group("msgctxt", "msgid", "msgid_plural", "values")
        )
        yield _Entry(match, msgctxt, msgid or "", msgid_plural, msgstr or "")
        position = match.end()
    if (trailer := _TRAILER.match(text, position)) and trailer.end() < len(text):
        line_number = text.count("\n", 0, trailer.end()) + 1
        raise InputError(
            f"{context.file_name} is not a PO file: invalid entry at line {line_number}; "
            "expected a msgid followed by a msgstr, each with a quoted string"
        )


def _decode_strings(strings: str | None) -> str | None:
    """Return the value of adjacent C string literals. Octal and hexadecimal escape sequences denote bytes."""

    def decode_escape(match: re.Match[bytes]) -> bytes:
        if match["character"]:
            return match["character"].translate(_CHARACTER_ESCAPES)
        return bytes([int(match["octal"], 8) & 0xFF if match["octal"] else int(match["hex"], 16)])

    if strings is None:
        return None
    literals = (literal[1:-1].encode() for literal in re.findall(_STRING, strings))
    return b"".join(_ESCAPE_SEQUENCE.sub(decode_escape, literal) for literal in literals).decode(errors="replace")


def _encode_string(value: str) -> str:
    return '"' + re.sub(r"[\0-\x1f]", lambda match: f"\\{ord(match[0]):03o}", polib.escape(value)) + '"'


def _compute_header_updates(
    metadata: dict[str, str], entries: list[_Entry], context: DocumentContext
) -> dict[str, str]:
    """Return the Content-Type, Language and Plural-Forms fields that must be added to or changed in `metadata`."""
    updates = {}
    if not metadata.get("Content-Type", "").lower().endswith("charset=utf-8"):
        updates["Content-Type"] = "text/plain; charset=UTF-8"
    has_translations = any(entry.msgstr for entry in entries)
    language_changes = needs_language_update(metadata.get("Language", ""), context, has_translations=has_translations)
    if language_changes:
        updates["Language"] = format_gettext_locale(context.target_language)
    has_plural_rule = re.search(r"nplurals\s*=\s*\d", metadata.get("Plural-Forms", ""))
    reuse_plural_rule = has_plural_rule and (has_translations or not language_changes)
    if not reuse_plural_rule and ("Plural-Forms" in metadata or any(entry.msgid_plural for entry in entries)):
        updates["Plural-Forms"] = get_gettext_plural_forms(context.target_language)
    return updates


def _parse_plural_rule(rule: str, context: DocumentContext) -> list[list[int]]:
    """Return, for each plural form, the small counts that select it."""
    match = re.search(r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;]+)", rule or "nplurals=2; plural=n != 1")
    try:
        if not match:
            raise ValueError("expected 'nplurals=COUNT; plural=EXPRESSION;'")
        counts_by_index = group_counts(gettext.c2py(match[2]))
    except (ValueError, ZeroDivisionError) as error:
        raise InputError(f"{context.file_name} has the invalid Plural-Forms header {rule[:200]!r}: {error}") from None
    return [counts_by_index.get(index, []) for index in range(int(match[1]))]


def _update_header(header: str, updates: dict[str, str], newline: str) -> str:
    if not updates:
        return header
    lines = re.findall(r"(?:[^\\]|\\[^n])+(?=\\n|$)|\\n", "".join(re.findall(r'"((?:[^"\\]|\\.)*)"', header)))
    line_by_field = {line.partition(":")[0]: line for line in lines if line != r"\n"}
    line_by_field |= {name: f"{name}: {value}" for name, value in updates.items()}
    return newline.join(['msgstr ""', *(f'"{line}\\n"' for line in line_by_field.values())])


def _add_fuzzy_flag(comments: str, newline: str) -> str:
    """Add `fuzzy` to the `#,` flags line of `comments`, or insert such a line before the `#|` comments."""
    if re.search(r"^#,", comments, re.MULTILINE):
        return re.sub(r"^#,", "#, fuzzy,", comments, count=1, flags=re.MULTILINE)
    return re.sub(r"^(?=#\|)|\Z", f"#, fuzzy{newline}", comments, count=1, flags=re.MULTILINE)


def _get_message_syntax(entry: _Entry, accelerator_markers: str) -> MessageSyntax:
    flags = entry.flags
    is_restructured_text = bool(_RST_LOCATION.search(entry.match["comments"]))
    return MessageSyntax(
        is_printf=not flags.isdisjoint(_PRINTF_FLAGS),
        allows_positions=not flags.isdisjoint(_POSITIONAL_PRINTF_FLAGS),
        doubles_apostrophes="java-format" in flags,
        is_restructured_text=is_restructured_text,
        accelerator_markers="" if is_restructured_text else re.sub("[^&_~]", "", accelerator_markers),
    )


def _get_keywords(entry: _Entry, form_count: int) -> list[str]:
    return ["msgstr"] if entry.msgid_plural is None else [f"msgstr[{index}]" for index in range(form_count)]


def _format_empty_values(entry: _Entry, form_count: int) -> list[str]:
    return [f'{keyword} ""' for keyword in _get_keywords(entry, form_count)]


def _translate_entry(
    entry: _Entry, form_counts: list[list[int]], syntax: MessageSyntax, context: DocumentContext
) -> list[str] | None:
    """Return the msgstr lines of `entry`, or None if the translation of any form was omitted."""
    context = context.at(f"{entry.msgctxt}\x04{entry.msgid}" if entry.msgctxt else entry.msgid)
    if entry.msgid_plural is None:
        forms = [PluralForm(entry.msgid, None)]
    else:
        form_count = sum(map(bool, form_counts))
        forms = [select_source(entry.msgid, entry.msgid_plural, counts, form_count) for counts in form_counts]
    output_lines = []
    for keyword, form in zip(_get_keywords(entry, len(forms)), forms, strict=True):
        translation = translate_message(form.text, context, syntax, sample_count=form.sample_count)
        if translation is None:
            return None
        lines = re.split(r"(?<=\n)(?!\Z)", translation)
        if len(lines) > 1:
            lines.insert(0, "")  # by gettext convention, a multiline value starts with an empty string
        quoted_lines = [_encode_string(line) for line in lines]
        output_lines += [f"{keyword} {quoted_lines[0]}", *quoted_lines[1:]]
    return output_lines
