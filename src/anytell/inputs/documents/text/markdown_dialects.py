"""The extensions of Markdown site generators: MkDocs, Docusaurus (MDX), VitePress, Jekyll, Hugo, Obsidian and Pandoc.

`mask_dialect_syntax` overwrites each extension with CommonMark of the same length and the same block structure, so that
the parser's offsets apply to the source. A directive line becomes a heading whose text is its title, if any,
and a container with an indented body becomes a list item.
"""

import re

from anytell.inputs.documents.markup.html_tokenizer import OVERLONG_REFERENCE
from anytell.inputs.documents.markup.templates import TEMPLATE_TAG, parse_template_tag
from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind

_CODE_TAG = rb"highlight|code|codeblock|code-block|prism|mermaid|math|katex|comment|source|sourcecode"
_DIRECTIVE_LINES = (
    rb":{3,}+[ \t]*+(?:\{[^\n]*\}|[\w.-]*+(?:\[(?P<bracketed_title>[^\n]*)\])?(?:\{[^\n]*\})?"
    rb"(?:[ \t]++(?P<title>[^{\s][^\n]*?))??)",
    rb"/{3,}+(?:[ \t]*+[\w-]++(?:[ \t]*+\|[ \t]*+(?P<block_title>[^\n]*?))?)?",
    rb"(?:(?<=>)|(?<=> ))\[![\w|-]++\][+-]?[ \t]*+(?P<callout_title>[^\n]*?)",
    rb"\{:[^\n]*\}|\{[ \t]*+[.#][^{}\n]*+\}|\*\[[^\]\n]++\]:[^\n]*+|;?-+8<-+[ \t]++[\"'][^\n]*+|\{![^\n]*!\}",
    rb"\{%(?:[^%\n]|%(?!\}))*+%\}|\{\{[<%](?:[^}\n]|\}(?!\}))*+\}\}|\{/\*[^\n]*\*/\}|\([\w-]++\)=",
)
_DIALECT_SYNTAX = re.compile(
    # Fenced code and front matter are matched first, so that nothing inside them is masked.
    rb"(?P<unmasked>\A(?:---|\+\+\+)[ \t\r]*+\n(?s:.*?)^(?:---|\+\+\+)[ \t\r]*+$"
    rb"|^[ \t>]*+(?:(?:[-+*]|\d++[.)])[ \t]++)?(?P<fence>`{3,}+(?![^\n`]*+`)|~{3,}+)[^\n]*+"
    rb"(?s:.*?)(?:^[ \t>]*+(?P=fence)[`~]*+[ \t\r]*+$|\Z)|(?<!`)(?P<ticks>`{1,2}+)(?!`)[^\n]{1,1000}?(?P=ticks))"
    rb"|(?P<code>(?:\{%-?|\{\{[<%])\s*+(?P<tag>" + _CODE_TAG + rb")(?![\w-])(?![^\n{}]*/[>%]\}\})(?s:.*?)"
    rb"(?P<code_end>(?:\{%-?\s*+end|\{\{[<%]\s*+/\s*+)(?P=tag)\b[^}]{0,20}+\}\}?|\Z))"
    rb"|^(?P<statement>(?:import[ \t]++(?:[\"']|\{[ \t\r]*+$|\S[^\n]*?\bfrom[ \t]*+[\"'])"
    rb"|export[ \t]++(?:(?:const|let|var)[ \t]++[\w$]++[ \t]*+[=:]"
    rb"|(?:default|(?:async )?function)[ \t][^\n]*[({;>]|[{*]))"
    rb"[^\n]*+(?:\n(?![ \t\r]*+$)[^\n]*+)*+"
    rb"|-+8<-+[ \t\r]*+\n(?:[^\n]*+\n){0,100}?-+8<-+)"
    rb"|^[ \t>]*+(?:(?P<container>(?:!!!|\?\?\?\+?|===[+!]{0,2})[ \t]*+(?:[\w\x80-\xff-][\w\x80-\xff \t-]*+|(?=\"))"
    rb"(?:\"(?P<container_title>[^\n]*)\")?)(?=[ \t\r]*+$)"
    rb"|(?P<definition>:)(?=[ \t]++\S)"
    rb"|(?P<directive>" + b"|".join(_DIRECTIVE_LINES) + rb")(?=[ \t\r]{0,100}+$))"
    rb"|(?P<template>\{\{(?:[^{}`\n]|\n(?![ \t\r]*+\n)){1,1000}+\}\}|\{%[^{}`\n]{1,1000}+\})",
    re.MULTILINE,
)
_TITLE_GROUPS = ("bracketed_title", "title", "block_title", "callout_title", "container_title")
_ATTRIBUTE_LIST = r"\{(?::|[ \t]*+[.#]|[ \t]*+[\w-]++=)[^{}\n]*+\}"
# Inline extensions, which escaping would invalidate. They are matched in the source of a text node.
INLINE_SYNTAX = re.compile(
    rf"(?<!\\)(?P<open>\[(?=[^\[\]]{{1,500}}+\](?:\[[^\[\]]*+\]|{_ATTRIBUTE_LIST}))|(?<![\w=])==(?=\w)|(?<![\w^])\^\^(?=\w))"
    rf"|(?<=[^\s\\])(?P<close>\](?:\[[^\[\]]*+\]|{_ATTRIBUTE_LIST})|==(?![\w=])|\^\^(?![\w^]))"
    rf"|(?<!\\)(?P<attributes>{_ATTRIBUTE_LIST})"
    r"|(?:https?://|www\.)[!-;=?-~\xa1-\u1fff]*[\w/=#]"
    rf"|(?<!\\)(?:{TEMPLATE_TAG})"
    r"|(?<!\\)(?:\{/\*[^{}]*+\}|\{[\w:.-]++\})"
    r"|(?<!\\)\[(?:TOC|\[?_?(?i:toc)_?\]|-?@[^\[\]]++|\^[^\[\]\s]++)\]|\+\+[\w\"][\w+\"-]{0,100}\+\+|\\\(.{1,300}?\\\)"
    r"|(?<![\w\\])(?::[a-z0-9_+-]++:|(?:[^\W_]++(?:~[^\s~]{1,20}+~|\^[^\s^]{1,20}+\^))++[^\W_]*+)|%\d+\$[a-z]"
    rf"|(?<![\w:]):{{1,2}}[a-z][\w-]*+(?:\[[^\[\]]*+\](?:{_ATTRIBUTE_LIST})?|{_ATTRIBUTE_LIST})"
    rf"|{OVERLONG_REFERENCE.pattern}"
)
ATTRIBUTE_LIST_NAME = "attributes"


def mask_dialect_syntax(source: bytes) -> bytes:
    """Return UTF-8 text with the byte offsets of `source`, whose CommonMark structure is that of the dialect."""
    masked, position = bytearray(source), 0
    while match := _DIALECT_SYNTAX.search(source, position):
        position = match.end()
        if match["code"] and not match["code_end"]:  # the tag has no body
            position = match.start()
            source = _disable_tag(source, match["tag"], position)
        elif not match["unmasked"]:
            start = match.start(match.lastgroup or 0)
            masked[start:position] = _build_mask(match)
    return bytes(masked)


def _disable_tag(source: bytes, tag: bytes, position: int) -> bytes:
    """Rename `tag` from `position` on, where no end tag follows, so that the search for one is not repeated."""
    return source[:position] + re.sub(rb"(?<=[%<\s-])" + re.escape(tag), b"x" * len(tag), source[position:])


def _build_mask(match: re.Match[bytes]) -> bytes:
    construct = match.lastgroup or ""
    raw, start = match[construct], match.start(construct)
    if construct == "definition":
        return b"-"
    if construct == "template":
        return raw[:2] + b"x" * (len(raw) - 3) + raw[-1:]
    line_prefix = match.string[max(start - 100, 0) : start].rpartition(b"\n")[2]
    if construct == "code" and (b"\n" not in raw or line_prefix.strip(b" \t>")):  # inside a paragraph
        return b"`" + b"x" * (len(raw) - 2) + b"`"
    marker = b"-\t#" if construct == "container" else b"#"  # the tab sets the content indentation to four columns
    mask = bytearray(marker.ljust(len(raw)))
    for group in _TITLE_GROUPS:
        if match[group]:
            mask[match.start(group) - start : match.end(group) - start] = match[group]
    return bytes(mask)


def parse_inline_syntax(match: re.Match[str]) -> MarkupToken:
    """Convert a match of INLINE_SYNTAX."""
    if match["open"] or match["close"]:
        name = "Span" if match[0][0] in "[]" else match[0]
        return MarkupToken(TokenKind.OPEN if match["open"] else TokenKind.CLOSE, match[0], name)
    if match["attributes"]:
        return MarkupToken(TokenKind.PLACEHOLDER, match[0], ATTRIBUTE_LIST_NAME)
    return parse_template_tag(match[0])
