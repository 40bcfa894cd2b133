"""Tests of the sidecar options of the `caption` subcommand, with a fake model."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from anytell.apps import file_runner, output_formats
from anytell.errors import UsageError
from anytell.runtime.results import Result
from tests.apps.commands.test_media_commands import (  # noqa: F401
    CWD,
    model,
    read_directory,
    run_cli,
    write_color_video,
    write_image_tree,
)
from tests.support import media_fakes
from tests.support.media import BLUE, RED
from tests.support.media_fakes import write_images

# ruff: noqa: F811


def test_append_with_affixes_is_idempotent(run_cli):
    write_images(CWD, a_jpg="red", b_jpg="blue")
    Path("a.txt").write_text("sketch\n")
    for _ in range(2):
        status, stdout, _ = run_cli("caption", "a.jpg", "b.jpg", "--append", "--prefix", "ohwx,", "--suffix", ", 4k")
        assert (status, stdout) == (0, "a.jpg\tohwx, red, 4k\nb.jpg\tohwx, blue, 4k\n")
        assert (Path("a.txt").read_text(), Path("b.txt").read_text()) == ("ohwx, sketch, red, 4k\n", "ohwx, blue, 4k\n")


def test_xmp_writes_each_language_and_preserves_images_and_invalid_sidecars(run_cli):
    write_images(CWD, a_jpg="red", b_jpg="blue")
    Path("b.xmp").write_text("<unclosed>")
    original_files = read_directory(CWD)
    status, _, stderr = run_cli("caption", ".", "--xmp", "--to", "en,de")
    assert status == 1 and "b.xmp is not valid XMP" in stderr
    files = read_directory(CWD)
    assert b'<rdf:li xml:lang="de">rot</rdf:li>' in files.pop(Path("a.jpg.xmp")) and files == original_files


@pytest.mark.skipif(os.name != "posix", reason="requires EPIPE")
def test_closed_standard_output_does_not_stop_sidecars():
    write_image_tree(40)
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    subprocess.run([sys.executable, media_fakes.__file__, "-1", "p", "--sidecar"], stdout=write_descriptor, check=True)
    os.close(write_descriptor)
    assert len(list(CWD.rglob("*.txt"))) == 40


def test_fallback_caption_is_listed_and_not_stored(run_cli, model):
    write_images(CWD, a_png="red")
    Path("page.html").write_text('<html lang="en"><img src="a.png"></html>')
    original_files = read_directory(CWD)
    model.describe = lambda features, to, **_: [Result("Not recognized.", to, 0.0) for _ in features]
    assert "a.png: the model produced no caption" in run_cli("caption", "a.png", "--sidecar", "--xmp")[2]
    _, stdout, stderr = run_cli("caption", "--fill-alt", "page.html")
    assert "alt" not in stdout and "no alt text was written" in stderr
    assert read_directory(CWD) == original_files


@pytest.mark.parametrize(("option", "expected_text"), [("--overwrite", "red\n"), ("--append", "outside, red\n")])
def test_symbolic_link_sidecar_is_replaced(run_cli, tmp_path, option, expected_text):
    write_images(CWD, a_jpg="red")
    (tmp_path / "outside.txt").write_text("outside")
    Path("a.txt").symlink_to(tmp_path / "outside.txt")
    run_cli("caption", ".", "--sidecar", option)
    assert not Path("a.txt").is_symlink() and Path("a.txt").read_text() == expected_text
    assert (tmp_path / "outside.txt").read_text() == "outside"


def test_output_that_is_a_sidecar_is_rejected_before_captioning(run_cli, model):
    write_images(CWD, r__a_jpg="red", r__captions_jpg="blue")
    with pytest.raises(UsageError, match=r"also the sidecar of r.captions\.jpg"):
        run_cli("caption", "r", "--sidecar", "--output", "r/captions.txt")
    assert not model.encoded_frame_counts and not list(CWD.rglob("*.txt"))


@pytest.mark.parametrize("format_records", [output_formats.format_csv, output_formats.format_jsonl])
def test_terminal_control_characters_are_escaped(format_records):
    text = "".join(format_records([output_formats.CaptionRecord("a\x1b[2J\x9b.jpg", [Result("red", "en", 0.5)])]))
    assert text.replace("\n", "").isprintable() and "1b[2J" in text


def test_tags_are_appended_once(run_cli):
    write_images(CWD, a_jpg="red")
    Path("a.txt").write_text("sketch, Red\n")
    for _ in range(2):
        assert run_cli("caption", "a.jpg", "--style", "tags", "--append", "--prefix", "ohwx")[1] == "ohwx, red, color\n"
        assert Path("a.txt").read_text() == "ohwx, sketch, Red, color\n"


def test_long_style_writes_alt_text_description_and_keywords_to_xmp(run_cli):
    write_images(CWD, a_jpg="red")
    assert run_cli("caption", "a.jpg", "--style", "long", "--xmp") == (0, "Red in 1 frames.\n", "")
    items = re.findall(r">([^<]+)</rdf:li>", Path("a.jpg.xmp").read_text())
    assert items == ["red"] * 2 + ["Red in 1 frames."] * 4 + ["red", "color"]


def test_slow_job_reports_progress_and_resumes(run_cli, model, monkeypatch):
    write_image_tree(10)
    monkeypatch.setattr(file_runner, "PROGRESS_INTERVAL_SECONDS", 0)
    arguments = ["caption", *sorted(CWD.rglob("*.png")), "--question", "What is the color of it?", "--output", "a.csv"]
    generate_answers = model.generator.generate_answers

    def generate_until_interrupt(*arguments):
        if model.generator.prompts:
            raise KeyboardInterrupt
        return generate_answers(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model.generator, "generate_answers", generate_until_interrupt)
        run_cli(*arguments)
    assert "9 of 10 files; about 1 min remaining" in run_cli(*arguments)[2]
    assert len(model.generator.prompts) == 10 and Path("a.csv").read_text().count("in 1 frames") == 10


@pytest.mark.parametrize(("style", "expected_cue_count"), [("long", 2), ("ocr", 0)])
def test_vtt_supports_other_styles(run_cli, style, expected_cue_count):
    write_color_video("a.mp4", RED, RED, BLUE, BLUE)
    status, stdout, _ = run_cli("caption", "a.mp4", "--format", "vtt", "--style", style)
    assert (status, stdout.count("-->")) == (0, expected_cue_count)
