"""Splits Mozilla's lexical shortlist into common tokens, which every sentence scores, and a lexicon of the others.

Marian scores the union of the candidates of a whole batch, so its output depends on the batch. The candidates of one
sentence alone lack 4.6% of the reference tokens (FLORES dev, English to German); with the common tokens, 0.8%.
"""

import numpy as np

from anytell.convert.mozilla.architectures import EOS_ID
from anytell.convert.mozilla.formats import LexicalShortlist
from anytell.runtime.vocabulary.sentencepiece_tokenizer import SentencePieceTokenizer

COMMON_TOKEN_COUNT = 16384
FREQUENT_TOKEN_COUNT = 50  # Marian always includes the first tokens of a vocabulary, which is sorted by frequency


def select_common_tokens(shortlist: LexicalShortlist, target_tokenizer: SentencePieceTokenizer) -> np.ndarray:
    """Return the COMMON_TOKEN_COUNT target IDs that translate the most source tokens, including EOS and all bytes.

    A smaller vocabulary is completed with the IDs of its padding rows.
    """
    counts = np.bincount(shortlist.target_ids, minlength=max(target_tokenizer.get_vocab_size(), COMMON_TOKEN_COUNT))
    byte_ids = filter(target_tokenizer.sp_model.is_byte, range(target_tokenizer.get_vocab_size()))
    counts[[EOS_ID, *range(FREQUENT_TOKEN_COUNT), *byte_ids]] = counts.max() + 1
    return np.sort(np.argsort(-counts, kind="stable")[:COMMON_TOKEN_COUNT]).astype(np.int64)


def build_lexicon(
    shortlist: LexicalShortlist,
    common_ids: np.ndarray,
    source_tokenizer: SentencePieceTokenizer,
    target_tokenizer: SentencePieceTokenizer,
) -> LexicalShortlist:
    """Return `shortlist` without `common_ids`, and with each source piece as its own translation, to copy names."""
    source_ids = np.arange(source_tokenizer.get_vocab_size())
    copy_ids = [target_tokenizer.token_to_id(piece) or EOS_ID for piece in source_tokenizer.get_vocab()]
    pair_sources = np.concatenate([np.repeat(source_ids, np.diff(shortlist.offsets)), source_ids])
    pair_targets = np.concatenate([shortlist.target_ids, copy_ids])
    is_rare = ~np.isin(pair_targets, common_ids)
    pair_sources, pair_targets = pair_sources[is_rare], pair_targets[is_rare]
    order = np.argsort(pair_sources, kind="stable")
    offsets = np.searchsorted(pair_sources[order], np.arange(len(source_ids) + 1))
    return LexicalShortlist(offsets.astype(np.int32), pair_targets[order].astype(np.int32))
