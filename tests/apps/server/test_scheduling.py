"""Tests of cancellation, the separation of short and long requests, and translator downloads."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from anytell.apps.server.settings import Settings
from tests.support.server import FakeModel, make_png, send_partial_request, start_server, wait_until

LONG_TEXT = "".join(f"This is slow line {number}.\n\n" for number in range(5000))


@pytest.fixture
def server():
    with start_server() as client:
        client.model.blocked_word = "slow"
        client.model.unblocked.clear()
        yield client


def test_short_requests_complete_while_long_ones_are_running(server):
    with ThreadPoolExecutor(8) as pool:
        long_requests = [pool.submit(server.translate_file, "a.txt", LONG_TEXT) for _ in range(5)]
        long_requests.append(pool.submit(server.translate_text, LONG_TEXT[:5000]))
        wait_until(lambda: server.model.calls and server.read_metric("anytell_queue_length") == 6)
        assert server.translate_text("hello").json() == {"translatedText": "HELLO"}
        assert server.translate_text("<b>hello</b>", format="html").ok
        assert server.translate_file("b.txt", "hello").ok
        assert server.post("/caption", files={"file": make_png("red")}).ok
        assert not any(request.done() for request in long_requests)
        server.model.unblocked.set()
        assert all(request.result().ok for request in long_requests)


@pytest.mark.parametrize("text_format", ["text", "html"])
def test_queued_request_is_dropped_when_client_disconnects(server, text_format):
    body = json.dumps({"q": "abandoned", "source": "en", "target": "de", "format": text_format}).encode()
    with ThreadPoolExecutor() as pool:
        running_request = pool.submit(server.translate_text, "slow")
        wait_until(lambda: server.model.calls)
        with send_partial_request(server, len(body), body):
            wait_until(lambda: server.read_metric("anytell_queue_length") == 2)
        wait_until(lambda: server.read_metric("anytell_requests_total", route="/translate", status="499") == 1)
        server.model.unblocked.set()
        assert running_request.result().ok
    assert server.translate_text("next").ok
    assert server.model.calls == [["slow"], ["next"]]


def test_document_reports_progress_and_stops_when_client_disconnects(server):
    body = f'--x\r\nContent-Disposition: form-data; name="file"; filename="a.txt"\r\n\r\n{LONG_TEXT}\r\n--x--'.encode()
    path = "/translate_file?source=en&target=de&progress_id=one"
    with send_partial_request(server, len(body), body, path, "multipart/form-data; boundary=x"):
        wait_until(lambda: server.model.calls)
        assert server.get("/progress?progress_id=one&progress_id=two").json()["documents"] == {"one": 0}
        assert server.get("/progress").json()["documents"] == {}
    wait_until(lambda: server.read_metric("anytell_queue_length") == 0)
    server.model.unblocked.set()
    assert server.translate_text("next " * 300).ok
    assert len(server.model.calls) == 2
    assert server.get("/progress?progress_id=one").json()["documents"] == {}


def test_detected_language_does_not_depend_on_other_requests_in_batch(server):
    texts = ["Der kleine Hund läuft über die Wiese und bellt.", "Le petit chien court dans le jardin et aboie.", "ok"]
    with ThreadPoolExecutor() as pool:
        pool.submit(server.translate_text, "slow")
        wait_until(lambda: server.model.calls)
        requests = [
            pool.submit(server.translate_text, text, source="auto", target="zh", alternatives=4) for text in texts
        ]
        wait_until(lambda: server.read_metric("anytell_queue_length") == 4)
        server.model.unblocked.set()
    assert [request.result().json()["alternatives"][-1].split()[-1] for request in requests] == ["de", "fr", "en"]


def test_download_reports_size_and_progress_without_blocking_other_directions():
    model = FakeModel(download_sizes={"fr": 40_000_000})
    with start_server(model) as server, ThreadPoolExecutor() as pool:
        assert server.get("/download_sizes?source=en").json() == {"fr": 40_000_000}
        model.download_unblocked.clear()
        request = pool.submit(server.translate_text, target="fr")
        wait_until(lambda: server.get("/progress").json()["downloadedBytes"] == 10_000_000)
        assert server.translate_text().ok and not request.done()
        model.download_unblocked.set()
        assert request.result().ok
        assert server.get("/download_sizes?source=en").json() == {}
        assert server.get("/progress").json()["totalDownloadBytes"] == 0


def test_languages_lists_only_working_directions():
    with start_server(FakeModel(directions=[("en", "de"), ("fr", "en")])) as server:
        targets_by_source = {language["code"]: language["targets"] for language in server.get("/languages").json()}
        assert targets_by_source == {"en": ["en", "de"], "de": ["de"], "fr": ["en"]}
        for source, targets in targets_by_source.items():
            assert all(server.translate_text(source=source, target=target).ok for target in targets)
        response = server.translate_text(source="de", target="en")
        assert response.status_code == 400 and "from de to en is not supported" in response.text


def test_translated_caption_language_is_offered_only_if_its_translator_works():
    model = FakeModel(directions=[("en", "de")])
    model.translated_caption_languages = ("de", "zh")
    with start_server(model) as server:
        assert [language["code"] for language in server.get("/abilities").json()["captionLanguages"]] == ["en", "de"]
        assert server.post("/caption", files={"file": make_png("red")}, data={"target": "zh"}).status_code == 400


def test_downloads_are_allowed_by_default_only_on_loopback():
    assert Settings().allows_downloads and not Settings(downloads=False).allows_downloads
    assert not Settings(host="0.0.0.0", no_auth=True).allows_downloads
    assert Settings(host="0.0.0.0", no_auth=True, downloads=True).allows_downloads
