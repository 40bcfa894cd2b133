"""The language, direction and style properties of WordprocessingML."""

import re
from copy import replace

from anytell.inputs.documents.markup.xml_tree import Element, TextNode
from anytell.inputs.languages import format_language_tag, get_script, get_text_direction

# The built-in styles of Word, and those that Pandoc and LibreOffice write.
_CODE_STYLE_NAME = re.compile(
    r"(?i:(?:.*[ _-])?(?:source ?|inline ?)?code(?: ?(?:block|char|listing|inline|snippet|sample|text|\d))*|verbatim.*"
    r"|html ?(?:code|keyboard|preformatted|sample|typewriter|variable).*|preformatted ?text|source ?text"
    r"|macro(?: ?text)?)|[A-Z]\w+Tok"
)
_EAST_ASIAN_SCRIPTS = ("Hans", "Hant", "Jpan", "Kore")
# The schema fixes the order of properties. These follow <bidi> in <pPr>, and <rtl> and <lang> in <rPr>.
_SUCCESSORS = {
    "bidi": (
        "adjustRightInd", "snapToGrid", "spacing", "ind", "contextualSpacing", "mirrorIndents", "suppressOverlap", "jc",
        "textDirection", "textAlignment", "textboxTightWrap", "outlineLvl", "divId", "cnfStyle", "rPr", "sectPr",
        "pPrChange",
    ),
    "rtl": ("cs", "em", "lang", "eastAsianLayout", "specVanish", "oMath", "rPrChange"),
    "lang": ("eastAsianLayout", "specVanish", "oMath", "rPrChange"),
}  # fmt: skip


def get_child(element: Element | None, local_name: str) -> Element | None:
    return element and next(element.iter_elements(local_name), None)


def get_attribute(element: Element | None, local_name: str) -> str:
    """Return the attribute of `element` that has the element's namespace prefix, or "" if either is missing."""
    return element.attributes.get(element.name.removesuffix(element.local_name) + local_name, "") if element else ""


def get_style_id(properties: Element | None) -> str:
    return get_attribute(get_child(properties, "pStyle") or get_child(properties, "rStyle"), "val")


def find_code_styles(styles_root: Element | None) -> set[str]:
    """Return the ids of the styles for source code, including those based on such a style."""
    pending_ids = ["Code", "SourceCode", "VerbatimChar", "HTMLCode", "HTMLPreformatted"]
    derived_ids: dict[str, list[str]] = {}
    for style in styles_root.iter_elements("style") if styles_root else ():
        style_id = get_attribute(style, "styleId")
        derived_ids.setdefault(get_attribute(get_child(style, "basedOn"), "val"), []).append(style_id)
        if any(
            _CODE_STYLE_NAME.fullmatch(name[:100])
            for name in (style_id, get_attribute(get_child(style, "name"), "val"))
        ):
            pending_ids.append(style_id)
    code_styles = set()
    while pending_ids:
        if style_id := pending_ids.pop():
            code_styles.add(style_id)
            pending_ids += derived_ids.pop(style_id, [])
    return code_styles


class LanguageProperties:
    """Sets the proofing language and the writing direction of translated text."""

    def __init__(self, language: str) -> None:
        self.is_right_to_left = get_text_direction(language) == "rtl"
        # Word has one language attribute for each of three classes of scripts.
        script_attribute = "eastAsia" if get_script(language) in _EAST_ASIAN_SCRIPTS else "val"
        attribute_names = dict.fromkeys(["val", "bidi" if self.is_right_to_left else script_attribute])
        self.language_attributes = dict.fromkeys(attribute_names, format_language_tag(language, with_region=True))

    def serialize_run(self, properties: Element | None, prefix: str) -> str:
        """Return the <rPr> for a translated run. Without a <lang>, the run inherits that of the styles."""
        properties = _copy_properties(properties, f"{prefix}rPr")
        if get_child(properties, "lang"):
            self._set_language(properties, prefix)
        if self.is_right_to_left:  # right-to-left runs read their weight, slant and size from separate properties
            for child in [*properties.iter_elements("b", "i", "sz")]:
                if not get_child(properties, f"{child.local_name}Cs"):
                    raw = child.raw.replace(child.name, f"{child.name}Cs")
                    properties.children.insert(properties.children.index(child) + 1, TextNode(raw))
        _set_property(properties, "rtl", f"<{prefix}rtl/>" if self.is_right_to_left else "")
        return properties.raw if properties.children or properties.attributes else ""

    def serialize_paragraph(self, properties: Element | None, prefix: str) -> str:
        """Return the <pPr> for a translated paragraph."""
        if not self.is_right_to_left and not get_child(properties, "bidi"):
            return properties.raw if properties else ""
        properties = _copy_properties(properties, f"{prefix}pPr")
        _set_property(properties, "bidi", f"<{prefix}bidi/>" if self.is_right_to_left else "")
        return properties.raw

    def update_styles(self, root: Element) -> None:
        """Set the default language and that of each style, and remove an inherited right-to-left direction."""
        prefix = root.name.removesuffix(root.local_name)
        default_properties = get_child(get_child(get_child(root, "docDefaults"), "rPrDefault"), "rPr")
        for element in [*root.iter_descendants()]:
            if element.local_name == "rPr" and (element is default_properties or get_child(element, "lang")):
                self._set_language(element, prefix)
            if element.local_name in ("pPr", "rPr") and not self.is_right_to_left:
                _set_property(element, "bidi" if element.local_name == "pPr" else "rtl", "")

    def _set_language(self, properties: Element, prefix: str) -> None:
        language = replace(get_child(properties, "lang") or Element(f"{prefix}lang", {}, f"<{prefix}lang/>"))
        language.set_attributes({prefix + name: value for name, value in self.language_attributes.items()})
        _set_property(properties, "lang", language.raw)


def _copy_properties(properties: Element | None, name: str) -> Element:
    if properties and properties.end_tag:
        return replace(properties, children=[*properties.children])
    return Element(name, {}, f"<{name}>", [], f"</{name}>")


def _set_property(properties: Element, local_name: str, raw: str) -> None:
    """Replace the child `local_name` with `raw`, at the position that the schema requires."""
    children = [child for child in properties.children if isinstance(child, TextNode) or child.local_name != local_name]
    if raw:
        if not properties.end_tag:
            properties.set_content("")
        successor = next(properties.iter_elements(*_SUCCESSORS[local_name]), None)
        name = properties.name.removesuffix(properties.local_name) + local_name
        children.insert(children.index(successor) if successor else len(children), Element(name, {}, raw))
    properties.children = children
