"""Replays of the requests that public LibreTranslate clients send, with the response fields that each one reads.

The requests follow each client's source file, which its test names. test_api.py runs libretranslatepy itself.
"""

import pytest

from tests.support.server import start_server

API_KEY = "key"
GERMAN = "Der kleine Hund läuft über die Wiese und bellt."


@pytest.fixture(scope="module")
def server():
    with start_server(api_keys=[API_KEY]) as client:
        yield client


def test_dialect_connects_validates_key_and_translates(server):
    """dialect-app/dialect: dialect/providers/modules/libretrans.py"""
    assert server.get("/spec").json()["info"]["title"] == "LibreTranslate"
    assert {language["code"]: language["name"] for language in server.get("/languages").json()}["de"] == "German"
    settings = server.get("/frontend/settings").json()
    assert settings["apiKeys"] and settings["keyRequired"] and not settings["suggestions"]
    assert settings["charLimit"] == 50_000
    assert "confidence" in server.post("/detect", data={"q": "hello", "api_key": API_KEY}).json()[0]
    assert server.post("/detect", data={"q": "hello", "api_key": "other"}).json() == {"error": "Invalid API key"}
    fields = {"q": GERMAN, "source": "auto", "target": "en", "api_key": API_KEY}
    payload = server.post("/translate", json=fields).json()
    assert (payload["translatedText"], payload["detectedLanguage"]["language"]) == (GERMAN.upper(), "de")
    assert "is not supported" in server.post("/translate", json=fields | {"target": "xx"}).json()["error"]


def test_mastodon_translates_parts_of_status(server):
    """mastodon/mastodon: app/lib/translation_service/libre_translate.rb"""
    languages = server.get("/languages", headers={"Content-Type": "application/json"}).json()
    assert "en" in {language["code"]: language["targets"] for language in languages}["de"]
    markup = '<p>{} <a href="https://example.org/tags/hund" rel="tag" translate="no">#<span>hund</span></a></p>'
    fields = {"q": [markup.format(GERMAN), "Tiere"], "source": "auto", "target": "en", "format": "html"}
    payload = server.post("/translate", json=fields | {"api_key": API_KEY}).json()
    assert payload["translatedText"] == [markup.format(GERMAN.upper()), "TIERE"]
    assert payload["detectedLanguage"][1]["language"] == "de"


def test_weblate_translates_form_fields(server):
    """WeblateOrg/weblate: weblate/machinery/libretranslate.py"""
    assert "en" in [language["code"] for language in server.get("/languages").json()]
    fields = {"api_key": API_KEY, "q": "Open file", "source": "en", "target": "zh"}
    assert server.post("/translate", data=fields).json()["translatedText"] == "OPEN FILE"


def test_deep_translator_translates_query_parameters(server):
    """nidhaloff/deep-translator: deep_translator/libre.py"""
    parameters = {"q": GERMAN, "source": "auto", "target": "en", "format": "text", "api_key": API_KEY}
    assert server.post("/translate", params=parameters).json()["translatedText"] == GERMAN.upper()
    assert server.post("/translate", params=parameters | {"api_key": "other"}).status_code == 403
