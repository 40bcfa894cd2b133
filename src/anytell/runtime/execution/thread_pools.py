"""The default thread count, and thread pools that are safe after a fork and during interpreter shutdown."""

import concurrent.futures
import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from anytell.errors import reraise_signal_handler_error

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def _read_cpu_quotas() -> Iterator[float]:
    """Yield the CPU quota, in cores, of each Linux cgroup (version 1 or 2) that contains this process and has one."""
    for line in CGROUP_MEMBERSHIP_FILE.read_text().splitlines():
        _, controllers, cgroup_name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        file_names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        cgroup_path = PurePosixPath(cgroup_name.lstrip("/"))
        for ancestor in (cgroup_path, *cgroup_path.parents):
            with suppress(OSError):  # a container sees its own cgroup at the root, and no path of the host
                directory = CGROUP_ROOT / controllers / ancestor
                quota, period = " ".join((directory / name).read_text() for name in file_names).split()
                if quota.isdecimal():  # otherwise "max" or "-1", which mean unlimited
                    yield int(quota) / int(period)


def count_available_cores() -> int:
    """Return the number of logical CPUs that this process may use, given its CPU affinity and cgroup quota."""
    core_count = os.process_cpu_count() or 1
    with suppress(OSError):
        core_count = min([core_count, *map(math.ceil, _read_cpu_quotas())])
    return core_count


@cache
def _get_thread_pool(pool_name: str, thread_count: int, _process_id: int) -> concurrent.futures.Executor:
    """Return a shared thread pool. `_process_id` is in the cache key because threads do not survive a fork."""
    return concurrent.futures.ThreadPoolExecutor(thread_count, f"anytell-{pool_name}")


def submit_task[R](pool_name: str, thread_count: int, task: Callable[[], R]) -> concurrent.futures.Future[R] | None:
    """Schedule `task` on a shared pool. Return None if the caller must run it instead.

    Python refuses new tasks once the main thread has returned, and when it cannot start a thread.
    """
    try:
        return _get_thread_pool(pool_name, thread_count, os.getpid()).submit(task)
    except RuntimeError as error:
        reraise_signal_handler_error(error)
        return None
