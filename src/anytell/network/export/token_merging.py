"""Token merging (ToMe; Bolya et al., 2023) for exported ViTs: the upper layers process similar patches as one token."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anytell.network.towers import VisionTransformerTower

# Maps a layer index to the number of tokens removed before it. Merging more, or earlier, lowers CIDEr too much.
MERGE_COUNT_BY_LAYER = {9: 80}


def supports_token_merging(module: nn.Module) -> bool:
    return isinstance(module, VisionTransformerTower) and module.config.merges_tokens


def build_merge_matrix(x: Tensor, merge_count: int) -> Tensor:
    """Return the one-hot assignment [batch, tokens, tokens - merge_count] of the tokens `x` to merged tokens.

    This is bipartite soft matching: each even patch is matched to its most similar odd patch, and the `merge_count`
    most similar pairs are merged. The CLS token stays at index 0 and is never merged.
    """
    patch_pairs = F.normalize(x[:, 1:], dim=2).unflatten(1, (-1, 2))
    pair_count = patch_pairs.shape[1]
    similarities, match_indices = (patch_pairs[:, :, 0] @ patch_pairs[:, :, 1].mT).max(2)
    ranks = similarities.argsort(dim=1, descending=True).argsort(dim=1)
    even_targets = torch.where(ranks < merge_count, match_indices, ranks + pair_count - merge_count)
    odd_targets = torch.arange(pair_count).expand_as(even_targets)
    target_indices = F.pad(torch.stack([even_targets, odd_targets], dim=2).flatten(1) + 1, (1, 0))
    return (target_indices[..., None] == torch.arange(x.shape[1] - merge_count)).to(x.dtype)


class TokenMergingTower(VisionTransformerTower):
    def encode_tokens(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the CLS state and the pooled grid features, merging tokens by `MERGE_COUNT_BY_LAYER`.

        A merged token is the mean of its patches, and is weighted by their count in attention and in grid pooling.
        """
        pooling_matrix, patch_counts, bias = self.build_pooling_matrix(), torch.ones_like(x[..., :1]), None
        for index, layer in enumerate(self.stack.layers):
            if merge_count := MERGE_COUNT_BY_LAYER.get(index):
                merge_matrix = build_merge_matrix(layer.get_submodule("own_norm")(x), merge_count)
                merged_counts = merge_matrix.mT @ patch_counts
                x = (merge_matrix * patch_counts).mT @ x / merged_counts
                pooling_matrix, patch_counts = pooling_matrix @ merge_matrix, merged_counts
                bias = patch_counts.log().mT[:, None]
            x, _ = layer(x, bias)
        states = self.stack.norm(x)
        return states[:, 0], pooling_matrix @ states
