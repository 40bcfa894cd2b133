"""HTML element categories, and the stack of open elements with the standard's implied end tags."""

from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto

_TEXT_LEVEL_ELEMENTS = {
    "a", "abbr", "acronym", "b", "bdi", "bdo", "big", "cite", "data", "del", "dfn", "em", "font", "i", "ins", "label",
    "mark", "nobr", "q", "rb", "rp", "rt", "rtc", "ruby", "s", "small", "span", "strike", "strong", "sub", "sup",
    "time", "u",
}  # fmt: skip
ICON_ELEMENTS = {"mat-icon", "md-icon", "v-icon"}  # their text is the name of a glyph
CODE_ELEMENTS = {"code", "kbd", "samp", "tt", "var", "pre"}
NON_TEXT_ELEMENTS = {"math", "svg", "script", "style", "textarea", "xmp"} | ICON_ELEMENTS
INLINE_ELEMENTS = _TEXT_LEVEL_ELEMENTS | ICON_ELEMENTS | (CODE_ELEMENTS - {"pre"}) | {"math", "svg"}

_PARAGRAPH_CLOSERS = {
    "address", "article", "aside", "blockquote", "center", "dd", "details", "dialog", "dir", "div", "dl", "dt",
    "fieldset", "figcaption", "figure", "footer", "form", "h1", "h2", "h3", "h4", "h5", "h6", "header", "hgroup", "hr",
    "li", "main", "menu", "nav", "ol", "p", "pre", "search", "section", "summary", "table", "ul", "xmp",
}  # fmt: skip
_SCOPE = ("table", "td", "th", "caption", "template", "object", "button")
_CELLS = ("td", "th", "caption")
_SECTIONS = ("thead", "tbody", "tfoot")
# For each start tag, the open elements that it closes, and the elements that hide those below them in the stack.
_IMPLIED_END_TAGS = {
    "li": (("li",), ("ul", "ol", "menu", *_SCOPE)),
    **dict.fromkeys(("dt", "dd"), (("dt", "dd"), ("dl", *_SCOPE))),
    **dict.fromkeys(("td", "th"), (_CELLS, ("table",))),
    "tr": (("tr", *_CELLS), ("table",)),
    **dict.fromkeys(_SECTIONS, ((*_SECTIONS, "tr", *_CELLS), ("table",))),
    "option": (("option",), ("select",)),
    "optgroup": (("optgroup", "option"), ("select",)),
    **dict.fromkeys(("rb", "rt", "rp"), (("rb", "rt", "rp"), ("ruby",))),
    "body": (("head",), ()),
}


class ContentMode(Enum):
    TRANSLATED = auto()
    VERBATIM = auto()
    RUBY_ANNOTATION = auto()


class OpenElements:
    """The stack of open elements. Every operation takes amortized constant time."""

    def __init__(self) -> None:
        self._stack: list[tuple[str, ContentMode]] = []
        self._indices_by_name: defaultdict[str, list[int]] = defaultdict(list)

    def __contains__(self, name: str) -> bool:
        return bool(self._indices_by_name[name])

    @property
    def content_mode(self) -> ContentMode:
        return self._stack[-1][1] if self._stack else ContentMode.TRANSLATED

    def open_element(self, name: str, content_mode: ContentMode) -> None:
        self._indices_by_name[name].append(len(self._stack))
        self._stack.append((name, content_mode))

    def close_element(self, name: str) -> None:
        """Close the innermost element `name`, if there is one, and the elements within it."""
        self._close_in_scope([name], ())

    def close_inline_elements(self) -> None:
        while self._stack and self._stack[-1][0] in INLINE_ELEMENTS:
            self._pop_element()

    def apply_implied_end_tags(self, start_tag_name: str) -> None:
        if start_tag_name in _PARAGRAPH_CLOSERS:
            self._close_in_scope(["p"], _SCOPE)
        if start_tag_name in _IMPLIED_END_TAGS:
            self._close_in_scope(*_IMPLIED_END_TAGS[start_tag_name])

    def _close_in_scope(self, names: Iterable[str], scope_names: Iterable[str]) -> None:
        scope_index = max(map(self._get_innermost_index, scope_names), default=-1)
        indices = [index for index in map(self._get_innermost_index, names) if index > scope_index]
        while indices and len(self._stack) > min(indices):
            self._pop_element()

    def _get_innermost_index(self, name: str) -> int:
        return indices[-1] if (indices := self._indices_by_name[name]) else -1

    def _pop_element(self) -> None:
        self._indices_by_name[self._stack.pop()[0]].pop()
