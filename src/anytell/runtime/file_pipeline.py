"""The pipelines from images and videos to captions, embeddings and search results.

The library, the CLI, the server and the Ray tasks all use them. Results keep the input order and memory use is
bounded. The next batch is decoded while the current one is processed.
"""

import heapq
import json
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass
from functools import partial
from itertools import batched, chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from anytell.errors import InputError, UsageError
from anytell.inputs.folders import ErrorHandler, expand, is_directory
from anytell.inputs.media import (
    DEFAULT_FRAME_COUNT,
    ImageProcessorConfig,
    MediaSource,
    read_media,
    validate_frame_count,
)
from anytell.runtime.caching.result_cache import ResultCache, get_file_version
from anytell.runtime.caption_styles import CaptionTask
from anytell.runtime.execution.thread_pools import submit_task
from anytell.runtime.protocols import DecodedMedia, MediaModel
from anytell.runtime.results import Result

MAX_BATCH_FILES = 32
MAX_BATCH_FRAMES = 256
MAX_DECODER_THREADS = 8


@dataclass(frozen=True)
class Match:
    file: str
    score: float  # cosine similarity, in [-1, 1]


class ResultCodec[R](NamedTuple):
    """Converts one source's result to and from the bytes that a `ResultCache` stores."""

    serialize: Callable[[R], bytes]
    deserialize: Callable[[bytes], R]


def _serialize_captions(results: list[Result]) -> bytes:
    return json.dumps([asdict(result) for result in results], default=float).encode()


def _deserialize_captions(value: bytes) -> list[Result]:
    return [Result(**fields | {"alternatives": tuple(fields["alternatives"])}) for fields in json.loads(value)]


def caption_files[S: MediaSource](
    model: MediaModel,
    files: Iterable[S],
    languages: str | Sequence[str] | None = None,
    *,
    style: str | Sequence[str] | None = None,
    question: str | None = None,
    vision: str | None = None,
    frames: int = DEFAULT_FRAME_COUNT,
    cache: ResultCache | None = None,
    batch_size: int | None = None,
    **search: Any,
) -> Iterator[tuple[S, list[Result] | InputError]]:
    """Yield each file with one caption per language, or with its InputError. The options are those of `Model.caption`.

    With several styles, a file has the results of the first style in all languages, then those of the second.
    """
    task = CaptionTask(model, languages, style=style, question=question, vision=vision, frames=frames, **search)
    task.validate_options()
    return map_sources(
        task.caption_batch,
        files,
        task.processor_config,
        task.frame_count,
        model.threads,
        cache=cache,
        codec=ResultCodec(_serialize_captions, _deserialize_captions),
        batch_size=batch_size or task.batch_size,
    )


def embed_files(
    model: MediaModel,
    files: Iterable[str],
    *,
    vision: str | None = None,
    frames: int = DEFAULT_FRAME_COUNT,
    cache: ResultCache | None = None,
) -> Iterator[tuple[str, np.ndarray | InputError]]:
    """Yield each file with its L2-normalized embedding, or with its InputError."""

    def embed_batch(media: list[np.ndarray]) -> list[bytes]:
        return [features.vector.astype("<f4").tobytes() for features in model.encode_images(media, vision=vision)]

    processor_config = model.get_image_processor_config(vision)
    for file, value in map_files(embed_batch, files, processor_config, frames, model.threads, cache):
        yield file, value if isinstance(value, InputError) else np.frombuffer(value, "<f4")


def map_files(
    process_batch: Callable[[list[np.ndarray]], list[bytes]],
    files: Iterable[str],
    processor_config: ImageProcessorConfig,
    frames: int,
    threads: int,
    cache: ResultCache | None = None,
) -> Iterator[tuple[str, bytes | InputError]]:
    """Call `map_sources` with a `process_batch` that takes only the frames and returns cacheable bytes."""
    return map_sources(
        lambda media: process_batch([item.frames for item in media]),
        files,
        processor_config,
        frames,
        threads,
        cache=cache,
        codec=ResultCodec(bytes, bytes),
    )


def map_sources[S: MediaSource, R](
    process_batch: Callable[[list[DecodedMedia]], list[R]],
    sources: Iterable[S],
    processor_config: ImageProcessorConfig,
    frames: int,
    threads: int,
    *,
    cache: ResultCache | None = None,
    codec: ResultCodec[R] | None = None,
    batch_size: int | None = None,
) -> Iterator[tuple[S, R | InputError]]:
    """Yield each source with the output of `process_batch` for its decoded frames, or with its InputError.

    Files that are in `cache` are not decoded. New results are added to `cache`, through `codec`, after each batch.
    """
    validate_frame_count(frames)
    lock_by_source_id: WeakValueDictionary[int, threading.Lock] = WeakValueDictionary()
    futures: dict[int, Future[DecodedMedia | InputError] | None] = {}  # by source index

    def decode_source(source: S, lock: threading.Lock) -> DecodedMedia | InputError:
        try:
            with lock:  # an open image or file that is listed twice has one read position
                return DecodedMedia(source, read_media(source, processor_config, frames))
        except InputError as error:
            return type(error)(str(error))  # a copy without the traceback, which references the pixel buffers

    def submit_batch(batch: Sequence[tuple[int, S]]) -> tuple:
        versions, outcomes, tasks = {index: get_file_version(source) for index, source in batch if cache}, {}, {}
        cached_values = cache.get_many(list(versions.values())) if cache else [None] * len(batch)
        for (index, source), value in zip(batch, cached_values, strict=True):
            if codec and value:
                outcomes[index] = codec.deserialize(value)
            else:
                tasks[index] = partial(
                    decode_source, source, lock_by_source_id.setdefault(id(source), threading.Lock())
                )
                futures[index] = submit_task("decode", min(threads, MAX_DECODER_THREADS), tasks[index])
        return batch, versions, outcomes, tasks

    batch_size = min(batch_size or MAX_BATCH_FILES, MAX_BATCH_FRAMES // frames)
    submitted_batches = map(submit_batch, batched(enumerate(sources), batch_size, strict=False))
    try:
        for (batch, versions, outcomes, tasks), _ in pairwise(chain(submitted_batches, [()])):  # prefetches one batch
            for index, task in tasks.items():
                # A task that has not started runs on this thread, instead of waiting behind those of other calls.
                future = futures.pop(index)
                outcomes[index] = task() if future is None or future.cancel() else future.result()
            if decoded_indices := [index for index in tasks if isinstance(outcomes[index], DecodedMedia)]:
                results = process_batch([outcomes[index] for index in decoded_indices])
                outcomes |= zip(decoded_indices, results, strict=True)
                if cache and codec:
                    cache.put((versions[index], codec.serialize(outcomes[index])) for index in decoded_indices)
            yield from ((source, outcomes[index]) for index, source in batch)
    finally:
        for future in filter(None, futures.values()):
            future.cancel()


def collect_results[R](outcomes: Iterable[tuple[object, R | InputError]], parameter_name: str) -> list[R]:
    """Return the results of a pipeline. Raise its first error, with the index in the argument `parameter_name`."""
    results = []
    for index, (_, outcome) in enumerate(outcomes):
        if isinstance(outcome, InputError):
            raise type(outcome)(f"{parameter_name}[{index}]: {outcome}")
        results.append(outcome)
    return results


def _raise_error(error: InputError) -> None:
    raise error


def search_directory(
    model: MediaModel,
    query: np.ndarray,
    directory: str | Path,
    top: int = 5,
    *,
    vision: str | None = None,
    frames: int = DEFAULT_FRAME_COUNT,
    on_error: ErrorHandler = _raise_error,
    on_file: Callable[[], None] = lambda: None,
) -> list[Match]:
    """Return the `top` images and videos in `directory` that are most similar to `query`, best first.

    `query` is an embedding from `model.embed`. Embeddings are cached, so only new or modified files are read.
    """
    if top < 1:
        raise UsageError(f"top must be at least 1, got {top}")
    if not is_directory(str(directory)):
        raise InputError(f"{directory}: no such directory")

    def iter_matches(cache: ResultCache) -> Iterator[Match]:
        files = expand([directory], on_error)
        for file, embedding in embed_files(model, files, vision=vision, frames=frames, cache=cache):
            on_file()
            if isinstance(embedding, InputError):
                on_error(embedding)
            elif query.shape != embedding.shape:
                raise InputError(f"query has shape {query.shape}, expected {embedding.shape}: one row from `embed`")
            else:
                yield Match(file, min(max(float(embedding.dot(query)), -1.0), 1.0))

    with ResultCache("vectors", model.fingerprint, vision, frames) as cache:
        top_matches = heapq.nlargest(top, iter_matches(cache), key=lambda match: match.score)
        cache.evict_missing_files(directory)
    return top_matches
