"""Tests of `localize` on directories, and of translation memories and reports."""

from pathlib import Path

import pytest

from anytell import localize
from anytell.errors import InputError, UsageError
from anytell.localization.memory import read_memories
from anytell.localization.report import format_report
from anytell.localization.state import STATE_FILE_NAME
from tests.support.catalogs import APP_CATALOGS
from tests.support.documents import PO_HEADER, build_trans_unit, build_xliff


def write_files(contents):
    for name, content in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content, "utf-8")


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "source, to, expected",
    [
        ("res/values/strings.xml", "pt-BR", "res/values-pt-rBR/strings.xml"),
        ("res/values-en-night/strings.xml", "he", "res/values-iw-night/strings.xml"),
        ("res/values/strings.xml", "zh-Hant", "res/values-zh-rTW/strings.xml"),
        ("Base.lproj/Main.strings", "zh", "zh-Hans.lproj/Main.strings"),
        ("messages.properties", "pt-BR", "messages_pt_BR.properties"),
        ("i18n/app_en_US.ts", "de", "i18n/app_de.ts"),
        ("locales/devise.en.yml", "pt-BR", "locales/devise.pt-BR.yml"),
        ("locales/en/user_id.json", "de", "locales/de/user_id.json"),
        ("_locales/en/messages.json", "zh", "_locales/zh_CN/messages.json"),
        ("po/app.pot", "de", "po/de.po"),
        ("app.json", "de", "app.de.json"),
    ],
)
@pytest.mark.parametrize("is_directory", [True, False])
def test_output_follows_naming_convention(model, source, to, expected, is_directory):
    write_files({f"app/{source}": APP_CATALOGS["a" + Path(source).suffix]({"a": "red dog"})})
    for _ in range(2):  # the second run must not take the translation for a source
        assert not localize(model, "app" if is_directory else f"app/{source}", to, update=True).errors
    assert {name for name in list_files("app") if STATE_FILE_NAME not in name} == {source, expected}
    assert "RED DOG" in Path("app", expected).read_text()


def test_directory_translates_documents_copies_other_files_and_continues_after_error(model):
    copied = {"img/a.png": "png", "package.json": '{"name": "my app"}', "main.ts": "let a", "raw/b.md": "raw text"}
    write_files({f"docs/{name}": text for name, text in copied.items()})
    write_files(
        {"docs/a.md": "A dog.", "docs/bad.json": "{", "docs/z/b.txt": "A dog.", "docs/.git/HEAD": "", "secret": ""}
    )
    Path("docs/link.txt").symlink_to("../secret")
    progress = []
    result = localize(
        model, "docs", ["de", "fr"], "docs/{lang}", exclude="raw", on_progress=lambda *args: progress.append(args)
    )
    assert list_files("docs/de") == list_files("docs/fr") == {"a.md", "z/b.txt", *copied}
    assert all(Path("docs/fr", name).read_text() == text for name, text in copied.items())
    assert len(result.errors) == 2 and "bad.json" in result.errors[0] and model.texts == ["A dog."] * 2
    assert progress == sorted(progress) and progress[-1] == (26, 26)
    assert localize(model, "docs", "de", "docs/{lang}", exclude="raw").translated == []
    assert list_files("docs/de") == list_files("docs/fr")


def test_interrupted_run_resumes_and_existing_file_is_never_replaced(model, monkeypatch):
    write_files({"docs/a.txt": "dog", "docs/b.txt": "cat", "docs/c.txt": "cow", "out/c.txt": "mine"})
    translate_texts = model.translate

    def interrupt_at_cat(texts, **options):
        if "cat" in texts:
            raise KeyboardInterrupt
        return translate_texts(texts, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model, "translate", interrupt_at_cat)
        localize(model, "docs", "de", "out")
    result = localize(model, "docs", "de", "out")
    assert model.texts == ["dog", "cat"] and "--update" in result.errors[0] and Path("out/c.txt").read_text() == "mine"
    Path("docs/a.txt").unlink()
    assert [notice.file.name for notice in localize(model, "docs", "de", "out", update=True).notices] == ["a.txt"]
    localize(model, "docs", "de", "out", overwrite=True)
    assert Path("out/c.txt").read_text() == "COW" and Path("out/a.txt").exists()


def test_translations_in_source_directory_are_used_and_source_is_never_replaced(model):
    write_files({"app/en.json": '{"a": "dog", "b": "cat"}', "app/de.json": '{"a": "Hund"}', "app/fr.json": "{}"})
    localize(model, "app", "de", "out")
    assert list_files("out") == {"de.json", "fr.json", STATE_FILE_NAME}
    assert Path("out/de.json").read_text() == '{"a": "Hund", "b": "CAT"}'
    assert "would be replaced" in localize(model, "app", "en", overwrite=True).errors[0]
    with pytest.raises(UsageError, match="lang"):
        localize(model, "app/en.json", "de,fr", "one.json")


def test_existing_translations_are_recognized_in_any_spelling(model):
    android_catalog = APP_CATALOGS["a.xml"]({"a": "dog"})
    files = dict.fromkeys(("en.json", "pt_BR.json", "zh-cn.json", "no.json", "zu.json"), '{"a": "dog"}')
    files |= dict.fromkeys(("values/a.xml", "values-b+sr+Latn/a.xml", "values-fr/extra.xml"), android_catalog)
    write_files({f"app/{name}": content for name, content in files.items()})
    assert not localize(model, "app", "pt-BR", update=True).errors
    assert list_files("app") == {*files, "values-pt-rBR/a.xml", STATE_FILE_NAME}


def test_memory_takes_precedence_for_strings_sentences_and_tagged_text(model):
    def build_unit(source, target):
        return (
            f'<tu><tuv xml:lang="en-US"><seg>{source}</seg></tuv><tuv xml:lang="de-DE"><seg>{target}</seg></tuv></tu>'
        )

    bold = '<bpt i="1">&lt;b></bpt>{}<ept i="1">&lt;/b></ept>'.format
    units = build_unit("A dog.", "Ein Hund.") + build_unit(f"A {bold('red')} cat", f"Eine {bold('rote')} Katze")
    xliff_units = build_trans_unit("hen", "<target>Huhn</target>") + build_trans_unit(
        "elk", '<target state="new">x</target>'
    )
    write_files(
        {
            "m.tmx": f"<tmx><body>{units}</body></tmx>",
            "m.po": PO_HEADER + 'msgid "%d cows\\n"\nmsgstr "%d Kühe\\n"\n\n#, fuzzy\nmsgid "pig"\nmsgstr "x"\n',
            "m.xlf": build_xliff(xliff_units),
            "app/a.json": '["%d cows\\n", "A <b>red</b> cat", "hen", "pig", "elk"]',
            "app/a.md": "A dog. A fox.\n\nA **red** cat\n",
        }
    )
    localize(model, "app", "de", "out", memory=["m.tmx", "m.po", "m.xlf"])
    assert Path("out/a.json").read_text("utf-8") == '["%d Kühe\\n", "Eine <b>rote</b> Katze", "Huhn", "PIG", "ELK"]'
    assert Path("out/a.md").read_text() == "Ein Hund. A FOX.\n\nEine **rote** Katze\n"
    with pytest.raises(InputError, match="into fr"):
        read_memories(["m.po"], None, ["fr"])


def test_report_lists_locations_and_escapes_text(model):
    write_files(
        {"app/a.json": '{"menu": {"a": "=sum?", "b": "fine"}}', "app/b.html": "<p>ok\n<p>a <b>b</b>\n<p>&lt;script?"}
    )
    segments = localize(model, "app", "de", "out").low_confidence_segments
    assert [(segment.location, segment.source) for segment in segments] == [
        ("menu > a", "=sum?"),
        ("line 3", "<script?"),
    ]
    assert ",'=sum?,'=SUM?,0.200," in format_report(segments, "r.csv").decode()
    assert b"&lt;script?" in (page := format_report(segments, "r.html")) and b"<script" not in page
