"""Translation of one segment, retried with other input forms until the output is valid.

A valid output contains every placeholder, quantity, bracket and sigil of the source, and is not degenerate.
"""

import re
from collections.abc import Callable, Generator
from typing import NamedTuple

from anytell.inputs.text.casing import TruecasedText, WordEncoder, convert_to_uppercase, repair_acronyms, truecase
from anytell.inputs.text.markers import PLACEHOLDERS
from anytell.inputs.text.protected_spans import PLACEHOLDER
from anytell.inputs.text.segments import Segment, TagPair, replace_body
from anytell.inputs.text.syntax import find_changed_syntax, mask_syntax
from anytell.inputs.text.writing_systems import has_letters, is_unspaced_character
from anytell.runtime.generation.alignment import Range
from anytell.runtime.results import Result
from anytell.runtime.translation.attempts import (
    MARKER_PATTERN,
    Attempt,
    iter_attempts,
    number_placeholders,
    recover_placeholders,
    sanitize_output,
)
from anytell.runtime.translation.degeneration import is_degenerate, remove_repetition
from anytell.runtime.translation.inline_tags import (
    extract_tag_markers,
    find_inner_pairs,
    find_similar_range,
    restore_tags,
)

_REPEATED_WORD_PATTERN = re.compile(r"([^\W\d]+)((?:,? \1)+)( ?[.!?]*)", re.IGNORECASE)
_FRAGMENT_PATTERN = re.compile(r"([\W_]*+)(.*?)(\s*)", re.DOTALL)
_GERMAN_FUNCTION_WORD_PATTERN = re.compile(  # any other capitalized German word may be a noun
    r"(?:D(?:er|ie|as|ass|en|em|es|ann|a)|Ein\w{0,2}|Und|Aber|Oder|Weil|Wenn|Wo|Was|Wie|Während|Als|Ob|Ich|Du|Er|Es|Wir"
    r"|I[nm]|A[nm]|Auf|Aus|Bei|Für|Mit|Nach|Um|Vo[nmr]|Zu[mr]?|Ist|Sind|War|Hat|Haben|Wird)\b"
)
_FULLWIDTH_TABLE = str.maketrans(",;:", "，；：")
_HALFWIDTH_TABLE = str.maketrans("，；：、", ",;:,")


# Takes a source sentence, its translation and ranges of the source; returns the range in the translation of each.
type RangeAligner = Callable[[str, str, list[Range]], list[Range | None]]


class SegmentOptions(NamedTuple):
    to: str
    source: str | None
    use_markers: bool  # the model was trained to copy markers
    encode: WordEncoder | None = None
    align: RangeAligner | None = None


class Translation(NamedTuple):
    texts: list[str]  # the best hypothesis, followed by its alternatives
    confidence: float
    is_verified: bool = True  # false if no output of the model passed every check


class Hypothesis(NamedTuple):
    text: str  # with a numbered marker for each placeholder
    placeholder_texts: list[str]
    pair_ranges: dict[TagPair, Range]


TranslationCoroutine = Generator[list[str], list[Result], Translation]  # yields sentences, receives their translations


def translate_segment(segment: Segment, options: SegmentOptions, *, can_remask: bool = True) -> TranslationCoroutine:
    """Translate `segment`. The result contains all of its placeholders and tags, regardless of the model's output."""
    if not segment.body.spans and (match := _REPEATED_WORD_PATTERN.fullmatch(segment.text)):
        return (yield from _translate_repeated_word(match[1], match[2], match[3]))
    casing = truecase(segment.text, options.source, options.encode)
    segment = segment._replace(text=casing.text)
    for attempt in iter_attempts(segment, options.use_markers):
        (result,) = yield [attempt.text]
        if result.text == attempt.text:
            return Translation([segment.body.restore_target()], result.confidence)
        if best_hypothesis := _parse_output(segment, attempt, result.text, options):
            alternatives = (_parse_output(segment, attempt, text, options) for text in result.alternatives)
            hypotheses, confidence, is_verified = (
                [best_hypothesis, *filter(None, alternatives)],
                result.confidence,
                True,
            )
            break
    else:
        (text,), confidence, is_verified = yield from _translate_fragments(segment, options.to)
        hypotheses = [Hypothesis(text, [span.target_text for span in segment.placeholders], {})]
    if changed_syntax := find_changed_syntax(segment.text, hypotheses[0].text):
        remasked = replace_body(segment, mask_syntax(segment.body, changed_syntax))
        if can_remask and remasked.body != segment.body and len(remasked.placeholders) <= len(PLACEHOLDERS):
            if not has_letters(remasked.text):
                return Translation([remasked.body.restore_target()], confidence)
            return (yield from translate_segment(remasked, options, can_remask=False))
        is_verified = False
    hypotheses[1:] = (other for other in hypotheses[1:] if not find_changed_syntax(segment.text, other.text))
    if not (segment.body.spans or casing.is_uppercase or casing.uppercase_ranges):
        return Translation([hypothesis.text for hypothesis in hypotheses], confidence, is_verified)
    texts = yield from _restore_segment(segment, hypotheses, casing, options)
    return Translation(texts, confidence, is_verified)


def _restore_segment(
    segment: Segment, hypotheses: list[Hypothesis], casing: TruecasedText, options: SegmentOptions
) -> Generator[list[str], list[Result], list[str]]:
    """Return the text of each hypothesis with the tags, placeholders and capitals of `segment`.

    A tag pair without markers, or a word in capitals, is located by word alignment if the model has it, and otherwise
    by translating its content separately.
    """
    uppercase_pairs = [TagPair("", "", start, end) for start, end in casing.uppercase_ranges]
    inner_pairs = [*find_inner_pairs(segment), *uppercase_pairs]
    numbered_source = number_placeholders(segment.text)
    hints = {
        pair: numbered_source[pair.start : pair.end] for pair in (*segment.markup.iter_descendants(), *uppercase_pairs)
    }
    if options.align and inner_pairs:
        for text, _, pair_ranges in hypotheses:
            ranges = options.align(numbered_source, text, [(pair.start, pair.end) for pair in inner_pairs])
            pair_ranges |= {pair: span for pair, span in zip(inner_pairs, ranges, strict=True) if span}
    if missing_pairs := [pair for pair in inner_pairs if pair not in hypotheses[0].pair_ranges]:
        results = yield [MARKER_PATTERN.sub("", hints[pair]).strip() for pair in missing_pairs]
        hints |= {pair: result.text[:500].rstrip(".。") for pair, result in zip(missing_pairs, results, strict=True)}

    def restore_hypothesis(hypothesis: Hypothesis) -> str:
        text, characters = hypothesis.text, list(hypothesis.text)
        uppercase_ranges = [(0, len(text))] * casing.is_uppercase + [
            hypothesis.pair_ranges.get(pair) or find_similar_range(text, hints[pair], pair.start / len(segment.text))
            for pair in uppercase_pairs
        ]
        for start, end in uppercase_ranges:
            characters[start:end] = (convert_to_uppercase(character, options.to) for character in text[start:end])
        replacements = dict(zip(map(ord, PLACEHOLDERS), hypothesis.placeholder_texts, strict=False))
        return restore_tags(
            text,
            segment.markup,
            hypothesis.pair_ranges,
            hints,
            lambda start, end: "".join(characters[start:end]).translate(replacements),
        )

    return list(map(restore_hypothesis, hypotheses))


def _parse_output(segment: Segment, attempt: Attempt, output_text: str, options: SegmentOptions) -> Hypothesis | None:
    """Return the hypothesis that `output_text` represents, or None if it is invalid."""
    output_text = repair_acronyms(attempt.text, sanitize_output(output_text))
    recovered = recover_placeholders(output_text, segment.placeholders, attempt.substitutes, options.source, options.to)
    if recovered is None or is_degenerate(number_placeholders(segment.text), recovered[0]):
        return None
    text, placeholder_texts = recovered
    if segment.has_previous_clause or segment.has_next_clause:
        text = _format_fragment(
            segment.text, text, options.to, has_previous=segment.has_previous_clause, has_next=segment.has_next_clause
        )
    text, pair_ranges = extract_tag_markers(text, attempt.marked_pairs)
    return Hypothesis(text, placeholder_texts, pair_ranges)


def _translate_repeated_word(word: str, repetitions: str, punctuation: str) -> TranslationCoroutine:
    """Translate a text such as "No, no, no!" by repeating one word's translation; models miscount repetitions."""
    (result,) = yield [word + punctuation]
    output_text = sanitize_output(MARKER_PATTERN.sub("", result.text))
    translated_word = output_text.rstrip(" .!?。！？")
    if not translated_word or is_degenerate(word, translated_word):
        return Translation([word + repetitions + punctuation], 0.0)
    separator = " "
    if "," in repetitions:
        separator = "，" if is_unspaced_character(translated_word[-1]) else ", "
    repeated_word = translated_word
    if repetitions.split()[-1] != word:
        repeated_word = translated_word[0].lower() + translated_word[1:]
    translated_repetitions = (separator + repeated_word) * repetitions.count(" ")
    translated_punctuation = output_text[len(translated_word) :]
    return Translation([translated_word + translated_repetitions + translated_punctuation], result.confidence)


def _translate_fragments(segment: Segment, to: str) -> TranslationCoroutine:
    """Translate the fragments between placeholders separately, in source order. This fallback always succeeds."""
    fragments = [
        match.groups()
        for fragment in segment.text.split(PLACEHOLDER)
        if (match := _FRAGMENT_PATTERN.fullmatch(fragment))
    ]
    results = iter((yield [source_text for _, source_text, _ in fragments if has_letters(source_text)]))
    translated_fragments, confidence = [], 1.0
    for index, (prefix, source_text, suffix) in enumerate(fragments):
        if not has_letters(source_text):
            translated_fragments.append(prefix + source_text + suffix)
            continue
        result = next(results)
        output_text = sanitize_output(MARKER_PATTERN.sub("", result.text))
        confidence = min(confidence, result.confidence / 2)
        if is_degenerate(source_text, output_text):
            output_text, confidence = remove_repetition(source_text, output_text), 0.0
        follows_placeholder, precedes_placeholder = index > 0, index < len(segment.placeholders)
        output_text = _format_fragment(
            source_text,
            output_text,
            to,
            has_previous=follows_placeholder or segment.has_previous_clause,
            has_next=precedes_placeholder or segment.has_next_clause,
        )
        if follows_placeholder and not prefix and _needs_space(source_text[0], output_text[0]):
            prefix = " "
        if precedes_placeholder and not suffix and _needs_space(source_text[-1], output_text[-1]):
            suffix = " "
        translated_fragments.append(prefix + output_text + suffix)
    return Translation([number_placeholders(PLACEHOLDER.join(translated_fragments))], confidence, is_verified=False)


def _needs_space(source_character: str, output_character: str) -> bool:
    """Return whether the output's script separates words with spaces and the source's script does not."""
    return is_unspaced_character(source_character) and not is_unspaced_character(output_character)


def _format_fragment(source_text: str, output_text: str, to: str, *, has_previous: bool, has_next: bool) -> str:
    """Remove the final period and the initial capital that a model adds when it translates part of a sentence."""
    if has_next and output_text[-1] in ".。" and source_text[-1] not in ".。":
        punctuation = source_text[-1].translate(_HALFWIDTH_TABLE) if source_text[-1] in ",;:，；：、" else ""
        if output_text[-1] == "。":
            punctuation = punctuation.translate(_FULLWIDTH_TABLE)
        output_text = output_text[:-1] + punctuation
    first_word = output_text.split()[0].rstrip(",;:")
    if not (has_previous and source_text[0].islower() and first_word.istitle()):
        return output_text
    is_german_noun = to == "de" and not _GERMAN_FUNCTION_WORD_PATTERN.match(first_word)
    if is_german_noun or re.match(r"I\b", first_word) or first_word in source_text:
        return output_text
    return output_text[0].lower() + output_text[1:]
