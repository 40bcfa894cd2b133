"""Per-sentence candidates from a lexicon."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from anytell.runtime.generation.shortlist import LEXICON_IDS, LEXICON_OFFSETS, build_lexical_candidates


@given(
    st.lists(st.lists(st.integers(1, 30), max_size=4), min_size=6, max_size=6),
    st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=5), min_size=1, max_size=4),
)
def test_each_row_has_the_translations_of_its_own_tokens_once(lexicon, sequences):
    weights = {
        LEXICON_OFFSETS: np.cumsum([0, *map(len, lexicon)], dtype=np.int32),
        LEXICON_IDS: np.array([token_id for token_ids in lexicon for token_id in token_ids], np.int32),
    }
    for row, sequence in zip(build_lexical_candidates(weights, sequences, 0), sequences, strict=True):
        assert row[row != 0].tolist() == sorted({token_id for source_id in sequence for token_id in lexicon[source_id]})
