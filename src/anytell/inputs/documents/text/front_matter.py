"""Translation of the YAML or TOML front matter of a Markdown page."""

import json
import re
import tomllib
from collections.abc import Iterator

from anytell.errors import InputError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.edits import Edit, apply_edits
from anytell.inputs.languages import is_language, normalize_language

_LANGUAGE_FIELD = re.compile(r"""^(?:lang|language|locale)[ \t]*[:=][ \t]*["']?([\w-]+)""", re.MULTILINE)
# The fields that Jekyll, Hugo, MkDocs, Docusaurus and Pandoc display.
_TEXT_KEY = re.compile(
    r"title|subtitle|description|summary|excerpt|abstract|tagline|link_?title|sidebar_label|pagination_label",
    re.IGNORECASE,
)
_TOML_FIELD = re.compile(
    r'''^(?P<key>\w+)[ \t]*=[ \t]*(?P<value>"""(?s:.*?)"""|\'{3}(?s:.*?)\'{3}|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')|^\[''',
    re.MULTILINE,
)


def find_language_field(block: str) -> re.Match[str] | None:
    """Return the field that names the natural language of the page, with its value in group 1."""
    return next((match for match in _LANGUAGE_FIELD.finditer(block) if is_language(match[1])), None)


def translate_front_matter(block: str, context: DocumentContext) -> str:
    """Translate the displayed fields of `block`, which includes its delimiter lines, and update its language."""
    edits = list(_translate_toml(block, context) if block.startswith("+") else _translate_yaml(block, context))
    if match := find_language_field(block):
        language = normalize_language(match[1])
        is_source_language = not context.source_language or language == normalize_language(context.source_language)
        if is_source_language and language != normalize_language(context.target_language):
            edits.append((*match.span(1), context.target_language))
    return apply_edits(block, edits)


def _translate_toml(block: str, context: DocumentContext) -> Iterator[Edit]:
    for match in _TOML_FIELD.finditer(block):
        if not match["key"]:  # the fields of a table follow
            return
        try:
            value = tomllib.loads(match[0])[match["key"]]
        except tomllib.TOMLDecodeError:
            continue
        if _TEXT_KEY.fullmatch(match["key"]) and (translation := context.translate_text(value)) != value:
            yield *match.span("value"), json.dumps(translation, ensure_ascii=False)


def _translate_yaml(block: str, context: DocumentContext) -> Iterator[Edit]:
    from anytell.inputs.documents.localization.yaml_tree import parse_yaml, replace_scalar  # PyYAML is slow to import

    text = block.rstrip()[:-3]  # without the closing delimiter
    try:
        roots = parse_yaml(text, context)
    except InputError:  # a page may also start with a thematic break
        return
    for key, value in (pair for root in roots for pair in root.pairs):
        is_text = _TEXT_KEY.fullmatch(key.value) and value.value.lower() not in ("true", "false", "null")
        if is_text and (translation := context.translate_text(value.value)) != value.value:
            yield replace_scalar(text, value, translation, in_flow=False)
