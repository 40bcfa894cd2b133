"""The check that brackets, backticks and sigils survive translation, for syntax that no pattern protects."""

import re
from collections import Counter

from anytell.inputs.text.protected_spans import CLOSE, MASK_PATTERN, OPEN, PLACEHOLDER, MaskedText, MaskRange, Span

_SYNTAX_CHARACTERS = "[]()`*_^|\\@<>=~#§$"
_ALLOWED_ADDITIONS = "()<>=~#§$"  # may translate a word, or enclose an explanation
_SYNTAX_CHARACTER = re.compile(f"[{re.escape(_SYNTAX_CHARACTERS)}]")
_TO_ASCII = str.maketrans("（）［］【】＊＿＠＝～＃＜＞", "()[][]*_@=~#<>")
_BRACKET_PAIRS = {"[": rf"\[[^\[\]{OPEN}{CLOSE}]*+\]", "(": rf"\([^(){OPEN}{CLOSE}]*+\)"}
_TOKEN = re.compile(rf"(?:[!-~]|[^\W{OPEN}{CLOSE}\u3000-\ud7ff])+")


def find_changed_syntax(source_text: str, output_text: str) -> set[str]:
    """Return the syntax characters that a translation has lost, or has gained without a plausible reason."""
    source_counts, output_counts = (
        Counter(_SYNTAX_CHARACTER.findall(text if text.isascii() else text.translate(_TO_ASCII)))
        for text in (source_text, output_text)
    )
    if source_counts == output_counts:
        return set()
    changed = set(source_counts - output_counts) | set(output_counts - source_counts).difference(_ALLOWED_ADDITIONS)
    if output_counts["("] - output_counts[")"] != source_counts["("] - source_counts[")"]:
        changed |= {"(", ")"}
    return changed


def mask_syntax(masked_text: MaskedText, characters: set[str]) -> MaskedText:
    """Mask `characters`: a bracket pair as a tag pair, and any other together with the word that it touches."""
    for opening, closing in "[]", "()":
        if characters & {opening, closing}:
            masked_text = _mask_bracket_pairs(masked_text, _BRACKET_PAIRS[opening])
    ranges = []
    for match in _TOKEN.finditer(masked_text.text):
        token = match[0].rstrip(".,;:!?")
        if characters.intersection(token):
            ranges.append(MaskRange(match.start(), match.start() + len(token), token))
    return masked_text.mask_ranges(ranges)


def _mask_bracket_pairs(masked_text: MaskedText, pattern: str) -> MaskedText:
    masks: dict[int, str] = {}
    for match in re.finditer(pattern, masked_text.text):
        is_attached = re.match(rf"[A-Za-z{PLACEHOLDER}\]{CLOSE}]", masked_text.text[match.start() - 1 : match.start()])
        if not is_attached:  # as in items[index] and [label](target), whose content is not prose
            masks |= {match.start(): OPEN, match.end() - 1: CLOSE}
    existing_spans = iter(masked_text.spans)
    spans = [
        Span(character, character) if offset in masks else next(existing_spans)
        for offset, character in enumerate(masked_text.text)
        if offset in masks or MASK_PATTERN.match(character)
    ]
    return MaskedText("".join(masks.get(offset, character) for offset, character in enumerate(masked_text.text)), spans)
