"""Tests for the string formats of Rails, Android, Apple, Java and Qt apps."""

import json
import plistlib
import shutil
import subprocess
from xml.etree import ElementTree

import javaproperties
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from anytell.errors import InputError, LimitError
from tests.support.catalogs import APP_CATALOGS, build_android_resources, build_qt_catalog, build_qt_message
from tests.support.documents import collect_translator_inputs, translate_source

HOSTILE_TRANSLATION = '@l\'a "b" \\ <c> & ]]> é: #d 😀'
LRELEASE = shutil.which("lrelease", path="/usr/lib/qt6/bin") or shutil.which("lrelease")


def run_program(*command):
    if not command[0] or not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    result = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize("name", ["a.yml", "a.xml", "a.strings", "a.properties"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_identity_translation_preserves_bytes(name, newline):
    source = APP_CATALOGS[name]({"one": "A red dog", "two": 'It\'s "here"'}).replace("\n", newline)
    assert translate_source(name, source, str, to="en") == source


@pytest.mark.parametrize(
    "source, expected",
    [
        ("# top\nen:\n  a: A dog # note\n  b: 'it''s'\n", "# top\nde:\n  a: A DOG # note\n  b: 'IT''S'\n"),
        ('a: &pet "A red dog"\nb: *pet\n', 'a: &pet "A RED DOG"\nb: *pet\n'),
        ("😀: 😀 dog\r\nb: [a cat, {c: a cow}]\r\n", "😀: 😀 DOG\r\nb: [A CAT, {c: A COW}]\r\n"),
        ("a: | # note\n  A dog.\n\n  A cat.\n\nb: c\n", "a: | # note\n  A DOG.\n\n  A CAT.\n\nb: C\n"),
        ("a: >-\n    A red\n    dog.\n\n    A cat.\nb: 1\n", "a: >-\n    A RED DOG.\n\n    A CAT.\nb: 1\n"),
        ("a: one\n  two\n---\n- three\n", "a: ONE TWO\n---\n- THREE\n"),
        ("a: yes\nb: :sym\nc: 2024-01-02\nd: !ruby/sym x\ne: /path\ndate:\n  order: [year]\n", None),
    ],
)
def test_yaml_translates_string_values_in_their_style(source, expected):
    assert translate_source("a.yml", source) == (expected or source)


def test_yaml_quotes_scalars_that_yaml_1_1_reads_as_booleans():
    assert translate_source("de.yml", 'de: {"no": Nein}', {"Nein": "No"}, to="en") == 'en: {"no": "No"}'
    assert translate_source("en.yml", "en:\n  a: Yep\n", {"Yep": "y"}, to="no") == '"no":\n  a: "y"\n'


@pytest.mark.parametrize(
    "to, categories", [("ru", "zero one few many other"), ("ja", "zero other"), ("de", "zero one other")]
)
@pytest.mark.parametrize("is_flow", [False, True])
def test_yaml_plural_gets_categories_of_target(to, categories, is_flow):
    forms = {"zero": "No dogs", "one": "One dog", "other": "%{count} dogs"}
    source = yaml.dump({"en": {"dogs": forms, "z": "end"}}, default_flow_style=is_flow, sort_keys=False)
    output = yaml.safe_load(translate_source("en.yml", source, to=to))[to]
    assert list(output["dogs"]) == categories.split() and output["z"] == "END"
    assert output["dogs"]["zero"] == "NO DOGS"
    assert output["dogs"].get("one") == {"ru": "%{count} DOGS", "de": "ONE DOG"}.get(to)  # Russian `one` covers 21


def test_yaml_rejects_alias_bomb_deep_nesting_and_invalid_syntax():
    bomb = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
    for source in (bomb, "[" * 200 + "]" * 200):
        with pytest.raises(LimitError):
            translate_source("a.yml", source)
    with pytest.raises(InputError, match="line 2"):
        translate_source("a.yml", "a: b\nc: d: e\n")
    with pytest.raises(InputError, match="recursive"):
        translate_source("a.yml", "a: &a [*a]")


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.text("ab :#'\"\\-=!,?@|>é😀", min_size=1).map(str.strip).filter(bool))
def test_any_translation_is_read_back_as_text(translation):
    for source in ("a: dog", "a: 'dog'", '{a: dog, b: "dog"}', "a: |-\n  dog", "a: >-\n  dog"):
        assert yaml.safe_load(translate_source("a.yml", source, {"dog": translation}))["a"] == translation
    assert javaproperties.loads(translate_source("a.properties", "a dog", {"dog": translation})) == {"a": translation}


def test_yaml_output_is_read_by_ruby(tmp_path):
    translations = {"a": "No", "b": ":x", "c": "1,000", "d": HOSTILE_TRANSLATION}
    output = translate_source("en.yml", "en:\n  a: a\n  b: b\n  c: c\n  d: d\n", translations, to="no")
    (tmp_path / "no.yml").write_text(output, "utf-8")
    script = "puts JSON.dump(YAML.load_file(ARGV[0]))"
    assert json.loads(run_program("ruby", "-ryaml", "-rjson", "-e", script, tmp_path / "no.yml")) == {
        "no": translations
    }


@pytest.mark.parametrize(
    "source, expected",
    [
        (r"it\'s \"a\"\nb", r"IT\'S \"A\"\nB"),
        ('"  it\'s "', r"\u0020\u0020IT\'S\u0020"),
        ("\n  a red\n  dog\n", "A RED DOG"),
        ('a <b>red</b> <xliff:g id="n">dog %s</xliff:g>', 'A <b>RED</b> <xliff:g id="n">dog %s</xliff:g>'),
        ("<![CDATA[a <b>red</b> dog]]>", "<![CDATA[A <b>RED</b> DOG]]>"),
        ("a &lt;b>red&lt;/b> dog", "A &lt;b&gt;RED&lt;/b&gt; DOG"),
        (r"\u00e9t\u00e9 <!-- note -->", "ÉTÉ<!-- note -->"),
        ("@string/other name", "@string/other name"),
    ],
)
def test_android_unescapes_and_escapes_strings(source, expected):
    source, expected = (build_android_resources(f'<string name="a">{text}</string>') for text in (source, expected))
    assert translate_source("strings.xml", source) == expected


def test_android_translates_arrays_and_plurals_and_compiles(tmp_path):
    source = build_android_resources(
        '<string name="man">The man sleeps.</string><string name="odd">odd</string>'
        '<string name="id" translatable="false">Keep</string><color name="c">#fff</color>'
        '<string-array name="list"><item>odd</item></string-array>'
        '<plurals name="p"><item quantity="one">One file</item><item quantity="other">%d files</item></plurals>'
    )
    translations = {"The man sleeps.": "L'homme dort.", "odd": HOSTILE_TRANSLATION}
    output = translate_source("strings.xml", source, lambda text: translations.get(text, text), to="ru")
    assert r">L\'homme dort.<" in output and ">Keep<" in output
    forms = {item.get("quantity"): item.text for item in ElementTree.fromstring(output).iterfind("plurals/item")}
    assert forms == dict.fromkeys(("one", "few", "many", "other"), "%d files")
    (path := tmp_path / "values-ru" / "strings.xml").parent.mkdir()
    path.write_text(output, "utf-8")
    run_program("aapt2", "compile", path, "-o", tmp_path)
    assert HOSTILE_TRANSLATION[:-2] in run_program("aapt2", "dump", "apc", next(tmp_path.glob("*.flat")))


def test_xml_of_another_format_and_typescript_are_rejected():
    with pytest.raises(InputError, match="expected <resources>"):
        translate_source("pom.xml", "<project/>")
    with pytest.raises(InputError, match="not a Qt Linguist file"):
        translate_source("main.ts", "const a = 1;")


def test_apple_strings_round_trips_utf16_and_escapes():
    source = '/* "a" = "b"; */\n"k\\"1" = "say \\"hi\\"\\n\\U00e9 %@"; // c\nplain = word;\n"Short";\n'
    expected = '/* "a" = "b"; */\n"k\\"1" = "SAY \\"HI\\"\\nÉ %@"; // c\nplain = "WORD";\n"Short" = "SHORT";\n'
    assert translate_source("a.strings", source.encode("utf-16")) == expected.encode("utf-16")
    with pytest.raises(InputError, match="line 2"):
        translate_source("a.strings", '"a" = "b";\n"c" = "d"\n')
    with pytest.raises(InputError, match="compiled"):
        translate_source("a.strings", plistlib.dumps({"a": "b"}, fmt=plistlib.FMT_BINARY))


def test_stringsdict_gets_plural_categories_of_target():
    def build_entry(**forms):
        rule = {"NSStringFormatSpecTypeKey": "NSStringPluralRuleType", "NSStringFormatValueTypeKey": "d"} | forms
        return {"dogs": {"NSStringLocalizedFormatKey": "%#@dogs@", "dogs": rule}}

    source = plistlib.dumps(build_entry(one="%d dog", other="%d dogs"))
    expected = build_entry(one="%d DOG", few="%d DOGS", many="%d DOGS", other="%d DOGS")
    assert plistlib.loads(translate_source("a.stringsdict", source, to="pl")) == expected
    assert translate_source("a.stringsdict", source, str) == source


def test_xcstrings_adds_language_with_plural_variations():
    def build_unit(value, state="translated"):
        return {"stringUnit": {"state": state, "value": value}}

    plural = {"variations": {"plural": {"one": build_unit("%lld dog"), "other": build_unit("%lld dogs")}}}
    unchanged = {"Brand": {"shouldTranslate": False}, "Done": {"localizations": {"pl": build_unit("Gotowe")}}, "": {}}
    strings = unchanged | {"Open": {}, "dogs": {"localizations": {"en": plural}}}
    source = json.dumps({"sourceLanguage": "en", "strings": strings}, indent=2, separators=(",", " : "))
    output_text = translate_source("a.xcstrings", source, to="pl")
    output = json.loads(output_text)["strings"]
    assert output.items() >= unchanged.items() and '    "" : {\n\n    },\n' in output_text
    assert output["Open"] == {"localizations": {"pl": build_unit("OPEN", "needs_review")}}
    assert output["dogs"]["localizations"]["en"] == plural
    assert output["dogs"]["localizations"]["pl"]["variations"]["plural"] == {
        category: build_unit("%lld DOG" if category == "one" else "%lld DOGS", "needs_review")
        for category in ("few", "many", "one", "other")
    }
    with pytest.raises(InputError, match="not a string catalog"):
        translate_source("a.xcstrings", "[]")


def test_properties_preserves_keys_comments_and_encoding():
    source = "# note\r\na\\ b : caf\\u00e9 \\\r\n    noir\r\n! other\r\nurl=/a/b\r\nempty\r\n"
    expected = "# note\r\na\\ b : CAF\\u00c9 NOIR\r\n! other\r\nurl=/a/b\r\nempty\r\n"
    assert translate_source("a.properties", source) == expected
    assert translate_source("a.properties", "a=café") == "a=CAFÉ"
    assert translate_source("a.properties", b"a=caf\xe9", encoding="latin-1") == b"a=CAF\\u00c9"


def test_properties_doubles_apostrophes_only_for_message_format(tmp_path):
    source = "a=The friend of {0}\nb=The friend\nc=It''s '{'{0}'}'\nd={1,choice,0#The friend|1<The friend of {0}}\n"
    output = translate_source(
        "a.properties", source, lambda text: text.replace("The friend", "L'ami").replace("s", "z"), to="fr"
    )
    assert output.splitlines()[:2] == ["a=L''ami of {0}", "b=L'ami"]
    (tmp_path / "a.properties").write_text(output)
    (tmp_path / "Main.java").write_text(
        "class Main { public static void main(String[] args) throws Exception {"
        "var bundle = new java.util.PropertyResourceBundle(new java.io.FileInputStream(args[0]));"
        'for (var key : "a c d".split(" ")) System.out.println(java.text.MessageFormat'
        '.format(bundle.getString(key), "Bo", 2).replace((char) 0x2019, (char) 39)); } }'
    )
    lines = run_program(shutil.which("javac") and "java", tmp_path / "Main.java", tmp_path / "a.properties")
    assert lines.splitlines() == ["L'ami of Bo", "It'z {Bo}", "L'ami of Bo"]


@pytest.mark.parametrize(
    "to, forms", [("tr", ["%n FILES"]), ("fr", ["%n FILE", "%n FILES"]), ("ru", ["%n FILE", "%n FILES", "%n FILES"])]
)
def test_qt_uses_qt_form_count_and_compiles(to, forms, tmp_path):
    source = build_qt_catalog(
        build_qt_message("%n file(s)", attributes=' numerus="yes"')
        + build_qt_message("&amp;Open %1")
        + '<message><source>Old</source><translation type="vanished"></translation></message>'
    )
    output = translate_source("app.ts", source, to=to)
    root = ElementTree.fromstring(output)
    assert [form.text for form in root.iter("numerusform")] == forms and root.get("language") == to
    assert [element.text for element in root.iter("translation")][1:] == ["&OPEN %1", None]
    (tmp_path / "app.ts").write_text(output)
    messages = run_program(LRELEASE, tmp_path / "app.ts")
    assert "2 unfinished" in messages and "plural forms" not in messages


def test_qt_preserves_translations_and_rejects_second_language():
    source = build_qt_catalog(build_qt_message("Open", "Öffnen") + build_qt_message("Close"), "de_DE")
    assert collect_translator_inputs("a.ts", source) == ["Close"]
    with pytest.raises(InputError, match="already has translations into de_DE"):
        translate_source("a.ts", source, to="fr")
    template = build_qt_catalog(build_qt_message("", "Open", ' id="open"'), "en_US")
    assert ">OPEN</translation>" in translate_source("a.ts", template)
