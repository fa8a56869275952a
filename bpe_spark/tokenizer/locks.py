"""A lock that `os.fork` waits for, so that a child never inherits a half-done encoding.

A child has only the forking thread. Had another been encoding, the child would find its lock held
for ever and its word cache half written, and perhaps Numba's or the import system's lock as well.
"""

import os
import threading
import weakref
from contextlib import ExitStack

_locks: "weakref.WeakSet[ForkSafeLock]" = weakref.WeakSet()
_gate = threading.RLock()
_held = ExitStack()


class ForkSafeLock:
    """A reentrant lock. A fork first takes all such locks, and then frees them on both sides."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        with _gate:
            _locks.add(self)

    def __enter__(self) -> None:
        with _gate:  # so that a busy thread cannot keep a fork waiting
            pass
        self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release()


def _hold_all() -> None:
    _held.enter_context(_gate)
    for fork_safe in list(_locks):
        _held.enter_context(fork_safe.lock)


def _release_all() -> None:
    _held.pop_all().close()


os.register_at_fork(before=_hold_all, after_in_parent=_release_all, after_in_child=_release_all)
