"""Text sidecars (`boat.txt` for `boat.jpg`), and the prefix and suffix of dataset captions."""

import re
from dataclasses import dataclass
from pathlib import Path

from anytell.apps.output_formats import CaptionRecord
from anytell.inputs.files import decode_text

_TRAILING_PUNCTUATION = tuple(".!?,;:。！？，、")
_COMMAS = tuple(",，、")


@dataclass(frozen=True)
class Affixes:
    """The text that precedes and follows each caption, such as a trigger word."""

    prefix: str = ""
    suffix: str = ""
    is_tag_list: bool = False  # if true, an affix without a separator of its own is joined with a comma

    def apply(self, text: str) -> str:
        separator = ", " if self.is_tag_list else " "
        prefix, suffix = self.prefix, self.suffix
        if prefix and not prefix[-1].isspace():
            prefix += " " if prefix.endswith(_TRAILING_PUNCTUATION) else separator
        if suffix.startswith(_TRAILING_PUNCTUATION):
            text = text.removesuffix(".").removesuffix("。")
        elif suffix and not suffix[0].isspace():
            suffix = separator + suffix
        return prefix + text + suffix

    def remove(self, text: str) -> str:
        """Return `text` without the prefix and the suffix, if it has them as whole words."""
        if prefix := self.prefix.strip(" ,"):
            text = re.sub(rf"\A{re.escape(prefix)}(?!\w)[\s,]*", "", text)
        if (suffix := self.suffix.strip(" ,")) and text.endswith(suffix):
            remainder = text.removesuffix(suffix)
            if not (remainder[-1:].isalnum() and suffix[0].isalnum()):
                text = remainder.rstrip().removesuffix(",")
        return text


def append_caption(existing_text: str, caption: str, affixes: Affixes) -> str:
    """Return `existing_text` followed by `caption`, or by its new tags, with the affixes once around the whole.

    The caption continues the last line, because common training scripts read only the first line of a sidecar.
    """
    text = affixes.remove(existing_text.strip())
    if affixes.is_tag_list:
        existing_tags = {_normalize_phrase(tag) for tag in re.split(r"[,，、\n]|[.!?]\s|。", existing_text)}
        addition = ", ".join(tag for tag in caption.split(", ") if _normalize_phrase(tag) not in existing_tags)
    else:
        addition = "" if _has_words(_normalize_phrase(existing_text), _normalize_phrase(caption)) else caption
    if text and addition:
        text += " " if text.endswith(_COMMAS if affixes.is_tag_list else _TRAILING_PUNCTUATION) else ", "
    merged_text = text + addition
    # An affix that the sidecar already has elsewhere is not repeated.
    prefix, suffix = (
        "" if _has_tag(merged_text, affix.strip(" ,")) else affix for affix in (affixes.prefix, affixes.suffix)
    )
    is_complete = all(_has_words(existing_text, affix.strip(" ,")) for affix in (prefix, suffix))
    if not addition and is_complete:
        return existing_text.strip()
    return Affixes(prefix, suffix, affixes.is_tag_list).apply(merged_text)


def _normalize_phrase(text: str) -> str:
    return " ".join(text.replace("_", " ").casefold().split()).rstrip(".。")


def _has_tag(text: str, tag: str) -> bool:
    return tag in (item.strip() for item in text.split(","))


def _has_words(text: str, words: str) -> bool:
    return not words or re.search(rf"(?<!\w){re.escape(words)}(?!\w)", text) is not None


@dataclass(frozen=True)
class TextSidecarFormat:
    affixes: Affixes
    merges: bool  # if true, the caption is appended to an existing sidecar

    def get_path(self, file: str) -> Path:
        return Path(file).parent / f"{Path(file).stem}.txt"

    def serialize(self, record: CaptionRecord, existing_data: bytes | None) -> bytes:
        caption = record.results[0].text
        if existing_data is None:
            return f"{self.affixes.apply(caption)}\n".encode()
        existing_text = decode_text(existing_data, self.get_path(record.file))
        text = append_caption(existing_text, caption, self.affixes)
        return existing_data if text == existing_text.strip() else f"{text}\n".encode()
