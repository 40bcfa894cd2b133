"""Incremental translation of one document, given its existing translation and the record of the last run."""

from copy import replace
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath

from anytell.errors import InputError
from anytell.inputs.documents import BINARY_SUFFIXES, translate_document
from anytell.inputs.documents.context import DocumentContext, Location
from anytell.inputs.documents.localization import po, xcstrings
from anytell.inputs.documents.markup.xml_tree import ENCODING_DECLARATION
from anytell.inputs.files import decode_text
from anytell.localization.catalog_merge import KeyPath, Member, Outline, format_key_path, merge_catalogs, plan_update
from anytell.localization.line_merge import compute_line_digests, merge_lines
from anytell.localization.outlines import is_catalog, parse_outline
from anytell.localization.segments import DocumentTranslator, ProgressCallback, Segment, format_location
from anytell.localization.state import Action, FileRecord, Revision, choose_action, compute_text_digest

SOURCE_CHANGED = "its source has changed; the edited translation was kept"
SOURCE_REMOVED = "its source has been removed; the translation was kept"
RETRANSLATED = "its source has changed; it was translated again"
DELETED = "its source has been removed; the machine translation was deleted"


@dataclass
class DocumentUpdate:
    data: bytes
    record: FileRecord
    segments: list[Segment] = field(default_factory=list)
    notices: list[tuple[str, str]] = field(default_factory=list)  # location and message


@dataclass(frozen=True)
class DocumentUpdater:
    translator: DocumentTranslator
    source_name: str
    output_name: str
    on_progress: ProgressCallback | None = None

    def update(self, source: bytes, existing: bytes | None, record: FileRecord | None) -> DocumentUpdate:
        """Return the new content of the output, whose present content is `existing`, and its new record."""
        if is_catalog(self.source_name) and (update := self._update_catalog(source, existing, record)):
            return update
        return self._update_document(source, existing, record)

    def _update_document(self, source: bytes, existing: bytes | None, record: FileRecord | None) -> DocumentUpdate:
        """Translate the segments that `record` lacks. If the output has been edited, merge it by line."""
        source_digest, action = compute_text_digest(source), Action.TRANSLATE
        revision = Revision.parse(record.revision if record else None)
        record = record or FileRecord()
        if existing is not None:
            action, revision = choose_action(revision, source_digest, compute_text_digest(existing))
            can_merge = record.lines and b"\0" not in existing
            if action is Action.KEEP or (action is Action.REPORT_OUTDATED and not can_merge):
                notices = [("", SOURCE_CHANGED)] if action is Action.REPORT_OUTDATED else []
                return DocumentUpdate(existing, replace(record, revision=revision.serialize()), notices=notices)
        document = self.translator.translate(
            source,
            self.source_name,
            reuse=lambda text, _: record.segments.get(compute_text_digest(text)),
            on_progress=self.on_progress,
        )
        data, conflicts = document.data, list[int]()
        if existing is not None and action is Action.REPORT_OUTDATED:
            data, conflicts = merge_lines(record.lines.split(), existing, document.data)
        is_text = PurePath(self.source_name).suffix.lower() not in BINARY_SUFFIXES and b"\0" not in data
        new_record = FileRecord(
            revision=Revision(source_digest, compute_text_digest(document.data)).serialize(),
            segments={compute_text_digest(text): translation for text, translation in document.translations.items()},
            lines=" ".join(compute_line_digests(document.data)) if is_text else "",
        )
        notices = [(f"line {line_number}", SOURCE_CHANGED) for line_number in conflicts]
        return DocumentUpdate(data, new_record, document.segments, notices)

    def _update_catalog(
        self, source: bytes, existing: bytes | None, record: FileRecord | None
    ) -> DocumentUpdate | None:
        """Translate the new and changed entries and merge them by key. Return None if the entries have no keys."""
        source_digest, translator = compute_text_digest(source), self.translator
        current = None if existing is None else self._parse_outline(existing, self.output_name)
        source = self._prepare_source(source, current, is_in_place=source == existing)
        template_data = translate_document(
            source, self.source_name, list, to=translator.to, source=translator.source, encoding=translator.encoding
        )
        newline = "\r\n" if "\r\n" in (current.text if current else "") else "\n" if current else None
        template = self._parse_outline(template_data, self.source_name, newline)
        if not template or (existing is not None and not current):
            return None
        plan = plan_update(template, current, record.entries if record else {})
        kept_locations = _get_locations(plan.kept) - _get_locations(plan.translated)
        locations_by_text: dict[str, list[Location]] = {}

        def skip_kept_text(text: str, locations: list[Location]) -> str | None:
            locations_by_text[text] = locations
            is_kept = all(not kept_locations.isdisjoint(_list_prefixes(location)) for location in locations)
            return text if is_kept else None

        document = translator.translate(source, self.source_name, reuse=skip_kept_text, on_progress=self.on_progress)
        generated = self._parse_outline(document.data, self.source_name, newline) or template
        omitted_locations = {
            prefix
            for text in locations_by_text.keys() - document.translations.keys()
            for location in locations_by_text[text]
            for prefix in _list_prefixes(location)
        }
        for path, member in generated.iter_entries():
            if path in plan.translated:  # an omitted entry gets no source digest, so that the next update retries it
                digest = (
                    "-" if member.location in omitted_locations else compute_text_digest(plan.translated[path].value)
                )
                plan.revisions[format_key_path(path)] = Revision(digest, compute_text_digest(member.value)).serialize()
        data = document.data
        if existing is not None and current:
            merged_text = merge_catalogs(current, generated, plan)
            context = self._build_context(self.output_name)
            encoding = context.parse_declared_encoding(ENCODING_DECLARATION.match(existing))
            data = (
                existing
                if merged_text == current.text
                else context.transform_text(existing, lambda _: merged_text, encoding)
            )
            self._parse_outline(data, f"the update of {self.output_name}")  # for example, an alias may lack its anchor
        paths_by_message = {
            RETRANSLATED: plan.changed,
            SOURCE_CHANGED: plan.outdated,
            DELETED: sorted(plan.deleted),
            SOURCE_REMOVED: plan.orphaned,
        }
        notices = [
            (format_location(path), message)
            for message, paths in paths_by_message.items()
            for path in paths
            if any(path)
        ]
        new_record = FileRecord(revision=source_digest, entries=plan.revisions)
        return DocumentUpdate(data, new_record, document.segments, notices)

    def _build_context(self, file_name: str) -> DocumentContext:
        return DocumentContext(file_name, lambda text, _: text, self.translator.to)

    def _parse_outline(self, data: bytes, file_name: str, newline: str | None = None) -> Outline | None:
        """Return the outline of a translated catalog, with its line endings converted to `newline` if that is set."""
        context = self._build_context(file_name)
        text = decode_text(data, file_name, context.parse_declared_encoding(ENCODING_DECLARATION.match(data)))
        if newline:
            text = text.replace("\r\n", "\n").replace("\n", newline)
        return parse_outline(text, context, PurePath(self.source_name).suffix.lower())

    def _prepare_source(self, source: bytes, current: Outline | None, *, is_in_place: bool) -> bytes:
        """Return the catalog from which to generate the entries that are merged into `current`."""
        context = replace(self._build_context(self.source_name), encoding=self.translator.encoding)
        suffix = PurePath(self.source_name).suffix.lower()
        if suffix == ".xcstrings" and is_in_place:
            return xcstrings.remove_target_language(source, context)
        if suffix in (".po", ".pot") and current and (header := dict(current.iter_entries()).get(("",))):
            header_text = current.text[header.start : header.end]
            if (charset := po.CHARSET.search(header_text.encode())) and charset[1].upper() != b"UTF-8":
                raise InputError(
                    f"{self.output_name} has the charset {charset[1].decode()}, expected UTF-8; "
                    "convert it with msgconv --to-code=UTF-8"
                )
            return context.transform_text(source, partial(_replace_po_header, header_text, context))
        return source


def _replace_po_header(header_text: str, context: DocumentContext, text: str) -> str:
    """Return the PO template `text` with the existing header, whose Plural-Forms the new entries must follow."""
    header = next((entry for entry in po.parse_entries(text, context) if entry.is_header), None)
    return (
        f"{header_text}\n\n{text}"
        if header is None
        else text[: header.match.start()] + header_text + text[header.match.end() :]
    )


def _get_locations(members: dict[KeyPath, Member]) -> set[Location]:
    return {member.location for member in members.values()}


def _list_prefixes(location: Location) -> list[Location]:
    return [location[:length] for length in range(1, len(location) + 1)]
