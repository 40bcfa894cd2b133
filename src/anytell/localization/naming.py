"""The conventions by which each platform names the files and directories of a language."""

import re
from pathlib import PurePath

from anytell.inputs.documents.localization.xcstrings import format_apple_locale
from anytell.inputs.languages import format_gettext_locale, format_language_tag, is_language, normalize_language

LANGUAGE_FIELD = "{lang}"
_TAG = r"(?:[a-z]{2}|fil)(?:[-_][A-Z][a-z]{3})?(?:[-_](?:[A-Za-z]{2}|\d{3}))?"
_DIRECTORY_NAME = re.compile(rf"(?P<tag>{_TAG})")
_APPLE_DIRECTORY = re.compile(rf"(?:Base|(?P<tag>{_TAG}))\.lproj")
_ANDROID_DIRECTORY = re.compile(r"values(?:-(?P<tag>b\+[\w+]+|(?:[a-z]{2}|fil)(?:-r[A-Z]{2})?))?(?P<qualifiers>-.+)?")
_STEM_TAG = r"(?:[a-z]{2}|fil)(?:[-_][A-Z][a-z]{3})?(?:[-_](?:[A-Z]{2}|\d{3}|br|cn|tw|hk|us|gb|mx))?"
_STEM = re.compile(rf"(?:.*?[._-])??(?P<tag>{_STEM_TAG})")
_UNDERSCORE_SUFFIXES = (".properties", ".ts", ".arb")  # messages_de.properties, app_pt_BR.ts
_GETTEXT_SUFFIXES = (".po", ".pot")
_ANDROID_LANGUAGE_CODES = {"he": "iw", "id": "in", "yi": "ji"}  # the codes that every Android version resolves


def format_android_qualifier(language: str) -> str:
    """Return the locale qualifier of a resource directory: `de`, `pt-rBR`, `zh-rTW`."""
    tag = format_language_tag(language, with_region=normalize_language(language) == "zh-Hant")
    code, _, region = tag.partition("-")
    code = _ANDROID_LANGUAGE_CODES.get(code, code)
    if region and not (len(region) == 2 and region.isalpha()):
        return f"b+{code}+{region}"
    return f"{code}-r{region}" if region else code


def _format_locale(language: str, suffix: str) -> str:
    """Return `language` as it is spelled in the path of a file with `suffix`."""
    if suffix in (".properties", ".arb") and normalize_language(language) == "zh":
        return format_language_tag(language).replace("-", "_")
    return (
        format_gettext_locale(language)
        if suffix in _UNDERSCORE_SUFFIXES + _GETTEXT_SUFFIXES
        else format_language_tag(language)
    )


def expand_template(template: str, language: str) -> str:
    """Replace each `{lang}` in the output path `template` by `language`, spelled as its platform requires."""
    template = template.replace(f"values-{LANGUAGE_FIELD}", f"values-{format_android_qualifier(language)}")
    template = template.replace(f"{LANGUAGE_FIELD}.lproj", f"{format_apple_locale(language)}.lproj")
    return template.replace(LANGUAGE_FIELD, _format_locale(language, PurePath(template).suffix.lower()))


def find_path_languages(path: PurePath) -> list[str]:
    """Return the languages that the name of `path` and those of its directories may denote, innermost first."""
    matches = [_STEM.fullmatch(path.stem)]
    for name in reversed(path.parent.parts):
        matches += [pattern.fullmatch(name) for pattern in (_ANDROID_DIRECTORY, _APPLE_DIRECTORY, _DIRECTORY_NAME)]
    return [tag for match in matches if (tag := _get_tag(match))]


def _get_tag(match: re.Match[str] | None) -> str:
    """Return the language tag in the group `tag` of `match`, or "" if there is none."""
    tag = re.sub(r"-r(?=[A-Z]{2})|\+", "-", ((match and match["tag"]) or "").removeprefix("b+"))
    return tag if tag and is_language(tag) else ""


def is_android_resource(path: PurePath) -> bool:
    return path.suffix.lower() == ".xml" and bool(_ANDROID_DIRECTORY.fullmatch(path.parent.name))


def localize_path(path: PurePath, source: str, language: str) -> PurePath | None:
    """Return the path of the translation of `path` from `source`, or None if no convention determines it."""
    suffix, parts = path.suffix.lower(), list(path.parent.parts)
    name = path.with_suffix(".po").name if suffix == ".pot" else path.name
    locale = _format_locale(language, suffix)

    def denotes_source(match: re.Match[str] | None) -> bool:
        return bool(tag := _get_tag(match)) and normalize_language(tag) == normalize_language(source)

    if suffix == ".xcstrings":
        return path
    for index in reversed(range(len(parts))):
        android, apple = _ANDROID_DIRECTORY.fullmatch(parts[index]), _APPLE_DIRECTORY.fullmatch(parts[index])
        if android and is_android_resource(path) and (not android["tag"] or denotes_source(android)):
            parts[index] = f"values-{format_android_qualifier(language)}{android['qualifiers'] or ''}"
        elif apple and (not apple["tag"] or denotes_source(apple)):
            parts[index] = f"{format_apple_locale(language)}.lproj"
        elif denotes_source(_DIRECTORY_NAME.fullmatch(parts[index])):
            is_extension_locale = index and parts[index - 1] == "_locales"
            parts[index] = format_gettext_locale(language) if is_extension_locale else locale
        else:
            continue
        break
    if (stem := _STEM.fullmatch(path.stem)) and denotes_source(stem):
        name = name[: stem.start("tag")] + locale + name[stem.end("tag") :]
    elif tuple(parts) == path.parent.parts:
        if suffix not in _UNDERSCORE_SUFFIXES:
            return None
        name = f"{path.stem}_{locale}{path.suffix}"
    return PurePath(*parts, name)


def add_language_to_name(path: PurePath, language: str) -> PurePath:
    """Return the path of a translation beside its source: `a.de.md` for `a.md`, and `de.po` for `a.pot`."""
    locale = _format_locale(language, path.suffix.lower())
    return path.with_name(f"{locale}.po" if path.suffix.lower() == ".pot" else f"{path.stem}.{locale}{path.suffix}")
