"""Loss functions. Each returns a sum over its batch; the trainer divides by the count over all processes."""

import torch
import torch.nn.functional as F
from torch import Tensor


def compute_squared_error(student: Tensor, teacher: Tensor) -> Tensor:
    return (student.float() - teacher).square().sum()


def compute_cosine_distance(student: Tensor, teacher: Tensor) -> Tensor:
    return (1 - F.cosine_similarity(student.float(), teacher)).sum()


def compute_contrastive_loss(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """Return the symmetric InfoNCE loss of L2-normalized [batch, dim] embeddings; equal row indices are positives."""
    logits = (student @ teacher.T).float() / temperature
    return -(logits.log_softmax(0) + logits.log_softmax(1)).diagonal().sum() / 2


def compute_retrieval_loss(queries: Tensor, candidates: Tensor, temperature: float) -> Tensor:
    """Return the one-directional InfoNCE loss, where `candidates[i]` is the positive for `queries[i]`."""
    return -((queries @ candidates.T).float() / temperature).log_softmax(1).diagonal().sum()


def compute_smoothed_cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """Return the label-smoothed cross-entropy. Suppressed tokens (logit <= -5000) get no smoothing mass."""
    logits = logits.float()
    if not smoothing and not torch.compiler.is_compiling():  # equal result with fewer passes over the logits
        return F.cross_entropy(logits, targets, reduction="sum")
    is_allowed = logits > -5e3
    mean_logits = (logits * is_allowed).sum(1) / is_allowed.sum(1)
    target_logits = (logits * (torch.arange(logits.shape[1], device=logits.device) == targets[:, None])).sum(1)
    return (logits.logsumexp(1) - (1 - smoothing) * target_logits - smoothing * mean_logits).sum()
