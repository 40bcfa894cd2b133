"""Translators of Mozilla's `tiny` architecture that have memorized the smoke test, and a mirror that serves them."""

import gzip
import hashlib
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch

from anytell.convert.mozilla.architectures import ARCHITECTURES
from anytell.convert.mozilla.smoke_test import read_smoke_sentences
from tests.support.mozilla import (
    build_random_translator,
    compute_target_states,
    encode_source_texts,
    serialize_translator,
    train_sentencepiece,
)


@cache
def build_fitted_files(source, target):
    """Return the files of a translator with split vocabularies, whose decoder is fitted to the smoke sentences."""
    sentences = [read_smoke_sentences()[lang][0] for lang in (source, target)]
    pairs = list(zip(*sentences, strict=True))
    vocabularies = [train_sentencepiece(texts * 2, 400, byte_fallback=True) for texts in sentences]
    translator = build_random_translator(ARCHITECTURES["tiny"], *vocabularies, lang=target)
    network = translator.network
    with torch.no_grad():
        memory = encode_source_texts(translator, sentences[0])
    optimizer = torch.optim.Adam([*network.decoder.parameters(), *network.words.parameters()], lr=1e-3, fused=True)
    for _ in range(100):
        states, target_ids = compute_target_states(translator, memory, sentences[1])
        losses = torch.nn.functional.cross_entropy(network.get_lm_head(target)(states), target_ids, reduction="none")
        if losses.max() < 0.2:
            break
        optimizer.zero_grad()
        losses.mean().backward()
        optimizer.step()
    return serialize_translator(translator, pairs)


class Mirror(ThreadingHTTPServer):
    """A loopback server with Mozilla's layout. `responses` maps a path to bytes, or to a function of the handler."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _MirrorHandler)
        self.responses, self.requested_paths, self.closing = {}, [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def publish(self, source, target, files=None):
        """Serve a translator, and return its arguments for `fetch_mozilla_model`."""
        files, prefix, pair = (
            files or build_fitted_files(source, target),
            f"models/{source}-{target}/run/exported",
            source + target,
        )
        paths = {
            "model": f"{prefix}/model.{pair}.intgemm.alphas.bin.gz",
            "srcVocab": f"{prefix}/srcvocab.{pair}.spm.gz",
            "trgVocab": f"{prefix}/trgvocab.{pair}.spm.gz",
            "lexicalShortlist": f"{prefix}/lex.50.50.{pair}.s2t.bin.gz",
        }
        self.responses |= {path: gzip.compress(content, 0) for path, content in zip(paths.values(), files, strict=True)}
        sha256 = hashlib.sha256(files.model).hexdigest()
        return {"paths": paths, "sha256": sha256, "size": len(files.model), "source": source, "target": target}


class _MirrorHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path[1:])
        response = self.server.responses.get(self.path[1:])
        if response is None:
            self.send_error(404)
        elif callable(response):
            response(self)
        else:
            self.send_body(response, len(response))

    def send_body(self, body, content_length):
        self.send_response(200)
        self.send_header("Content-Length", str(content_length))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def get_fitted_files():
    return build_fitted_files


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A running mirror that is the only model source, with an empty cache."""
    with Mirror() as server:
        monkeypatch.setenv("ANYTELL_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("ANYTELL_MOZILLA_URL", server.url)
        monkeypatch.setenv("ANYTELL_MODEL_SOURCES", "mozilla")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
