"""The prompts of a vision-language model's tasks, and the cleanup of its output."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anytell.runtime.results import Result
from anytell.runtime.vision_language.generator import VisionLanguageGenerator

MAX_VIDEO_FRAMES = 3  # each frame costs as much as an image
# The prompt and the forced start of the answer, by style. Without the latter, most prompts give a list of objects.
PROMPTS = {
    "long": ("Can you describe this {medium}?", "The {medium} shows"),
    "short": ("Write a short caption for this {subject}.", ""),
}

_MEDIUM = r"(?:image|picture|photo(?:graph)?|video|scene)"
_OPENING = re.compile(
    rf"(?:(?:in|at) (?:the \w+ of )?th(?:is|e) {_MEDIUM},? (?:(?:we|i|you) can (?:see|observe)|there (?:is|are))"
    rf"|th(?:is|e) {_MEDIUM} (?:shows|depicts|features|displays|contains|captures|presents)(?! that)"
    rf"|this is an? {_MEDIUM} of) ",
    re.IGNORECASE,
)
_SENTENCE_BOUNDARY = re.compile(r"(?:(?<=[.!?])|(?<=[.!?][\"”)]))\s+")
_SENTENCE_END = re.compile(r"[.!?][\"”)]?$")
_WORD = re.compile(r"\w+")
_FUNCTION_WORDS = {"a", "also", "an", "and", "are", "is", "it", "the", "there", "they", "which"}


def clean_description(text: str) -> str:
    """Remove an opening such as "In this image we can see", redundant sentences and an unfinished last sentence.

    A sentence is redundant if one earlier sentence has all of its content words, and those are at least three.
    """
    text = " ".join(text.split())
    if opening := _OPENING.match(text):
        text = text[opening.end() :]
    sentences: list[str] = []
    earlier_word_sets: list[set[str]] = []
    for sentence in _SENTENCE_BOUNDARY.split(text):
        words = set(_WORD.findall(sentence.lower())) - _FUNCTION_WORDS
        is_redundant = len(words) >= 3 and any(words <= earlier_words for earlier_words in earlier_word_sets)
        if not is_redundant and sentence not in sentences:
            sentences.append(sentence)
            earlier_word_sets.append(words)
    if len(sentences) > 1 and not _SENTENCE_END.search(sentences[-1]):
        sentences.pop()
    text = " ".join(sentences)
    return text[:1].upper() + text[1:]


def generate_descriptions(
    generator: VisionLanguageGenerator, media: Sequence[np.ndarray], style: str, search: Mapping[str, Any]
) -> list[Result]:
    """Return one English paragraph for each image or video of `media`. `style` is a key of PROMPTS."""
    results: dict[int, Result] = {}
    for is_video, medium, subject in ((False, "image", "photo"), (True, "video", "video")):
        indices = [index for index, frames in enumerate(media) if (len(frames) > 1) == is_video]
        prompt, answer_prefix = (text.format(medium=medium, subject=subject) for text in PROMPTS[style])
        group = [media[index] for index in indices]
        answers = generator.generate_answers(group, prompt, search, answer_prefix, stop_at_newline=True)
        results.update(zip(indices, answers, strict=True))
    return [replace(results[index], text=clean_description(results[index].text)) for index in range(len(media))]


def answer_question(
    generator: VisionLanguageGenerator, media: Sequence[np.ndarray], question: str, search: Mapping[str, Any]
) -> list[Result]:
    """Return the English answer to the English `question` for each image or video of `media`."""
    answers = generator.generate_answers(media, question, search)
    return [replace(answer, text=clean_description(answer.text)) for answer in answers]
