"""Building a translator's training examples from sentence pairs, and its list of known words and proper names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from pathlib import Path

import numpy as np

from anytell.inputs.corpora import Bitext
from anytell.inputs.text.markers import MARKERS
from anytell.inputs.text.normalization import match_final_punctuation
from anytell.runtime.confidence import WORD_PATTERN
from anytell.runtime.translation.proper_names import KNOWN_WORDS_FILE, uses_latin_script
from anytell.training.data.placeholders import insert_markers
from anytell.training.data.word_alignment import Aligner
from anytell.training.seq2seq.model import Example

INFORMAL_SOURCE_PROBABILITY = 0.04  # of removing a source's final period; 60% of those sources are also lowercased
MIN_KNOWN_WORD_COUNT = 6  # occurrences in the training data
FREQUENT_NAME_COUNT = 1500  # occurrences in the sources from which the model spells a name without a placeholder
_NUMBER_OR_NAME_PATTERN = re.compile(r"\d|(?<=.)\b[A-Z][a-z]")
_MULTIWORD_NAME_PATTERN = re.compile(r"(?<=[^\W_] )[A-Z][^\W\d_]+(?: [A-Z][^\W\d_]+)+")


def filter_usable_pairs(pairs: Iterable[tuple[str, str]], max_tokens: int) -> list[tuple[str, str]]:
    """Remove the pairs that are untranslated, contain markers, are too long or have an implausible length ratio."""
    usable_pairs = []
    for source, target in pairs:
        if source == target or re.search(f"[{MARKERS}]", source + target):
            continue
        min_bytes, max_bytes = sorted((len(source.encode()), len(target.encode())))
        if max_bytes <= min(8 * max_tokens, 2.2 * min_bytes + 12):
            usable_pairs.append((source, target))
    return usable_pairs


def build_examples(bitext: Bitext) -> list[Example]:
    """Return one example per pair, with the target's final punctuation matched to the source's."""
    return [
        Example(source, match_final_punctuation(target, source, bitext.b), bitext.b) for source, target in bitext.pairs
    ]


def build_augmented_examples(
    bitext: Bitext, indices: Iterable[int], marker_probability: float, *, include_lexicon: bool
) -> list[Example]:
    """Return the examples at `indices`, with augmentation.

    A nonzero `marker_probability` enables markers and informal sources. `include_lexicon` appends the word pairs that
    word alignment extracts from `bitext`.
    """
    if not marker_probability and not include_lexicon:
        all_examples = build_examples(bitext)
        return [all_examples[index] for index in indices]
    aligner, rng, examples = Aligner(bitext), np.random.default_rng(0), []
    for index in indices:
        source, target = bitext.pairs[index]
        uniform_sample = rng.random()
        if marker_probability:
            mark_any_word = uniform_sample < marker_probability
            if mark_any_word or (_NUMBER_OR_NAME_PATTERN.search(source) and _NUMBER_OR_NAME_PATTERN.search(target)):
                links = aligner.find_links(index)
                source, target = insert_markers(source, target, links, rng, mark_any_word=mark_any_word)
            if uniform_sample > 1 - INFORMAL_SOURCE_PROBABILITY:
                source = source.removesuffix(".").removesuffix("。")
                if rng.random() < 0.6:
                    source = source.lower()
        examples.append(Example(source, match_final_punctuation(target, source, bitext.b), bitext.b))
    if include_lexicon:
        for source, target in aligner.extract_lexicon():
            if rng.random() < 0.5:
                source, target = (word[:1].upper() + word[1:] for word in (source, target))
            examples.append(Example(source, target, bitext.b))
    return examples


class _CopyStatistics:
    """Per-direction counts of source words, and of the capitalized ones that the translation copies verbatim."""

    def __init__(self) -> None:
        self.word_counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self.copy_counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)

    def add_pair(self, direction: tuple[str, str], source_words: list[str], translation: str) -> None:
        self.word_counts[direction].update(map(str.lower, source_words))
        self.copy_counts[direction].update(word for word in source_words if word[0].isupper() and word in translation)

    def find_copying_languages(self, word: str, prior_copy_rate: float) -> set[str]:
        """Return the target languages in which the smoothed copy rate of `word` exceeds 0.6.

        Each language's rate is smoothed toward the rate over all languages, and that toward `prior_copy_rate`. A word
        that is a common noun in one source language, like "Keller" in German, is copied into that language only.
        """
        counts_by_target, copies_by_target = Counter[str](), Counter[str]()
        counts_by_source, copies_by_source = Counter[str](), Counter[str]()
        for (source_language, target_language), word_counts in self.word_counts.items():
            word_count = word_counts[word.lower()]
            copy_count = self.copy_counts[source_language, target_language][word]
            counts_by_target[target_language] += word_count
            copies_by_target[target_language] += copy_count
            counts_by_source[source_language] += word_count
            copies_by_source[source_language] += copy_count
        overall_copy_rate = (copies_by_target.total() + prior_copy_rate) / (counts_by_target.total() + 1)
        common_word_languages = set()
        for lang, word_count in counts_by_source.items():
            min_copy_rate = 0.6 if lang == "de" else 0.2  # German capitalizes all nouns
            if word_count >= MIN_KNOWN_WORD_COUNT and copies_by_source[lang] < min_copy_rate * word_count:
                common_word_languages.add(lang)
        return {
            lang
            for lang, word_count in counts_by_target.items()
            if (copies_by_target[lang] + overall_copy_rate) / (word_count + 1) > 0.6 and common_word_languages <= {lang}
        }


def find_copied_words(bitexts: Iterable[Bitext]) -> set[str]:
    """Return the known.txt entries for proper names ("Name") and for words copied in multiword names ("+Word").

    An entry that does not apply to every target language is listed once per language, with the suffix "@LANG".
    """
    spelling_counts = Counter[str]()
    word_statistics, multiword_statistics = _CopyStatistics(), _CopyStatistics()
    for bitext in bitexts:
        if not uses_latin_script(bitext.a):
            continue
        direction = (bitext.a, bitext.b)
        for source, target in bitext.pairs:
            words = WORD_PATTERN.findall(source)
            spelling_counts.update(words)
            if uses_latin_script(bitext.b):
                name_words = " ".join(_MULTIWORD_NAME_PATTERN.findall(source)).split()
                word_statistics.add_pair(direction, words, target)
                multiword_statistics.add_pair(direction, name_words, target)
    target_languages = {target_language for _, target_language in word_statistics.word_counts}
    entries = set()
    for word, count in spelling_counts.items():
        if len(word) <= 1 or not word[0].isupper():
            continue
        capitalization_rate = count / (count + spelling_counts[word.lower()])
        copying_languages = word_statistics.find_copying_languages(word, capitalization_rate)
        name_languages = copying_languages if len(word) > 2 and count < FREQUENT_NAME_COUNT else set()
        multiword_languages = copying_languages | multiword_statistics.find_copying_languages(word, 0.5)
        for entry, languages in (word, name_languages), (f"+{word}", multiword_languages - name_languages):
            if languages and languages == target_languages:
                entries.add(entry)
            else:
                entries.update(f"{entry}@{lang}" for lang in languages)
    return entries


def write_known_words(
    directory: Path, examples: Sequence[Example], copied_entries: Set[str], inherited_entries: Set[str]
) -> None:
    """Write known.txt with the frequent words of `examples` and the `inherited_entries` of the initial model.

    `copied_entries` are written only for known words, because the runtime treats unknown capitalized words as names.
    """
    corpus_text = "\n".join(f"{example.source} {example.target}" for example in examples)
    word_counts = Counter(WORD_PATTERN.findall(corpus_text.lower()))
    known_words = {word for word, count in word_counts.items() if count >= MIN_KNOWN_WORD_COUNT} | inherited_entries
    name_entries = {entry for entry in copied_entries if entry.lstrip("+").partition("@")[0].lower() in known_words}
    (directory / KNOWN_WORDS_FILE).write_text("\n".join(sorted(known_words | name_entries)), "utf-8")
