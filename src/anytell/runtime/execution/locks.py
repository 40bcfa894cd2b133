"""A lock for objects that a process may inherit through `os.fork`."""

import os
import threading


class ForkSafeLock:
    """A reentrant lock that is unlocked in a child process, even if another thread held it during the fork."""

    def __init__(self) -> None:
        self._lock_by_process_id: dict[int, threading.RLock] = {}

    def __enter__(self) -> None:
        self._lock_by_process_id.setdefault(os.getpid(), threading.RLock()).acquire()

    def __exit__(self, *_: object) -> None:
        self._lock_by_process_id[os.getpid()].release()
