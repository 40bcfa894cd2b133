"""Translation memories: existing translations that take precedence over the model."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from anytell.errors import InputError, UsageError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.localization import po
from anytell.inputs.documents.markup.xml_tree import ENCODING_DECLARATION, Element, TextNode, parse_xml
from anytell.inputs.files import decode_text, normalize_filename, read_bytes
from anytell.inputs.languages import normalize_language

_UNREVIEWED_STATE = re.compile(r"new|initial|needs-.*|anytell:needs-review")
_OPENING_CODES, _CLOSING_CODES = ("bpt", "bx", "sc"), ("ept", "ex", "ec")

type _Pair = tuple[str, str, str]  # target language ("" if undeclared), source text, translation


def read_memories(
    paths: Iterable[str | os.PathLike[str]], source: str | None, languages: Sequence[str]
) -> dict[str, dict[str, str]]:
    """Return, for each of `languages`, the translations in TMX, PO or XLIFF files by source text.

    The first translation of a text is used. Fuzzy and unreviewed entries are skipped.
    """
    memories: dict[str, dict[str, str]] = {lang: {} for lang in languages}
    for path in map(Path, paths):
        pairs = list(_read_pairs(path, source))
        declared_languages = {language for language, _, _ in pairs}
        if "" in declared_languages and len(languages) > 1:
            raise InputError(f"translation memory {path} declares no target language; add it, or translate into one")
        is_used = False
        for lang, memory in memories.items():
            matches = {
                tag for tag in declared_languages if not tag or normalize_language(tag) == normalize_language(lang)
            }
            exact_matches = {tag for tag in matches if tag.replace("_", "-").lower() == lang.lower()}
            for language, text, translation in pairs:
                if language in (exact_matches or matches) and text.strip() and translation.strip():
                    memory.setdefault(text, translation)
                    memory.setdefault(text.strip(), translation.strip())
                    is_used = True
        if not is_used:
            raise InputError(
                f"translation memory {path} has no reviewed translation {f'from {source} ' if source else ''}"
                f"into {' or '.join(languages)}; "
                f"its target languages are {', '.join(sorted(declared_languages)) or 'none'}"
            )
    return memories


def _read_pairs(path: Path, source: str | None) -> Iterator[_Pair]:
    suffix = normalize_filename(path).suffix
    if suffix not in (".tmx", ".po", ".xlf", ".xliff"):
        raise UsageError(f"translation memory {path} has an unsupported suffix; expected .tmx, .po, .xlf or .xliff")
    data, context = read_bytes(path), DocumentContext(str(path), lambda text, _: text, "")
    declaration = po.CHARSET.search(data) if suffix == ".po" else ENCODING_DECLARATION.match(data)
    text = decode_text(data, path, context.parse_declared_encoding(declaration))
    if suffix == ".po":
        return _read_po(text, context)
    root = next(parse_xml(text.lstrip(), context).iter_elements())
    return _read_tmx(root, source) if suffix == ".tmx" else _read_xliff(root, "")


def _read_po(text: str, context: DocumentContext) -> Iterator[_Pair]:
    language = ""
    for entry in po.parse_entries(text, context):
        if entry.is_header:
            language = "".join(re.findall(r"^Language:[ \t]*([\w-]+)", entry.msgstr, re.MULTILINE)[:1])
        elif "fuzzy" not in entry.flags:
            forms = entry.forms
            if len(forms) <= 2:  # with more forms, msgid_plural has several translations
                yield language, entry.msgid, forms[0]
                yield language, entry.msgid_plural or "", forms[-1]


def _read_tmx(root: Element, source: str | None) -> Iterator[_Pair]:
    for unit in (element for element in root.iter_descendants() if element.local_name == "tu"):
        segments = [
            (variant.attributes.get("xml:lang") or variant.attributes.get("lang", ""), segment)
            for variant in unit.iter_elements("tuv")
            for segment in variant.iter_elements("seg")
        ]
        for source_language, source_segment in segments:
            if source is None or normalize_language(source_language) == normalize_language(source):
                for language, segment in segments:
                    if normalize_language(language) != normalize_language(source_language):
                        yield from _encode_pair(language, source_segment, segment)


def _read_xliff(element: Element, language: str) -> Iterator[_Pair]:
    language = element.attributes.get("target-language") or element.attributes.get("trgLang") or language
    if element.local_name not in ("trans-unit", "segment"):
        for child in element.iter_elements():
            yield from _read_xliff(child, language)
        return
    for source, target in zip(element.iter_elements("source"), element.iter_elements("target"), strict=False):
        states = (node.attributes.get(key, "") for node in (element, target) for key in ("state", "subState"))
        if not any(map(_UNREVIEWED_STATE.fullmatch, states)):
            yield from _encode_pair(language or target.attributes.get("xml:lang", ""), source, target)


def _encode_pair(language: str, source: Element, target: Element) -> Iterator[_Pair]:
    """Yield the pair with its inline codes as the tags that documents use, and as the markup that they stand for."""
    tags: dict[tuple[str, str], str] = {}
    text = _encode_inline_codes(source, tags)
    source_tags = dict(tags)
    translation = _encode_inline_codes(target, tags)
    if tags == source_tags:
        yield language, text, translation
    if tags and all(element.text for element in source.iter_elements()):
        yield language, source.text, target.text


def _encode_inline_codes(segment: Element, tags: dict[tuple[str, str], str]) -> str:
    """Return the text of `segment` with `<g1>`, `</g1>` and `<x1/>` tags. `tags` maps each code to its tag name."""
    fragments = []
    for index, child in enumerate(segment.children):
        if isinstance(child, TextNode) or child.local_name == "mrk":
            fragments.append(child.text)
            continue
        name, attributes = child.local_name, child.attributes
        kind = "g" if name in (*_OPENING_CODES, *_CLOSING_CODES, "g", "pc", "hi") else "x"
        code = next(
            (attributes[key] for key in ("i", "rid", "startRef", "id", "x") if key in attributes),
            child.text or str(index),
        )
        tag = tags.setdefault((kind, code), f"{kind}{sum(key[0] == kind for key in tags) + 1}")
        if name in (*_OPENING_CODES, *_CLOSING_CODES):
            fragments.append(f"<{tag}>" if name in _OPENING_CODES else f"</{tag}>")
        else:
            fragments.append(f"<{tag}/>" if kind == "x" else f"<{tag}>{_encode_inline_codes(child, tags)}</{tag}>")
    return "".join(fragments)
