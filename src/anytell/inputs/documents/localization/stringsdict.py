"""Translation of Apple .stringsdict files, which hold the plural forms of the keys of a .strings table."""

from anytell.errors import InputError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.localization.apple_strings import APPLE_SYNTAX
from anytell.inputs.documents.markup.xml_tree import Element, edit_xml, escape_xml
from anytell.inputs.documents.messages import translate_message
from anytell.inputs.documents.messages.plurals import select_category_sources
from anytell.inputs.languages import PLURAL_CATEGORIES

_TYPE_KEYS = ("NSStringFormatSpecTypeKey", "NSStringFormatValueTypeKey")


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    def translate_property_list(root: Element) -> None:
        if root.name != "plist":
            raise InputError(f"{context.file_name} has the root element <{root.name}>, expected <plist>")
        for dictionary in root.iter_elements("dict"):
            _translate_dictionary(dictionary, context)

    return edit_xml(data, context, translate_property_list)


def _translate_dictionary(dictionary: Element, context: DocumentContext) -> None:
    elements = list(dictionary.iter_elements())
    values = {key.text: value for key, value in zip(elements[::2], elements[1::2], strict=False)}
    if _TYPE_KEYS[0] in values and values.keys() - _TYPE_KEYS <= set(PLURAL_CATEGORIES) and "other" in values:
        _translate_plural_rule(dictionary, values, context)
        return
    for key, value in values.items():
        if value.name == "dict":
            _translate_dictionary(value, context.at(key))
        elif value.name == "string" and key not in _TYPE_KEYS:
            value.set_text(translate_message(value.text, context.at(key), APPLE_SYNTAX) or value.text)


def _translate_plural_rule(dictionary: Element, values: dict[str, Element], context: DocumentContext) -> None:
    sources = {key: value.text for key, value in values.items() if key not in _TYPE_KEYS}
    texts = {
        category: translate_message(form.text, context.at(category), APPLE_SYNTAX, sample_count=form.sample_count)
        or form.text
        for category, form in select_category_sources(sources, context.target_language, has_explicit_zero=True).items()
    }
    if texts.keys() == sources.keys():
        for category, text in texts.items():
            values[category].set_text(text)
        return
    indent, closing_indent = (
        node.raw if node.raw.isspace() else "" for node in (dictionary.children[0], dictionary.children[-1])
    )
    texts = {key: values[key].text for key in _TYPE_KEYS if key in values} | texts
    pairs = (f"{indent}<key>{key}</key>{indent}<string>{escape_xml(text)}</string>" for key, text in texts.items())
    dictionary.set_content("".join(pairs) + closing_indent)
