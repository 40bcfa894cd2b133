"""The options and the translation callback that every document format receives."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import webencodings

from anytell.errors import InputError, LimitError
from anytell.inputs.files import decode_text

MAX_DEPTH = 100  # nesting limit for XML elements, JSON containers, ICU clauses and inline Markdown
LETTER = re.compile(r"[^\W\d_]")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x85\u2028\u2029\ufffe\uffff]")
_ENCODING_BY_BOM = {b"\xef\xbb\xbf": "utf-8", b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}

type Location = tuple[str, ...]  # the key path of a catalog entry, or a part and a position in it; () if unknown
type TranslationLookup = Callable[[str, Location], str | None]  # None if the translation was omitted
# Receives the locations of each distinct text, and returns one translation per text, or None to omit it.
type BatchTranslator = Callable[[dict[str, list[Location]]], Sequence[str | None]]


@dataclass(frozen=True)
class DocumentContext:
    file_name: str  # used in error messages
    lookup_translation: TranslationLookup
    target_language: str
    source_language: str | None = None
    columns: Sequence[str] = ()
    encoding: str | None = None
    memory: Mapping[str, str] = field(default_factory=dict)  # translations of whole catalog strings
    location: Location = ()
    link_fragments: frozenset[str] = frozenset()  # the fragments of the links in the other pages of a site
    warnings: list[str] = field(default_factory=list)  # logged after the last pass

    def at(self, *keys: str) -> Self:
        """Return a copy whose lookups are attributed to `location` extended by `keys`."""
        context = object.__new__(type(self))  # called once per entry, and much faster than `dataclasses.replace`
        vars(context).update(vars(self), location=self.location + keys)
        return context

    def translate_text(self, text: str) -> str:
        """Translate `text`, preserving its outer whitespace. Control characters absent from `text` become spaces."""
        stripped_text = text.strip()
        if not LETTER.search(stripped_text):
            return text
        translation = _CONTROL_CHARACTER.sub(
            lambda match: match[0] if match[0] in stripped_text else " ",
            self.lookup_translation(stripped_text, self.location) or "",
        ).strip()
        start = len(text) - len(text.lstrip())
        return text[:start] + (translation or stripped_text) + text[start + len(stripped_text) :]

    def translate_entry[T](self, translate: Callable[[Self], T]) -> T | None:
        """Return `translate(context)`, or None if the translation of any text that it looks up was omitted.

        A catalog leaves such an entry empty, so that a later run does not mistake the source text for a translation.
        """
        is_complete = True

        def lookup_translation(text: str, location: Location) -> str | None:
            nonlocal is_complete
            translation = self.lookup_translation(text, location)
            is_complete &= translation is not None
            return translation

        context = self.at()
        vars(context)["lookup_translation"] = lookup_translation
        result = translate(context)
        return result if is_complete else None

    def transform_text(
        self, data: bytes, transform: Callable[[str], str], declared_encoding: str | None = None
    ) -> bytes:
        """Decode `data`, apply `transform` and encode the result.

        The output is UTF-8, unless `data` has a byte order mark or a `declared_encoding`.
        """
        text = transform(decode_text(data, self.file_name, self.encoding or declared_encoding))
        for bom, encoding in _ENCODING_BY_BOM.items():
            if data.startswith(bom):
                return bom + text.encode(encoding)
        output_encoding = (self.encoding or declared_encoding) if declared_encoding else "utf-8"
        return text.encode(output_encoding, "xmlcharrefreplace")

    def parse_declared_encoding(self, match: re.Match[bytes] | None) -> str | None:
        """Return the encoding label in group 1 of `match`.

        The label must be in the WHATWG Encoding Standard, because some Python codecs are not text encodings.
        """
        label = match[1].decode() if match else None
        if label and not self.encoding and not webencodings.lookup(label):
            raise InputError(
                f"{self.file_name} declares the unknown encoding {label!r}; specify its encoding with --encoding"
            )
        return label

    def check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise LimitError(f"{self.file_name} is nested {depth} levels deep, expected at most {MAX_DEPTH}")


def rewrite_with_batched_translation(
    rewrite_document: Callable[[TranslationLookup], bytes], translate_batch: BatchTranslator
) -> bytes:
    """Run `rewrite_document`, which looks up one text at a time, with its distinct texts translated in one batch.

    The first pass only records the lookups, so an invalid file is rejected before any inference. The second pass uses
    the translations. If a translation does not match its markup, that pass looks up the fragments of the sentence,
    and a third pass follows.
    """
    translations: dict[str, str | None] = {}
    pending_locations: dict[str, list[Location]] = {}

    def lookup_translation(text: str, location: Location) -> str | None:
        if text in translations:
            return translations[text]
        pending_locations.setdefault(text, []).append(location)
        return text

    while True:
        output = rewrite_document(lookup_translation)
        if not pending_locations:
            return output
        translations.update(zip(pending_locations, translate_batch(pending_locations), strict=True))
        pending_locations = {}
