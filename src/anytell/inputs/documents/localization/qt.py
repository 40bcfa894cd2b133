"""Translation of Qt Linguist .ts files. Empty messages are translated and remain marked as unfinished."""

import re
from collections.abc import Iterator

from anytell.errors import InputError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.localization.catalogs import needs_language_update
from anytell.inputs.documents.markup.xml_tree import Element, edit_xml, escape_xml
from anytell.inputs.documents.messages import MessageSyntax, translate_message
from anytell.inputs.documents.messages.plurals import PluralForm, group_counts, select_source
from anytell.inputs.languages import (
    PLURAL_CATEGORIES,
    format_gettext_locale,
    normalize_language,
    select_plural_category,
)

# Qt Linguist has its own plural rules (numerus.cpp), which differ from CLDR's. Other languages have two forms.
_LANGUAGES_BY_FORM_COUNT = {
    1: "bo dz fa gn hu id ja jv ko ms my om su th tr tt vi yo za zh zh-Hant",
    3: "be bs cs dv ga gv hr iu lt lv mi mk pl ro ru sa se sk sr uk",
    4: "gd mt sl",
    5: "cy",
    6: "ar",
}
_SYNTAX = MessageSyntax(accelerator_markers="&")
_OPTIONAL_PLURAL_SUFFIX = re.compile(r"(?<=[a-z]{2})\((e?s)\)")  # "%n file(s)"


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    if not re.search(rb"<\0?T\0?S\0?[\s>]", data[:4096]):
        raise InputError(f"{context.file_name} is not a Qt Linguist file: expected XML with the root element <TS>")
    return edit_xml(data, context, lambda root: _translate_catalog(root, context))


def get_form_count(language: str) -> int:
    """Return the number of <numerusform> elements that Qt expects for `language`."""
    code = normalize_language(language)
    return next((count for count, codes in _LANGUAGES_BY_FORM_COUNT.items() if code in codes.split()), 2)


def get_message_key(message: Element) -> str:
    """Return what identifies `message` in its <context>: its id, or its source text and disambiguation comment."""
    return message.attributes.get("id") or "\x04".join(
        element.text for element in message.iter_elements("source", "comment")
    )


def get_translated_forms(message: Element) -> list[str]:
    """Return the non-empty forms of the translation of `message`."""
    translations = list(message.iter_elements("translation"))
    forms = [form for translation in translations for form in translation.iter_elements("numerusform")] or translations
    return [form.text for form in forms if form.text.strip()]


def _iter_messages(root: Element) -> Iterator[tuple[str, Element]]:
    """Yield the context name and the element of each message that is still in use."""
    for group in root.iter_elements("context"):
        name = "".join(element.text for element in group.iter_elements("name"))
        for message in group.iter_elements("message"):
            states = {translation.attributes.get("type") for translation in message.iter_elements("translation")}
            if states.isdisjoint(("vanished", "obsolete")):
                yield name, message


def _translate_catalog(root: Element, context: DocumentContext) -> None:
    messages = list(_iter_messages(root))
    declared_language = root.attributes.get("language", "")
    source_language = normalize_language(root.attributes.get("sourcelanguage") or context.source_language or "en")
    # The file of the source language holds source texts as translations: plural forms, and the texts of ids.
    is_template = (
        normalize_language(declared_language) == source_language != normalize_language(context.target_language)
    )
    has_translations = not is_template and any(get_translated_forms(message) for _, message in messages)
    if needs_language_update(declared_language, context, has_translations=has_translations):
        root.set_attributes({"language": format_gettext_locale(context.target_language)})
    for name, message in messages:
        if is_template or not get_translated_forms(message):
            _translate_message_element(message, context.at(name, get_message_key(message)))


def _translate_message_element(message: Element, context: DocumentContext) -> None:
    source = next(message.iter_elements("source"), None)
    source_forms = get_translated_forms(message) or [source.text if source else ""]
    if not source_forms[0].strip() or any(element.name == "byte" for element in message.iter_descendants()):
        return
    if message.attributes.get("numerus") == "yes":
        indent = "".join(re.findall(r"\r?\n[ \t]*(?=<translation)", message.raw)[:1])
        texts = [
            translate_message(form.text, context, _SYNTAX, sample_count=form.sample_count)
            for form in _select_plural_sources(source_forms, context.target_language)
        ]
        forms = ["" if None in texts else escape_xml(text or "") for text in texts]
        content = "".join(f"{indent and indent + '    '}<numerusform>{form}</numerusform>" for form in forms) + indent
    else:
        content = escape_xml(translate_message(source_forms[0], context, _SYNTAX) or "")
    if not (translation := next(message.iter_elements("translation"), None)):
        translation = Element("translation", {}, "<translation/>")
        message.children.append(translation)
    translation.set_attributes({"type": "unfinished"})
    translation.set_content(content)


def _select_plural_sources(source_forms: list[str], language: str) -> list[PluralForm]:
    """Return the source of each <numerusform> of `language`."""
    singular = _OPTIONAL_PLURAL_SUFFIX.sub("", source_forms[0])
    plural = _OPTIONAL_PLURAL_SUFFIX.sub(r"\1", source_forms[-1])
    form_count = get_form_count(language)
    counts = group_counts(lambda count: select_plural_category(language, count))
    count_groups = [counts[category] for category in PLURAL_CATEGORIES if category in counts]
    if normalize_language(language) == "lv":  # Qt puts the form for 0 last
        count_groups.append(count_groups.pop(0))
    if len(count_groups) != form_count:
        count_groups = [[1, 2]] if form_count == 1 else [[1], *[[]] * (form_count - 1)]
    return [select_source(singular, plural, group, form_count) for group in count_groups]
