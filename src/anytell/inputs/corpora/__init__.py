"""Readers for training and evaluation corpora in common dataset formats."""

from anytell.inputs.corpora.captions import Caption, read_captions
from anytell.inputs.corpora.common import read_lines
from anytell.inputs.corpora.pairs import Bitext, read_aligned, read_pairs
from anytell.inputs.corpora.texts import read_texts

__all__ = ["Bitext", "Caption", "read_aligned", "read_captions", "read_lines", "read_pairs", "read_texts"]
