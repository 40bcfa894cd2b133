"""Assignment of a supported source language to each text of a call that names none."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import islice, pairwise

from anytell.errors import InputError
from anytell.inputs.language_detection import detect_languages, detect_likely_language, detect_reliable_language
from anytell.inputs.languages import get_language_name, get_script
from anytell.inputs.text.sentences import find_sentence_boundaries

DEFAULT_LANGUAGE = "en"
_MIN_CERTAIN_PROBABILITY = 0.95  # a short text is assigned its own language only at this probability
_MIN_SAMPLE_LANGUAGE_PROBABILITY = 0.6  # or at this one, if the texts combined also show that language
_MIN_SUPPORTED_PROBABILITY = 0.3  # below this total over the supported languages, a sentence is refused
_MIN_SENTENCE_WORDS = 4
_MAX_SAMPLE_TEXTS = 100
_MAX_SCANNED_SENTENCES = 1000
# Languages that the detector confuses, and whose translators read each other's text.
_RELATED_LANGUAGES = [("hr", "bs", "sr", "hbs"), ("nb", "nn"), ("id", "ms")]


def group_by_source_language(texts: Sequence[str], source_languages: Collection[str], to: str) -> dict[str, list[int]]:
    """Return the indices of `texts` by source language, which is `to` or one of `source_languages`.

    A text that is too short for detection is assigned the language of all texts combined. Raise InputError, with the
    name of the language, for text in any other language.
    """
    supported = {lang: lang for lang in (*source_languages, to)}
    for group in _RELATED_LANGUAGES:
        if substitute := next((lang for lang in group if lang in source_languages), None):
            supported = dict.fromkeys(group, substitute) | supported
    if "zh" in source_languages:
        supported.setdefault("zh-Hant", "zh")
    sample_texts = texts[:: len(texts) // _MAX_SAMPLE_TEXTS + 1]
    sample = " ".join(text[: 2000 // len(sample_texts)] for text in sample_texts)
    sample_languages = {lang for lang, probability in detect_languages(sample) if probability >= 0.05}
    combined_language = None
    indices_by_language = defaultdict(list)
    for index, text in enumerate(texts):
        if lang := detect_reliable_language(text):
            if lang not in supported:
                raise _build_unsupported_error(lang)
        elif len(text.split(maxsplit=2)) > 2 or not text.isascii():
            lang = detect_likely_language(text, _MIN_SAMPLE_LANGUAGE_PROBABILITY)
            if lang not in sample_languages:
                lang = detect_likely_language(text, _MIN_CERTAIN_PROBABILITY)
        if lang is None or lang not in supported or (lang in ("ja", "zh", "zh-Hant") and len(text) < 10):
            lang = combined_language = combined_language or _detect_combined_language(sample, supported, to)
        if lang == to:
            lang = _find_foreign_language(text, supported, to) or to
        indices_by_language[supported[lang]].append(index)
    return indices_by_language


def _detect_combined_language(sample: str, supported: Collection[str], to: str) -> str:
    """Return the most probable supported language of `sample`, or raise InputError if all are improbable."""
    default_language = (
        DEFAULT_LANGUAGE if DEFAULT_LANGUAGE in supported else min(supported, key=lambda lang: lang == to)
    )
    if not (ranking := detect_languages(sample, max_count=20)):
        return default_language
    candidates = {lang: probability for lang, probability in ranking if lang in supported}
    top_language, top_probability = ranking[0]
    if top_language not in supported and sum(candidates.values()) < _MIN_SUPPORTED_PROBABILITY:
        is_foreign_script = not sample.isascii() and get_script(top_language) not in map(get_script, supported)
        if is_foreign_script or len(sample.split()) >= _MIN_SENTENCE_WORDS:
            raise _build_unsupported_error(top_language, is_certain=top_probability >= 0.5)
    # Weak evidence is not enough to leave a text untranslated, or to prefer another language to the default.
    lang = next(iter(candidates), default_language)
    is_weak = candidates.get(lang, 0) < (0.5 if lang == to else 0.35)
    return default_language if is_weak and sample.isascii() else lang


def _find_foreign_language(text: str, supported: Collection[str], to: str) -> str | None:
    """Return the language of the first sentence of `text` that is certainly in a supported language other than `to`."""
    if not (boundaries := list(islice(find_sentence_boundaries(text, to), _MAX_SCANNED_SENTENCES))):
        return None
    for start, end in pairwise([0, *boundaries, len(text)]):
        sentence = text[start:end]
        lang = detect_reliable_language(sentence) or detect_likely_language(sentence, _MIN_CERTAIN_PROBABILITY)
        if lang != to and lang in supported:
            return lang
    return None


def _build_unsupported_error(lang: str, *, is_certain: bool = True) -> InputError:
    return InputError(
        f"the text is {'' if is_certain else 'possibly '}in {get_language_name(lang)} ({lang}), which this model does "
        "not support as a source language; if it is in another language, set that with --from"
    )
