"""Translation of one document's segments through a translation memory and a model, recording each result."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from anytell.inputs.documents import translate_segments
from anytell.inputs.documents.context import Location
from anytell.inputs.languages import is_unspaced_language
from anytell.runtime.results import LOW_CONFIDENCE_THRESHOLD, Result

CHUNK_SIZE = 1 << 15  # characters per model call
_INLINE_TAG = re.compile(r"</?g\d+>|<x\d+/>")
_WORD = re.compile(r"[^\W\d_]{1,30}")
_SEARCH_WINDOW = 1 << 16  # bytes after the previous segment in which `_find_line_numbers` looks for the next

type TranslateFunction = Callable[[list[str]], list[Result]]
type ProgressCallback = Callable[[int, int], object]  # receives the completed and the total amount of work
# Returns the translation to use for a text at the given locations, or None if it must be translated.
type ReuseCallback = Callable[[str, list[Location]], str | None]


@dataclass(frozen=True, slots=True)
class Segment:
    """A text that the model translated."""

    file: str
    lang: str
    location: str  # a key, a line, or a part of an archive and a position in it
    source: str
    translation: str
    confidence: float
    omitted: bool = False  # the confidence is below `min_confidence`, so the output lacks this translation

    @property
    def has_low_confidence(self) -> bool:
        return self.omitted or self.confidence < LOW_CONFIDENCE_THRESHOLD


@dataclass(frozen=True)
class TranslatedDocument:
    data: bytes
    segments: list[Segment]
    translations: dict[str, str]  # by translator input, including reused translations

    @property
    def low_confidence_segments(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.has_low_confidence]


@dataclass
class DocumentTranslator:
    """Translates documents into the language `to`. A text that occurs in several documents is translated once."""

    translate_texts: TranslateFunction
    to: str
    source: str | None = None
    memory: Mapping[str, str] = field(default_factory=dict)
    min_confidence: float = 0.0
    columns: Sequence[str] | None = None
    encoding: str | None = None
    link_fragments: frozenset[str] = frozenset()
    _results: dict[str, Result] = field(default_factory=dict, init=False, repr=False)

    def translate(
        self,
        data: bytes,
        name: str,
        *,
        reuse: ReuseCallback | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> TranslatedDocument:
        """Translate the document `data`. The suffix of `name` selects the format."""
        segments: list[Segment] = []
        translations: dict[str, str] = {}

        def translate_batch(locations: dict[str, list[Location]]) -> list[str | None]:
            for text in locations:
                if known := self.memory.get(text) or (reuse and reuse(text, locations[text])):
                    translations[text] = known
            texts = [text for text in locations if text not in translations]
            self._translate_new_texts(texts, on_progress)
            line_numbers = _find_line_numbers(data, [text for text, keys in locations.items() if not keys[0]])
            for text in texts:
                result = self._results[text]
                is_omitted = result.confidence < self.min_confidence
                if not is_omitted:
                    translations[text] = result.text
                location = _describe_locations(locations[text], line_numbers.get(text))
                source, translation = _strip_tags(text), _strip_tags(result.text)
                segments.append(Segment(name, self.to, location, source, translation, result.confidence, is_omitted))
            return [translations.get(text) for text in locations]

        output = translate_segments(
            data,
            name,
            translate_batch,
            to=self.to,
            source=self.source,
            columns=self.columns,
            encoding=self.encoding,
            memory=self.memory,
            link_fragments=self.link_fragments,
        )
        return TranslatedDocument(output, segments, translations)

    def _translate_new_texts(self, texts: list[str], on_progress: ProgressCallback | None) -> None:
        texts = [text for text in texts if text not in self._results]
        completed_length, total_length = 0, sum(map(len, texts))
        for chunk in _split_into_chunks(texts):
            results = translate_with_memory(self.translate_texts, self.memory, self.to, chunk)
            self._results.update(zip(chunk, results, strict=True))
            completed_length += sum(map(len, chunk))
            if on_progress:
                on_progress(completed_length, total_length)


def translate_with_memory(
    translate_texts: TranslateFunction, memory: Mapping[str, str], lang: str, texts: list[str]
) -> list[Result]:
    """Translate `texts`. A text or a sentence that is a key of `memory` gets that translation, with confidence 1."""
    if not memory:
        return translate_texts(texts)
    unit_lists = [_split_at_matches(text, memory) for text in texts]
    missing_units = list(dict.fromkeys(unit for units in unit_lists for unit in units if unit not in memory))
    results = dict(zip(missing_units, translate_texts(missing_units) if missing_units else [], strict=True))
    separator = "" if is_unspaced_language(lang) else " "

    def join_units(units: list[str]) -> Result:
        parts = [results.get(unit) or Result(memory[unit], lang, 1.0) for unit in units]
        if len(parts) == 1:
            return parts[0]
        return Result(separator.join(part.text for part in parts), lang, min(part.confidence for part in parts))

    return list(map(join_units, unit_lists))


def _split_at_matches(text: str, memory: Mapping[str, str]) -> list[str]:
    """Return the sentences of `text` if one of them is in `memory`, and `[text]` otherwise."""
    from anytell.inputs.text.sentences import find_sentence_boundaries

    if text in memory or text != " ".join(text.split()):
        return [text]
    sentences = [text[start:end].strip() for start, end in pairwise([0, *find_sentence_boundaries(text), len(text)])]
    has_balanced_tags = all(sentence.count("<g") == sentence.count("</g") for sentence in sentences)
    return sentences if has_balanced_tags and any(sentence in memory for sentence in sentences) else [text]


def _split_into_chunks(texts: list[str]) -> Iterator[list[str]]:
    start = length = 0
    for end, text in enumerate(texts, 1):
        length += len(text)
        if length >= CHUNK_SIZE or end == len(texts):
            yield texts[start:end]
            start, length = end, 0


def _strip_tags(text: str) -> str:
    return _INLINE_TAG.sub(lambda match: "…" if match[0].startswith("<x") else "", text)


def format_location(location: Location) -> str:
    return " > ".join(key.replace("\x04", " | ") for key in location if key)


def _describe_locations(locations: list[Location], line_number: int | None) -> str:
    if not locations[0]:
        return f"line {line_number}" if line_number else ""
    location = format_location(locations[0])
    other_count = len(set(locations)) - 1
    return f"{location} (and {other_count} more)" if other_count else location


def _find_line_numbers(data: bytes, texts: list[str]) -> dict[str, int]:
    """Return the line of `data` on which each of `texts`, which are in document order, starts.

    The first words of a text are searched for after the previous text. A text that is not found is omitted.
    """
    line_numbers, position, line_number = {}, 0, 1
    for text in texts:
        words = [word.encode() for word in _WORD.findall(_strip_tags(text[:200]))[:4]]
        prefix = _INLINE_TAG.split(text[:60])[0].encode()
        # Markup or a line break may separate the words, so shorter and shorter prefixes are tried.
        for query in (prefix, *(b" ".join(words[:count]) for count in range(len(words), 0, -1))):
            if query and (offset := data.find(query, position, position + _SEARCH_WINDOW)) >= 0:
                line_number += data.count(b"\n", position, offset)
                line_numbers[text], position = line_number, offset + len(query)
                break
    return line_numbers
