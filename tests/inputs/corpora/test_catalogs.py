"""Tests of reading training data from catalogs and JSON Lines files."""

import json

import polib
import pytest

from anytell.errors import InputError
from anytell.inputs.corpora import read_pairs, read_texts
from anytell.inputs.corpora.classification import read_examples

PO_TEXT = r"""msgid ""
msgstr "Language: de_DE\n"
"Content-Type: text/plain; charset=ISO-8859-1\n"

msgid "Open %s\n"
msgstr "%s öffnen\n"

#, fuzzy
msgid "Close"
msgstr "Nah"

msgid "Save"
msgstr ""

msgid "one file"
msgid_plural "some files"
msgstr[0] "eine "
"Datei"
msgstr[1] "einige Dateien"

#~ msgid "Old"
#~ msgstr "Alt"
"""
EXPECTED_PAIRS = [("Open %s", "%s öffnen"), ("one file", "eine Datei"), ("some files", "einige Dateien")]
XLIFF_1 = """<xliff version="1.2"><file source-language="en-US" target-language="de"><body><group>
<trans-unit id="1">
<source>A <g id="1">red</g> dog<ph>&lt;br/></ph></source><target>Ein <g id="1">roter</g> Hund</target>
<alt-trans><source>A cat</source><target>Eine Katze</target></alt-trans></trans-unit></group>
<trans-unit id="2"><source>Close</source><target state="needs-review-translation">Nah</target></trans-unit>
<trans-unit id="3" translate="no"><source>Name</source><target>Nomen</target></trans-unit>
<trans-unit id="4"><source>Save</source></trans-unit></body></file></xliff>"""
XLIFF_2 = """<xliff version="2.0" srcLang="en" trgLang="de"><file><unit id="1">
<segment><source>A <pc id="1">red</pc> dog</source><target>Ein <pc id="1">roter</pc> Hund</target></segment>
<segment subState="anytell:needs-review"><source>Close</source><target>Nah</target></segment></unit></file></xliff>"""


@pytest.fixture
def po_path(tmp_path):
    (tmp_path / "messages.po").write_text(PO_TEXT, "latin-1")
    return tmp_path / "messages.po"


def test_read_pairs_reads_finished_po_entries(po_path):
    (bitext,) = read_pairs(po_path)
    assert (bitext.a, bitext.b, bitext.pairs) == ("en", "de", EXPECTED_PAIRS)
    assert read_pairs(po_path, ("de", "en"), exact=True)[0].pairs[0] == ("%s öffnen\n", "Open %s\n")
    assert read_texts(po_path, "de") == {"de": [target for _, target in EXPECTED_PAIRS]}


def test_read_pairs_reads_mo_file_with_language_of_its_directory(po_path, tmp_path):
    catalog = polib.pofile(str(po_path))
    del catalog.metadata["Language"]
    (mo_path := tmp_path / "de" / "LC_MESSAGES" / "app.mo").parent.mkdir(parents=True)
    catalog.save_as_mofile(str(mo_path))
    assert read_pairs(mo_path, ("en", "de"))[0].pairs == EXPECTED_PAIRS
    mo_path.write_bytes(mo_path.read_bytes()[:30])
    with pytest.raises(InputError, match="not a valid MO file"):
        read_pairs(mo_path)


@pytest.mark.parametrize("text", [XLIFF_1, XLIFF_2])
def test_read_pairs_reads_reviewed_xliff_units_without_inline_codes(text, tmp_path):
    (tmp_path / "app.XLF").write_text(text)
    (bitext,) = read_pairs(tmp_path / "app.XLF")
    assert (bitext.a, bitext.b, bitext.pairs) == ("en", "de", [("A red dog", "Ein roter Hund")])


@pytest.mark.parametrize(
    ("filename", "record"),
    [
        ("pairs.jsonl", {"id": 1, "en": "A dog", "de": "Ein Hund"}),
        ("pairs.jsonl", {"translation": {"en": "A dog", "de": "Ein Hund"}}),
        ("pairs.en-de.jsonl", {"target": "Ein Hund", "source": "A dog"}),
    ],
)
def test_read_pairs_reads_json_lines(filename, record, tmp_path):
    (tmp_path / filename).write_text(f"{json.dumps(record)}\n\n")
    assert read_pairs(tmp_path / filename, ("en", "de"))[0].pairs == [("A dog", "Ein Hund")]
    assert read_texts(tmp_path / filename, "de") == {"de": ["Ein Hund"]}


def test_source_locale_c_is_not_a_language(tmp_path):
    header = 'msgid ""\nmsgstr "Language: de\\nX-Source-Language: C\\n"\n'
    (path := tmp_path / "app.po").write_text(f'{header}\nmsgid "A dog"\nmsgstr "Ein Hund"\n')
    assert read_pairs(path, ("en", "de"))[0].pairs == [("A dog", "Ein Hund")]


def test_incomplete_first_record_does_not_reverse_json_lines(tmp_path):
    (path := tmp_path / "pairs.jsonl").write_text('{"en": null, "de": "Ja"}\n{"en": "A dog", "de": "Ein Hund"}\n')
    assert read_pairs(path)[0].pairs == [("A dog", "Ein Hund")]


def test_json_lines_provide_text_and_labels_but_no_pairs(tmp_path):
    (path := tmp_path / "rows.de.jsonl").write_text('{"text": "Ein Hund", "label": 1}\n')
    assert read_texts(path) == {"de": ["Ein Hund"]}
    assert read_examples(path) == [(("Ein Hund",), "1", "de")]
    with pytest.raises(InputError, match="needs two language codes"):
        read_pairs(path, ("en", "de"))
