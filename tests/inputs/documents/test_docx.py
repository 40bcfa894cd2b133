"""Tests for Word fields, content controls, styles, SmartArt and languages."""

import io
import zipfile
from xml.etree import ElementTree

import pytest

from anytell.errors import LimitError
from tests.support.documents import (
    WORD_NAMESPACE,
    build_docx,
    build_docx_run,
    collect_translator_inputs,
    read_docx_part,
    translate_source,
)


def build_field(instruction, result):
    begin, separate, end = (f'<w:r><w:fldChar w:fldCharType="{name}"/></w:r>' for name in ("begin", "separate", "end"))
    return f"{begin}<w:r><w:instrText>{instruction}</w:instrText></w:r>{separate}{build_docx_run(result)}{end}"


def build_paragraph(*children):
    return f"<w:p>{''.join(child if child.startswith('<') else build_docx_run(child) for child in children)}</w:p>"


def test_computed_field_result_is_preserved():
    simple_field = f'<w:fldSimple w:instr="AUTHOR">{build_docx_run("red dog")}</w:fldSimple>'
    children = ["by ", simple_field, " in ", build_field("DATE", "May"), " see ", build_field("HYPERLINK a", "this")]
    expected = ["BY ", simple_field, " IN ", build_field("DATE", "May"), " SEE ", build_field("HYPERLINK a", "THIS")]
    output = translate_source("a.docx", build_docx(build_paragraph(*children)))
    assert read_docx_part(output) == read_docx_part(build_docx(build_paragraph(*expected)))


@pytest.mark.parametrize(
    "translations",
    [
        {"Page 1 of 3": "共3页，第1页", "Page <x1/> of <x2/>": "页"},
        {"Page 1 of 3": "第一页", "Page <x1/> of <x2/>": "共<x2/>页，第<x1/>页"},
        {"Page 1 of 3": "Page 1 of 3", "Page <x1/> of <x2/>": "共<x2/>页，第<x1/>页"},
    ],
)
def test_page_fields_are_translated_as_numbers(translations):
    page, page_count = build_field("PAGE", "1"), build_field("NUMPAGES", "3")
    output = translate_source("a.docx", build_docx(build_paragraph("Page ", page, " of ", page_count)), translations)
    assert build_paragraph("共", page_count, "页，第", page, "页") in read_docx_part(output)


def test_bound_value_is_translated():
    binding = '<w:dataBinding w:xpath="/n:root[1]/n:item[2]" w:storeItemID="{ab}"/>'
    control = f"<w:sdt><w:sdtPr>{binding}</w:sdtPr><w:sdtContent>{build_docx_run('a dog')}</w:sdtContent></w:sdt>"
    buffer = io.BytesIO(build_docx(build_paragraph("see ", control)))
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.writestr("customXml/item1.xml", '<root xmlns="u"><item>keep</item><item>a dog</item></root>')
        archive.writestr("customXml/itemProps1.xml", '<d:datastoreItem xmlns:d="d" d:itemID="{AB}"/>')
    output = translate_source("a.docx", buffer.getvalue())
    assert build_paragraph("SEE ", control.replace("a dog", "A DOG")) in read_docx_part(output)
    with zipfile.ZipFile(io.BytesIO(output)) as archive:
        assert [item.text for item in ElementTree.fromstring(archive.read("customXml/item1.xml"))] == ["keep", "A DOG"]


def test_code_styles_are_preserved_and_smartart_is_translated():
    styles = (
        f'<w:styles {WORD_NAMESPACE}><w:style w:styleId="a"><w:name w:val="Source Code"/></w:style>'
        '<w:style w:styleId="b"><w:basedOn w:val="a"/></w:style></w:styles>'
    )
    body = build_paragraph('<w:pPr><w:pStyle w:val="b"/></w:pPr>', "print it")
    body += build_paragraph("call ", build_docx_run("open", 'rStyle w:val="HTMLCode"'))
    diagram = '<d xmlns:a="a"><a:p><a:r><a:rPr lang="en-US"/><a:t>a step</a:t></a:r></a:p></d>'
    data = build_docx(body, styles=styles, **{"diagrams/data1": diagram})
    assert collect_translator_inputs("a.docx", data) == ["call <x1/>", "a step"]
    expected_diagram = diagram.replace("en-US", "de-DE").replace("a step", "A STEP")
    assert read_docx_part(translate_source("a.docx", data), "diagrams/data1") == expected_diagram


def test_label_and_footnote_mark_are_outside_sentence():
    mark = '<w:r><w:footnoteReference w:id="1"/></w:r>'
    data = build_docx(build_paragraph(build_docx_run("Warning:", "b"), " The floor is wet.", mark))
    output = translate_source("a.docx", data, {"Warning:": "Achtung:", "The floor is wet.": "Es ist nass."})
    assert build_paragraph(build_docx_run("Achtung:", "b"), " Es ist nass.", mark) in read_docx_part(output)


def test_language_and_direction_are_updated():
    defaults = '<w:docDefaults><w:rPrDefault><w:rPr><w:lang w:val="en-US"/></w:rPr></w:rPrDefault></w:docDefaults>'
    body = build_paragraph("<w:pPr><w:keepNext/><w:jc/></w:pPr>", build_docx_run("a dog", "b", 'lang w:val="en-US"'))
    data = build_docx(body, styles=f"<w:styles {WORD_NAMESPACE}>{defaults}</w:styles>")
    output = translate_source("a.docx", data, to="he")
    language = 'lang w:val="he-IL" w:bidi="he-IL"'
    expected_run = build_docx_run("A DOG", "b", "bCs", "rtl", language)
    assert build_paragraph("<w:pPr><w:keepNext/><w:bidi/><w:jc/></w:pPr>", expected_run) in read_docx_part(output)
    assert f"<w:{language}/>" in read_docx_part(output, "styles")
    document = read_docx_part(translate_source("a.docx", output, str.lower, to="en"))
    assert "<w:bidi/>" not in document and "<w:rtl/>" not in document and 'w:val="en-US"' in document
    assert translate_source("a.docx", data, str) == data


def test_docx_element_limit():
    with pytest.raises(LimitError, match="1,000,000 markup elements"):
        translate_source("a.docx", build_docx("<a/>" * 1_000_000), {})
