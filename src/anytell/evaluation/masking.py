"""Evaluation of a `masked-vision` encoder: per-word image ablation, the prompt probe and image-text matching."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from anytell.errors import InputError
from anytell.evaluation.metrics import compute_retrieval_recall
from anytell.inputs.corpora.word_categories import WORD_CATEGORIES, Word, WordClassifier
from anytell.inputs.tables import format_csv_row
from anytell.network.masked_vision import MaskedVisionModel
from anytell.runtime.vocabulary.tokenization import MASK_ID, SPECIAL_TOKENS, UNK_ID

MAX_BATCH_SIZE = 256

type Row = dict[str, Any]


@dataclass(frozen=True)
class ImageCaptionPairs:
    """Captions with their tagged words, and the images that they describe."""

    files: Sequence[Path]
    get_grids: Callable[[np.ndarray], Tensor]  # image indices -> grid features
    sentences: list[str]
    words: list[list[Word]]
    image_indices: np.ndarray  # for each caption, the index of its image in `files`

    def encode_captions(self, network: MaskedVisionModel) -> list[list[int]]:
        """Return the token IDs of each caption in the vocabulary of `network`."""
        return [network.encode_words([word.text for word in words]) for words in self.words]


class _MaskPrediction(NamedTuple):
    loss: float
    label_logit: float
    top_words: list[str]  # the five most probable words


def _split_indices(count: int) -> list[np.ndarray]:
    """Split `range(count)` into batches of nearly equal size, at most MAX_BATCH_SIZE."""
    return np.array_split(np.arange(count), math.ceil(count / MAX_BATCH_SIZE))


def _get_top_words(network: MaskedVisionModel, logits: Tensor, top_k: int) -> list[list[str]]:
    top_ids = logits.topk(min(top_k, len(network.vocabulary) - len(SPECIAL_TOKENS))).indices
    return [[network.vocabulary[token_id] for token_id in token_ids] for token_ids in top_ids.tolist()]


@torch.no_grad()
def _predict_masked_words(
    network: MaskedVisionModel, sequences: list[list[int]], positions: list[int], grids: Tensor | None
) -> list[_MaskPrediction]:
    """Mask `positions[i]` in `sequences[i]` and predict it. `grids=None` ablates the image input."""
    masked_sequences = [
        [*ids[:position], MASK_ID, *ids[position + 1 :]] for ids, position in zip(sequences, positions, strict=True)
    ]
    batch_indices = range(len(sequences))
    logits = network.words(network(masked_sequences, grids)[batch_indices, positions]).cpu()
    labels = torch.tensor([ids[position] for ids, position in zip(sequences, positions, strict=True)])
    losses, label_logits = F.cross_entropy(logits, labels, reduction="none"), logits[batch_indices, labels]
    top_words = _get_top_words(network, logits, 5)
    return list(map(_MaskPrediction, losses.tolist(), label_logits.tolist(), top_words, strict=True))


def _build_word_row(
    pairs: ImageCaptionPairs,
    caption_index: int,
    position: int,
    with_image: _MaskPrediction,
    without_image: _MaskPrediction,
) -> Row:
    words = pairs.words[caption_index]
    masked_word = words[position]
    return {
        "sentence": pairs.sentences[caption_index],
        "image": str(pairs.files[pairs.image_indices[caption_index]]),
        "masked_token": masked_word.text,
        "ind_loss_with_img": with_image.loss,
        "ind_loss_false_img": without_image.loss,
        "loss_gap": without_image.loss - with_image.loss,
        "conf_gap_of_label_with_img": with_image.label_logit,
        "conf_gap_of_label_false_img": without_image.label_logit,
        "conf_gap": with_image.label_logit - without_image.label_logit,
        "top_5_preds_token_with_img": with_image.top_words,
        "top_5_preds_token_false_img": without_image.top_words,
        "tagged_pos": " ".join(f"{word.text}/{word.tag}" for word in words),
        "label_in_top_5_with_img": masked_word.text in with_image.top_words,
        "label_in_top_5_false_img": masked_word.text in without_image.top_words,
        "position": position,
        "pos": masked_word.tag,
        "word_class": masked_word.category,
    }


def build_word_table(network: MaskedVisionModel, pairs: ImageCaptionPairs) -> list[Row]:
    """Mask each in-vocabulary word separately, and return one row per word. `*_false_img` columns ablate the image."""
    caption_ids = pairs.encode_captions(network)
    locations = [
        (caption_index, position)
        for caption_index, ids in enumerate(caption_ids)
        for position, token_id in enumerate(ids)
        if token_id != UNK_ID
    ]
    if not locations:
        raise InputError(f"the {len(caption_ids)} captions contain no word in the model's vocabulary")
    sorted_locations = np.array(sorted(locations, key=lambda location: len(caption_ids[location[0]])))
    rows = {}
    for batch in _split_indices(len(locations)):
        caption_indices, positions = sorted_locations[batch].T.tolist()
        sequences = [caption_ids[index] for index in caption_indices]
        grids = pairs.get_grids(pairs.image_indices[caption_indices])
        with_image = _predict_masked_words(network, sequences, positions, grids)
        without_image = _predict_masked_words(network, sequences, positions, None)
        for index, (caption_index, position) in enumerate(zip(caption_indices, positions, strict=True)):
            row = _build_word_row(pairs, caption_index, position, with_image[index], without_image[index])
            rows[caption_index, position] = row
    return [rows[location] for location in locations]


def format_csv(table: Sequence[Row]) -> str:
    """Serialize `table` as CSV. Text is escaped against formula injection; numbers, even negative ones, are not."""

    def format_cell(value: object) -> str:
        if isinstance(value, float | int):
            return f"{value:.4f}" if isinstance(value, float) else str(value)
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return format_csv_row(text).removesuffix("\n")

    return format_csv_row(*table[0]) + "".join(",".join(map(format_cell, row.values())) + "\n" for row in table)


def summarize_word_table(table: Sequence[Row]) -> list[Row]:
    """Return mean losses and top-5 accuracy (in percent) per word category and over all words."""
    groups = {category: [row for row in table if row["word_class"] == category] for category in WORD_CATEGORIES}
    columns = {
        "loss": ("ind_loss_with_img", 1),
        "loss without": ("ind_loss_false_img", 1),
        "loss_gap": ("loss_gap", 1),
        "top-5": ("label_in_top_5_with_img", 100),
        "top-5 without": ("label_in_top_5_false_img", 100),
    }
    return [
        {"words": category, "count": len(rows)}
        | {name: scale * float(np.mean([row[column] for row in rows])) for name, (column, scale) in columns.items()}
        for category, rows in (groups | {"all": table}).items()
        if rows
    ]


def collect_image_objects(pairs: ImageCaptionPairs, word_classifier: WordClassifier) -> dict[int, set[str]]:
    """Map image index to the lexicon objects that its captions mention. Images without objects are omitted."""
    objects_by_image = defaultdict(set)
    for image_index, words in zip(pairs.image_indices.tolist(), pairs.words, strict=True):
        for word in words:
            if word.category == "object":
                objects_by_image[image_index].add(word_classifier.get_canonical_object(word.text))
    if not objects_by_image:
        raise InputError(
            f"the {len(pairs.words)} captions mention no object in the lexicon; the prompt probe requires at least one"
        )
    return objects_by_image


@torch.no_grad()
def run_prompt_probe(
    network: MaskedVisionModel,
    pairs: ImageCaptionPairs,
    word_classifier: WordClassifier,
    top_k: int = 5,
    *,
    use_image: bool = True,
) -> dict[str, float]:
    """Return precision and recall of the `top_k` predictions for "a photo of a [MASK]." against each image's objects.

    Both are means over images, in percent.
    """
    objects_by_image = collect_image_objects(pairs, word_classifier)
    image_indices, scores = np.array(list(objects_by_image)), []
    for batch in _split_indices(len(image_indices)):
        logits = network.words(network.encode_prompt(pairs.get_grids(image_indices[batch]), use_image=use_image))
        top_words = _get_top_words(network, logits, top_k)
        for image_index, predictions in zip(image_indices[batch].tolist(), top_words, strict=True):
            expected_objects = objects_by_image[image_index]
            hit_count = len(expected_objects & set(map(word_classifier.get_canonical_object, predictions)))
            scores.append((hit_count / len(predictions), hit_count / len(expected_objects)))
    precision, recall = (100 * np.mean(scores, axis=0)).tolist()
    return {"precision": precision, "recall": recall}


@torch.no_grad()
def score_matching(network: MaskedVisionModel, pairs: ImageCaptionPairs) -> dict[str, dict[str, float]]:
    """Return recall@1, 5 and 10 for text-to-image and image-to-text retrieval."""
    caption_ids = pairs.encode_captions(network)
    order = np.argsort([len(ids) for ids in caption_ids], kind="stable")
    caption_batches = ([caption_ids[index] for index in order[batch]] for batch in _split_indices(len(caption_ids)))
    grid_batches = (pairs.get_grids(batch) for batch in _split_indices(len(pairs.files)))
    caption_embeddings = torch.cat([network.embed_captions(batch) for batch in caption_batches]).cpu().numpy()
    image_embeddings = torch.cat([network.embed_images(batch) for batch in grid_batches]).cpu().numpy()
    return compute_retrieval_recall(caption_embeddings, image_embeddings, pairs.image_indices[order])
