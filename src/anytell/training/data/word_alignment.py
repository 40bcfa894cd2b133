"""Word alignment of a parallel corpus by the Dice coefficient of word co-occurrence."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from anytell.inputs.corpora import Bitext

MIN_LINK_SCORE = 0.25  # Dice coefficient from which two mutually best-scoring words are linked
MAX_FUNCTION_WORDS = 50  # the most frequent words are treated as function words, and are linked only if copied
_WORD_PATTERN = re.compile(r"\d+(?:[.,:]\d+)*|[^\W\d_]+")
_TARGET_ID_MASK = 0xFFFFFFFF  # a pair key is (source word ID << 32) | target word ID

type Span = tuple[int, int]


class Link(NamedTuple):
    """The character spans of a source word and of its translation."""

    source: Span
    target: Span
    copied: bool  # identical on both sides and not lowercase: a name or a number


def find_word_spans(text: str, lang: str) -> list[Span]:
    """Return the character spans of the words and numbers in `text`. Chinese is segmented with jieba."""
    if lang != "zh":
        return [match.span() for match in _WORD_PATTERN.finditer(text)]
    import jieba

    jieba.setLogLevel(logging.ERROR)
    return [(start, stop) for word, start, stop in jieba.tokenize(text, HMM=False) if _WORD_PATTERN.fullmatch(word)]


class _IndexedCorpus:
    """The sentences of one language of a bitext, as case-insensitive word IDs."""

    def __init__(self, texts: Sequence[str], lang: str) -> None:
        self.texts = texts
        self.spans = [find_word_spans(text, lang) for text in texts]
        self.word_to_id: dict[str, int] = {}
        self.word_ids = [
            np.array([self._get_or_add_id(word) for word in self.get_words(index)], np.int64)
            for index in range(len(texts))
        ]
        self.word_counts = np.bincount(np.concatenate(self.word_ids), minlength=1)
        function_word_count = min(MAX_FUNCTION_WORDS, len(self.word_to_id) // 20)
        self.function_word_ids = set(np.argsort(-self.word_counts, kind="stable")[:function_word_count].tolist())

    def _get_or_add_id(self, word: str) -> int:
        return self.word_to_id.setdefault(word.lower(), len(self.word_to_id))

    def get_words(self, sentence_index: int) -> list[str]:
        return [self.texts[sentence_index][start:stop] for start, stop in self.spans[sentence_index]]

    def find_true_casing(self) -> dict[int, str]:
        """Map each word ID to its most frequent casing in non-initial positions."""
        counts = Counter(word for index in range(len(self.texts)) for word in self.get_words(index)[1:])
        return {self.word_to_id[word.lower()]: word for word, _ in reversed(counts.most_common())}


# The two directions of a bitext are aligned consecutively, so the second reuses both corpora.
_index_corpus = lru_cache(maxsize=2)(_IndexedCorpus)


class Aligner:
    """Dice coefficients of all co-occurring (source word, target word) pairs of a bitext."""

    def __init__(self, bitext: Bitext) -> None:
        sources, targets = zip(*bitext.pairs, strict=True)
        self.source = _index_corpus(sources, bitext.a)
        self.target = _index_corpus(targets, bitext.b)
        sentence_keys = [self._compute_pair_keys(index).ravel() for index in range(len(sources))]
        self.pair_keys, self.pair_counts = np.unique(np.concatenate(sentence_keys), return_counts=True)
        source_counts = self.source.word_counts[self.pair_keys >> 32]
        target_counts = self.target.word_counts[self.pair_keys & _TARGET_ID_MASK]
        self.dice_scores = 2 * self.pair_counts / (source_counts + target_counts + 2)  # + 2 discounts rare pairs

    def _compute_pair_keys(self, sentence_index: int) -> np.ndarray:
        """Return the [source_length, target_length] pair keys of one sentence pair."""
        return self.source.word_ids[sentence_index][:, None] << 32 | self.target.word_ids[sentence_index]

    def find_links(self, sentence_index: int) -> list[Link]:
        """Return, in source order, the mutually best-scoring content words that occur once in each sentence."""
        source_words, target_words = self.source.get_words(sentence_index), self.target.get_words(sentence_index)
        if not source_words or not target_words:
            return []
        is_identical = np.array(source_words)[:, None] == np.array(target_words)
        is_copied = is_identical & np.array([[not word.islower()] for word in source_words])
        scores = self.dice_scores[np.searchsorted(self.pair_keys, self._compute_pair_keys(sentence_index))] + is_copied
        source_spans, target_spans = self.source.spans[sentence_index], self.target.spans[sentence_index]
        source_ids = self.source.word_ids[sentence_index]
        return [
            Link(source_spans[source_index], target_spans[target_index], bool(is_copied[source_index, target_index]))
            for source_index, target_index in enumerate(scores.argmax(1).tolist())
            if scores[source_index, target_index] >= MIN_LINK_SCORE
            and scores[:, target_index].argmax() == source_index
            and source_words.count(source_words[source_index]) == target_words.count(target_words[target_index]) == 1
            and (is_copied[source_index, target_index] or source_ids[source_index] not in self.source.function_word_ids)
        ]

    def extract_lexicon(self) -> Iterator[tuple[str, str]]:
        """Yield each source content word with its best translation, if Dice > 0.4 and they co-occur 3 times or more."""
        source_words, target_words = self.source.find_true_casing(), self.target.find_true_casing()
        reliable_indices = np.flatnonzero((self.dice_scores > 0.4) & (self.pair_counts >= 3))
        ascending_keys = self.pair_keys[reliable_indices[np.argsort(self.dice_scores[reliable_indices])]].tolist()
        best_target_ids = {key >> 32: key & _TARGET_ID_MASK for key in ascending_keys}
        for source_id, target_id in best_target_ids.items():
            if (
                source_id in source_words
                and target_id in target_words
                and source_id not in self.source.function_word_ids
                and source_words[source_id].isalpha()
            ):
                yield source_words[source_id], target_words[target_id]
