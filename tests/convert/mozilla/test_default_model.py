"""The default model with Mozilla's translators, from the registry through a mirror to the translated text."""

import json
import logging
from dataclasses import replace

import pytest

import anytell
from anytell.apps.cli import main
from anytell.convert.mozilla.smoke_test import read_smoke_sentences
from anytell.runtime.translation.registry import read_registry

ENGLISH, GERMAN, FRENCH = (read_smoke_sentences()[lang][0][1] for lang in ("en", "de", "fr"))


@pytest.fixture
def publish_entry(mirror, monkeypatch):
    """A function that serves a translator on the mirror, and pins it in the registry."""

    def publish_entry(source, target, files=None):
        arguments, name = mirror.publish(source, target, files), f"mozilla-{source}-{target}"
        pinned_fields = {key: arguments[key] for key in ("paths", "sha256", "size")}
        monkeypatch.setitem(read_registry(), name, replace(read_registry()[name], **pinned_fields))

    return publish_entry


def test_every_released_language_has_smoke_sentences():
    entries = [entry for entry in read_registry().values() if entry.family == "mozilla"]
    languages = {lang for entry in entries for lang in (entry.source_languages[0], entry.target_languages[0])}
    assert languages <= read_smoke_sentences().keys()


def test_command_pivots_through_english_and_then_works_offline(publish_entry, mirror, monkeypatch, capsys):
    publish_entry("fr", "en")
    publish_entry("en", "de")
    for sources in "mozilla", "none":
        monkeypatch.setenv("ANYTELL_MODEL_SOURCES", sources)
        assert main(["translate", FRENCH, "--to", "de", "--format", "jsonl"]) == 0
        record = json.loads(capsys.readouterr().out)
        assert (record["text"], record["model"]) == (GERMAN, "mozilla-fr-en + mozilla-en-de")
    assert len(mirror.requested_paths) == 8


def test_inline_tags_are_preserved(publish_entry):
    publish_entry("en", "de")
    (result,) = anytell.load().translate([ENGLISH.replace("house", "<b>house</b>")], "de", source="en")
    assert result.text.replace("<b>", "", 1).replace("</b>", "", 1) == GERMAN
    assert 0 <= result.text.index("<b>") < result.text.index("</b>") - len("<b>")


def test_disabled_model_is_replaced_with_a_warning(publish_entry, get_fitted_files, monkeypatch):
    publish_entry("en", "fr", get_fitted_files("en", "de"))
    handler, messages = logging.Handler(logging.WARNING), []
    handler.emit = lambda record: messages.append(record.getMessage())
    monkeypatch.setattr(logging.getLogger("anytell"), "handlers", [handler])
    (result,) = anytell.load().translate([ENGLISH], "fr", source="en")
    assert result.model == "small"
    assert len(messages) == 1 and "failed its smoke test" in messages[0]
