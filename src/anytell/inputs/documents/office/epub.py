"""Translation of EPUB 2 and 3 books: their pages, tables of contents and metadata."""

import posixpath
from copy import replace
from functools import partial
from urllib.parse import unquote

from anytell.errors import InputError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.xml_tree import Element
from anytell.inputs.documents.messages import MessageSyntax, translate_message
from anytell.inputs.documents.office.archive import Archive
from anytell.inputs.documents.text import html
from anytell.inputs.languages import format_language_tag, get_text_direction

_PAGE_MEDIA_TYPES = ("application/xhtml+xml", "text/html")
_NCX_MEDIA_TYPE = "application/x-dtbncx+xml"
_ENCRYPTION_PART = "META-INF/encryption.xml"


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    archive = Archive(data, context, "EPUB")
    package_names = _find_attributes(archive.read_xml("META-INF/container.xml"), "rootfile", "full-path")
    package_names = [name for name in dict.fromkeys(package_names) if name.lower().endswith(".opf")]
    if not package_names:
        raise archive.build_format_error("META-INF/container.xml names no .opf package document")
    encrypted_names = set()  # obfuscated fonts are listed too, and need no decryption
    if _ENCRYPTION_PART in archive.part_names:
        encrypted_names = set(
            map(unquote, _find_attributes(archive.read_xml(_ENCRYPTION_PART), "CipherReference", "URI"))
        )
    media_types: dict[str, str] = {}
    for package_name in package_names:
        media_types |= _read_manifest(archive.read_xml(package_name), package_name)
        archive.edit_xml(package_name, partial(_translate_package, context=context.at(package_name)))
    for name, media_type in media_types.items():
        if name not in archive.part_names or media_type not in (*_PAGE_MEDIA_TYPES, _NCX_MEDIA_TYPE):
            continue
        if name in encrypted_names:
            raise InputError(f"{context.file_name} is protected by DRM: its page {name} is encrypted")
        if media_type == _NCX_MEDIA_TYPE:
            archive.edit_xml(name, partial(_translate_navigation, context=context.at(name)))
        else:
            page_context = replace(archive.context.at(name), file_name=f"{context.file_name}/{name}")
            archive.write_part(name, html.rewrite_document(archive.read_part(name), page_context))
    return archive.serialize()


def _find_attributes(root: Element, local_name: str, attribute: str) -> list[str]:
    return [child.attributes.get(attribute, "") for child in root.iter_descendants() if child.local_name == local_name]


def _read_manifest(package: Element, package_name: str) -> dict[str, str]:
    """Return the media type of each resource by its part name."""
    directory = posixpath.dirname(package_name)
    names = (
        posixpath.normpath(posixpath.join(directory, unquote(url))) for url in _find_attributes(package, "item", "href")
    )
    return dict(zip(names, _find_attributes(package, "item", "media-type"), strict=True))


def _translate_package(package: Element, context: DocumentContext) -> None:
    """Translate the metadata. Names and the identifier, which is the key of obfuscated fonts, are preserved."""
    language_elements = [element for element in package.iter_descendants() if element.local_name == "language"]
    for element in language_elements[:1]:
        element.set_text(format_language_tag(context.target_language))
    _set_language_attribute(package, context)
    for element in package.iter_descendants():
        name = element.local_name
        if name in ("title", "description", "subject") and not any(element.iter_elements()):
            syntax = MessageSyntax(accelerator_markers="")  # a description may contain escaped HTML
            element.set_text(translate_message(element.text, context.at(name), syntax) or element.text)
            _set_language_attribute(element, context)
        elif name == "reference" and "title" in element.attributes:
            element.set_attributes({"title": context.at("guide").translate_text(element.attributes["title"])})
        elif name == "spine":
            direction = get_text_direction(context.target_language)
            if element.attributes.get("page-progression-direction", "ltr") not in (direction, "default"):
                element.set_attributes({"page-progression-direction": direction})


def _translate_navigation(ncx: Element, context: DocumentContext) -> None:
    _set_language_attribute(ncx, context)
    for section in ncx.iter_elements("docTitle", "navMap", "navList"):
        for element in section.iter_descendants():
            if element.local_name == "text":
                text = " ".join(element.text.split())
                if (translation := context.translate_text(text)) != text:
                    element.set_text(translation)


def _set_language_attribute(element: Element, context: DocumentContext) -> None:
    if "xml:lang" in element.attributes:
        element.set_attributes({"xml:lang": format_language_tag(context.target_language)})
