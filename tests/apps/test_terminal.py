"""The CLI with closed, full or non-UTF-8 standard streams, and with control characters in its diagnostics."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from anytell.apps.cli import main
from anytell.inputs.folders import expand_wildcards

MODEL_DIRECTORY = Path(__file__).parents[1] / "format-1" / "translator"

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="requires a POSIX shell and /dev/full")


def run_in_shell(arguments, **environment):
    command = [
        "sh",
        "-c",
        f'"$0" -m anytell translate --model "$1" --to de {arguments}',
        sys.executable,
        MODEL_DIRECTORY,
    ]
    return subprocess.run(command, capture_output=True, encoding="utf-8", env=os.environ | environment)


@requires_linux
@pytest.mark.parametrize(
    ("arguments", "message"),
    [("<&-", "standard input is closed"), ("box >&-", "standard output is closed"), ("box >/dev/full", "No space")],
)
def test_unusable_stream_gives_one_line(arguments, message):
    process = run_in_shell(arguments)
    assert process.returncode == 1 and "Traceback" not in process.stderr
    assert message in process.stderr.splitlines()[-1]


@requires_linux
@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_unusable_standard_error_keeps_diagnostics_out_of_the_results(redirection):
    process = run_in_shell(f"box --from xx-invalid {redirection}")
    assert (process.returncode, process.stdout) == (2, "")


def test_standard_output_is_utf_8_in_any_locale():
    script = "from anytell.apps.terminal import *; configure_standard_streams(); print('\\u72d7')"
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert output.decode().strip() == "狗"


def test_fatal_and_usage_errors_escape_control_characters(capsys):
    name = "a\x1b[2J\x9b\nb"
    assert main(["caption", "a.jpg", "--output", f"{name}/captions.csv"]) == 1
    with pytest.raises(SystemExit):
        main(["recipes", f"--{name}"])
    assert capsys.readouterr().err.count(r"a\x1b[2J\x9b\nb") == 3


def test_memory_error_gives_one_line(capsys):
    with mock.patch("anytell.load", side_effect=MemoryError):
        assert main(["translate", "box", "--to", "de"]) == 1
    assert capsys.readouterr().err.startswith("anytell: not enough memory")


def test_expand_wildcards_keeps_texts_and_unmatched_patterns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("b[1].png", "a.png", "Whys"):
        Path(name).touch()
    arguments = ["*.png", "b[1]*", "?.png", "*.jpg", "Why?"]
    assert expand_wildcards(arguments) == ["a.png", "b[1].png", "b[1].png", "a.png", "*.jpg", "Why?"]
