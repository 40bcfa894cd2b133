"""`localize`: translation of a file or directory into several languages."""

import filecmp
import hashlib
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from anytell.errors import InputError, UsageError
from anytell.inputs.documents import SUFFIXES_BY_MODULE, read_document
from anytell.inputs.documents.text.markdown_anchors import find_link_fragments
from anytell.inputs.files import write_atomic
from anytell.inputs.languages import format_language_tag, resolve_language
from anytell.localization.memory import read_memories
from anytell.localization.planning import BILINGUAL_SUFFIXES, FileTask, plan_tasks
from anytell.localization.segments import DocumentTranslator, ProgressCallback, Segment
from anytell.localization.state import (
    DIGEST_LENGTH,
    Action,
    FileRecord,
    Revision,
    State,
    choose_action,
    compute_text_digest,
)
from anytell.localization.updates import SOURCE_CHANGED, SOURCE_REMOVED, DocumentUpdater

if TYPE_CHECKING:
    from anytell.runtime.model import Model

logger = logging.getLogger(__name__)

SAVE_INTERVAL_RATIO = 20  # the state is saved after each file, unless that takes more than 1/20 of the time

type PathLike = str | os.PathLike[str]


class Notice(NamedTuple):
    """An entry, line or file whose source has changed or been removed since the last run."""

    file: Path
    location: str  # empty for the whole file
    message: str

    def __str__(self) -> str:
        return ": ".join(filter(None, (str(self.file), self.location, self.message)))


@dataclass
class LocalizationResult:
    translated: list[Path] = field(default_factory=list)
    copied: list[Path] = field(default_factory=list)
    unchanged: list[Path] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)  # those that the model translated in this run

    @property
    def low_confidence_segments(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.has_low_confidence]


def localize(
    model: Model,
    path: PathLike,
    to: str | Iterable[str],
    output: PathLike | None = None,
    *,
    source: str | None = None,
    update: bool = False,
    overwrite: bool = False,
    memory: PathLike | Iterable[PathLike] = (),
    glossary: PathLike | Mapping[str, str] | None = None,
    exclude: str | Iterable[str] = (),
    min_confidence: float = 0.0,
    columns: Sequence[str] | None = None,
    encoding: str | None = None,
    on_progress: ProgressCallback | None = None,
    **search: Any,
) -> LocalizationResult:
    """Translate the file or directory `path` into each language of `to`, and copy the files that have no text.

    `{lang}` in `output` is replaced by each language; without `output`, translations are written beside their sources.
    With `update`, only what has changed is translated, and edits are preserved. A file that fails is logged and added
    to the result's `errors`. `on_progress` receives the processed and the total number of source bytes.
    """
    if update and overwrite:
        raise UsageError("update preserves existing translations and overwrite replaces them; pass only one of them")
    languages = _resolve_target_languages(model, to)
    source = None if source in (None, "auto") else resolve_language(str(source), model.source_languages)
    memories = read_memories([memory] if isinstance(memory, str | os.PathLike) else memory, source, languages)
    result = LocalizationResult()
    plan = plan_tasks(
        Path(path),
        None if output is None else os.fspath(output),
        languages,
        source_language=source,
        exclude=[exclude] if isinstance(exclude, str) else list(exclude),
        translates_tables=bool(columns),
        on_error=partial(_add_error, result),
    )
    glossaries = {lang: _resolve_glossary(glossary, source, lang) for lang in languages}
    link_fragments = _collect_link_fragments(plan.tasks)

    @cache
    def get_translator(lang: str, path_language: str | None) -> DocumentTranslator:
        source_language = source or path_language
        translate_texts = partial(model.translate, to=lang, source=source_language, glossary=glossaries[lang], **search)
        return DocumentTranslator(
            translate_texts, lang, source_language, memories[lang], min_confidence, columns, encoding, link_fragments
        )

    run = _Run(State(plan.state_directory), result, get_translator, update, overwrite)
    run.execute_tasks(plan.tasks, on_progress or (lambda *_: None))
    if update:
        run.report_removed_sources(["", *languages])
    return result


def _resolve_target_languages(model: Model, to: str | Iterable[str]) -> list[str]:
    """Return the tag of each language in `to`, with its region if it has one. A string may list several with commas."""
    codes = [code.strip() for code in (to.split(",") if isinstance(to, str) else to) if code.strip()]
    for code in codes or [""]:
        resolve_language(code, model.translation_languages)
    return list(dict.fromkeys(map(format_language_tag, codes)))


def _resolve_glossary(
    glossary: PathLike | Mapping[str, str] | None, source: str | None, lang: str
) -> Mapping[str, str] | None:
    """Return the terms for the target `lang`, reading `glossary` if it is a path."""
    if glossary is None or isinstance(glossary, Mapping):
        return glossary
    from anytell.inputs.text.glossary import read_glossary

    return read_glossary(Path(glossary), source, lang)


def _collect_link_fragments(tasks: list[FileTask]) -> frozenset[str]:
    """Return the fragments of the links in all Markdown sources."""
    fragments: set[str] = set()
    for path in {task.source for task in tasks if task.source.suffix.lower() in SUFFIXES_BY_MODULE["text.markdown"]}:
        with suppress(OSError, InputError):  # the task of this file reports the error
            fragments |= find_link_fragments(read_document(path).decode(errors="replace"))
    return frozenset(fragments)


def _add_error(result: LocalizationResult, message: str) -> None:
    result.errors.append(message)
    logger.error("%s", message)


@dataclass(frozen=True)
class _Run:
    state: State
    result: LocalizationResult
    get_translator: Callable[[str, str | None], DocumentTranslator]
    update: bool
    overwrite: bool

    def execute_tasks(self, tasks: list[FileTask], on_progress: ProgressCallback) -> None:
        # A copy takes almost no time, so it does not count.
        sizes = [0 if task.is_copy or not task.source.exists() else task.source.stat().st_size for task in tasks]
        completed_size, total_size, next_save_time = 0, sum(sizes), 0.0

        def report_file_progress(completed_length: int, total_length: int) -> None:
            on_progress(completed_size + size * completed_length // total_length, total_size)

        try:
            for task, size in zip(tasks, sizes, strict=True):
                on_progress(completed_size, total_size)
                self._execute_task(task, report_file_progress)
                completed_size += size
                if (start_time := time.monotonic()) >= next_save_time:
                    self.state.save()
                    next_save_time = start_time + SAVE_INTERVAL_RATIO * (time.monotonic() - start_time)
            on_progress(total_size, total_size)
        finally:
            self.state.save()

    def report_removed_sources(self, languages: list[str]) -> None:
        """List each output whose source file no longer exists. Such an output is never deleted."""
        directory = self.state.path.parent
        for lang in languages:
            for output_name, record in self.state.get_records(lang).items():
                if os.path.lexists(directory / record.source):
                    continue
                if os.path.lexists(directory / output_name):
                    self.result.notices.append(Notice(directory / output_name, "", SOURCE_REMOVED))
                else:
                    self.state.set_record(lang, output_name, None)
        self.state.save()

    def _execute_task(self, task: FileTask, on_progress: ProgressCallback) -> None:
        output_name = self.state.format_path(task.output)
        record = None if self.overwrite else self.state.get_records(task.lang).get(output_name)
        try:
            record = self._copy_file(task, record) if task.is_copy else self._translate_file(task, record, on_progress)
        except (InputError, UsageError) as error:
            is_named = str(task.source) in str(error) or str(task.output) in str(error)
            _add_error(self.result, str(error) if is_named else f"{task.source}: {error}")
        except OSError as error:
            _add_error(self.result, f"{error.filename or task.source}: {error.strerror}")
        else:
            self.state.set_record(task.lang, output_name, replace(record, source=self.state.format_path(task.source)))

    def _translate_file(self, task: FileTask, record: FileRecord | None, on_progress: ProgressCallback) -> FileRecord:
        source, suffix = read_document(task.source), task.source.suffix.lower()
        stored = read_document(task.output) if task.output.exists() else None
        is_in_place = stored is not None and task.output.samefile(task.source)
        if is_in_place and suffix not in BILINGUAL_SUFFIXES:
            raise InputError(
                f"{task.source} would be replaced by its translation into {task.lang}; choose another output"
            )
        if stored is not None and not (self.update or self.overwrite or suffix == ".xcstrings"):
            if record and record.revision.startswith(compute_text_digest(source)):  # completed by an earlier run
                self.result.unchanged.append(task.output)
                return record
            raise _build_exists_error(task.output)
        existing = stored if suffix == ".xcstrings" or not (self.overwrite or is_in_place) else None
        if stored is None and task.initial_translation and not self.overwrite:
            existing, record = read_document(task.initial_translation), None
        translator = self.get_translator(task.lang, task.source_language)
        update = DocumentUpdater(translator, str(task.source), str(task.output), on_progress).update(
            source, existing, record
        )
        if update.data == stored:
            self.result.unchanged.append(task.output)
        elif stored is not None and read_document(task.output) != stored:
            raise InputError(f"{task.output} was modified during its translation and was not replaced; run again")
        else:
            task.output.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(task.output, update.data, overwrite=stored is not None)
            self.result.translated.append(task.output)
        self.result.notices += [Notice(task.output, location, message) for location, message in update.notices]
        self.result.segments += update.segments
        return update.record

    def _copy_file(self, task: FileTask, record: FileRecord | None) -> FileRecord:
        source_digest = _compute_file_digest(task.source)
        if task.output.exists() and filecmp.cmp(task.source, task.output, shallow=False):
            self.result.unchanged.append(task.output)
            return FileRecord(revision=Revision(source_digest, source_digest).serialize())
        if task.output.exists() and not self.overwrite:
            last_revision = Revision.parse(record.revision if record else None)
            if not self.update and not (last_revision and last_revision.source == source_digest):
                raise _build_exists_error(task.output)
            action, revision = choose_action(last_revision, source_digest, _compute_file_digest(task.output))
            if action is Action.REPORT_OUTDATED:
                self.result.notices.append(Notice(task.output, "", SOURCE_CHANGED))
            if action is not Action.TRANSLATE:
                self.result.unchanged.append(task.output)
                return FileRecord(revision=revision.serialize())
        task.output.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = task.output.with_name(f".anytell-{os.urandom(8).hex()}.tmp")
        try:
            shutil.copy2(task.source, temporary_path)
            temporary_path.replace(task.output)
        finally:
            temporary_path.unlink(missing_ok=True)
        self.result.copied.append(task.output)
        return FileRecord(revision=Revision(source_digest, source_digest).serialize())


def _compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def _build_exists_error(path: Path) -> InputError:
    return InputError(f"{path} exists; pass --update to keep its translations, or --overwrite to replace it")
