"""Translator selection through the packaged registry, with fake sources."""

import logging
import os
import pickle
import random
import re
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anytell
from anytell import loading
from anytell.convert import conversion_cache
from anytell.errors import ModelError, UsageError
from anytell.inputs.languages import is_language
from anytell.runtime.caching.cache import get_cache_directory
from anytell.runtime.model_directory.components import copy_components, write_config
from anytell.runtime.model_directory.sources import FAILURE_EXPIRY_SECONDS
from anytell.runtime.translation import router
from anytell.runtime.translation.registry import read_registry
from anytell.runtime.translation.translator_pool import MEMORY_PER_WEIGHT_BYTE
from tests.support.registry import WEIGHT_BYTES, fake_sources, write_stub_translator  # noqa: F401

OPUS_EN_DE, T5 = "Helsinki-NLP/opus-mt-en-de", "google-t5/t5-small"


@pytest.fixture
def sources(fake_sources):  # noqa: F811
    return fake_sources


@pytest.fixture
def warnings(monkeypatch):
    messages, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: messages.append(record.getMessage())
    monkeypatch.setattr(router.logger, "handlers", [handler])
    return messages


def get_used_model(source="en", to="de", model=None):
    return (model or anytell.load()).translate("text", to, source=source)[0].model


def test_every_entry_has_known_languages_and_mozilla_entries_are_pinned():
    entries = read_registry().values()
    assert all(is_language(code) for entry in entries for code in entry.source_languages + entry.target_languages)
    mozilla_entries = [entry for entry in entries if entry.family == "mozilla"]
    assert len(mozilla_entries) >= 90
    for entry in mozilla_entries:
        assert re.fullmatch("[0-9a-f]{64}", entry.sha256) and entry.size
        assert entry.paths.keys() - {"model", "lexicalShortlist"} in ({"vocab"}, {"srcVocab", "trgVocab"})


@pytest.mark.parametrize(
    ("setting", "refused", "expected"),
    [
        ("", set(), "mozilla-en-de"),
        ("hub", set(), OPUS_EN_DE),
        ("Mozilla, hub", {"mozilla-en-de", OPUS_EN_DE}, T5),
        ("mozilla", {"mozilla-en-de"}, "small"),
        ("none", set(), "small"),
    ],
)
def test_best_available_model_is_used(sources, warnings, monkeypatch, setting, refused, expected):
    monkeypatch.setenv("ANYTELL_MODEL_SOURCES", setting)
    sources.refused = refused
    model = anytell.load()
    assert get_used_model(model=model) == get_used_model(model=model) == expected
    assert len(warnings) == bool(refused) and all(expected in text and "--fetch en-de" in text for text in warnings)


def test_unknown_source_is_a_usage_error(sources, monkeypatch):
    monkeypatch.setenv("ANYTELL_MODEL_SOURCES", "hub,ftp")
    with pytest.raises(UsageError, match="ANYTELL_MODEL_SOURCES is 'hub,ftp'"):
        get_used_model()


def test_pivot_through_better_models_precedes_a_weaker_direct_one(sources, monkeypatch):
    (result,) = anytell.load().translate("text", "fr", source="de")
    assert (result.text, result.confidence, result.model) == ("text en fr", 0.9, "mozilla-de-en + mozilla-en-fr")
    assert get_used_model("de", "fr", anytell.load("opus-mt")) == "Helsinki-NLP/opus-mt-de-fr"


def test_unreachable_source_is_contacted_once_until_the_failure_expires(sources, warnings):
    sources.unreachable = {"mozilla", "hub"}
    assert [get_used_model(), get_used_model(), get_used_model("de", "fr")] == ["small"] * 3
    assert sources.requests == ["mozilla-en-de", OPUS_EN_DE] and len(warnings) == 3
    sources.unreachable = set()
    for path in (get_cache_directory() / "failures").iterdir():
        os.utime(path, (0, path.stat().st_mtime - FAILURE_EXPIRY_SECONDS))
    assert get_used_model() == "mozilla-en-de"


def test_failure_is_ignored_for_another_mirror_or_if_there_is_no_fallback(sources, monkeypatch):
    sources.unreachable = {"mozilla", "hub"}
    with pytest.raises(ModelError, match=r"no translator from en to ja is available: mozilla is unreachable$"):
        get_used_model("en", "ja")
    sources.unreachable = set()
    assert get_used_model() == OPUS_EN_DE
    with monkeypatch.context() as patch:
        patch.setenv("ANYTELL_MOZILLA_URL", "http://127.0.0.1:9")
        assert get_used_model("en", "fr") == "mozilla-en-fr"
    assert [get_used_model("en", "ja"), get_used_model()] == ["mozilla-en-ja", "mozilla-en-de"]


def test_unwritable_cache_falls_back_and_remembers_the_failure_in_memory(sources, warnings, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ANYTELL_CACHE", str(tmp_path / "file" / "cache"))
    model = anytell.load()
    assert get_used_model(model=model) == "small" and "ANYTELL_CACHE" in warnings[0]
    sources.requests.clear()
    assert get_used_model(model=model) == "small" and not sources.requests


def test_disabled_downloads_use_only_cached_models(sources):
    progress_calls = []
    get_used_model("en", "ja", anytell.load(progress=lambda *arguments: progress_calls.append(arguments)))
    model = pickle.loads(pickle.dumps(anytell.load(download_translators=False)))
    assert [get_used_model("en", "ja", model), get_used_model("en", "de", model)] == ["mozilla-en-ja", "small"]
    with pytest.raises(ModelError, match="requires a download of mozilla-en-es, which this process disables"):
        get_used_model("en", "es", model)
    assert sources.requests == ["mozilla-en-ja"] and progress_calls == [("mozilla-en-ja", 5, 10)]
    assert [direction.target for direction in model.list_directions("en")] == ["de", "fr", "ja", "ko", "zh"]


def test_directions_report_models_sizes_and_scores_without_a_request(sources):
    model = anytell.load()
    (direct,), (pivot,) = model.list_directions("en", "de"), model.list_directions("French", "de")
    assert (direct.models, direct.scores["BLEU"], direct.is_cached) == (("mozilla-en-de",), 39.7, False)
    assert pivot.download_size == direct.download_size + read_registry()["mozilla-fr-en"].download_size
    assert not sources.requests
    get_used_model(model=model)
    assert anytell.load().list_directions("en", "de")[0].is_cached


@pytest.mark.parametrize("to", ["ja", "ko", "pl"])
def test_opus_mt_does_not_request_a_nonexistent_repository(sources, to):
    with pytest.raises(UsageError):
        get_used_model("en", to, anytell.load("opus-mt"))
    assert not sources.requests


def test_outdated_conversion_is_used_only_if_the_download_fails(sources, monkeypatch):
    model_names = [get_used_model(model=anytell.load("opus-mt"))]
    monkeypatch.setattr(conversion_cache, "get_exporter_version", lambda: "next")
    sources.unreachable = {"hub"}
    model_names.append(get_used_model(model=anytell.load("opus-mt")))
    sources.requests.clear()
    model_names.append(get_used_model(model=anytell.load("opus-mt")))
    assert model_names == [OPUS_EN_DE] * 3 and not sources.requests
    sources.unreachable = set()
    anytell.load("opus-mt").router.open_route("en", "de", retry=True)
    assert len(loading.RegistryStore().list_directories(read_registry()[OPUS_EN_DE])) == 2


def test_least_recently_used_translator_is_closed(sources):
    model = anytell.load(translator_memory=3 * WEIGHT_BYTES * MEMORY_PER_WEIGHT_BYTE)
    references = {to: weakref.ref(model.router.open_route("en", to)[0][1]) for to in ("de", "fr", "es", "de", "it")}
    assert {to for to, reference in references.items() if reference()} == {"es", "de", "it"}
    assert get_used_model("en", "fr", model) == "mozilla-en-fr" and len(sources.requests) == 4


def test_extended_model_prefers_its_own_translator_and_then_the_registry(sources, tmp_path):
    directory = write_stub_translator(tmp_path / "taught", ["cs"], ["en"])
    parts = copy_components(loading.load_components("default"), directory)
    write_config(directory, loading.load_components(directory)[0].config | {"parts": parts})
    model = anytell.load(directory)
    assert get_used_model("cs", "de", model) == "taught + mozilla-en-de"
    assert loading.find_translator(["opus-mt", directory], "cs", "en")[0] == "Helsinki-NLP/opus-mt-cs-en"
    assert loading.find_translator(directory, "cs", "en")[0] == str(directory)
    sources.unreachable = {"mozilla", "hub"}
    assert get_used_model("en", "fr", model) == "small"


def test_model_list_pivots_and_detects_the_source_language(sources, tmp_path):
    names = [write_stub_translator(tmp_path / f"{a}-{b}", [a], [b]) for a, b in (("en", "de"), ("fr", "en"))]
    texts = ["Le chien dort dans le jardin de la maison.", "The dog sleeps in the garden of the house."]
    model = anytell.load(names)
    assert [result.model for result in model.translate(texts, "de")] == ["fr-en + en-de", "en-de"]
    assert [(item.source, item.target) for item in model.list_directions()] == [
        ("en", "de"),
        ("fr", "de"),
        ("fr", "en"),
    ]


@settings(max_examples=40)
@given(st.sampled_from(["de", "fr", "af", "ja", "hr"]), st.sampled_from(["en", "es", "zh", "pt"]), st.integers())
def test_route_connects_its_languages_with_usable_models_only(source, to, seed):
    rng = random.Random(seed)
    usable_names = {name for name in read_registry() if rng.random() < 0.5}
    route = anytell.load().router.plan_route(source, to, lambda entry: entry.name in usable_names)
    languages = [language for step in route for language in (step.source, step.target)]
    assert languages in ([], [source, to], [source, "en", "en", to])
    assert {step.model_name for step in route} <= usable_names | {"small"}
