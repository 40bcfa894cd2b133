"""Download a pretrained tower and convert it to a tower directory with int8 weights."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from tokenizers import AddedToken, Tokenizer, normalizers

from anytell.convert.partial_download import fetch_tensor_subset
from anytell.convert.towers import CHECKPOINT_FILES, read_checkpoint
from anytell.inputs.text.markers import MARKERS
from anytell.runtime.model_directory.config import TowerConfig
from anytell.runtime.model_directory.download import Repository
from anytell.runtime.model_directory.tower_cache import write_tower
from anytell.runtime.model_directory.weights import Tensors, read_weights
from anytell.runtime.vocabulary.tokenization import get_marker_ids

logger = logging.getLogger(__name__)


def convert_tower(repository: Repository, output_directory: Path) -> None:
    """Convert the pretrained tower in `repository` and write it to `output_directory`."""
    logger.info("preparing %s; the result is cached", repository.name)
    write_tower(output_directory, *read_pretrained_tower(repository))


def read_pretrained_tower(repository: Repository) -> tuple[TowerConfig, Tensors, Tokenizer | None]:
    """Return a pretrained tower's config, its float32 tensors and its tokenizer (None for an image tower)."""
    if prefix := repository.tensor_prefix:
        checkpoint_directory = repository.fetch_files("config.json", *(["tokenizer.json"] if "text" in prefix else []))
        config, tensors = read_checkpoint(checkpoint_directory, read_weights(fetch_tensor_subset(repository), prefix))
    else:
        checkpoint_directory = repository.fetch_files(*CHECKPOINT_FILES)
        config, tensors = read_checkpoint(checkpoint_directory)
    if not config.words:
        return config, tensors, None
    tokenizer = Tokenizer.from_file(str(checkpoint_directory / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if config.model_type == "siglip_text":  # trained on lowercase text, and no translator reads its token states
        existing_normalizers = [tokenizer.normalizer] if tokenizer.normalizer else []
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *existing_normalizers])
        return config, tensors, tokenizer
    tensors["words.table"] = _add_marker_tokens(tokenizer, tensors["words.table"])
    mask_id = tokenizer.token_to_id("[MASK]") or tokenizer.token_to_id("<mask>") or 0
    return replace(config, words=len(tensors["words.table"]), mask_token=mask_id), tensors, tokenizer


def _add_marker_tokens(tokenizer: Tokenizer, embeddings: np.ndarray) -> np.ndarray:
    """Add one token per marker to `tokenizer`, and return the extended embedding matrix.

    Each marker embedding is a sinusoid of a different frequency, so the embeddings are nearly orthogonal.
    """
    tokenizer.add_tokens([AddedToken(marker, normalized=False) for marker in MARKERS])
    marker_ids = get_marker_ids(tokenizer)
    sinusoids = np.sin(np.outer(np.arange(1, len(marker_ids) + 1) * 0.2, np.arange(embeddings.shape[1])))
    extended_embeddings = np.pad(embeddings, ((0, max(0, max(marker_ids) + 1 - len(embeddings))), (0, 0)))
    extended_embeddings[marker_ids] = sinusoids * 1.4 * embeddings[:: max(1, len(embeddings) // 1000)].std()
    return extended_embeddings
