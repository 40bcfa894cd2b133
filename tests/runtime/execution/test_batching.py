"""Batching under concurrent calls, nesting, errors, forks, interpreter shutdown and cgroup quotas."""

import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anytell.runtime.execution import thread_pools
from anytell.runtime.execution.batching import map_batches, split_into_balanced_batches

TIMEOUT_SECONDS = 20


def map_single_items(function, items, threads=3):
    return map_batches(lambda batch: map(function, batch), items, [1] * len(items), batch_tokens=1, threads=threads)


def run_script(script):
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(script)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


@given(st.lists(st.integers(1, 30)), st.integers(1, 60), st.integers(1, 4))
@settings(max_examples=50)
def test_each_item_is_processed_once_within_the_token_budget(lengths, batch_tokens, threads):
    batches, items = [], list(enumerate(lengths))
    results = map_batches(
        lambda batch: batches.append(batch) or batch, items, lengths, batch_tokens=batch_tokens, threads=threads
    )
    assert results == items == sorted(item for batch in batches for item in batch)
    assert all(len(batch) == 1 or len(batch) * max(size for _, size in batch) <= batch_tokens for batch in batches)


def test_small_input_is_split_into_one_balanced_batch_per_thread():
    lengths = np.array([28, 25, 22, 20, 18, 17, 16, 15, 14, 12, 11, 10, 9, 8])
    assert [len(batch) for batch in split_into_balanced_batches(lengths, 1024, 2)] == [5, 9]


def test_one_call_uses_all_threads():
    barrier = threading.Barrier(3, timeout=TIMEOUT_SECONDS)
    assert sorted(map_single_items(lambda _: barrier.wait(), range(3))) == [0, 1, 2]


def test_short_call_completes_while_long_call_occupies_the_pool():
    all_started, short_call_finished = threading.Barrier(4, timeout=TIMEOUT_SECONDS), threading.Event()

    def block_thread(index):
        if index < 3:
            all_started.wait()
        return short_call_finished.wait(TIMEOUT_SECONDS)

    with ThreadPoolExecutor(1) as executor:
        long_call = executor.submit(map_single_items, block_thread, range(100))
        all_started.wait()
        assert map_single_items(str, [1, 2]) == ["1", "2"]
        short_call_finished.set()
        assert all(long_call.result())


def test_nested_calls_complete():
    assert map_single_items(lambda count: sum(map_single_items(int, range(count))), [3, 4, 5, 6]) == [3, 6, 10, 15]


@pytest.mark.parametrize("error_class", [ValueError, KeyboardInterrupt])
def test_error_propagates_from_any_thread(error_class):
    barrier = threading.Barrier(3, timeout=TIMEOUT_SECONDS)

    def fail_on_pool_thread(_):
        barrier.wait()
        if threading.current_thread() is not threading.main_thread():
            raise error_class

    with pytest.raises(error_class):
        map_single_items(fail_on_pool_thread, range(3))


@pytest.mark.parametrize("early_import", ["", "import concurrent.futures.thread"])
def test_calls_complete_after_main_thread_has_returned(early_import):
    script = f"""
        import threading
        {early_import}
        def run():
            threading.main_thread().join()
            import numpy as np
            from anytell.inputs.media import ImageProcessorConfig
            from anytell.runtime.execution.batching import map_batches
            from anytell.runtime.file_pipeline import map_files
            print(map_batches(list, "ab", [1, 1], batch_tokens=1, threads=2))
            outcomes = map_files(lambda media: [b"x"], [np.zeros((2, 2), np.uint8)], ImageProcessorConfig(), 1, 2)
            print([value for _, value in outcomes])
        threading.Thread(target=run).start()
    """
    assert run_script(script) == "['a', 'b']\n[b'x']\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires os.fork")
def test_child_process_does_not_inherit_held_engine_lock():
    script = """
        import os, signal, threading, time
        from pathlib import Path
        from anytell.runtime.execution.batching import map_batches
        from anytell.runtime.execution.engine import Engine
        from anytell.runtime.model_directory.components import ModelComponent
        engine = Engine(ModelComponent(Path(), Path(), {"kind": "text", "model_type": "text_encoder"}), None)
        map_batches(list, "ab", [1, 1], batch_tokens=1, threads=2)
        is_locked = threading.Event()
        open_graph = lambda: is_locked.set() or time.sleep(600)
        threading.Thread(target=engine.get_or_create, args=("graph", open_graph), daemon=True).start()
        is_locked.wait()
        if not os.fork():
            signal.alarm(60)
            print(engine.get_or_create("graph", str), map_batches(list, "ab", [1, 1], batch_tokens=1, threads=2))
        else:
            os.wait()
    """
    assert run_script(script) == " ['a', 'b']\n"


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {}, 64),
        ("3:cpu,cpuacct:/host", {"cpu,cpuacct/cpu.cfs_quota_us": "400", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 4),
        ("3:cpu:/\n2:memory:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 64),
    ],
)
def test_core_count_follows_cgroup_quota(tmp_path, monkeypatch, membership, files, expected):
    for name, content in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(thread_pools, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(thread_pools, "CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert thread_pools.count_available_cores() == expected
