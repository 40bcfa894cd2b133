"""Tests of machine-translated training data."""

import csv
import sys
from types import SimpleNamespace

import pytest

from anytell.runtime.results import Result
from anytell.training.data.synthetic import translate_with_cache, write_translations


def build_model(name, convert_text):
    return SimpleNamespace(
        name=name, fingerprint="", translate=lambda texts, to, **_: [Result(convert_text(x), to, 1) for x in texts]
    )


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no POSIX permission bits")
def test_translation_cache_is_private_even_if_it_was_readable(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYTELL_CACHE", str(tmp_path))
    (tmp_path / "translations").mkdir(mode=0o755)
    model = build_model("upper", str.upper)
    assert translate_with_cache([model], ["secret"], "en", "de", 1) == ["SECRET"]
    assert (tmp_path / "translations").stat().st_mode & 0o777 == 0o700


def test_models_take_turns_and_rows_keep_their_order(tmp_path):
    models = [build_model("upper", str.upper), build_model("title", str.title)]
    path = write_translations(tmp_path / "pairs.csv", models, ["ab", "cd", "ef"], "en", "de", 1)
    assert list(csv.reader(path.read_text().splitlines())) == [["en", "de"], ["ab", "AB"], ["cd", "Cd"], ["ef", "EF"]]
