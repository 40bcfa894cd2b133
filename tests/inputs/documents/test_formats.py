"""Tests for `translate_document` on plain text, HTML, Markdown, JSON, CSV and DOCX."""

import codecs
import io
import zipfile

import pytest

from anytell.errors import InputError, LimitError, UsageError
from anytell.inputs import documents
from tests.support.documents import (
    WORD_NAMESPACE,
    build_docx,
    build_docx_run,
    collect_translator_inputs,
    read_docx_part,
    translate_source,
)


def test_plain_text_preserves_whitespace_and_deduplicates_lines():
    source = "Shopping\n\n\n    two pears\r\n\tone loaf  \n* * *\n"
    assert translate_source("a.TXT", source) == source.upper()
    assert collect_translator_inputs("a.txt", source + source) == ["Shopping", "two pears", "one loaf"]


def test_plain_text_joins_only_hard_wrapped_paragraphs():
    lines = ["The gate at the far end of the long field had been", "left open all night."]
    translation = {" ".join(lines): "Das Tor am Ende des Feldes hatte die ganze Nacht offen gestanden."}
    assert translate_source("a.txt", "\r\n".join(lines), translation) == (
        "Das Tor am Ende des Feldes hatte die ganze Nacht\r\noffen gestanden."
    )
    captions = ["a dog runs along the beach at the end of the day", "a cat sleeps."]
    assert collect_translator_inputs("a.txt", "\n".join(captions)) == captions


@pytest.mark.parametrize("bom, encoding", [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_BE, "utf-16-be")])
def test_plain_text_preserves_bom(bom, encoding):
    assert translate_source("a.txt", bom + "café".encode(encoding)) == bom + "CAFÉ".encode(encoding)


def test_plain_text_requires_explicit_legacy_encoding():
    with pytest.raises(InputError, match="line 2"):
        translate_source("a.txt", b"tea\ncaf\xe9")
    assert translate_source("a.txt", b"caf\xe9", encoding="cp1252") == "CAFÉ".encode()


def test_html_translates_sentence_across_inline_tags():
    source = "<p>The <a href='/x?a&b'><b>red\n  car</b></a> calls <code>go(<i>x</i>)</code>.</p>"
    translation = {"The <g1>red car</g1> calls <x1/>.": "<x1/> ruft das <g1>rote Auto</g1>."}
    expected = "<p><code>go(<i>x</i>)</code> ruft\n  das <a href='/x?a&b'><b>rote Auto</b></a>.</p>"
    assert translate_source("a.html", source, translation) == expected


def test_html_translates_attributes_and_sets_language():
    source = """<html LANG=en><meta name=description content="a shop"><img src=a.png alt='a "cat"' title=pet id=cat>"""
    assert translate_source("a.html", source) == (
        '<html LANG="de"><meta name=description content="A SHOP">'
        '<img src=a.png alt="A &quot;CAT&quot;" title="PET" id=cat>'
    )
    assert translate_source("a.html", "<html>", to="ar") == '<html lang="ar" dir="rtl">'


@pytest.mark.parametrize(
    "verbatim_html",
    [
        "<script>if (a<b) say('hi')</script>",
        "<style>p { color: red }</style>",
        "<pre>one <b>two</b>\nthree</pre>",
        "<div translate=no><div>brand</div>name</div>",
        "<p class='big notranslate'>brand",
        "<div><a lang=fr>français</a></div>",
        "<!-- note --><![if ie]><?php echo 1 ?>",
        "<svg><title>icon</title><path d='M 0'/></svg>",
    ],
)
def test_html_preserves_untranslatable_content(verbatim_html):
    assert (
        translate_source("a.html", f'<html lang="en">{verbatim_html}<p>yes') == f'<html lang="de">{verbatim_html}<p>YES'
    )


def test_html_joins_lines_across_br_only_within_sentence():
    assert collect_translator_inputs("a.html", "<p>We sell<br>old books.<br>Elm Street<br>Leeds") == [
        "We sell old books.",
        "Elm Street",
        "Leeds",
    ]
    translation = {"Thank you.": "Danke.", "Thank": "Dank", "you.": "dir."}
    assert translate_source("a.html", "Thank<br>you.", translation) == "Dank<br>dir."


def test_html_preserves_declared_encoding():
    meta_tag = b"<meta charset=iso-8859-1>"
    assert (
        translate_source("a.html", meta_tag + b"\x93caf\xe9\x94", {"“café”": "“é 咖”"})
        == meta_tag + b"\x93\xe9 &#21654;\x94"
    )


def test_html_translates_fragments_if_output_tags_are_invalid():
    translation = {"a <g1>red</g1> car": "ein </g1>rotes Auto", "a": "ein", "red": "rotes", "car": "Auto"}
    assert translate_source("a.html", "a <b>red</b> car", translation) == "ein <b>rotes</b> Auto"


def test_html_treats_escaped_inline_tag_as_text():
    assert collect_translator_inputs("a.html", "&lt;g1&gt; is <b>odd</b>") == ["<g1> is <g2>odd</g2>"]
    assert translate_source("a.html", "&lt;g1&gt; is <b>odd</b>") == "&lt;g1&gt; IS <b>ODD</b>"


@pytest.mark.parametrize(
    "source, expected",
    [
        ("# title {#id}\n\nsub\n---\n", "# TITLE {#id}\n\nSUB\n---\n"),
        ("---\ntitle: a\nlang: en\n---\nhi\n", "---\ntitle: A\nlang: de\n---\nHI\n"),
        ("> a *b* `c`\r\n> d  \r\n> E\r\n", "> A *B* `c`\r\n> D  \r\n> E\r\n"),
        ("1. [x] a\n   - b\n\n```\ncode\n```\n\n    more\n", "1. [x] A\n   - B\n\n```\ncode\n```\n\n    more\n"),
        ("| a | b \\| c |\n|---|--:|\n", "| A | B \\| C |\n|---|--:|\n"),
        ("[a](u 'tip') ![cat](c.png) <http://x.y>", '[A](u "TIP") ![CAT](c.png) <http://x.y>'),
        ("see [home] or [home][]\n\n[home]: /h\n", "SEE [HOME][home] OR [HOME][home]\n\n[home]: /h\n"),
        (
            "a[^n] $x$ {{ v | f }} :tada: http://x.y/a_~b\n\n[^n]: b",
            "A[^n] $x$ {{ v | f }} :tada: http://x.y/a_~b\n\n[^n]: B",
        ),
        ("press <kbd>tab</kbd> <b title=t>now</b>", 'PRESS <kbd>tab</kbd> <b title="T">NOW</b>'),
        ("> <div>\n> a\n> b\n> </div>\n", "> <div>\n> A\n> B\n> </div>\n"),
        ("# a\r\rb *c*\r", "# A\r\rB *C*\r"),
        ("US$5 or US$6 [a](u 'b$c')", 'US\\$5 OR US\\$6 [A](u "B$C")'),
        ("costs $5 [1], 2 * a_b", "COSTS $5 [1], 2 * A_B"),
    ],
)
def test_markdown_preserves_syntax(source, expected):
    assert translate_source("a.md", source) == expected


@pytest.mark.parametrize(
    "source, translation, expected",
    [
        ("May 1", "1. Mai", "1\\. Mai"),
        ("a _red_ car", "一辆<g1>红色</g1>汽车", "一辆*红色*汽车"),
        ("**Stop!** go", "<g1>注意！</g1>走", "<strong>注意！</strong>走"),
        ("a *red* car", "ein<g1> rotes </g1>Auto", "ein *rotes* Auto"),
        ("go [on](u)", "Los!<g1>weiter</g1>", "Los\\![weiter](u)"),
        ("a red\ncar", "一辆红色汽车", "一辆红色汽车"),
    ],
)
def test_markdown_syntax_remains_valid_after_translation(source, translation, expected):
    assert translate_source("a.md", source, lambda _: translation) == expected


def test_json_preserves_keys_numbers_and_whitespace():
    source = '{ "a": "say \\"hi\\"",\n\t"b": [1.50, null, {"c": "x\\ny"}], "d": "img/a.png", "@a": {"note": "keep"}}'
    assert translate_source("a.json", source) == source.replace("say", "SAY").replace("hi", "HI").replace(
        "x\\ny", "X\\nY"
    )


def test_json_handles_web_extension_and_arb_metadata():
    source = '{"a": {"message": "hi $WHO$", "description": "note", "placeholders": {"who": {"content": "you"}}}}'
    assert collect_translator_inputs("messages.json", source) == ["hi <x1/>"]
    assert translate_source("a.arb", '{"@@locale": "en"}') == '{"@@locale": "de"}'


def test_json_preserves_nul_and_surrogate_escapes():
    assert translate_source("a.json", r'"caf&eacute;\u0000 b\ud83d"') == r'"CAF\u00c9\u0000 B\ud83d"'


def test_json_preserves_html_tags_and_icu_clauses():
    source = "\"See <a href='u'>all {n, plural, one {# file} other {# files}}</a>&nbsp;in <dir>\""
    assert (
        translate_source("a.json", source)
        == "\"SEE <a href='u'>ALL {n, plural, one {# FILE} other {# FILES}}</a>&nbsp;IN <dir>\""
    )


@pytest.mark.parametrize(
    "file_name, source, expected",
    [
        ("a.csv", 'id,Text\r\nx,"a, b"\r\n\r\n"y",c\r\n', 'id,Text\r\nx,"A, B"\r\n\r\n"y",C\r\n'),
        ("a.csv", 'Shop\nid;text\nx;"a\nB ""c"""\ny;=sum(a1)', 'Shop\nid;text\nx;"A\nB ""C"""\ny;=sum(a1)'),
        ("a.csv", 'id, text\nx, "a, b"\n, c\n', 'id, text\nx, "A, B"\n, C\n'),
        ("a.tsv", 'text\tid\n"a" b\tx\n', 'text\tid\n"A" B\tx\n'),
    ],
)
def test_csv_translates_only_selected_column(file_name, source, expected):
    assert translate_source(file_name, source, columns=["text"]) == expected


def test_csv_quotes_delimiters_and_escapes_formulas():
    assert (
        translate_source("a.csv", "x,a\ny,b\n", {"a": "=1+1", "b": 'c, "d"'}, columns=["2"])
        == 'x,\'=1+1\ny,"c, ""d"""\n'
    )


def test_docx_merges_runs_and_moves_formatting_with_text():
    body = (
        f"<w:p><w:pPr/>{build_docx_run('The r')}"
        f"<w:proofErr/>{build_docx_run('ed ', 'noProof')}{build_docx_run('car', 'b')}</w:p>"
    )
    output = translate_source("a.docx", build_docx(body), {"The red <g1>car</g1>": "La <g1>voiture</g1> & rouge"})
    expected = (
        f"<w:p><w:pPr/>{build_docx_run('La')}"
        f"<w:proofErr/>{build_docx_run(' ')}{build_docx_run('voiture', 'b')}{build_docx_run(' &amp; rouge')}</w:p>"
    )
    assert read_docx_part(output) == read_docx_part(build_docx(expected))


def test_docx_translates_all_text_parts():
    def build_field_char(field_char_type):
        return f'<w:r><w:fldChar w:fldCharType="{field_char_type}"/></w:r>'

    page_field = (
        f"{build_field_char('begin')}<w:r><w:instrText>page</w:instrText></w:r>"
        f"{build_field_char('separate')}{build_docx_run('1')}{build_field_char('end')}"
    )
    text_box = f'<w:r><w:drawing><docPr descr="a cat"/><w:p>{build_docx_run("boxed")}</w:p></w:drawing></w:r>'
    link = f'<w:hyperlink w:anchor="top">{build_docx_run("this", "u")}</w:hyperlink>'
    body = (
        f"<w:tbl><w:tc><w:p>{build_docx_run('See ')}{link}"
        f"{build_docx_run(' on page ')}{page_field}{text_box}</w:p></w:tc></w:tbl>"
    )
    data = build_docx(
        body, header1=f"<w:hdr {WORD_NAMESPACE}><w:p>{build_docx_run('draft')}</w:p></w:hdr>", styles="<s>keep</s>"
    )
    assert collect_translator_inputs("a.docx", data) == [
        "a cat",
        "boxed",
        "See <g1>this</g1> on page 1",
        "See <g1>this</g1> on page <x1/>",
        "draft",
    ]
    output = translate_source("a.docx", data)
    assert page_field in read_docx_part(output) and link.replace("this", "THIS") in read_docx_part(output)
    assert (
        "BOXED" in read_docx_part(output)
        and 'descr="A CAT"' in read_docx_part(output)
        and "DRAFT" in read_docx_part(output, "header1")
    )
    assert read_docx_part(output, "styles") == "<s>keep</s>"


def build_zip(member_name, content, compression=zipfile.ZIP_DEFLATED):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", compression) as archive:
        archive.writestr(member_name, content)
    return output.getvalue()


@pytest.mark.parametrize(
    "file_name, source, error_type, message_pattern",
    [
        ("a.rtf", "", UsageError, r"\.docx"),
        ("a.pdf", "", InputError, "not a valid PDF"),
        ("a.json", '{"a": "b",\n}', InputError, "line 1, column 10: .*trailing comma"),
        ("a.json", '{"a": "b",\n "c" 1}', InputError, "line 2, column 6"),
        ("a.json", "[" * 5000, LimitError, "nested"),
        ("a.json", '"' + "{n, select, other {" * 200 + "}}" * 200 + '"', LimitError, "nested"),
        ("a.md", "![" * 200 + "a" + "](u)" * 200, LimitError, "nested"),
        ("a.csv", "id,text\n1,a\n", UsageError, "id,text"),
        ("a.xlf", "<xliff>" + "<g>" * 5000 + "</g>" * 5000 + "</xliff>", LimitError, "nested"),
        ("a.xlf", '<!DOCTYPE x [<!ENTITY a "b">]><xliff>&a;</xliff>', InputError, "entity"),
        ("a.xlf", '<!DOCTYPE x SYSTEM "x.dtd"><xliff>&a;</xliff>', InputError, "entity"),
        ("a.xlf", "<xliff><file></xliff>", InputError, "line 1"),
        ("a.xlf", "<html/>", InputError, "not XLIFF"),
        ("a.xlf", '<?xml version="1.0" encoding="hex"?><xliff/>', InputError, "unknown encoding"),
        ("a.po", "hello", InputError, "line 1"),
        ("a.srt", "hello", InputError, "no subtitle cue"),
        ("a.srt", "1\n00:00:01,000 --> 00:00:02,000\nHi\n\n2\n3 --> 4\nYo", InputError, "line 6"),
        ("a.ass", "[Events]\nDialogue: 0,soon", InputError, "line 2"),
        ("a.docx", b"hello", InputError, "not a DOCX"),
        ("a.docx", build_zip("a.txt", "hello"), InputError, "no word/document"),
        ("a.docx", build_zip("word/document.xml", "<a/>", zipfile.ZIP_BZIP2), InputError, "compression method 12"),
        ("a.docx", build_zip("word/document.xml", " " * (8 << 20)), LimitError, "decompresses to 8,388,608 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_translate_document_rejects_invalid_file_before_translation(file_name, source, error_type, message_pattern):
    with pytest.raises(error_type, match=message_pattern):
        translate_source(file_name, source, {})


def test_translate_document_rejects_file_above_size_limit(monkeypatch):
    monkeypatch.setattr(documents, "MAX_BYTES", 10)
    with pytest.raises(LimitError, match="larger"):
        translate_source("a.txt", "a" * 11)


def test_csv_data_row_is_not_header():
    source = "Name,Type\nFirst dog,A red dog\nSecond,Description\nThird,A small cat\n"
    with pytest.raises(InputError, match="needs a header with the columns 'description'"):
        translate_source("a.csv", source, columns=["description"])


@pytest.mark.parametrize("column, expected_row", [("2024", "a,B,c"), ("Description, long", "a,b,C")])
def test_csv_selects_column_with_unusual_name(column, expected_row):
    header = 'id,2024,"Description, long"\n'
    assert translate_source("a.csv", header + "a,b,c", columns=[column]) == header + expected_row
