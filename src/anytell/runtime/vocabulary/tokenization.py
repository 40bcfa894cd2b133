"""Conversion between sentences and padded arrays of token IDs."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
from tokenizers import Tokenizer

from anytell.errors import ModelError, reraise_signal_handler_error
from anytell.inputs.text.markers import MARKERS, OPEN_MARKERS
from anytell.runtime.vocabulary.sentencepiece_tokenizer import SENTENCEPIECE_SUFFIX, SentencePieceTokenizer

BOS_ID, EOS_ID, UNK_ID, MASK_ID = range(4)  # in every vocabulary that anytell trains; BOS_ID is also the padding ID
SPECIAL_TOKENS = ("<s>", "</s>", "<unk>", "<mask>")

# Multilingual BERT has no tokens for typographic quotes and dashes.
ASCII_PUNCTUATION_TABLE = str.maketrans(dict(zip("‘’“”„–—", '\'\'"""--', strict=True)) | {"…": "..."})


def read_tokenizer(path: Path) -> Tokenizer:
    """Read a `tokenizers` JSON file, or the SentencePiece model with the same stem if that exists."""
    try:
        if (model_path := path.with_suffix(SENTENCEPIECE_SUFFIX)).exists():
            path = model_path
            return cast("Tokenizer", SentencePieceTokenizer(path.read_bytes()))
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the tokenizers library raises no narrower exception type
        reraise_signal_handler_error(error)
        if path.exists() and not os.access(path, os.R_OK):
            raise ModelError(f"cannot read tokenizer file {path}: Permission denied") from error
        raise ModelError(f"tokenizer file {path} is missing or corrupt ({error}); copy or download it again") from error
    tokenizer.encode_special_tokens = True  # "[SEP]" or "</s>" in the input is tokenized as ordinary text
    return tokenizer


def get_unk_id(tokenizer: Tokenizer) -> int:
    """Return the ID of the unknown token, or -1 if the vocabulary has none."""
    return tokenizer.token_to_id("[UNK]") or tokenizer.token_to_id("<unk>") or -1


def get_marker_ids(tokenizer: Tokenizer) -> list[int]:
    """Return the token IDs of MARKERS in order, or an empty list if any of them is not in the vocabulary."""
    marker_ids = [token_id for marker in MARKERS if (token_id := tokenizer.token_to_id(marker)) is not None]
    return marker_ids if len(marker_ids) == len(MARKERS) else []


def encode_sources(tokenizer: Tokenizer, texts: Sequence[str]) -> list[list[int]]:
    """Return the token IDs of each source text, with special tokens."""
    if not isinstance(tokenizer, SentencePieceTokenizer):  # a SentencePiece model has its own normalization rules
        texts = [text.translate(ASCII_PUNCTUATION_TABLE) for text in texts]
    return [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]


def encode_targets(vocabulary: Tokenizer, texts: Sequence[str]) -> list[list[int]]:
    """Return the token IDs of each target text, without special tokens.

    An opening marker is swapped with the preceding space, so that it does not change the next word's tokenization.
    """
    swapped_texts = [re.sub(f"(^| )([{OPEN_MARKERS}]+)", r"\2 ", text) for text in texts]
    return [encoding.ids for encoding in vocabulary.encode_batch_fast(swapped_texts, add_special_tokens=False)]


def decode_target(vocabulary: Tokenizer, token_ids: Sequence[int]) -> str:
    """Detokenize `token_ids`; the inverse of `encode_targets`."""
    return re.sub(f"([{OPEN_MARKERS}]+) ", r" \1", vocabulary.decode(token_ids)).strip()


def pad_sequences(sequences: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    """Return right-padded token IDs [batch, length] and a mask that is false at padding positions."""
    lengths = np.array([len(sequence) for sequence in sequences])
    mask = np.arange(lengths.max()) < lengths[:, None]
    token_ids = np.zeros(mask.shape, np.int64)
    token_ids[mask] = np.concatenate(sequences)
    return token_ids, mask
