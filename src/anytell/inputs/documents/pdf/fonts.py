"""Fonts for translated text: the standard PDF fonts for Western European text, and subsets of system fonts."""

import hashlib
import os
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import uharfbuzz as hb
from pdfminer.fontmetrics import FONT_METRICS
from pypdf import PdfWriter
from pypdf.generic import (
    ArrayObject,
    DecodedStreamObject,
    DictionaryObject,
    FloatObject,
    NameObject,
    NumberObject,
    PdfObject,
    TextStringObject,
)

from anytell.errors import InputError
from anytell.inputs.documents.pdf.glyphs import Style

FONT_VARIABLE = "ANYTELL_FONT"
_FONT_DIRECTORIES = (
    "/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts", "/System/Library/Fonts",
    "/Library/Fonts", "~/Library/Fonts", "$WINDIR/Fonts", "$LOCALAPPDATA/Microsoft/Windows/Fonts",
)  # fmt: skip
_PREFERRED_FAMILIES = {
    "sans": "liberationsans|arial|notosans|dejavusanscondensed|dejavusans",
    "serif": "liberationserif|times|notoserif|dejavuserifcondensed|dejavuserif",
}


class ShapedGlyph(NamedTuple):
    code: str  # hexadecimal
    width: float  # as the font declares it; this and the following distances are in units of the font size
    advance: float
    x_offset: float = 0
    y_offset: float = 0


def convert_to_pdf(value: Any) -> PdfObject:
    """Convert nested dictionaries, lists, numbers and names (`str`) to PDF objects."""
    if isinstance(value, PdfObject):
        return value
    if isinstance(value, dict):
        return DictionaryObject({NameObject(f"/{key}"): convert_to_pdf(item) for key, item in value.items()})
    if isinstance(value, list):
        return ArrayObject(map(convert_to_pdf, value))
    return (
        NameObject(f"/{value}")
        if isinstance(value, str)
        else (NumberObject if isinstance(value, int) else FloatObject)(value)
    )


def _add_stream(writer: PdfWriter, data: bytes, **entries: Any) -> PdfObject:
    stream = DecodedStreamObject()
    stream.set_data(data)
    stream.update({NameObject(f"/{key}"): convert_to_pdf(value) for key, value in entries.items()})
    return writer._add_object(stream.flate_encode())


class StandardFont:
    """One of the fonts that every PDF viewer provides, in Windows-1252."""

    def __init__(self, style: Style) -> None:
        family = {"serif": "Times", "mono": "Courier"}.get(style.family, "Helvetica")
        variant = "Bold" * style.is_bold + ("Italic" if family == "Times" else "Oblique") * style.is_italic
        self.name = f"{family}-{variant or 'Roman'}" if variant or family == "Times" else family
        self._widths = FONT_METRICS[self.name][1]

    def shape_text(self, text: str, *, is_right_to_left: bool) -> list[ShapedGlyph]:
        widths = (self._widths.get(character.replace("\xa0", " "), 556) / 1000 for character in text)
        return [
            ShapedGlyph(f"{code:02x}", width, width) for code, width in zip(text.encode("cp1252"), widths, strict=True)
        ]

    def build_dictionary(self, writer: PdfWriter) -> PdfObject:
        return convert_to_pdf(
            {"Type": "Font", "Subtype": "Type1", "BaseFont": self.name, "Encoding": "WinAnsiEncoding"}
        )


class EmbeddedFont:
    """A TrueType or OpenType font, of which the glyphs that `shape_text` has returned are embedded."""

    def __init__(self, path: Path, language: str) -> None:
        self.name = re.sub(r"[^A-Za-z0-9]", "", path.stem) + hashlib.sha256(os.fsencode(path)).hexdigest()[:4]
        self._face, self._language = _load_face(path), language
        self._font = hb.Font(self._face)
        self._texts: dict[int, str] = {}  # by glyph id

    def shape_text(self, text: str, *, is_right_to_left: bool) -> list[ShapedGlyph]:
        """Return the glyphs of `text` from left to right."""
        buffer = hb.Buffer()
        buffer.add_codepoints([ord(character) for character in text])
        buffer.guess_segment_properties()
        buffer.direction, buffer.language = "rtl" if is_right_to_left else "ltr", self._language
        hb.shape(self._font, buffer)
        starts = sorted({info.cluster for info in buffer.glyph_infos})
        cluster_texts = {start: text[start:end] for start, end in zip(starts, [*starts[1:], len(text)], strict=True)}
        glyphs = []
        for info, position in zip(buffer.glyph_infos, buffer.glyph_positions, strict=True):
            cluster_text = cluster_texts.pop(info.cluster, "")
            self._texts[info.codepoint] = self._texts.get(info.codepoint) or cluster_text
            distances = (
                self._font.get_glyph_h_advance(info.codepoint),
                position.x_advance,
                position.x_offset,
                position.y_offset,
            )
            glyphs.append(ShapedGlyph(f"{info.codepoint:04x}", *(distance / self._face.upem for distance in distances)))
        return glyphs

    def build_dictionary(self, writer: PdfWriter) -> PdfObject:
        subset_input = hb.SubsetInput()
        subset_input.glyph_set.update(hb.Set(set(self._texts)))
        subset_input.flags = hb.SubsetFlags.RETAIN_GIDS | hb.SubsetFlags.NO_HINTING | hb.SubsetFlags.NO_LAYOUT_CLOSURE
        program, is_truetype = hb.subset(self._face, subset_input).blob.data, "glyf" in self._face.table_tags
        name = f"ANYTEL+{self.name}"
        descriptor: dict[str, Any] = {
            "Type": "FontDescriptor",
            "FontName": name,
            "Flags": 4,
            "ItalicAngle": 0,
            "StemV": 80,
        }
        descriptor |= {"FontBBox": [-500, -400, 1500, 1100], "Ascent": 800, "Descent": -200, "CapHeight": 700}
        if is_truetype:
            descriptor["FontFile2"] = _add_stream(writer, program, Length1=len(program))
        else:
            descriptor["FontFile3"] = _add_stream(writer, program, Subtype="OpenType")
        scale = 1000 / self._face.upem
        descendant = {
            "Type": "Font",
            "Subtype": "CIDFontType2" if is_truetype else "CIDFontType0",
            "BaseFont": name,
            "CIDSystemInfo": {
                "Registry": TextStringObject("Adobe"),
                "Ordering": TextStringObject("Identity"),
                "Supplement": 0,
            },
            "FontDescriptor": writer._add_object(convert_to_pdf(descriptor)),
            "W": [
                item
                for glyph in sorted(self._texts)
                for item in (glyph, [self._font.get_glyph_h_advance(glyph) * scale])
            ],
        } | ({"CIDToGIDMap": "Identity"} if is_truetype else {})
        mappings = "".join(
            f"1 beginbfchar\n<{glyph:04x}> <{text.encode('utf-16-be').hex()}>\nendbfchar\n"
            for glyph, text in sorted(self._texts.items())
            if text
        )
        character_map = (
            "/CIDInit /ProcSet findresource begin\n12 dict begin\nbegincmap\n/CMapName /Adobe-Identity-UCS def\n"
            f"/CMapType 2 def\n1 begincodespacerange\n<0000> <ffff>\nendcodespacerange\n{mappings}"
            "endcmap\nCMapName currentdict /CMap defineresource pop\nend\nend\n"
        )
        return convert_to_pdf(
            {"Type": "Font", "Subtype": "Type0", "BaseFont": name, "Encoding": "Identity-H"}
            | {"DescendantFonts": [writer._add_object(convert_to_pdf(descendant))]}
            | {"ToUnicode": _add_stream(writer, character_map.encode())}
        )


type Font = StandardFont | EmbeddedFont


class FontSelector:
    def __init__(self, language: str, file_name: str) -> None:
        self._language, self._file_name = language, file_name
        self._embedded_fonts: dict[Path, EmbeddedFont] = {}
        self._custom_paths = tuple(Path(path) for path in os.environ.get(FONT_VARIABLE, "").split(os.pathsep) if path)
        for path in self._custom_paths:
            if not _read_coverage(path):
                raise InputError(f"{FONT_VARIABLE} names {path}, which is not a TrueType or OpenType font file")

    def select_font(self, text: str, style: Style, *, allows_standard_font: bool) -> Font | None:
        """Return a font that covers `text`. Return None if there is none, unless `text` is one letter."""
        standard_font = StandardFont(style) if is_western_text(text) else None
        if standard_font and allows_standard_font and not self._custom_paths:
            return standard_font
        code_points = set(map(ord, text))
        for path in (*self._custom_paths, *_list_system_fonts(style.family == "serif", style.is_bold, style.is_italic)):
            if code_points <= _read_coverage(path):
                if path not in self._embedded_fonts:
                    self._embedded_fonts[path] = EmbeddedFont(path, self._language)
                return self._embedded_fonts[path]
        if not standard_font and len(text) == 1 and text.isalpha():
            raise InputError(
                f"cannot write the translation of {self._file_name}: no installed font has {text!r}; "
                f"install a font for {self._language}, such as Noto, or set {FONT_VARIABLE} to a font file"
            )
        return standard_font


def is_western_text(text: str) -> bool:
    return len(text.encode("cp1252", "ignore")) == len(text)


def _load_face(path: Path) -> hb.Face:
    return hb.Face(hb.Blob.from_file_path(path))


@cache
def _read_coverage(path: Path) -> frozenset[int]:
    """Return the code points of a font, or none if it is unreadable or has no outlines that PDF can embed."""
    try:
        face = _load_face(path)
    except hb.HarfBuzzError:
        return frozenset()
    is_embeddable = {"glyf", "CFF "} & set(face.table_tags) and not {"COLR", "sbix", "CBDT"} & set(face.table_tags)
    return frozenset(face.unicodes if is_embeddable else ())


@cache
def _list_system_fonts(is_serif: bool, is_bold: bool, is_italic: bool) -> list[Path]:
    """Return the installed font files, those whose names best match the style first."""
    families = _PREFERRED_FAMILIES["serif" if is_serif else "sans"].split("|")

    def rank_font(path: Path) -> tuple[int, int, int, str]:
        name = re.sub(r"[\W_]", "", path.stem.lower())
        mismatches = [
            bool(re.search(r"bold|bd$|bi$", name)) != is_bold,
            bool(re.search(r"ital|obli|(arial|times)b?i$", name)) != is_italic,
            bool(re.search(r"mono|light|thin|black|narrow|display|math|lastresort", name)),
        ]
        family_rank = next((index for index, family in enumerate(families) if name.startswith(family)), len(families))
        return sum(mismatches), family_rank, len(name), name

    directories = (Path(os.path.expanduser(os.path.expandvars(name))) for name in _FONT_DIRECTORIES)  # noqa: PTH111
    paths = (path for directory in directories for path in directory.rglob("*.[oOtT][tT][fFcC]"))
    return sorted(paths, key=rank_font)
