"""A lossless HTML tokenizer: each token retains its exact source text."""

import html
import re
from html.parser import HTMLParser
from itertools import accumulate
from typing import Literal, NamedTuple

_ATTRIBUTE = re.compile(r"""([^\s/>][^\s/>=]*+)(?:\s*+=\s*+("[^"]*"|'[^']*'|[^\s>]*))?""")
OVERLONG_REFERENCE = re.compile(r"&#\d{32,}+;?")  # `html.unescape` raises ValueError beyond 4,300 digits
_TAG_NAME = re.compile(r"<[^\s/>]+")

type HtmlTokenKind = Literal["text", "start", "self_closing", "end", "other"]


class HtmlToken(NamedTuple):
    kind: HtmlTokenKind
    raw: str
    name: str
    attributes: dict[str, str]


class _ParserEvent(NamedTuple):
    line_number: int
    column: int
    kind: HtmlTokenKind
    name: str
    attributes: dict[str, str]


class _EventRecorder(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.events: list[_ParserEvent] = []

    def record_event(
        self, kind: HtmlTokenKind, name: str = "", attrs: list[tuple[str, str | None]] | None = None
    ) -> None:
        """Append an event at the current position. Consecutive text events are merged."""
        if kind == "text" and self.events and self.events[-1].kind == "text":
            return
        attributes = {key: value or "" for key, value in reversed(attrs or []) if "\0" not in (value or "")}
        self.events.append(_ParserEvent(*self.getpos(), kind, name, attributes))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.record_event("start", tag, attrs)

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.record_event("self_closing", tag, attrs)

    def handle_endtag(self, tag: str) -> None:
        self.record_event("end", tag)

    def handle_data(self, data: str) -> None:
        self.record_event("text")

    def handle_comment(self, data: str) -> None:
        self.record_event("other")

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]


def tokenize_html(source: str) -> list[HtmlToken]:
    """Split `source` into tokens whose `raw` strings concatenate to `source`.

    As in a browser, an unterminated tag or comment extends to the end of the input.
    """
    parser = _EventRecorder()
    masked_source = OVERLONG_REFERENCE.sub(lambda match: "\0" * len(match[0]), source)
    parser.feed(masked_source + "\n")  # the newline flushes trailing text
    parser.record_event("other")  # covers the input that the parser has not consumed
    line_offsets = [0, *accumulate(len(line) + 1 for line in source.split("\n"))]
    starts = [0, *(line_offsets[event.line_number - 1] + event.column for event in parser.events[1:])]
    ends = [*starts[1:], len(source)]
    return [
        HtmlToken(event.kind, raw, event.name, event.attributes)
        for start, end, event in zip(starts, ends, parser.events, strict=True)
        if (raw := source[start:end])
    ]


def set_tag_attributes(tag: str, attributes: dict[str, str]) -> str:
    """Return the HTML or XML start tag with `attributes` set. Existing attributes retain their positions."""
    if not attributes or not (name_match := _TAG_NAME.match(tag)):
        return tag
    pending = {key.lower(): (key, html.escape(value).replace("&#x27;", "'")) for key, value in attributes.items()}
    fragments, position = [name_match[0]], name_match.end()
    for match in _ATTRIBUTE.finditer(tag, position):
        replacement = pending.pop(match[1].lower(), None)
        fragments += [tag[position : match.start()], f'{match[1]}="{replacement[1]}"' if replacement else match[0]]
        position = match.end()
    return "".join([*fragments, *(f' {key}="{value}"' for key, value in pending.values()), tag[position:]])
