"""The forms of a segment as the model's input, and recovery of its placeholders from the model's output."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from anytell.inputs.text.markers import MARKERS, PLACEHOLDERS
from anytell.inputs.text.protected_spans import PLACEHOLDER, TAG, Span
from anytell.inputs.text.quantities.transfer import correct_suffix, match_quantities
from anytell.inputs.text.segments import Segment, TagPair
from anytell.inputs.text.writing_systems import is_unspaced_character
from anytell.runtime.translation.inline_tags import find_markable_pairs, insert_tag_markers

MARKER_PATTERN = re.compile(f"[{MARKERS}]")
_PLACEHOLDER_PATTERN = re.compile(f"[{PLACEHOLDERS}]")
_ADJACENT_PLACEHOLDER_PATTERN = re.compile(rf"(?<=[{PLACEHOLDERS}])(?=[\d{PLACEHOLDERS}])|(?<=\d)(?=[{PLACEHOLDERS}])")


class Attempt(NamedTuple):
    """One form of a segment as the model's input."""

    text: str
    substitutes: list[str]  # the string that represents each placeholder in `text`
    marked_pairs: list[TagPair]  # the tag pairs that have markers in `text`


def iter_attempts(segment: Segment, use_markers: bool) -> Iterator[Attempt]:
    """Yield the distinct input forms of `segment` in order of preference.

    1. If `use_markers`: markers for tag pairs and placeholders, at first except for quantities that need context.
    2. Names and quantities as literals, and identifiers such as "X1", which any model copies, for other placeholders.
    3. The same with quantities in the target's notation.
    4. Identifiers for all placeholders.
    5. Without placeholders, the final punctuation added or removed, which often prevents degenerate output.
    """
    spans, text = segment.placeholders, segment.text
    markable_pairs = find_markable_pairs(segment) if use_markers and segment.markup.children else []
    variants: list[tuple[list[str], list[TagPair]]] = []
    if use_markers and (spans or markable_pairs):
        markers = iter(PLACEHOLDERS)
        mixed = [span.source_text if _needs_context(span) else next(markers) for span in spans]
        variants += (mixed, markable_pairs), (list(PLACEHOLDERS[: len(spans)]), markable_pairs)
    letter = "Z" if any("X" in span.target_text for span in spans if span.is_literal) else "X"
    identifiers = [f"{letter}{number}" for number in range(1, len(spans) + 1)]
    literals = [(span if span.is_literal else Span(name, name)) for span, name in zip(spans, identifiers, strict=True)]
    variants += ([span.source_text for span in literals], []), ([span.target_text for span in literals], [])
    variants.append((identifiers, []))
    for index, (substitutes, marked_pairs) in enumerate(variants):
        if (substitutes, marked_pairs) not in variants[:index]:
            template = insert_tag_markers(text, marked_pairs)
            yield Attempt(substitute_placeholders(template, substitutes), substitutes, marked_pairs)
    if not spans and not is_unspaced_character(text[-1]):
        yield Attempt(text[:-1] if text[-1] in ".!" else text[0].upper() + text[1:] + ".", [], [])


def _needs_context(span: Span) -> bool:
    """Return whether `span` is a time, ordinal or scaled number, which determines the words around it."""
    return bool(span.quantity and (span.quantity.is_time or span.quantity.is_ordinal or span.quantity.exponent))


def substitute_placeholders(text: str, substitutes: list[str]) -> str:
    """Replace the n-th PLACEHOLDER in `text` with `substitutes[n]`."""
    prefix, *fragments = text.split(PLACEHOLDER)
    return prefix + "".join(substitute + fragment for substitute, fragment in zip(substitutes, fragments, strict=True))


def number_placeholders(text: str) -> str:
    """Replace the n-th PLACEHOLDER in `text` with the n-th numbered marker."""
    return substitute_placeholders(text, list(PLACEHOLDERS[: text.count(PLACEHOLDER)]))


def sanitize_output(output_text: str) -> str:
    """Remove the tags and line breaks that the model generated."""
    while "<" in output_text and TAG.search(MARKER_PATTERN.sub("", output_text)):
        output_text = TAG.sub("", output_text) if TAG.search(output_text) else output_text.replace("<", "")
    return " ".join(output_text.splitlines()).strip()


def recover_placeholders(
    output_text: str, spans: list[Span], substitutes: list[str], source: str | None, to: str
) -> tuple[str, list[str]] | None:
    """Return `output_text` with a numbered marker for each of `spans`, and the final text of each marker.

    A quantity that the model received unmasked is located by its value; any other span, by its substitute. Return None
    if a span is missing or duplicated.
    """
    if not spans:
        return _PLACEHOLDER_PATTERN.sub("", output_text), []
    quantities = {
        index: span.quantity
        for index, span in enumerate(spans)
        if span.quantity and substitutes[index] in (span.source_text, span.target_text)
    }
    other_substitutes = {index: text for index, text in enumerate(substitutes) if index not in quantities}
    text = _replace_substitutes(output_text, other_substitutes)
    if text is None:
        return None
    final_texts = [span.target_text for span in spans]
    if quantities and source:
        if (replacements := match_quantities(list(quantities.values()), text, source, to)) is None:
            return None
        for (start, end, final_text), index in sorted(zip(replacements, quantities, strict=True), reverse=True):
            text, final_texts[index] = text[:start] + PLACEHOLDERS[index] + text[end:], final_text
    for index, span in enumerate(spans):
        if span.quantity:
            end = text.index(PLACEHOLDERS[index]) + 1
            final_texts[index], suffix_length = correct_suffix(span.quantity, final_texts[index], text[end:], to)
            text = text[:end] + text[end + suffix_length :]
    return _ADJACENT_PLACEHOLDER_PATTERN.sub(" ", text), final_texts


def _replace_substitutes(output_text: str, substitutes: dict[int, str]) -> str | None:
    """Replace each of `substitutes` in `output_text` with the marker of its index, and remove spurious markers."""
    unmatched = list(substitutes.items())
    has_duplicate = False

    def replace_match(match: re.Match) -> str:
        nonlocal has_duplicate
        for index, substitute in unmatched:
            if substitute == match[0]:
                unmatched.remove((index, substitute))
                return PLACEHOLDERS[index]
        if (
            match[0] in substitutes.values() and not match[0].isdecimal()
        ):  # an extra "2" may be the translation of "two"
            has_duplicate = True
        return _PLACEHOLDER_PATTERN.sub("", match[0])

    pattern = _PLACEHOLDER_PATTERN.pattern
    if literals := sorted(
        {re.escape(text) for text in substitutes.values() if text not in PLACEHOLDERS}, key=len, reverse=True
    ):
        pattern += rf"|(?<!\d)(?<!\d[.,:])(?:{'|'.join(literals)})(?![.,:]?\d)"  # never part of a longer number
    output_text = re.sub(pattern, replace_match, output_text)
    return None if unmatched or has_duplicate else output_text
