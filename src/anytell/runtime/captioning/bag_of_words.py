"""A bag-of-words approximation of SigLIP's text tower, which scores captions without that tower."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from anytell.runtime.model_directory.weights import Tensors, dequantize_weights


@dataclass(frozen=True)
class BagOfWordsEncoder:
    """A sentence's centered embedding is proportional to the sum of the vectors of its words and concepts."""

    word_vectors: np.ndarray  # [vocabulary, dim]; zero for special and placeholder tokens
    concept_offset: np.ndarray  # [dim]; a concept's vector is its lexicon embedding plus this

    @classmethod
    def from_weights(cls, weights: Tensors) -> Self:
        word_weights = dequantize_weights({name: weights[name] for name in ("words.table", "words.scale")})
        return cls(word_weights["words.table"], weights["concept_offset"])

    def to_weights(self) -> Tensors:
        return {"words.table": self.word_vectors, "concept_offset": self.concept_offset}
