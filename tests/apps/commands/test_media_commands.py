"""Tests of the `caption`, `search`, `embed` and `classify` subcommands, with a fake model."""

import csv
import io
import json
import os
import random
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import lxml.html
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from anytell.apps import output_formats
from anytell.errors import InputError, UsageError
from anytell.inputs.folders import expand
from anytell.runtime import file_pipeline
from anytell.runtime.results import Result
from tests.support import media_fakes
from tests.support.media import BLUE, RED, write_video
from tests.support.media_fakes import ColorModel, run_subcommand, write_images

CWD = Path()


@pytest.fixture
def model():
    return ColorModel()


@pytest.fixture(autouse=True)
def run_cli(tmp_path, monkeypatch, capsys, model):
    """Change to an empty directory; return a function that runs a subcommand and returns (status, stdout, stderr)."""
    monkeypatch.setenv("ANYTELL_CACHE", str(tmp_path / "cache"))
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    return lambda *arguments: (run_subcommand(model, *arguments), *capsys.readouterr())


def parse_jsonl(text):
    return [json.loads(line) for line in text.splitlines()]


def read_directory(directory):
    return {path.relative_to(directory): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def write_color_video(name, *colors):
    return write_video(name, [Image.new("RGB", (64, 48), color) for color in colors], rate=1)


def write_image_tree(count):
    write_images(
        CWD, **{f"p__{index % 3}__{index}_png": ("red", "lime", "blue")[index % 7 % 3] for index in range(count)}
    )


def test_expand_lists_media_in_sorted_order_and_skips_hidden_files():
    write_images(CWD, p__b_JPG="red", p__a__z_png="red", p__c_webp="red", **{"p__.thumbs__a_png": "red"})
    for name in ("p/._b.JPG", "p/notes.txt", "p/app.ts"):
        Path(name).write_text("text")
    write_color_video("p/d.ts", RED)
    Path("p/a/up").symlink_to("..")
    Path("empty").mkdir()
    errors = []
    assert list(expand(["p", "empty", "x.jpg"], errors.append)) == [
        "p/a/z.png",
        "p/b.JPG",
        "p/c.webp",
        "p/d.ts",
        "x.jpg",
    ]
    assert [str(error) for error in errors] == ["empty: directory contains no image or video files"]


def test_caption_text_shows_names_and_languages_only_when_multiple(run_cli, model):
    write_images(CWD, a_jpg="red", b_png="blue")
    assert run_cli("caption", "a.jpg") == (0, "red\n", "")
    assert run_cli("caption", "a.jpg", "--to", "de-AT, en,de")[1] == "de\trot\nen\tred\n"
    assert run_cli("caption", "b.png", "a.jpg", "--to", "en,de")[1].splitlines()[1:3] == [
        "b.png\tde\tblau",
        "a.jpg\ten\tred",
    ]
    assert len(model.encoded_frame_counts) == 4


def test_caption_reports_invalid_files_and_continues(run_cli):
    write_images(CWD, p__a_jpg="red", p__d_jpg="blue")
    Path("p/b.jpg").write_bytes(Path("p/a.jpg").read_bytes()[:-12])
    Path("p/c.png").touch()
    status, stdout, stderr = run_cli("caption", "p", "missing.jpg", "--format", "jsonl")
    assert status == 1
    assert parse_jsonl(stdout) == [
        {"file": "p/a.jpg", "text": "red", "lang": "en", "confidence": 1.0, "model": ""},
        {"file": "p/d.jpg", "text": "blue", "lang": "en", "confidence": 1.0, "model": ""},
    ]
    expected_messages = ["b.jpg: cannot be decoded", "c.png: the file is empty", "missing.jpg: No such file"]
    assert all(message in line for message, line in zip(expected_messages, stderr.splitlines(), strict=True))


def test_caption_frames_option_sets_frame_count(run_cli, model):
    write_color_video("a.mp4", *[RED] * 12)
    assert run_cli("caption", "a.mp4")[1] == run_cli("caption", "a.mp4", "--frames", 3)[1] == "red\n"
    assert model.encoded_frame_counts == [8, 3]


def test_caption_coco_parses_image_ids_and_reports_collisions(run_cli):
    write_images(CWD, COCO_val2014_000000000042_jpg="red", boat_jpg="blue", x__1_jpg="red", y__1_jpg="red")
    status, _, stderr = run_cli("caption", ".", "boat.jpg", "--output", "out.json")
    assert json.loads(Path("out.json").read_text()) == [
        {"image_id": 42, "caption": "red"},
        {"image_id": "boat", "caption": "blue"},
    ]
    assert status == 1 and "x/1.jpg: COCO image ID collides" in stderr and "y/1.jpg: COCO image ID collides" in stderr


def test_caption_imagefolder_paths_are_relative_to_dataset_directory(run_cli):
    write_images(CWD, train__x__a_jpg="red")
    run_cli("caption", "train/x", "--output", "train/metadata.jsonl")
    assert parse_jsonl(Path("train/metadata.jsonl").read_text()) == [{"file_name": "x/a.jpg", "text": "red"}]
    assert parse_jsonl(run_cli("caption", "train", "--format", "imagefolder")[1]) == [
        {"file_name": "x/a.jpg", "text": "red"}
    ]


def test_caption_escapes_csv_formulas_and_html_markup(run_cli, model):
    write_images(CWD, **{"=<i>_png": "red"})
    model.caption_template = '@"><script>{}</script>'
    assert list(csv.reader(io.StringIO(run_cli("caption", "=<i>.png", "--format", "csv")[1]))) == [
        ["file", "text", "lang", "confidence"],
        ["'=<i>.png", "'@\"><script>red</script>", "en", "1.0"],
    ]
    page = lxml.html.fromstring(run_cli("caption", "=<i>.png", "--format", "html")[1])
    assert not page.xpath("//script | //i") and page.xpath("//img/@src")[0].startswith("data:image/jpeg")
    assert page.xpath("//img/@alt") == page.xpath("//p/text()") == ['@"><script>red</script>']


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(*[st.text("=+-@'\",\t\r\n\u2028 aé", max_size=6)] * 2)
def test_output_formats_write_one_record_for_any_name_and_caption(name, text):
    records = [output_formats.CaptionRecord(name, [Result(text, "en", 0.5)])]
    [line] = "".join(output_formats.format_text(records, show_names=True, show_languages=False)).splitlines()
    assert line.count("\t") == 1
    _, row = csv.reader(io.StringIO("".join(output_formats.format_csv(records)), newline=""))
    for cell, original in zip(row[:2], (name, text), strict=True):
        assert cell in (original, f"'{original}") and not cell.lstrip().startswith(tuple("=+-@"))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject non-UTF-8 file names")
def test_caption_jsonl_round_trips_non_utf8_file_name(run_cli):
    write_images(CWD, **{os.fsdecode(b"p__caf\xe9_png"): "red"})
    [record] = parse_jsonl(run_cli("caption", "p", "--format", "jsonl")[1])
    assert Path(record["file"]).exists()


def test_caption_vtt_writes_one_cue_per_scene(run_cli, model):
    write_color_video("a.mp4", *[RED] * 25, *[BLUE] * 40)
    model.caption_template = "<{}>"
    assert run_cli("caption", "a.mp4", "--output", "a.vtt", "--to", "de")[0] == 0
    assert Path("a.vtt").read_text() == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:25.000\n&lt;rot&gt;\n\n00:00:25.000 --> 00:01:05.000\n&lt;blau&gt;\n"
    )
    assert "".join(output_formats.format_vtt([(0, 1, "a"), (2, 3599.9999, "a")])).endswith(
        "00:00:02.000 --> 01:00:00.000\na\n"
    )


def test_caption_replaces_sidecar_only_with_overwrite(run_cli, model):
    write_images(CWD, boat_jpg="red", pier_png="blue")
    Path("boat.txt").write_text("existing")
    status, _, stderr = run_cli("caption", ".", "--sidecar")
    assert (status, Path("boat.txt").read_text(), Path("pier.txt").read_text()) == (0, "existing", "blue\n")
    assert "boat.jpg: skipped" in stderr and len(model.encoded_frame_counts) == 1
    assert len(parse_jsonl(run_cli("caption", ".", "--sidecar", "--format", "jsonl")[1])) == 2
    assert Path("boat.txt").read_text() == "existing"
    run_cli("caption", ".", "--sidecar", "--overwrite")
    assert Path("boat.txt").read_text() == "red\n"


def test_caption_skips_colliding_sidecars(run_cli):
    write_images(CWD, boat_jpg="red", boat_png="blue", live_jpg="red", x__1_jpg="red", y__1_jpg="blue")
    write_color_video("live.mov", BLUE)
    status, _, stderr = run_cli("caption", ".", "--sidecar", "--overwrite")
    assert status == 1 and stderr.count("sidecar path collides") == 3
    sidecar_texts = {str(path): path.read_text() for path in CWD.rglob("*.txt")}
    assert sidecar_texts == {"live.txt": "red\n", "x/1.txt": "red\n", "y/1.txt": "blue\n"}


def test_caption_preserves_existing_output_and_media_files(run_cli, model):
    write_images(CWD, a_jpg="red")
    Path("out.csv").write_text("existing")
    Path("a.txt").symlink_to("a.jpg")
    original_files = read_directory(CWD)
    with pytest.raises(InputError, match="--overwrite"):
        run_cli("caption", "a.jpg", "--output", "out.csv")
    for output in ("a.jpg", "a.txt"):
        with pytest.raises(UsageError, match="never written"):
            run_cli("caption", ".", "--output", output, "--overwrite")
    assert not model.encoded_frame_counts
    assert run_cli("caption", "a.jpg", "--sidecar", "--overwrite")[0] == 1
    assert run_cli("caption", "missing.jpg", "--output", "out.csv", "--overwrite")[0] == 1
    assert read_directory(CWD) == original_files


@pytest.mark.parametrize(
    "command_line",
    [
        "",
        "a.jpg --to xx",
        "a.jpg --to en,de --sidecar",
        "a.jpg --to en,de --format coco",
        "a.jpg --to en,de --format imagefolder",
        "a.jpg a.jpg --format vtt",
        "a.npy --sidecar",
        "a.jpg --fill-alt a.html",
    ],
)
def test_caption_rejects_invalid_arguments(run_cli, command_line):
    write_images(CWD, a_jpg="red")
    with pytest.raises(UsageError):
        run_cli("caption", *command_line.split())


def test_caption_omits_results_below_min_confidence(run_cli):
    write_images(CWD, a_png="red", b_png="grey")
    status, stdout, stderr = run_cli("caption", "a.png", "b.png", "--min-confidence", 0.9)
    assert (status, stdout) == (0, "a.png\tred\n") and "b.png: omitted" in stderr


def test_caption_outputs_one_caption_per_vector_row(run_cli, model):
    np.save("v.npy", np.array([[0, 0, 2], [np.nan, 0, 0], [1, 0, 0]], np.float16))
    status, stdout, stderr = run_cli("caption", "v.npy", "--vision", "clip")
    assert (status, stdout) == (1, "blue\nred\n") and "v.npy[1]" in stderr and not model.encoded_frame_counts
    assert [record["row"] for record in parse_jsonl(run_cli("caption", "v.npy", "--format", "jsonl")[1])] == [0, 2]


@pytest.mark.parametrize(
    "array", [np.ones((2, 4)), np.ones((2, 2, 3)), np.array(["a"]), np.array([{}]), np.ones((0, 3))]
)
def test_caption_reports_invalid_vector_file(run_cli, array):
    np.save("v.npy", array)
    status, stdout, stderr = run_cli("caption", "v.npy")
    assert (status, stdout) == (1, "") and "v.npy: " in stderr


def test_fill_alt_defaults_to_document_language(run_cli):
    write_images(CWD, a_png="red")
    Path("b.png").touch()
    Path("page.html").write_text('<html lang="de-AT"><img src="a.png"><img src="b.png"></html>')
    status, stdout, stderr = run_cli("caption", "--fill-alt", "page.html")
    assert status == 1 and "b.png" in stderr
    assert [image.get("alt") for image in lxml.html.fromstring(stdout).iter("img")] == ["rot", None]
    run_cli("caption", "--fill-alt", "page.html", "--to", "en", "--output", "copy.html")
    assert 'alt="red"' in Path("copy.html").read_text()


def test_map_files_prefetches_exactly_one_batch(monkeypatch):
    consumed_indices, second_batch_decoded = [], threading.Event()
    monkeypatch.setattr(file_pipeline, "MAX_BATCH_FILES", 2)
    monkeypatch.setattr(file_pipeline, "read_media", lambda file, *_: file == "3" and second_batch_decoded.set())
    files = (consumed_indices.append(index) or str(index) for index in range(1000))
    outcomes = file_pipeline.map_files(lambda media: [second_batch_decoded.wait(10)] * len(media), files, None, 8, 2)
    assert next(outcomes) == ("0", True) and len(consumed_indices) == 4


def test_caption_resume_encodes_only_remaining_and_modified_files(run_cli, model, monkeypatch, tmp_path):
    write_image_tree(70)
    encode_images = model.encode_images

    def encode_until_interrupt(media, **options):
        if len(model.encoded_frame_counts) >= 64:
            raise KeyboardInterrupt
        return encode_images(media, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model, "encode_images", encode_until_interrupt)
        run_cli("caption", "p", "--output", "out.jsonl")
    assert not Path("out.jsonl").exists()
    write_images(CWD, p__0__0_png="blue")
    run_cli("caption", "p", "--output", "out.jsonl")
    assert len(model.encoded_frame_counts) == 71 and not read_directory(tmp_path / "cache")
    assert Path("out.jsonl").read_text() == run_cli("caption", "p", "--format", "jsonl")[1]


@pytest.mark.skipif(os.name != "posix", reason="requires SIGKILL")
@pytest.mark.parametrize("command_line", ["p --sidecar", "p --output p/out.csv"])
def test_caption_resumed_after_sigkill_matches_uninterrupted_run(run_cli, command_line):
    write_image_tree(70)
    shutil.copytree("p", "../original")
    arguments = command_line.split()

    def run_and_kill(event_count):
        return subprocess.run([sys.executable, media_fakes.__file__, str(event_count), *arguments], capture_output=True)

    *lines, total_events = run_and_kill(-1).stdout.decode().splitlines(keepends=True)
    total_events, expected_files = int(total_events), read_directory("p")
    for event_index in random.Random(0).sample(range(total_events // 3, total_events * 9 // 10), 3):
        shutil.rmtree("p")
        shutil.copytree("../original", "p")
        assert run_and_kill(event_index).returncode == -9
        assert run_cli("caption", *arguments) == (0, "".join(lines), "")
        assert read_directory("p") == expected_files


def test_search_ranks_by_text_or_image_query(run_cli):
    write_images(CWD, p__a_png="red", p__b_png="blue", p__c_png="purple", q_png="red", blue__x_png="red")
    assert run_cli("search", "blue", "p", "--top", 2) == (0, "p/b.png\t1.000\np/c.png\t0.707\n", "")
    assert parse_jsonl(run_cli("search", "q.png", "p", "--format", "jsonl")[1])[0] == {"file": "p/a.png", "score": 1.0}
    for query, directory in [("missing.jpg", "p"), ("blue", "missing")]:
        with pytest.raises(InputError, match="missing"):
            run_cli("search", query, directory)


def test_search_embeds_only_new_and_modified_files(run_cli, model, tmp_path):
    write_images(CWD, p__a_png="red", p__b_png="red", p__c_png="blue")
    run_cli("search", "blue", "p")
    write_images(CWD, p__b_png="blue", p__d_png="red")
    Path("p/c.png").unlink()
    assert run_cli("search", "blue", "p", "--top", 1)[1] == "p/b.png\t1.000\n" and len(model.encoded_frame_counts) == 5
    model.fingerprint = "two"
    run_cli("search", "blue", "p")
    assert len(model.encoded_frame_counts) == 8 and len(read_directory("p")) == 3


def test_search_tolerates_corrupt_or_unwritable_cache(run_cli, model, tmp_path):
    write_images(CWD, p__a_png="red")
    expected = run_cli("search", "red", "p")
    next((tmp_path / "cache").rglob("*.sqlite")).write_bytes(b"junk" * 999)
    assert [run_cli("search", "red", "p") for _ in range(3)] == [expected] * 3 and len(model.encoded_frame_counts) == 3
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert run_cli("search", "red", "p") == expected


def test_embed_preserves_input_order_and_lists_rows(run_cli):
    write_images(CWD, p__a_png="red", p__b_png="blue")
    status, stdout, stderr = run_cli("embed", "green " * 99, "p", "missing.jpg", "blue", "--output", "v.npy")
    assert status == 1 and "missing.jpg" in stderr and stdout.splitlines()[1:] == ["p/a.png", "p/b.png", "blue"]
    vectors = np.load("v.npy")
    assert vectors.dtype == np.float32 and np.allclose(vectors, np.eye(3)[[1, 0, 2, 2]], atol=1e-3)
    assert run_cli("embed", "blue.jpg", "--text", "--output", "v.npy", "--overwrite") == (0, "blue.jpg\n", "")


def test_classify_accepts_mixed_texts_and_images(run_cli):
    write_images(CWD, a_png="blue")
    assert run_cli("classify", "a.png", "--labels", "red, blue") == (0, "blue\n", "")
    status, stdout, _ = run_cli(
        "classify", "so red", "a.png", "missing.png", "--labels", "red,blue", "--format", "jsonl"
    )
    assert status == 1 and parse_jsonl(stdout) == [
        {"text": "so red", "label": "red", "confidence": 1.0},
        {"file": "a.png", "label": "blue", "confidence": 1.0},
    ]
    with pytest.raises(UsageError, match="two or more"):
        run_cli("classify", "a.png", "--labels", "red,red")


def test_classify_reads_csv_column(run_cli):
    Path("t.csv").write_bytes("\ufeffid;Note\r\n1;blue.jpg\r\n;\r\n2;red, so red\r\n".encode())
    assert run_cli("classify", "--file", "t.csv", "--column", "note", "--labels", "red,blue")[1] == (
        "blue.jpg\tblue\nred, so red\tred\n"
    )
