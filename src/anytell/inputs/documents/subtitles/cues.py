"""Translation of subtitle cues. A sentence may span lines and cues; different speakers are translated separately."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.continuation import continues_sentence, split_ellipses
from anytell.inputs.documents.markup.inline import InlineTranslator
from anytell.inputs.documents.markup.tokens import (
    CONTINUATION,
    MarkupToken,
    TokenKind,
    ends_sentence,
    extract_text,
    serialize_tokens,
)

MAX_CUE_GAP_MS = 1500  # maximum interval between two cues that one sentence spans
_SPEAKER_DASH = re.compile(r"\s*(?:[-–—‐]+|>>|&gt;&gt;)\s*")
_SPEAKER_PREFIX = re.compile(r"[-–—‐\[(♪]|>>|[A-Z][A-Z .]{1,20}:")


class Cue(NamedTuple):
    span: tuple[int, int]  # offsets of the cue text in the file
    start_ms: int
    end_ms: int
    tokens: list[MarkupToken]  # each line ending is a LINE_BREAK


def translate_cues(text: str, cues: list[Cue], context: DocumentContext, escape: Callable[[str], str]) -> str:
    """Return the subtitle file `text` with its `cues` translated. Only cues without inner markup are merged."""
    tokens: list[MarkupToken] = []
    position, trailing_markup = 0, ""
    previous_end_ms = None  # None if the previous cue cannot be merged
    for cue in cues:
        prefix, body, suffix = _split_outer_markup(list(_mark_utterance_boundaries(cue.tokens)))
        is_plain_text = not _has_ruby(cue.tokens) and all(
            token.kind in (TokenKind.TEXT, TokenKind.LINE_BREAK, TokenKind.BOUNDARY) for token in body
        )
        if not is_plain_text:
            prefix, body, suffix = [], prefix + body + suffix, []
        is_adjacent = previous_end_ms is not None and 0 <= cue.start_ms - previous_end_ms <= MAX_CUE_GAP_MS
        can_merge = is_plain_text and is_adjacent and not _has_speaker_prefix(cue.tokens)
        separator = trailing_markup + text[position : cue.span[0]] + serialize_tokens(prefix)
        if can_merge and body:
            tokens[-1:] = _join_cues(tokens[-1], separator, body)
        else:
            tokens += [MarkupToken(TokenKind.BOUNDARY, separator), *body]
        position, trailing_markup = cue.span[1], serialize_tokens(suffix)
        previous_end_ms = cue.end_ms if is_plain_text else None
    translated_tokens = InlineTranslator(context, escape, move_unpaired_tags=True).translate_tokens(tokens)
    return serialize_tokens(translated_tokens) + trailing_markup + text[position:]


def _join_cues(last_token: MarkupToken, separator: str, body: list[MarkupToken]) -> list[MarkupToken]:
    """Return the last token of a cue, a HARD_BREAK, and the next cue. Continuation ellipses join the break."""
    first_token = body[0]
    if ellipses := split_ellipses(last_token, first_token):
        trailing, leading = ellipses
        last_token = MarkupToken(
            TokenKind.TEXT, last_token.raw.removesuffix(trailing), last_token.text.removesuffix(trailing)
        )
        first_token = MarkupToken(
            TokenKind.TEXT, first_token.raw.removeprefix(leading), first_token.text.removeprefix(leading)
        )
        separator = trailing + separator + leading
    is_continued = ellipses or continues_sentence(extract_text([last_token]), extract_text([first_token]))
    cue_break = MarkupToken(TokenKind.HARD_BREAK, separator, CONTINUATION if is_continued else "")
    return [last_token, cue_break, first_token, *body[1:]]


def _mark_utterance_boundaries(tokens: list[MarkupToken]) -> Iterator[MarkupToken]:
    """Yield the tokens of a cue, converting each line break that no sentence spans to a BOUNDARY."""
    lines: list[list[MarkupToken]] = [[]]
    line_endings = []
    for token in tokens:
        if token.kind is TokenKind.LINE_BREAK:
            lines.append([])
            line_endings.append(token.raw)
        else:
            lines[-1].append(token)
    is_style_merged = False
    for line, next_line, line_ending in zip(lines, [*lines[1:], []], [*line_endings, ""], strict=True):
        line_tokens = _annotate_speaker_dash(line[1:] if is_style_merged else line)
        is_continued = bool(extract_text(line) and extract_text(next_line)) and not _ends_utterance(line, next_line)
        is_style_merged = is_continued and _repeats_style(line, next_line)
        if is_style_merged:  # "<i>one</i>\n<i>two</i>" is one italic span, so the inner tags join the line break
            yield from line_tokens[:-1]
            yield MarkupToken(TokenKind.LINE_BREAK, line[-1].raw + line_ending + next_line[0].raw)
        else:
            yield from line_tokens
            if line_ending:
                yield MarkupToken(TokenKind.LINE_BREAK if is_continued else TokenKind.BOUNDARY, line_ending)


def _ends_utterance(line: list[MarkupToken], next_line: list[MarkupToken]) -> bool:
    """Return whether `next_line` starts a new speaker, a new sentence, or a differently styled caption."""
    text = extract_text(line)
    if _has_speaker_prefix(next_line) or text.endswith(("]", ")")) or ends_sentence(text):
        return True
    has_style_tag = line[-1].kind is TokenKind.CLOSE or next_line[0].kind is TokenKind.OPEN
    return has_style_tag and not _repeats_style(line, next_line) and not extract_text(next_line)[0].islower()


def _repeats_style(line: list[MarkupToken], next_line: list[MarkupToken]) -> bool:
    """Return whether `next_line` reopens the tag that is closed at the end of `line`."""
    last_token, next_token = line[-1], next_line[0]
    return (
        last_token.kind is TokenKind.CLOSE
        and next_token.kind is TokenKind.OPEN
        and last_token.text == next_token.text
        and next_token in line
    )


def _has_ruby(tokens: list[MarkupToken]) -> bool:
    return any(token.kind is TokenKind.SOURCE_ONLY for token in tokens)


def _has_speaker_prefix(tokens: list[MarkupToken]) -> bool:
    return bool(_SPEAKER_PREFIX.match(extract_text(tokens))) or serialize_tokens(tokens[:1]).startswith(("<v ", "<v."))


def _annotate_speaker_dash(line: list[MarkupToken]) -> list[MarkupToken]:
    """Convert a leading speaker dash to an ANNOTATION, which excludes it from the translator input."""
    for index, token in enumerate(line):
        if token.kind is TokenKind.TEXT:
            raw_match, text_match = _SPEAKER_DASH.match(token.raw), _SPEAKER_DASH.match(token.text)
            if not raw_match or not text_match or re.match(r"-\d", token.text):
                break
            text_token = MarkupToken(TokenKind.TEXT, token.raw[raw_match.end() :], token.text[text_match.end() :])
            return [*line[:index], MarkupToken(TokenKind.ANNOTATION, raw_match[0]), text_token, *line[index + 1 :]]
    return line


def _split_outer_markup(tokens: list[MarkupToken]) -> tuple[list[MarkupToken], list[MarkupToken], list[MarkupToken]]:
    """Split `tokens` into a prefix, a body from the first to the last non-blank TEXT token, and a suffix."""
    text_indices = [index for index, token in enumerate(tokens) if token.kind is TokenKind.TEXT and token.text.strip()]
    if not text_indices:
        return tokens, [], []
    start, end = text_indices[0], text_indices[-1] + 1
    return tokens[:start], tokens[start:end], tokens[end:]
