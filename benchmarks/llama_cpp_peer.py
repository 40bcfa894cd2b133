"""Runs SmolVLM in llama.cpp's server on loopback, for `smolvlm.py`.

Convert the checkpoint with llama.cpp's `convert_hf_to_gguf.py --outtype q8_0`, once as it is and once with `--mmproj`.
First set `size.longest_edge` to 0 in its preprocessor_config.json, so that an image is one tile.
"""

import base64
import io
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
import requests
from PIL import Image

SLOT_COUNT = 8  # requests that the server decodes together
MAX_PROMPT_TOKENS = 127  # two tiles would take 128
STARTUP_TIMEOUT_SECONDS = 60


def describe_image(session: requests.Session, url: str, prompt: str, token_count: int, frames: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(frames[0]).save(buffer, "BMP")
    image_url = f"data:image/bmp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    content = [{"type": "image_url", "image_url": {"url": image_url}}, {"type": "text", "text": prompt}]
    options = {"max_tokens": token_count, "ignore_eos": True, "temperature": 0, "cache_prompt": False}
    response = session.post(
        f"{url}/v1/chat/completions", json={"messages": [{"role": "user", "content": content}]} | options
    )
    response.raise_for_status()
    if (prompt_tokens := response.json()["usage"]["prompt_tokens"]) > MAX_PROMPT_TOKENS:
        raise SystemExit(f"llama.cpp's prompt has {prompt_tokens} tokens, expected those of one tile")
    return response.json()["choices"][0]["message"]["content"]


@contextmanager
def run_llama_server(
    paths: list[str], threads: int, prompt: str, token_count: int
) -> Iterator[Callable[[list[np.ndarray]], list[str]]]:
    """Yield a function that describes images. `paths` are those of llama-server, the model and its projector."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    executable, model_path, projector_path = paths
    options = (
        f"--host 127.0.0.1 --port {port} --threads {threads} --parallel {SLOT_COUNT} --ctx-size {512 * SLOT_COUNT}"
    )
    command = [executable, "--model", model_path, "--mmproj", projector_path, *options.split()]
    url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + STARTUP_TIMEOUT_SECONDS
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process,
        requests.Session() as session,
        ThreadPoolExecutor(SLOT_COUNT) as pool,
    ):
        session.trust_env = False  # ignore proxy environment variables
        try:
            while time.monotonic() < deadline:
                with suppress(requests.ConnectionError):
                    if session.get(f"{url}/health").ok:
                        break
                time.sleep(0.2)
            yield lambda media: list(pool.map(partial(describe_image, session, url, prompt, token_count), media))
        finally:
            process.terminate()
