import csv
import gzip
import io
import lzma
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anytell.errors import InputError, LimitError
from anytell.inputs import files
from anytell.inputs.tables import format_csv_row, parse_table, unescape_cell
from anytell.inputs.text.glossary import read_glossary
from anytell.inputs.text.sentences import find_sentence_boundaries

PROPERTY_SETTINGS = settings(max_examples=100, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("lang", "sentences"),
    [
        ("en", ['He said "Go home. ', 'Now go." ', '"No!" she said. ', "It is 3.5 m.\n", "Yes"]),
        ("de", ["Der 2. Weltkrieg endete z. B. am 8. Mai. ", "„Gut.“ ", "Er ging."]),
        ("fr", ["M. Dupont est là ! ", "« Oui. ", "Non. » ", "Il part."]),
        ("zh", ["你好。", "“走吧。", "现在走。”", "他走了！"]),
    ],
)
def test_find_sentence_boundaries_handles_quotes_and_abbreviations(lang, sentences):
    text = "".join(sentences)
    offsets = [0, *find_sentence_boundaries(text, lang), len(text)]
    assert [text[start:end] for start, end in pairwise(offsets)] == sentences


@pytest.mark.parametrize(
    ("filename", "encode"),
    [
        ("a.txt", lambda text: text.encode("utf-8-sig")),
        ("a.txt", lambda text: text.encode("utf-16")),
        ("a.txt.XZ", lambda text: lzma.compress(text.encode())),
        ("a.txt.gz", lambda text: gzip.compress(text.encode())),
    ],
)
def test_read_text_preserves_line_endings(tmp_path, filename, encode):
    (tmp_path / filename).write_bytes(encode("Grüße\r\n猫\n"))
    assert files.read_text(tmp_path / filename) == "Grüße\r\n猫\n"


def test_read_text_requires_explicit_legacy_encoding(tmp_path):
    (path := tmp_path / "a.txt").write_bytes("a\nGrüße".encode("cp1252"))
    with pytest.raises(InputError, match=r"line 2.*UTF-8"):
        files.read_text(path)
    assert files.read_text(path, "cp1252") == "a\nGrüße"


def test_read_text_rejects_truncated_and_oversized_archives(tmp_path, monkeypatch):
    (path := tmp_path / "a.xz").write_bytes(lzma.compress(b"a" * 100)[:-9])
    with pytest.raises(InputError, match="decompressed"):
        files.read_text(path)
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 10)
    with pytest.raises(LimitError):
        files.read_text(path)


@pytest.mark.parametrize("supports_hard_links", [True, False])
def test_write_atomic_replaces_file_only_with_overwrite(tmp_path, monkeypatch, supports_hard_links):
    def raise_permission_error(*_):
        raise PermissionError(1, "Operation not permitted")

    if not supports_hard_links:
        monkeypatch.setattr(Path, "hardlink_to", raise_permission_error)
    files.write_atomic(path := tmp_path / "a.txt", b"one", overwrite=False)
    path.chmod(0o600)
    with pytest.raises(FileExistsError):
        files.write_atomic(path, b"two", overwrite=False)
    assert path.read_bytes() == b"one"
    files.write_atomic(path, b"three", overwrite=True)
    assert (path.read_bytes(), path.stat().st_mode & 0o777, list(tmp_path.iterdir())) == (b"three", 0o600, [path])


@pytest.mark.parametrize(
    "text",
    [
        'id,text\n1,"a, b"\n2,c\n',
        "ID ;Text\r\n1;a, b\r\n;\r\n\r\n2;c",
        "sep=;\nid;text\n1;a, b\n2;c\n",
        'id, text\n1, "a, b"\n2, c\n',
        "My export\r\rtext\tid\tmore\ra, b\t1\t\rc\t2",
        '"id"\t"text"\n"1"\t"a, b"\n"2"\t"c"\n',
        'id\ttext\n1\t"a, b"\n2\tc\n',
    ],
)
def test_parse_table_detects_dialect_and_header(text):
    assert parse_table(text, "t.csv").select_columns(["id"], ["text"]) == [["1", "a, b"], ["2", "c"]]


@pytest.mark.parametrize(
    "rows", [[['"Go', '"Geh'], ['now"', 'jetzt"']], [['"Go', "Geh"], ['now"', "jetzt"]], [['"Go."', "Geh\u2028\r."]]]
)
def test_parse_table_preserves_literal_quotes_in_tsv(rows):
    assert parse_table("".join("\t".join(row) + "\n" for row in rows), "t.tsv").rows == rows


@pytest.mark.parametrize(
    ("text", "error_pattern"),
    [
        ("id,text\n1,a\n2,b, c\n", "row 3: expected 2 cells"),
        ('id,text\n1,"a\n2,b\n', "row 2: a quoted cell"),
        ("id,text,Text\n1,a,b\n", "more than one column"),
        ("id,words\n1,a\n", "columns 'id', 'text'"),
    ],
)
def test_select_columns_rejects_malformed_table(text, error_pattern):
    with pytest.raises(InputError, match=error_pattern):
        parse_table(text, "t.csv").select_columns(["id"], ["text"])


CELL_STRATEGY = st.text(st.sampled_from("ab ,;\"'=-\n猫"), max_size=8)


@PROPERTY_SETTINGS
@given(st.lists(st.tuples(CELL_STRATEGY, CELL_STRATEGY), min_size=1, max_size=5), st.sampled_from(",;"))
def test_parse_table_round_trips_csv_writer_output(rows, delimiter):
    rows = [["en", "de"], *map(list, rows)]
    csv.writer(buffer := io.StringIO(), delimiter=delimiter).writerows(rows)
    assert parse_table(buffer.getvalue(), "t.csv").rows == rows


@PROPERTY_SETTINGS
@given(CELL_STRATEGY)
def test_format_csv_row_escapes_formulas_reversibly(text):
    ((cell, _),) = csv.reader([format_csv_row(text, "x")])
    assert not cell.lstrip().startswith(("=", "-"))
    assert unescape_cell(cell) == text


@pytest.mark.parametrize(
    ("filename", "text"),
    [
        ("terms.tsv", "key ring\tSchlüsselring\n"),
        ("terms.txt", "key ring,Schlüsselring\n"),
        ("terms.csv", "Source;Target\nkey ring;Schlüsselring\n"),
        ("terms.csv", "German,English,note\nSchlüsselring,key ring,\n"),
        ("terms.de-en.tsv", "Schlüsselring\tkey ring\n"),
    ],
)
@pytest.mark.parametrize("source", ["en", None])
def test_read_glossary_supports_table_formats(tmp_path, filename, text, source):
    (tmp_path / filename).write_text(text, "utf-8")
    assert read_glossary(tmp_path / filename, source, "de") == {"key ring": "Schlüsselring"}


@pytest.mark.parametrize(
    ("text", "error_pattern"),
    [("a,b\na,c\n", "both 'b' and 'c'"), ("a,b\nc,\n", "no translation"), ("en,fr\na,b\n", "in de")],
)
def test_read_glossary_rejects_invalid_entries(tmp_path, text, error_pattern):
    (path := tmp_path / "terms.csv").write_text(text)
    with pytest.raises(InputError, match=error_pattern):
        read_glossary(path, "en", "de")
