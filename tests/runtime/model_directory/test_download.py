"""The errors of hub downloads, against a fake hub on the loopback interface."""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants

from anytell.errors import ModelError, UnreachableSourceError
from anytell.runtime.model_directory.download import Repository, convert_hub_error

RESPONSES = {"gated": (403, "GatedRepo"), "absent": (404, "RepoNotFound"), "refused": (403, ""), "broken": (507, "")}


class FakeHub(BaseHTTPRequestHandler):
    def do_GET(self):
        status, error_code = RESPONSES[self.path.split("/")[4]]
        self.send_response(status)
        self.send_header("X-Error-Code", error_code)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def fake_hub(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), FakeHub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setenv("ANYTELL_MODEL_SOURCES", "hub")
        yield
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "error_class", "message"),
    [
        ("gated", ModelError, "gated.*HF_TOKEN"),
        ("absent", ModelError, "does not exist"),
        ("refused", ModelError, "HTTP 403"),
        ("broken", UnreachableSourceError, "HTTP 507"),
    ],
)
def test_http_error_names_its_cause(name, error_class, message):
    with pytest.raises(ModelError, match=f"owner/{name}.*{message}") as caught:
        Repository(f"owner/{name}").fetch_files("config.json")
    assert caught.type is error_class


def test_offline_mode_is_named(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UnreachableSourceError, match="HF_HUB_OFFLINE"):
        Repository("owner/absent").fetch_files("config.json")


def test_disabled_source_is_not_contacted(monkeypatch):
    monkeypatch.setenv("ANYTELL_MODEL_SOURCES", "none")
    with pytest.raises(UnreachableSourceError, match="ANYTELL_MODEL_SOURCES"):
        Repository("owner/gated").fetch_files("config.json")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (ImportError("Using SOCKS proxy, but the 'socksio' package is not installed."), "socksio"),
        (OverflowError("timeout is too large"), "HF_HUB_ETAG_TIMEOUT"),
        (PermissionError(13, os.strerror(13), "/hub"), "HF_HOME"),
    ],
)
def test_client_error_names_its_cause(error, message):
    assert message in str(convert_hub_error("owner/name", error))
