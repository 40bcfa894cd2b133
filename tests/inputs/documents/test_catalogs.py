"""Tests for PO and XLIFF translation: existing translations are preserved and new ones are marked for review."""

from xml.etree import ElementTree

import polib
import pytest

from anytell.errors import InputError
from anytell.inputs import documents
from tests.support.documents import (
    PO_HEADER,
    build_trans_unit,
    build_xliff,
    collect_translator_inputs,
    translate_source,
)

UNCHANGED_ENTRIES = '# note\n#: a.c:1\nmsgid   "Open"\nmsgstr ""\n"Öff" \n"nen"\n\n#~ msgid "Old"\n#~ msgstr ""\n\n'
PLURAL_ENTRY = 'msgid "a file"\nmsgid_plural "files"\nmsgstr[0] ""\nmsgstr[1] ""\n'
REVIEW_ATTRIBUTES = 'state="needs-review-translation" state-qualifier="mt-suggestion"'


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_po_translates_and_flags_only_empty_entries(newline):
    source = '#, c-format\nmsgctxt "menu"\nmsgid "say \\"a\\"\\n"\n"B\\n"\nmsgstr ""\n\n'
    source += '#| msgid "x"\nmsgid "go"\nmsgstr ""\n'
    expected = (
        '#, fuzzy, c-format\nmsgctxt "menu"\nmsgid "say \\"a\\"\\n"\n"B\\n"\nmsgstr ""\n"SAY \\"A\\"\\n"\n"B\\n"\n\n'
        '#, fuzzy\n#| msgid "x"\nmsgid "go"\nmsgstr "GO"\n'
    )
    source, expected = ((PO_HEADER + UNCHANGED_ENTRIES + text).replace("\n", newline) for text in (source, expected))
    assert translate_source("a.po", source) == expected


@pytest.mark.parametrize(
    "to, expected_forms", [("de", ["A FILE", "FILES"]), ("zh", ["FILES"]), ("pl", ["A FILE", "FILES", "FILES"])]
)
def test_po_template_uses_plural_forms_of_target_language(to, expected_forms):
    header = (
        'msgid ""\nmsgstr ""\n"Content-Type: text/plain; charset=CHARSET\\n"\n"Plural-Forms: nplurals=INTEGER;\\n"\n\n'
    )
    for source in (header + PLURAL_ENTRY, PLURAL_ENTRY):
        catalog = polib.pofile(translate_source("a.pot", source, to=to))
        assert list(catalog[0].msgstr_plural.values()) == expected_forms and catalog[0].fuzzy
        assert catalog.metadata["Language"] == {"zh": "zh_CN"}.get(to, to) and catalog.encoding == "UTF-8"


def test_po_converts_legacy_charset_to_utf8():
    source = PO_HEADER + UNCHANGED_ENTRIES + 'msgid "é\u2028a"\nmsgstr ""\n'
    output = translate_source("a.po", source.replace("\u2028", " ").replace("UTF-8", "ISO-8859-15").encode("latin-1"))
    assert output.decode() == PO_HEADER + UNCHANGED_ENTRIES + '#, fuzzy\nmsgid "é a"\nmsgstr "É A"\n'
    assert collect_translator_inputs("a.po", source) == ["é\u2028a"]


def test_po_content_is_not_opened_as_path(tmp_path):
    (existing_path := tmp_path / "other.po").write_text(PLURAL_ENTRY)
    with pytest.raises(InputError, match="not a PO file"):
        translate_source("a.po", str(existing_path))


def test_catalog_rejects_second_target_language():
    with pytest.raises(InputError, match="into de"):
        translate_source("a.po", PO_HEADER + UNCHANGED_ENTRIES + PLURAL_ENTRY, to="fr")
    with pytest.raises(InputError, match="into de-CH"):
        translate_source(
            "a.xlf", build_xliff(build_trans_unit("a", "<target>b</target>") + build_trans_unit("c")), to="fr"
        )


def test_xliff_1_inserts_target_with_inline_tags():
    source = 'a <g id="1">red</g>\n car<x id="2"/> <bpt id="3">&lt;b></bpt>&amp; b<ept id="3">&lt;/b></ept>'
    target = '<x id="2"/> x\n <g id="1">y</g> <bpt id="3">&lt;b></bpt>&lt; z<ept id="3">&lt;/b></ept>'
    translation = {"a <g1>red</g1> car<x1/> <g2>& b</g2>": "<x1/> x <g1>y</g1> <g2>< z</g2>"}
    output = translate_source("a.xlf", build_xliff(build_trans_unit(source, "<note>n</note>"), ""), translation)
    assert output == build_xliff(
        build_trans_unit(source, f"\r\n  <target {REVIEW_ATTRIBUTES}>{target}</target><note>n</note>"),
        ' target-language="de"',
    )


@pytest.mark.parametrize("target", ["<target/>", "<target> </target>", '<target state="new">go</target>'])
def test_xliff_replaces_empty_or_copied_target(target):
    unchanged_units = build_trans_unit("a", '<target state="new">b</target>') + build_trans_unit(
        "c", attributes=' translate="no"'
    )
    output = translate_source("a.xliff", build_xliff(unchanged_units + build_trans_unit("<![CDATA[go]]>", target)))
    assert output == build_xliff(
        unchanged_units + build_trans_unit("<![CDATA[go]]>", f"<target {REVIEW_ATTRIBUTES}>GO</target>")
    )


def test_xliff_2_inserts_target_and_sets_segment_state():
    template = (
        '<xliff version="2.0"{}><file><unit id="1"><segment{}><source>{}</source>{}</segment></unit></file></xliff>'
    )
    source = 'a <pc id="1">b</pc> <mrk id="2" translate="no">c</mrk>'
    target = '<target>A <pc id="1">B</pc> <mrk id="2" translate="no">c</mrk></target>'
    expected = template.format(' trgLang="de"', ' state="translated" subState="anytell:needs-review"', source, target)
    assert translate_source("a.xlf", template.format("", "", source, "")) == expected


def test_xliff_encodes_angular_tags_and_plural_clauses():
    source = 'Go <x id="START_LINK"/>home<x id="CLOSE_LINK"/> {N, plural, =0 {now} other {in <x id="N"/> days}}'
    assert collect_translator_inputs("a.xlf", build_xliff(build_trans_unit(source))) == [
        "now",
        "in <x1/> days",
        "Go <g1>home</g1> <x1/>",
    ]


def test_xliff_2_annotations_override_translate_attribute():
    def translate_segments(unit_attributes, *sources):
        segments = "".join(f"<segment><source>{source}</source></segment>" for source in sources)
        document = f'<xliff version="2.0"><file><unit id="1"{unit_attributes}>{segments}</unit></file></xliff>'
        return [
            "".join(target.itertext())
            for target in ElementTree.fromstring(translate_source("a.xlf", document)).iter("target")
        ]

    assert translate_segments("", 'a <sm id="m" translate="no"/>b', 'c<em startRef="m"/> d') == ["A b", "c D"]
    assert translate_segments(' translate="no"', 'a <mrk id="m" translate="yes">b</mrk> c', "d") == ["a B c"]


@pytest.mark.parametrize(
    "attributes, warning_count",
    [
        (' maxwidth="10" size-unit="char"', 1),
        (' maxbytes="16"', 1),
        (' maxwidth="16" size-unit="char"', 0),
        (' maxwidth="10"', 0),
    ],
)
def test_xliff_reports_target_above_size_limit(attributes, warning_count, monkeypatch):
    warnings = []
    monkeypatch.setattr(documents.logger, "warning", lambda _, message: warnings.append(message))
    source = build_xliff(build_trans_unit("Save all the changes", attributes=attributes))
    translate_source("a.xlf", source, lambda _: "Änderung sichern")
    assert len(warnings) == warning_count and all("unit '1'" in warning for warning in warnings)
