"""Downloading one half of a checkpoint by byte range, from a hub mirror on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import load_file, save

from anytell.convert.partial_download import fetch_tensor_subset
from anytell.errors import ModelError
from anytell.runtime.model_directory.download import Repository
from anytell.runtime.model_directory.tower_cache import TENSOR_SHA256

TENSORS = {name: np.random.default_rng(0).random(50_000, np.float32) for name in ("text_model.a", "vision_model.b")}
CHECKPOINT = save(TENSORS)
REPOSITORY = Repository("example/dual-encoder", "0" * 40, tensor_prefix="vision_model")


class RangeHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        start, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        body = CHECKPOINT[start : last + 1]
        self.send_response(206)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.server.sent_bytes += self.wfile.write(body[: self.server.max_bytes])

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), RangeHandler) as server:
        server.sent_bytes, server.max_bytes = 0, None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("ANYTELL_CACHE", str(tmp_path))
        monkeypatch.setattr(huggingface_hub, "hf_hub_url", lambda *_, **__: f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setitem(TENSOR_SHA256, REPOSITORY, hashlib.sha256(TENSORS["vision_model.b"]).hexdigest())
        yield server
        server.shutdown()


def test_fetch_tensor_subset_resumes_and_downloads_only_selected_tensors(mirror):
    mirror.max_bytes = 150_000
    with pytest.raises(ModelError):
        fetch_tensor_subset(REPOSITORY)
    tensors = load_file(fetch_tensor_subset(REPOSITORY))
    assert tensors.keys() == {"vision_model.b"} and np.array_equal(*tensors.values(), TENSORS["vision_model.b"])
    sent_bytes = mirror.sent_bytes
    fetch_tensor_subset(REPOSITORY)
    assert mirror.sent_bytes == sent_bytes < 0.55 * len(CHECKPOINT)


def test_fetch_tensor_subset_discards_download_with_wrong_hash(mirror, monkeypatch, tmp_path):
    monkeypatch.setitem(TENSOR_SHA256, REPOSITORY, "0" * 64)
    with pytest.raises(ModelError, match="SHA-256"):
        fetch_tensor_subset(REPOSITORY)
    assert not [path for path in tmp_path.rglob("*") if path.suffix in (".partial", ".safetensors")]
