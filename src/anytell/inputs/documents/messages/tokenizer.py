"""Tokenization of the markup in a catalog string: HTML, Markdown, BBCode, reStructuredText and format arguments."""

import html
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from copy import replace
from functools import cache

from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind
from anytell.inputs.documents.messages.arguments import BRACE_ARGUMENT, PERCENT_ARGUMENT, PRINTF_ARGUMENT
from anytell.inputs.documents.messages.icu import QUOTED_TEXT
from anytell.inputs.documents.messages.syntax import TOKEN_REFERENCE, MessageSyntax

_RST = "rst"  # the name of a token that reStructuredText recognizes only between word boundaries
_ROLE = r"(?::[\w:+.-]{1,40}:|\{[\w:+.-]{1,40}\})"  # in reStructuredText and in MyST
_BRACKETED_TEXT = r"(?:[^\[\]\n]|\[[^\[\]\n]{0,100}+\]){1,500}+"
# Each outer group names a construct. Its text to translate, if any, is the group with the suffix `_text`.
_MARKUP_PATTERNS = {
    "reference": TOKEN_REFERENCE.pattern,
    "line_break": r"(?<!\s)[^\S\r\n]*+[\r\n]\s*",
    "entity": r"&#?\w{1,31};",
    "doubled": r"&&|''(?![{}])|(?<=\})''",
    "role_link": rf"{_ROLE}`(?P<role_link_text>[^`<]{{1,500}}?)\s*<[^`<>]{{1,500}}+>`",
    "role_prose": r":(?:guilabel|dfn|emphasis|strong):`(?P<role_prose_text>[^`]{1,500}+)`",
    "rst_link": r"`(?P<rst_link_text>[^`<]{1,500}?)\s+<[^`<>]{1,2000}+>`__?",
    "rst_verbatim": rf"{_ROLE}`[^`]{{1,500}}+`|``.{{1,500}}?``(?!`)|`[^`]{{1,500}}+`__?|\[(?:\d++|[#*][\w-]*+)\]_"
    r"|(?<![\w|])\|\w[\w-]*+\|_{0,2}(?!\w)",
    "literal_marker": r"(?<![\s:])\s?::(?=\s*+$)",
    "code": r"`[^`\n]{1,500}+`|<(?P<code_tag>code|kbd|samp|tt|var|pre)\b[^<>]*+>(?s:.){0,1000}?</(?P=code_tag)>"
    r"|\[(?P<bbcode_verbatim_tag>code|img|url|email)\](?s:.){0,1000}?\[/(?P=bbcode_verbatim_tag)\]",
    "link": rf"!?\[(?P<link_text>{_BRACKETED_TEXT})\]\((?:[^()\n]|\([^()\n]{{0,200}}+\)){{0,2000}}+\)",
    "bbcode": r"\[(?P<bbcode_slash>/?)(?P<bbcode_name>[A-Za-z]\w*+|\*)(?:[= ][^\[\]\n]{0,2000}+)?\]",
    "html": r"<(?P<html_slash>/?)(?P<html_name>[A-Za-z][\w:-]*+|\d++(?=/?>))(?:\s[^<>]*+|/)?>",
    "emphasis": r"(?<![\w*])(?P<delimiter>\*{1,3}+|~~|_{1,2}+(?=[^_\s]++ ))"
    r"(?P<emphasis_text>[\w`\[<{%\0\"“].{0,500}?)(?<![\s*%])(?P=delimiter)(?![\w*])",
    "color": r"(?:§[0-9a-fk-o])++(?P<color_text>[^§\n]{1,500}+)§r",  # Minecraft formatting codes
    "color_code": r"(?:§[a-fk-or]|§\d(?=[^\W\d]{2}|[§%]))++",
    "bar": r"(?<!\s)\s*+\|++\s*+",  # separates plural forms in Vue I18n, Laravel and Symfony
    "brace_argument": rf"''{BRACE_ARGUMENT}''|{QUOTED_TEXT}|{BRACE_ARGUMENT}|[{{}}]",
    "variable": r"\$t\([^()]{0,500}+\)|\$\w++\$|@(?:\.\w++)?:(?:\([\w.-]++\)|[\w-]++(?:\.[\w-]++)*+)",
}
_INTERVAL = r"(?:\{\d++(?:,\d++)*+\}|[\[\]]-?(?:\d++|\*|Inf),\s?\+?(?:\d++|\*|Inf)[\[\]])"  # selects a plural form
_HAS_INTERVALS = re.compile(rf"\|\s*+(?!\{{){_INTERVAL}|^\{{0\}}[^|]*+\|\s*+\{{1\}}")
_BLOCK_TAG_NAME = re.compile(r"p|div|[uod]l|li|d[td]|h[1-6r]|table|t[rdh]|blockquote|quote|list|\*", re.IGNORECASE)
# Characters that a translation must not introduce into a message that uses the construct.
_SYNTAX_CHARACTERS = {
    **dict.fromkeys(("role_link", "role_prose", "rst_link", "rst_verbatim"), "`*<|\\"),
    **dict.fromkeys(("link", "bbcode"), "[]\\"),
    "emphasis": "*",
    "code": "`",
    "bar": "|",
    "brace_argument": "{}",
    "percent_argument": "%",
    "count": "#",
}


@cache
def _compile_pattern(is_printf: bool, has_count: bool, has_intervals: bool) -> re.Pattern[str]:
    patterns = {"interval": rf"(?:^|(?<!\s)\s*+\|)\s*+{_INTERVAL}\s*+"} if has_intervals else {}
    patterns |= _MARKUP_PATTERNS
    patterns["percent_argument"] = f"%%|{PRINTF_ARGUMENT}" if is_printf else PERCENT_ARGUMENT
    if has_count:
        patterns["count"] = "'#'|#"
    return re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns.items()))


class MessageTokenizer:
    """Tokenizes one message, and then escapes its translation for the constructs that the message uses."""

    def __init__(
        self,
        text: str,
        syntax: MessageSyntax,
        referenced_tokens: Sequence[MarkupToken],
        in_clause: bool,
        in_plural: bool,
    ) -> None:
        self.text = text
        self.syntax = syntax
        self.referenced_tokens = referenced_tokens
        self.pattern = _compile_pattern(syntax.is_printf, in_plural, bool(_HAS_INTERVALS.search(text)))
        self.closing_tags = {tag.lower() for tag in re.findall(r"[<\[]/[\w:-]++", text)}
        self.constructs = {"brace_argument"} if in_clause else set()
        if in_plural:
            self.constructs.add("count")
        self.doubled_characters = set("%" * syntax.is_printf + "'" * syntax.doubles_apostrophes)

    def tokenize(self) -> list[MarkupToken]:
        return list(self._iter_tokens(self.text))

    def _iter_tokens(self, text: str) -> Iterator[MarkupToken]:
        position = 0
        for match in self.pattern.finditer(text):
            if tokens := self._parse_markup(match):
                if fragment := text[position : match.start()]:
                    yield MarkupToken(TokenKind.TEXT, fragment, fragment)
                yield from tokens
                self.constructs.add(match.lastgroup or "")
                position = match.end()
        if fragment := text[position:]:
            yield MarkupToken(TokenKind.TEXT, fragment, fragment)

    def _parse_markup(self, match: re.Match[str]) -> list[MarkupToken]:
        """Return the tokens of one construct, or an empty list if it is plain text."""
        raw, construct = match[0], match.lastgroup or ""
        is_rst = construct.startswith(("role", "rst")) or (construct == "emphasis" and self.syntax.is_restructured_text)
        name = _RST if is_rst and not raw.startswith("{") else construct
        if (text_group := f"{construct}_text") in self.pattern.groupindex:
            start, end = (offset - match.start() for offset in match.span(text_group))
            content = self._iter_tokens(raw[start:end])
            return [
                MarkupToken(TokenKind.OPEN, raw[:start], name),
                *content,
                MarkupToken(TokenKind.CLOSE, raw[end:], name),
            ]
        if construct == "reference":
            if not (reference := raw.strip("\0")) or int(reference) >= len(self.referenced_tokens):
                return []
            token = self.referenced_tokens[int(reference)]
            if token.raw.startswith("{"):  # an ICU clause
                self.constructs.add("brace_argument")
            return [replace(token, raw=raw)]
        if construct in ("html", "bbcode"):
            return self._parse_tag(raw, match[f"{construct}_name"].lower(), bool(match[f"{construct}_slash"]))
        if construct == "line_break":
            return [MarkupToken(TokenKind.BOUNDARY if raw.count("\n") > 1 else self.syntax.line_break_kind, raw)]
        if construct == "entity" and re.fullmatch(r"[\w'’]", character := html.unescape(raw)):
            return [MarkupToken(TokenKind.TEXT, raw, character)]
        if construct == "doubled" or (raw == "%%" and self.syntax.is_printf):
            if raw == "&&" and "&" not in self.syntax.accelerator_markers:
                return []
            self.doubled_characters.add(raw[0])
            return [MarkupToken(TokenKind.TEXT, raw, raw[0])]
        if construct in ("bar", "interval", "literal_marker"):
            return [MarkupToken(TokenKind.BOUNDARY, raw, construct)]
        return [MarkupToken(TokenKind.ANNOTATION if construct == "color_code" else TokenKind.PLACEHOLDER, raw, name)]

    def _parse_tag(self, raw: str, name: str, is_closing: bool) -> list[MarkupToken]:
        is_paired = f"{raw[0]}/{name}" in self.closing_tags and not raw.endswith("/>")
        if name == "br":
            return [MarkupToken(TokenKind.HARD_BREAK, raw)]
        if raw[0] == "[" and not is_paired and name != "*":  # a word in brackets
            return []
        if _BLOCK_TAG_NAME.fullmatch(name):
            return [MarkupToken(TokenKind.BOUNDARY, raw)]
        if is_paired:
            return [MarkupToken(TokenKind.CLOSE if is_closing else TokenKind.OPEN, raw, name)]
        return [MarkupToken(TokenKind.PLACEHOLDER, raw)]

    def build_escape_function(self, source_text: str, accelerator_marker: str | None) -> Callable[[str], str]:
        """Return the function that escapes translated text. `source_text` is the message without its markup."""
        doubled_characters = self.doubled_characters | set(accelerator_marker or "")
        syntax_characters = "".join(_SYNTAX_CHARACTERS.get(construct, "") for construct in self.constructs)
        removed_characters = set(syntax_characters) - set(source_text) - doubled_characters
        replacements = {character: character * 2 for character in doubled_characters}
        replacements |= dict.fromkeys(removed_characters, "")
        has_icu_syntax = not self.constructs.isdisjoint(("brace_argument", "html", "count"))

        def escape_text(text: str) -> str:
            text = text.translate(str.maketrans(replacements))
            if "html" in self.constructs and self.closing_tags:
                text = re.sub(r"<(?=[A-Za-z/!])", "&lt;", text)
            if has_icu_syntax and "'" not in doubled_characters:
                # In ICU, an apostrophe beside markup starts quoted text. `''` would be displayed by other consumers.
                text = re.sub(r"^'|'(?=$|[<#|])", "’", text)
            return self.syntax.escape(text)

        return escape_text

    def repair_delimiters(self, tokens: list[MarkupToken]) -> Iterator[MarkupToken]:
        """Insert an escaped space wherever reStructuredText markup touches a word, and preserve a final `::`."""
        padding = MarkupToken(TokenKind.ANNOTATION, "\\ ")
        for previous, token, following in zip([None, *tokens], tokens, [*tokens[1:], None], strict=False):
            if token.kind is TokenKind.TEXT:
                precedes_marker = following and following.text == "literal_marker"
                yield replace(token, raw=token.raw.rstrip(".:：。 ")) if precedes_marker else token
                continue
            is_rst = token.text == _RST
            if is_rst and token.kind is not TokenKind.CLOSE and previous and _joins_markup(previous.raw[-1:], "Ps"):
                yield padding
            yield token
            if is_rst and token.kind is not TokenKind.OPEN and following and _joins_markup(following.raw[:1], "Pe"):
                yield padding


def _joins_markup(character: str, bracket_category: str) -> bool:
    """Return whether `character` prevents the recognition of adjacent reStructuredText markup."""
    if character.isascii():
        return character.strip() not in ("-:/'\"<([{" if bracket_category == "Ps" else "-.,:;!?\\/'\")]}>")
    return not character.isspace() and unicodedata.category(character) not in ("Pd", "Po", "Pi", "Pf", bracket_category)
