"""Translation of SubRip and WebVTT subtitles."""

import html
import re
from collections.abc import Iterator
from itertools import batched, zip_longest

from pysubs2.time import timestamp_to_ms

from anytell.errors import InputError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.html_tokenizer import OVERLONG_REFERENCE
from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind, tokenize_markup
from anytell.inputs.documents.subtitles.cues import Cue, translate_cues
from anytell.inputs.documents.subtitles.substation import OVERRIDE_PATTERN, pair_style_overrides, parse_override
from anytell.inputs.languages import normalize_language

_TIMESTAMP = r"-?(?:(\d{1,4}):)?(\d{1,2}):(\d{1,2})(?:[.,](\d{1,3})\d*)?"
_TIMING_LINE = re.compile(rf"(?<![^\r\n])[ \t\ufeff]*{_TIMESTAMP}[ \t]*-+>[ \t]*{_TIMESTAMP}[^\r\n]*(?:\r*\n|\r)?")
_EXAMPLE_TIMING_LINE = "00:00:01,000 --> 00:00:02,000"
_NEXT_CUE_NUMBER = re.compile(r"(?<![^\r\n])[ \t\ufeff]*\d+\s*\Z")
_BLANK_LINE = re.compile(r"\A[\r\n]|\n\r*\n|\r\r(?!\n)")
_WORD_TIMESTAMP = re.compile(r"<\d+:[\d:.]+>")
_MARKUP = re.compile(
    rf"(?P<line_break>(?<![ \t])[ \t]*+[\r\n]+[ \t]*|\\N)|{OVERRIDE_PATTERN}|{_WORD_TIMESTAMP.pattern}"
    r"|(?P<ruby></?ruby>|<rt>[^<]*+(?:</rt>)?)"
    rf"|(?P<verbatim><lang[ .][^<>]*+>(?s:.){{0,1000}}?</lang>|{OVERLONG_REFERENCE.pattern})"
    r"|(?:<|\{(?=/?[bius]\}))(?P<slash>/?)(?P<tag>[A-Za-z]\w*+)(?:(?:[\s.][^<>\r\n]*+|/)?>|(?<=[{/][bius])\})"
)
# The payload of a WebVTT metadata track: a thumbnail address or JSON.
_METADATA_PAYLOAD = re.compile(
    r'\s*+(?:\S+(?:#xywh=\S++|\.(?i:jpe?g|png|webp|avif|gif)(?:\?\S*+)?)|\[?\s*+\{\s*+"(?s:.*))'
)
_LANGUAGE_HEADER = re.compile(r"(?<=\nLanguage: )[\w-]+")


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    return context.transform_text(data, lambda text: _translate_subtitles(text, context))


def _translate_subtitles(text: str, context: DocumentContext) -> str:
    is_vtt = text.lstrip().startswith("WEBVTT")
    if first_timing := _TIMING_LINE.search(text):
        match = _LANGUAGE_HEADER.search(text, 0, first_timing.start())
        if match and normalize_language(match[0]) != normalize_language(context.target_language):
            text = text[: match.start()] + context.target_language + text[match.end() :]
    elif text.strip() and not is_vtt:
        raise InputError(
            f"{context.file_name} has no subtitle cue: expected a timing line such as {_EXAMPLE_TIMING_LINE}"
        )
    cues = list(_parse_cues(text, is_vtt, context))
    return translate_cues(text, cues, context, _escape_vtt if is_vtt else _escape_srt)


def _parse_cues(text: str, is_vtt: bool, context: DocumentContext) -> Iterator[Cue]:
    """Yield the cues of `text`.

    A WebVTT cue ends at a blank line. A SubRip cue may contain blank lines and ends at the number of the next cue.
    """
    timings = list(_TIMING_LINE.finditer(text))
    for timing, next_timing in zip_longest(timings, timings[1:]):
        body = text[timing.end() : next_timing.start() if next_timing else None]
        if re.search(r"\d[ \t]*-->[ \t]*\d", body):
            line_number = text.count("\n", 0, timing.end() + body.index("-->")) + 1
            raise InputError(
                f"{context.file_name}, line {line_number}: invalid cue timing, "
                f"expected the format {_EXAMPLE_TIMING_LINE}"
            )
        terminator = _BLANK_LINE.search(body) if is_vtt else next_timing and _NEXT_CUE_NUMBER.search(body)
        if terminator:
            body = body[: terminator.start()]
        body = body.rstrip()
        if is_vtt and _METADATA_PAYLOAD.fullmatch(body):
            continue
        start_ms, end_ms = map(timestamp_to_ms, batched(timing.groups("0"), 4, strict=True))
        tokens = list(tokenize_markup(body, _MARKUP, _parse_markup, html.unescape if is_vtt else str))
        if _WORD_TIMESTAMP.search(body):  # per-word tags must retain their order relative to the timestamps
            text_kinds = (TokenKind.TEXT, TokenKind.LINE_BREAK)
            tokens = [
                token if token.kind in text_kinds else MarkupToken(TokenKind.ANNOTATION, token.raw) for token in tokens
            ]
        yield Cue((timing.end(), timing.end() + len(body)), start_ms, end_ms, pair_style_overrides(tokens))


def _parse_markup(match: re.Match[str]) -> MarkupToken:
    tag_name = (match["tag"] or "").lower()
    if match["line_break"] or tag_name == "br":
        return MarkupToken(TokenKind.LINE_BREAK, match[0])
    if match["ruby"] or match["verbatim"]:
        return MarkupToken(TokenKind.SOURCE_ONLY if match["ruby"] else TokenKind.PLACEHOLDER, match[0])
    if tag_name:
        return MarkupToken(TokenKind.CLOSE if match["slash"] else TokenKind.OPEN, match[0], tag_name)
    return parse_override(match[0])


def _escape_vtt(text: str) -> str:
    return html.escape(text, quote=False)


def _escape_srt(text: str) -> str:
    """Replace markup characters in `text` with homoglyphs, because SubRip has no escape syntax."""
    return re.sub(r"<(?=[A-Za-z/])", "‹", text).replace("{\\", "{").replace("-->", "→")
