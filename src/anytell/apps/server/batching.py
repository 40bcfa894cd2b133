"""Dynamic batching: combines the items of concurrent requests into one model call on a dedicated thread."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any

BATCH_TIMEOUT_FRACTION = 0.25  # timeout for collecting the next batch, as a fraction of the last batch's duration
MAX_BATCH_TIMEOUT_SECONDS = 0.02
BATCH_CAPACITY_CHARS = 8192
TEXT_OVERHEAD_CHARS = 32  # added to the length of each text when computing a batch's size


@dataclass
class _Job:
    call: tuple[Callable[..., Sequence[Any]], tuple[Hashable, ...]]  # (function, options); equal calls are batched
    items: Sequence[Any]
    size: int
    future: asyncio.Future[Any]


class Batcher:
    """Batches the jobs that arrive while the model is busy. An idle model starts a single job immediately."""

    def __init__(self, capacity: int, get_item_size: Callable[[Any], int] = len) -> None:
        self.capacity, self.get_item_size = capacity, get_item_size
        self._queue: deque[_Job] = deque()
        self._executor = ThreadPoolExecutor(1, "anytell-model")
        self._worker: asyncio.Task[None] | None = None
        self._expected_job_count = 0  # queue length after every client of the last batch has sent its next request
        self._batch_ready = asyncio.Event()

    async def run_batched[T](
        self, function: Callable[..., Sequence[T]], items: Sequence[Any], *options: Hashable
    ) -> list[T]:
        """Return `function(items, *options)`, batched with concurrent calls of equal `function` and `options`.

        `function` must return one result per item. Items beyond `capacity` are queued one job at a time, so a large
        request delays other requests by one batch instead of by all its batches.
        """
        results: list[T] = []
        while len(results) < len(items):
            start = end = len(results)
            size = 0
            while end < len(items) and size < self.capacity:
                size += self.get_item_size(items[end])
                end += 1
            job = _Job((function, options), items[start:end], size, asyncio.get_running_loop().create_future())
            self._queue.append(job)
            if self._worker is None or self._worker.done():
                self._worker = asyncio.create_task(self._process_queue())
            elif self._is_batch_ready():
                self._batch_ready.set()
            results += await job.future
        return results

    def _is_batch_ready(self) -> bool:
        return len(self._queue) >= self._expected_job_count or sum(job.size for job in self._queue) >= self.capacity

    async def _process_queue(self) -> None:
        while batch := self._dequeue_batch():
            start_time = time.perf_counter()
            await self._execute_batch(batch)
            # Clients usually send their next request right after a response. Without a short wait for those requests,
            # the clients split into alternating groups and every batch is smaller than necessary.
            self._expected_job_count = len(batch) + len(self._queue)
            if self._expected_job_count > 1 and not self._is_batch_ready():
                self._batch_ready.clear()
                timeout = min(BATCH_TIMEOUT_FRACTION * (time.perf_counter() - start_time), MAX_BATCH_TIMEOUT_SECONDS)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(timeout):
                        await self._batch_ready.wait()

    def _dequeue_batch(self) -> list[_Job]:
        """Remove and return the oldest job and the later jobs with an equal call, until `capacity` is reached.

        The jobs of cancelled requests are discarded.
        """
        batch, remaining_jobs, size = list[_Job](), deque[_Job](), 0
        for job in self._queue:
            if job.future.done():
                continue
            if not batch or (size < self.capacity and job.call == batch[0].call):
                batch.append(job)
                size += job.size
            else:
                remaining_jobs.append(job)
        self._queue = remaining_jobs
        return batch

    async def _execute_batch(self, batch: list[_Job]) -> None:
        """Run `batch` on the model thread and resolve the future of each job."""
        function, options = batch[0].call
        items = [item for job in batch for item in job.items]
        try:
            results = await asyncio.get_running_loop().run_in_executor(self._executor, function, items, *options)
            if len(results) != len(items):
                raise RuntimeError(f"batch function returned {len(results)} results, expected {len(items)}")
        except Exception as error:
            if len(batch) > 1:  # retry each job alone, so that an error fails only the request that caused it
                for job in batch:
                    await self._execute_batch([job])
            elif not batch[0].future.done():
                batch[0].future.set_exception(error)
            return
        remaining_results = iter(results)
        for job in batch:
            job_results = list(islice(remaining_results, len(job.items)))
            if not job.future.done():
                job.future.set_result(job_results)


def create_text_batcher() -> Batcher:
    return Batcher(BATCH_CAPACITY_CHARS, lambda text: len(text) + TEXT_OVERHEAD_CHARS)
