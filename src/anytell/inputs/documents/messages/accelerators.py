"""Accelerators: the `&` or `_` before the access key of a menu item or button, as in `E&xit`."""

import re
from copy import replace
from typing import NamedTuple

from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind, extract_text

MAX_LABEL_LENGTH = 120
_KEY = r"(?P<key>[^\W_])"
_SUFFIX_POSITION = re.compile(r"(?:\.\.\.|[…:：]|\s)*$")


class Accelerator(NamedTuple):
    marker: str
    key: str


def remove_accelerator(tokens: list[MarkupToken], markers: str) -> tuple[list[MarkupToken], Accelerator | None]:
    """Return the tokens of a label without its accelerator, and the accelerator, or None if there is none."""
    label = extract_text(tokens)
    for marker in markers:
        indices = [index for index, token in enumerate(tokens) if token.kind is TokenKind.TEXT and marker in token.raw]
        if not indices or len(label) > MAX_LABEL_LENGTH:
            continue
        matches = [(index, match) for index in indices for match in re.finditer(marker + _KEY, tokens[index].raw)]
        if len(matches) != 1 or (marker == "_" and label.count(marker) > 1):
            continue
        index, match = matches[0]
        prefix, suffix = match.string[: match.start()], match.string[match.start() + 1 :]
        if tokens[index].raw != tokens[index].text or not _is_accelerator(prefix, marker, suffix, label):
            continue
        if prefix.endswith(("(", "（")) and suffix[1:2] in (")", "）"):  # the East Asian form, as in `文件(&F)`
            prefix, suffix = prefix[:-1].rstrip(), suffix[2:]
        token = MarkupToken(TokenKind.TEXT, prefix + suffix, prefix + suffix)
        return [*tokens[:index], token, *tokens[index + 1 :]], Accelerator(marker, match["key"])
    return tokens, None


def _is_accelerator(prefix: str, marker: str, suffix: str, label: str) -> bool:
    """Return whether `marker` is an accelerator between `prefix` and `suffix`, unlike in `R&D` or `file_name`."""
    head, tail = re.split(r"[\s(（\[\"“/-]", prefix)[-1], re.split(r"[\s)）\]\"”/-]", suffix)[0].rstrip(".…:：?!,")
    if not (head + tail).replace("'", "").replace("’", "").isalnum() or re.search("[=?]", prefix):
        return False
    if head and not tail[0].islower():
        return False
    if marker == "&":
        return True
    if label.endswith(".") and not label.endswith("..."):  # a sentence is not a label
        return False
    if not head:
        return True
    # Inside a word, `_` also joins the lowercase words of an identifier.
    is_identifier = head.islower() and (min(len(head), len(tail)) > 2 or tail == "id" or head in ("is", "to", "on"))
    return not is_identifier and not label[0].islower()


def insert_accelerator(tokens: list[MarkupToken], accelerator: Accelerator) -> list[MarkupToken]:
    """Mark the source's access key in the translation, or else its first letter.

    A script without letter case is typed through an input method, so the key is appended instead: `文件(&F)`.
    """
    marker, key = accelerator
    text_indices = [index for index, token in enumerate(tokens) if token.kind is TokenKind.TEXT and token.raw.strip()]
    text = extract_text(tokens)
    if not re.search(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]", text):
        for pattern in (rf"\b{key}", key, r"[A-Za-z]", r"[^\W_]"):
            for index in text_indices:
                matches = re.finditer(rf"&\w+;|({pattern})", tokens[index].raw, re.IGNORECASE)
                if match := next((match for match in matches if match[1]), None):
                    return _insert_text(tokens, index, match.start(), marker)
    if not text_indices:
        return tokens
    index = text_indices[-1]
    offset = _SUFFIX_POSITION.search(tokens[index].raw).start()  # type: ignore[union-attr]
    return _insert_text(tokens, index, offset, f"({marker}{key.upper()})")


def _insert_text(tokens: list[MarkupToken], index: int, offset: int, text: str) -> list[MarkupToken]:
    raw = tokens[index].raw
    return [*tokens[:index], replace(tokens[index], raw=raw[:offset] + text + raw[offset:]), *tokens[index + 1 :]]
