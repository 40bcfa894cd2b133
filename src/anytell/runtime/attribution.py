"""Word-level attribution: how much an image reduces the captioner's loss on each word of a caption.

The loss without the image is estimated by averaging the captioner's predictions over a few baseline inputs, which
are cluster means of image features.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import save

from anytell.errors import InputError, LimitError, UsageError
from anytell.inputs.languages import is_unspaced_language
from anytell.inputs.text.normalization import format_sentence
from anytell.runtime.captioner import Captioner
from anytell.runtime.image_encoder import ImageFeatures
from anytell.runtime.kmeans import run_spherical_kmeans
from anytell.runtime.model_directory.components import ModelComponent
from anytell.runtime.model_directory.weights import WEIGHTS_FILE, read_weights
from anytell.runtime.text_encoder import TextEncoder, l2_normalize
from anytell.runtime.vocabulary.tokenization import UNK_ID, pad_sequences

BASELINE_COUNT = 16
BASELINE_FILE = f"strangers.{WEIGHTS_FILE}"  # the suffix matches the download pattern of the weights
BATCH_TOKENS = 768  # caption tokens per batch, summed over all images and baselines
MAX_IMAGES_PER_CAPTION = 64  # images that are scored against one caption in the same batch item
NEUTRAL_SIMILARITY = 0.3  # the image-text cosine similarity that contributes 0 to `Explanation.fit`
NATS_PER_SIMILARITY = 6  # converts cosine similarity to the scale of a loss gap

CaptionerInputs = dict[str, np.ndarray]  # by graph input name, with one row per image


@dataclass(frozen=True)
class Explanation:
    words: list[str]
    loss_gaps: list[float]  # each word's loss without the image minus its loss with the image, in nats
    fit: float  # positive if the image supports the caption, negative if it contradicts it


class _TokenizedCaption(NamedTuple):
    token_ids: list[int]
    words: list[str]
    word_mask: np.ndarray  # [words, tokens]; true where the token belongs to the word
    images: list[ImageFeatures]  # the images to score the caption on; they share one pass over the baselines


def _compute_cluster_means(inputs: Mapping[str, np.ndarray], points: np.ndarray) -> CaptionerInputs:
    """Cluster `points` [images, dim] with spherical k-means, and return the mean of `inputs` in each cluster."""
    points = l2_normalize(points)
    centroids = points[np.linspace(0, len(points) - 1, BASELINE_COUNT).astype(int)]
    _, assignments = run_spherical_kmeans(points, centroids, iteration_count=10)
    membership = (np.unique(assignments)[:, None] == assignments).astype(np.float32)
    weights = membership / membership.sum(1, keepdims=True)
    return {name: np.tensordot(weights, array, 1) for name, array in inputs.items()}


def write_baseline_features(directory: Path, vectors: np.ndarray, grids: np.ndarray) -> None:
    """Write the cluster means of the training images' centered `vectors` and `grids` to `directory`."""
    pooled_grids = grids.mean(1, dtype=np.float32)
    means = _compute_cluster_means({"vector": vectors, "grid": grids}, pooled_grids - pooled_grids.mean(0))
    (directory / BASELINE_FILE).write_bytes(save({name: mean.astype(np.float16) for name, mean in means.items()}))


def read_baseline_features(component: ModelComponent, lang: str) -> CaptionerInputs:
    """Return the baseline inputs of a captioner.

    They are the stored cluster means of its training images or, without those, cluster means of its style centroids,
    which have no grid. A grid-only captioner has no baselines: image dropout has trained it on an all-zero grid.
    """
    if "vector" not in component.network_config.inputs:
        return {}
    if (component.directory / BASELINE_FILE).exists():
        means = read_weights(component.directory / BASELINE_FILE)
    else:
        style_centroids = l2_normalize(component.weights[f"spaces.@{lang}.guides.table"].astype(np.float32))
        means = _compute_cluster_means({"vector": style_centroids}, style_centroids)
    mean_direction = component.weights[f"spaces.@{lang}.axis"]
    return means | {"vector": l2_normalize(mean_direction + 0.5 * l2_normalize(means["vector"]))}


def _tokenize_caption(captioner: Captioner, lang: str, caption: str, images: list[ImageFeatures]) -> _TokenizedCaption:
    """Tokenize `caption` and align its tokens with its words."""
    config = captioner.component.network_config
    sentence = format_sentence(caption, lang)
    encoding = captioner.get_vocabulary(config.get_vocabulary_name(lang)).encode(sentence, add_special_tokens=False)
    if len(encoding) >= config.positions:
        raise LimitError(f"caption has {len(encoding)} tokens; the limit is {config.positions - 1}")
    if is_unspaced_language(lang):  # without word boundaries, each subword piece counts as a word
        word_spans = [(start, end) for start, end in encoding.offsets if re.search(r"\w", sentence[start:end])]
    else:
        word_spans = [match.span() for match in re.finditer(r"\w+(?:['’-]\w+)*", sentence)]
    if not word_spans or not encoding.ids:
        raise InputError(f"caption {caption!r} has no words; expected at least one")
    token_ends = np.array([end for _, end in encoding.offsets])
    in_vocabulary = np.not_equal(encoding.ids, UNK_ID)  # unknown tokens are excluded from the scores
    word_mask = np.array([(start < token_ends) & (token_ends <= end) & in_vocabulary for start, end in word_spans])
    return _TokenizedCaption(encoding.ids, [sentence[start:end] for start, end in word_spans], word_mask, images)


def _build_baselines(captioner: Captioner, lang: str, template: ImageFeatures) -> list[ImageFeatures]:
    """Return copies of `template` with the baseline inputs. A grid without a stored baseline is all zeros."""
    inputs = captioner.get_or_create(("baselines", lang), partial(read_baseline_features, captioner.component, lang))
    without_grid = replace(
        template, bridged_vector=None, grid=None if template.grid is None else np.zeros_like(template.grid)
    )
    rows = (dict(zip(inputs, row, strict=True)) for row in zip(*inputs.values(), strict=True))
    return [replace(without_grid, **row) for row in rows] or [without_grid]


def _explain_batch(captioner: Captioner, lang: str, batch: list[_TokenizedCaption]) -> list[list[Explanation]]:
    """Return one explanation for each image of each caption in `batch`."""
    baselines = _build_baselines(captioner, lang, batch[0].images[0])
    pairs = [(image, caption.token_ids) for caption in batch for image in (*baselines, *caption.images)]
    images, token_ids = zip(*pairs, strict=True)
    target_ids, _ = pad_sequences(token_ids)
    remaining_scores = captioner.create_decoder_state(images, lang).score_targets(target_ids)
    explanations = []
    for caption in batch:
        token_scores, remaining_scores = np.split(remaining_scores, [len(baselines) + len(caption.images)])
        word_scores = (token_scores[:, None, : len(caption.token_ids)] * caption.word_mask).sum(2, dtype=np.float64)
        baseline_scores = np.logaddexp.reduce(word_scores[: len(baselines)]) - np.log(len(baselines))
        loss_gaps = word_scores[len(baselines) :] - baseline_scores
        explanations.append([Explanation(list(caption.words), row.tolist(), float(row.mean())) for row in loss_gaps])
    return explanations


def _compute_loss_gaps(
    captioner: Captioner, images: Sequence[ImageFeatures], captions: Sequence[str], lang: str
) -> list[Explanation]:
    """Return one explanation per image-caption pair, with the mean loss gap as its `fit`."""
    results: dict[int, Explanation] = {}
    for is_video in (False, True):  # videos use a separate memory projection, so they are batched separately
        indices_by_caption = defaultdict(list)
        for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
            if image.is_video == is_video:
                indices_by_caption[caption].append(index)
        groups = [
            (caption, group_indices)
            for caption, indices in indices_by_caption.items()
            for group_indices in batched(indices, MAX_IMAGES_PER_CAPTION, strict=False)
        ]
        tokenized_captions = [
            _tokenize_caption(captioner, lang, caption, [images[index] for index in group_indices])
            for caption, group_indices in groups
        ]
        token_counts = [len(item.token_ids) * (BASELINE_COUNT + len(item.images)) for item in tokenized_captions]
        process_batch = partial(_explain_batch, captioner, lang)
        group_results = captioner.run_batched(process_batch, tokenized_captions, token_counts, BATCH_TOKENS)
        for (_, group_indices), explanations in zip(groups, group_results, strict=True):
            results.update(zip(group_indices, explanations, strict=True))
    return [results[index] for index in range(len(images))]


def explain_captions(
    captioner: Captioner,
    images: Sequence[ImageFeatures],
    captions: Sequence[str],
    lang: str,
    text_encoders: Sequence[TextEncoder] = (),
) -> list[Explanation]:
    """Return the per-word loss gaps and the `fit` score of each image-caption pair.

    For English, the language that the bridge was trained on, `fit` is the average of the mean loss gap and the scaled
    cosine similarity of the image and caption embeddings.
    """
    if len(images) != len(captions):
        raise UsageError(f"captions has {len(captions)} items, expected {len(images)}: one caption per image")
    results = _compute_loss_gaps(captioner, images, captions, lang)
    # Features that passed no bridge come from CLIP, whose cosine similarities have a different scale.
    bridged_indices = [
        index for index, image in enumerate(images) if image.grid is not None or image.bridged_vector is not None
    ]
    if lang == "en" and text_encoders and bridged_indices and "vector" in captioner.component.network_config.inputs:
        texts = list(dict.fromkeys(captions[index] for index in bridged_indices))
        embeddings = text_encoders[0].embed([format_sentence(text, lang) for text in texts])
        embedding_by_text = dict(zip(texts, embeddings, strict=True))
        mean_direction = captioner.component.weights[f"spaces.@{lang}.axis"]
        for index in bridged_indices:
            text_vector, image_vector = (
                l2_normalize(vector - (vector @ mean_direction) * mean_direction)
                for vector in (embedding_by_text[captions[index]], images[index].shared_vector)
            )
            similarity_score = NATS_PER_SIMILARITY * (float(text_vector @ image_vector) - NEUTRAL_SIMILARITY)
            results[index] = replace(results[index], fit=(results[index].fit + similarity_score) / 2)
    return results
