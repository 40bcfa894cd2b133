"""The outline of each string catalog format: the key and the span of every entry."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import PurePath

from anytell.inputs.documents.context import DocumentContext, Location
from anytell.inputs.documents.localization import apple_strings, po, properties, qt, xcstrings, yaml_strings
from anytell.inputs.documents.localization.json_strings import parse_json
from anytell.inputs.documents.localization.yaml_tree import YamlNode, parse_yaml
from anytell.inputs.documents.markup.xml_tree import Element, parse_xml
from anytell.localization.catalog_merge import Member, Outline

_JSON_SPACE = re.compile(r"[ \t\r\n,:]*")
_LINE_REMAINDER = re.compile(r"[ \t]*(?:(?:#|//)[^\r\n]*|/\*[^\r\n]*?\*/[ \t]*)?(?=[\r\n]|\Z)")
_FILE_HEADER = re.compile(r".*\S[ \t]*(?=\r?\n[ \t]*\r?\n)", re.DOTALL)


def is_catalog(file_name: str) -> bool:
    return PurePath(file_name).suffix.lower() in _PARSERS


def parse_outline(text: str, context: DocumentContext, suffix: str) -> Outline | None:
    """Return the outline of `text`, a catalog with the lowercase `suffix`, or None if its entries have no keys."""
    return _PARSERS[suffix](text, context)


def _build_container(key: str, start: int, end: int, body_start: int, children: Iterable[Member]) -> Member:
    """Return a container. A key that occurs again gets a suffix such as `#2`."""
    container = Member(key, start, end, children=list(children), body_start=body_start)
    key_counts: Counter[str] = Counter()
    for child in container.children or ():
        key_counts[child.key] += 1
        child.key += f"#{key_counts[child.key]}" if key_counts[child.key] > 1 else ""
    return container


def _build_flat_outline(text: str, entries: list[Member]) -> Outline:
    """Return the outline of a file that is a list of entries. Comments followed by a blank line are its header."""
    header = _FILE_HEADER.match(text, 0, entries[0].start) if entries else None
    return Outline(text, _build_container("", 0, len(text), header.end() if header else 0, entries), is_line_based=True)


def _extend_over_comment(text: str, end: int) -> int:
    """Return the end of the line if only a comment follows the offset `end`, and `end` otherwise."""
    match = _LINE_REMAINDER.match(text, end)
    return match.end() if match else end


def _parse_properties(text: str, context: DocumentContext) -> Outline:
    entries = [
        Member(key, start, start + len(text[start:end].rstrip("\r\n")), value, (key,))
        for key, value, start, end in properties.iter_properties(text, context)
    ]
    return _build_flat_outline(text, entries)


def _parse_apple_strings(text: str, context: DocumentContext) -> Outline:
    entries = [
        Member(key, match.start(), _extend_over_comment(text, match.end()), value, (key,))
        for key, value, match in apple_strings.iter_entries(text, context)
    ]
    return _build_flat_outline(text, entries)


def _parse_po(text: str, context: DocumentContext) -> Outline:
    members = []
    for entry in po.parse_entries(text, context):
        key = f"{entry.msgctxt}\x04{entry.msgid}" if entry.msgctxt else entry.msgid
        comments = entry.match["comments"]
        obsolete_entries = re.match(r"(?s:.*)^#~.*", comments, re.MULTILINE)  # these do not belong to this entry
        start = entry.match.end("comments") - len(
            comments[obsolete_entries.end() if obsolete_entries else 0 :].lstrip()
        )
        if entry.is_header:
            value = "".join(re.findall(r"Plural-Forms:.*", entry.msgstr))
        else:
            value = f"{entry.msgid_plural} {'fuzzy' in entry.flags} {entry.msgstr}"
        members.append(Member(key, start, entry.match.end(), value, (key,), is_untranslated=not entry.msgstr))
    return _build_flat_outline(text, members)


def _parse_json(text: str, context: DocumentContext) -> Outline | None:
    catalog, decoder = parse_json(text, context), json.JSONDecoder()
    if not isinstance(catalog, dict):
        return None
    is_xcstrings = context.file_name.lower().endswith(".xcstrings")

    def skip_space(position: int) -> int:
        return match.end() if (match := _JSON_SPACE.match(text, position)) else position

    def parse_member(path: Location, start: int, value_start: int) -> Member:
        key, is_localization = "".join(path[-1:]), is_xcstrings and len(path) == 4 and path[2] == "localizations"
        if text[value_start] == "{" and not is_localization:
            children, position = [], skip_space(value_start + 1)
            while text[position] != "}":
                child_key, key_end = decoder.raw_decode(text, position)
                children.append(parse_member((*path, child_key), position, skip_space(key_end)))
                position = skip_space(children[-1].end)
            return _build_container(key, start, position + 1, value_start + 1, children)
        value, end = decoder.raw_decode(text, value_start)
        member = Member(key, start, end, value if isinstance(value, str) else json.dumps(value, sort_keys=True), path)
        if is_xcstrings:
            member.location, member.is_untranslated = path[1:2], not xcstrings.has_text(value)
            member.is_tracked = is_localization and key == xcstrings.format_apple_locale(context.target_language)
            if is_localization and not member.is_tracked and key != catalog.get("sourceLanguage"):
                member.value = ""  # the translation into another language never follows the source
        return member

    return Outline(text, parse_member((), skip_space(0), skip_space(0)), separator=",", reindents=True)


def _parse_yaml(text: str, context: DocumentContext) -> Outline | None:
    documents = parse_yaml(text, context)
    if not documents:
        return _build_flat_outline(text, [])
    if len(documents) > 1 or not documents[0].is_mapping or documents[0].is_flow:
        return None

    def list_members(mapping: YamlNode, path: Location, *, has_locale_key: bool = False) -> Iterable[Member]:
        for key, node in mapping.pairs:
            name, location = ("", path) if has_locale_key else (key.value, (*path, key.value))
            if node.is_mapping and not node.is_flow:
                children = list(list_members(node, location))
                body_start = key.end + len(re.split(r"[\r\n]", text[key.end : children[0].start], maxsplit=1)[0])
                yield _build_container(name, key.start, children[-1].end, body_start, children)
            else:
                is_scalar = not node.children and not node.event.anchor
                value = node.value if is_scalar else " ".join(text[node.start : node.end].split())
                yield Member(name, key.start, _extend_over_comment(text, node.end), value, location)

    root = documents[0]
    members = list(list_members(root, (), has_locale_key=yaml_strings.has_locale_root(root, context.file_name)))
    container = _build_container("", 0, len(text), len(text[: members[0].start].rstrip()), members)
    return Outline(text, container, reindents=True, is_line_based=True)


# Returns the member of an element without its span; `children` is [] for a container.
type _ElementReader = Callable[[Element, Element], Member]


def _parse_xml_outline(text: str, context: DocumentContext, read_element: _ElementReader) -> Outline:
    def list_members(parent: Element, position: int) -> Iterable[Member]:
        for child in parent.children:
            end = position + len(child.raw)
            if isinstance(child, Element):
                member = read_element(child, parent) if parent.name else Member("", 0, 0, children=[])
                if member.children is None:
                    member.start, member.end = position, end
                    yield member
                else:
                    body_start = position + len(child.start_tag)
                    yield _build_container(member.key, position, end, body_start, list_members(child, body_start))
            position = end

    return Outline(text, next(iter(list_members(parse_xml(text, context), 0))))


def _read_android_element(element: Element, _: Element) -> Member:
    name = element.attributes.get("name", "")
    key = name if element.name == "string" else f"{element.name}:{name}"
    key += f":{element.attributes['product']}" if "product" in element.attributes else ""
    return Member(key, 0, 0, " ".join("".join(child.raw for child in element.children).split()), (name,))


def _read_qt_element(element: Element, parent: Element) -> Member:
    if element.name == "context":
        return Member("".join(name.text for name in element.iter_elements("name")), 0, 0, children=[])
    if element.name != "message":
        return Member(f"<{element.name}>", 0, 0, is_tracked=False)
    key, forms = qt.get_message_key(element), qt.get_translated_forms(element)
    states = [translation.attributes.get("type", "") for translation in element.iter_elements("translation")]
    location = next((name.text for name in parent.iter_elements("name")), ""), key
    return Member(key, 0, 0, repr([*states, *forms]), location, is_untranslated=not forms)


def _read_xliff_element(element: Element, _: Element) -> Member:
    key = element.attributes.get("id") or element.attributes.get("original") or f"<{element.local_name}>"
    if element.local_name in ("file", "body", "group"):
        return Member(key, 0, 0, children=[])
    if element.local_name not in ("trans-unit", "unit"):
        return Member(key, 0, 0, is_tracked=False)
    texts = [child for child in element.iter_descendants() if child.local_name in ("source", "target")]
    states = [child.attributes.get("state", "") for child in element.iter_descendants() if "state" in child.attributes]
    value = repr([element.attributes.get("approved"), *states, *(child.raw for child in texts)])
    targets = [child for child in texts if child.local_name == "target" and child.text.strip()]
    is_source_copy = len({child.text for child in texts}) == 1 and {"new", "needs-translation", "initial"} & {*states}
    return Member(key, 0, 0, value, (key,), is_untranslated=not targets or bool(is_source_copy))


_PARSERS: dict[str, Callable[[str, DocumentContext], Outline | None]] = {
    **dict.fromkeys((".json", ".arb", ".xcstrings"), _parse_json),
    **dict.fromkeys((".yml", ".yaml"), _parse_yaml),
    **dict.fromkeys((".po", ".pot"), _parse_po),
    **dict.fromkeys((".xlf", ".xliff"), lambda text, context: _parse_xml_outline(text, context, _read_xliff_element)),
    ".xml": lambda text, context: _parse_xml_outline(text, context, _read_android_element),
    ".ts": lambda text, context: _parse_xml_outline(text, context, _read_qt_element),
    ".strings": _parse_apple_strings,
    ".properties": _parse_properties,
}
