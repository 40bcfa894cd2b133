"""Building a captioner's text memory: centroids of its training embeddings, for DeCap-style projection of images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from anytell.network.modality_gap import STYLE_CENTROID_COUNT, MemoryProjection
from anytell.network.seq2seq import Seq2SeqModel, get_language_module
from anytell.runtime.kmeans import run_spherical_kmeans
from anytell.training.recipes.zeronlg.caption_options import CaptionerOptions

VIDEO_SUFFIX = "-clip"  # appended to a language code, it names that language's memory for video input


def compute_centroids(vectors: Tensor, count: int) -> Tensor:
    """Return `count` spherical k-means centroids. With fewer than `count` vectors, centroids are repeated."""
    initial_indices = np.resize(np.random.default_rng(0).permutation(len(vectors)), count)
    array = vectors.numpy(force=True)
    centroids, _ = run_spherical_kmeans(array, array[initial_indices], iteration_count=3)
    return torch.from_numpy(centroids).to(vectors.device)


def _select_memory_tags(
    target_tags: Sequence[str], used_tag_ids: set[int], recipe: CaptionerOptions
) -> dict[str, list[int]]:
    """Map each memory's name to the ids of the target tags ("LANG:CORPUS") that it may select."""
    corpora_by_language: dict[str, dict[int, str]] = {}
    for tag_id in sorted(used_tag_ids):
        lang, _, corpus = target_tags[tag_id].partition(":")
        corpora_by_language.setdefault(lang, {})[tag_id] = corpus
    memory_tags = {}
    for lang, corpora in corpora_by_language.items():
        video_tag_ids = [tag_id for tag_id, corpus in corpora.items() if corpus in recipe.clips]
        image_tag_ids = [tag_id for tag_id in corpora if tag_id not in video_tag_ids] or video_tag_ids
        memory_tags[lang] = [tag_id for tag_id in image_tag_ids if corpora[tag_id] not in recipe.quiet] or image_tag_ids
        if video_tag_ids:
            memory_tags[lang + VIDEO_SUFFIX] = video_tag_ids
    return memory_tags


def _get_projection_weight(recipe: CaptionerOptions, lang: str) -> float:
    entries = (entry.rpartition(":") for entry in recipe.projection)
    weights = {language: float(weight) for language, _, weight in entries}
    return weights.get(lang, weights.get("", 0.0))


def _cluster_by_tag(embeddings_by_tag: dict[int, Tensor], count: int, tag_count: int) -> tuple[Tensor, Tensor]:
    """Return `count` centroids, divided evenly among the tags, and their one-hot tag ids [count, tag_count]."""
    sizes = [len(indices) for indices in np.array_split(np.arange(count), len(embeddings_by_tag))]
    centroids = [
        compute_centroids(embeddings, size) for embeddings, size in zip(embeddings_by_tag.values(), sizes, strict=True)
    ]
    tag_ids = torch.tensor(np.repeat(list(embeddings_by_tag), sizes))
    return torch.cat(centroids), F.one_hot(tag_ids, tag_count).float()


def add_text_memory(
    network: Seq2SeqModel,
    embeddings: Tensor,
    tag_ids: np.ndarray,
    mean_directions: dict[str, Tensor],
    recipe: CaptionerOptions,
) -> Seq2SeqModel:
    """Return a copy of `network` with a `MemoryProjection` for each language.

    `embeddings` are the centered training embeddings, and `tag_ids` holds the target tag id of each.
    """
    tags = network.config.voices
    memory_tags = _select_memory_tags(tags, set(tag_ids.tolist()), recipe)
    extended_network = Seq2SeqModel(replace(network.config, spaces=list(memory_tags), examples=recipe.examples))
    extended_network.load_state_dict(network.state_dict(), strict=False)
    english_embeddings = {tag_id: embeddings[tag_ids == tag_id] for tag_id in memory_tags.get("en", ())}
    english_tags = {tags[tag_id] for tag_id in english_embeddings}
    english_clusters = _cluster_by_tag(english_embeddings, STYLE_CENTROID_COUNT, len(tags)) if english_tags else None
    for name, allowed_tag_ids in memory_tags.items():
        memory = get_language_module(extended_network.spaces, name)
        assert isinstance(memory, MemoryProjection)
        lang = name.removesuffix(VIDEO_SUFFIX)
        embeddings_by_tag = {tag_id: embeddings[tag_ids == tag_id] for tag_id in allowed_tag_ids}
        equivalent_tags = [f"en:{tags[tag_id].partition(':')[2]}" for tag_id in allowed_tag_ids]
        has_single_tag = len(allowed_tag_ids) == 1
        if english_clusters and (has_single_tag or english_tags.issuperset(equivalent_tags)):
            # Identical tables are deduplicated on disk, so the English centroids are stored once.
            memory.guides.table.data, english_votes = english_clusters
            for tag_id, english_tag in zip(allowed_tag_ids, equivalent_tags, strict=True):
                memory.votes[:, tag_id] = 1 if has_single_tag else english_votes[:, tags.index(english_tag)] + 1e-3
        else:
            memory.guides.table.data, memory.votes = _cluster_by_tag(embeddings_by_tag, STYLE_CENTROID_COUNT, len(tags))
        memory.examples.table.data, one_hot_tags = _cluster_by_tag(embeddings_by_tag, recipe.examples, len(tags))
        memory.owners = (one_hot_tags.T.contiguous() - 1) * 100  # additive mask: -100 for other tags' centroids
        memory.axis = mean_directions.get("en", mean_directions[lang])
        weight = _get_projection_weight(recipe, lang)
        if name != lang:  # a mean of video frame embeddings is outside the decoder's training distribution
            weight = max(weight, 1.0)
        memory.blend = torch.tensor([recipe.temperature, weight, recipe.gain])
    return extended_network
