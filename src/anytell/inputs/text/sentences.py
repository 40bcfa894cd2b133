"""Sentence boundary detection, and splitting of long sentences into clauses. Input text may be masked."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise

import sentencex

from anytell.inputs.language_detection import detect_languages
from anytell.inputs.languages import is_unspaced_language
from anytell.inputs.text.markers import PLACEHOLDERS
from anytell.inputs.text.protected_spans import BREAK, CLOSE, OPEN, PLACEHOLDER, SYMBOL
from anytell.inputs.text.quantities.notation import DOTTED_ORDINAL_LANGUAGES
from anytell.inputs.text.writing_systems import find_token_spans, is_unspaced_character

MAX_CLAUSE_WORDS = 64  # a Han character counts as 0.6 words and a punctuation mark as 0.25
_WINDOW_LENGTH = 2000  # characters per call of sentencex, whose time is quadratic in the number of sentences

_TERMINATORS = ".!?…。！？।؟۔"
_QUOTES = '"“”„«»「」『』'
_LINE_BREAK = re.compile(rf"\s{{4,}}|[\n\r\t\v\f\x1c-\x1f\x85\u2028\u2029{BREAK}|]+|\s[•·](?=\s)")
_INTERNAL_TERMINATOR = re.compile(rf"[{_TERMINATORS}][^\w{_TERMINATORS}]*+\w")
# Replaced with spaces in the input of sentencex, which never splits a quotation and does not recognize tags or emoji.
_IGNORED_CHARACTERS = _QUOTES + OPEN + CLOSE + SYMBOL
_IGNORED_TO_SPACE = str.maketrans(dict.fromkeys(_IGNORED_CHARACTERS, " "))
_SENTENCE_SUFFIX = re.compile(rf"[\s{_IGNORED_CHARACTERS}]*(?<!\s«)\s|[”」』{CLOSE}{SYMBOL}]*")
_HONORIFIC = re.compile(r"\b(?:M|MM|Mme|Mlle|Mr|Mrs|Ms|Dr|Prof|St|Hr)\.$")
_ORDINAL = re.compile(r"\w \d\d?\.$")
_PUNCTUATION_SCORES = ((_TERMINATORS, 5), (";:；：—–", 4), (",，", 3), (")）、", 2))
_CONJUNCTION = re.compile(r"(?:and|but|or|which|while|because|that|when|und|aber|oder|et|mais|ou|qui|que)\b")


def find_sentence_boundaries(text: str, lang: str | None = None) -> Iterator[int]:
    """Yield the offsets between sentences. A line break, tab, bar, bullet or four spaces always end a sentence."""
    for start, end in pairwise([0, *(match.end() for match in _LINE_BREAK.finditer(text)), len(text)]):
        if 0 < start < end:
            yield start
        if _INTERNAL_TERMINATOR.search(text, start, end):
            lang = lang or next((code for code, _ in detect_languages(text[:2000])), "en")
            yield from (start + offset for offset in _find_boundaries_in_line(text[start:end], lang))


def _find_boundaries_in_line(line: str, lang: str) -> Iterator[int]:
    """Yield the boundaries of overlapping windows. Those near the end of a window are left to the next one."""
    start = 0
    while len(line) - start > _WINDOW_LENGTH:
        limit = _WINDOW_LENGTH - 100
        offsets = [
            offset
            for offset in _find_boundaries_in_window(line[start : start + _WINDOW_LENGTH], lang)
            if offset < limit
        ]
        yield from (start + offset for offset in offsets)
        start += offsets[-1] if offsets else limit - 100
    yield from (start + offset for offset in _find_boundaries_in_window(line[start:], lang))


def _find_boundaries_in_window(line: str, lang: str) -> Iterator[int]:
    splitter_input, previous_end = line.translate(_IGNORED_TO_SPACE), 0
    for sentence in sentencex.segment("en" if is_unspaced_language(lang) else lang, splitter_input):
        if not (sentence := sentence.strip()) or (start := splitter_input.find(sentence, previous_end)) < 0:
            continue
        if previous_end and _is_sentence_boundary(line, previous_end, start, lang):
            suffix_match = _SENTENCE_SUFFIX.match(line, previous_end, start)
            yield suffix_match.end() if suffix_match else start
        previous_end = start + len(sentence)


def _is_sentence_boundary(line: str, previous_end: int, next_start: int, lang: str) -> bool:
    """Return whether to accept the boundary that sentencex proposes between `previous_end` and `next_start`."""
    left_context = line[max(previous_end - 8, 0) : previous_end]
    separator, next_character = line[previous_end:next_start], line[next_start]
    has_quote = any(quote in separator for quote in _QUOTES)
    return not (
        (not separator and left_context[-1].isascii() and not is_unspaced_character(next_character))
        or (has_quote and (next_character.islower() or next_character in ",;，"))  # as in: "Go!" he said.
        or _HONORIFIC.search(left_context)
        or (lang in DOTTED_ORDINAL_LANGUAGES and _ORDINAL.search(left_context))
    )


def find_clause_boundaries(sentence: str, clause_words: int = MAX_CLAUSE_WORDS) -> Iterator[int]:
    """Yield offsets that limit each clause to MAX_CLAUSE_WORDS words and len(PLACEHOLDERS) placeholders.

    A sentence above the word limit is split into clauses of at most `clause_words` words where punctuation allows.
    """
    is_short = len(sentence) <= (2 * MAX_CLAUSE_WORDS if sentence.isascii() else MAX_CLAUSE_WORDS)
    if is_short and sentence.count(PLACEHOLDER) + sentence.count(SYMBOL) <= len(PLACEHOLDERS):
        return
    token_starts = [start for start, _ in find_token_spans(sentence)]
    cumulative_words = [0.0, *accumulate(_get_token_weight(sentence[start]) for start in token_starts)]
    cumulative_placeholders = [0, *accumulate(sentence[start] in (PLACEHOLDER, SYMBOL) for start in token_starts)]
    first_index = 0
    while True:
        word_limit = bisect_right(cumulative_words, cumulative_words[first_index] + MAX_CLAUSE_WORDS)
        placeholder_limit = bisect_right(
            cumulative_placeholders, cumulative_placeholders[first_index] + len(PLACEHOLDERS)
        )
        last_index = min(word_limit, placeholder_limit) - 1
        if cumulative_words[-1] > MAX_CLAUSE_WORDS > clause_words:
            short_index = bisect_right(cumulative_words, cumulative_words[first_index] + clause_words) - 1
            indices = range(first_index + 1 + (short_index - first_index) // 4, short_index + 1)
            if short_index < last_index and any(
                _score_boundary(sentence, token_starts, index) > 1 for index in indices
            ):
                last_index = short_index
        if last_index >= len(token_starts):
            return
        midpoint = (first_index + len(token_starts)) / 2
        candidates = range(first_index + 1 + (last_index - first_index) // 4, last_index + 1)
        first_index = max(
            candidates, key=lambda index: (_score_boundary(sentence, token_starts, index), -abs(index - midpoint))
        )
        yield token_starts[first_index]


def _get_token_weight(first_character: str) -> float:
    """Return the contribution of a token to the word count."""
    if not first_character.isalnum() or first_character in (OPEN, CLOSE):
        return 0.25
    return 0.6 if is_unspaced_character(first_character) else 1


def _score_boundary(sentence: str, token_starts: list[int], token_index: int) -> int:
    """Score a clause boundary before the token at `token_index`; higher is better."""
    start, previous_character = token_starts[token_index], sentence[token_starts[token_index - 1]]
    if not (sentence[start - 1].isspace() or is_unspaced_character(previous_character)):
        return -1
    if not (sentence[start].isalnum() or sentence[start] in _QUOTES) or token_index > len(token_starts) - 4:
        return -1
    punctuation_score = next((score for marks, score in _PUNCTUATION_SCORES if previous_character in marks), 0)
    conjunction_score = 1 if _CONJUNCTION.match(sentence, start) else 0
    return 2 * punctuation_score + conjunction_score
