"""First use of a Mozilla translator, and each way in which its download can fail."""

import gzip
import json
import socket
import subprocess
import sys

import pytest

import anytell
from anytell.convert.mozilla import download
from anytell.convert.mozilla.fetch import fetch_mozilla_model, get_mozilla_directory
from anytell.errors import ModelError, UnreachableSourceError, UsageError

ENGLISH, GERMAN = "This house was built in 1987.", "Dieses Haus wurde 1987 gebaut."


def assert_fetch_fails(entry, message, error_class=ModelError):
    """Assert the exact error class, and that the cache has no trace of the model."""
    with pytest.raises(ModelError, match=message) as error_info:
        fetch_mozilla_model(**entry)
    assert error_info.type is error_class
    assert [path for path in get_mozilla_directory(entry["sha256"]).parent.iterdir() if path.suffix != ".lock"] == []


def test_first_use_downloads_with_progress_and_later_uses_make_no_request(mirror):
    entry, progress = mirror.publish("en", "de"), []
    directory = fetch_mozilla_model(**entry, progress=lambda *counts: progress.append(counts))
    assert anytell.load(directory).translate([ENGLISH], to="de", source="en")[0].text == GERMAN
    total_bytes = sum(map(len, mirror.responses.values()))
    assert progress == sorted(progress) and progress[-1] == (total_bytes, total_bytes)
    assert fetch_mozilla_model(**entry) == directory
    assert sorted(mirror.requested_paths) == sorted(entry["paths"].values())


def test_concurrent_processes_download_once_and_do_not_import_torch(mirror):
    entry = mirror.publish("en", "de")
    script = (
        "import json, sys; from anytell.convert.mozilla.fetch import fetch_mozilla_model; "
        "print(fetch_mozilla_model(**json.loads(sys.argv[1])), 'torch' in sys.modules)"
    )
    command = [sys.executable, "-c", script, json.dumps(entry)]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    expected = f"{get_mozilla_directory(entry['sha256'])} False\n"
    assert [process.communicate()[0] for process in processes] == [expected, expected]
    assert len(mirror.requested_paths) == len(entry["paths"])


def test_truncated_download_fails_and_the_next_attempt_succeeds(mirror):
    entry = mirror.publish("en", "de")
    path = entry["paths"]["lexicalShortlist"]
    body = mirror.responses[path]
    mirror.responses[path] = lambda handler: handler.send_body(body[:100], len(body))
    assert_fetch_fails(entry, "incomplete download .* received 100 of")
    mirror.responses[path] = body
    assert (fetch_mozilla_model(**entry) / "config.json").exists()


def test_wrong_hash_is_rejected(mirror):
    assert_fetch_fails(mirror.publish("en", "de") | {"sha256": "0" * 64}, "has the SHA-256 .* expected 0000")


@pytest.mark.parametrize(
    ("key", "response", "message"),
    [
        ("model", None, "HTTP 404"),
        ("srcVocab", b"<html>Sign in to the network</html>", "not a valid gzip file"),
        ("srcVocab", gzip.compress(b"text")[:-3], "not a valid gzip file"),
        ("trgVocab", gzip.compress(b"text"), "not a valid SentencePiece model"),
        ("trgVocab", gzip.compress(bytes(2**20 + 1)), "size limit of 1,048,576 bytes after decompression"),
        ("trgVocab", lambda handler: handler.send_body(b"x", 2**40), "exceeds the size limit"),
    ],
    ids=["missing", "html", "truncated-gzip", "not-a-vocabulary", "large-content", "large-body"],
)
def test_invalid_file_is_rejected(mirror, monkeypatch, key, response, message):
    monkeypatch.setattr(download, "MAX_AUXILIARY_BYTES", 2**20)
    entry = mirror.publish("en", "de")
    mirror.responses[entry["paths"][key]] = response
    assert_fetch_fails(entry, message)


@pytest.mark.parametrize("sends_headers", [False, True])
def test_stalled_server_is_unreachable(mirror, monkeypatch, sends_headers):
    def stall_response(handler):
        if sends_headers:
            handler.send_body(b"x", 1000)
        mirror.closing.wait()

    monkeypatch.setattr(download, "STALL_TIMEOUT_SECONDS" if sends_headers else "RESPONSE_TIMEOUT_SECONDS", 0.2)
    entry = mirror.publish("en", "de")
    mirror.responses[entry["paths"]["model"]] = stall_response
    assert_fetch_fails(entry, "cannot reach .* (no response in 0.2 s|timed out)", UnreachableSourceError)


def test_refused_connection_is_unreachable(mirror, monkeypatch):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ANYTELL_MOZILLA_URL", f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}")
        assert_fetch_fails(mirror.publish("en", "de"), "cannot reach http://127.0.0.1", UnreachableSourceError)


def test_mirror_url_without_scheme_is_a_usage_error(mirror, monkeypatch):
    monkeypatch.setenv("ANYTELL_MOZILLA_URL", mirror.url.removeprefix("http://"))
    with pytest.raises(UsageError, match="ANYTELL_MOZILLA_URL must start with http"):
        fetch_mozilla_model(**mirror.publish("en", "de"))


def test_model_that_fails_the_smoke_test_stays_disabled_without_another_download(mirror, get_fitted_files):
    entry = mirror.publish("en", "fr", get_fitted_files("en", "de"))
    for _ in range(2):
        with pytest.raises(ModelError, match=r"mozilla-en-fr is disabled .* became 'Es gibt 347 .* expected fr"):
            fetch_mozilla_model(**entry)
    assert len(mirror.requested_paths) == len(entry["paths"])
    with pytest.raises(ModelError):
        anytell.load(get_mozilla_directory(entry["sha256"]))
