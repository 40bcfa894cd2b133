"""Tests for catalog strings: format arguments, ICU syntax, plural forms, accelerators and inline markup."""

import json
import re

import polib
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anytell.inputs.languages import select_plural_category
from tests.support.consumers import compile_catalog, format_icu_message, parse_restructured_text, render_commonmark
from tests.support.documents import (
    build_trans_unit,
    build_xliff,
    collect_translator_inputs,
    translate_source,
    translate_to_reversed,
    translate_to_uppercase,
)

property_settings = settings(max_examples=30, derandomize=True, deadline=None, database=None)


def build_po(msgid, flags="", msgid_plural=None):
    values = f'msgid_plural "{msgid_plural}"\nmsgstr[0] ""\nmsgstr[1] ""' if msgid_plural else 'msgstr ""'
    return f'{f"#, {flags}\n" if flags else ""}msgid "{polib.escape(msgid)}"\n{values}\n'


def translate_string(text, translator=translate_to_uppercase, to="de"):
    return json.loads(translate_source("a.json", json.dumps({"key": text}), translator, to=to))["key"]


@st.composite
def generate_faulty_translator(draw):
    """Return a translator that drops, duplicates and reorders words and tags, and inserts syntax characters."""
    random = draw(st.randoms(use_true_random=True))
    operations = draw(st.sets(st.sampled_from(["drop", "duplicate", "shuffle", "insert"]), min_size=1))

    def translate_text(text):
        words = re.findall(r"<[^<>]*>|[^\s<]+", text)
        if "drop" in operations:
            words.pop(random.randrange(len(words)))
        if "duplicate" in operations and words:
            words.append(random.choice(words))
        if "insert" in operations:
            words.insert(random.randint(0, len(words)), random.choice(["%", "{", "}", "l'", "#", "50% de"]))
        if "shuffle" in operations:
            random.shuffle(words)
        return " ".join(words).replace("' ", "'")

    return translate_text


def test_reordered_printf_arguments_get_positions():
    msgid = "%d dogs in the garden of %s"
    output = translate_source("a.po", build_po(msgid, "c-format"), lambda _: "<x2/>花园里的<x1/>只狗", to="zh")
    assert compile_catalog(output).gettext(msgid) == "%2$s花园里的%1$d只狗"


@pytest.mark.parametrize("msgid, flags", [("%d dogs of %s", "python-format"), ("%*d dogs of %s", "c-format")])
def test_arguments_retain_order_where_positions_are_invalid(msgid, flags):
    output = translate_source("a.po", build_po(msgid, flags), translate_to_reversed)
    assert compile_catalog(output).gettext(msgid) == msgid.replace("dogs of", "OF DOGS")


def test_anonymous_brace_arguments_retain_order():
    assert translate_string("{} of {:.1f} done", translate_to_reversed) == "{} OF {:.1f} DONE"


@property_settings
@given(
    st.lists(
        st.sampled_from(["%d", "%s", "%.2f", "%'lu", "% d", "100%%", "red", "dog.", "\n", "<b>a</b>"]), max_size=6
    ),
    generate_faulty_translator(),
)
def test_msgfmt_accepts_output_of_faulty_translator(words, translator):
    msgid = " ".join(["The", *words])
    assert compile_catalog(translate_source("a.po", build_po(msgid, "c-format"), translator)).gettext(msgid)


@property_settings
@given(
    st.lists(
        st.sampled_from(["{1}", "<b>{1}</b>", "red", "'{'", "{0, plural, one {# a} other {# b of {1}}}"]), max_size=4
    ),
    generate_faulty_translator(),
)
def test_icu_formats_every_argument_after_faulty_translator(words, translator):
    source = " ".join(["The", *words, "{0, number} {1}"])
    expected, output = (
        format_icu_message(pattern, "pl", 22, "Ann") for pattern in (source, translate_string(source, translator, "pl"))
    )
    assert [output.count(text) for text in ("Ann", "22", "{")] == [expected.count(text) for text in ("Ann", "22", "{")]


@pytest.mark.parametrize("template", ["%s", "{1, select, other {%s}}"])
def test_icu_apostrophe_does_not_quote_markup(template):
    output = translate_string(template % "The {0} is on the <b>water</b>", lambda _: "L'<x1/> est sur l'<g1>eau</g1>")
    assert format_icu_message(output, "fr", "oie", "a") == "L’oie est sur l’<b>eau</b>"


def test_icu_quoted_brace_is_preserved():
    output = translate_string("Type '{' in {0, plural, other {a '}' line}}", to="ja")
    assert format_icu_message(output, "ja", 1) == "TYPE { IN A } LINE"


def test_po_numeric_escape_sequences_are_decoded():
    output = translate_source("a.po", 'msgid "caf\\303\\251\\x21\\033"\nmsgstr ""\n')
    assert compile_catalog(output).gettext("café!\x1b") == "CAFÉ!\x1b"


def test_java_format_doubles_apostrophes():
    output = translate_source("a.po", build_po("The friend of {0}", "java-format"), lambda _: "L'ami d'<x1/>")
    assert compile_catalog(output).gettext("The friend of {0}") == "L''ami d''{0}"


RUSSIAN_FILES = {
    "One file": "Один файл",
    "21 files": "21 файл",
    "2 files": "2 файла",
    "5 files": "5 файлов",
    "<x1/> files": "<x1/> файла",
    "<x1/> file": "<x1/> файл",
    "None": "Нет",
}


def test_icu_plural_gets_target_categories():
    output = translate_string("{0, plural, =0 {None} one {One file} other {# files}}", RUSSIAN_FILES, "ru")
    expected = {0: "Нет", 1: "Один файл", 3: "3 файла", 11: "11 файлов", 31: "31 файл"}
    assert {count: format_icu_message(output, "ru", count) for count in expected} == expected
    assert translate_string("{n, plural, one {# a} other {# b}}", to="ja") == "{n, plural, other {# B}}"
    ordinal = "{n, selectordinal, one {#st} two {#nd} few {#rd} other {#th}}"
    assert translate_string(ordinal, {"4th": "4.", "<x1/>th": "<x1/>te"}) == "{n, selectordinal, other {#.}}"


def test_po_form_for_several_counts_includes_count():
    catalog = compile_catalog(
        translate_source("a.po", build_po("One file", "c-format", "%d files"), RUSSIAN_FILES, to="ru")
    )
    assert [catalog.ngettext("One file", "", count) % count for count in (31, 3, 11)] == [
        "31 файл",
        "3 файла",
        "11 файлов",
    ]


@pytest.mark.parametrize("language", ["ga", "cy", "mt", "is", "mk", "ar", "pl", "lv", "he", "fr", "ja", "tr", "ro"])
def test_po_plural_rule_agrees_with_cldr(language):
    catalog = compile_catalog(translate_source("a.po", build_po("%d file", "c-format", "%d files"), to=language))
    pairs = {(catalog.plural(count), select_plural_category(language, count)) for count in range(300)}
    assert len(pairs) == len(dict(pairs)) == len({category for _, category in pairs})


def test_i18next_keys_get_target_categories():
    source = {"file_zero": "None", "file_one": "{{count}} file", "kind_other": "None", "file_other": "{{count}} files"}
    expected = {
        "file_zero": "Нет",
        "file_one": "{{count}} файл",
        "file_few": "{{count}} файла",
        "file_many": "{{count}} файлов",
        "file_other": "{{count}} файла",
        "kind_other": "Нет",
    }
    for indent in (None, 2):
        output = translate_source("a.json", json.dumps({"a": source}, indent=indent), RUSSIAN_FILES, to="ru")
        assert output == json.dumps({"a": expected}, indent=indent, ensure_ascii=False)
    assert translate_source("a.json", '{"one": "a dog", "other": "dogs"}', to="ja") == '{"other": "DOGS"}'


@pytest.mark.parametrize(
    "label, translations, expected",
    [
        ("&File", {"File": "Datei"}, "&Datei"),
        ("E&xit", {"Exit": "退出"}, "退出(&X)"),
        ("E_xit", {"Exit": "Beenden"}, "_Beenden"),
        ("Close the wi&ndow", {"Close the window": "Fenster zu"}, "Fe&nster zu"),
        ("Save _As...", {"Save As...": "另存为..."}, "另存为(_A)..."),
        ("文件(&F)", {"文件": "File"}, "&File"),
        ("&Cut and paste", {"Cut and paste": "Cut & paste"}, "&Cut && paste"),
        ("Drag && &drop", {"Drag & drop": "Ziehen & ablegen"}, "&Ziehen && ablegen"),
        ("R&D costs", {"R&D costs": "F&E-Kosten"}, "F&E-Kosten"),
        ("Enter file_name", {"Enter file_name": "file_name eingeben"}, "file_name eingeben"),
    ],
)
def test_accelerator_is_removed_and_reinserted(label, translations, expected):
    assert translate_string(label, translations) == expected


@pytest.mark.parametrize(
    "text, expected_inputs",
    [
        ("{n} book | {n} books", ["<x1/> book", "<x1/> books"]),
        ("{0} no dog|[1,19] some dogs|[20,*] many", ["no dog", "some dogs", "many"]),
        ("The [b]red[/b] [url=a.html]dog[/url] [sic]", ["The <g1>red</g1> <g2>dog</g2> [sic]"]),
        (
            "The dog of %name% has %#@files@, %'d, %<PRIu64>, @:shop.name",
            ["The dog of <x1/> has <x2/>, <x3/>, <x4/>, <x5/>"],
        ),
        ("De l'{item} qui n'est pas là", ["De l'<x1/> qui n'est pas là"]),
        ("Go _right now_", ["Go <g1>right now</g1>"]),
        ("§aThe dog sleeps§r", ["The dog sleeps"]),
        ("See §5 for 50% off", ["See §5 for 50% off"]),
        ("Run <code>make all</code> or `go on` **now**", ["Run <x1/> or <x2/> <g1>now</g1>"]),
        *[
            (text, [])
            for text in ["MMMM d, yyyy", "h:mm a", "F j, Y", "%B %d, %Y", "translator-credits", "default:LTR"]
        ],
        *[(text, [text]) for text in ["Add", "Mass", "Yes", "I see"]],
    ],
)
def test_message_syntax_is_not_translator_input(text, expected_inputs):
    assert collect_translator_inputs("a.po", build_po(text)) == expected_inputs
    assert polib.pofile(translate_source("a.po", build_po(text), str))[0].msgstr == text


def test_markdown_link_in_message_remains_valid():
    output = translate_string("Open the [red door](door.html) now.", lambda _: "Die <g1> rote [Tür </g1> öffnen.")
    assert re.search(r'<a href="door.html">rote Tür</a>', render_commonmark(output))


def test_sphinx_markup_remains_valid():
    source = "Read :ref:`the red book <red-book>` or `this <https://example.org>`_ now::"
    output = translate_string(source, lambda _: "请读<g1>红书</g1>或<g2>这个</g2>吧：", "zh")
    document = parse_restructured_text(f"{output}\n\n    code")
    assert [node.astext() for node in document.findall(lambda node: node.tagname.startswith("literal"))] == [
        "红书 <red-book>",
        "code",
    ]
    assert next(document.findall(lambda node: node.tagname == "reference"))["refuri"] == "https://example.org"


def test_omitted_translation_leaves_entry_empty():
    translations = {"One. Two.": "Eins.", "Three": None, "Four": "Vier"}
    output = translate_source("a.po", build_po("One. Two.\n\nThree") + "\n" + build_po("Four"), translations)
    assert [(entry.msgstr, entry.fuzzy) for entry in polib.pofile(output)] == [("", False), ("Vier", True)]
    xliff = build_xliff(build_trans_unit("Three"))
    assert translate_source("a.xlf", xliff, translations) == xliff
    assert translate_string("Three", translations) == "Three"
