"""A test that a converted translator works at all: three sentences are compared with reference translations.

It detects a wrong vocabulary, language or tensor layout, but not a small loss of quality.
"""

import re
import unicodedata
from collections import defaultdict
from functools import cache
from itertools import pairwise
from pathlib import Path

from anytell.errors import ModelError
from anytell.inputs.text.writing_systems import get_weighted_length, is_unspaced_character
from anytell.runtime.execution.backend import OnnxBackend
from anytell.runtime.model_directory.components import read_components
from anytell.runtime.translation.translator import Translator

MAX_FAILED_SENTENCES = 1  # a good model may paraphrase one sentence, or spell out its number
MAX_LENGTH_RATIO = 2.5
MIN_SIMILARITY = 0.2
MIN_RELATIVE_SIMILARITY = 0.65  # relative to the most similar language, which may be a close relative of the target


@cache
def read_smoke_sentences() -> dict[str, list[list[str]]]:
    """Return the translations of the sentences by language, with one list for each script of the language."""
    sentences = defaultdict(list)
    for line in Path(__file__).with_name("smoke_sentences.tsv").read_text("utf-8").splitlines():
        lang, *translations = line.split("\t")
        sentences[lang].append(translations)
    return dict(sentences)


def _extract_digits(text: str) -> str:
    """Return the digits of `text` in ASCII, including those of other scripts and Chinese numerals."""
    values = (unicodedata.numeric(character, -1) for character in text)
    return "".join(str(int(value)) for value in values if 0 <= value <= 9)


def _extract_ngrams(text: str) -> set[object]:
    """Return the bigrams of the letters of `text`, and its single Han characters and kana."""
    letters = [character for character in text.casefold() if unicodedata.category(character)[0] in "LM"]
    return {*pairwise(letters), *filter(is_unspaced_character, letters)}


def _compute_similarity(first: str, second: str) -> float:
    """Return the Dice coefficient of the character n-grams of two texts."""
    first_ngrams, second_ngrams = _extract_ngrams(first), _extract_ngrams(second)
    return 2 * len(first_ngrams & second_ngrams) / max(len(first_ngrams) + len(second_ngrams), 1)


def find_sentence_defect(output_text: str, index: int, target: str) -> str | None:
    """Return why `output_text` is not a translation of sentence `index` into `target`, or None if it is one."""
    sentences = read_smoke_sentences()
    reference = sentences[target][0][index]
    length_ratio = get_weighted_length(output_text) / get_weighted_length(reference)
    if not 1 / MAX_LENGTH_RATIO <= length_ratio <= MAX_LENGTH_RATIO:
        return "has an implausible length"
    if (number := re.sub(r"[^0-9]", "", reference)) not in _extract_digits(output_text):
        return f"lacks the number {number}"
    similarities = {
        lang: max(_compute_similarity(output_text, translations[index]) for translations in scripts)
        for lang, scripts in sentences.items()
    }
    if similarities[target] < max(MIN_SIMILARITY, MIN_RELATIVE_SIMILARITY * max(similarities.values())):
        return f"does not resemble the expected {target} sentence"
    return None


def find_failure(output_texts: list[str], source: str, target: str) -> str | None:
    """Return a description of the first defect if too many of `output_texts` have one, otherwise None."""
    failures = [
        f"{sentence!r} became {text[:60]!r}, which {defect}"
        for index, (sentence, text) in enumerate(zip(read_smoke_sentences()[source][0], output_texts, strict=True))
        if (defect := find_sentence_defect(text, index, target))
    ]
    return failures[0] if len(failures) > MAX_FAILED_SENTENCES else None


def run_smoke_test(model_directory: Path, source: str, target: str) -> str | None:
    """Translate the sentences with the model in `model_directory`, and return the result of `find_failure`."""
    if unknown_languages := {source, target} - read_smoke_sentences().keys():
        raise ModelError(f"there are no smoke test sentences for the language {min(unknown_languages)}")
    translator = Translator(read_components(model_directory)[0], OnnxBackend(1))
    sentences = read_smoke_sentences()[source][0]
    results = translator.translate_sentences(sentences, target, translator.resolve_search_options({}))
    return find_failure([result.text for result in results], source, target)
