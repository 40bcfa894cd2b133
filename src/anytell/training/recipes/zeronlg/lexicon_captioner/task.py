"""Trains the decoder on pseudo-images: noisy sentence embeddings, with the concepts that the lexicon finds in them."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.numpy import save
from tokenizers import Tokenizer, models
from torch import Tensor

from anytell.network.seq2seq import SUPPRESSED_LOGIT, Seq2SeqModel
from anytell.runtime.captioning.bag_of_words import BagOfWordsEncoder
from anytell.runtime.captioning.lexicon import (
    CANDIDATE_COUNT,
    FIRST_PLACEHOLDER_ID,
    FIRST_WORD_ID,
    LEXICON_WEIGHTS_FILE,
    LOGIT_SCALE,
    SLOT_FEATURE_COUNT,
    Lexicon,
    Slots,
    format_prompt,
)
from anytell.runtime.captioning.lexicon_captioner import TARGET_TAGS, VECTOR_SCALE
from anytell.runtime.captioning.wording import fill_placeholders
from anytell.runtime.model_directory.config import Seq2SeqConfig, StackConfig
from anytell.runtime.model_directory.weights import quantize_weights
from anytell.runtime.text_encoder import l2_normalize
from anytell.runtime.vocabulary.tokenization import BOS_ID, MASK_ID, UNK_ID
from anytell.training.data.datasets import find_sources, read_monolingual
from anytell.training.recipes.zeronlg.caption_options import LexiconCaptionerOptions
from anytell.training.recipes.zeronlg.lexicon_captioner.lexicon_selection import (
    LexiconSelector,
    TextEmbedder,
    count_phrases,
)
from anytell.training.recipes.zeronlg.lexicon_captioner.templates import (
    TemplateSet,
    build_generic_templates,
    build_vocabulary,
    find_content_words,
    find_nouns,
    parse_captions,
    substitute_concepts,
)
from anytell.training.recipes.zeronlg.lexicon_captioner.word_vectors import fit_bag_of_words
from anytell.training.recipes.zeronlg.lexicon_captioner.wordnet import WordNet
from anytell.training.recipes.zeronlg.siglip import compute_image_mean, load_siglip_towers
from anytell.training.seq2seq.model import TrainableSeq2Seq
from anytell.training.task import Objective, Task

logger = logging.getLogger(__name__)

SYNONYM_SIMILARITY = 0.6  # a retrieved concept this similar to a mention may fill its place
DISTRACTORS_PER_WORD = 24
MAX_VALIDATION_TEMPLATES = 1500


def _center_lexicon_prior(lexicon: Lexicon, image_mean: np.ndarray, recipe: LexiconCaptionerOptions) -> Lexicon:
    """Return `lexicon` with its bias for centered image embeddings: the weighted prior, and part of the mean score."""
    mean_scores = LOGIT_SCALE * lexicon.embeddings @ image_mean
    return replace(lexicon, bias=recipe.prior_weight * lexicon.bias + recipe.mean_score_weight * mean_scores)


def _fit_sentence_encoder(
    templates: TemplateSet, lexicon: Lexicon, vocabulary: list[str], embed_texts: TextEmbedder
) -> BagOfWordsEncoder:
    """Embed `templates`, which have at most one unspelled mention each, and fit the bag-of-words encoder to them."""
    names = {form.lower(): concept.name for concept in reversed(lexicon.concepts) for form in concept[1::-1]}
    words = vocabulary[FIRST_WORD_ID:]
    prompts = [format_prompt(names[word]) if word in names else f"a photo of {word}." for word in words]
    word_embeddings = np.pad(embed_texts(prompts) - lexicon.mean, ((FIRST_WORD_ID, 0), (0, 0)))
    concepts = np.where(templates.is_spelled, -1, templates.concepts).max(1)
    sentences = []
    for row, length in enumerate(templates.lengths.tolist()):
        tokens = [
            vocabulary[token_id] if is_spelled else "<0>" + "s" * int(is_plural)
            for token_id, is_spelled, is_plural in zip(
                templates.token_ids[row, : length - 1],
                templates.is_spelled[row],
                templates.is_plural[row],
                strict=False,
            )
        ]
        sentences.append(fill_placeholders(tokens, [lexicon.concepts[concepts[row]]]) + ".")
    embeddings = embed_texts(sentences)
    concept_embeddings = lexicon.embeddings[concepts] * (concepts >= 0)[:, None]
    token_ids = templates.token_ids * templates.is_spelled
    return fit_bag_of_words(token_ids, concept_embeddings, embeddings - embeddings.mean(0), word_embeddings)


@dataclass
class PseudoImageSampler:
    """Simulates image embeddings: a template's words with random weights, a related distractor, and Gaussian noise."""

    recipe: LexiconCaptionerOptions
    lexicon: Lexicon
    encoder: BagOfWordsEncoder
    image_direction: np.ndarray
    is_content_word: np.ndarray
    device: torch.device

    @cached_property
    def _tables(self) -> tuple[Tensor, Tensor, Tensor]:
        """The vectors of all words followed by those of all concepts; the lexicon's embeddings; and its bias."""
        vectors = np.concatenate([self.encoder.word_vectors, self.lexicon.embeddings + self.encoder.concept_offset])
        vectors -= np.outer(vectors @ self.image_direction, self.image_direction)
        return tuple(torch.from_numpy(x).to(self.device) for x in (vectors, self.lexicon.embeddings, self.lexicon.bias))  # type: ignore[return-value]

    @cached_property
    def _distractors(self) -> np.ndarray:
        """The concepts [vocabulary, count] nearest to each word: an image of "skiing" also scores "ski parka" high."""
        similarities = torch.from_numpy(
            l2_normalize(self.encoder.word_vectors) @ l2_normalize(self.lexicon.embeddings).T
        )
        return similarities.topk(min(DISTRACTORS_PER_WORD, similarities.shape[1])).indices.numpy()

    def sample_vectors(self, batch: TemplateSet, rng: np.random.Generator) -> Tensor:
        table, word_count, rows = self._tables[0], len(self.encoder.word_vectors), np.arange(len(batch))
        ids = np.where(batch.is_spelled, batch.token_ids, word_count + batch.concepts)
        cue_ids = batch.token_ids[rows, (rng.random(ids.shape) * self.is_content_word[batch.token_ids]).argmax(1)]
        distractors = self._distractors[cue_ids, rng.integers(self._distractors.shape[1], size=len(batch))]
        ids = np.column_stack([ids, word_count + distractors])
        weights = rng.lognormal(0, 0.3, ids.shape).astype(np.float32)
        weights[:, -1] = self.recipe.distractor_weight * rng.random(len(batch))
        id_tensor, weight_tensor = (torch.from_numpy(x).to(self.device) for x in (ids, weights))
        signal = F.normalize(F.embedding_bag(id_tensor, table, per_sample_weights=weight_tensor, mode="sum").float())
        other_concepts = torch.randint(word_count, len(table), (len(batch), 16), device=self.device)
        semantic_noise = F.normalize(F.embedding_bag(other_concepts, table, mode="sum") - 16 * self._mean_concept)
        noise = self.recipe.noise * F.normalize(torch.randn_like(signal)) + self.recipe.semantic_noise * semantic_noise
        return F.normalize(signal + noise * (0.7 + 0.6 * torch.rand(len(batch), 1, device=self.device)))

    @cached_property
    def _mean_concept(self) -> Tensor:
        return self._tables[0][len(self.encoder.word_vectors) :].mean(0)

    def retrieve_concepts(self, vectors: Tensor) -> Slots:
        _, embeddings, bias = self._tables
        with torch.autocast(self.device.type, enabled=False):
            logits, candidates = F.linear(LOGIT_SCALE * vectors, embeddings, bias).topk(min(CANDIDATE_COUNT, len(bias)))
        return self.lexicon.select_concepts(candidates.cpu().numpy(), logits.cpu().numpy())


def insert_placeholders(batch: TemplateSet, slots: Slots, lexicon: Lexicon) -> np.ndarray:
    """Return the target token IDs, in which each slot's placeholder replaces the mention that it matches best.

    A slot matches its own concept, a hypernym or a near-synonym of it, and a hyponym that the vocabulary cannot spell.
    """
    target_ids, rows = batch.token_ids.copy(), np.arange(len(batch))
    mention_rows, positions = np.nonzero(batch.concepts >= 0)
    mentions = batch.concepts[mention_rows, positions]
    mention_vectors, is_free = l2_normalize(lexicon.embeddings[mentions]), batch.concepts >= 0
    for slot, concepts in enumerate(slots.indices.T):
        slot_concepts = concepts[mention_rows]
        similarities = np.einsum("md,md->m", mention_vectors, l2_normalize(lexicon.embeddings[concepts])[mention_rows])
        is_more_specific = (lexicon.paths[slot_concepts] == mentions[:, None]).any(1)
        is_more_general = (lexicon.paths[mentions] == slot_concepts[:, None]).any(1)
        shares_hypernym = lexicon.paths[mentions, 1] == lexicon.paths[slot_concepts, 1]
        is_unspelled = ~batch.is_spelled[mention_rows, positions]
        is_match = is_more_specific | ((similarities > SYNONYM_SIMILARITY) & ~is_more_general)
        is_match |= is_unspelled & (is_more_general | shares_hypernym | (similarities > 0.7 * SYNONYM_SIMILARITY))
        scores = np.zeros(target_ids.shape)
        scores[mention_rows, positions] = is_match * (2 + similarities) * (slot_concepts >= 0)
        best = (scores * is_free).argmax(1)
        index = tuple(x[(scores * is_free)[rows, best] > 0] for x in (rows, best))
        target_ids[index], is_free[index] = FIRST_PLACEHOLDER_ID + 2 * slot + batch.is_plural[index], False
    return target_ids


def _build_model(
    recipe: LexiconCaptionerOptions, vocabulary: list[str], encoder: BagOfWordsEncoder
) -> TrainableSeq2Seq:
    """Return a network whose word embeddings and input projections start from the same PCA of the word vectors."""
    word_vectors = F.normalize(torch.from_numpy(encoder.word_vectors))
    size = word_vectors.shape[1]
    decoder = StackConfig(layers=recipe.decoder_layers, width=recipe.width, heads=recipe.heads, hidden=recipe.hidden)
    config = Seq2SeqConfig(
        inputs={"vector": size, "grid": size + SLOT_FEATURE_COUNT},
        encoder=replace(decoder, layers=recipe.encoder_layers),
        decoder=decoder,
        vocabularies={"en": len(vocabulary)},
        voices=list(TARGET_TAGS),
        positions=32,
        slots=3,
    )
    network = Seq2SeqModel(config)
    lm_head, component_count = network.get_lm_head("en"), min(recipe.width, size)
    lm_head.bias.data[[BOS_ID, MASK_ID]] = SUPPRESSED_LOGIT
    basis = torch.linalg.eigh(word_vectors.T @ word_vectors).eigenvectors[:, -component_count:]
    embeddings = lm_head.pieces.table.data[FIRST_WORD_ID : len(vocabulary), :component_count]
    embeddings.mul_(0.4).add_(word_vectors[FIRST_WORD_ID:] @ basis)
    network.get_parameter("source.slots.weight").data[:component_count] += basis.T
    network.get_parameter("source.cells.weight").data[:component_count, :size] += 0.5 * basis.T
    tokenizer = Tokenizer(models.WordLevel({token: i for i, token in enumerate(vocabulary)}, vocabulary[UNK_ID]))
    return TrainableSeq2Seq(recipe, network, {"en": tokenizer})


def build_lexicon_captioner_task(recipe: LexiconCaptionerOptions, device: torch.device) -> Task:
    rng = np.random.default_rng(recipe.seed)
    image_tower, text_tower = load_siglip_towers(recipe.vision, device)

    def embed_texts(texts: Any) -> np.ndarray:
        return text_tower.encode_texts(texts).get_vectors().numpy()

    captions = [text for _, _, texts in read_monolingual(find_sources(recipe)[0], ["en"], "en") for text in texts]
    image_mean = compute_image_mean(image_tower, recipe.images)
    wordnet = WordNet(Path(recipe.wordnet))
    prior_lexicon = LexiconSelector(wordnet, count_phrases(captions)).build_lexicon(embed_texts)
    lexicon = _center_lexicon_prior(prior_lexicon, image_mean, recipe)
    parsed_captions = parse_captions(captions, lexicon, wordnet)
    vocabulary = build_vocabulary(parsed_captions, recipe.pieces)
    originals = TemplateSet.encode(parsed_captions, vocabulary)
    substituted = substitute_concepts(originals, prior_lexicon, round(recipe.substitutions * len(originals)), rng)
    generic = build_generic_templates(lexicon, vocabulary, len(substituted) // 6 + 1, rng)
    templates = originals + substituted + generic
    templates = templates[rng.permutation(len(templates))]
    templates.spell_hypernyms(lexicon, vocabulary)
    logger.info("%d concepts; %d templates from %d captions", len(lexicon.concepts), len(templates), len(captions))

    sample_rows = np.flatnonzero((~templates.is_spelled).sum(1) <= 1)[: recipe.embedded_sentences]
    encoder = _fit_sentence_encoder(templates[sample_rows], lexicon, vocabulary, embed_texts)
    image_direction = l2_normalize(image_mean)
    sampler = PseudoImageSampler(recipe, lexicon, encoder, image_direction, find_content_words(vocabulary), device)
    model = _build_model(recipe, vocabulary, encoder)

    def build_objective(template_set: TemplateSet) -> Objective:
        def compute_loss(rows: np.ndarray, rng: np.random.Generator) -> tuple[dict[str, Tensor], int]:
            batch = template_set[rows[np.argsort(template_set.target_tag_ids[rows], kind="stable")]]
            vectors = sampler.sample_vectors(batch, rng)
            slots = sampler.retrieve_concepts(vectors)
            inputs = {"vector": VECTOR_SCALE * vectors, "grid": torch.from_numpy(lexicon.build_slot_features(slots))}
            targets = [ids[ids > 0] for ids in insert_placeholders(batch, slots, lexicon)]
            loss, token_count = model.compute_loss(inputs, targets, batch.target_tag_ids)
            return {"caption": loss}, token_count

        return Objective(template_set.lengths, compute_loss)

    validation_count = min(MAX_VALIDATION_TEMPLATES, len(templates) // 10)
    validation_rows, train_rows = np.split(np.arange(len(templates)), [validation_count])
    train_objective = build_objective(templates[train_rows])

    def export_model(directory: Path) -> dict[str, Any]:
        config = model.export(directory, train_objective) | {"nouns": find_nouns(originals, vocabulary)}
        (directory / "strangers.model.safetensors").unlink(missing_ok=True)  # for `explain`, which needs open spelling
        tensors = lexicon.write(directory) | encoder.to_weights() | {"image_mean": image_mean}
        (directory / LEXICON_WEIGHTS_FILE).write_bytes(save(quantize_weights(tensors)))
        return {
            "kind": "lexicon_captioner",
            "model_type": "lexicon_captioner",
            "vision": Path(recipe.vision).name,
        } | config

    return Task(model.network, [train_objective], [build_objective(templates[validation_rows])], export_model)
