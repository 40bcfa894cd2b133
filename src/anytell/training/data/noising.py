"""Token-level noise for denoising autoencoders and masked language models."""

from collections.abc import Sequence

import numpy as np


def add_token_noise(
    token_ids: Sequence[int],
    rng: np.random.Generator,
    mask_token: int,
    *,
    mask_probability: float = 0,
    drop_probability: float = 0,
    max_shuffle_distance: float = 0,
) -> list[int]:
    """Randomly mask, drop and locally shuffle all tokens except the first and the last.

    If every inner token would be dropped, none is.
    """
    inner_ids = np.array(token_ids[1:-1], np.int64)
    inner_ids[rng.random(len(inner_ids)) < mask_probability] = mask_token
    keep_mask = rng.random(len(inner_ids)) >= drop_probability
    if keep_mask.any():
        inner_ids = inner_ids[keep_mask]
    noisy_positions = np.arange(len(inner_ids)) + rng.uniform(0, max_shuffle_distance + 1, len(inner_ids))
    if len(token_ids) <= 2:
        return list(token_ids)
    return [token_ids[0], *inner_ids[np.argsort(noisy_positions, kind="stable")].tolist(), token_ids[-1]]


def sample_replacements(rng: np.random.Generator, shape: tuple[int, ...] = ()) -> tuple[np.ndarray, np.ndarray]:
    """Sample BERT's 80/10/10 rule: use the mask token (80%), use a random token (10%), or keep the token (10%).

    Return the boolean arrays (use_mask, use_random), both of `shape`.
    """
    samples = rng.random(shape)
    return samples < 0.8, (samples >= 0.8) & (samples < 0.9)


def mask_tokens(
    token_ids: np.ndarray,
    is_maskable: np.ndarray,
    rng: np.random.Generator,
    probability: float,
    mask_token: int,
    vocabulary_size: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Apply BERT masking to a batch, and return the input IDs and the boolean mask of the prediction targets.

    Each maskable token becomes a target with `probability`; at least one per batch does.
    """
    samples = np.where(is_maskable, rng.random(token_ids.shape), np.inf)
    is_target = is_maskable & ((samples < probability) | (samples == samples.min()))
    use_mask, use_random = sample_replacements(rng, token_ids.shape)
    random_ids = rng.integers(vocabulary_size, size=token_ids.shape)
    return np.select([is_target & use_mask, is_target & use_random], [mask_token, random_ids], token_ids), is_target
