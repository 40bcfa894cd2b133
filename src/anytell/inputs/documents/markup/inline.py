"""Translation of text with inline markup, which is encoded as `<g1>..</g1>` and `<x1/>` tags and then restored."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, groupby

from anytell.inputs.documents.context import LETTER, DocumentContext
from anytell.inputs.documents.markup import reflow
from anytell.inputs.documents.markup.continuation import continues_line
from anytell.inputs.documents.markup.phrases import split_phrases
from anytell.inputs.documents.markup.tokens import (
    BREAK_KINDS,
    CONTINUATION,
    MarkupToken,
    TokenKind,
    ends_sentence,
    extract_text,
    match_tag_pairs,
)
from anytell.inputs.documents.markup.verbatim_spans import attach_formula_letters, group_verbatim_spans
from anytell.inputs.documents.markup.word_tags import WordTagAdapter, insert_samples, remove_samples

MAX_HARD_BREAKS_PER_SENTENCE = 3
_TAG = re.compile(r"(</?g\d+>|<x\d+/>)")
_INNER_WHITESPACE = re.compile(r"((?:<g\d+>){1,9})(\s+)|(?<!\s)(\s++)((?:</g\d+>)+)")

type TokensByTag = dict[str, list[MarkupToken]]


@dataclass(frozen=True)
class InlineTranslator:
    context: DocumentContext
    escape: Callable[[str], str] = str  # escapes translated text so that it is not parsed as markup
    move_unpaired_tags: bool = False  # if false, an unpaired tag ends the sentence, which preserves the nesting
    is_valid: Callable[[list[MarkupToken]], bool] | None = None  # an additional constraint on a translated sentence

    def translate_tokens(self, tokens: list[MarkupToken]) -> list[MarkupToken]:
        """Translate the text of `tokens`. A sentence whose translation equals its source retains its tokens."""
        output_tokens: list[MarkupToken] = []
        for block in _split_tokens(tokens, lambda _, token: token.kind is TokenKind.BOUNDARY):
            if not LETTER.search(extract_text(block)):
                output_tokens += block
                continue
            for passage in _split_passages(block):
                output_tokens += self._translate_passage(passage)
        return output_tokens

    def _translate_passage(self, tokens: list[MarkupToken]) -> Iterator[MarkupToken]:
        pairs = match_tag_pairs(tokens)
        unpaired_indices = {
            index
            for index, token in enumerate(tokens)
            if token.kind in (TokenKind.OPEN, TokenKind.CLOSE) and index not in pairs
        }
        if self.move_unpaired_tags:
            tokens = [
                MarkupToken(TokenKind.ANNOTATION, "", children=(token,)) if index in unpaired_indices else token
                for index, token in enumerate(tokens)
            ]
            unpaired_indices.clear()
        for segment in _split_tokens(tokens, lambda index, _: index in unpaired_indices):
            yield from _flatten_groups(_edit_content(group_verbatim_spans(segment), self._translate_phrases))

    def _translate_phrases(self, tokens: list[MarkupToken]) -> list[MarkupToken]:
        if all(token.kind is TokenKind.TEXT for token in tokens):
            return self._translate_sentence(tokens)
        phrases = split_phrases(attach_formula_letters(tokens))
        translations = [_edit_content(phrase, self._translate_sentence) for phrase in phrases]
        return tokens if translations == phrases else [token for phrase in translations for token in phrase]

    def _translate_sentence(self, tokens: list[MarkupToken]) -> list[MarkupToken]:
        if not LETTER.search(extract_text(tokens)):
            return tokens
        content_tokens = [token for token in tokens if token.kind is not TokenKind.SOURCE_ONLY]
        source, tokens_by_tag, anchors = _encode_tags(content_tokens)
        adapter = WordTagAdapter(source, tokens_by_tag)
        translation = self._translate_tagged_text(adapter.text, tokens_by_tag)
        if translation == adapter.text:
            return tokens
        translation = adapter.restore_tags(_move_whitespace_outside_tags(translation, tokens_by_tag))
        anchor_spans = reflow.align_anchors(anchors, translation)
        if anchor_spans is not None and _has_valid_tags(translation, tokens_by_tag):
            translated_tokens = list(self._restore_markup(translation, tokens_by_tag, anchor_spans))
            if not self.is_valid or self.is_valid(translated_tokens):
                return translated_tokens
        return self._translate_fragments(content_tokens)

    def _translate_tagged_text(self, text: str, tokens_by_tag: TokensByTag) -> str:
        """Translate `text` with sample numbers for its placeholders. If that loses one or has no effect, use tags."""
        samples = {
            tag: tokens[0].sample for tag, tokens in tokens_by_tag.items() if len(tokens) == 1 and tokens[0].sample
        }
        sample_text = insert_samples(text, samples) if samples else None
        translation = remove_samples(self.context.translate_text(sample_text), samples) if sample_text else None
        return translation if translation and translation != text else self.context.translate_text(text)

    def _translate_fragments(self, tokens: list[MarkupToken]) -> list[MarkupToken]:
        """Translate the fragments between hard breaks separately or, if there are none, those between tags.

        This is the fallback for a translation that does not match the markup.
        """
        if any(token.kind is TokenKind.HARD_BREAK for token in tokens):
            delimiter_kinds = {TokenKind.HARD_BREAK}
        else:
            delimiter_kinds = {TokenKind.OPEN, TokenKind.CLOSE, TokenKind.PLACEHOLDER}
        fragments = _split_tokens(tokens, lambda _, token: token.kind in delimiter_kinds)
        return [token for fragment in fragments for token in self._translate_passage(fragment)]

    def _restore_markup(
        self, translation: str, tokens_by_tag: TokensByTag, anchor_spans: list[tuple[reflow.Span, MarkupToken]]
    ) -> Iterator[MarkupToken]:
        """Tokenize `translation`, replacing its tags and `anchor_spans` with the source tokens."""
        edits = [(span, [token]) for span, token in anchor_spans]
        edits += [
            (match.span(), tokens_by_tag[match[0]]) for match in _TAG.finditer(translation) if match[0] in tokens_by_tag
        ]
        edits.sort(key=lambda edit: edit[0])
        edits.append(((len(translation), len(translation)), []))
        position = 0
        for (start, end), tokens in edits:
            if text := translation[position:start]:
                yield MarkupToken(TokenKind.TEXT, self.escape(text), text)
            yield from tokens
            position = end


def _split_tokens(
    tokens: list[MarkupToken], is_delimiter: Callable[[int, MarkupToken], bool]
) -> Iterator[list[MarkupToken]]:
    """Split `tokens` at each delimiter. Delimiters are yielded as single-element lists."""
    start = 0
    for index, token in enumerate(tokens):
        if is_delimiter(index, token):
            yield tokens[start:index]
            yield [token]
            start = index + 1
    yield tokens[start:]


def _split_passages(block: list[MarkupToken]) -> Iterator[list[MarkupToken]]:
    """Split `block` at its hard breaks, except those inside a complete sentence that continues across them."""
    # Lines are at even indices and hard breaks at odd indices.
    segments = list(_split_tokens(block, lambda _, token: token.kind is TokenKind.HARD_BREAK))
    texts = [extract_text(segment) for segment in segments]
    start = 0
    for end in range(0, len(segments), 2):
        if end + 2 < len(segments) and texts[end]:
            is_marked = segments[end + 1][0].text == CONTINUATION
            if is_marked or continues_line(texts[end], texts[end + 2]):
                continue
        is_complete_sentence = not texts[start][:1].islower() and ends_sentence(texts[end])
        if is_complete_sentence and end - start <= 2 * MAX_HARD_BREAKS_PER_SENTENCE:
            yield [token for segment in segments[start : end + 1] for token in segment]
        else:
            yield from segments[start : end + 1]
        yield from segments[end + 1 : end + 2]
        start = end + 2


def _flatten_groups(tokens: Sequence[MarkupToken]) -> Iterator[MarkupToken]:
    for token in tokens:
        if token.children:
            yield from _flatten_groups(token.children)
        else:
            yield token


def _edit_content(
    tokens: list[MarkupToken], edit: Callable[[list[MarkupToken]], list[MarkupToken]]
) -> list[MarkupToken]:
    """Apply `edit` to the tokens within the outer whitespace, annotations, and tag pairs that enclose all the text."""

    def is_blank(token: MarkupToken) -> bool:
        if token.kind is TokenKind.TEXT:
            return not token.text.strip()
        return token.kind in (TokenKind.ANNOTATION, *BREAK_KINDS)

    pairs, start, end = match_tag_pairs(tokens), 0, len(tokens)
    while start < end:
        if is_blank(tokens[start]):
            start += 1
        elif is_blank(tokens[end - 1]):
            end -= 1
        elif pairs.get(start) == end - 1:
            start, end = start + 1, end - 1
        else:
            break
    return tokens[:start] + edit(tokens[start:end]) + tokens[end:]


def _encode_tags(tokens: list[MarkupToken]) -> tuple[str, TokensByTag, list[reflow.Anchor]]:
    """Return the translator input, the tokens that each of its tags encodes, and an anchor for each omitted token."""
    tag_by_index = _assign_tags(tokens)
    tokens_by_tag: TokensByTag = {}
    omitted_tokens: list[tuple[MarkupToken, int, str]] = []  # token, offset, preceding character
    fragments: list[str] = []
    length, last_character = 0, ""
    for index, token in enumerate(tokens):
        if tag := tag_by_index.get(index):
            fragment = "" if tag in tokens_by_tag else tag
            tokens_by_tag.setdefault(tag, []).append(token)
            if token.kind is TokenKind.PLACEHOLDER:
                last_character = ">"
        elif token.kind is TokenKind.TEXT:
            follows_omitted_token = omitted_tokens and omitted_tokens[-1][1] >= length - 1
            fragment = token.text.lstrip(" ") if last_character == " " and follows_omitted_token else token.text
            last_character = fragment[-1:] or last_character
        else:
            omitted_tokens.append((token, length if last_character else 0, last_character))
            next_text = extract_text(tokens[index + 1 : index + 3])
            is_within_cjk_text = reflow.CJK_CHARACTER.match(last_character) and reflow.CJK_CHARACTER.match(next_text)
            is_space = token.kind in BREAK_KINDS or token.text == " "
            fragment = " " if is_space and last_character.strip() and not is_within_cjk_text else ""
            last_character = fragment or last_character
        fragments.append(fragment)
        length += len(fragment)
    anchors = [reflow.Anchor(token, offset / length, character) for token, offset, character in omitted_tokens]
    return "".join(fragments), tokens_by_tag, anchors


def _assign_tags(tokens: list[MarkupToken]) -> dict[int, str]:
    """Map the index of each OPEN, CLOSE and PLACEHOLDER to a tag that does not occur in the text.

    Adjacent placeholders share one tag, as do pairs that enclose the same text.
    """
    literal_tags = set(_TAG.findall(extract_text(tokens)))
    paired_tags = ((f"<g{n}>", f"</g{n}>") for n in count(1) if literal_tags.isdisjoint((f"<g{n}>", f"</g{n}>")))
    placeholder_tags = (f"<x{n}/>" for n in count(1) if f"<x{n}/>" not in literal_tags)
    pairs = match_tag_pairs(tokens)
    tag_by_index: dict[int, str] = {}
    for kind, indices in groupby(range(len(tokens)), key=lambda index: tokens[index].kind):
        if kind is TokenKind.PLACEHOLDER:
            tag_by_index |= dict.fromkeys(indices, next(placeholder_tags))
        elif kind is TokenKind.OPEN:
            for open_index in indices:
                close_index = pairs[open_index]
                if pairs.get(open_index - 1) == close_index + 1:
                    tags = tag_by_index[open_index - 1], tag_by_index[close_index + 1]
                else:
                    tags = next(paired_tags)
                tag_by_index[open_index], tag_by_index[close_index] = tags
    return tag_by_index


def _move_whitespace_outside_tags(translation: str, tokens_by_tag: TokensByTag) -> str:
    """Move whitespace that follows an opening tag or precedes a closing tag outside the pair."""

    def swap_whitespace_and_tags(match: re.Match[str]) -> str:
        is_assigned_tag = _TAG.findall(match[0])[0] in tokens_by_tag
        return match.expand(r"\2\1\4\3") if is_assigned_tag else match[0]

    return _INNER_WHITESPACE.sub(swap_whitespace_and_tags, translation)


def _has_valid_tags(translation: str, tokens_by_tag: TokensByTag) -> bool:
    """Return whether each tag occurs once in `translation`, and all pairs are properly nested and non-empty."""
    output_tags = [tag for tag in _TAG.findall(translation) if tag in tokens_by_tag]
    pair_tokens = [
        MarkupToken(TokenKind.CLOSE if "/" in tag else TokenKind.OPEN, tag, tag.strip("</>"))
        for tag in output_tags
        if "g" in tag
    ]
    is_properly_nested = len(match_tag_pairs(pair_tokens)) == len(pair_tokens)
    has_empty_pair = any(tag in tokens_by_tag for tag in re.findall(r"(?=(<g\d+>)\s*</g)", translation))
    return sorted(output_tags) == sorted(tokens_by_tag) and is_properly_nested and not has_empty_pair
