"""Tests of the `translate` subcommand, with a fake model that translates to uppercase."""

import argparse
import io
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from anytell.apps import arguments
from anytell.apps.commands import translate
from anytell.errors import InputError, LimitError, UsageError
from anytell.localization import segments
from anytell.runtime.results import Result
from tests.support.documents import translate_to_uppercase


@pytest.fixture
def model_calls(monkeypatch, tmp_path):
    """Install the fake model, and return the list that records the (texts, options) of each call."""
    recorded_calls = []

    def translate_texts(texts, to, **options):
        recorded_calls.append((texts, options))
        return [Result(translate_to_uppercase(text), to, 0.5) for text in texts]

    model = SimpleNamespace(translation_languages=("de", "zh"), source_languages=("en",), translate=translate_texts)
    monkeypatch.setattr(arguments, "load_model", lambda _: model)
    monkeypatch.chdir(tmp_path)
    return recorded_calls


@pytest.fixture
def run_translate(model_calls, monkeypatch, capsysbinary):
    """Return a function that runs the subcommand, reading `chunks` from stdin, and returns (status, stdout, stderr)."""

    def run_with_stdin(command_line, chunks=()):
        chunks = iter(chunks)
        stream = SimpleNamespace(read1=lambda _: next(chunks, b""))
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=stream, isatty=lambda: False))
        parser = argparse.ArgumentParser()
        translate.add_arguments(parser)
        args = parser.parse_args(["--to", "de-AT", *command_line.split()])
        return translate.run_command(args), *capsysbinary.readouterr()

    return run_with_stdin


def test_translate_outputs_one_line_or_record_per_argument(run_translate):
    assert run_translate("one two") == (0, b"ONE\nTWO\n", b"")
    assert json.loads(run_translate("é --format jsonl")[1]) == {
        "text": "É",
        "lang": "de",
        "confidence": 0.5,
        "model": "",
    }


@pytest.mark.parametrize("chunk_size", [1, 2, 100])
def test_translate_splits_stdin_only_on_lf_and_crlf_for_any_chunk_size(run_translate, chunk_size):
    data = "\ufeffé\r\n\n  b\u2028c\rd\x0ce \nf".encode()
    chunks = [data[start : start + chunk_size] for start in range(0, len(data), chunk_size)]
    assert run_translate("", chunks)[1].decode() == "É\r\n\n  B\u2028C\rD\x0cE \nF\n"
    records = run_translate("--format jsonl", chunks)[1].decode().splitlines()
    assert [json.loads(record)["text"] for record in records] == ["É", "", "  B\u2028C\rD\x0cE ", "F"]


def test_translate_reports_and_omits_low_confidence_lines(run_translate, monkeypatch):
    def translate_with_confidence(texts, to, **_):
        return [Result(translate_to_uppercase(text), to, 0.2 if "?" in text else 0.9) for text in texts]

    monkeypatch.setattr(arguments.load_model(None), "translate", translate_with_confidence)
    assert run_translate("a b? c") == (0, b"A\nB?\nC\n", b"anytell: low confidence in 1 of 3 lines: 'b?' (20%)\n")
    assert run_translate("a? b? c? d --model small")[2].count(b"omit --model") == 1
    status, stdout, stderr = run_translate("a b? c --min-confidence 0.3")
    assert (status, stdout) == (0, b"A\n\nC\n") and b"'b?': omitted" in stderr
    Path("note.txt").write_text("one\n\ntwo?\n")
    assert run_translate("--file note.txt --min-confidence 0.3")[1] == b"ONE\n\ntwo?\n"


def test_translate_writes_each_line_before_reading_the_next(run_translate, capsysbinary):
    def generate_stdin_chunks():
        yield b"a\n"
        assert capsysbinary.readouterr().out == b"A\n"
        yield b"b\n"

    assert run_translate("", generate_stdin_chunks())[1] == b"B\n"


def test_translate_reports_undecodable_line_and_continues(run_translate):
    status, stdout, stderr = run_translate("", [b"a\ncaf\xe9\nb\n"])
    assert (status, stdout) == (1, b"A\ncaf\xe9\nB\n") and b"line 2" in stderr
    assert run_translate("--encoding cp1252", [b"caf\xe9\n"]) == (0, "CAFÉ\n".encode(), b"")


def test_translate_rejects_line_above_size_limit(run_translate, monkeypatch):
    monkeypatch.setattr(translate, "MAX_BYTES", 100)
    with pytest.raises(LimitError):
        run_translate("", iter(lambda: b"aaaa", None))
    with pytest.raises(LimitError):
        run_translate("", [b"a" * 99, b"aa\n"])
    assert run_translate("", [b"a" * 99, b"a\na", b"a" * 99])[0] == 0


def test_translate_reports_invalid_line_and_continues(run_translate, monkeypatch):
    def translate_or_raise(texts, to, **_):
        if "bad" in texts:
            raise LimitError("too deep")
        return [Result(text.upper(), to, 1.0) for text in texts]

    monkeypatch.setattr(arguments.load_model(None), "translate", translate_or_raise)
    assert run_translate("", [b"a\nbad\nb\n"]) == (1, b"A\nbad\nB\n", b"anytell: line 2 was not translated: too deep\n")


def test_translate_localizes_directory_with_memory_and_report(run_translate):
    Path("docs").mkdir()
    Path("docs/a.md").write_text("# Title\n\nA dog.\n\nA cat.\n")
    Path("de.po").write_text('msgid ""\nmsgstr "Language: de\\n"\n\nmsgid "A dog."\nmsgstr "Ein Hund."\n')
    command_line = "--file docs --to de,zh --output site/{lang} --memory de.po --report r.csv --min-confidence 0.6"
    status, stdout, stderr = run_translate(command_line)
    assert (status, stdout) == (0, b"") and stderr.endswith(b"files: 2 translated, 0 copied, 0 unchanged, 0 failed\n")
    assert Path("site/de/a.md").read_text() == "# Title\n\nEin Hund.\n\nA cat.\n"
    assert f"{Path('docs/a.md')},de,line 5,A cat.,A CAT.,0.500,yes" in Path("r.csv").read_text("utf-8-sig").splitlines()
    assert run_translate("--memory de.po", [b"A dog. A cow.\n"])[1] == b"Ein Hund. A COW.\n"


def test_translate_writes_qt_catalog_despite_video_suffix(run_translate):
    Path("a.ts").write_text("<TS><context><message><source>dog</source></message></context></TS>")
    assert run_translate("--file a.ts --output b.ts")[0] == 0 and "DOG" in Path("b.ts").read_text()


def test_translate_writes_document_to_stdout_or_output_file(run_translate, model_calls, tmp_path):
    (tmp_path / "a.csv").write_bytes(b"id,text\r\nx,tea\r\n")
    assert run_translate("--file a.csv --column text")[1] == b"id,text\r\nx,TEA\r\n"
    (tmp_path / "b.csv").write_bytes(b"existing")
    with pytest.raises(InputError, match="--overwrite"):
        run_translate("--file a.csv --column text --output b.csv")
    assert len(model_calls) == 1 and (tmp_path / "b.csv").read_bytes() == b"existing"
    assert run_translate("--file a.csv --column text --output b.csv --overwrite") == (0, b"", b"")
    assert (tmp_path / "b.csv").read_bytes() == b"id,text\r\nx,TEA\r\n"


def test_translate_chunks_long_document_and_shows_progress_bar(run_translate, model_calls, tmp_path, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(segments, "CHUNK_SIZE", 6)
    monkeypatch.setattr(translate, "PROGRESS_DELAY_SECONDS", 0)
    (tmp_path / "a.txt").write_bytes(b"one\ntwo\nsix\n")
    assert run_translate("--file a.txt")[1] == b"ONE\nTWO\nSIX\n"
    assert [texts for texts, _ in model_calls] == [["one", "two"], ["six"]] and "char" in terminal.getvalue()


def test_translate_passes_source_language_and_glossary_to_model(run_translate, model_calls, tmp_path):
    (tmp_path / "terms.tsv").write_text("en\tde\ncar\tWagen\n")
    run_translate("car --from en-GB --glossary terms.tsv --beams 2")
    assert model_calls == [(["car"], {"source": "en", "glossary": {"car": "Wagen"}, "beams": 2})]


@pytest.mark.parametrize(
    "command_line, error_type, message",
    [
        ("hi --to xx", UsageError, "de, zh"),
        ("hi --from xx", UsageError, "from en"),
        ("hi --file a.txt", UsageError, "got both"),
        ("README.md", UsageError, "--file README.md"),
        ("hi --update", UsageError, "requires --file"),
        ("hi --to de,zh", UsageError, "requires --file"),
        ("--file a.txt --report r.txt", UsageError, ".csv or .html"),
        ("hi --column text", UsageError, "CSV"),
        ("hi --encoding hex", UsageError, "encoding"),
        ("hi --output .", UsageError, "directory"),
        ("hi --output no/b.txt", InputError, "directory"),
        ("--file a.txt --format jsonl", UsageError, "preserves the document format"),
        ("--file missing.txt", FileNotFoundError, "missing"),
    ],
)
def test_translate_rejects_invalid_arguments_before_calling_model(
    run_translate, model_calls, command_line, error_type, message
):
    with pytest.raises(error_type, match=message):
        run_translate(command_line)
    assert not model_calls
