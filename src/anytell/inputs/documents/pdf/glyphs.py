"""Extraction of each page's glyphs, with the content stream operation that shows them."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, override

from pdfminer.pdfdevice import PDFDevice
from pdfminer.pdffont import PDFUnicodeNotDefined
from pdfminer.pdfinterp import PDFPageInterpreter, PDFResourceManager
from pdfminer.pdfpage import PDFPage
from pdfminer.pdftypes import stream_value
from pdfminer.utils import Matrix, apply_matrix_pt, get_bound, mult_matrix

from anytell.errors import LimitError
from anytell.inputs.documents.context import DocumentContext

MAX_PAGE_COUNT = 5_000
MAX_GLYPH_COUNT = 2_000_000
MAX_CONTENT_BYTES = 50 << 20  # of content streams, counting a form each time that it is drawn
_INVISIBLE_RENDER_MODES = (3, 7)  # 3 is the OCR layer of a scan
_COLOR_OPERATORS = {1: "g", 3: "rg", 4: "k"}

type Box = tuple[float, float, float, float]  # left, bottom, right, top
type FormPath = tuple[str, ...]  # the names of the nested form XObjects that contain an operation; () for the page


class Style(NamedTuple):
    family: str  # "sans", "serif", "mono" or "math"
    is_bold: bool
    is_italic: bool
    color: str  # the operation that sets the fill color


@dataclass(slots=True, eq=False)
class Glyph:
    code: bytes
    adjustment: float  # the TJ number that advances as far as this glyph
    text: str  # U+FFFD if the font has no Unicode mapping
    left: float
    right: float
    baseline: float
    size: float
    style: Style
    is_removed: bool = False


@dataclass
class Page:
    box: Box = (0, 0, 0, 0)
    matrix: Matrix = (1, 0, 0, 1, 0, 0)  # from default user space to the coordinates here, in which the page is upright
    glyphs: list[Glyph] = field(default_factory=list)  # visible and horizontal, in content order
    graphics: list[Box] = field(default_factory=list)
    # The glyphs and TJ numbers of each operation, by its form and its index among that form's text-showing operations.
    operations: list[tuple[FormPath, int, list[Glyph | float]]] = field(default_factory=list)


def read_pages(data: bytes, context: DocumentContext) -> Iterator[Page]:
    resources = PDFResourceManager()
    device = _GlyphRecorder(resources, context)
    for source_page in PDFPage.get_pages(io.BytesIO(data)):
        device.add_to_total("pages", 1, MAX_PAGE_COUNT)
        _Interpreter(resources, device).process_page(source_page)
        yield device.page


@lru_cache(maxsize=256)
def _get_style(font_name: str, flags: int, color: str) -> Style:
    name = font_name.rpartition("+")[2].lower()
    if re.search(r"math|symbol|dingbat|wingding|^(cm(mi|sy|ex)|ms[ab]m)", name):
        family = "math"
    elif re.search(r"mono(?!type)|courier|consol|menlo|cmtt", name):
        family = "mono"
    elif re.search(r"sans|arial|helvetica|calibri|carlito|verdana|gothic|cmss", name):
        family = "sans"
    else:
        family = "serif" if flags & 2 or re.search(r"serif|times|rom|georgia|garamond|cambria|^cm", name) else "sans"
    return Style(
        family, bool(re.search(r"bold|black|heavy|medi\b|cmbx", name)), bool(re.search(r"ital|obli|cmti", name)), color
    )


class _GlyphRecorder(PDFDevice):
    def __init__(self, resources: PDFResourceManager, context: DocumentContext) -> None:
        super().__init__(resources)
        self.page, self._context = Page(), context
        self._form_names: list[str] = []
        self.operation_counts = [0]  # of the page and of each open form
        self._totals: Counter[str] = Counter()

    def add_to_total(self, name: str, count: int, limit: int) -> None:
        self._totals[name] += count
        if self._totals[name] > limit:
            raise LimitError(f"{self._context.file_name} has more than {limit:,} {name}; split the document")

    @override
    def begin_page(self, page: PDFPage, ctm: Matrix) -> None:
        corners = page.cropbox[:2], page.cropbox[2:]
        self.page, self.operation_counts = Page(get_bound(apply_matrix_pt(ctm, point) for point in corners), ctm), [0]

    @override
    def begin_figure(self, name: str, bbox: Box, matrix: Matrix) -> None:
        self._form_names.append(name)
        self.operation_counts.append(0)
        self._context.check_depth(len(self._form_names))

    @override
    def end_figure(self, name: str) -> None:
        self._form_names.pop()
        self.operation_counts.pop()

    @override
    def render_image(self, name: str, stream: object) -> None:
        self._add_graphic([(0, 0), (1, 1)])

    @override
    def paint_path(self, graphicstate: Any, stroke: bool, fill: bool, evenodd: bool, path: Any) -> None:
        if points := [segment[-2:] for segment in path if len(segment) > 2]:
            self._add_graphic(points)

    def _add_graphic(self, points: list[Any]) -> None:
        assert self.ctm
        self.page.graphics.append(get_bound(apply_matrix_pt(self.ctm, point) for point in points))

    @override
    def render_string(self, textstate: Any, seq: Any, ncs: Any, graphicstate: Any) -> None:
        assert self.ctm
        font, font_size, (x, y) = textstate.font, textstate.fontsize, textstate.linematrix
        a, b, c, d, e, f = mult_matrix(textstate.matrix, self.ctm)
        scale = font_size * textstate.scaling / 100
        if not scale or font.is_vertical():
            return
        is_upright = a * scale > 0 and d * font_size > 0 and abs(b) < abs(a) / 100
        is_recorded = is_upright and textstate.render not in _INVISIBLE_RENDER_MODES
        style = _get_style(str(getattr(font, "fontname", "")), font.flags, _format_color(graphicstate.ncolor, ncs))
        items: list[Glyph | float] = []
        for item in seq:
            if isinstance(item, int | float):
                items.append(item)
                x -= item / 1000 * scale
            elif isinstance(item, bytes) and (character_ids := list(font.decode(item))):
                self.add_to_total("glyphs", len(character_ids), MAX_GLYPH_COUNT)
                code_length, remainder = divmod(len(item), len(character_ids))
                for index, character_id in enumerate(character_ids):
                    code = item[index * code_length : (index + 1) * code_length]
                    spacing = textstate.charspace + (textstate.wordspace if code == b" " else 0)
                    width, left = font.char_width(character_id), a * x + c * y + e
                    advance = width + spacing / font_size
                    try:  # codes of variable length cannot be removed one by one
                        text = "\ufffd" if remainder else font.to_unichr(character_id)
                    except PDFUnicodeNotDefined:
                        text = "\ufffd"
                    glyph = Glyph(
                        code,
                        -1000 * advance,
                        text,
                        left,
                        left + a * width * scale,
                        b * x + d * y + f,
                        d * font_size,
                        style,
                    )
                    items.append(glyph)
                    x += advance * scale
                    if is_recorded:
                        self.page.glyphs.append(glyph)
        textstate.linematrix = x, y
        self.page.operations.append((tuple(self._form_names), self.operation_counts[-1], items))


def _format_color(color: Any, color_space: Any) -> str:
    components = color if isinstance(color, tuple | list) else [color]
    is_process_color = str(getattr(color_space, "name", "")).startswith(("DeviceG", "DeviceR", "DeviceC", "ICC", "Cal"))
    if is_process_color and len(components) in _COLOR_OPERATORS and all(isinstance(x, int | float) for x in components):
        return " ".join([*(f"{component:.3f}" for component in components), _COLOR_OPERATORS[len(components)]])
    return "0 g"


class _Interpreter(PDFPageInterpreter):
    device: _GlyphRecorder

    @override
    def render_contents(self, resources: Any, streams: Any, ctm: Matrix = (1, 0, 0, 1, 0, 0)) -> None:
        byte_count = sum(len(stream_value(stream).get_data()) + 100 for stream in streams)
        self.device.add_to_total("bytes of page content", byte_count, MAX_CONTENT_BYTES)
        super().render_contents(resources, streams, ctm)

    @override
    def do_Do(self, xobjid_arg: Any) -> None:
        super().do_Do(xobjid_arg)
        self.device.set_ctm(self.ctm)  # pdfminer leaves the matrix of the form on the device

    @override
    def do_TJ(self, seq: Any) -> None:  # the operators Tj, ' and " call this too
        super().do_TJ(seq)
        self.device.operation_counts[-1] += 1
