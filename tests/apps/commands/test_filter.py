"""Tests of the `filter` subcommand."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anytell.apps.cli import main
from anytell.inputs.corpora import filtering

ENGLISH = "The children walked to school together on 12 mornings of that week."
GERMAN = "Die Kinder gingen an jedem Morgen dieser Woche zusammen zur Schule."
NEPALI = "बैंक तथा वित्तीय संस्थाले जलविद्युत्मा लगानी बढाएका छन् ।"
CRAWL = [ENGLISH, "", GERMAN, ENGLISH.upper().replace("12", "34")[:-1], NEPALI, "#### 1", GERMAN]


def run_filter(directory, *options):
    return main(["filter", *map(str, sorted(directory.glob("crawl*"))), "--output", str(directory / "out"), *options])


def read_output_files(directory):
    return {path.name: path.read_text("utf-8").splitlines() for path in directory.iterdir()}


@pytest.mark.parametrize(("encoding", "line_terminator"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_filter_deduplicates_and_splits_by_language(encoding, line_terminator, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(filtering, "CHUNK_BYTES", 7)
    (tmp_path / "crawl-1.txt").write_bytes(line_terminator.join(CRAWL).encode(encoding))
    (tmp_path / "crawl-2.gz").write_bytes(gzip.compress(NEPALI.encode()))
    assert run_filter(tmp_path) == 0
    expected = {"all.en.txt": [ENGLISH], "all.de.txt": [GERMAN], "all.ne.txt": [NEPALI], "unknown.txt": ["#### 1"]}
    assert read_output_files(tmp_path / "out") == expected and "(duplicates)\t3\n" in capsys.readouterr().out


def test_filter_keeps_only_requested_languages_and_rejects_existing_output(tmp_path):
    (tmp_path / "crawl.txt").write_text("\n".join(CRAWL), "utf-8")
    assert run_filter(tmp_path, "--lang", "German") == 0 and run_filter(tmp_path) == 2
    assert read_output_files(tmp_path / "out") == {"all.de.txt": [GERMAN], "unknown.txt": ["#### 1"]}


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("crawl.txt", "Grüße".encode("latin-1"), "UTF-8"),
        ("crawl.txt", b"a\0b", "NUL"),
        ("crawl.txt", b" \n", "no text"),
        ("crawl.txt", b"a" * 1_100_000 + b"\nb", "split the line"),
        ("crawl.xz", b"plain", "decompressed"),
        ("crawl.csv", b"a,b", "plain text"),
    ],
    ids=range(6),
)
def test_filter_reports_invalid_input_and_writes_no_output(name, data, message, tmp_path, capsys):
    (tmp_path / name).write_bytes(data)
    assert run_filter(tmp_path) == 1 and message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_compute_fingerprint_distinguishes_vowel_signs():
    assert filtering.compute_fingerprint("काम") != filtering.compute_fingerprint("कम")


@settings(max_examples=20)
@given(st.lists(st.integers(1, 30), min_size=1, unique=True))
def test_filter_corpus_splits_lines_into_terciles_by_score(tmp_path_factory, repeat_counts):
    lines, directory = (
        [ENGLISH + " the" * repeat_count for repeat_count in repeat_counts],
        tmp_path_factory.mktemp("thirds"),
    )
    filtering.filter_corpus([lines[:2], lines[2:]], directory, {"en": lambda texts, _: map(len, texts)})
    buckets = [read_output_files(directory).get(f"{bucket}.en.txt", []) for bucket in filtering.BUCKETS]
    assert [line for bucket in buckets for line in sorted(bucket, key=len)] == sorted(lines, key=len)
    assert max(map(len, buckets)) - min(map(len, buckets)) <= 1
