"""The `models` and `languages` subcommands, with fake sources."""

import json

import pytest

import anytell
from anytell.apps.cli import main
from anytell.apps.model_cache import select_task_components
from anytell.runtime.caching.cache import get_cache_directory
from anytell.runtime.model_directory.tower_cache import IMAGE_TOWERS, TEXT_TOWER, Tower
from tests.support.registry import fake_sources, write_stub_translator  # noqa: F401


@pytest.fixture
def run_cli(fake_sources, capsys):  # noqa: F811
    def run_arguments(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    run_arguments.sources = fake_sources
    return run_arguments


def test_fetched_models_are_listed_with_licenses_and_removed(run_cli):
    assert run_cli("models", "--fetch", "de-fr", "zh-Hant-en", "google-t5/t5-small")[0] == 0
    rows = [line.split() for line in run_cli("models")[1].splitlines()]
    assert ["mozilla-de-en", "0", "MB", "MPL-2.0"] in rows and ["google-t5/t5-small", "0", "MB", "Apache-2.0"] in rows
    assert run_cli("models", "--remove", "de-fr", "google-t5/t5-small")[0] == 0
    output_text = run_cli("models")[1]
    assert "mozilla-zh-Hant-en" in output_text and "mozilla-de-en" not in output_text and "t5" not in output_text
    status, _, error_text = run_cli("models", "--remove", "de-fr")
    assert status == 1 and "nothing is cached for de-fr" in error_text


def test_removing_a_task_deletes_only_its_towers(run_cli):
    directories = [
        get_cache_directory() / "towers" / Tower(tower).key for tower in (IMAGE_TOWERS["dinov2"], TEXT_TOWER)
    ]
    for directory in directories:
        directory.mkdir(parents=True)
    assert run_cli("models", "--model", "small", "--remove", "caption")[0] == 0
    assert [directory.exists() for directory in directories] == [False, True]
    components = select_task_components(anytell.load("small").parts, "search", None)
    assert [component.tower.repository for component in components] == [IMAGE_TOWERS["dinov2"], TEXT_TOWER]


def test_remove_never_deletes_a_model_directory(run_cli, tmp_path):
    directory = write_stub_translator(tmp_path / "trained", ["en"], ["de"])
    assert [run_cli("models", "--model", directory, "--remove", name)[0] for name in (directory, "en-de")] == [1, 1]
    assert (directory / "model.safetensors").exists()


def test_fetch_fails_without_a_source_and_retries_at_once(run_cli):
    run_cli.sources.unreachable = {"mozilla", "hub"}
    status, _, error_text = run_cli("models", "--fetch", "en-de")
    assert status == 1 and "cannot fetch mozilla-en-de" in error_text
    run_cli.sources.unreachable = set()
    status, _, error_text = run_cli("models", "--fetch", "en-de")
    assert status == 0 and "en-de is ready: mozilla-en-de" in error_text
    assert run_cli("models", "--fetch", "nonsense")[0] == 2


@pytest.mark.parametrize(("fetch_arguments", "target_languages"), [([], ["de", "ja"]), (["--fetch", "en-de"], ["de"])])
def test_bundle_translates_without_a_cache_or_a_source(
    run_cli, tmp_path, monkeypatch, fetch_arguments, target_languages
):
    run_cli("models", "--fetch", "en-de", "en-ja")
    assert run_cli("models", "--model", "mozilla", "--download", tmp_path / "bundle", *fetch_arguments)[0] == 0
    monkeypatch.setenv("ANYTELL_CACHE", str(tmp_path / "empty"))
    assert [direction.target for direction in anytell.load(tmp_path / "bundle").list_directions()] == target_languages
    arguments = ("translate", "Hi", "--from", "en", "--to", "de", "--format", "jsonl", "--model", tmp_path / "bundle")
    assert json.loads(run_cli(*arguments)[1])["model"] == "mozilla-en-de"


def test_bundle_of_a_run_has_its_card_but_no_checkpoints_or_logs(run_cli, tmp_path):
    run_directory = write_stub_translator(tmp_path / "run", ["en"], ["de"])
    for name in ("checkpoints/last.safetensors", "logs/report.html", "metrics.jsonl", "README.md"):
        (run_directory / name).parent.mkdir(exist_ok=True)
        (run_directory / name).write_text(name)
    assert run_cli("models", "--download", tmp_path / "bundle", "--model", run_directory)[0] == 0
    file_names = {path.name for path in (tmp_path / "bundle").rglob("*") if path.is_file()}
    assert file_names == {"config.json", "model.safetensors", "README.md"}


def test_languages_shows_the_model_and_score_of_each_direction(run_cli, monkeypatch):
    german_line = next(line for line in run_cli("languages")[1].splitlines() if line.startswith("de "))
    assert "mozilla-en-de (BLEU 39.7, downloads 26 MB)" in german_line and "mozilla-de-en (BLEU 40.9" in german_line
    assert "mozilla-de-en + mozilla-en-ja" in run_cli("languages", "--from", "de")[1]
    monkeypatch.setenv("ANYTELL_MODEL_SOURCES", "none")
    records = [json.loads(line) for line in run_cli("languages", "--from", "en", "--format", "jsonl")[1].splitlines()]
    assert {record["target"]: record["models"] for record in records} == {
        to: ["small"] for to in ("de", "fr", "ko", "zh")
    }
    assert not run_cli.sources.requests
