"""Insertion of missing alt text for the local images of an HTML or Markdown page."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from anytell.errors import UsageError
from anytell.inputs.documents import SUFFIXES_BY_MODULE, read_document, translate_document
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.html_tokenizer import set_tag_attributes, tokenize_html
from anytell.inputs.documents.text import markdown
from anytell.inputs.documents.text.front_matter import find_language_field
from anytell.inputs.documents.text.html import find_declared_encoding
from anytell.inputs.files import decode_text

_HTML_SUFFIXES = SUFFIXES_BY_MODULE["text.html"]
_SUPPORTED_SUFFIXES = _HTML_SUFFIXES + SUFFIXES_BY_MODULE["text.markdown"]
_REMOTE_URL = re.compile(r"//|[A-Za-z][\w+.-]*:")
_EMPTY_MARKDOWN_ALT = re.compile(r"!\[\s*\]")
_DETECTION_SAMPLE_CHARACTERS = 4000


class ImageReference(NamedTuple):
    """An image without alt text."""

    start: int
    end: int
    url: str
    format_replacement: Callable[[str], str]  # maps the alt text to the replacement for [start, end)


def fill_alt_text(path: Path, caption_images: Callable[[list[Path], str | None], list[str | None]]) -> bytes:
    """Return the HTML or Markdown page at `path` with alt text added to each local image that has none.

    `caption_images` receives each image path once, and the page language or None if it is unknown. An image for which
    it returns None is unchanged. In HTML, `alt=""` marks a decorative image and is preserved.
    """
    suffix = path.suffix.lower()
    if suffix not in _SUPPORTED_SUFFIXES:
        raise UsageError(
            f"cannot add alt text to {path}: unsupported suffix {suffix!r}, "
            f"expected an HTML or Markdown file ({', '.join(_SUPPORTED_SUFFIXES)})"
        )
    is_html = suffix in _HTML_SUFFIXES
    data = read_document(path)
    encoding = find_declared_encoding(data) if is_html else None
    text = decode_text(data, path, encoding)
    references = _find_html_images(text) if is_html else _find_markdown_images(text)
    local_references = [
        (reference, image_path) for reference in references if (image_path := _resolve_local_path(reference.url, path))
    ]
    image_paths = list(dict.fromkeys(image_path for _, image_path in local_references))
    if not image_paths:
        return data
    language = _find_declared_language(text, is_html) or _detect_page_language(data, path)
    captions = dict(zip(image_paths, caption_images(image_paths, language), strict=True))
    fragments, position = [], 0
    for reference, image_path in local_references:
        if caption := captions[image_path]:
            fragments += [text[position : reference.start], reference.format_replacement(" ".join(caption.split()))]
            position = reference.end
    output_text = "".join(fragments) + text[position:]
    return DocumentContext(path.name, lambda text, _: text, "").transform_text(data, lambda _: output_text, encoding)


def _find_html_images(text: str, position: int = 0) -> Iterator[ImageReference]:
    for token in tokenize_html(text):
        attributes = token.attributes
        is_decorative = attributes.get("role") in ("presentation", "none") or attributes.get("aria-hidden") == "true"
        if token.name == "img" and token.kind != "end" and "alt" not in attributes and not is_decorative:
            first_srcset_url = "".join(attributes.get("srcset", "").split()[:1])
            url = (attributes.get("data-src") or attributes.get("src") or first_srcset_url).strip().rstrip(",")
            yield ImageReference(position, position + len(token.raw), url, partial(_set_alt_attribute, token.raw))
        position += len(token.raw)


def _set_alt_attribute(tag: str, alt_text: str) -> str:
    return set_tag_attributes(tag, {"alt": alt_text})


def _find_markdown_images(text: str) -> Iterator[ImageReference]:
    source, byte_offset, character_offset = text.encode(), 0, 0
    for phase, name, details, start, end in markdown.parse_events(text):
        if (phase, name) in (("Start", "Image"), ("Start", "HtmlBlock"), ("", "InlineHtml")):
            character_offset += len(source[byte_offset:start].decode())
            byte_offset = start
            if name != "Image":
                yield from _find_html_images(source[start:end].decode(), character_offset)
            elif match := _EMPTY_MARKDOWN_ALT.match(text, character_offset):
                yield ImageReference(
                    character_offset + 2, match.end() - 1, details["dest_url"], markdown.escape_markdown
                )


def _resolve_local_path(url: str, page_path: Path) -> Path | None:
    """Return the file that `url` refers to, or None if `url` is remote, empty or a template expression.

    A root-relative `url` is resolved against each ancestor directory of `page_path`, innermost first.
    """
    url_path = unquote(re.split("[?#]", url)[0]).replace("\\", "/")
    if not url_path or _REMOTE_URL.match(url) or "\0" in url_path or "{{" in url_path:
        return None
    if url_path.startswith("/"):
        for directory in page_path.absolute().parents:
            if (candidate := directory / url_path[1:]).is_file():
                return candidate
    return page_path.parent / url_path.lstrip("/")


def _find_declared_language(text: str, is_html: bool) -> str | None:
    if is_html:
        attributes = next((token.attributes for token in tokenize_html(text) if token.name == "html"), {})
        return attributes.get("lang") or attributes.get("xml:lang")
    _, name, _, _, end = next(markdown.parse_events(text))
    if name != "MetadataBlock":
        return None
    match = find_language_field(text.encode()[:end].decode())
    return match[1] if match else None


def _detect_page_language(data: bytes, path: Path) -> str | None:
    from anytell.inputs.language_detection import detect_languages

    page_texts: list[str] = []

    def record_texts(texts: list[str]) -> list[str]:
        page_texts.extend(texts)
        return texts

    translate_document(data, path.name, record_texts, to="en")
    ranking = detect_languages(re.sub(r"</?[gx]\d+/?>", "", " ".join(page_texts)[:_DETECTION_SAMPLE_CHARACTERS]))
    return ranking[0][0] if ranking and ranking[0][1] >= 0.5 else None
