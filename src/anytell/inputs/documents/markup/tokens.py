"""The format-independent token type. The `raw` strings of a token sequence concatenate to its source."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple


class TokenKind(Enum):
    TEXT = auto()
    OPEN = auto()  # with its CLOSE, encloses text: emphasis, a link
    CLOSE = auto()
    PLACEHOLDER = auto()  # occupies a word position and is copied verbatim: code, an image, a format argument
    ANNOTATION = auto()  # not part of the sentence; retains its approximate position: a comment, bookmark or timestamp
    SOFT_BREAK = auto()  # a line ending that is rendered as a space
    LINE_BREAK = auto()  # a rendered line ending that may be dropped if the translation is too short
    HARD_BREAK = auto()  # a mandatory break that a sentence may span: <br>, a subtitle cue boundary
    SOURCE_ONLY = auto()  # applies to the source wording alone, and is dropped from a translation: a ruby annotation
    BOUNDARY = auto()  # a delimiter that no sentence spans: a block tag, a list marker


class MarkupToken(NamedTuple):
    kind: TokenKind
    raw: str  # the exact source text
    text: str = ""  # for TEXT, the unescaped text; for OPEN and CLOSE, the name that pairs them
    children: tuple[MarkupToken, ...] = ()  # for a group, the tokens that it replaces
    sample: str = ""  # for a PLACEHOLDER that renders a number, digits that the translator may read in its position


BREAK_KINDS = (TokenKind.SOFT_BREAK, TokenKind.LINE_BREAK, TokenKind.HARD_BREAK)
CONTINUATION = "continuation"  # the `text` of a HARD_BREAK that is known to be inside a sentence
LINE_ENDING = re.compile(r"(\r\n|\n|\r)")
_SENTENCE_END = re.compile(r"[.!?:…。！？：؟।♪][\"'”’»“)\]\s]{0,4}$")
_ABBREVIATION = re.compile(r"\b(?:Mrs?|Ms|Dr|Prof|St|Mme|Mlle|Hr|Fr|Sr|Sra|vs|e\.g|i\.e)\.$")
SOFT_BREAK = r"(?<![ \t])[ \t]*+[\r\n][ \t\r\n\f]*"


def serialize_tokens(tokens: Iterable[MarkupToken]) -> str:
    return "".join(token.raw for token in tokens)


def extract_text(tokens: Iterable[MarkupToken]) -> str:
    """Return the text of the TEXT tokens, without markup or outer whitespace."""
    return "".join(token.text for token in tokens if token.kind is TokenKind.TEXT).strip()


def ends_sentence(text: str) -> bool:
    suffix = text.rstrip()[-8:]
    return bool(_SENTENCE_END.search(suffix)) and not _ABBREVIATION.search(suffix)


def tokenize_markup(
    source: str,
    pattern: re.Pattern[str],
    parse_match: Callable[[re.Match[str]], MarkupToken],
    unescape: Callable[[str], str] = str,
) -> Iterator[MarkupToken]:
    """Yield `parse_match(match)` for each match of `pattern`, and a TEXT token for the text between matches."""
    position = 0
    for match in pattern.finditer(source):
        if text := source[position : match.start()]:
            yield MarkupToken(TokenKind.TEXT, text, unescape(text))
        yield parse_match(match)
        position = match.end()
    if text := source[position:]:
        yield MarkupToken(TokenKind.TEXT, text, unescape(text))


def match_tag_pairs(tokens: Sequence[MarkupToken]) -> dict[int, int]:
    """Map each OPEN index to its CLOSE index and vice versa, omitting pairs that enclose an unpaired tag."""
    pairs: dict[int, int] = {}
    open_indices: list[int] = []
    for index, token in enumerate(tokens):
        if token.kind is TokenKind.OPEN:
            open_indices.append(index)
        elif token.kind is TokenKind.CLOSE:
            if open_indices and tokens[open_indices[-1]].text == token.text:
                pairs[index] = open_indices.pop()
                pairs[pairs[index]] = index
            else:
                open_indices.clear()
    return pairs
