"""Checks the decoder's hypotheses against the image: cuts unsupported phrases, and reranks what remains."""

import math
from collections.abc import Container, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from anytell.runtime.captioning.bag_of_words import BagOfWordsEncoder
from anytell.runtime.captioning.lexicon import FIRST_PLACEHOLDER_ID, FIRST_WORD_ID, Lexicon, Slots, format_placeholder
from anytell.runtime.captioning.wording import fill_placeholders, find_phrase_ends, is_well_formed
from anytell.runtime.generation.beam_search import MASKED_SCORE, Hypothesis
from anytell.runtime.text_encoder import l2_normalize

# Chosen on validation images. A word's support is the cosine of its vector with the centered image embedding.
MIN_PHRASE_SUPPORT = 0.11
MIN_CONCEPT_SUPPORT = 0.12
MIN_RARE_CONCEPT_PROBABILITY = 0.55  # for a concept outside the vocabulary that is not the subject
SIMILARITY_WEIGHT = 12.0  # of a caption's similarity to the image, against its beam search score
# A logistic regression on the model-labelled captions of 137 validation images. Its bias flags 15% of the right ones.
CONFIDENCE_BIAS = -0.1
CONFIDENCE_WEIGHTS = {
    "log_probability": 0.17,
    "similarity": 3.24,
    "concept_probability": 1.88,
    "token_count": -0.22,
    "has_rare_concept": -0.8,
}
LAST_RESORT = Hypothesis(-1e3, [FIRST_PLACEHOLDER_ID], -2.0)  # the best concept alone


class CaptionEvidence(NamedTuple):
    """The inputs of the confidence model."""

    log_probability: float  # mean per token
    similarity: float  # between the image and the caption's bag of words
    concept_probability: float  # of the least probable concept used, or else of the best one
    token_count: int
    has_rare_concept: bool

    def estimate_confidence(self) -> float:
        logit = CONFIDENCE_BIAS + sum(weight * getattr(self, name) for name, weight in CONFIDENCE_WEIGHTS.items())
        return (1 + math.tanh(logit / 2)) / 2


class CaptionVerifier:
    """Verifies captions of one image, given by its centered embedding `vector` and its `slots`."""

    def __init__(
        self,
        vocabulary: Sequence[str],
        nouns: Container[str],
        encoder: BagOfWordsEncoder,
        lexicon: Lexicon,
        vector: np.ndarray,
        slots: Slots,
    ) -> None:
        self.vocabulary, self.nouns, self.encoder = vocabulary, nouns, encoder
        self.lexicon, self.vector, self.slots = lexicon, vector, slots
        self.concepts = [lexicon.concepts[index] for index in slots.indices]
        self.concept_vectors = lexicon.embeddings[slots.indices] + encoder.concept_offset
        self.is_rare = np.array([concept.name.lower() not in nouns for concept in self.concepts])
        self.slot_by_token = {
            format_placeholder(slot, is_plural=is_plural): slot
            for slot in range(len(self.concepts))
            for is_plural in (False, True)
        }
        self.hypernym_forms = [
            {form for index in path for form in lexicon.concepts[index][:2]} for path in lexicon.paths[slots.indices]
        ]

    def rerank(self, hypotheses: Sequence[Hypothesis]) -> list[tuple[str, CaptionEvidence]]:
        """Return the supported, well-formed part of each hypothesis as a phrase, best first."""
        scored_phrases = []
        for score, token_ids, log_probability in [*hypotheses, LAST_RESORT]:
            if score < MASKED_SCORE / 100 or not token_ids:
                continue
            tokens, ids = [self.vocabulary[token_id] for token_id in token_ids], np.array(token_ids)
            token_vectors, is_placeholder = self.encoder.word_vectors[ids], ids < FIRST_WORD_ID
            token_vectors[is_placeholder] = self.concept_vectors[(ids[is_placeholder] - FIRST_PLACEHOLDER_ID) // 2]
            for length in reversed(self._find_supported_ends(tokens, token_vectors)):
                phrase = self._realize_phrase(tokens[:length])
                if is_well_formed(phrase) or token_ids is LAST_RESORT.tokens:
                    evidence = self._collect_evidence(tokens[:length], token_vectors[:length], log_probability)
                    scored_phrases.append((score + SIMILARITY_WEIGHT * evidence.similarity, phrase, evidence))
                    break
        return [(phrase, evidence) for _, phrase, evidence in sorted(scored_phrases, reverse=True)]

    def _collect_evidence(
        self, tokens: list[str], token_vectors: np.ndarray, log_probability: float
    ) -> CaptionEvidence:
        used_slots = [self.slot_by_token[token] for token in tokens if token in self.slot_by_token]
        return CaptionEvidence(
            log_probability,
            float(l2_normalize(token_vectors.sum(0)) @ self.vector),
            float(self.slots.probabilities[used_slots or [0]].min()),
            len(tokens),
            bool(self.is_rare[used_slots].any()),
        )

    def _realize_phrase(self, tokens: list[str]) -> str:
        """Fill the placeholders. A spelled mass or plural noun is treated as one too, so that it loses its "a"."""
        tokens, concepts = tokens.copy(), self.concepts.copy()
        for end in find_phrase_ends(tokens, self.nouns.__contains__):
            concept = self.lexicon.concept_by_form.get(tokens[end - 1])
            if concept and (not concept.article or tokens[end - 1] != concept.name.lower()):
                tokens[end - 1] = format_placeholder(len(concepts), is_plural=True)
                concepts.append(concept)
        return fill_placeholders(tokens, concepts)

    def _find_supported_ends(self, tokens: list[str], token_vectors: np.ndarray) -> list[int]:
        """Return the lengths at which `tokens` can end, up to the first phrase that the image does not support.

        A phrase is judged by the part of its nouns that is orthogonal to the preceding words; otherwise "on a branch"
        would get credit for the bird.
        """
        ends = find_phrase_ends(tokens, self.nouns.__contains__)
        noun_indices = [i for i, token in enumerate(tokens) if token in self.nouns or token in self.slot_by_token]
        for phrase_count, (start, stop) in enumerate(pairwise(ends), 1):
            context = l2_normalize(token_vectors[:start].sum(0))
            earlier_nouns = [tokens[index] for index in noun_indices if index < start]
            for index in [index for index in noun_indices if start <= index < stop] or [stop - 1]:
                residual = l2_normalize(token_vectors[index] - (token_vectors[index] @ context) * context)
                if not self._is_supported(tokens[index], float(residual @ self.vector), earlier_nouns):
                    return ends[:phrase_count]
        return ends

    def _is_supported(self, noun: str, support: float, earlier_nouns: list[str]) -> bool:
        """Return whether `noun` has enough `support` and restates no earlier noun, as "dog" would after "beagle"."""
        if any(self._is_hypernym(noun, other) or self._is_hypernym(other, noun) for other in earlier_nouns):
            return False
        if (slot := self.slot_by_token.get(noun)) is None:
            return support >= MIN_PHRASE_SUPPORT
        is_probable = not self.is_rare[slot] or self.slots.probabilities[slot] >= MIN_RARE_CONCEPT_PROBABILITY
        return bool(is_probable) and support >= MIN_CONCEPT_SUPPORT

    def _is_hypernym(self, noun: str, token: str) -> bool:
        return token in self.slot_by_token and noun in self.hypernym_forms[self.slot_by_token[token]]
