"""Tests of `localize(update=True)`."""

import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from anytell import localize
from anytell.errors import InputError
from anytell.localization import updates
from anytell.localization.line_merge import compute_line_digests, merge_lines
from anytell.localization.state import STATE_FILE_NAME
from tests.support.catalogs import APP_CATALOGS
from tests.support.documents import PO_HEADER, build_docx, build_docx_run, read_docx_part, translate_source

STRINGS = {"a": "red dog", "b": "blue cat", "c": "green cow", "d": "pink pig", "e": "gray fox"}


def replace_in_file(path, old, new):
    data = Path(path).read_bytes()
    assert old.encode() in data
    Path(path).write_bytes(data.replace(old.encode(), new.encode()))


def run_update(model, name, source, to="de", **options):
    """Write `source` to `name`, update `out` plus its suffix, and return the result and the output path."""
    Path(name).write_bytes(source.encode() if isinstance(source, str) else source)
    output = Path("out" + Path(name).suffix.replace(".pot", ".po"))
    model.texts.clear()
    result = localize(model, name, to, output, update=True, **options)
    assert not result.errors
    return result, output


@pytest.mark.parametrize("name", APP_CATALOGS)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_update_changes_only_new_and_changed_entries(model, name, newline):
    def build_catalog(strings):
        return APP_CATALOGS[name](strings).replace("\n", newline)

    _, output = run_update(model, name, build_catalog(STRINGS))
    replace_in_file(output, "BLUE CAT", "blaue Katze")
    strings = {
        "first": "new hen",
        "a": "old dog",
        "b": "blue cat",
        "middle": "new ram",
        "c": "green cow",
        "e": "gray fox",
    }
    result, _ = run_update(model, name, build_catalog(strings | {"last": "new elk"}))
    assert sorted(model.texts) == ["new elk", "new hen", "new ram", "old dog"]
    assert updates.DELETED in {notice.message for notice in result.notices}
    expected = translate_source(name, build_catalog(strings | {"last": "new elk"})).replace("BLUE CAT", "blaue Katze")
    if name != "a.xcstrings":  # a removed string retains its other languages
        assert output.read_bytes().decode() == expected
    assert "blaue Katze" in output.read_text() and "PINK PIG" not in output.read_text()
    state = Path(STATE_FILE_NAME).read_bytes()
    result, _ = run_update(model, name, build_catalog(strings | {"last": "new elk"}))
    assert (model.texts, result.notices, result.unchanged) == ([], [], [output])
    assert Path(STATE_FILE_NAME).read_bytes() == state


@pytest.mark.parametrize("name", APP_CATALOGS)
@pytest.mark.parametrize("has_state", [True, False])
def test_update_never_discards_an_edit(model, name, has_state):
    _, output = run_update(model, name, APP_CATALOGS[name](STRINGS))
    replace_in_file(output, "RED DOG", "roter Hund")
    replace_in_file(output, "GRAY FOX", "grauer Fuchs")
    if not has_state:
        Path(STATE_FILE_NAME).unlink()
    result, _ = run_update(model, name, APP_CATALOGS[name]({"a": "old dog", "b": "blue cat", "f": "new hen"}))
    text = output.read_text()
    assert "roter Hund" in text and "grauer Fuchs" in text and "NEW HEN" in text and "blue cat" not in model.texts
    assert ("GREEN COW" in text) != has_state
    assert updates.SOURCE_REMOVED in {notice.message for notice in result.notices}


def test_outdated_edit_is_listed_until_it_is_revised(model):
    run_update(model, "a.json", '{"a": "red dog"}')
    replace_in_file("out.json", "RED DOG", "roter Hund")
    for _ in range(2):
        result, _ = run_update(model, "a.json", '{"a": "old dog"}')
        assert list(map(str, result.notices)) == [f"out.json: a: {updates.SOURCE_CHANGED}"]
    replace_in_file("out.json", "roter", "alter")
    assert not run_update(model, "a.json", '{"a": "old dog"}')[0].notices
    assert Path("out.json").read_text() == '{"a": "alter Hund"}'


def test_update_preserves_layout_comments_and_extra_keys_of_existing_yaml(model):
    Path("out.yml").write_text(
        "# von Hand\nde:\n    menu: # Menü\n        # kurz\n        a: Hund # ok\n    format: '%d.%m.'"
    )
    source = "en:\n  menu:\n    a: dog\n    # new\n    b: |\n      a cat\n  more:\n    c: cow\n"
    assert run_update(model, "a.yml", source)[1].read_text() == (
        "# von Hand\nde:\n    menu: # Menü\n        # kurz\n        a: Hund # ok\n        # new\n        b: |\n"
        "          A CAT\n    more:\n      c: COW\n    format: '%d.%m.'"
    )
    assert yaml.safe_load(Path("out.yml").read_text())["de"]["menu"]["b"] == "A CAT\n"


def test_update_adds_missing_plural_forms_and_fills_empty_strings(model):
    Path("out.json").write_text('{"n_one": "один", "empty": ""}')
    source = '{"n_one": "{{count}} dog", "n_other": "{{count}} dogs", "empty": "cat"}'
    output = json.loads(run_update(model, "a.json", source, "ru")[1].read_text())
    assert output == {"n_one": "один", "empty": "CAT"} | dict.fromkeys(("n_few", "n_many", "n_other"), "{{count}} DOGS")


def test_update_follows_plural_forms_of_existing_po(model):
    header = PO_HEADER.rstrip() + '\n"Plural-Forms: nplurals=1; plural=0;\\n"\n'
    Path("out.po").write_text(header)
    text = run_update(model, "a.pot", 'msgid "dog"\nmsgid_plural "dogs"\nmsgstr[0] ""\nmsgstr[1] ""\n')[1].read_text()
    assert text.startswith(header) and 'msgstr[0] "DOGS"' in text and "msgstr[1]" not in text


def test_update_retries_omitted_entries(model):
    assert run_update(model, "a.json", '{"a": "dog?"}', min_confidence=0.5)[1].read_text() == '{"a": "dog?"}'
    assert run_update(model, "a.json", '{"a": "dog?"}')[1].read_text() == '{"a": "DOG?"}'


def test_xcstrings_gets_all_languages_in_place(model):
    Path("a.xcstrings").write_text(APP_CATALOGS["a.xcstrings"]({"a": "red dog", "b": "blue cat"}))
    localize(model, "a.xcstrings", "de,zh")
    replace_in_file("a.xcstrings", "red dog", "old dog")
    replace_in_file("a.xcstrings", "BLUE CAT", "edited")
    assert not localize(model, "a.xcstrings", "de,zh", update=True).errors
    strings = json.loads(Path("a.xcstrings").read_text())["strings"]
    values = [
        {lang: unit["stringUnit"]["value"] for lang, unit in entry["localizations"].items()}
        for entry in strings.values()
    ]
    assert values == [
        {"de": "OLD DOG", "en": "old dog", "zh-Hans": "OLD DOG"},
        {"de": "edited", "en": "blue cat", "zh-Hans": "edited"},
    ]


def test_update_merges_edited_markdown_by_line(model):
    _, output = run_update(model, "a.md", "A dog.\n\nA cat.\n\nA cow.\n\nA pig.\n")
    replace_in_file(output, "A CAT.", "Eine Katze.\n\nNachtrag.")
    replace_in_file(output, "A PIG.", "Ein Schwein.")
    result, _ = run_update(model, "a.md", "A hen.\n\nA cat.\n\nA cow.\n\nA fat pig.\n")
    assert model.texts == ["A hen.", "A fat pig."]
    assert output.read_text() == "A HEN.\n\nEine Katze.\n\nNachtrag.\n\nA COW.\n\nEin Schwein.\n"
    assert [notice.location for notice in result.notices] == ["line 9"]


def test_update_reuses_segments_of_docx_and_keeps_an_edited_one(model):
    def build_document(*texts):
        return build_docx("".join(f"<w:p>{build_docx_run(text)}</w:p>" for text in texts))

    run_update(model, "a.docx", build_document("dog", "cat"))
    _, output = run_update(model, "a.docx", build_document("dog", "cow"))
    assert model.texts == ["cow"] and "DOG" in read_docx_part(output.read_bytes())
    output.write_bytes(edited := build_document("Hund", "Kuh"))
    result, _ = run_update(model, "a.docx", build_document("hen"))
    assert output.read_bytes() == edited and [notice.message for notice in result.notices] == [updates.SOURCE_CHANGED]


@pytest.mark.parametrize("content", ["<<<<<<< HEAD", '{"version": 2, "languages": {}}'])
def test_invalid_state_file_is_rejected(model, content):
    Path(STATE_FILE_NAME).write_text(content)
    with pytest.raises(InputError, match="not a state file of version 1"):
        run_update(model, "a.txt", "dog")


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(*[st.sampled_from(["keep", "keep", "replace", "insert", "delete"])] * 2), max_size=8))
def test_line_merge_preserves_every_edit_and_applies_or_reports_every_change(operations):
    def apply_operations(side):
        lines = (
            {"keep": f"{n}\n", "replace": f"{n}-{side}\n", "insert": f"{n}\n{n}-{side}\n", "delete": ""}[pair[side]]
            for n, pair in enumerate(operations)
        )
        return "".join(lines).encode()

    base = "".join(f"{n}\n" for n in range(len(operations))).encode()
    edited, generated = apply_operations(0), apply_operations(1)
    merged, conflicts = merge_lines(compute_line_digests(base), edited, generated)
    base_lines, edited_lines, merged_lines = set(base.split()), set(edited.split()), set(merged.split())
    assert edited_lines - base_lines <= merged_lines and merged_lines.isdisjoint(base_lines - edited_lines)
    assert conflicts or set(generated.split()) - base_lines <= merged_lines
    assert merge_lines(compute_line_digests(base), base, generated) == (generated, [])
