"""Grouping of the marked-up spans that have nothing to translate, such as `<b>42</b>`, a hashtag link or a formula."""

import re
from itertools import accumulate

from anytell.inputs.documents.context import LETTER
from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind, extract_text, match_tag_pairs

_MAX_ADDRESS_TOKENS = 16
_ADDRESS = re.compile(r"(?:[#@]\w|https?://)\S*")  # a hashtag, mention or URL, which tags may split
_SCRIPT_NAME = re.compile(r'^(?:sub|sup)$|="(?:sub|super)script"|baseline="-?[1-9]')  # HTML, Word and DrawingML
_FORMULA_PREFIX = re.compile(r"(?<![^\W_])(?:(?:[A-Z][a-z]?){1,9}|[a-z]{1,2})$")  # `H`, `CO` or `km`, but not a word
_FORMULA_SUFFIX = re.compile(r"(?:[A-Z][a-z]?){1,9}(?![^\W_])")
_VISIBLE_KINDS = (TokenKind.PLACEHOLDER, TokenKind.HARD_BREAK, TokenKind.LINE_BREAK)


def group_verbatim_spans(tokens: list[MarkupToken]) -> list[MarkupToken]:
    """Collapse each tag pair that has nothing to translate into a PLACEHOLDER if it is visible, else an ANNOTATION."""
    if not (pairs := match_tag_pairs(tokens)):
        return tokens
    text_counts = list(accumulate(token.kind is TokenKind.TEXT and bool(LETTER.search(token.text)) for token in tokens))
    output_tokens, index = [], 0
    while index < len(tokens):
        token, close_index = tokens[index], pairs.get(index, index)
        if close_index > index and (
            text_counts[close_index] == text_counts[index]
            or (close_index - index < _MAX_ADDRESS_TOKENS and _is_verbatim_pair(tokens[index : close_index + 1]))
        ):
            children = tuple(tokens[index : close_index + 1])
            is_visible = extract_text(children) or any(child.kind in _VISIBLE_KINDS for child in children)
            separates_words = any(child.kind in (TokenKind.TEXT, TokenKind.SOFT_BREAK) for child in children)
            kind = TokenKind.PLACEHOLDER if is_visible else TokenKind.ANNOTATION
            sample = children[1].sample if len(children) == 3 else ""
            token = MarkupToken(kind, "", " " if separates_words else "", children, sample)
            index = close_index
        output_tokens.append(token)
        index += 1
    return output_tokens


def _is_verbatim_pair(tokens: list[MarkupToken]) -> bool:
    text = extract_text(tokens)
    is_index = len(text) == 1 and _SCRIPT_NAME.search(tokens[0].text)
    return bool(is_index or _ADDRESS.fullmatch(text))


def attach_formula_letters(tokens: list[MarkupToken]) -> list[MarkupToken]:
    """Convert the letters around a grouped subscript or superscript, as in `H<sub>2</sub>O`, into placeholders."""
    output_tokens = []
    is_script = [bool(token.children and _SCRIPT_NAME.search(token.children[0].text)) for token in tokens]
    if not any(is_script):
        return tokens
    for index, token in enumerate(tokens):
        if token.kind is not TokenKind.TEXT:
            output_tokens.append(token)
            continue
        text = token.text
        head = match[0] if index and is_script[index - 1] and (match := _FORMULA_SUFFIX.match(text)) else ""
        precedes_script = index + 1 < len(tokens) and is_script[index + 1]
        tail_start = max(len(head), len(text) - 20)
        tail = match[0] if precedes_script and (match := _FORMULA_PREFIX.search(text, tail_start)) else ""
        if token.raw and not (token.raw.startswith(head) and token.raw.endswith(tail)):
            head = tail = ""
        body_raw, body = (value.removeprefix(head).removesuffix(tail) for value in (token.raw, text))
        output_tokens += _protect_text(head, token)
        output_tokens += [MarkupToken(TokenKind.TEXT, body_raw, body)] if body else []
        output_tokens += _protect_text(tail, token)
    return output_tokens


def _protect_text(text: str, source_token: MarkupToken) -> list[MarkupToken]:
    child = MarkupToken(TokenKind.TEXT, text if source_token.raw else "", text)
    return [MarkupToken(TokenKind.PLACEHOLDER, "", children=(child,))] if text else []
