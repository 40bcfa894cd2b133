"""Reduces the modality gap between image embeddings and the text embeddings that a decoder was trained on."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anytell.network.transformer import Embedding

STYLE_CENTROID_COUNT = 512
NEIGHBOR_COUNT = 32
STYLE_TEMPERATURE = 0.05
# The cosine with the mean text direction is near 0.9 for text and bridge outputs, and near 0.3 for CLIP images.
MODALITY_GAP_THRESHOLD = 0.55
TYPICAL_CENTROID_SIMILARITY = 0.7  # cosine with the nearest style centroid, without a modality gap
BRIDGE_NEIGHBOR_COUNT = 128


def remove_mean_direction(vectors: Tensor, mean_direction: Tensor) -> Tensor:
    """Remove the component along `mean_direction`, which is common to a language's sentences, and L2-normalize."""
    return F.normalize(vectors - (vectors * mean_direction).sum(-1, keepdim=True) * mean_direction, dim=-1)


class MemoryProjection(nn.Module):
    """Projects an image embedding onto stored text embeddings of one language, as in DeCap (Li et al., 2023).

    `guides` holds the style centroids. They are English embeddings, because image embeddings are aligned with English.
    The `votes` of the nearest ones select the target tag, and so the corpus whose style is generated. `examples` holds
    text embeddings in the output language, and the input is interpolated toward its nearest neighbors in that corpus.
    """

    axis: Tensor  # mean direction of the text embeddings
    votes: Tensor  # [centroids, tags]: the weight of each target tag at each centroid
    owners: Tensor  # [tags, memory_size]: 0 where the entry belongs to the tag, a large negative bias elsewhere
    blend: Tensor  # softmax temperature, interpolation weight and output gain

    def __init__(self, memory_size: int, embedding_size: int, tag_count: int) -> None:
        super().__init__()
        self.guides = Embedding(STYLE_CENTROID_COUNT, embedding_size)
        self.examples = Embedding(memory_size, embedding_size)
        self.register_buffer("axis", torch.zeros(embedding_size))
        self.register_buffer("votes", torch.zeros(STYLE_CENTROID_COUNT, tag_count))
        self.register_buffer("owners", torch.zeros(tag_count, memory_size))
        self.register_buffer("blend", torch.zeros(3))

    def forward(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        """Return the projected embeddings [batch, embedding_size] and their target tag ids [batch]."""
        temperature, memory_weight, gain = self.blend.unbind()
        has_gap = (vector * self.axis).sum(-1, keepdim=True) < MODALITY_GAP_THRESHOLD
        vector = remove_mean_direction(vector, self.axis)

        centroid_similarities, centroid_ids = self.guides.compute_logits(vector).float().topk(NEIGHBOR_COUNT)
        centroid_weights = (centroid_similarities / STYLE_TEMPERATURE).softmax(-1)
        target_tag_ids = (centroid_weights[..., None] * F.embedding(centroid_ids, self.votes)).sum(1).argmax(-1)

        # With a modality gap, only a component of the embedding lies in the text subspace. Rescale the embedding so
        # that this component has its typical norm.
        max_similarity = centroid_similarities[:, :1].clamp(min=0.1)
        vector = vector * torch.where(has_gap, TYPICAL_CENTROID_SIMILARITY / max_similarity, 1.0)
        memory_weight = torch.where(has_gap, memory_weight.clamp(min=1.0), memory_weight)

        memory_similarities = self.examples.compute_logits(vector).float() + F.embedding(target_tag_ids, self.owners)
        neighbor_similarities, neighbor_ids = memory_similarities.topk(NEIGHBOR_COUNT)
        neighbor_weights = (neighbor_similarities / temperature).softmax(-1)
        projected = F.normalize((neighbor_weights[..., None] * self.examples(neighbor_ids)).sum(1), dim=-1)
        return gain * (vector + memory_weight * projected) / (1 + memory_weight), target_tag_ids


class MemoryBridge(nn.Module):
    """Projects an image embedding into the shared space through a text memory (DeCap), which needs no pairs.

    Each sentence has a key from the image tower's own text encoder, already divided by the softmax temperature, and a
    value from the shared space. The sizes are named after their keys in `config.json`.
    """

    axis: Tensor  # mean direction of the sentences in the shared space
    query_offset: Tensor  # part of the mean image embedding, which favors the same sentences for every image

    def __init__(self, inputs: int, entries: int, outputs: int) -> None:
        super().__init__()
        self.keys, self.values = Embedding(entries, inputs), Embedding(entries, outputs)
        self.register_buffer("axis", torch.zeros(outputs))
        self.register_buffer("query_offset", torch.zeros(inputs))

    def project(self, queries: Tensor, excluded_entries: Tensor | None = None) -> Tensor:
        """Return the attention-weighted mean of the values of the entries nearest to each query."""
        logits = self.keys.compute_logits(queries).float()
        if excluded_entries is not None:
            logits = logits.scatter(1, excluded_entries[:, None], -1e4)
        top_logits, entries = logits.topk(min(BRIDGE_NEIGHBOR_COUNT, logits.shape[1]))
        return (top_logits.softmax(-1)[..., None] * self.values(entries)).sum(1)

    def forward(self, summary: Tensor) -> dict[str, Tensor]:
        return {
            "vector": F.normalize(
                self.axis + 0.5 * remove_mean_direction(self.project(summary - self.query_offset), self.axis), dim=-1
            )
        }
