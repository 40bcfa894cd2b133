"""Format-preserving document translation: only the text changes, and all other bytes are preserved."""

import logging
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path, PurePath

from anytell.errors import LimitError, UsageError
from anytell.inputs.documents.context import (
    BatchTranslator,
    DocumentContext,
    TranslationLookup,
    rewrite_with_batched_translation,
)

logger = logging.getLogger(__name__)

MAX_BYTES = 100 << 20
# Each module defines `rewrite_document(data, context) -> bytes` and is imported on first use.
SUFFIXES_BY_MODULE = {
    "text.plain_text": (".txt", ".text"),
    "text.html": (".html", ".htm", ".xhtml"),
    "text.markdown": (".md", ".markdown", ".mdx"),
    "subtitles.subrip": (".srt", ".vtt"),
    "subtitles.substation": (".ass", ".ssa"),
    "localization.po": (".po", ".pot"),
    "localization.xliff": (".xlf", ".xliff"),
    "localization.json_strings": (".json", ".arb"),
    "localization.yaml_strings": (".yml", ".yaml"),
    "localization.android": (".xml",),
    "localization.apple_strings": (".strings",),
    "localization.stringsdict": (".stringsdict",),
    "localization.xcstrings": (".xcstrings",),
    "localization.properties": (".properties",),
    "localization.qt": (".ts",),
    "text.csv_columns": (".csv", ".tsv"),
    "office.docx": (".docx",),
    "office.pptx": (".pptx",),
    "office.xlsx": (".xlsx",),
    "office.odf": (".odt", ".odp", ".ods", ".odg"),
    "office.epub": (".epub",),
    "pdf": (".pdf",),
}
_MODULE_BY_SUFFIX = {suffix: module for module, suffixes in SUFFIXES_BY_MODULE.items() for suffix in suffixes}
SUFFIXES = tuple(_MODULE_BY_SUFFIX)
BINARY_SUFFIXES = tuple(suffix for suffix, module in _MODULE_BY_SUFFIX.items() if module.startswith(("office", "pdf")))


def validate_document(file_name: str, byte_count: int) -> str:
    """Return the lowercase suffix of `file_name`; raise if it is unsupported or `byte_count` exceeds MAX_BYTES."""
    suffix = PurePath(file_name).suffix.lower()
    if suffix not in _MODULE_BY_SUFFIX:
        raise UsageError(
            f"cannot translate {file_name}: unsupported suffix {suffix!r}, expected one of {', '.join(SUFFIXES)}"
        )
    if byte_count > MAX_BYTES:
        raise LimitError(f"{file_name} is larger than the document size limit of {MAX_BYTES >> 20} MiB; split the file")
    return suffix


def read_document(path: Path) -> bytes:
    """Validate the suffix and size of `path`, then read it."""
    validate_document(str(path), path.stat().st_size)
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)


def translate_document(
    data: bytes,
    name: str,
    translate: Callable[[list[str]], Sequence[str | None]],
    *,
    to: str,
    source: str | None = None,
    columns: Sequence[str] | None = None,
    encoding: str | None = None,
) -> bytes:
    """Translate the document `data` into the language `to`. The suffix of `name` selects the format.

    `translate` receives each distinct text once, after the whole file has been validated. Inline markup is encoded as
    `<g1>..</g1>` and `<x1/>` tags. `columns` selects the columns of a table, by header name or by 1-based number.
    A text for which `translate` returns None is left untranslated.
    """
    return translate_segments(
        data,
        name,
        lambda locations: translate(list(locations)),
        to=to,
        source=source,
        columns=columns,
        encoding=encoding,
    )


def translate_segments(
    data: bytes,
    name: str,
    translate: BatchTranslator,
    *,
    to: str,
    source: str | None = None,
    columns: Sequence[str] | None = None,
    encoding: str | None = None,
    memory: Mapping[str, str] | None = None,
    link_fragments: frozenset[str] = frozenset(),
) -> bytes:
    """Translate a document as `translate_document` does, passing the locations of each text to `translate`.

    A catalog string that is a key of `memory` is replaced as a whole. `link_fragments` are the heading ids that other
    pages link to; a Markdown heading retains such an id.
    """
    suffix = validate_document(name, len(data))
    format_module = import_module(f"{__name__}.{_MODULE_BY_SUFFIX[suffix]}")
    warnings: list[str] = []

    def rewrite_document(lookup_translation: TranslationLookup) -> bytes:
        warnings.clear()  # only the last pass has all the translations
        context = DocumentContext(
            name,
            lookup_translation,
            to,
            source,
            columns or (),
            encoding,
            memory or {},
            link_fragments=link_fragments,
            warnings=warnings,
        )
        return format_module.rewrite_document(data, context)

    output = rewrite_with_batched_translation(rewrite_document, translate)
    for warning in warnings:
        logger.warning("%s", warning)
    return output
