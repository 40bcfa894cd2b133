"""`bridge`: a small network that projects an image's features onto the embeddings of its captions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from anytell.errors import UsageError
from anytell.inputs.corpora import read_captions
from anytell.inputs.media import ImageProcessorConfig
from anytell.inputs.text.normalization import format_sentence
from anytell.network.export.onnx_graphs import export_graph
from anytell.network.modality_gap import remove_mean_direction
from anytell.network.towers import Bridge
from anytell.runtime.model_directory.weights import write_weights
from anytell.training.data.datasets import DataSource, find_sources, split_validation
from anytell.training.data.image_captions import CaptionedImage, read_english_captioned_images
from anytell.training.feature_cache import FrozenTower
from anytell.training.losses import compute_contrastive_loss, compute_cosine_distance, compute_retrieval_loss
from anytell.training.model_card import extract_tensors
from anytell.training.recipes.zeronlg.memory_bridge import build_memory_bridge_task
from anytell.training.recipes.zeronlg.ood_detection import fit_ood_detector
from anytell.training.recipes.zeronlg.options import BridgeOptions
from anytell.training.task import Objective, Task
from anytell.training.tower_loading import load_frozen_tower

LOGIT_SCALE = 30  # converts cosine similarities to logits
SINKHORN_BATCH_SIZE = 2048  # images
SINKHORN_ITERATIONS = 5
MAX_UNPAIRED_SENTENCES = 32_768
CANDIDATES_PER_IMAGE = 20
MAX_LANGUAGE_MEAN_SENTENCES = 2000


class PseudoPairs(NamedTuple):
    """Unpaired sentences of one language, matched to images by embedding similarity."""

    embeddings: Tensor  # [sentences, size]
    candidates: Tensor  # [images, CANDIDATES_PER_IMAGE] indices into `embeddings`; -1 for an image with no match


def _center_and_normalize(embeddings: Tensor) -> Tensor:
    return F.normalize(embeddings - embeddings.mean(0), dim=1)


def sample_matching_sentences(sentence_embeddings: Tensor, caption_embeddings: Tensor, count: int) -> Tensor:
    """Sample the indices [images, count] of sentences that are similar to each image's English `caption_embeddings`.

    Sinkhorn normalization gives every sentence the same total probability, so generic sentences are sampled at their
    frequency in the corpus.
    """
    sentence_embeddings = _center_and_normalize(sentence_embeddings)
    batch_count = len(caption_embeddings) // SINKHORN_BATCH_SIZE + 1
    samples = []
    for batch in _center_and_normalize(caption_embeddings).tensor_split(batch_count):
        weights = (batch @ sentence_embeddings.T).mul_(LOGIT_SCALE).exp_()
        for _ in range(SINKHORN_ITERATIONS):
            weights /= weights.sum(1, keepdim=True)
            weights /= weights.sum(0, keepdim=True)
        samples.append(torch.multinomial(weights, count, replacement=True))
    return torch.cat(samples)


def _read_images(sources: list[DataSource]) -> list[CaptionedImage]:
    """Return the images of `sources`, with their English captions formatted as sentences."""
    return [
        image._replace(captions=tuple(format_sentence(caption, "en") for caption in image.captions))
        for image in read_english_captioned_images(sources)
    ]


def _compute_language_means(sources: list[DataSource], text_tower: FrozenTower) -> list[Tensor]:
    """Return the mean caption embedding of each language in `sources`."""
    texts_by_language = defaultdict(list)
    for source in sources:
        for caption in read_captions(source.path, split=source.split):
            texts_by_language[caption.lang].append(format_sentence(caption.text, caption.lang))
    return [
        text_tower.encode_texts(texts[:: len(texts) // MAX_LANGUAGE_MEAN_SENTENCES + 1]).get_vectors().mean(0)
        for texts in texts_by_language.values()
    ]


def _project_out_language_means(bridge: Bridge, language_means: list[Tensor]) -> None:
    """Make the bridge's output layer orthogonal to `bridge.axis` and `language_means`.

    Otherwise the images with a large component along a language's mean rank high for every query in that language.
    """
    basis = torch.linalg.qr(torch.stack([bridge.axis, *language_means], dim=1)).Q
    for weight in bridge.down.parameters():
        weight.data -= basis @ (basis.T @ weight.data)


def _iter_pseudo_pairs(
    source: DataSource, images: list[CaptionedImage], caption_means: Tensor, text_tower: FrozenTower
) -> Iterator[PseudoPairs]:
    """Match the captions of each non-English language to the images of `source`, ignoring their true pairing.

    The embeddings keep their language's mean, as real queries do, so the bridge learns the ranking bias that it causes.
    """
    captions = read_captions(source.path, source.lang, split=source.split)
    texts_by_language = defaultdict(list)
    for caption in captions:
        texts_by_language[caption.lang].append(format_sentence(caption.text, caption.lang))
    source_paths = {caption.image for caption in captions}
    rows = [row for row, image in enumerate(images) if image.path in source_paths]
    min_sentences = len(rows) / 2  # with fewer sentences, most images have no match
    for lang, texts in texts_by_language.items():
        if lang == "en" or not rows or len(texts) < min_sentences:
            continue
        sentences = sorted(texts)[:: len(texts) // MAX_UNPAIRED_SENTENCES + 1]
        embeddings = text_tower.encode_texts(sentences).get_vectors().to(caption_means.device)
        candidates = torch.full((len(images), CANDIDATES_PER_IMAGE), -1, device=caption_means.device)
        candidates[rows] = sample_matching_sentences(embeddings, caption_means[rows], CANDIDATES_PER_IMAGE)
        yield PseudoPairs(embeddings / (embeddings - embeddings.mean(0)).norm(dim=1, keepdim=True), candidates)


def build_bridge_task(recipe: BridgeOptions, device: torch.device) -> Task:
    if recipe.projection == "memory":
        return build_memory_bridge_task(recipe, device)
    train_sources, val_sources = find_sources(recipe)
    train, val = split_validation(_read_images(train_sources), _read_images(val_sources))
    image_tower = load_frozen_tower(recipe.vision, device)
    text_tower = load_frozen_tower(recipe.tower, device)
    if not image_tower.config.patch or image_tower.config.projection:
        raise UsageError(
            f"vision={recipe.vision} is not supported; expected a Vision Transformer with no projection, such as dinov2"
        )
    input_size = 2 * image_tower.config.stack.width

    def encode_pairs(images: list[CaptionedImage], flips: Sequence[bool]) -> tuple[Tensor, list[Tensor]]:
        """Return the pooled image features [flips, images, input_size], and each image's caption embeddings."""
        paths = [image.path for image in images]
        pooled_outputs = [
            image_tower.encode_images(paths, ImageProcessorConfig(), mirrored=flip).get_vectors()[:, :input_size]
            for flip in flips
        ]
        embeddings = text_tower.encode_texts([text for image in images for text in image.captions]).get_vectors()
        caption_counts = [len(image.captions) for image in images]
        return torch.stack(pooled_outputs).to(device), list(embeddings.to(device).split(caption_counts))

    train_features, train_captions = encode_pairs(train, [False, True] if recipe.flips else [False])
    val_features, val_captions = encode_pairs(val, [False])
    layer_sizes = {"inputs": input_size, "hidden": recipe.hidden, "outputs": train_captions[0].shape[1]}
    bridge = Bridge(**layer_sizes, dropout=recipe.dropout).to(device)
    bridge.axis = F.normalize(torch.cat(train_captions).mean(0), dim=0)
    compute_paired_loss = compute_retrieval_loss if recipe.unpaired else compute_contrastive_loss

    def build_objective(
        pooled_outputs: Tensor, captions: list[Tensor], unpaired_sources: Sequence[DataSource] = ()
    ) -> Objective:
        caption_means = torch.stack([embeddings.mean(0) for embeddings in captions])
        pseudo_pairs = [
            pairs
            for source in unpaired_sources
            for pairs in _iter_pseudo_pairs(source, train, caption_means, text_tower)
        ]

        def compute_loss(rows: np.ndarray, rng: np.random.Generator) -> tuple[dict[str, Tensor], int]:
            sampled_captions = torch.stack([captions[row][rng.integers(len(captions[row]))] for row in rows])
            flip_indices = torch.from_numpy(rng.integers(len(pooled_outputs), size=len(rows)))
            features = pooled_outputs[flip_indices, rows]
            image_embeddings, queries, targets = (
                remove_mean_direction(embeddings, bridge.axis)
                for embeddings in (bridge(features)["vector"], sampled_captions, caption_means[rows])
            )
            terms = {
                "contrastive": compute_paired_loss(queries, image_embeddings, recipe.temperature),
                "cosine": compute_cosine_distance(image_embeddings, targets),
            }
            for sentence_embeddings, candidates in pseudo_pairs:
                indices = candidates[rows, torch.from_numpy(rng.integers(CANDIDATES_PER_IMAGE, size=len(rows)))]
                is_matched = indices >= 0
                retrieval_loss = compute_retrieval_loss(
                    sentence_embeddings[indices[is_matched]], image_embeddings[is_matched], recipe.temperature
                )
                terms["unpaired"] = terms.get("unpaired", 0) + retrieval_loss / len(pseudo_pairs)
            return terms, len(rows)

        return Objective(np.ones(len(caption_means), int), compute_loss)

    def export_model(output_directory: Path) -> dict[str, Any]:
        language_means = _compute_language_means(train_sources, text_tower) if recipe.neutral else []
        _project_out_language_means(bridge.cpu(), language_means)
        captions = [text for image in train[:500] for text in image.captions]
        ood_tensors, ood_config = fit_ood_detector(
            train_features[0].cpu(), val_features[0].cpu(), captions, image_tower, recipe.oddities
        )
        write_weights(output_directory, extract_tensors(bridge) | ood_tensors)
        export_graph(output_directory / "bridge.onnx", bridge, {"summary": torch.zeros(3, input_size)}, {})
        tower = image_tower.save(output_directory)
        return {"kind": "vision", "name": Path(recipe.vision).name, "tower": tower, "network": layer_sizes} | ood_config

    loss_weights = {"contrastive": recipe.contrastive, "cosine": recipe.cosine, "unpaired": recipe.unpaired}
    train_objective = build_objective(train_features, train_captions, train_sources if recipe.unpaired else ())
    return Task(bridge, [train_objective], [build_objective(val_features, val_captions)], export_model, loss_weights)
