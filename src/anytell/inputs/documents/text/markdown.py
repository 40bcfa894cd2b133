"""Translation of Markdown: CommonMark with GitHub tables, footnotes and alerts, math, front matter and dialects."""

import html
import re
import unicodedata
from collections.abc import Iterator
from copy import replace
from itertools import islice
from typing import Any

import pyromark
from pyromark import Options

from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.inline import InlineTranslator
from anytell.inputs.documents.markup.tokens import (
    BREAK_KINDS,
    MarkupToken,
    TokenKind,
    match_tag_pairs,
    serialize_tokens,
    tokenize_markup,
)
from anytell.inputs.documents.markup.xml_tree import check_element_count
from anytell.inputs.documents.text import markdown_dialects
from anytell.inputs.documents.text.front_matter import translate_front_matter
from anytell.inputs.documents.text.html import HtmlTranslator
from anytell.inputs.documents.text.markdown_anchors import HeadingAnchors, find_link_fragments

MAX_ELEMENT_COUNT = 400_000  # counted as lines and runs of inline delimiters
_PARSER_OPTIONS = (
    Options.ENABLE_TABLES
    | Options.ENABLE_FOOTNOTES
    | Options.ENABLE_STRIKETHROUGH
    | Options.ENABLE_TASKLISTS
    | Options.ENABLE_HEADING_ATTRIBUTES
    | Options.ENABLE_YAML_STYLE_METADATA_BLOCKS
    | Options.ENABLE_PLUSES_DELIMITED_METADATA_BLOCKS
    | Options.ENABLE_MATH
    | Options.ENABLE_GFM
    | Options.ENABLE_WIKILINKS
)
_EMPHASIS_TAGS = {"Emphasis": "em", "Strong": "strong", "Strikethrough": "del"}
_LEAF_EVENT_KINDS = {
    "SoftBreak": TokenKind.SOFT_BREAK,
    "HardBreak": TokenKind.HARD_BREAK,
    "Rule": TokenKind.BOUNDARY,
    "TaskListMarker": TokenKind.BOUNDARY,
}
_ELEMENT_DELIMITER = re.compile(rb"[\n\r]++|[*_`~]++|[\[<|>]|[-+.)][ \t](?=[-+\d])")
_SPECIAL_CHARACTER = re.compile(
    r"[\\`|]|(?<!\s)[*~]|[*~](?!\s)|(?<![^\W_])_|_(?![^\W_])|<(?![\s\d])|&(?=#?\w+;)|(?<=\S)\$|^\$(?!\d)|(?<= )#(?=#*$)"
    r"|(?P<citation>\[\d+\](?![(\[:]))|[\[\]]"
)
_ESCAPE_SEQUENCE = re.compile(r"\\([!-/:-@\[-`{-~])|&#?\w{1,31};")
_BLOCK_START = re.compile(r"^(\d{1,9}(?=[.)](?:\s|$))|(?=[>=]|[-+*](?:[\s-]|$)|#+(?:\s|$)))")
_DIRECTIVE_START = re.compile(rb"[!?=]?[:/]{3}|\[!|[!?=][ +!]")
_LINK_TITLE = re.compile(r"""(?<=\s)("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')(?=\s*\)$)""")

# Phase ("Start", "End", or "" for a leaf), node name, node details, start and end byte offsets.
type Event = tuple[str, str, Any, int, int]


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    delimiters = islice(_ELEMENT_DELIMITER.finditer(data), MAX_ELEMENT_COUNT + 1)
    check_element_count(sum(1 for _ in delimiters), context, MAX_ELEMENT_COUNT)
    return context.transform_text(data, lambda text: _MarkdownTranslator(text, context).translate_markdown())


def parse_events(text: str) -> Iterator[Event]:
    text = re.sub(r"\r(?!\n)", "\n", text)  # pyromark misparses a bare CR after a heading
    text = re.sub(r"(?a)(?<=\w)\$(?=\w)", "\x01", text)  # prevents "US$5 or US$6" from being parsed as math
    text = markdown_dialects.mask_dialect_syntax(text.encode()).decode()
    for event, span in pyromark.events_with_range(text, options=_PARSER_OPTIONS, merge_text=True):
        phase = ""
        name, details = _unpack_variant(event)
        if name in ("Start", "End"):
            phase = name
            name, details = _unpack_variant(details)
        if phase == "Start" and name in ("Link", "Image"):
            details |= {key: details[key].replace("\x01", "$") for key in ("dest_url", "title")}
        yield phase, name, details, span["start"], span["end"]


def _unpack_variant(variant: Any) -> tuple[str, Any]:
    """Return the name and payload of a pyromark enum variant, which is a string or a single-entry dict."""
    return (variant, None) if isinstance(variant, str) else next(iter(variant.items()))


def escape_markdown(text: str) -> str:
    return _SPECIAL_CHARACTER.sub(lambda match: match["citation"] or f"\\{match[0]}", text)


def _unescape_markdown(raw: str) -> str:
    return _ESCAPE_SEQUENCE.sub(lambda match: match[1] or html.unescape(match[0]), raw)


def _render_text(inline_source: str) -> str:
    events = parse_events(f"# {inline_source}")
    return "".join(details.replace("\x01", "$") for _, name, details, _, _ in events if name in ("Text", "Code"))


class _MarkdownTranslator:
    """Converts parser events to tokens. Source text between event ranges is syntax and joins the preceding token."""

    def __init__(self, text: str, context: DocumentContext) -> None:
        self.source = text.encode()
        self.events = parse_events(text)
        self.context = context
        self.html_translator = HtmlTranslator(context)
        self.heading_anchors = HeadingAnchors(find_link_fragments(text) | context.link_fragments)
        self.position = 0  # byte offset of the unconsumed source
        self.inline_depth = 0  # nesting depth of emphasis, links and images

    def translate_markdown(self) -> str:
        fragments: list[str] = []
        tokens: list[MarkupToken] = []
        block_name, has_generated_id = "", False
        for event in self.events:
            phase, name, details, start, end = event
            if not phase or name in (*_EMPHASIS_TAGS, "Link", "Image"):
                self._append_inline_tokens(event, tokens)
                continue
            self.html_translator.open_elements.close_inline_elements()
            translation = self._translate_inline(tokens, starts_line=block_name not in ("Heading", "TableCell"))
            fragments.append(self._insert_anchors(tokens, translation) if has_generated_id else translation)
            # A directive is parsed as a heading, but has no id.
            is_heading = (phase, name) == ("Start", "Heading") and not _DIRECTIVE_START.match(self.source, start)
            has_generated_id = is_heading and not details["id"]
            tokens, block_name = [], name if phase == "Start" else ""
            if block_name in ("CodeBlock", "MetadataBlock", "HtmlBlock"):
                fragments += [self._consume_source(start), self._rewrite_raw_block(name, end)]
        fragments += [self._translate_inline(tokens, starts_line=True), self._consume_source(len(self.source))]
        return "".join(fragments)

    def _insert_anchors(self, tokens: list[MarkupToken], translation: str) -> str:
        """Return the `translation` of the heading `tokens`, with an anchor for each former id that a link refers to."""
        if not tokens or not self.heading_anchors.link_fragments:
            return translation
        marker = tokens[0].raw if tokens[0].kind is TokenKind.BOUNDARY else ""
        source, translation = serialize_tokens(tokens).removeprefix(marker), translation.removeprefix(marker)
        return (
            marker + self.heading_anchors.build_anchors(_render_text(source), _render_text(translation)) + translation
        )

    def _consume_source(self, end: int) -> str:
        """Return the unconsumed source up to the byte offset `end`, and advance `position`."""
        start, self.position = self.position, max(self.position, end)
        return self.source[start : self.position].decode()

    def _rewrite_raw_block(self, name: str, end: int) -> str:
        """Copy a code block, or translate front matter or an HTML block."""
        lines = []  # container prefix and content of each line
        for phase, _, _, line_start, line_end in self.events:
            if phase:
                break
            lines.append((self._consume_source(line_start), self._consume_source(line_end)))
        text = "".join(map("".join, lines)) + self._consume_source(end)
        if name == "MetadataBlock":
            return translate_front_matter(text, self.context)
        if name != "HtmlBlock":
            return text
        if any(">" in prefix for prefix, _ in lines) and "\f" not in text:
            # Mask block quote markers with form feeds, which are whitespace in HTML.
            masked_text = "".join(prefix.replace(">", "\f") + line for prefix, line in lines)
            return self.html_translator.translate_html(masked_text + text[len(masked_text) :]).replace("\f", ">")
        return self.html_translator.translate_html(text)

    def _append_inline_tokens(self, event: Event, tokens: list[MarkupToken]) -> None:
        phase, name, details, start, end = event
        if phase == "End":
            self.inline_depth -= 1
            tokens.append(MarkupToken(TokenKind.CLOSE, self._consume_source(end), name))
            return
        if phase == "Start":
            self.inline_depth += 1
            self.context.check_depth(self.inline_depth)
        if name == "Text" and start > self.position and self.source[start - 1 : start] == b"\\":
            start -= 1  # the event range excludes the backslash of a leading escape sequence
        syntax = "" if name.endswith("Break") else self._consume_source(start)
        if syntax and tokens and tokens[-1].kind in (TokenKind.OPEN, *BREAK_KINDS):
            tokens[-1] = replace(tokens[-1], raw=tokens[-1].raw + syntax)
        elif syntax:
            tokens.append(MarkupToken(TokenKind.ANNOTATION if tokens else TokenKind.BOUNDARY, syntax))
        if name in ("Link", "Image"):
            tokens += self._tokenize_link(name, details, end)
        elif phase:
            tokens.append(MarkupToken(TokenKind.OPEN, "", name))
        elif name == "InlineHtml":
            tokens += self.html_translator.iter_tokens(self._consume_source(end))
        elif name == "Text":
            self._append_text_tokens(self._consume_source(end), tokens)
        else:
            tokens.append(MarkupToken(_LEAF_EVENT_KINDS.get(name, TokenKind.PLACEHOLDER), self._consume_source(end)))

    def _append_text_tokens(self, raw: str, tokens: list[MarkupToken]) -> None:
        if verbatim_token := self.html_translator.convert_verbatim_text(raw):
            tokens.append(verbatim_token)
            return
        pattern, parse_match = markdown_dialects.INLINE_SYNTAX, markdown_dialects.parse_inline_syntax
        for token in tokenize_markup(raw, pattern, parse_match, _unescape_markdown):
            is_attribute_list = (
                token.kind is TokenKind.PLACEHOLDER and token.text == markdown_dialects.ATTRIBUTE_LIST_NAME
            )
            if is_attribute_list and tokens and tokens[-1].kind in (TokenKind.CLOSE, TokenKind.PLACEHOLDER):
                element = tokens[-1]  # the list applies to the element that it touches
                children = tuple(replace(child, raw=child.raw + token.raw) for child in element.children)
                tokens[-1] = replace(element, raw=element.raw + token.raw, children=children)
            else:
                tokens.append(replace(token, kind=TokenKind.BOUNDARY) if is_attribute_list else token)

    def _tokenize_link(self, name: str, details: dict[str, Any], end: int) -> list[MarkupToken]:
        """Tokenize a link as a tag pair around its text, or an image as a placeholder with translated alt text."""
        link_type, start = details["link_type"], self.position
        tokens = [MarkupToken(TokenKind.OPEN, "", "Link")]
        for event in self.events:
            if event[:2] == ("End", name):
                self.inline_depth -= 1
                break
            self._append_inline_tokens(event, tokens)
        link_source = self.source[start:end].decode()
        if link_type == "Collapsed" and self.source[end : end + 2] == b"[]":
            end += 2
        closing_syntax = self._consume_source(end)
        if link_type == "Inline" and not re.search(r"\{[{%]", details["title"]):  # a template tag is masked
            closing_syntax = self._translate_link_title(closing_syntax, details["title"])
        if len(tokens) == 1:
            return [MarkupToken(TokenKind.PLACEHOLDER, closing_syntax)]
        if link_type not in ("Inline", "Reference", "Collapsed", "Shortcut"):
            return [MarkupToken(TokenKind.PLACEHOLDER, link_source)]
        close_token = MarkupToken(TokenKind.CLOSE, closing_syntax, "Link")
        if link_type in ("Collapsed", "Shortcut"):
            # Translated link text no longer matches the link definition, so it needs an explicit label.
            labeled_syntax = closing_syntax.removesuffix("[]") + link_source.removeprefix("!")
            close_token = replace(close_token, children=(replace(close_token, raw=labeled_syntax),))
        tokens.append(close_token)
        if name == "Image":
            return [MarkupToken(TokenKind.PLACEHOLDER, self._translate_inline(tokens, starts_line=False))]
        return tokens

    def _translate_link_title(self, closing_syntax: str, title: str) -> str:
        translation = self.context.translate_text(title)
        if translation == title:
            return closing_syntax
        quoted_translation = '"' + re.sub(r'[\\"|]|&(?=#?\w+;)', r"\\\g<0>", translation) + '"'
        return _LINK_TITLE.sub(lambda _: quoted_translation, closing_syntax, count=1)

    def _translate_inline(self, tokens: list[MarkupToken], *, starts_line: bool) -> str:
        labeled_tokens = [token.children[0] if token.children else token for token in tokens]
        translated_tokens = InlineTranslator(self.context, escape_markdown).translate_tokens(labeled_tokens)
        if translated_tokens == labeled_tokens:
            return serialize_tokens(tokens)
        return serialize_tokens(_repair_emphasis(_escape_positional_syntax(translated_tokens, starts_line)))


def _escape_positional_syntax(tokens: list[MarkupToken], starts_line: bool) -> list[MarkupToken]:
    """Escape text that is syntax only at its position: a block marker at the start of a line, or `!` before a link."""
    output_tokens = []
    for token, next_token in zip(tokens, [*tokens[1:], None], strict=True):
        if token.kind is TokenKind.TEXT:
            raw = _BLOCK_START.sub(r"\1\\", token.raw) if starts_line else token.raw
            if next_token and next_token.raw.startswith("["):
                raw = re.sub(r"(?<!\\)!$", r"\\!", raw)
            token = replace(token, raw=raw)
        output_tokens.append(token)
        starts_line = token.kind in (TokenKind.BOUNDARY, *BREAK_KINDS) and not token.raw.startswith("<")
    return output_tokens


def _repair_emphasis(tokens: list[MarkupToken]) -> list[MarkupToken]:
    """Replace emphasis delimiters that violate the CommonMark flanking rules with `*` or an HTML tag.

    `_` is invalid inside a word, and `*` is invalid between a letter and punctuation.
    """
    output_tokens = list(tokens)

    def is_delimiter(index: int) -> bool:
        return tokens[index].text in _EMPHASIS_TAGS and tokens[index].raw[:1] in "*_~"

    def get_adjacent_character(index: int, step: int) -> str:
        """Return the first character in the direction of `step` that is outside the delimiter run at `index`."""
        kind = tokens[index].kind
        while 0 <= index < len(tokens):
            if tokens[index].raw and not (tokens[index].kind is kind and is_delimiter(index)):
                return tokens[index].raw[0 if step > 0 else -1]
            index += step
        return " "

    for open_index, close_index in match_tag_pairs(tokens).items():
        if open_index > close_index or not is_delimiter(open_index):
            continue
        flanking_characters = [
            (get_adjacent_character(open_index, -1), get_adjacent_character(open_index, 1)),
            (get_adjacent_character(close_index, 1), get_adjacent_character(close_index, -1)),
        ]
        if any(
            inner.isspace() or outer in "*_~" or (outer.isalnum() and _is_punctuation_or_symbol(inner))
            for outer, inner in flanking_characters
        ):
            tag = _EMPHASIS_TAGS[tokens[open_index].text]
            output_tokens[open_index] = MarkupToken(TokenKind.OPEN, f"<{tag}>")
            output_tokens[close_index] = MarkupToken(TokenKind.CLOSE, f"</{tag}>")
        elif any(outer.isalnum() for outer, _ in flanking_characters):
            for index in (open_index, close_index):
                output_tokens[index] = MarkupToken(TokenKind.ANNOTATION, tokens[index].raw.replace("_", "*"))
    return output_tokens


def _is_punctuation_or_symbol(character: str) -> bool:
    return unicodedata.category(character)[0] in "PS"
