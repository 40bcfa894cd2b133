"""Property tests for arbitrary documents and translators, verified with independent parsers."""

import csv
import html
import io
import json
import re
from collections import Counter
from xml.etree import ElementTree

import polib
import pyromark
import pysubs2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anytell.runtime.results import Result
from anytell.runtime.translation.text_pipeline import translate_texts
from tests.support.documents import (
    ASS_DIALOGUE_PREFIX,
    ASS_HEADER,
    PO_HEADER,
    TAG_PATTERN,
    build_docx,
    build_docx_run,
    build_srt,
    build_trans_unit,
    build_xliff,
    read_docx_part,
    translate_source,
    translate_to_reversed,
    translate_to_uppercase,
)

property_settings = settings(max_examples=40, derandomize=True, deadline=None, database=None)
PROTECTED_SPANS = ["https://example.org/a_b?c=d", "help@example.org", "%2$d", "{{guest}}", "3.14"]
WORDS = ["The", "red", "car", "stops.", "é", "猫", "42"]
SPECIAL_STRINGS = [
    *"*_`[]()<>&#|\\\"'{}!-+=~$,;: \n\t",
    "1.",
    "<b>",
    "</p>",
    "&amp;",
    "-->",
    "<g1>",
    "</g1>",
    "<x1/>",
    "]]>",
]
MARKUP = [
    "<p>",
    "<i>",
    "</i>",
    "<br>",
    "<!--",
    "<a href='u' title=t>",
    "<code>",
    "**",
    "](u)",
    "![",
    "\r\n",
    "\n\n",
    "{\\i1}",
]


def generate_text(*extra_fragments):
    return st.lists(st.sampled_from([*WORDS, " ", " ", *extra_fragments]), max_size=25).map("".join)


def generate_sentences(placeholders, pair_templates):
    """Return a strategy for space-separated words and `placeholders`, optionally nested in `pair_templates`."""
    return st.recursive(
        st.lists(st.sampled_from(WORDS + placeholders), min_size=1, max_size=4).map(" ".join),
        lambda inner: st.lists(
            inner | st.builds(str.format, st.sampled_from(pair_templates), inner), min_size=1, max_size=3
        ).map(" ".join),
        max_leaves=6,
    )


random_texts = st.lists(st.sampled_from(WORDS + SPECIAL_STRINGS), max_size=8).map("".join)
translators = st.one_of(
    st.sampled_from(
        [
            translate_to_uppercase,
            translate_to_reversed,
            lambda text: re.sub(TAG_PATTERN, "", text),
            lambda text: text + text,
            lambda _: "",
        ]
    ),
    st.builds(
        lambda prefix, suffix: lambda text: prefix + translate_to_reversed(text) + suffix, random_texts, random_texts
    ),
)


def remove_line_breaks(text):
    return re.sub(r"[\r\n]|-->", " ", text)


DOCUMENT_BUILDERS = {
    "a.txt": str,
    "a.html": str,
    "a.md": str,
    "a.srt": lambda text: build_srt(text.replace("-->", ""), "and more."),
    "a.vtt": lambda text: "WEBVTT\n\n" + build_srt(text.replace("-->", ""), "and more."),
    "a.ass": lambda text: f"{ASS_HEADER}{ASS_DIALOGUE_PREFIX}{remove_line_breaks(text)}\n",
    "a.json": lambda text: json.dumps({text: [text, 1]}, indent=1),
    "a.csv": lambda text: 'id,text\r\n1,"' + text.replace('"', '""').replace("\t", "") + '"\r\n',
}


@pytest.mark.parametrize("file_name", DOCUMENT_BUILDERS)
@property_settings
@given(generate_text(*SPECIAL_STRINGS, *MARKUP))
def test_identity_translator_preserves_every_byte(file_name, text):
    source = DOCUMENT_BUILDERS[file_name](text)
    assert translate_source(file_name, source, str, columns=["text"]) == source


@property_settings
@given(generate_text(*SPECIAL_STRINGS, *MARKUP).map(lambda text: "a" + text.replace("\r", "")))
def test_identity_translator_copies_catalog_sources(text):
    entry = polib.pofile(translate_source("a.po", f'{PO_HEADER}msgid "{polib.escape(text)}"\nmsgstr ""\n', str))[0]
    assert entry.msgstr == entry.msgid == text
    tree = ElementTree.fromstring(translate_source("a.xlf", build_xliff(build_trans_unit(html.escape(text))), str))
    assert tree.findtext(".//target") == tree.findtext(".//source") == text


def count_html_tags(page):
    return Counter(re.findall(r"<code>.*?</code>|<[^>]+>", re.sub(r' alt="[^"]*"', "", page)))


@property_settings
@given(
    generate_sentences(
        ["<img src='a'/>", "<code>x</code>", "<br/>", "<!--c-->", "\n"],
        ["<b>{}</b>", "<a href='u'>{}</a>", "<p>{}</p>"],
    ),
    translators,
)
def test_html_preserves_tag_counts(body, translator):
    output = translate_source("a.html", body, translator)
    assert count_html_tags(output) == count_html_tags(body)
    assert ElementTree.fromstring(f"<div>{output}</div>") is not None


@property_settings
@given(
    st.sampled_from(["{}", "# {}", "- {}\n  and more", "> {}\n> and more", "| {} | b |\n|-|-|"]),
    generate_sentences(["`x`", "![cat](c.png)", "<http://a.b>", "[ref]"], ["*a {} b*", "__a {} b__", "~~a {} b~~"]),
    translators,
)
def test_markdown_preserves_rendered_tag_counts(block_template, text, translator):
    source = block_template.format(text) + "\n\n[ref]: /u\n"
    options = pyromark.Options.ENABLE_TABLES | pyromark.Options.ENABLE_STRIKETHROUGH
    source_tags, output_tags = (
        count_html_tags(pyromark.html(page, options=options))
        for page in (source, translate_source("a.md", source, translator))
    )
    assert output_tags == source_tags


@property_settings
@given(
    st.lists(generate_sentences(["{\\an8}", "and\nthen", "go\n- No"], ["<i>{}</i>"]), min_size=1, max_size=4),
    translators,
)
def test_srt_preserves_cue_times_and_tags(cues, translator):
    def summarize_cues(text):
        events = pysubs2.SSAFile.from_string(text, format_="srt", keep_html_tags=True)
        return [
            (
                cue.start,
                cue.end,
                bool(cue.text),
                cue.text.count("{\\an8}"),
                cue.text.count("<i>") - cue.text.count("</i>"),
            )
            for cue in events
        ]

    assert summarize_cues(translate_source("a.srt", build_srt(*cues), translator)) == summarize_cues(build_srt(*cues))


@property_settings
@given(generate_sentences(['<x id="1"/>', "&lt;b>", "&lt;/b>", "\n"], ['<g id="2">{}</g>']), translators)
def test_xliff_target_has_source_tags(source, translator):
    tree = ElementTree.fromstring(translate_source("a.xlf", build_xliff(build_trans_unit(f"a {source}")), translator))
    source_tags, target_tags = (
        Counter(element.tag for element in tree.iterfind(f".//{tag}//*")) for tag in ("source", "target")
    )
    assert target_tags == source_tags


@property_settings
@given(random_texts)
def test_arbitrary_translation_round_trips_as_single_value(text):
    text = " ".join(f"a{text}b".split())
    assert json.loads(translate_source("a.json", '{"k": "v"}', lambda _: text)) == {"k": text}
    assert list(csv.reader(io.StringIO(translate_source("a.csv", "k,v,w\n", lambda _: text, columns=["2"])))) == [
        ["k", text, "w"]
    ]
    assert (
        polib.pofile(translate_source("a.po", f'{PO_HEADER}msgid "v"\nmsgstr ""\n', lambda _: text))[0].msgstr == text
    )


text_runs = st.builds(
    build_docx_run, st.sampled_from(["The ", "red", " ", " car.", "4"]), st.sampled_from(["b", "i", "noProof"])
)
non_text_elements = st.sampled_from(
    ["<w:r><w:br/></w:r>", "<w:r><w:tab/></w:r>", "<w:bookmarkEnd/>", "<w:r><w:sym/></w:r>"]
)
run_sequences = st.lists(text_runs | text_runs | non_text_elements, max_size=4).map("".join)


@property_settings
@given(st.lists(run_sequences | run_sequences.map("<w:hyperlink>{}</w:hyperlink>".format), max_size=4), translators)
def test_docx_preserves_non_text_elements(children, translator):
    def count_non_text_elements(data):
        local_names = (element.tag.partition("}")[2] for element in ElementTree.fromstring(read_docx_part(data)).iter())
        return Counter(tag for tag in local_names if tag in ("br", "tab", "bookmarkEnd", "sym", "hyperlink"))

    data = build_docx(f"<w:p>{''.join(children)}</w:p>")
    assert read_docx_part(translate_source("a.docx", data, str)) == read_docx_part(data)
    assert count_non_text_elements(translate_source("a.docx", data, translator)) == count_non_text_elements(data)


@pytest.mark.parametrize("file_name", DOCUMENT_BUILDERS)
@property_settings
@given(
    generate_sentences([*PROTECTED_SPANS, "\n"], ["<i>{}</i>"]),
    st.sampled_from([str.upper, lambda _: "nothing", lambda sentence: sentence[::-1]]),
)
def test_protected_spans_are_preserved_by_any_translator(file_name, text, translate_sentence):
    def translate_text(text):
        return translate_texts(
            [text], lambda texts: [Result(translate_sentence(sentence), "de", 1.0) for sentence in texts], to="de"
        )[0].text

    source = DOCUMENT_BUILDERS[file_name](text)
    output = translate_source(file_name, source, translate_text, columns=["text"])
    assert [output.count(span) for span in PROTECTED_SPANS] == [source.count(span) for span in PROTECTED_SPANS]
