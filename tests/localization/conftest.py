from types import SimpleNamespace

import pytest

from anytell.runtime.results import Result
from tests.support.documents import translate_to_uppercase


@pytest.fixture
def model(monkeypatch, tmp_path):
    """Return a fake model that translates to uppercase and records its `texts`. A `?` lowers the confidence."""

    def translate_texts(texts, to, **_):
        fake_model.texts += texts
        return [Result(translate_to_uppercase(text), to, 0.2 if "?" in text else 0.9) for text in texts]

    languages = ("de", "fr", "ru", "zh", "zh-Hant", "pt", "he", "en")
    fake_model = SimpleNamespace(translation_languages=languages, source_languages=languages, texts=[])
    fake_model.translate = translate_texts
    monkeypatch.chdir(tmp_path)
    return fake_model
