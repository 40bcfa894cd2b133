"""Reads the finished translations of bilingual catalogs: gettext PO and MO files, and XLIFF 1 and 2."""

import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import polib

from anytell.errors import InputError
from anytell.inputs.corpora.common import get_corpus_stem, parse_language_pair
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.localization import po
from anytell.inputs.documents.markup.xml_tree import ENCODING_DECLARATION, Element, TextNode, parse_xml
from anytell.inputs.files import decode_text, normalize_filename, read_bytes
from anytell.inputs.language_detection import detect_reliable_language
from anytell.inputs.languages import is_language, normalize_language

_XLIFF_TEXT_ELEMENTS = ("g", "pc", "mrk")  # all other inline elements stand for markup of the original document
_XLIFF_CONTAINERS = ("body", "group", "unit", "trans-unit", "segment")


class _Catalog(NamedTuple):
    source_language: str  # as declared; "" if it is not
    target_language: str
    pairs: list[tuple[str, str]]


def _pair_forms(msgid: str, msgid_plural: str | None, forms: list[str]) -> list[tuple[str, str]]:
    """Pair `msgid` with the first translated form, and `msgid_plural` with the last."""
    return [(msgid, forms[0]), (msgid_plural, forms[-1])] if msgid_plural else [(msgid, forms[0])]


def _read_po(data: bytes, context: DocumentContext) -> Iterator[_Catalog]:
    text = decode_text(data, context.file_name, context.parse_declared_encoding(po.CHARSET.search(data)))
    header, pairs = dict[str, str](), []
    for entry in po.parse_entries(text if "\n" in text else text.replace("\r", "\n"), context):
        if entry.is_header:
            header = dict(re.findall(r"^([\w-]+): *(.*)", entry.msgstr, re.MULTILINE))
        elif "fuzzy" not in entry.flags:
            pairs += _pair_forms(entry.msgid, entry.msgid_plural, entry.forms)
    yield _Catalog(header.get("X-Source-Language", ""), header.get("Language", ""), pairs)


def _read_mo(data: bytes, context: DocumentContext) -> Iterator[_Catalog]:
    if data[:4] not in (b"\xde\x12\x04\x95", b"\x95\x04\x12\xde"):  # polib would open other bytes as a path
        raise InputError(f"{context.file_name} is not an MO file: its magic number is {data[:4].hex()}")
    charset = context.parse_declared_encoding(re.search(rb"Content-Type:[^\n]{0,80}charset=([\w.:-]+)", data))
    try:
        catalog = polib.mofile(data, encoding=charset or "utf-8")
    except (OSError, ValueError, struct.error) as error:
        raise InputError(f"{context.file_name} is not a valid MO file: {error}") from None
    pairs = []
    for entry in catalog:
        pairs += _pair_forms(entry.msgid, entry.msgid_plural, list(entry.msgstr_plural.values()) or [entry.msgstr])
    yield _Catalog(catalog.metadata.get("X-Source-Language", ""), catalog.metadata.get("Language", ""), pairs)


def _extract_text(element: Element) -> str:
    return "".join(
        child.text if isinstance(child, TextNode) else _extract_text(child)
        for child in element.children
        if isinstance(child, TextNode) or child.local_name in _XLIFF_TEXT_ELEMENTS
    )


def _iter_xliff_pairs(element: Element) -> Iterator[tuple[str, str]]:
    """Yield the pairs below `element`, except those that are marked as not translatable or as awaiting review."""
    if element.attributes.get("translate") == "no":
        return
    for child in element.iter_elements(*_XLIFF_CONTAINERS):
        yield from _iter_xliff_pairs(child)
    source, target = (next(element.iter_elements(name), None) for name in ("source", "target"))
    if source and target:
        states = f"{target.attributes.get('state')} {element.attributes.get('subState')}"
        if "needs-" not in states:
            yield _extract_text(source), _extract_text(target)


def _read_xliff(data: bytes, context: DocumentContext) -> Iterator[_Catalog]:
    text = decode_text(data, context.file_name, context.parse_declared_encoding(ENCODING_DECLARATION.match(data)))
    root = next(parse_xml(text, context).iter_elements())
    if root.local_name != "xliff":
        raise InputError(f"{context.file_name} is not XLIFF: the root element is <{root.name}>, expected <xliff>")
    for file in root.iter_elements("file"):
        yield _Catalog(
            file.attributes.get("source-language") or root.attributes.get("srcLang", ""),
            file.attributes.get("target-language") or root.attributes.get("trgLang", ""),
            [(source, target) for source, target in _iter_xliff_pairs(file) if source != target],
        )


CATALOG_READERS: dict[str, Callable[[bytes, DocumentContext], Iterator[_Catalog]]] = {
    ".po": _read_po,
    ".mo": _read_mo,
    ".xlf": _read_xliff,
    ".xliff": _read_xliff,
}


def _resolve_languages(path: Path, catalog: _Catalog, requested: tuple[str, str] | None) -> tuple[str, str]:
    """Return the languages that `catalog` declares, or else those of `path`, of its text or in `requested`."""
    source, target = (code and normalize_language(code.strip().partition("@")[0]) for code in catalog[:2])
    if source in ("c", "posix"):  # the untranslated locale, which Qt's tools declare
        source = ""
    filename_source, filename_target = parse_language_pair(Path(get_corpus_stem(path))) or (None, None)
    locale = path.parent.parent.name if path.parent.name == "LC_MESSAGES" else path.name.split(".")[0]
    source_sample, target_sample = (" ".join(texts) for texts in zip(*catalog.pairs[:200], strict=True))
    target = (
        target
        or filename_target
        or (is_language(locale) and normalize_language(locale))
        or detect_reliable_language(target_sample)
        or (requested[1] if requested else "")
    )
    if not target:
        raise InputError(f"{path} does not declare its target language; set it in the file, or use a name like de.po")
    source = source or filename_source or detect_reliable_language(source_sample) or "en"  # gettext's convention
    if source == target:
        raise InputError(f"{path} has {source} as both its source and its target language; expected two languages")
    return source, target


def read_catalog(path: Path, languages: tuple[str, str] | None = None) -> list[dict[str, str]]:
    """Return the texts by language of each translated message, with whitespace and format specifiers unchanged."""
    context = DocumentContext(str(path), lambda text, _: text, target_language="")
    rows = []
    for catalog in CATALOG_READERS[normalize_filename(path).suffix](read_bytes(path), context):
        if pairs := [pair for pair in catalog.pairs if all(map(str.strip, pair))]:
            catalog_languages = _resolve_languages(path, catalog._replace(pairs=pairs), languages)
            rows += [dict(zip(catalog_languages, pair, strict=True)) for pair in pairs]
    if not rows:
        raise InputError(f"{path} contains no finished translations; empty and fuzzy entries are skipped")
    return rows
