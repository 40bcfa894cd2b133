"""Tests of the `serve` process: its log, its download policy, idle connections and shutdown."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from anytell.apps import cli
from anytell.apps.server import runner
from tests.support.server import Client, FakeModel, send_partial_request, start_server, wait_until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="requires SIGTERM")

SERVER_SCRIPT = """
import resource, sys
from tests.support.server import FakeModel
from anytell.apps import cli
from anytell.apps.commands import serve
from anytell.apps.server import runner

class BlockingModel(FakeModel):
    def record_call(self, items):
        if str(items[0]) == "slow secret":
            print("blocked", flush=True)
            sys.stdin.readline()

resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
runner.FORCED_EXIT_SECONDS = float(sys.argv[1])
runner.GRACEFUL_SHUTDOWN_SECONDS = runner.FORCED_EXIT_SECONDS / 4
serve.load_model = lambda args, **options: BlockingModel()
sys.exit(cli.main(["serve", "--port", "0"]))
"""


@contextmanager
def start_process(forced_exit_seconds=60, **variables):
    """Run `anytell serve` with a fake model and 256 file descriptors, and yield the process and a client."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-c", SERVER_SCRIPT, str(forced_exit_seconds)]
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[3], env=os.environ | variables, text=True, **pipes
    ) as process:
        try:
            banner = process.stderr.readline()
            assert banner.startswith("Serving on http://127.0.0.1:")
            yield process, Client(banner.split()[-1])
        finally:
            process.kill()


def is_listening(server):
    with socket.socket() as probe:
        return probe.connect_ex(server.address) == 0


def test_serve_logs_no_request_text_and_completes_requests_on_sigterm():
    with start_process(ANYTELL_API_KEYS="one, secret-key") as (process, server), ThreadPoolExecutor() as pool:
        fields = {"q": "crash secret", "source": "en", "target": "de", "api_key": "secret-key"}
        response = server.post("/translate", params=fields)
        assert response.status_code == 500 and "secret" not in response.text
        assert server.translate_text().status_code == 400
        assert server.get("/secret").status_code == 404
        assert server.get("/metrics").status_code == 400
        metrics = server.get("/metrics", headers={"Authorization": "Bearer one"}).text
        assert 'anytell_requests_total{route="/translate",status="500"} 1' in metrics
        assert server.get("/languages", headers={"Host": "libretranslate:5000"}).status_code == 403
        slow_request = pool.submit(server.translate_text, "slow secret", api_key="one")
        assert process.stdout.readline() == "blocked\n"
        process.terminate()
        wait_until(lambda: not is_listening(server))
        output, log = process.communicate("continue\n", timeout=20)
        assert slow_request.result().json() == {"translatedText": "SLOW SECRET"}
    assert process.returncode == 0
    assert "RuntimeError" in log and "--allow-host libretranslate" in log
    assert "secret" not in (output + log + metrics).lower()


def test_serve_answers_despite_more_idle_connections_than_descriptors_and_exits_on_second_signal():
    with start_process() as (process, server), ExitStack() as connections:
        for index in range(270):
            connections.enter_context(socket.create_connection(server.address))
            if index % 50 == 0:
                assert server.translate_text().ok
        assert server.translate_text().ok
        connections.enter_context(send_partial_request(server, 9))
        assert server.get("/health").ok
        process.terminate()
        wait_until(lambda: not is_listening(server))
        assert process.poll() is None
        process.terminate()
        assert process.wait(10) == 0


def test_serve_exits_after_timeout_despite_stalled_upload_and_blocked_model():
    with start_process(3) as (process, server), send_partial_request(server, 9), ThreadPoolExecutor() as pool:
        request = pool.submit(server.translate_text, "slow secret")
        assert process.stdout.readline() == "blocked\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 0
        assert request.result().status_code == 503 and "Traceback" not in process.stderr.read()


@pytest.mark.parametrize("data", [b"", b"GET /health HTT", b"\r\n"])
def test_connection_without_complete_header_times_out(monkeypatch, data):
    monkeypatch.setattr(runner, "HEADER_TIMEOUT_SECONDS", 0.1)
    with start_server() as server, socket.create_connection(server.address, timeout=10) as connection:
        connection.sendall(data)
        assert connection.recv(1) == b""


@pytest.fixture
def run_serve(monkeypatch):
    """Return a function that runs `serve` up to the point where it would accept connections."""
    monkeypatch.setenv("ANYTELL_MODEL_SOURCES", "hub")
    monkeypatch.setattr(runner, "run_server", lambda *_: None)
    monkeypatch.setattr(cli, "configure_logging", lambda: None)
    monkeypatch.setattr(cli, "configure_standard_streams", lambda: None)
    return lambda *arguments: cli.main(["serve", "--port", "0", *arguments])


def test_serve_passes_download_policy_and_memory_limit_to_model(run_serve, monkeypatch):
    options = {}
    monkeypatch.setattr("anytell.load", lambda _, **keywords: options.update(keywords) or FakeModel())
    assert run_serve() == 0
    assert options["download_translators"] and os.environ["ANYTELL_MODEL_SOURCES"] == "hub"
    assert run_serve("--no-downloads", "--max-translator-mb", "200") == 0
    assert not options["download_translators"] and os.environ["ANYTELL_MODEL_SOURCES"] == "none"
    assert options["translator_memory"] == 200_000_000


def test_serve_starts_quietly_with_uncached_translators(run_serve, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("ANYTELL_CACHE", str(tmp_path))
    assert run_serve("--model", "opus-mt") == 0
    assert capsys.readouterr().err == "" and not list(tmp_path.rglob("*.json"))
