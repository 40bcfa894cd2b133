"""Length-sorted batching under a token budget, with one batch per thread."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from functools import partial

import numpy as np

from anytell.runtime.execution.thread_pools import count_available_cores, submit_task

__all__ = ["count_available_cores", "map_batches", "split_into_batches"]

MAX_BALANCED_ROUNDS = 4  # with more batches per thread, a thread is rarely idle for long


def split_into_batches(order: np.ndarray, lengths: np.ndarray, batch_tokens: int) -> list[np.ndarray]:
    """Split the indices `order` into consecutive batches of at most `batch_tokens` tokens, including padding.

    An item that exceeds `batch_tokens` forms a batch of size 1.
    """
    boundaries, batch_start, max_length = [], 0, 0
    for index, length in enumerate(lengths[order].tolist()):
        max_length = max(max_length, length)
        if index > batch_start and max_length * (index + 1 - batch_start) > batch_tokens:
            boundaries.append(index)
            batch_start, max_length = index, length
    return np.split(order, boundaries) if len(order) else []


def split_into_balanced_batches(lengths: np.ndarray, batch_tokens: int, threads: int) -> list[np.ndarray]:
    """Return batches of indices, longest items first. A small input gets equal batches, the same number per thread."""
    split_items = partial(split_into_batches, np.argsort(-lengths, kind="stable"), lengths)
    batches = split_items(batch_tokens)
    if threads == 1 or len(batches) > MAX_BALANCED_ROUNDS * threads:
        return batches
    batch_count = len(batches) + -len(batches) % threads
    return split_items(bisect_left(range(batch_tokens), True, key=lambda limit: len(split_items(limit)) <= batch_count))


def _map_concurrently[T, R](function: Callable[[T], R], arguments: Sequence[T], threads: int) -> list[R]:
    """Apply `function` to `arguments` on the calling thread and on up to `threads - 1` threads of a shared pool.

    The caller never waits for a task that has not started, so a call completes even if it is nested or the pool is
    busy or shut down. A pool thread rejoins the pool's queue after each argument, so concurrent calls interleave.
    """
    futures: list[Future[R]] = [Future() for _ in arguments]
    pending = deque(zip(futures, arguments, strict=True))

    def run_next_task() -> None:
        try:
            future, argument = pending.popleft()
        except IndexError:
            return
        try:
            future.set_result(function(argument))
        except BaseException as error:
            pending.clear()
            future.set_exception(error)
            if not isinstance(error, Exception):
                raise

    def run_and_resubmit() -> None:
        run_next_task()
        if pending:
            submit_task("batch", threads - 1, run_and_resubmit)

    try:
        for _ in range(min(threads, len(arguments)) - 1):
            submit_task("batch", threads - 1, run_and_resubmit)
        while pending:
            run_next_task()
    finally:
        pending.clear()
    return [future.result() for future in futures]


def map_batches[T, R](
    process_batch: Callable[[list[T]], Iterable[R]],
    items: Sequence[T],
    lengths: Sequence[int],
    *,
    batch_tokens: int,
    threads: int,
) -> list[R]:
    """Apply `process_batch` to batches of items of similar length, and return the results in the order of `items`.

    Each thread processes whole batches, which is faster than intra-op parallelism.
    """
    batches = split_into_balanced_batches(np.asarray(lengths, np.int64), batch_tokens, threads)

    def process_indices(indices: np.ndarray) -> list[R]:
        return list(process_batch([items[index] for index in indices]))

    batch_outputs = _map_concurrently(process_indices, batches, threads)
    results: dict[int, R] = {}
    for indices, outputs in zip(batches, batch_outputs, strict=True):
        results.update(zip(indices.tolist(), outputs, strict=True))
    return [results[index] for index in range(len(items))]
