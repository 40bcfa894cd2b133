"""Tests of `anytell.apps.cluster` on a local Ray cluster with two workers."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import platformdirs
import pytest
from huggingface_hub import constants as hub_constants
from PIL import Image
from skimage import data

import anytell
from anytell.errors import InputError, UsageError
from tests.support.server import FakeModel, make_png

os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Ray reads this at import on every OS; 0 binds to loopback
import ray

from anytell.apps import cluster


class PicklableFakeModel(FakeModel):
    threads = 1

    def __reduce__(self):
        return PicklableFakeModel, ()


class CrashingModel(PicklableFakeModel):
    """Kills its worker process the first time that it gets "item 3", and creates `marker_path` before it does."""

    def __init__(self, marker_path):
        super().__init__()
        self.marker_path = marker_path

    def __reduce__(self):
        return CrashingModel, (self.marker_path,)

    def translate(self, texts, *arguments, **options):
        if "item 3" in texts and not self.marker_path.exists():
            self.marker_path.touch()
            signal.raise_signal(signal.SIGKILL)
        return super().translate(texts, *arguments, **options)


@pytest.fixture(scope="module", autouse=True)
def ray_cluster(tmp_path_factory):
    # Without this file in $HOME, Ray queries cloud metadata services, even with usage statistics disabled.
    home_directory = tmp_path_factory.mktemp("home")
    (home_directory / "ray_bootstrap_config.yaml").write_text("{}")
    cache_variables = {"XDG_CACHE_HOME": platformdirs.user_cache_dir(), "HF_HOME": hub_constants.HF_HOME}
    repository_root = Path(__file__).parents[2]
    ray_variables = {
        "HOME": str(home_directory),
        "RAY_USAGE_STATS_ENABLED": "0",
        "PYTHONPATH": os.pathsep.join([str(repository_root / "src"), str(repository_root)]),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (cache_variables | ray_variables).items():
            patch.setenv(name, value)
        ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=100 << 20)
        yield
        ray.shutdown()


def run_cli(*arguments):
    command = [Path(sys.executable).with_name("anytell"), *arguments, "--format", "jsonl"]
    output = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def test_caption_matches_cli_output(tmp_path):
    for name in ("astronaut", "chelsea", "coffee", "rocket", "camera"):
        Image.fromarray(getattr(data, name)()).save(tmp_path / f"{name}.jpg")
    cli_records = run_cli("caption", tmp_path, "--to", "en,de")
    rows = cluster.caption(anytell.load(threads=1), tmp_path, ["en", "de"], batch_size=2).take_all()
    assert len(cli_records) == 10
    assert rows == [
        record | {"confidence": pytest.approx(record["confidence"], abs=1e-3), "error": None} for record in cli_records
    ]


def test_caption_returns_error_row_for_invalid_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("images/nested").mkdir(parents=True)
    for name, content in {
        "a.png": b"",
        "b.png": make_png("red"),
        "nested/c.png": make_png("blue", frame_count=2),
    }.items():
        Path("images", name).write_bytes(content)
    rows = cluster.caption(PicklableFakeModel(), "images", "de,zh-CN", batch_size=1).take_all()
    assert [(row["file"], row["text"], row["error"]) for row in rows] == [
        ("images/a.png", None, "the file is empty"),
        ("images/b.png", "A red <i>image</i> de.", None),
        ("images/b.png", "A red <i>image</i> zh.", None),
        ("images/nested/c.png", "A blue <i>video</i> de.", None),
        ("images/nested/c.png", "A blue <i>video</i> zh.", None),
    ]


def test_translate_preserves_csv_cells_and_row_order(tmp_path):
    lines = ["Export;;", "", "id;Title;", *(f"00{number};item {number};" for number in range(9)), "010;;"]
    (path := tmp_path / "a.CSV").write_text("\r\n".join(lines), "utf-8-sig")
    rows = cluster.translate(PicklableFakeModel(), path, "title", "de-AT", batch_size=2).take_all()
    assert rows[0] == {"id": "000", "title": "item 0", "title_de": "ITEM 0", "title_de_confidence": 0.9}
    assert [row["title_de"] for row in rows] == [*(f"ITEM {number}" for number in range(9)), ""]


def test_translate_survives_a_killed_worker(tmp_path):
    table = ray.data.from_items([{"q": f"item {number}"} for number in range(8)], override_num_blocks=4)
    rows = cluster.translate(CrashingModel(tmp_path / "crashed"), table, "q", "de", batch_size=2).take_all()
    assert (tmp_path / "crashed").exists()
    assert [row["q_de"] for row in rows] == [f"ITEM {number}" for number in range(8)]


def test_translate_preserves_null_values():
    table = ray.data.from_items([{"n": 1, "q": "one"}, {"n": 2, "q": None}, {"n": 3, "q": "maybe"}])
    rows = cluster.translate(PicklableFakeModel(), table, "q", "fr", batch_size=1).take_all()
    assert [list(row.values()) for row in rows] == [
        [1, "one", "ONE", 0.9],
        [2, *[None] * 3],
        [3, "maybe", "MAYBE", 0.25],
    ]


def test_cluster_functions_validate_arguments_eagerly(tmp_path):
    table = ray.data.from_items([{"q": "one", "q_de": "eins"}])
    for column, to, message in (("text", "fr", "no column 'text'"), ("q", "de", "already has"), ("q", "xx", "xx")):
        with pytest.raises(UsageError, match=message):
            cluster.translate(PicklableFakeModel(), table, column, to)
    for directory, message in ((tmp_path, "no image or video"), (tmp_path / "missing", "not a directory")):
        with pytest.raises(InputError, match=message):
            cluster.caption(PicklableFakeModel(), directory)
