"""Fake model sources for the real registry. Their translators append the target language to each text."""

import json
from dataclasses import dataclass, field

import pytest

from anytell import loading
from anytell.convert.conversion_cache import Converter
from anytell.convert.mozilla.fetch import get_mozilla_directory
from anytell.errors import ModelError, UnreachableSourceError
from anytell.runtime.caching.cache import get_or_build_directory
from anytell.runtime.model_directory.components import write_config
from anytell.runtime.model_directory.download import Repository
from anytell.runtime.model_directory.sources import is_source_enabled
from anytell.runtime.results import Result
from anytell.runtime.translation.registry import read_registry
from anytell.runtime.translation.translator import Translator

WEIGHT_BYTES = 1000


def write_stub_translator(directory, source_languages, target_languages):
    directory.mkdir(exist_ok=True)
    stack = {"layers": 1}
    network = {"inputs": {}, "encoder": stack, "decoder": stack, "vocabularies": {}, "voices": target_languages}
    write_config(directory, {"kind": "translator", "reads": source_languages, "network": network})
    (directory / "model.safetensors").write_bytes(bytes(WEIGHT_BYTES))
    return directory


@dataclass
class FakeSources:
    unreachable: set = field(default_factory=set)  # source names
    refused: set = field(default_factory=set)  # model names
    requests: list = field(default_factory=list)  # the name of each model that was requested

    def request_model(self, entry):
        self.requests.append(entry.name)
        if entry.source in self.unreachable or not is_source_enabled(entry.source):
            raise UnreachableSourceError(f"{entry.source} is unreachable")
        if entry.name in self.refused:
            raise ModelError(f"HTTP 403 for {entry.name}")


@pytest.fixture
def fake_sources(tmp_path, monkeypatch):
    """Replace both sources and every translator's network, and use an empty cache."""
    sources, fetch_local_files = FakeSources(), Repository.fetch_files
    snapshot_directory = tmp_path / "snapshot"
    snapshot_directory.mkdir()
    (snapshot_directory / "config.json").write_text(json.dumps({"model_type": "marian"}))
    (snapshot_directory / "model.safetensors").touch()

    def write_entry(entry, output_directory):
        write_stub_translator(output_directory, entry.source_languages, entry.target_languages)

    def fetch_mozilla_model(_paths, sha256, *_, progress=None):
        entry = next(entry for entry in read_registry().values() if entry.sha256 == sha256)

        def build_directory(output_directory):
            sources.request_model(entry)
            if progress:
                progress(5, 10)
            write_entry(entry, output_directory)

        return get_or_build_directory(get_mozilla_directory(sha256), build_directory)

    def fetch_files(repository, *patterns, **options):
        if not (entry := read_registry().get(repository.name)):
            return fetch_local_files(repository, *patterns, **options)
        sources.request_model(entry)
        return snapshot_directory

    def translate_texts(_translator, texts, _source, to, **_options):
        return [Result(f"{text} {to}", to, 0.9 if to == "en" else 0.95) for text in texts]

    converter = Converter(lambda _, name, output_directory: write_entry(read_registry()[name], output_directory))
    monkeypatch.setitem(loading.CONVERTERS, "marian", converter)
    monkeypatch.setattr(loading, "fetch_mozilla_model", fetch_mozilla_model)
    monkeypatch.setattr(Repository, "fetch_files", fetch_files)
    monkeypatch.setattr(Translator, "translate_texts", translate_texts)
    monkeypatch.setenv("ANYTELL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.delenv("ANYTELL_MODEL_SOURCES", raising=False)
    return sources
