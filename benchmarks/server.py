"""Load-test `anytell serve`, which this script starts on loopback.

Measures the overhead over library calls, the throughput of 32 clients, the latency of a sentence behind a document and
photos, a soak test with idle, stalled and dropped connections, and the time from SIGTERM to exit.
"""

import argparse
import asyncio
import io
import json
import socket
import subprocess
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from itertools import batched, count, cycle
from pathlib import Path
from statistics import median, quantiles
from typing import Self, cast

import psutil
import requests
import uvloop
from PIL import Image

import anytell
from anytell.inputs.tables import read_table

STAGES = ("throughput", "latency", "soak", "shutdown")
CLIENT_COUNT = 32
SOAK_CLIENT_COUNT = 8
MAX_ABANDONED_CONNECTIONS = 200

type Response = tuple[int, bytes]  # HTTP status, or 0 if the connection was lost, and body


def format_request(text: str) -> bytes:
    body = json.dumps({"q": text, "source": "en", "target": "de"}).encode()
    headers = b"POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d"
    return headers % len(body) + b"\r\n\r\n" + body


class Connection(asyncio.Protocol):
    """A minimal keep-alive HTTP client. A full client library would use as much of the shared CPU as the server."""

    def __init__(self) -> None:
        self.buffer = b""
        self.pending_response: asyncio.Future[Response] | None = None

    @classmethod
    async def open(cls, port: int) -> Self:
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port))[1]

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        if self.pending_response and not self.pending_response.done():
            self.pending_response.set_result((0, b""))

    def request_translation(self, text: str) -> asyncio.Future[Response]:
        self.buffer, self.pending_response = b"", asyncio.get_running_loop().create_future()
        self.transport.write(format_request(text))
        return self.pending_response

    def data_received(self, data: bytes) -> None:
        assert self.pending_response
        self.buffer += data
        headers, separator, body = self.buffer.partition(b"\r\n\r\n")
        if separator and len(body) >= int(headers.partition(b"content-length: ")[2].partition(b"\r")[0]):
            self.pending_response.set_result((int(headers[9:12]), body))


def classify_response(response: Response, expected: str) -> str:
    status, body = response
    if status == 200:
        return "correct" if json.loads(body)["translatedText"] == expected else "incorrect"
    return f"status {status}" if status else "connection lost"


async def measure_latency(port: int, model: anytell.Model, texts: list[str]) -> tuple[float, float]:
    """Return the median duration of a library call and the median server overhead, in seconds.

    The order of the two calls alternates between texts.
    """
    connection, library_durations, overheads = await Connection.open(port), [], []
    for index, text in enumerate(texts):
        durations = {}
        interfaces = ("library", "server") if index % 2 else ("server", "library")
        for interface in interfaces:
            start_time = time.perf_counter()
            if interface == "library":
                model.translate([text], "de", source="en")
            elif (status := (await connection.request_translation(text))[0]) != 200:
                raise SystemExit(f"POST /translate returned status {status} on an idle server, expected 200")
            durations[interface] = time.perf_counter() - start_time
        library_durations.append(durations["library"])
        overheads.append(durations["server"] - durations["library"])
    connection.transport.close()
    return median(library_durations), median(overheads)


async def measure_throughput(port: int, expected_translations: dict[str, str], outcomes: Counter[str]) -> float:
    """Return the sentences per second of a closed-loop load test: each client has one request in flight."""
    connections = [await Connection.open(port) for _ in range(CLIENT_COUNT)]
    remaining_items = iter(expected_translations.items())

    async def run_client(connection: Connection) -> None:
        for text, expected in remaining_items:
            outcomes.update([classify_response(await connection.request_translation(text), expected)])
        connection.transport.close()

    start_time = time.perf_counter()
    await asyncio.gather(*map(run_client, connections))
    return len(expected_translations) / (time.perf_counter() - start_time)


@cache
def encode_photo() -> bytes:
    """Return a 3-megapixel JPEG."""
    buffer = io.BytesIO()
    Image.open(str(files("skimage.data") / "motorcycle_left.png")).resize((2000, 1500)).save(buffer, "JPEG")
    return buffer.getvalue()


def build_document(texts: list[str], byte_count: int) -> bytes:
    """Return `byte_count` bytes of distinct paragraphs; a repeated paragraph would be translated only once."""
    paragraphs = (f"{text} {texts[index - offset]}" for offset in range(20) for index, text in enumerate(texts))
    return "\n\n".join(paragraphs).encode("ascii", "ignore")[:byte_count]


def upload_file(port: int, route: str, name: str, data: bytes) -> str:
    with requests.Session() as session:
        session.trust_env = False  # ignore proxy environment variables
        fields = {"source": "en", "target": "en" if route == "caption" else "de"}
        response = session.post(f"http://127.0.0.1:{port}/{route}", fields, files={"file": (name, data)}, timeout=1800)
    return f"{route} {response.status_code}"


def start_thread(function: Callable[[], object]) -> asyncio.Task[object]:
    return asyncio.create_task(asyncio.to_thread(function))


async def benchmark_latency_under_load(port: int, texts: list[str], document_bytes: int, photo_count: int) -> None:
    """Measure the latency of sentences while both a document and a series of photos are in progress."""
    document, outcomes, durations = build_document(texts, document_bytes), Counter[str](), []

    def caption_photos() -> None:
        for _ in range(photo_count // 2):
            outcomes.update([upload_file(port, "caption", "photo.jpg", encode_photo())])

    document_task = start_thread(lambda: outcomes.update([upload_file(port, "translate_file", "a.txt", document)]))
    photo_tasks = asyncio.gather(start_thread(caption_photos), start_thread(caption_photos))  # as the page does
    connection = await Connection.open(port)
    for text in cycle(texts):
        start_time = time.perf_counter()
        outcomes.update([f"translate {(await connection.request_translation(text))[0]}"])
        durations.append(1000 * (time.perf_counter() - start_time))
        if len(durations) > 1 and (document_task.done() or photo_tasks.done()):
            break
        await asyncio.sleep(0.2)
    connection.transport.close()
    await asyncio.gather(document_task, photo_tasks)
    print(
        f"a sentence behind {len(document):,} bytes and {photo_count} photos: median {median(durations):.0f} ms, "
        f"95th percentile {quantiles(durations, n=20, method='inclusive')[-1]:.0f} ms; responses: {dict(outcomes)}"
    )


async def run_soak_test(
    port: int, server: psutil.Process, expected_translations: dict[str, str], seconds: float
) -> None:
    """Send sentences, documents and photos for `seconds`, among idle, stalled and dropped connections."""
    outcomes, memory_samples, is_finished = Counter[str](), [], threading.Event()
    items, document = cycle(expected_translations.items()), build_document(list(expected_translations), 20_000)

    async def translate_sentences() -> None:
        connection = await Connection.open(port)
        while not is_finished.is_set():
            text, expected = next(items)
            outcomes.update([classify_response(await connection.request_translation(text), expected)])
            if connection.transport.is_closing():
                connection = await Connection.open(port)
        connection.transport.close()

    def upload_files() -> None:
        while not is_finished.is_set():
            outcomes.update([upload_file(port, "translate_file", "a.txt", document)])
            outcomes.update([upload_file(port, "caption", "photo.jpg", encode_photo())])

    def abandon_connections() -> None:
        request, connections = format_request(document[:2000].decode()), deque[socket.socket]()
        for index in count():
            if is_finished.wait(0.2):
                break
            connections.append(socket.create_connection(("127.0.0.1", port)))
            data = (b"", request[:-10], request)[index % 3]  # idle, stalled, dropped
            connections[-1].sendall(data)
            if data == request:
                connections.pop().close()
            if len(connections) > MAX_ABANDONED_CONNECTIONS:
                connections.popleft().close()
        for connection in connections:
            connection.close()

    sentence_clients = (translate_sentences() for _ in range(SOAK_CLIENT_COUNT))
    clients = asyncio.gather(start_thread(upload_files), start_thread(abandon_connections), *sentence_clients)
    for _ in range(10):
        await asyncio.sleep(seconds / 10)
        memory_samples.append(f"{server.memory_info().rss / 1e6:.0f}")
    is_finished.set()
    await clients
    print(
        f"soak test for {seconds:.0f} s: {dict(outcomes)}\n  server RSS in MB, 10 samples: {' '.join(memory_samples)}"
    )


def measure_shutdown(port: int, server: psutil.Process) -> float:
    """Return the seconds from SIGTERM to exit while a request is stalled, which is the worst case."""
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(format_request("A dog runs.")[:-5])
        time.sleep(0.5)
        start_time = time.perf_counter()
        server.terminate()
        server.wait(60)
        return time.perf_counter() - start_time


@contextmanager
def run_server(model_name: str) -> Iterator[tuple[int, psutil.Process]]:
    """Run `anytell serve` on a free port, and yield the port and the process."""
    command = [sys.executable, "-m", "anytell", "serve", "--port", "0", "--model", model_name]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    assert process.stderr
    try:
        for line in process.stderr:
            if line.startswith("Serving on"):
                yield int(line.rpartition(":")[2]), psutil.Process(process.pid)
                return
            sys.stderr.write(line)
        raise SystemExit(f"{' '.join(command)} exited before printing 'Serving on'")
    finally:
        process.terminate()
        sys.stderr.write(process.communicate()[1])


async def benchmark_throughput(
    port: int, model: anytell.Model, expected_translations: dict[str, str], *, is_quick: bool
) -> None:
    """Compare the server with library calls on one sentence, on as many as there are clients, and on all of them."""
    texts, outcomes = list(expected_translations), Counter[str]()
    library_seconds, overhead_seconds = await measure_latency(port, model, texts[: 10 if is_quick else 200])
    print(f"single request: {1000 * overhead_seconds:+.2f} ms on a library call of {1000 * library_seconds:.2f} ms")
    server_rates, library_rates = [], {size: list[float]() for size in (CLIENT_COUNT, len(texts))}
    for _ in range(1 if is_quick else 3):
        for batch_size, rates in library_rates.items():
            start_time = time.perf_counter()
            for batch in batched(texts, batch_size, strict=False):
                model.translate(batch, "de", source="en")
            rates.append(len(texts) / (time.perf_counter() - start_time))
        server_rates.append(await measure_throughput(port, expected_translations, outcomes))
    print(f"{CLIENT_COUNT} clients: {median(server_rates):.0f} sentences/s; responses: {dict(outcomes)}")
    for batch_size, rates in library_rates.items():
        fraction = median(server_rates) / median(rates)
        print(f"  {fraction:.0%} of the library's {median(rates):.0f}/s on {batch_size} sentences per call")


async def run_benchmarks(args: argparse.Namespace) -> None:
    rows = read_table(args.data / "multi30k" / "test.tsv.xz").select_columns(["en"])
    texts = list(dict.fromkeys(text for (text,) in rows))[: 96 if args.quick else None]
    model = anytell.load(args.model)
    results = model.translate(texts, "de", source="en")
    expected_translations = {text: result.text for text, result in zip(texts, results, strict=True)}
    with run_server(args.model) as (port, server):
        if "throughput" in args.only:
            await benchmark_throughput(port, model, expected_translations, is_quick=args.quick)
        if "latency" in args.only:
            await benchmark_latency_under_load(port, texts, *((20_000, 4) if args.quick else (1_000_000, 200)))
        if "soak" in args.only:
            await run_soak_test(port, server, expected_translations, 2 if args.quick else 60 * args.minutes)
        if "shutdown" in args.only and not args.quick:
            print(f"SIGTERM with a stalled request: exit after {measure_shutdown(port, server):.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains multi30k/test.tsv.xz")
    parser.add_argument("--model", default="default")
    parser.add_argument("--minutes", type=float, default=10, help="soak test duration (default: 10)")
    parser.add_argument("--only", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--quick", action="store_true", help="run a smoke test that takes a few seconds")
    uvloop.run(run_benchmarks(parser.parse_args()))


if __name__ == "__main__":
    main()
