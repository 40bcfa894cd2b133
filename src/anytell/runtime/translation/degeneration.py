"""Detection of degenerate output: repetitive, far too long, or without words."""

import re

from anytell.inputs.text.writing_systems import get_weighted_length, has_letters

_NON_LETTERS_PATTERN = re.compile(r"[\W\d_①-➓]+")
_TRIPLE_REPEAT_PATTERN = re.compile(r"(.{1,40}?)\1{2,}")
_DOUBLED_WORD_PATTERN = re.compile(r"(\w{4,})\W+\1\W*", re.IGNORECASE)
_REPEATED_PHRASE_PATTERN = re.compile(r"(.{1,60}?)(?:\W*\1)+", re.IGNORECASE)


def is_degenerate(source_text: str, output_text: str) -> bool:
    """Return whether `output_text` has repetition that the source lacks, is far too long, or has no words."""
    if not has_letters(output_text):  # valid cases: "two" may become "2", and "①rd" may become "①."
        required_pattern = r"\d" if len(_NON_LETTERS_PATTERN.sub("", source_text)) > 3 else r"\w"
        return not re.search(required_pattern, output_text) or len(output_text) > 20
    if _is_too_long(source_text, output_text):
        return True
    if source_text.strip(".!?").isalpha() and _DOUBLED_WORD_PATTERN.fullmatch(output_text):
        return True
    repeat_count = _count_repeats(output_text, length_threshold=9)
    return repeat_count > 0 and repeat_count > _count_repeats(source_text, length_threshold=0) + 1


def remove_repetition(source_text: str, output_text: str) -> str:
    """Collapse the repeated phrases of a degenerate output. Return `source_text` if it is still degenerate."""
    output_text = _REPEATED_PHRASE_PATTERN.sub(
        lambda match: match[1] if get_weighted_length(match[0]) >= 9 else match[0],
        output_text[: 20 * len(source_text) + 200],
    )
    return source_text if is_degenerate(source_text, output_text) else output_text


def _is_too_long(source_text: str, output_text: str) -> bool:
    return (
        len(output_text) > len(source_text) + 10
        and get_weighted_length(output_text) > 4 * get_weighted_length(source_text) + 30
    )


def _count_repeats(text: str, length_threshold: int) -> int:
    """Return the highest count of consecutive repeats of a substring in `text`, or 0 if it is below 3.

    Only repetitions whose total weighted length exceeds `length_threshold` are counted.
    """
    matches = _TRIPLE_REPEAT_PATTERN.finditer(_NON_LETTERS_PATTERN.sub("", text.lower()))
    return max(
        (len(match[0]) // len(match[1]) for match in matches if get_weighted_length(match[0]) > length_threshold),
        default=0,
    )
