"""Segmentation of marked-up text into the phrases that are translated separately."""

import re
from collections.abc import Iterator
from itertools import pairwise

from anytell.inputs.documents.context import LETTER
from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind, ends_sentence, extract_text, match_tag_pairs

_LINK_NAME = re.compile(r"a|[Ll]ink|url|(?:\w+:)?hyperlink")
_LIST_SEPARATOR = re.compile(r"[•·‧∙⋅|｜]")  # never occurs inside a sentence
_ROW_SEPARATOR = re.compile(r"[/>»›→]|\s[-–—]\s")
_LABEL_COLON = re.compile(r"\s?(?::(?:\s+|$)|：)")


def split_phrases(tokens: list[MarkupToken]) -> list[list[MarkupToken]]:
    """Split `tokens`, whose tags are all paired, after a label, between the items of a row, and at footnote marks."""
    tokens, label_end = _find_label_end(tokens)
    spans = list(_iter_outer_spans(tokens))
    offsets = {0, label_end, len(tokens), *_find_row_offsets(tokens, spans), *_find_footnote_offsets(tokens, spans)}
    return [tokens[start:end] for start, end in pairwise(sorted(offsets))]


def _iter_outer_spans(tokens: list[MarkupToken]) -> Iterator[tuple[int, int]]:
    """Yield the index range of each outermost tag pair and of each token outside the pairs."""
    pairs, start = match_tag_pairs(tokens), 0
    while start < len(tokens):
        end = pairs.get(start, start) + 1
        yield start, end
        start = end


def _find_label_end(tokens: list[MarkupToken]) -> tuple[list[MarkupToken], int]:
    """Return the tokens, and the index after a leading label such as `<b>Warning:</b>` or `<b>Warning</b>:`, or 0."""
    if tokens[0].kind is not TokenKind.OPEN:
        return tokens, 0
    _, end = next(_iter_outer_spans(tokens))
    if extract_text(tokens[:end]).endswith((":", "：")):
        return tokens, end
    if end < len(tokens) and tokens[end].kind is TokenKind.TEXT and (match := _LABEL_COLON.match(tokens[end].text)):
        colon, token = match[0], tokens[end]
        if token.raw.startswith(colon) or not token.raw:
            remainder = MarkupToken(TokenKind.TEXT, token.raw.removeprefix(colon), token.text.removeprefix(colon))
            colon_token = MarkupToken(TokenKind.TEXT, token.raw[: len(colon)], colon)
            return [*tokens[:end], colon_token, remainder, *tokens[end + 1 :]], end + 1
    return tokens, 0


def _find_row_offsets(tokens: list[MarkupToken], spans: list[tuple[int, int]]) -> Iterator[int]:
    """Yield the index range of each gap between two items of a row, such as the links of a navigation bar."""
    pair_spans = [(start, end) for start, end in spans if tokens[start].kind is TokenKind.OPEN]
    has_outer_text = any(
        tokens[start].kind is TokenKind.TEXT and LETTER.search(tokens[start].text) for start, _ in spans
    )
    for (start, gap_start), (gap_end, _) in pairwise(pair_spans):
        gap = "".join(token.text for token in tokens[gap_start:gap_end] if token.kind is TokenKind.TEXT)
        are_links = _LINK_NAME.fullmatch(tokens[start].text) and _LINK_NAME.fullmatch(tokens[gap_end].text)
        is_row = not has_outer_text and (are_links or _ROW_SEPARATOR.search(gap))
        if is_row or (_LIST_SEPARATOR.search(gap) and not LETTER.search(gap)):
            yield from (gap_start, gap_end)


def _find_footnote_offsets(tokens: list[MarkupToken], spans: list[tuple[int, int]]) -> Iterator[int]:
    """Yield the index range of each run of placeholders that directly follows the end of a sentence."""
    for start, _ in spans:
        previous = tokens[start - 1]
        if start and tokens[start].kind is TokenKind.PLACEHOLDER and previous.kind is TokenKind.TEXT:
            end = start
            while end < len(tokens) and tokens[end].kind is TokenKind.PLACEHOLDER:
                end += 1
            precedes_space = end == len(tokens) or not tokens[end].text[:1].strip()
            if precedes_space and ends_sentence(previous.text) and previous.text[-1] not in " \xa0:：":
                yield from (start, end)
