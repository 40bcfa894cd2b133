"""Segmentation of text into translatable sentences and clauses, separated from the surrounding layout."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from anytell.inputs.text.casing import WordEncoder
from anytell.inputs.text.glossary import GlossaryMatcher
from anytell.inputs.text.literals import mask_literals
from anytell.inputs.text.normalization import normalize_source, remove_invisible_breaks
from anytell.inputs.text.protected_spans import (
    BREAK,
    CLOSE,
    OPEN,
    PLACEHOLDER,
    SYMBOL,
    MaskedText,
    Span,
    mask_markup,
)
from anytell.inputs.text.sentences import MAX_CLAUSE_WORDS, find_clause_boundaries, find_sentence_boundaries

_LAYOUT_CHARACTERS = rf"\s\u200b-\u200f{SYMBOL}{BREAK}•·|=~_#>"
_LEADING_LAYOUT = re.compile(rf"(?:{OPEN}*+[{_LAYOUT_CHARACTERS}{CLOSE}–—-])*+(?:\(?[{PLACEHOLDER}a-z]\)\s++)?")
_TRAILING_LAYOUT = re.compile(rf"(?:{CLOSE}*+[{_LAYOUT_CHARACTERS}{OPEN}])*+")  # matched against the reversed text
QUOTE = re.compile('["“”„«»「」『』]')
_QUOTE_AND_SPACES = re.compile(rf"{QUOTE.pattern}\s*+")


@dataclass(eq=False)
class TagPair:
    """A pair of tags that encloses `Segment.text[start:end]`. A tag that belongs to another segment is ""."""

    opening_tag: str
    closing_tag: str
    start: int
    end: int
    children: list[TagPair] = field(default_factory=list)

    def iter_descendants(self) -> Iterator[TagPair]:
        return chain.from_iterable((child, *child.iter_descendants()) for child in self.children)


class Segment(NamedTuple):
    """A sentence or clause, with its leading and trailing layout."""

    prefix: MaskedText
    body: MaskedText
    suffix: MaskedText
    text: str  # `body` without paired tags, and with PLACEHOLDER for every other span
    placeholders: list[Span]
    markup: TagPair  # root node without tags; its children are the outermost pairs
    has_previous_clause: bool  # in the same sentence
    has_next_clause: bool


def segment_text(
    text: str,
    to: str,
    source: str | None,
    terms: GlossaryMatcher | None,
    is_name: Callable[[str], bool] | None,
    *,
    encode: WordEncoder | None = None,
    clause_words: int = MAX_CLAUSE_WORDS,
) -> Iterator[Segment]:
    """Yield the segments of `text`, normalized. Their `prefix`, `body` and `suffix` cover all of it.

    Given `encode`, rare acronyms are masked. A sentence that must be split gets clauses of about `clause_words` words.
    """
    masked_text = mask_markup(remove_invisible_breaks(text))
    masked_text = masked_text._replace(text=normalize_source(masked_text.text))  # code and paths stay as typed
    if terms:
        masked_text = masked_text.mask_ranges(terms.find_terms(masked_text.text))
    for sentence in masked_text.split_at(find_sentence_boundaries(masked_text.text, source)):
        sentence = mask_literals(sentence, to, source, is_name, encode)
        boundaries = list(find_clause_boundaries(sentence.text, clause_words))
        for index, clause in enumerate(sentence.split_at(boundaries)):
            prefix, body, suffix = clause.split_at(_find_body_range(clause.text))
            yield Segment(prefix, body, suffix, *_extract_tag_tree(body), index > 0, index < len(boundaries))


def replace_body(segment: Segment, body: MaskedText) -> Segment:
    """Return `segment` with another masking of its body."""
    text, placeholders, markup = _extract_tag_tree(body)
    return segment._replace(body=body, text=text, placeholders=placeholders, markup=markup)


def _find_body_range(text: str) -> tuple[int, int]:
    """Return the offsets of `text` without leading and trailing whitespace, bullets, emoji and an unpaired quote."""
    start = _get_match_length(_LEADING_LAYOUT, text)
    end = len(text) - _get_match_length(_TRAILING_LAYOUT, text[start:][::-1])
    if len(QUOTE.findall(text)) == 1:
        start += _get_match_length(_QUOTE_AND_SPACES, text[start:end])
        end -= _get_match_length(_QUOTE_AND_SPACES, text[start:end][::-1])
    return start, end


def _get_match_length(pattern: re.Pattern, text: str) -> int:
    return match.end() if (match := pattern.match(text)) else 0


def _extract_tag_tree(body: MaskedText) -> tuple[str, list[Span], TagPair]:
    """Return the text of `body` without paired tags, its placeholder spans, and the root of its tag tree."""
    text, placeholders, stack = "", [], [TagPair("", "", 0, 0)]
    spans = iter(body.spans)
    tokens = re.split(f"([{OPEN}{CLOSE}{PLACEHOLDER}{SYMBOL}])", body.text) if body.spans else [body.text]
    for token in tokens:
        if token == OPEN:
            stack.append(TagPair(next(spans).source_text, "", len(text), 0))
            stack[-2].children.append(stack[-1])
        elif token == CLOSE:
            pair = stack.pop()
            pair.closing_tag, pair.end = next(spans).source_text, len(text)
            stack = stack or [TagPair("", "", 0, 0, [pair])]
        elif token in (PLACEHOLDER, SYMBOL):
            placeholders.append(next(spans))
            text += PLACEHOLDER
        else:
            text += token
    for pair in stack:
        pair.end = len(text)
    return text, placeholders, stack[0]
