"""Translation of HTML and XHTML pages and fragments."""

import html
import re
from collections.abc import Iterator
from itertools import zip_longest

import webencodings

from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.html_elements import (
    CODE_ELEMENTS,
    INLINE_ELEMENTS,
    NON_TEXT_ELEMENTS,
    ContentMode,
    OpenElements,
)
from anytell.inputs.documents.markup.html_tokenizer import (
    OVERLONG_REFERENCE,
    HtmlToken,
    set_tag_attributes,
    tokenize_html,
)
from anytell.inputs.documents.markup.inline import InlineTranslator
from anytell.inputs.documents.markup.templates import TEMPLATE_TAG, parse_template_tag
from anytell.inputs.documents.markup.tokens import SOFT_BREAK, MarkupToken, TokenKind, serialize_tokens, tokenize_markup
from anytell.inputs.documents.markup.xml_tree import ENCODING_DECLARATION, check_element_count, count_elements
from anytell.inputs.languages import get_text_direction, is_language, normalize_language

MAX_ELEMENT_COUNT = 400_000
_VOID_ELEMENT_KINDS = {
    "br": TokenKind.HARD_BREAK,
    "wbr": TokenKind.ANNOTATION,
    **dict.fromkeys(("img", "input", "embed"), TokenKind.PLACEHOLDER),
    **dict.fromkeys(("area", "base", "col", "hr", "link", "meta", "param", "source", "track"), TokenKind.BOUNDARY),
}
_TRANSLATABLE_ATTRIBUTES = (
    "alt", "title", "placeholder", "label", "aria-label", "aria-description", "aria-placeholder",
    "aria-roledescription", "aria-valuetext",
)  # fmt: skip
_TRANSLATABLE_META_NAME = re.compile(r"description|keywords|(og|twitter):(title|description|image:alt)", re.IGNORECASE)
# Icon fonts render the text as a ligature, and Mastodon marks its mentions and hashtags.
_VERBATIM_CLASS = re.compile(
    r"(?<!\S)(?:notranslate|(?:material|google)-(?:icons|symbols)[\w-]*|hashtag|mention)(?!\S)"
)
_META_CHARSET = re.compile(rb"""<meta\s[^>]{0,200}?charset\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
_TEXT_MARKUP = re.compile(rf"(?P<soft_break>{SOFT_BREAK})|{TEMPLATE_TAG}|{OVERLONG_REFERENCE.pattern}")


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    check_element_count(count_elements(data), context, MAX_ELEMENT_COUNT)
    return context.transform_text(data, HtmlTranslator(context).translate_html, find_declared_encoding(data))


def find_declared_encoding(data: bytes) -> str | None:
    """Return the legacy encoding that a browser derives from the XML declaration or the <meta> tag, or None."""
    match = ENCODING_DECLARATION.match(data) or _META_CHARSET.search(data[:4096])
    encoding = match and webencodings.lookup(match[1].decode())
    if not encoding or encoding.name.startswith(("utf", "x-", "repl")):
        return None
    # Unlike a browser, an XML parser does not read ISO-8859-1 as Windows-1252.
    is_xml_latin_1 = match and match.re is ENCODING_DECLARATION and match[1].lower() == b"iso-8859-1"
    return "latin-1" if is_xml_latin_1 else encoding.codec_info.name


class HtmlTranslator:
    """Converts HTML to markup tokens, translating attributes and tracking which open elements are copied verbatim."""

    def __init__(self, context: DocumentContext, frame_depth: int = 0) -> None:
        context.check_depth(frame_depth)
        self.context = context
        self.frame_depth = frame_depth  # the number of enclosing `srcdoc` attributes
        self.page_language = ""  # the `lang` attribute of the source <html> element
        self.open_elements = OpenElements()

    @property
    def in_foreign_element(self) -> bool:
        return "svg" in self.open_elements or "math" in self.open_elements

    def translate_html(self, source: str) -> str:
        no_break_space = "&nbsp;" if "&nbsp;" in source else "&#160;"  # XML does not predefine `nbsp`

        def escape_html(text: str) -> str:
            return html.escape(text, quote=False).replace("\xa0", no_break_space)

        tokens = list(self.iter_tokens(source))
        return serialize_tokens(InlineTranslator(self.context, escape_html).translate_tokens(tokens))

    def iter_tokens(self, source: str) -> Iterator[MarkupToken]:
        tokens = tokenize_html(source)
        for token, next_token in zip_longest(tokens, tokens[1:]):
            if token.kind in ("start", "self_closing"):
                yield self._convert_start_tag(token, next_token)
            elif token.kind == "end":
                yield self._convert_end_tag(token)
            elif verbatim_token := self.convert_verbatim_text(token.raw):
                yield verbatim_token
            elif token.kind == "text":
                yield from tokenize_markup(token.raw, _TEXT_MARKUP, _parse_text_markup, html.unescape)
            else:
                yield MarkupToken(TokenKind.ANNOTATION, token.raw)

    def convert_verbatim_text(self, raw: str) -> MarkupToken | None:
        """Return the token for `raw` if the content of the current element is not translated, else None."""
        content_mode = self.open_elements.content_mode
        if content_mode is ContentMode.TRANSLATED:
            return None
        return MarkupToken(
            TokenKind.PLACEHOLDER if content_mode is ContentMode.VERBATIM else TokenKind.SOURCE_ONLY, raw
        )

    def _convert_start_tag(self, token: HtmlToken, next_token: HtmlToken | None) -> MarkupToken:
        name = token.name
        is_void = name in _VOID_ELEMENT_KINDS
        self.open_elements.apply_implied_end_tags(name)
        parent_mode, is_excluded = self.open_elements.content_mode, self._is_excluded(token)
        content_mode = self._get_content_mode(token, is_excluded)
        raw = token.raw
        if not is_excluded:
            updates = self._translate_attributes(token, next_token)
            if content_mode is ContentMode.TRANSLATED:
                updates |= self._get_language_updates(token)
            raw = set_tag_attributes(
                raw, {key: value for key, value in updates.items() if value != token.attributes.get(key)}
            )
        if not is_void and token.kind == "start":
            self.open_elements.open_element(name, content_mode)
        if _is_ruby_markup(name, content_mode):
            return MarkupToken(TokenKind.SOURCE_ONLY, raw)
        if parent_mode is ContentMode.VERBATIM and (self.in_foreign_element or is_void):
            return MarkupToken(TokenKind.PLACEHOLDER, raw)
        if name not in INLINE_ELEMENTS:
            return MarkupToken(_VOID_ELEMENT_KINDS.get(name, TokenKind.BOUNDARY), raw)
        is_placeholder = content_mode is ContentMode.VERBATIM or token.kind == "self_closing"
        return MarkupToken(TokenKind.PLACEHOLDER if is_placeholder else TokenKind.OPEN, raw, name)

    def _convert_end_tag(self, token: HtmlToken) -> MarkupToken:
        content_mode, is_foreign = self.open_elements.content_mode, self.in_foreign_element
        self.open_elements.close_element(token.name)
        if not (is_foreign or token.name in INLINE_ELEMENTS):
            return MarkupToken(TokenKind.BOUNDARY, token.raw)
        if _is_ruby_markup(token.name, content_mode):
            return MarkupToken(TokenKind.SOURCE_ONLY, token.raw)
        is_verbatim = content_mode is ContentMode.VERBATIM
        return MarkupToken(TokenKind.PLACEHOLDER if is_verbatim else TokenKind.CLOSE, token.raw, token.name)

    def _is_excluded(self, token: HtmlToken) -> bool:
        """Return whether the element is marked as untranslatable, or is an inline element in another language."""
        translate_attribute = token.attributes.get("translate", "inherit").lower()
        if translate_attribute in ("", "yes", "no"):
            return translate_attribute == "no"
        if self.open_elements.content_mode is ContentMode.VERBATIM:
            return True
        language = token.attributes.get("lang")
        is_foreign_phrase = bool(language and self.page_language and token.name in INLINE_ELEMENTS)
        return (is_foreign_phrase and normalize_language(language) != self.page_language) or (
            "notranslate" in token.attributes.get("class", "").split()
        )

    def _get_content_mode(self, token: HtmlToken, is_excluded: bool) -> ContentMode:
        attributes, parent_mode = token.attributes, self.open_elements.content_mode
        is_ruby_annotation = token.name in ("rt", "rp", "rtc") and parent_mode is ContentMode.TRANSLATED
        if is_ruby_annotation or parent_mode is ContentMode.RUBY_ANNOTATION:
            return ContentMode.RUBY_ANNOTATION
        is_code = token.name in CODE_ELEMENTS and attributes.get("translate", "no").lower() not in ("", "yes")
        # In a Vue component, `lang` names the syntax of a block, as in <template lang="pug">.
        has_other_syntax = token.name in ("template", "i18n") and not is_language(attributes.get("lang", "en"))
        is_verbatim = token.name in NON_TEXT_ELEMENTS or _VERBATIM_CLASS.search(attributes.get("class", ""))
        return (
            ContentMode.VERBATIM
            if is_excluded or is_code or has_other_syntax or is_verbatim
            else ContentMode.TRANSLATED
        )

    def _translate_attributes(self, token: HtmlToken, next_token: HtmlToken | None) -> dict[str, str]:
        """Return the translatable attributes of `token` with their translations."""
        attributes = token.attributes
        names = [*_TRANSLATABLE_ATTRIBUTES]
        meta_name = attributes.get("name") or attributes.get("property", "")
        if token.name == "meta" and _TRANSLATABLE_META_NAME.fullmatch(meta_name):
            names.append("content")
        if token.name == "th":
            names.append("abbr")
        is_button = token.name == "input" and attributes.get("type", "").lower() in ("submit", "button", "reset")
        if is_button and "name" not in attributes:  # the value of a named button is submitted to the server
            names.append("value")
        updates = {
            name: self.context.translate_text(attributes[name])
            for name in names
            if name in attributes and not re.search(rf"{name}=\{{", token.raw)  # a JSX expression
        }
        if token.name == "iframe" and "srcdoc" in attributes:
            updates["srcdoc"] = HtmlTranslator(self.context, self.frame_depth + 1).translate_html(attributes["srcdoc"])
        if token.name == "option" and "value" not in attributes and next_token and next_token.kind == "text":
            # Without a value, a form submits the text of the option.
            text = html.unescape(OVERLONG_REFERENCE.sub("\ufffd", next_token.raw))
            value = re.sub(r"[ \t\r\n\f]+", " ", text).strip(" ")
            if self.context.translate_text(value) != value:
                updates["value"] = value
        return updates

    def _get_language_updates(self, token: HtmlToken) -> dict[str, str]:
        """Return the `lang` and `dir` attributes for an element whose content is translated."""
        attributes, target_language = token.attributes, self.context.target_language
        is_root = token.name == "html"
        updates: dict[str, str] = {
            name: target_language
            for name in ("lang", "xml:lang")
            if name in attributes
            and (is_root or is_language(attributes[name]))
            and normalize_language(attributes[name]) != normalize_language(target_language)
        }
        if is_root:
            self.page_language = normalize_language(attributes.get("lang") or attributes.get("xml:lang", ""))
            if "lang" not in attributes:
                updates["lang"] = target_language
        direction = attributes.get("dir", "ltr" if is_root else "auto").lower()
        # An inline `dir="ltr"` isolates a number or an address, and applies in every language.
        is_isolate = direction == "ltr" and (token.name in INLINE_ELEMENTS or token.name == "input")
        if direction in ("ltr", "rtl") and token.name != "bdo" and not is_isolate:
            target_direction = get_text_direction(target_language)
            updates |= {"dir": target_direction} if direction != target_direction else {}
        return updates


def _is_ruby_markup(element_name: str, content_mode: ContentMode) -> bool:
    is_ruby_base = element_name in ("ruby", "rb") and content_mode is ContentMode.TRANSLATED
    return is_ruby_base or content_mode is ContentMode.RUBY_ANNOTATION


def _parse_text_markup(match: re.Match[str]) -> MarkupToken:
    return MarkupToken(TokenKind.SOFT_BREAK, match[0]) if match["soft_break"] else parse_template_tag(match[0])
