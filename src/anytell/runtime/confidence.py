"""Confidence calibration: logistic regression on the model's probability and other features of a result.

`anytell train calibrate` fits an intercept and one weight per feature for each target language. Append new features
at the end: a stored model has no weights for them, so they are ignored.
"""

import math
import re
from collections.abc import Container, Sequence
from dataclasses import replace

from tokenizers import Tokenizer

from anytell.runtime.model_directory.components import ModelComponent
from anytell.runtime.results import Result

WORD_PATTERN = re.compile(r"[^\W\d_\u3040-\u9fff]+")  # excludes Chinese and Japanese, which have no word spacing
_STEM_PATTERN = re.compile(r"\d+|\b[^\W\d_]{4}")
DEFAULT_PHOTO_SIMILARITY = 0.55  # typical of a photograph; used when the input is only an embedding


def _compute_output_features(result: Result) -> list[float]:
    """Return the mean log-probability, its product with the square root of the length, and the log length."""
    mean_log_probability = math.log(max(result.confidence, 1e-9))
    length = len(result.text.encode()) + 1
    return [mean_log_probability, mean_log_probability * math.sqrt(length), math.log(length)]


def compute_translation_features(
    result: Result, source_text: str, known_words: Container[str] | None, vocabulary: Tokenizer
) -> list[float]:
    """Return the regression features of a translation.

    They include the output's token count, because a rare word has many subword pieces and all but the first have a
    high probability, which inflates the mean.
    """
    source_lower, output_lower = source_text.lower(), result.text.lower()
    unknown_fraction = invented_fraction = 0.0
    if known_words:
        source_words, output_words = WORD_PATTERN.findall(source_lower), WORD_PATTERN.findall(output_lower)
        unknown_words = [word for word in source_words if word not in known_words]
        invented_words = {word for word in output_words if word not in known_words}.difference(unknown_words)
        unknown_fraction = len(unknown_words) / (len(source_words) + 2)
        invented_fraction = len(invented_words) / (len(output_words) + 2)
    log_length_ratio = math.log((len(result.text.encode()) + 8) / (len(source_text.encode()) + 8))
    source_stems, output_stems = set(_STEM_PATTERN.findall(source_lower)), set(_STEM_PATTERN.findall(output_lower))
    stem_overlap = len(source_stems & output_stems) / (len(source_stems) + 2)
    log_token_count = math.log1p(len(vocabulary.encode(result.text)))
    return [
        *_compute_output_features(result),
        unknown_fraction,
        log_length_ratio,
        log_length_ratio**2,
        stem_overlap,
        invented_fraction,
        result.confidence,
        log_token_count,
    ]


def compute_caption_features(result: Result, photo_similarity: float | None) -> list[float]:
    """Return the regression features of a caption."""
    if photo_similarity is None:
        photo_similarity = DEFAULT_PHOTO_SIMILARITY
    return [*_compute_output_features(result), photo_similarity]


def calibrate_confidence(component: ModelComponent, result: Result, features: Sequence[float]) -> Result:
    """Return `result` with its calibrated confidence.

    It is unchanged if `component` has no calibration weights for its language, or if its confidence is 0.
    """
    weights = component.config.get("confidence", {}).get(result.lang)
    if not weights or not result.confidence:
        return result
    logit = sum(weight * feature for weight, feature in zip(weights, [1, *features], strict=False))
    return replace(result, confidence=(1 + math.tanh(logit / 2)) / 2)  # a sigmoid that cannot overflow
