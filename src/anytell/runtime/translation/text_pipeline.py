"""Segment texts, translate the segments and reassemble them, preserving layout, numbers, URLs, placeholders and tags.

Each segment is translated by a coroutine from `retries`, so that the retries of all segments are batched together.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import batched, islice

from anytell.errors import InputError
from anytell.inputs.language_detection import detect_languages, detect_likely_language, detect_reliable_language
from anytell.inputs.languages import normalize_language
from anytell.inputs.text.casing import WordEncoder
from anytell.inputs.text.glossary import GlossaryMatcher
from anytell.inputs.text.protected_spans import BREAK, CLOSE, OPEN, PLACEHOLDER, TAG
from anytell.inputs.text.quotations import match_quotation_marks
from anytell.inputs.text.segments import Segment, segment_text
from anytell.inputs.text.writing_systems import has_letters, is_unspaced_character
from anytell.runtime.results import LOW_CONFIDENCE_THRESHOLD, Result
from anytell.runtime.translation.retries import (
    RangeAligner,
    SegmentOptions,
    Translation,
    TranslationCoroutine,
    translate_segment,
)

SentenceTranslator = Callable[[list[str]], list[Result]]
Calibrator = Callable[[Result, str], Result]  # takes a translation and its source; returns it with its final confidence
Job = Translation | TranslationCoroutine  # a Translation if the segment does not need the model

SHORT_CLAUSE_WORDS = 20
MAX_UNVERIFIED_CONFIDENCE = 0.9 * LOW_CONFIDENCE_THRESHOLD
_MAX_SOURCE_PROBABILITY = 0.03  # above it, a segment may be in a source language that resembles the target
_MAX_PENDING_JOBS = 4096  # large enough to fill the translator's batches, small enough to bound memory
_SENTENCE_SEPARATOR_PATTERN = re.compile(rf"([”」』{CLOSE}]*) ({OPEN}*)")


def translate_texts(
    texts: Sequence[str],
    translate_sentences: SentenceTranslator,
    *,
    to: str,
    source: str | None = None,
    glossary: Mapping[str, str] | None = None,
    alternatives: int = 0,
    is_name: Callable[[str], bool] | None = None,
    use_markers: bool = True,
    calibrate: Calibrator | None = None,
    encode: WordEncoder | None = None,
    align: RangeAligner | None = None,
) -> list[Result]:
    """Return one result per text. `translate_sentences` receives each distinct sentence only once.

    Without `source`, numbers keep their notation.
    `is_name` identifies the capitalized words that must be copied. `use_markers=False` skips the attempt with markers,
    for a model that was not trained on them; protected spans are preserved in either case. `encode` gives the
    token IDs of a word, for truecasing, and `align` locates inline tags in the output.
    """
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"texts[{index}] must be a str, got {type(text).__name__}")
    lang = normalize_language(to)
    source = normalize_language(source) if source and source != "auto" else None
    if source == lang:
        return [Result(text, to, 1.0) for text in texts]
    matcher = GlossaryMatcher(glossary) if glossary else None
    # The models that copy markers are our own small ones, which misspell acronyms and lose track of long sentences.
    segment = partial(segment_text, terms=matcher, is_name=is_name)
    if use_markers:
        segment = partial(segment, encode=encode, clause_words=SHORT_CLAUSE_WORDS)
    segments_by_text = {text: list(segment(text, lang, source)) for text in dict.fromkeys(texts)}
    options = SegmentOptions(lang, source, use_markers, encode, align)
    jobs = (job for segments in segments_by_text.values() for job in _create_jobs(segments, options, calibrate))
    sentence_cache: dict[str, Result] = {}
    translations: list[Translation] = []
    for job_batch in batched(jobs, _MAX_PENDING_JOBS, strict=False):
        translations += _run_jobs(job_batch, translate_sentences, sentence_cache)
    translation_iterator = iter(translations)
    result_by_text = {
        text: _assemble_result(text, segments, list(islice(translation_iterator, len(segments))), to, alternatives)
        for text, segments in segments_by_text.items()
    }
    return [result_by_text[text] for text in texts]


def _create_jobs(segments: list[Segment], options: SegmentOptions, calibrate: Calibrator | None) -> list[Job]:
    """Return one job for each segment of a text. A segment that is already in the target language is copied.

    A segment that is too short for reliable detection is in the source language or, without one, in that of the text.
    """
    plain_texts = [_extract_plain_text(segment) for segment in segments]
    is_target_text = not options.source and detect_reliable_language(" ".join(plain_texts)) == options.to
    jobs: list[Job] = []
    for segment, plain_text in zip(segments, plain_texts, strict=True):
        if is_target_text:
            is_in_target_language = detect_likely_language(plain_text) in (options.to, None)
        else:
            is_in_target_language = detect_reliable_language(plain_text) == options.to and not any(
                lang == options.source and probability > _MAX_SOURCE_PROBABILITY
                for lang, probability in detect_languages(plain_text)
            )
        if is_in_target_language:
            jobs.append(Translation([segment.body.restore_source()], 1.0))
        elif has_letters(segment.text):
            jobs.append(_calibrate_translation(translate_segment(segment, options), plain_text, options.to, calibrate))
        else:
            jobs.append(Translation([segment.body.restore_target()], 1.0))
    return jobs


def _calibrate_translation(
    coroutine: TranslationCoroutine, source_text: str, to: str, calibrate: Calibrator | None
) -> TranslationCoroutine:
    """Run `coroutine`, then calibrate its confidence with names and numbers restored, as in the calibration data."""
    texts, confidence, is_verified = yield from coroutine
    if calibrate:
        confidence = calibrate(Result(TAG.sub("", texts[0]), to, confidence), source_text).confidence
    return Translation(texts, confidence, is_verified)


def _extract_plain_text(segment: Segment) -> str:
    """Return the text of `segment` with names and numbers restored and all other placeholders removed.

    Names are restored because a detected name may be an ordinary word that is missing from the model's word list.
    """
    replacements = (span.source_text if span.is_literal else "" for span in segment.placeholders)
    return re.sub(PLACEHOLDER, lambda _: next(replacements), segment.text)


def _run_jobs(
    jobs: Sequence[Job], translate_sentences: SentenceTranslator, sentence_cache: dict[str, Result]
) -> list[Translation]:
    """Run all coroutines in lockstep, with one call of `translate_sentences` per round of requests."""
    completed = {index: job for index, job in enumerate(jobs) if isinstance(job, Translation)}
    pending = [(index, job, next(job)) for index, job in enumerate(jobs) if not isinstance(job, Translation)]
    while pending:
        requested_sentences = dict.fromkeys(sentence for *_, sentences in pending for sentence in sentences)
        if uncached_sentences := [sentence for sentence in requested_sentences if sentence not in sentence_cache]:
            sentence_cache.update(zip(uncached_sentences, translate_sentences(uncached_sentences), strict=True))
        current_round, pending = pending, []
        for index, job, sentences in current_round:
            try:
                pending.append((index, job, job.send([sentence_cache[sentence] for sentence in sentences])))
            except StopIteration as stop:
                completed[index] = stop.value
    return [completed[index] for index in range(len(jobs))]


def _assemble_result(
    text: str, segments: list[Segment], translations: list[Translation], to: str, alternatives: int
) -> Result:
    """Join the segment translations of `text`. Alternative n uses the n-th hypothesis of each segment that has it."""
    rank_count = min(max(len(translation.texts) for translation in translations), 1 + 4 * max(alternatives, 0))
    best_text, *alternative_texts = dict.fromkeys(
        _join_segments(text, segments, [texts[rank if rank < len(texts) else 0] for texts, *_ in translations], to)
        for rank in range(rank_count)
    )
    confidence = _combine_confidences(segments, translations)
    if not all(translation.is_verified for translation in translations):
        confidence = min(confidence, MAX_UNVERIFIED_CONFIDENCE)
    return Result(best_text, to, confidence, tuple(alternative_texts[:alternatives]))


def _combine_confidences(segments: list[Segment], translations: list[Translation]) -> float:
    """Return the length-weighted geometric mean of the confidences, which is 0 if any segment failed."""
    if len(segments) == 1:
        return translations[0].confidence
    total_length = sum(len(segment.text) for segment in segments) or 1
    return math.prod(
        translation.confidence ** (len(segment.text) / total_length)
        for segment, translation in zip(segments, translations, strict=True)
    )


def _join_segments(text: str, segments: list[Segment], translated_texts: list[str], to: str) -> str:
    """Concatenate `translated_texts` with the prefix and suffix of each segment. Return `text` if nothing changed."""
    if all(map(_is_unchanged, segments, translated_texts, strict=True)):
        return text
    if len(segments) > 1:
        segments, translated_texts = match_quotation_marks(segments, translated_texts, normalize_language(to))
    fragments: list[str] = []
    for index, (segment, translated_text) in enumerate(zip(segments, translated_texts, strict=True)):
        suffix = segment.suffix
        if index + 1 < len(segments) and segment.text and segments[index + 1].text:
            suffix = suffix._replace(text=_adjust_separator(segment, translated_text, segments[index + 1]))
        fragments += segment.prefix.restore_target(), translated_text, suffix.restore_target()
    return "".join(fragments)


def _is_unchanged(segment: Segment, translated_text: str) -> bool:
    layout_spans = (*segment.prefix.spans, *segment.suffix.spans)
    is_layout_unchanged = all(span.source_text == span.target_text for span in layout_spans)
    return is_layout_unchanged and translated_text == segment.body.restore_source()


def _adjust_separator(segment: Segment, translated_text: str, next_segment: Segment) -> str:
    """Return the suffix of a non-final segment, with the space removed or added to suit the target script."""
    separator, next_prefix = segment.suffix.text, next_segment.prefix.text
    source_is_unspaced = is_unspaced_character(segment.text.rstrip('”’")')[-1:])
    target_is_unspaced = is_unspaced_character(re.sub(r"</\w+>", "", translated_text).rstrip('”’")')[-1:])
    if target_is_unspaced and not source_is_unspaced and not next_prefix.strip(f'{OPEN}"“'):
        match = _SENTENCE_SEPARATOR_PATTERN.fullmatch(separator)
        return match[1] + match[2] if match else separator
    if source_is_unspaced and not target_is_unspaced and not re.search(rf"[\s{BREAK}]", separator + next_prefix):
        return separator + " "
    return separator
