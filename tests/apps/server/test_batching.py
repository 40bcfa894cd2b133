"""Tests of dynamic batching."""

import asyncio
import threading

from hypothesis import given, settings
from hypothesis import strategies as st

from anytell.apps.server.batching import Batcher


def run_concurrently(batcher, function, requests):
    async def main():
        return await asyncio.gather(
            *(batcher.run_batched(function, *request) for request in requests), return_exceptions=True
        )

    return asyncio.run(main())


def make_batch_function(calls):
    """Return a batch function that appends a suffix to request item, records its call, and fails on "invalid"."""

    def append_suffix(items, suffix):
        calls.append((items, suffix, threading.current_thread()))
        return [item + suffix if item != "invalid" else int(item) for item in items]

    return append_suffix


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    requests=st.lists(st.tuples(st.lists(st.text("abc", max_size=4), max_size=6), st.sampled_from("!?")), max_size=8),
    capacity=st.integers(1, 20),
)
def test_batcher_returns_per_request_results_and_bounds_batch_size(requests, capacity):
    calls = []
    results = run_concurrently(Batcher(capacity), make_batch_function(calls), requests)
    assert results == [[item + suffix for item in items] for items, suffix in requests]
    assert sum(len(items) for items, *_ in calls) == sum(len(items) for items, _ in requests)
    assert all(len("".join(items)) < 2 * capacity + 4 for items, *_ in calls)


def test_batcher_merges_equal_calls_on_worker_thread():
    calls = []
    run_concurrently(Batcher(100), make_batch_function(calls), [(["a"], "!"), (["b"], "?"), (["c", "d"], "!")])
    assert [call[:2] for call in calls] == [(["a", "c", "d"], "!"), (["b"], "?")]
    assert threading.current_thread() not in [thread for *_, thread in calls]


def test_batcher_interleaves_long_and_short_requests():
    calls = []
    run_concurrently(Batcher(2), make_batch_function(calls), [(list("abcd"), "!"), (["x"], "?")])
    assert [items for items, *_ in calls] == [["a", "b"], ["x"], ["c", "d"]]


def test_batcher_isolates_failure_to_its_request():
    first, failed, last = run_concurrently(
        Batcher(100), make_batch_function([]), [(["a"], "!"), (["invalid"], "!"), (["c"], "!")]
    )
    assert (first, type(failed), last) == (["a!"], ValueError, ["c!"])


def test_batcher_fails_all_requests_on_result_count_mismatch():
    results = run_concurrently(Batcher(100), lambda items: items[1:], [(["a"],), (["b"],)])
    assert [type(result) for result in results] == [RuntimeError, RuntimeError]


def test_batcher_completes_other_requests_after_cancellation():
    async def main():
        batcher, append_suffix = Batcher(100), make_batch_function([])
        canceled_task, remaining_task = (
            asyncio.create_task(batcher.run_batched(append_suffix, [item], "!")) for item in "ab"
        )
        await asyncio.sleep(0)
        canceled_task.cancel()
        return await remaining_task

    assert asyncio.run(main()) == ["b!"]
