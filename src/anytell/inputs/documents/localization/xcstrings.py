"""Translation of Xcode string catalogs, which store all languages in one JSON file."""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from anytell.errors import InputError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.localization.apple_strings import APPLE_SYNTAX
from anytell.inputs.documents.localization.json_strings import parse_json
from anytell.inputs.documents.messages import translate_message
from anytell.inputs.documents.messages.plurals import select_category_sources
from anytell.inputs.documents.messages.reserved_values import is_identifier
from anytell.inputs.languages import format_language_tag, normalize_language

type JsonObject = dict[str, Any]


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    """Add the target language to each string that lacks it."""
    return _edit_catalog(data, context, _translate_strings)


def remove_target_language(data: bytes, context: DocumentContext) -> bytes:
    """Return the catalog without its translations into the target language."""

    def remove_localizations(catalog: JsonObject, _: DocumentContext) -> bool:
        if (locale := format_apple_locale(context.target_language)) == catalog["sourceLanguage"]:
            return False
        removed = [entry.get("localizations", {}).pop(locale, None) for entry in catalog["strings"].values()]
        return any(removed)

    return _edit_catalog(data, context, remove_localizations)


def _edit_catalog(data: bytes, context: DocumentContext, edit: Callable[[JsonObject, DocumentContext], bool]) -> bytes:
    """Parse `data` and call `edit`, which returns whether it changed the catalog."""

    def edit_text(text: str) -> str:
        catalog = parse_json(text, context)
        try:
            has_changed = edit(catalog, context)
        except (KeyError, TypeError, AttributeError, IndexError) as error:
            raise InputError(
                f"{context.file_name} is not a string catalog: expected sourceLanguage and strings "
                f"as Xcode writes them ({error!r})"
            ) from None
        return _serialize_catalog(catalog, text) if has_changed else text

    return context.transform_text(data, edit_text)


def format_apple_locale(language: str) -> str:
    """Return the locale identifier that Xcode uses: `de`, `pt-BR`, `zh-Hans`, `zh-Hant`."""
    code = normalize_language(language)
    return {"zh": "zh-Hans", "zh-Hant": "zh-Hant"}.get(code) or format_language_tag(language)


def _translate_strings(catalog: JsonObject, context: DocumentContext) -> bool:
    source_locale, target_locale = catalog["sourceLanguage"], format_apple_locale(context.target_language)
    has_changed = False
    for key, entry in catalog["strings"].items():
        localizations = entry.get("localizations", {})
        if target_locale == source_locale or has_text(localizations.get(target_locale)):
            continue
        if not key or entry.get("shouldTranslate") is False or entry.get("extractionState") == "stale":
            continue
        source = localizations.get(source_locale) or {"stringUnit": {"value": key}}
        if not (translation := context.at(key).translate_entry(partial(_translate_localization, source))):
            continue
        localizations = localizations | {target_locale: translation}
        if "localizations" in entry:
            entry["localizations"] = dict(sorted(localizations.items()))
        else:
            catalog["strings"][key] = dict(sorted((entry | {"localizations": localizations}).items()))
        has_changed = True
    return has_changed


def has_text(node: object) -> bool:
    """Return whether a localization has a non-empty string in any of its variations."""
    if not isinstance(node, dict):
        return False
    return bool(node.get("value") or node.get("values")) or any(map(has_text, node.values()))


def _translate_localization(node: JsonObject, context: DocumentContext, sample_count: int | None = None) -> JsonObject:
    """Translate a localization, a variation or a substitution; each may contain the others."""

    def translate_value(value: str) -> str:
        if is_identifier(value):
            return value
        return translate_message(value, context, APPLE_SYNTAX, sample_count=sample_count) or value

    output = dict(node)
    if "stringUnit" in node:
        output["stringUnit"] = {"state": "needs_review", "value": translate_value(node["stringUnit"]["value"])}
    if "stringSet" in node:
        output["stringSet"] = {"state": "needs_review", "values": [*map(translate_value, node["stringSet"]["values"])]}
    if "substitutions" in node:
        output["substitutions"] = {
            name: _translate_localization(substitution, context) for name, substitution in node["substitutions"].items()
        }
    if "variations" in node:
        output["variations"] = {
            kind: _translate_variations(kind, variations, context) for kind, variations in node["variations"].items()
        }
    return output


def _translate_variations(kind: str, variations: JsonObject, context: DocumentContext) -> JsonObject:
    if kind != "plural":
        return {name: _translate_localization(node, context) for name, node in variations.items()}
    sources = {name: node.get("stringUnit", {}).get("value", name) for name, node in variations.items()}
    nodes_by_text = dict(zip(sources.values(), variations.values(), strict=True))
    forms = select_category_sources(sources, context.target_language, has_explicit_zero=True)
    return {
        category: _translate_localization(nodes_by_text[form.text], context, form.sample_count)
        for category, form in sorted(forms.items())
    }


def _serialize_catalog(catalog: JsonObject, source_text: str) -> str:
    """Serialize `catalog` with Xcode's layout, so that a diff shows only the added translations."""
    separator = " : " if '" : ' in source_text else ": "
    text = json.dumps(catalog, indent=2, separators=(",", separator), ensure_ascii=False)
    text = re.sub(r"[\ud800-\udfff]", lambda match: json.dumps(match[0])[1:-1], text)
    if separator == " : ":
        text = re.sub(r"^( *)(.* : \{)(?=\},?$)", r"\1\2\n\n\1", text, flags=re.MULTILINE)
    text += "\n" if source_text.endswith("\n") else ""
    return text.replace("\n", "\r\n") if "\r\n" in source_text else text
