"""Caption generation from a SigLIP embedding: concept retrieval, beam search over placeholders, and reranking."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from anytell.runtime.captioning.bag_of_words import BagOfWordsEncoder
from anytell.runtime.captioning.lexicon import (
    FIRST_PLACEHOLDER_ID,
    FIRST_WORD_ID,
    LEXICON_WEIGHTS_FILE,
    Lexicon,
    Slots,
)
from anytell.runtime.captioning.user_lexicon import LexiconEntry, add_entries
from anytell.runtime.captioning.verification import CaptionEvidence, CaptionVerifier
from anytell.runtime.captioning.wording import (
    COLOR_WORDS,
    COUNT_WORDS,
    FILLER_WORDS,
    FUNCTION_WORDS,
    SIZE_WORDS,
)
from anytell.runtime.generation.beam_search import (
    MASKED_SCORE,
    Candidates,
    LogitsProcessor,
    SearchOptions,
    run_beam_search,
)
from anytell.runtime.generation.decoder_state import start_decoding
from anytell.runtime.generation.logits_processors import build_logits_processors, build_presence_penalty
from anytell.runtime.generation.sequence_generator import SequenceGenerator
from anytell.runtime.image_encoder import ImageFeatures
from anytell.runtime.model_directory.component_config import GeneratorConfig
from anytell.runtime.model_directory.weights import Tensors, read_weights
from anytell.runtime.results import Result
from anytell.runtime.text_encoder import l2_normalize
from anytell.runtime.vocabulary.tokenization import UNK_ID

TARGET_TAGS = ("en:phrase", "en:sentence")  # captions are generated as noun phrases, which can follow "A drawing of"
VECTOR_SCALE = 8.0  # the norm of the decoder's `vector` input
MAX_TOKENS = 18
TAG_COUNT = 8

# Decoding settings, chosen on validation images. A word's support is the cosine of its vector with the image.
MIN_COLOR_SUPPORT = 0.08
MIN_COUNT_SUPPORT = 0.08
MIN_SIZE_SUPPORT = 0.1
MIN_WORD_SUPPORT = 0.03
MIN_NOUN_SUPPORT = 0.1
NEUTRAL_CONCEPT_PROBABILITY = 0.3  # a placeholder whose concept is less probable than this is penalized
UNSUPPORTED_PENALTY = 45.0  # per unit of support below MIN_WORD_SUPPORT
CONCEPT_WEIGHT = 1.5  # of a concept's log-probability in its placeholder's score


@dataclass(frozen=True, kw_only=True)
class LexiconCaptionerConfig(GeneratorConfig):
    vision: str  # the name of the image encoder whose embeddings it takes
    nouns: list[str] = field(default_factory=list)  # the tokens that can end a noun phrase


class LexiconCaptioner(SequenceGenerator):
    config: LexiconCaptionerConfig
    _extended_lexicon: tuple[tuple[LexiconEntry, ...], Lexicon | None] = ((), None)

    @cached_property
    def _lexicon_weights(self) -> Tensors:
        return read_weights(self.component.directory / LEXICON_WEIGHTS_FILE)

    @property
    def lexicon(self) -> Lexicon:
        return self.get_or_create("lexicon", lambda: Lexicon.read(self.component.directory, self._lexicon_weights))

    @cached_property
    def _encoder(self) -> BagOfWordsEncoder:
        return BagOfWordsEncoder.from_weights(self._lexicon_weights)

    @cached_property
    def _tokens(self) -> list[str]:
        token_ids = self.get_vocabulary("en").get_vocab()
        return sorted(token_ids, key=token_ids.__getitem__)

    @cached_property
    def _word_norms(self) -> np.ndarray:
        return np.maximum(np.linalg.norm(self._encoder.word_vectors, axis=1), 1e-9)

    @cached_property
    def _word_ids(self) -> dict[str, np.ndarray]:
        groups = {
            "function": FUNCTION_WORDS,
            "color": COLOR_WORDS,
            "count": COUNT_WORDS,
            "size": SIZE_WORDS,
            "noun": self._nouns,
            "filler": FILLER_WORDS,
        }
        return {name: np.flatnonzero([token in words for token in self._tokens]) for name, words in groups.items()}

    @cached_property
    def _nouns(self) -> frozenset[str]:
        return frozenset(self.config.nouns)

    def _load_resources(self) -> None:
        _ = self.lexicon.concept_by_form, self.lexicon.paths, self._word_ids, self._word_norms
        for graph_name in ("encode", "step"):
            self.get_graph(graph_name, "en")

    def extend_lexicon(
        self, entries: tuple[LexiconEntry, ...], embed_texts: Callable[[list[str]], np.ndarray]
    ) -> Lexicon:
        """Return the lexicon with the user's `entries`. The latest one is kept, since every batch asks for it."""
        cached_entries, lexicon = self._extended_lexicon
        if lexicon is None or cached_entries != entries:
            self._extended_lexicon = _, lexicon = entries, add_entries(self.lexicon, entries, embed_texts)
        return lexicon

    def accepts_features(self, image: ImageFeatures) -> bool:
        return image.bridged_vector is not None and len(image.vector) == self.component.network_config.inputs["vector"]

    def center_embeddings(self, images: Sequence[ImageFeatures]) -> np.ndarray:
        """Return unit vectors without the mean image direction, which is most of the gap between images and texts."""
        direction = l2_normalize(self._lexicon_weights["image_mean"])
        embeddings = np.array([image.vector for image in images], np.float32)
        return l2_normalize(embeddings - (embeddings * direction).sum(1, keepdims=True) * direction)

    def generate_captions(
        self, images: Sequence[ImageFeatures], options: SearchOptions, lexicon: Lexicon | None = None
    ) -> list[Result]:
        """Return one English caption per image. `lexicon` replaces the model's own."""
        if not images:  # the options are being validated, so the image tower is about to be loaded
            self.prefetch("en", self._load_resources)
            return []
        process_batch = partial(self.generate_phrases, options, lexicon or self.lexicon)
        phrases = self.run_batched(process_batch, images, [1] * len(images), batch_tokens=24)
        return [self._build_result(image, *phrase) for image, phrase in zip(images, phrases, strict=True)]

    def generate_tags(
        self, images: Sequence[ImageFeatures], options: SearchOptions, lexicon: Lexicon | None = None
    ) -> list[Result]:
        """Return comma-separated English tags: each image's kind, concepts, their hypernyms and its caption's nouns."""
        captions = self.generate_captions(images, options, lexicon)
        lexicon = lexicon or self.lexicon
        results = []
        for image, caption in zip(images, captions, strict=True):
            slots = lexicon.retrieve_concepts(lexicon.compute_logits(self.center_embeddings([image])), TAG_COUNT)
            concepts = [lexicon.concepts[index] for index in slots.indices[0] if index >= 0]
            tags = [*lexicon.find_names(caption.text), *(name for x in concepts for name in (x.name, x.hypernym))]
            tags = [image.kind, *tags] if image.kind != "photo" else tags
            text = ", ".join(dict.fromkeys(filter(None, tags))) if caption.confidence else ""
            results.append(replace(caption, text=text, alternatives=()))
        return results

    def _build_result(self, image: ImageFeatures, phrases: list[str], evidence: CaptionEvidence) -> Result:
        if image.is_blank:
            return Result("A blank image.", "en", 0.0)
        if image.kind_label and not image.kind_label.endswith(" of"):  # a map or a screenshot depicts no scene
            return Result(_format_sentence(image.kind_label), "en", image.kind_probability)
        texts = [f"{image.kind_label} {x.removeprefix('a close-up of ')}" if image.kind_label else x for x in phrases]
        text, *alternatives = dict.fromkeys(map(_format_sentence, texts))
        return Result(text, "en", evidence.estimate_confidence(), tuple(alternatives))

    def generate_phrases(
        self, options: SearchOptions, lexicon: Lexicon, images: list[ImageFeatures]
    ) -> list[tuple[list[str], CaptionEvidence]]:
        """Return the `options.best` best noun phrases for each image of one batch, and the evidence for the first."""
        vectors = self.center_embeddings(images)
        slots = lexicon.retrieve_concepts(lexicon.compute_logits(vectors))
        inputs = {"vector": VECTOR_SCALE * vectors, "grid": lexicon.build_slot_features(slots)}
        encoder_outputs = self.get_graph("encode", "en")(**inputs)
        config = self.component.network_config
        decoder_state = start_decoding(self.get_graph("step", "en"), encoder_outputs, config, TARGET_TAGS[0])
        support = np.stack([self._encoder.word_vectors @ vector for vector in vectors]) / self._word_norms
        processors = [
            *build_logits_processors(options, decoder_state.eos_id),
            build_presence_penalty(self._word_ids["function"].tolist(), -float(MASKED_SCORE)),
            self._build_grounding_bias(support, slots),
        ]
        max_lengths = np.full(len(images), min(options.max_tokens or MAX_TOKENS + options.min_tokens, 31))
        hypotheses = run_beam_search(decoder_state, max_lengths, replace(options, best=options.beams), processors)
        results = []
        for row, vector in enumerate(vectors):
            image_slots = Slots(slots.indices[row], slots.probabilities[row])
            verifier = CaptionVerifier(self._tokens, self._nouns, self._encoder, lexicon, vector, image_slots)
            ranked = verifier.rerank(hypotheses[row])
            results.append(([phrase for phrase, _ in ranked[: options.best]], ranked[0][1]))
        return results

    def _build_grounding_bias(self, support: np.ndarray, slots: Slots) -> LogitsProcessor:
        """Return a processor that penalizes words by their lack of `support` [batch, vocabulary] in the image.

        Only the best supported count, size and two colors are allowed. Probable concepts are favored.
        """
        min_support = np.full(support.shape[1], MIN_WORD_SUPPORT)
        min_support[self._word_ids["noun"]] = MIN_NOUN_SUPPORT
        bias = -UNSUPPORTED_PENALTY * np.maximum(min_support - support, 0)
        bias[:, :FIRST_WORD_ID] = bias[:, self._word_ids["function"]] = 0
        bias[:, UNK_ID] = bias[:, self._word_ids["filler"]] = MASKED_SCORE
        for group, allowed_count, threshold in (
            ("color", 2, MIN_COLOR_SUPPORT),
            ("count", 1, MIN_COUNT_SUPPORT),
            ("size", 1, MIN_SIZE_SUPPORT),
        ):
            group_support = support[:, self._word_ids[group]]
            ranks = (-group_support).argsort(1).argsort(1)
            is_allowed = (ranks < allowed_count) & (group_support >= threshold)
            bias[:, self._word_ids[group]] = np.where(is_allowed, 0, MASKED_SCORE)
        log_ratios = np.log(np.maximum(slots.probabilities, 1e-6) / NEUTRAL_CONCEPT_PROBABILITY)
        slot_bias = np.where(slots.indices >= 0, CONCEPT_WEIGHT * log_ratios, MASKED_SCORE)
        bias[:, FIRST_PLACEHOLDER_ID:FIRST_WORD_ID] = slot_bias.repeat(2, axis=1)

        def process_logits(candidates: Candidates) -> None:
            token_ids = np.minimum(candidates.tokens, bias.shape[1] - 1)  # the LM head has padding rows
            candidates.scores[:] += bias[candidates.input_indices[:, None, None], token_ids]

        return process_logits


def _format_sentence(phrase: str) -> str:
    return f"{phrase[0].upper()}{phrase[1:]}."
