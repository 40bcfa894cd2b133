"""The state file, which records what each output was translated from and what anytell wrote into it."""

import hashlib
import json
from enum import Enum, auto
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from anytell.errors import InputError
from anytell.inputs.files import read_text, write_atomic

STATE_FILE_NAME = ".anytell-state.json"
DIGEST_LENGTH = 12


def compute_text_digest(text: str | bytes) -> str:
    """Return a short digest of `text` that ignores the type of line endings, which Git may convert."""
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()[:DIGEST_LENGTH]


class Action(Enum):
    KEEP = auto()
    TRANSLATE = auto()
    REPORT_OUTDATED = auto()  # the source has changed, but a person wrote or edited the translation


class Revision(NamedTuple):
    """The digests recorded for an entry or a file. `-` matches no digest."""

    source: str
    translation: str = "-"  # as anytell wrote it
    outdated: str = "-"  # as it was when it was reported as outdated

    @classmethod
    def parse(cls, text: str | None) -> Revision | None:
        return cls(*text.split()[:3]) if text and text.strip() else None

    def serialize(self) -> str:
        return " ".join(self).removesuffix(" -").removesuffix(" -")


def choose_action(revision: Revision | None, source_digest: str, translation_digest: str) -> tuple[Action, Revision]:
    """Return what to do with an existing translation, and the revision to record if it is not replaced."""
    if revision is None:
        return Action.KEEP, Revision(source_digest)
    if revision.source == source_digest:
        return Action.KEEP, Revision(source_digest, revision.translation)
    if revision.translation == translation_digest:
        return Action.TRANSLATE, revision
    if revision.outdated not in ("-", translation_digest):  # revised since it was reported
        return Action.KEEP, Revision(source_digest)
    return Action.REPORT_OUTDATED, revision._replace(outdated=translation_digest)


class FileRecord(BaseModel):
    source: str = ""  # the path of the source file, relative to the state file
    revision: str = ""
    entries: dict[str, str] = {}  # of a string catalog: the revision of each entry, by key
    segments: dict[str, str] = {}  # of another document: each translation, by the digest of its source text
    lines: str = ""  # of a text document: the digest of each line that anytell generated


class _StateSchema(BaseModel):
    version: Literal[1]
    languages: dict[str, dict[str, FileRecord]]  # by language, then by output path relative to the state file


class State:
    """The records of the state file in `directory`, and the changes to them that are not saved yet."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / STATE_FILE_NAME
        self._records = self._read_records()
        self._changes: dict[tuple[str, str], FileRecord | None] = {}

    def format_path(self, path: Path) -> str:
        """Return `path` as it is stored: relative to the state file and with forward slashes."""
        directory, path = self.path.parent.resolve(), path.parent.resolve() / path.name
        return (path.relative_to(directory, walk_up=True) if path.anchor == directory.anchor else path).as_posix()

    def get_records(self, lang: str) -> dict[str, FileRecord]:
        return self._records.get(lang, {})

    def set_record(self, lang: str, output_name: str, record: FileRecord | None) -> None:
        """Set or, with None, delete the record of an output."""
        if record != self.get_records(lang).get(output_name):
            self._changes[lang, output_name] = record

    def save(self) -> None:
        """Apply the changes to the file. It is read again first, since a run for another language may have saved it."""
        if not self._changes:
            return
        records = self._read_records()
        for (lang, output_name), record in self._changes.items():
            if record:
                records.setdefault(lang, {})[output_name] = record
            else:
                records.get(lang, {}).pop(output_name, None)
        languages = {
            lang: {name: record.model_dump(exclude_defaults=True) for name, record in sorted(records[lang].items())}
            for lang in sorted(records)
        }
        text = json.dumps({"version": 1, "languages": languages}, indent=1, ensure_ascii=False) + "\n"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(self.path, text.encode(errors="backslashreplace"), overwrite=True)
        self._records, self._changes = records, {}

    def _read_records(self) -> dict[str, dict[str, FileRecord]]:
        if not self.path.exists():
            return {}
        try:
            return _StateSchema.model_validate(json.loads(read_text(self.path))).languages
        except ValidationError as error:
            reason = f"{'.'.join(map(str, error.errors()[0]['loc']))}: {error.errors()[0]['msg']}"
        except (json.JSONDecodeError, RecursionError) as error:
            reason = str(error)
        raise InputError(
            f"{self.path} is not a state file of version 1 ({reason}); resolve any merge conflict in it, "
            "or delete it to keep every existing translation"
        )
