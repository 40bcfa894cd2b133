"""Whole-word masking. A strategy returns the indices of the words to mask in a sentence."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from tokenizers import Tokenizer

from anytell.errors import UsageError
from anytell.inputs.corpora.lexicons import Lexicons, read_lexicons
from anytell.inputs.corpora.word_categories import Word, WordClassifier
from anytell.runtime.caching.cache import compute_digest
from anytell.runtime.vocabulary.tokenization import ASCII_PUNCTUATION_TABLE
from anytell.training.data.noising import sample_replacements
from anytell.training.recipes.masking.options import WordMasking

type Strategy = Callable[[Sequence[Word], np.random.Generator], list[int]]

CONCRETENESS_RANK_PROBABILITIES = (0.55, 0.30, 0.15)
_REQUIRED_LEXICONS = {"objects": "objects", "concrete": "concreteness"}  # strategy name -> field of Lexicons


def _sample_index(indices: Sequence[int], rng: np.random.Generator) -> list[int]:
    """Return a list with one uniformly sampled element of `indices`, or an empty list if there is none."""
    return [indices[int(rng.integers(len(indices)))]] if indices else []


def _find_content_indices(words: Sequence[Word], *, is_content: bool = True) -> Sequence[int]:
    """Return the indices of the words whose `is_content` matches, or all indices if none does."""
    return [index for index, word in enumerate(words) if word.is_content == is_content] or range(len(words))


def select_random_words(words: Sequence[Word], rng: np.random.Generator) -> list[int]:
    """Select each word independently with probability 0.15, so the result may be empty."""
    return np.flatnonzero(rng.random(len(words)) < 0.15).tolist()


def select_object_word(words: Sequence[Word], rng: np.random.Generator) -> list[int]:
    """Select one object word, or a content word if there is no object word."""
    object_indices = [index for index, word in enumerate(words) if word.category == "object"]
    return _sample_index(object_indices or _find_content_indices(words), rng)


def select_content_word(words: Sequence[Word], rng: np.random.Generator) -> list[int]:
    """Select one content word with probability 0.8, and otherwise a stop word or punctuation mark."""
    return _sample_index(_find_content_indices(words, is_content=rng.random() < 0.8), rng)


def select_concrete_word(words: Sequence[Word], rng: np.random.Generator) -> list[int]:
    """Select one of the three most concrete words, or a content word if no word has a concreteness rating."""
    ranking = sorted((-word.concreteness, index) for index, word in enumerate(words) if word.concreteness is not None)
    if not ranking:
        return _sample_index(_find_content_indices(words), rng)
    cumulative_probabilities = np.cumsum(CONCRETENESS_RANK_PROBABILITIES[: len(ranking)])
    rank = cumulative_probabilities.searchsorted(rng.random() * cumulative_probabilities[-1])
    return [ranking[rank][1]]


STRATEGIES: dict[str, Strategy] = {
    "baseline": select_random_words,
    "objects": select_object_word,
    "content": select_content_word,
    "concrete": select_concrete_word,
}


def mask_words(
    token_ids: Sequence[int],
    word_token_indices: Iterable[Sequence[int]],
    rng: np.random.Generator,
    mask_token: int,
    replacement_ids: Sequence[int],
) -> list[int]:
    """Apply the 80/10/10 rule once per word: all its tokens are masked, sampled from `replacement_ids`, or kept."""
    masked_ids = list(token_ids)
    for token_indices in word_token_indices:
        use_mask, use_random = sample_replacements(rng)
        for index in token_indices:
            if use_mask:
                masked_ids[index] = mask_token
            elif use_random:
                masked_ids[index] = replacement_ids[int(rng.integers(len(replacement_ids)))]
    return masked_ids


def load_strategy_lexicons(strategies: Iterable[str], paths: Sequence[str]) -> Lexicons:
    """Read the lexicons at `paths`, and check that they include those that `strategies` require."""
    lexicons = read_lexicons(paths)
    for strategy in strategies:
        if (lexicon_name := _REQUIRED_LEXICONS.get(strategy)) and not getattr(lexicons, lexicon_name):
            raise UsageError(
                f"masking strategy {strategy!r} requires a lexicon of {lexicon_name}; pass its file as lexicons=PATH"
            )
    return lexicons


@dataclass(frozen=True)
class Masker:
    """Applies a whole-word masking strategy to subword-tokenized text."""

    strategy: str
    word_classifier: WordClassifier

    def __str__(self) -> str:
        """Return the feature cache key, which depends on the strategy and the lexicons."""
        return f"{self.strategy}-{compute_digest(repr(self.word_classifier.lexicons))[:8]}"

    def mask_texts(
        self, texts: Sequence[str], rngs: Iterable[np.random.Generator], tokenizer: Tokenizer, mask_token: int
    ) -> Iterator[list[int]]:
        """Yield the token IDs of each text, with `mask_words` applied to the words that the strategy selects."""
        special_ids = {mask_token, *tokenizer.get_added_tokens_decoder()}
        replacement_ids = sorted(set(range(tokenizer.get_vocab_size())) - special_ids)
        normalized_texts = [text.translate(ASCII_PUNCTUATION_TABLE) for text in texts]
        for text, encoding, rng in zip(normalized_texts, tokenizer.encode_batch(normalized_texts), rngs, strict=True):
            words, token_spans = self.word_classifier(text), encoding.offsets
            word_spans = [words[index].span for index in STRATEGIES[self.strategy](words, rng)]
            word_token_indices = [
                [index for index, (start, stop) in enumerate(token_spans) if start < word_stop and word_start < stop]
                for word_start, word_stop in word_spans
            ]
            yield mask_words(encoding.ids, word_token_indices, rng, mask_token, replacement_ids)


def choose_masking(recipe: WordMasking) -> float | Masker:
    """Return a Masker if `recipe.strategy` is set, and otherwise the token masking probability."""
    if not recipe.strategy:
        return recipe.masking
    return Masker(recipe.strategy, WordClassifier(load_strategy_lexicons([recipe.strategy], recipe.lexicons)))
