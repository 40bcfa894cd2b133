"""Adjustment of the tags that touch a word in the translator input, and its reversal in the translation."""

import re
from collections.abc import Collection, Mapping

_CASED_LETTER = r"[A-Za-zÀ-ÖØ-öø-ɏΆ-ԯḀ-ỿ]"  # other scripts may have no spaces, so a tag does not split a word there
_INITIAL = re.compile(rf"(?<!\w)(<g\d+>)([\"“‘'«„]?{_CASED_LETTER})(</g\d+>)(?={_CASED_LETTER})")
_OPENING_TAG_IN_WORD = re.compile(rf"(?<!{_CASED_LETTER})({_CASED_LETTER}++)(<g\d+>)(?={_CASED_LETTER})")
_CLOSING_TAG_IN_WORD = re.compile(rf"(?<={_CASED_LETTER})(</g\d+>)({_CASED_LETTER}++)")
_ATTACHED_PLACEHOLDER = re.compile(rf"(?:{_CASED_LETTER}|[\d,;)])(?:</g\d+>)*+(<x\d+/>)")
_SPACED_PLACEHOLDER = re.compile(r"(?<=\S) ++(<x\d+/>)")
_FIRST_LETTER = re.compile(r"</?g\d+>|<x\d+/>|([\"“‘'«„]?[^\W_])")


class WordTagAdapter:
    """Converts a tagged sentence into `text`, in which no tag splits a word, and adapts the translation of `text`."""

    def __init__(self, source: str, tags: Collection[str]) -> None:
        self.attached_tags = {tag for tag in _ATTACHED_PLACEHOLDER.findall(source) if tag in tags}
        initials = [match for match in _INITIAL.finditer(source) if match[1] in tags and match[3] in tags]
        # A drop cap marks the first letter of the sentence; any other initial marks the first letter of its word.
        self.drop_cap = initials.pop(0) if initials and initials[0].start() == 0 else None
        self.initial_tags = {match[1] for match in initials}
        if self.drop_cap:
            source = self.drop_cap[2] + source[self.drop_cap.end() :]
        source = _OPENING_TAG_IN_WORD.sub(lambda match: match[2] + match[1] if match[2] in tags else match[0], source)
        self.text = _CLOSING_TAG_IN_WORD.sub(
            lambda match: match[2] + match[1] if match[1] in tags else match[0], source
        )

    def restore_tags(self, translation: str) -> str:
        """Shrink the tags of initials to one letter, and remove the space before a tag that had none in the source."""
        if self.attached_tags:
            translation = _SPACED_PLACEHOLDER.sub(
                lambda match: match[1] if match[1] in self.attached_tags else match[0], translation
            )
        if self.initial_tags:
            translation = re.sub(
                r"(<g(\d+)>)([^<])([^<]*+)(</g\2>)",
                lambda match: match.expand(r"\1\3\5\4") if match[1] in self.initial_tags else match[0],
                translation,
            )
        if self.drop_cap and (letter := next((m for m in _FIRST_LETTER.finditer(translation) if m[1]), None)):
            drop_cap = self.drop_cap[1] + letter[1] + self.drop_cap[3]
            translation = translation[: letter.start()] + drop_cap + translation[letter.end() :]
        return translation


def insert_samples(text: str, sample_by_tag: Mapping[str, str]) -> str | None:
    """Replace each tag with its sample number, or return None if a sample would not be unique in the result."""
    for tag, sample in sample_by_tag.items():
        text = text.replace(tag, sample)
    return text if all(len(_find_sample(sample, text)) == 1 for sample in sample_by_tag.values()) else None


def remove_samples(translation: str, sample_by_tag: Mapping[str, str]) -> str | None:
    """Reverse `insert_samples`, or return None unless each sample occurs exactly once."""
    matches = {tag: _find_sample(sample, translation) for tag, sample in sample_by_tag.items()}
    if any(len(tag_matches) != 1 for tag_matches in matches.values()):
        return None
    for tag, (match,) in sorted(matches.items(), key=lambda item: -item[1][0].start()):
        translation = translation[: match.start()] + tag + translation[match.end() :]
    return translation


def _find_sample(sample: str, text: str) -> list[re.Match[str]]:
    return list(re.finditer(rf"(?<!\d)(?<!<[gx])(?<!</g)(?<!\d[.,]){sample}(?![.,]?\d)", text))
