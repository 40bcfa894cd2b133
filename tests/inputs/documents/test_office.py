"""Tests for PPTX, XLSX, ODF and EPUB."""

import io
import re
import zipfile
from xml.etree import ElementTree

import openpyxl
import pptx
import pytest

from anytell.errors import InputError, LimitError
from tests.support import office
from tests.support.documents import collect_translator_inputs, translate_source
from tests.support.office import build_archive, build_epub, build_odf, read_archive


@pytest.mark.parametrize("name, build", [("a.pptx", office.build_presentation), ("a.xlsx", office.build_workbook)])
def test_identity_translation_preserves_bytes(name, build):
    assert translate_source(name, source := build(), str) == source


def test_pptx_translates_notes_tables_and_chart_with_its_workbook():
    output = translate_source("a.pptx", source := office.build_presentation())
    slide = pptx.Presentation(io.BytesIO(output)).slides[0]
    title, table, _, chart = slide.shapes
    runs = [(run.text, run.font.bold) for run in title.text_frame.paragraphs[0].runs]
    assert runs == [("A ", False), ("RED", True), (" DOG SLEEPS.", False)]
    assert slide.notes_slide.notes_text_frame.text == "SPEAK SLOWLY." and table.table.cell(0, 0).text == "THE BIG HOUSE"
    plot, workbook_part = chart.chart.plots[0], chart.chart.part.chart_workbook.xlsx_part
    assert (list(plot.categories), plot.series[0].name) == (["RED CARS", "BLUE BOATS"], "SALES")
    rows = list(openpyxl.load_workbook(io.BytesIO(workbook_part.blob)).active.values)
    assert rows == [(None, "SALES"), ("RED CARS", 1), ("BLUE BOATS", 2)]
    changed_names = {name for name, _ in read_archive(output).items() - read_archive(source).items()}
    assert {name.split("/")[1] for name in changed_names} == {"slides", "notesSlides", "charts", "embeddings"}


def test_xlsx_translates_text_and_preserves_what_formulas_name():
    drawing = '<wsDr xmlns:a="a"><sp><txBody><a:p><a:r><a:t>A red dog</a:t></a:r></a:p></txBody></sp></wsDr>'
    output = translate_source(
        "a.xlsx", build_archive(read_archive(office.build_workbook()) | {"xl/drawings/d.xml": drawing})
    )
    sheet = openpyxl.load_workbook(io.BytesIO(output), rich_text=True)["Animals"]
    rows = list(sheet.values)
    assert rows[:3] == [("ANIMAL", "Count", "SOLD"), ("A RED DOG", 2, "Yes"), ("A SMALL CAT", 3.5, "SOON")]
    assert sheet.tables["Pets"].column_names == list(rows[0])
    assert [row[0] for row in rows[5:]] == ["=Animals!A2", '=COUNTIF(C2:C3,"yes")', "=SUM(Pets[Count])"]
    assert str(rows[4][0]) == "A GREEN BIRD" and rows[4][0][1].font.b
    assert sheet["A2"].comment.text == "FEED IT DAILY." and sheet.oddFooter.center.text == "PAGE &P"
    parts = read_archive(output)
    assert b"A RED DOG" in parts["xl/drawings/d.xml"] and b"IN THE GARDEN" in parts["xl/charts/chart1.xml"]


def test_xlsx_translation_never_becomes_formula_or_duplicate_column():
    output = translate_source("a.xlsx", office.build_workbook(), lambda text: "=1+<b>")
    sheet = openpyxl.load_workbook(io.BytesIO(output)).active
    assert (sheet["A2"].value, sheet["A2"].data_type) == ("=1+<b>", "s")
    assert sheet.tables["Pets"].column_names == [cell.value for cell in sheet[1]] == ["=1+<b>", "Count", "Sold"]


def test_odf_translates_spans_as_one_sentence():
    styles = "".join(
        f'<style:style style:name="{name}"><style:text-properties {properties}/></style:style>'
        for name, properties in {"B": 'fo:font-weight="bold"', "R": 'officeooo:rsid="1"'}.items()
    )
    body = (
        '<text:p><text:span text:style-name="B">A red </text:span><text:span text:style-name="R">dog sle</text:span>'
        "eps.<text:note><text:note-body><text:p>A note</text:p></text:note-body></text:note></text:p>"
        '<text:p text:style-name="Preformatted_20_Text">code</text:p>'
    )
    source = build_odf(body, styles)
    assert [re.sub("<.*?>", "", text) for text in collect_translator_inputs("a.odt", source)] == [
        "A note",
        "A red dog sleeps.",
    ]
    content = read_archive(translate_source("a.odt", source))["content.xml"].decode()
    assert re.search(r'"B">A RED ?</text:span> ?DOG SLEEPS\.<text:note>.*A NOTE.*>code<', content)
    assert translate_source("a.odt", source, str) == source


def test_odf_gives_words_outside_tags_the_main_format():
    def build_span(style, text):
        return f'<text:span text:style-name="{style}">{text}</text:span>'

    body = f"<text:p>{build_span('T', 'A ')}{build_span('B', 'red')}{build_span('T', ' dog sleeps.')}</text:p>"
    output = translate_source("a.odp", build_odf(body), {"A <g1>red</g1> dog sleeps.": "Un chien <g1>rouge</g1> dort."})
    expected = build_span("T", "Un chien ") + build_span("B", "rouge") + build_span("T", " dort.")
    assert expected in read_archive(output)["content.xml"].decode()


def test_ods_preserves_numbers_and_formulas_and_updates_cached_text():
    cells = [
        ('office:value-type="string"', "A dog"),
        ('office:value-type="string"', "Yes"),
        ('office:value-type="date"', "May 2020"),
        ('table:formula="of:=[.A1]" office:string-value="A dog"', "A dog"),
        ("table:formula='of:=COUNTIF([.B1];\"Yes\")'", "1"),
    ]
    row = "".join(
        f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>" for attributes, text in cells
    )
    table = f"<table:table><table:table-row>{row}</table:table-row></table:table>"
    content = read_archive(translate_source("a.ods", build_odf(f"<office:spreadsheet>{table}</office:spreadsheet>")))[
        "content.xml"
    ]
    assert list(ElementTree.fromstring(content).itertext()) == ["A DOG", "Yes", "May 2020", "A DOG", "1"]
    assert b'table:formula="of:=[.A1]" office:string-value="A DOG"' in content


def test_epub_translates_pages_tables_of_contents_and_metadata():
    source = build_epub('<h1 id="a">The red house</h1><p>Five&#160;dogs<br/></p>')
    assert collect_translator_inputs("a.epub", source).count("The red house") == 1
    parts = read_archive(output := translate_source("a.epub", source))
    for name in ("a/page 0.xhtml", "a/nav.xhtml", "a/toc.ncx"):
        assert "THE RED HOUSE" in ElementTree.fromstring(parts[name]).itertext()
    assert b"page%200.xhtml#a" in parts["a/nav.xhtml"] and b"page%200.xhtml#a" in parts["a/toc.ncx"]
    assert list(ElementTree.fromstring(parts["a/a.opf"]).itertext()) == ["A BOOK", "Ann Lee", "de"]
    first_part = zipfile.ZipFile(io.BytesIO(output)).infolist()[0]
    assert (first_part.filename, first_part.compress_type) == ("mimetype", zipfile.ZIP_STORED)


def test_encrypted_documents_are_rejected():
    encryption = {"META-INF/encryption.xml": '<encryption><CipherReference URI="a/page%200.xhtml"/></encryption>'}
    with pytest.raises(InputError, match="DRM"):
        translate_source("a.epub", build_epub("<p>a</p>", **encryption))
    with pytest.raises(InputError, match="encrypted"):
        translate_source("a.odt", build_odf("", manifest="<encryption-data/>"))


@pytest.mark.parametrize("suffix", ["pptx", "xlsx", "odt", "epub"])
def test_invalid_archives_and_bombs_are_rejected(suffix):
    with pytest.raises(InputError, match="not a ZIP archive"):
        translate_source(f"a.{suffix}", b"text")
    with pytest.raises(InputError, match="the archive has no"):
        translate_source(f"a.{suffix}", build_archive({"a": "b"}))
    with pytest.raises(LimitError, match="decompresses"):
        translate_source(f"a.{suffix}", build_archive({"a": bytes(8 << 20)}))
