"""A deterministic fake model, a real server that runs it on the loopback interface, and an HTTP client."""

import io
import re
import threading
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from types import SimpleNamespace

import numpy as np
import requests
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from anytell.apps.server.app import create_app
from anytell.apps.server.progress import ProgressTracker
from anytell.apps.server.runner import create_listener, create_server
from anytell.apps.server.settings import Settings
from anytell.inputs.media import ImageProcessorConfig, read_media
from anytell.runtime.results import Label, Result
from anytell.runtime.translation.router import Direction
from anytell.runtime.validation import validate_search_options
from tests.support.media_fakes import FakeStyleModel

COLORS = ("red", "green", "blue")
TIMEOUT_SECONDS = 20


class FakeModel(FakeStyleModel):
    """Translates to uppercase, and captions an image with its dominant color.

    Confidence is low for texts that contain "maybe" and for blue images. Texts that contain "crash" raise an error.
    """

    name, threads = "/srv/models/fake", 2
    fingerprint = "fake"
    caption_languages = ("en", "de", "zh")
    translated_caption_languages = ()
    translation_languages = ("en", "de", "fr", "zh")
    source_languages = ("en", "de", "fr", "zh", "es")

    def __init__(self, directions=None, download_sizes=()):
        """`directions` defaults to all pairs. `download_sizes` has the bytes of each target that is not cached."""
        self.directions = directions or [
            (source, to) for source in self.source_languages for to in self.translation_languages if source != to
        ]
        self.download_sizes, self.router = dict(download_sizes), self
        self.calls = []  # the items of each translate and encode_images call
        self.blocked_word = ""  # only calls whose first item contains it wait for `unblocked`
        self.unblocked, self.download_unblocked = threading.Event(), threading.Event()  # clear one to block calls
        self.unblocked.set()
        self.download_unblocked.set()
        self.progress = ProgressTracker()

    def record_call(self, items):
        """Append `items` to `calls`, then wait until `unblocked` is set."""
        self.calls.append(list(items))
        if not self.blocked_word or (isinstance(items[0], str) and self.blocked_word in items[0]):
            assert self.unblocked.wait(TIMEOUT_SECONDS)

    def list_directions(self, source=None, to=None):
        return [
            Direction(*pair, (pair[1],), self.download_sizes.get(pair[1], 0), {})
            for pair in self.directions
            if source in (None, pair[0]) and to in (None, pair[1])
        ]

    def open_route(self, source, to):
        if size := self.download_sizes.get(to):
            self.progress.record_download(to, size // 4, size)
            assert self.download_unblocked.wait(TIMEOUT_SECONDS)
            self.download_sizes.pop(to, None)

    def translate(self, texts, to, *, source=None, glossary=None, alternatives=0, **search):
        validate_search_options(search)
        assert to in self.translation_languages and source in (None, *self.source_languages)
        if texts:
            self.record_call(texts)
        if failing_texts := [text for text in texts if "crash" in text]:
            raise RuntimeError(f"cannot translate {failing_texts}")
        results = []
        for text in texts:
            output = re.sub(
                r"</?[gxe]\d+/?>|[^<]+", lambda match: match[0] if match[0][0] == "<" else match[0].upper(), text
            )
            for term, translation in (glossary or {}).items():
                output = output.replace(term.upper(), translation)
            hypotheses = (f"{output} {to}", output, f"{output} {to}", f"{output} {source}")
            results.append(Result(output, to, 0.25 if "maybe" in text else 0.9, hypotheses[:alternatives]))
        return results

    def get_image_processor_config(self, vision=None):
        return ImageProcessorConfig()

    def encode_images(self, media, *, vision=None):
        assert all(frames.dtype == np.uint8 and frames.shape[1:] == (224, 224, 3) for frames in media)
        self.record_call(media)
        return [
            SimpleNamespace(vector=np.eye(3)[frames.mean((0, 1, 2)).argmax()], frame_count=len(frames), kind="photo")
            for frames in media
        ]

    def describe(self, sights, to="en", **search):
        validate_search_options(search)
        assert to in self.caption_languages
        results = []
        for item in sights:
            color = COLORS[item.vector.argmax()]
            media_type = "video" if item.frame_count > 1 else "image"
            results.append(Result(f"A {color} <i>{media_type}</i> {to}.", to, 0.3 if color == "blue" else 0.8))
        return results

    def describe_in_languages(self, sights, languages, **search):
        return [self.describe(sights, to, **search) for to in languages]

    def caption(self, images, to="en", *, vision=None, **search):
        return self.describe(self._read_and_encode_images(images), to, **search)

    def embed(self, texts=None, images=None, *, vision=None):
        if images is not None:
            return np.stack([features.vector for features in self._read_and_encode_images(images)])
        return np.eye(3)[[np.argmax([color in text for color in COLORS]) for text in texts]]

    def classify(self, labels, *, texts=None, images=None):
        return [Label(labels[row.argmax()], 0.75) for row in self.embed(texts, images) @ self.embed(labels).T]

    def _read_and_encode_images(self, images):
        return self.encode_images([read_media(image, ImageProcessorConfig()) for image in images])


class Client:
    """An HTTP client for the server at `url`, with the method names of `requests`."""

    def __init__(self, url, model=None):
        self.url, self.model = url, model
        self.address = "127.0.0.1", int(url.rpartition(":")[2])

    def request(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False  # ignore proxy environment variables
            return session.request(method, self.url + path, timeout=TIMEOUT_SECONDS, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, **options):
        return self.request("POST", path, **options)

    def read_metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return next((sample.value for sample in samples if (sample.name, sample.labels) == (name, labels)), 0)

    def translate_text(self, q="Hello.", headers=None, **fields):
        return self.post("/translate", json={"q": q, "source": "en", "target": "de"} | fields, headers=headers)

    def translate_file(self, name, data, **fields):
        return self.post(
            "/translate_file", files={"file": (name, data)}, data={"source": "en", "target": "de"} | fields
        )


@contextmanager
def start_server(model=None, **options):
    """Run a server with `Settings(**options)` on a background thread, and yield a `Client` for it."""
    model, settings = model or FakeModel(), Settings(**{"port": 0} | options)
    server = create_server(create_app(model, settings, model.progress))
    with create_listener(settings) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield Client(url, model)
        finally:
            model.unblocked.set()
            model.download_unblocked.set()
            server.should_exit = True
            thread.join()


@contextmanager
def send_partial_request(server, content_length, body=b"", path="/translate", content_type="application/json"):
    """Declare a Content-Length of `content_length`, send only `body`, and yield the open connection."""
    connection = HTTPConnection(server.url.removeprefix("http://"), timeout=20)
    connection.request("POST", path, body, {"Content-Length": str(content_length), "Content-Type": content_type})
    try:
        yield connection
    finally:
        connection.close()


def make_png(color, frame_count=1):
    """Return the bytes of a solid-color PNG, animated if `frame_count` > 1."""
    images = [Image.new("RGB", (48, 32), color) for _ in range(frame_count)]
    for index, image in enumerate(images):
        image.putpixel((index, 0), (0, 0, 0))  # Pillow merges identical frames
    buffer = io.BytesIO()
    images[0].save(buffer, "PNG", save_all=frame_count > 1, append_images=images[1:], duration=100)
    return buffer.getvalue()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
