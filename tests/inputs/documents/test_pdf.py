"""Tests for PDF, whose output is read and rendered by PDFium."""

import io

import numpy as np
import pypdfium2
import pytest
from pypdf import PdfWriter

from anytell.errors import InputError, LimitError
from anytell.inputs.documents.pdf import fonts, glyphs
from tests.support.documents import collect_translator_inputs, translate_source
from tests.support.office import build_pdf

PARAGRAPH = (
    "The sun is shining over the little red house at the end of the road. The children play outside. "
    "A dog sleeps in the garden under an old tree."
)


def read_text(data):
    return " ".join(pypdfium2.PdfDocument(data)[0].get_textpage().get_text_range().split())


def render_page(data):
    return np.array(pypdfium2.PdfDocument(data)[0].render().to_pil().convert("L"))


def test_paragraph_continues_across_columns_and_hyphen():
    assert collect_translator_inputs("a.pdf", build_pdf()) == ["The red house", PARAGRAPH]


@pytest.mark.parametrize("is_form", [False, True])
def test_translation_replaces_text_within_its_boxes(is_form):
    source = build_pdf(is_form=is_form)
    output = translate_source("a.pdf", source, lambda text: f"{text.upper()} (Ö) \\ {text.upper()}")
    assert read_text(output) == f"12 THE RED HOUSE (Ö) \\ THE RED HOUSE {PARAGRAPH.upper()} (Ö) \\ {PARAGRAPH.upper()}"
    is_changed = render_page(source) != render_page(output)
    assert is_changed.any()
    is_changed[22:46, 38:462] = is_changed[68:100, 38:230] = is_changed[68:100, 268:462] = False
    assert not is_changed.any()  # the image, the rule and the page number are identical


def test_rotated_page_is_translated_upright():
    writer = PdfWriter(clone_from=io.BytesIO(build_pdf()))
    writer.pages[0].rotate(90).transfer_rotation_to_content()
    writer.pages[0].rotate(270)
    writer.write(rotated := io.BytesIO())
    expected, actual = (render_page(translate_source("a.pdf", data)) for data in (build_pdf(), rotated.getvalue()))
    assert np.abs(expected.astype(int) - actual).mean() < 0.5


def test_non_latin_text_gets_embedded_font_or_error(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fonts, "_list_system_fonts", lambda *_: [])
        with pytest.raises(InputError, match=r"no installed font has 'Д'.*ANYTELL_FONT"):
            translate_source("a.pdf", build_pdf(), lambda _: "Дом", to="ru")
    if not any(ord("Д") in fonts._read_coverage(path) for path in fonts._list_system_fonts(False, False, False)):
        pytest.skip("no font with Cyrillic letters is installed")
    output = translate_source("a.pdf", build_pdf(), lambda _: "Красный дом", to="ru")
    assert read_text(output) == "12 Красный дом Красный дом" and len(output) < 100_000


def test_scanned_encrypted_invalid_and_oversized_files_are_rejected(monkeypatch):
    with pytest.raises(InputError, match="scan"):
        translate_source("a.pdf", build_pdf(has_text=False))
    with pytest.raises(InputError, match="encrypted"):
        translate_source("a.pdf", build_pdf(encrypt="password"))
    with pytest.raises(InputError, match="not a valid PDF"):
        translate_source("a.pdf", build_pdf()[:300])
    monkeypatch.setattr(glyphs, "MAX_GLYPH_COUNT", 10)
    with pytest.raises(LimitError, match="glyphs"):
        translate_source("a.pdf", build_pdf())
