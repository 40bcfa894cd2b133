"""Fits the bag-of-words approximation of the text tower to a sample of real sentence embeddings."""

import numpy as np
import torch
import torch.nn.functional as F

from anytell.runtime.captioning.bag_of_words import BagOfWordsEncoder

STEP_COUNT, BATCH_SIZE = 300, 512
RESIDUAL_PENALTY = 1.5e-4


def fit_bag_of_words(
    token_ids: np.ndarray, concept_embeddings: np.ndarray, sentence_embeddings: np.ndarray, word_embeddings: np.ndarray
) -> BagOfWordsEncoder:
    """Return the encoder whose sums have the highest cosine similarity to the centered `sentence_embeddings`.

    `token_ids` [sentences, length] is 0 for padding and for a substituted concept, whose lexicon embedding is the
    sentence's row of `concept_embeddings`. A word's vector is its row of `word_embeddings` times a learned weight, plus
    a shared offset and a residual. The residual is regularized, so a word that the sample lacks keeps its direction.
    """
    ids, concepts, targets, words = map(
        torch.from_numpy, (token_ids, concept_embeddings, sentence_embeddings, word_embeddings)
    )
    is_word = words.any(1, keepdim=True)
    log_counts = torch.bincount(ids.flatten(), minlength=len(words)).float().log1p()[:, None]
    residuals, log_weights = torch.zeros_like(words), torch.zeros_like(log_counts)
    offsets, coefficients = torch.zeros(2, words.shape[1]), torch.tensor([-0.2, -0.1])
    parameter_groups = [
        {"params": [residuals, offsets], "lr": 1e-3},
        {"params": [log_weights, coefficients], "lr": 2e-2},
    ]
    for parameter in (residuals, log_weights, offsets, coefficients):
        parameter.requires_grad_()
    optimizer = torch.optim.Adam(parameter_groups, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.02, STEP_COUNT)

    def compute_word_vectors() -> torch.Tensor:
        weights = (coefficients[0] + coefficients[1] * log_counts + log_weights).exp()
        return is_word * (weights * (words + offsets[0]) + residuals)

    generator = torch.Generator().manual_seed(0)
    for _ in range(STEP_COUNT):
        rows = torch.randint(len(ids), (BATCH_SIZE,), generator=generator)
        sums = F.embedding_bag(ids[rows], compute_word_vectors(), mode="sum")
        sums = sums + concepts[rows].any(1, keepdim=True) * (concepts[rows] + offsets[1])
        penalty = RESIDUAL_PENALTY * (residuals.square().sum() + 0.3 * log_weights.square().sum())
        (penalty - F.cosine_similarity(sums, targets[rows]).mean()).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return BagOfWordsEncoder(compute_word_vectors().detach().numpy(), offsets[1].detach().numpy())
