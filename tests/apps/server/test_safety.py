"""Tests of the server's access control, resource limits, cleanup and logging."""

import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import islice
from urllib.error import HTTPError

import pytest
from libretranslatepy import LibreTranslateAPI
from starlette import formparsers
from starlette.exceptions import HTTPException

from anytell.apps.server import downloads, request_parsing
from anytell.apps.server.middleware import SecurityMiddleware
from anytell.apps.server.settings import MB, Settings
from anytell.errors import ModelError, UsageError
from tests.support.server import FakeModel, make_png, send_partial_request, start_server, wait_until

ALLOWED_ORIGIN = "https://wiki.example"


@pytest.fixture(scope="module")
def server():
    limits = {"max_chars": 2000, "max_document_chars": 5000, "max_upload_mb": 2, "max_document_mb": 1, "max_queue": 4}
    with start_server(origins=["HTTPS://Wiki.example:443/"], hosts=["proxy.example"], **limits) as client:
        yield client


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "box.example"])
def test_settings_require_api_keys_or_no_auth_for_non_loopback_host(host):
    with pytest.raises(UsageError, match="--no-auth"):
        Settings(host=host)
    assert not Settings(host=host, api_keys=["k"]).is_local and not Settings(host=host, no_auth=True).is_local


@pytest.mark.parametrize(
    "options",
    [{"api_keys": [" "]}, {"origins": ["example.org"]}, {"origins": ["null"]}, {"hosts": ["a:1"]}, {"max_queue": 0}],
)
def test_settings_reject_invalid_values(options):
    with pytest.raises(UsageError):
        Settings(**options)


def test_server_enforces_api_keys():
    with start_server(api_keys=["first", "sécond"]) as server:
        assert LibreTranslateAPI(server.url, "sécond").translate("a", "en", "de") == "A"
        assert LibreTranslateAPI(server.url, "first").languages()
        assert server.translate_text(headers={"Authorization": "Bearer first"}).ok
        assert server.get("/health").ok
        server.model.calls.clear()
        for path in ("/translate", "/translate_file", "/detect", "/caption", "/embed", "/classify"):
            assert "to get an API key" in server.post(path, data={"q": "a"}).json()["error"]
            assert server.post(path, json={"q": "a", "api_key": "firs"}).status_code == 403
        assert server.translate_text(api_key=["first"]).status_code == 403
        assert not server.model.calls


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:1", 200),
        ("[::1]:5000", 200),
        ("Proxy.example", 200),
        ("rebound.example:5000", 403),
        ("127.0.0.1.rebound.example", 403),
        ("localhost@rebound.example", 400),
        ("localhost/path", 400),
    ],
)
def test_server_validates_host_header(server, host, status):
    assert server.translate_text(headers={"Host": host, "Origin": f"http://{host}"}).status_code == status
    assert server.get("/", headers={"Host": host}).status_code == status


def test_middleware_allows_any_host_only_with_api_keys():
    SecurityMiddleware(None, Settings(host="0.0.0.0", api_keys=["k"]), None).check_host("anytell:5000")
    with pytest.raises(HTTPException, match="--allow-host anytell"):
        SecurityMiddleware(None, Settings(host="0.0.0.0", no_auth=True), None).check_host("anytell:5000")


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": f"{ALLOWED_ORIGIN}.other.example"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"},
    ],
)
def test_server_rejects_cross_origin_form_posts(server, headers):
    server.model.calls.clear()
    response = server.post("/translate", data={"q": "a", "source": "en", "target": "de"}, headers=headers)
    assert response.status_code == 403 and "Access-Control-Allow-Origin" not in response.headers
    assert not server.model.calls


def test_server_accepts_allowed_origin_and_navigation(server):
    preflight_headers = {
        "Origin": ALLOWED_ORIGIN,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "content-type",
    }
    for response in (
        server.request("OPTIONS", "/translate", headers=preflight_headers),
        server.translate_text(headers={"Origin": ALLOWED_ORIGIN}),
    ):
        assert response.ok and response.headers["Access-Control-Allow-Origin"] == ALLOWED_ORIGIN
    assert (
        server.translate_text("", headers={"Origin": ALLOWED_ORIGIN}).headers["Access-Control-Allow-Origin"]
        == ALLOWED_ORIGIN
    )
    page = server.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"})
    assert page.ok and "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]


def test_server_never_opens_client_paths_or_urls(server, tmp_path):
    (image_path := tmp_path / "private.png").write_bytes(make_png("red"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.ts"
        for location in (str(image_path), url):
            playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{location}\n#EXT-X-ENDLIST\n"
            for route in ("/caption", "/embed", "/classify"):
                labels = {"labels": "red,blue"}
                assert "paths and URLs are not accepted" in server.post(route, json={"file": location} | labels).text
                for content in (location, playlist, f"ffconcat version 1.0\nfile '{location}'\n"):
                    assert server.post(route, files={"file": (location, content)}, data=labels).status_code == 400
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert server.get("/page/%2e%2e/app.py").status_code == 404


def test_download_escapes_file_name(server):
    url = server.translate_file("../../<b>é; x?#.html", b"<p>a</p>").json()["translatedFileUrl"]
    download = server.get(url.removeprefix(server.url))
    assert download.headers["Content-Disposition"] == "attachment; filename*=utf-8''%3Cb%3E%C3%A9%3B%20x%3F%23_de.html"
    assert download.headers["Content-Type"] == "application/octet-stream"


def test_server_enforces_size_limits(server):
    assert server.translate_text("🎂" * 2000).ok
    server.model.calls.clear()
    for response, limit in [
        (server.translate_text("a" * 2001), "2,000"),
        (server.translate_text(["a" * 1001] * 2), "2,000"),
        (server.translate_text(["a"] * 1001), "1,000"),
        (server.translate_text(alternatives=11), "10"),
        (server.translate_text(glossary={"a": "b" * 2000}), "2,000"),
        (server.post("/classify", json={"q": "a", "labels": list(map(str, range(257)))}), "256"),
        (server.post("/classify", json={"q": "a", "labels": ["b" * 2000, "c"]}), "2,000"),
        (server.post("/translate", data=(b"q" * 10_000 for _ in range(20))), "MB"),  # no Content-Length
        (server.post("/caption", files={"file": bytes(2 * MB)}), "2 MB"),
        (server.post("/caption", files=[("file", b"a")] * 17), "16"),
        (server.translate_file("a.txt", bytes(MB)), "1 MB"),
        (server.translate_file("a.txt", "a" * 5001), "5,000"),
    ]:
        assert response.status_code == 413 and limit in response.json()["error"]
    assert not server.model.calls


def test_oversized_request_gets_413_before_and_after_sending_body(server):
    with send_partial_request(server, 10**12) as connection:
        assert connection.getresponse().status == 413
    with pytest.raises(HTTPError, match="413"):
        LibreTranslateAPI(server.url).translate("a" * 20 * MB, "en", "de")


def test_stalled_requests_time_out_without_occupying_queue(server, monkeypatch):
    with (
        send_partial_request(server, 9),
        send_partial_request(server, 9),
        send_partial_request(server, 9),
        send_partial_request(server, 9),
    ):
        assert server.translate_text().ok
    monkeypatch.setattr(request_parsing, "TEXT_BODY_TIMEOUT_SECONDS", 0.05)
    with send_partial_request(server, 9) as connection:
        assert connection.getresponse().status == 408


def test_server_limits_total_buffered_body_size(monkeypatch):
    monkeypatch.setattr(request_parsing, "MAX_BUFFERED_BODIES", 1)
    with start_server(max_upload_mb=1, max_document_mb=1) as server, ThreadPoolExecutor() as pool:
        server.model.unblocked.clear()
        large_upload = {"file": make_png("red") + bytes(MB * 3 // 4)}
        first_request = pool.submit(server.post, "/caption", files=large_upload)
        wait_until(lambda: server.model.calls)
        assert server.post("/caption", files=large_upload).status_code == 429
        server.model.unblocked.set()
        assert first_request.result().ok
        wait_until(lambda: server.post("/caption", files=large_upload).ok)


def test_server_rejects_requests_while_queue_is_full(server):
    server.model.unblocked.clear()
    with ThreadPoolExecutor(10) as pool:
        expected_by_future = {
            pool.submit(server.translate_text, f"text {number}"): f"TEXT {number}" for number in range(10)
        }
        completed_futures = as_completed(expected_by_future)
        rejected_responses = [future.result() for future in islice(completed_futures, 6)]
        assert server.get("/health").ok
        server.model.unblocked.set()
        assert [(response.status_code, response.headers["Retry-After"]) for response in rejected_responses] == [
            (429, "1")
        ] * 6
        assert [
            future.result().json()["translatedText"] == expected_by_future[future] for future in completed_futures
        ] == [True] * 4
    assert server.translate_text().ok


def test_server_deletes_uploads_and_expired_downloads(server, monkeypatch):
    temporary_files = []

    def create_temporary_file(**options):
        temporary_files.append(tempfile.SpooledTemporaryFile(**options))  # noqa: SIM115
        return temporary_files[-1]

    monkeypatch.setattr(formparsers, "SpooledTemporaryFile", create_temporary_file)
    monkeypatch.setattr(downloads, "TTL_SECONDS", 0.05)
    assert server.post("/caption", files={"file": make_png("red") + bytes(MB * 3 // 2)}).ok
    assert server.translate_file("a.txt", b"a", target="xx").status_code == 400
    url = server.translate_file("a.txt", b"a").json()["translatedFileUrl"]
    assert [file.closed for file in temporary_files] == [True] * 3
    wait_until(lambda: server.get(url.removeprefix(server.url)).status_code == 404)


def test_model_errors_hide_server_paths_from_client(capfd):
    class MissingTowerModel(FakeModel):
        def encode_images(self, media, *, vision=None):
            raise ModelError("no tower in /srv/private")

        def embed(self, texts):
            raise UsageError(f"the model {self.name} cannot embed text")

    with start_server(MissingTowerModel()) as server:
        assert server.post("/embed", data={"q": "a"}).json() == {"error": "the model fake cannot embed text"}
        response = server.post("/caption", files={"file": make_png("red")})
    assert (
        response.status_code == 503 and "/srv/private" not in response.text and "/srv/private" in capfd.readouterr().err
    )
