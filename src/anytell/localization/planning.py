"""Selection of the files to translate or copy, and of the output path of each."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from anytell.errors import InputError, UsageError
from anytell.inputs.documents import SUFFIXES, validate_document
from anytell.inputs.languages import format_language_tag, is_language, normalize_language
from anytell.localization import naming
from anytell.localization.naming import LANGUAGE_FIELD
from anytell.localization.state import STATE_FILE_NAME

logger = logging.getLogger(__name__)

BILINGUAL_SUFFIXES = (".po", ".xlf", ".xliff", ".ts", ".xcstrings")  # these hold both source texts and translations
_PROBE_LANGUAGE = "zu"
_SKIPPED_DIRECTORY = re.compile(r"\.(?!well-known).*|node_modules|__pycache__|__MACOSX")
_SKIPPED_FILE = re.compile(rf"{re.escape(STATE_FILE_NAME)}|\.DS_Store|\.env(\..*)?|\.git|\._.*|~\$.*|\.~lock\..*")
# Files of translatable formats that programs read, or that are legal texts.
_CONFIGURATION_FILE = re.compile(
    r"\..*|(licen[cs]e|copying|notice|requirements)([-_.].*)?\.(txt|md)|(robots|cmakelists|ads|security)\.txt"
    r"|(.*[-_.])?(config|lock|schema|compose|settings\.local)(\..*)?\.(json|ya?ml)|[jt]sconfig.*\.json"
    r"|(package|composer|manifest|angular|vercel|firebase|deno|google-services|contents)\.json"
    r"|(mkdocs|pubspec|l10n|crowdin|database|environment|hugo|_toc|toc|openapi|application(-.*)?)\.ya?ml"
    r"|(gradle(-wrapper)?|local|project|keystore|log4j2?|logging|application(-.*)?|config)\.properties",
    re.IGNORECASE,
)
_CONTENT_PATTERNS = {  # suffixes that other formats share, and what identifies the translatable format
    ".xml": re.compile(rb"<(string|string-array|plurals)\s"),
    ".ts": re.compile(rb"\A\W{0,9}<(\?xml|!DOCTYPE TS|TS)\b"),
}


@dataclass(frozen=True)
class FileTask:
    source: Path
    output: Path
    lang: str  # empty for a copy that all languages share
    is_copy: bool = False
    source_language: str | None = None  # if the path names it
    initial_translation: Path | None = None  # the source directory's own translation, which `output` starts from


@dataclass(frozen=True)
class Plan:
    tasks: list[FileTask]
    state_directory: Path


def plan_tasks(
    source: Path,
    output: str | None,
    languages: Sequence[str],
    *,
    source_language: str | None,
    exclude: Sequence[str],
    translates_tables: bool,
    on_error: Callable[[str], None],
) -> Plan:
    """Return the tasks for the file or directory `source`. By default, translations are written beside their source."""
    if source.is_dir():
        root, paths = source, list(_walk_directory(source, output, on_error))
        translatable = [path for path in paths if _is_translatable(root, path, exclude, translates_tables)]
    else:
        validate_document(str(source), source.stat().st_size)
        if output is not None and PurePath(output).suffix.lower() in SUFFIXES and not Path(output).is_dir():
            return _plan_named_outputs(source, output, languages)
        root, path = _split_at_language_directory(source)
        paths = translatable = [path]
        source_language = source_language or _find_unambiguous_language(path)
    output = str(root) if output is None else output
    is_in_place = Path(output).resolve() == root.resolve()
    is_shared = LANGUAGE_FIELD not in output
    adds_language = is_shared and (is_in_place or len(languages) > 1)

    def get_output_path(path: PurePath, language: str, *, adds_language: bool) -> PurePath:
        if localized_path := naming.localize_path(path, source_language or "en", language):
            return localized_path
        if adds_language:
            return naming.add_language_to_name(path, language)
        return path.with_suffix(".po") if path.suffix.lower() == ".pot" else path

    # `fr.json` beside `en.json` is a translation, not a source: both give the same path for any third language.
    origins = {get_output_path(path, _PROBE_LANGUAGE, adds_language=True): path for path in translatable}
    translations: dict[tuple[PurePath, str], PurePath] = {}  # by source path and language tag
    for path in translatable:
        for language in naming.find_path_languages(path):
            if normalize_language(language) == normalize_language(source_language or "en"):
                continue
            origin = origins.get(naming.localize_path(path, language, _PROBE_LANGUAGE) or path, path)
            if origin != path or (_is_in_platform_directory(path) and language == _find_unambiguous_language(path)):
                translations.setdefault((origin, format_language_tag(language)), path)
                translations.setdefault((path, ""), path)
    sources = [path for path in translatable if (path, "") not in translations]
    if not sources:
        raise InputError(f"{source} contains no file to translate; expected one of {', '.join(SUFFIXES)}")
    other_paths = [] if is_in_place else sorted(set(paths) - set(sources))
    tasks = []
    for language in languages:
        directory = Path(naming.expand_template(output, language))
        for path in sources:
            catalog_language = _find_catalog_language(path, source_language or "en")
            if catalog_language and normalize_language(catalog_language) != normalize_language(language):
                continue
            output_path = path if catalog_language else get_output_path(path, language, adds_language=adds_language)
            sibling = translations.get((path, language))
            if sibling and is_in_place:  # its name may spell the language differently
                output_path = sibling
            named_source = _find_unambiguous_language(path)
            is_source_named = normalize_language(named_source or "") == normalize_language(source_language or "en")
            initial_translation = root / sibling if sibling and not is_in_place else None
            tasks.append(
                FileTask(
                    root / path,
                    directory / output_path,
                    language,
                    source_language=named_source if is_source_named else None,
                    initial_translation=initial_translation,
                )
            )
        if not is_shared:
            tasks += [FileTask(root / path, directory / path, language, is_copy=True) for path in other_paths]
    if is_shared:
        tasks += [FileTask(root / path, Path(output, path), "", is_copy=True) for path in other_paths]
    return Plan(_remove_conflicts(tasks, on_error), _get_state_directory(output))


def _plan_named_outputs(source: Path, template: str, languages: Sequence[str]) -> Plan:
    if len(languages) > 1 and LANGUAGE_FIELD not in template and source.suffix.lower() != ".xcstrings":
        raise UsageError(
            f"output {template} is one file, but there are {len(languages)} target languages; "
            f"put {LANGUAGE_FIELD} in the path"
        )
    source_language = _find_unambiguous_language(source) if source.suffix.lower() not in BILINGUAL_SUFFIXES else None
    tasks = [
        FileTask(source, Path(naming.expand_template(template, language)), language, source_language=source_language)
        for language in languages
    ]
    return Plan(tasks, _get_state_directory(str(PurePath(template).parent)))


def _get_state_directory(template: str) -> Path:
    """Return the innermost directory that contains the outputs of all languages. Android rejects files in `values`."""
    parts = PurePath(template).parts
    is_language_specific = [
        LANGUAGE_FIELD in part or part.startswith("values-") or part.endswith(".lproj") for part in parts
    ]
    return Path(*parts[: [*is_language_specific, True].index(True)])


def _split_at_language_directory(file: Path) -> tuple[Path, PurePath]:
    """Split `file` before the directory that names its language, such as `values` or `en/LC_MESSAGES`, if any."""
    file = (
        file
        if len(file.parts) > 2
        else Path(os.path.relpath(file.absolute().parent.parent), *file.absolute().parts[-2:])
    )
    depth = 3 if file.parent.name == "LC_MESSAGES" or file.parent.parent.name == "_locales" else 2
    path = PurePath(*file.parts[-depth:])
    directory = path.with_name("file.xml")
    if naming.find_path_languages(directory) or naming.localize_path(directory, "en", "de"):
        return Path(*file.parts[:-depth]), path
    return Path(os.path.normpath(file.parent)), PurePath(file.name)


def _is_in_platform_directory(path: PurePath) -> bool:
    return naming.is_android_resource(path) or path.parent.suffix == ".lproj"


def _find_unambiguous_language(path: PurePath) -> str | None:
    """Return the language in `en.json`, `en.lproj/a.strings` or `values-en/a.xml`; `user_id.json` has none."""
    is_platform_directory = _is_in_platform_directory(path)
    languages = naming.find_path_languages(
        PurePath(path.parent.name, "file") if is_platform_directory else PurePath(path.name)
    )
    is_catalog = path.suffix.lower() in (".json", ".yml", ".yaml", ".arb", ".properties")
    return languages[0] if languages and (is_platform_directory or (is_catalog and languages[0] == path.stem)) else None


def _find_catalog_language(path: PurePath, source_language: str) -> str | None:
    """Return the target language in the path of a bilingual catalog that has no template, such as `de.po`."""
    languages = naming.find_path_languages(path) if path.suffix.lower() in BILINGUAL_SUFFIXES[:-1] else []
    return (
        languages[0] if languages and normalize_language(languages[0]) != normalize_language(source_language) else None
    )


def _walk_directory(root: Path, output: str | None, on_error: Callable[[str], None]) -> Iterator[PurePath]:
    """Yield the relative paths of the files in `root`, except those in the output directory of any language."""
    resolved_root = root.resolve()
    output_parts = str(Path(output or root).resolve()).split(LANGUAGE_FIELD)
    output_pattern = re.compile(r"([\w+-]+)".join(map(re.escape, output_parts)))

    def is_output_directory(directory: Path) -> bool:
        match = output_pattern.fullmatch(str(directory.resolve()))
        return bool(match and all(is_language(tag.partition("-r")[0]) for tag in match.groups()))

    def report_error(error: OSError) -> None:
        on_error(f"{error.filename}: {error.strerror}")

    for directory, directory_names, file_names in root.walk(on_error=report_error):
        directory_names[:] = sorted(
            name
            for name in directory_names
            if not _SKIPPED_DIRECTORY.fullmatch(name) and not is_output_directory(directory / name)
        )
        for path in (directory / name for name in sorted(file_names) if not _SKIPPED_FILE.fullmatch(name)):
            if path.is_file() and path.resolve().is_relative_to(resolved_root):
                yield path.relative_to(root)
            else:
                logger.warning("%s: skipped, because it is not a regular file or a link to one in %s", path, root)


def _is_translatable(root: Path, path: PurePath, exclude: Sequence[str], translates_tables: bool) -> bool:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES or _CONFIGURATION_FILE.fullmatch(path.name):
        return False
    if any(ancestor.match(pattern) for pattern in exclude for ancestor in (path, *path.parents[:-1])):
        return False
    if suffix == ".xml" and not naming.is_android_resource(path) and path.name != "strings.xml":
        return False
    if suffix in _CONTENT_PATTERNS:
        try:
            with (root / path).open("rb") as file:
                return bool(_CONTENT_PATTERNS[suffix].search(file.read(1 << 20).replace(b"\0", b"")))
        except OSError:
            return True  # the task reports the error
    return translates_tables or suffix not in (".csv", ".tsv")


def _remove_conflicts(tasks: list[FileTask], on_error: Callable[[str], None]) -> list[FileTask]:
    """Drop each task whose output is already that of a translation from another source."""
    sources: dict[Path, Path] = {}
    valid_tasks = []
    for task in sorted(tasks, key=lambda task: task.is_copy):
        if (other_source := sources.setdefault(task.output, task.source)) == task.source:
            valid_tasks.append(task)
        elif not task.is_copy:
            on_error(
                f"{task.source}: its output {task.output} is also the output of {other_source}; exclude one of them"
            )
    return valid_tasks
