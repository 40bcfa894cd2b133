"""Checks of a parallel corpus before training: misalignment, duplicates and overlap with the validation data."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from anytell.errors import InputError
from anytell.inputs.corpora import Bitext
from anytell.training.data.datasets import DataSource

logger = logging.getLogger(__name__)

WINDOW_SIZE = 400  # consecutive pairs that are tested together
MIN_WINDOW_SIZE = 100
MAX_WINDOW_COUNT = 16  # spread evenly over the corpus
OFFSETS = (-3, -2, -1, 1, 2, 3)  # of the alternative alignments, in lines
MIN_TOKEN_COUNT = 4  # sentences of a window; a rarer token cannot show a significant association
MIN_TESTABLE_TOKENS = 20  # per side; fewer, as in a word list, leave the alignment undecidable
SIGNIFICANCE_THRESHOLD = 20  # of the G statistic; p is about 1e-5
MIN_EVIDENCE_RATIO = 1.15  # of the file's alignment to the best alternative
MIN_EVIDENCE = 200  # added to the alternative's, to cover chance associations
MAX_MISALIGNED_FRACTION = 0.2  # of the windows
MAX_DUPLICATE_FRACTION = 0.05
# A CJK character, the first two syllables of a Korean word, or the first five characters of any other word.
_TOKEN_PATTERN = re.compile(r"([\u3040-\u30ff\u3400-\u9fff])|([\uac00-\ud7af]{1,2})\w*|(\w{1,5})[a-zà-ӿ]*|([?!%])")


class Misalignment(NamedTuple):
    start_index: int  # of the first misaligned window
    offset: int | None  # source i matches target i + offset; None if no nearby target matches


def _build_occurrence_matrix(texts: Sequence[str]) -> sparse.csr_array:
    """Return the binary [text, token] matrix of the tokens that occur in at least MIN_TOKEN_COUNT of `texts`."""
    rows_by_token = defaultdict(list)
    for row, text in enumerate(texts):
        for token in dict.fromkeys(map("".join, _TOKEN_PATTERN.findall(text[:2000].lower()))):
            rows_by_token[token].append(row)
    columns = [rows for rows in rows_by_token.values() if MIN_TOKEN_COUNT <= len(rows) < len(texts)]
    offsets, rows = np.cumsum([0, *map(len, columns)]), [row for column in columns for row in column]
    return sparse.csc_array((np.ones(len(rows)), rows, offsets), shape=(len(texts), len(columns))).tocsr()


def _measure_association(sources: sparse.csr_array, targets: sparse.csr_array) -> float:
    """Sum each source token's strongest significant association with a target token, by Dunning's G statistic."""
    pair_count, joint = sources.shape[0], (sources.T @ targets).tocoo()
    source_counts, target_counts = sources.sum(0)[joint.row], targets.sum(0)[joint.col]
    cells = (joint.data, source_counts - joint.data, target_counts - joint.data)
    margins = (source_counts, target_counts, pair_count - source_counts, pair_count - target_counts)
    counts = (*cells, pair_count - sum(cells), pair_count)
    statistics = 2 * np.subtract(
        sum(special.xlogy(count, count) for count in counts), sum(special.xlogy(count, count) for count in margins)
    )
    is_significant = (statistics > SIGNIFICANCE_THRESHOLD) & (joint.data * pair_count > source_counts * target_counts)
    strongest = np.zeros(sources.shape[1])
    np.maximum.at(strongest, joint.row[is_significant], statistics[is_significant])
    return float(strongest.sum())


def find_misalignment(pairs: Sequence[tuple[str, str]]) -> Misalignment | None:
    """Return where the sources and targets of `pairs` stop corresponding, or None if they do or it is undecidable.

    In aligned text, words co-occur with their translations far more consistently than when the targets are shifted
    by a few lines. The test needs no model, so it works for any language.
    """
    if len(pairs) < MIN_WINDOW_SIZE:
        return None
    window_size = min(len(pairs), WINDOW_SIZE)
    window_count = min(-(-len(pairs) // window_size), MAX_WINDOW_COUNT)
    misalignments, tested_count = [], 0
    for start in np.linspace(0, len(pairs) - window_size, window_count).astype(int).tolist():
        sources, targets = map(_build_occurrence_matrix, zip(*pairs[start : start + window_size], strict=True))
        if min(sources.shape[1], targets.shape[1]) < MIN_TESTABLE_TOKENS:
            continue
        tested_count += 1
        evidence, alternatives = _measure_association(sources, targets), {}
        for offset in OFFSETS:
            alternatives[offset] = _measure_association(sources, targets[np.roll(np.arange(window_size), -offset)])
        best_offset = max(alternatives, key=alternatives.__getitem__)
        if evidence < MIN_EVIDENCE_RATIO * alternatives[best_offset] + MIN_EVIDENCE * window_size / WINDOW_SIZE:
            is_shifted = alternatives[best_offset] > MIN_EVIDENCE_RATIO * evidence + MIN_EVIDENCE
            misalignments.append(Misalignment(start, best_offset if is_shifted else None))
    is_misaligned = len(misalignments) > MAX_MISALIGNED_FRACTION * tested_count
    shifts = [misalignment for misalignment in misalignments if misalignment.offset]
    return next(iter(shifts or (misalignments if is_misaligned else ())), None)


def check_pairs(datasets: Iterable[tuple[DataSource, Bitext]]) -> None:
    """Raise InputError for a misaligned corpus, and warn about one with many duplicate pairs."""
    checked_keys = set()
    for source, bitext in datasets:
        if (key := (source.path, source.split, frozenset((bitext.a, bitext.b)))) in checked_keys:
            continue
        checked_keys.add(key)
        if misalignment := find_misalignment(bitext.pairs):
            start_index, offset = misalignment
            cause = f"no {bitext.b} text near a {bitext.a} text matches it"
            if offset:
                direction = "later" if offset > 0 else "earlier"
                cause = f"each {bitext.a} text matches the {bitext.b} text {abs(offset)} line(s) {direction}"
            end = min(start_index + WINDOW_SIZE, len(bitext.pairs))
            raise InputError(
                f"{source.path} is misaligned: in pairs {start_index + 1} to {end}, {cause}; "
                "realign the file, or set check_pairs=false if it is correct"
            )
        duplicate_count = len(bitext.pairs) - len(set(bitext.pairs))
        if duplicate_count > MAX_DUPLICATE_FRACTION * len(bitext.pairs):
            logger.warning(
                "%s: %d of %d pairs are duplicates, which weights them more",
                *(source.path, duplicate_count, len(bitext.pairs)),
            )


def remove_training_overlap(validation_bitexts: Sequence[Bitext], train_bitexts: Sequence[Bitext]) -> list[Bitext]:
    """Return `validation_bitexts` without the sources that occur in training in the same direction, unless all do."""
    filtered_bitexts = []
    for bitext in validation_bitexts:
        train_sources = {
            source for other in train_bitexts if (other.a, other.b) == (bitext.a, bitext.b) for source, _ in other.pairs
        }
        unseen_pairs = [pair for pair in bitext.pairs if pair[0] not in train_sources]
        if overlap_count := len(bitext.pairs) - len(unseen_pairs):
            consequence = "they are not scored" if unseen_pairs else "the scores will be too high"
            logger.warning(
                "%d of the %d %s-%s pairs of val also occur in data; %s",
                *(overlap_count, len(bitext.pairs), bitext.a, bitext.b, consequence),
            )
        filtered_bitexts.append(replace(bitext, pairs=unseen_pairs or bitext.pairs))
    return filtered_bitexts
