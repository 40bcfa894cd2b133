"""Data augmentation that trains a translator to preserve markers: placeholders, and marker pairs around phrases."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from anytell.inputs.text.markers import CLOSE_MARKERS, OPEN_MARKERS, PLACEHOLDERS
from anytell.inputs.text.protected_spans import CLOSE, MASK_PATTERN, OPEN, mask_markup
from anytell.training.data.word_alignment import Link, Span

MAX_PHRASE_GAP_CHARACTERS = 6


def _apply_edits(text: str, edits: list[tuple[Span, str]]) -> str:
    """Replace each span of `text` with its template, in which {} is formatted with the span's text."""
    for (start, stop), template in sorted(edits, reverse=True):
        text = text[:start] + template.format(text[start:stop]) + text[stop:]
    return text


def _merge_adjacent_links(source: str, target: str, links: Sequence[Link], rng: np.random.Generator) -> list[Link]:
    """Randomly merge consecutive links into phrases, if they are close on both sides and enclose no other link."""
    merged_links = list(links[:1])
    for link in links[1:]:
        previous = merged_links[-1]
        first_span, second_span = sorted((previous.target, link.target))
        target_start, target_stop = first_span[0], second_span[1]
        gaps = source[previous.source[1] : link.source[0]], target[first_span[1] : second_span[0]]
        outside_links = (other for other in links if not previous.source[0] <= other.source[0] <= link.source[0])
        is_adjacent = all(len(gap) <= MAX_PHRASE_GAP_CHARACTERS for gap in gaps)
        encloses_other_link = any(target_start <= other.target[0] < target_stop for other in outside_links)
        if is_adjacent and not encloses_other_link and rng.random() < 0.6:
            source_span = (previous.source[0], link.source[1])
            merged_links[-1] = Link(source_span, (target_start, target_stop), previous.copied and link.copied)
        else:
            merged_links.append(link)
    return merged_links


def _sample_marker_indices(count: int, available_count: int, rng: np.random.Generator) -> range:
    """Return `count` consecutive marker indices.

    They start at 0, as at inference time, or with probability 0.3 at a random offset, so that every marker is trained.
    """
    start = int(rng.integers(available_count - count + 1)) if rng.random() < 0.3 else 0
    return range(start, start + count)


def substitute_identifiers(source: str, target: str) -> tuple[str, str]:
    """Replace the markup of both texts with X1, X2, ..., and remove paired tags, as for a model without markers.

    The pair is unchanged unless both texts have the same markup.
    """
    masked_source, masked_target = mask_markup(source), mask_markup(target)
    source_markup, target_markup = (
        [span.source_text for span in text.spans] for text in (masked_source, masked_target)
    )
    if not source_markup or sorted(source_markup) != sorted(target_markup):
        return source, target
    substitutes, substitutes_by_markup, identifier_count = [], defaultdict(list), 0
    for mask, markup in zip(MASK_PATTERN.findall(masked_source.text), source_markup, strict=True):
        identifier_count += mask not in (OPEN, CLOSE)
        substitutes.append("" if mask in (OPEN, CLOSE) else f"X{identifier_count}")
        substitutes_by_markup[markup].append(substitutes[-1])
    source_substitutes = iter(substitutes)
    target_substitutes = (substitutes_by_markup[markup].pop(0) for markup in target_markup)
    return (
        MASK_PATTERN.sub(lambda _: next(source_substitutes), masked_source.text),
        MASK_PATTERN.sub(lambda _: next(target_substitutes), masked_target.text),
    )


def insert_markers(
    source: str, target: str, links: Sequence[Link], rng: np.random.Generator, *, mark_any_word: bool
) -> tuple[str, str]:
    """Insert the same markers at aligned spans of `source` and `target`; insert none if target spans would overlap.

    Copied numbers always become placeholders, as at inference time, and copied names with probability 0.3. With
    `mark_any_word`, random other links also become placeholders or are wrapped in marker pairs.
    """
    replaced_links = [
        link for link in links if link.copied and (source[link.source[0]].isdigit() or rng.random() < 0.3)
    ]
    wrapped_links: list[Link] = []
    if mark_any_word:
        allow_wrapping = rng.random() < 0.5
        candidates = _merge_adjacent_links(source, target, links, rng) if allow_wrapping else links
        replaced_starts = [link.source[0] for link in replaced_links]
        candidates = [
            link
            for link in candidates
            if not any(link.source[0] <= start < link.source[1] for start in replaced_starts)
        ]
        for index in rng.permutation(len(candidates))[: rng.geometric(0.55)].tolist():
            if allow_wrapping and rng.random() < 0.85:
                wrapped_links.append(candidates[index])
            else:
                replaced_links.append(candidates[index])
    replaced_links = sorted(replaced_links)[: len(PLACEHOLDERS)]
    wrapped_links = sorted(wrapped_links)[: len(OPEN_MARKERS)]
    templates = [PLACEHOLDERS[index] for index in _sample_marker_indices(len(replaced_links), len(PLACEHOLDERS), rng)]
    for index in _sample_marker_indices(len(wrapped_links), len(OPEN_MARKERS), rng):
        templates.append(f"{OPEN_MARKERS[index]}{{}}{CLOSE_MARKERS[index]}")
    edits = list(zip(replaced_links + wrapped_links, templates, strict=True))
    if any(stop > next_start for (_, stop), (next_start, _) in pairwise(sorted(link.target for link, _ in edits))):
        return source, target
    return (
        _apply_edits(source, [(link.source, template) for link, template in edits]),
        _apply_edits(target, [(link.target, template) for link, template in edits]),
    )
