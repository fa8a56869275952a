"""Locks that a fork waits for.

A child has only the forking thread. Had another been encoding, the child would find its lock held
for ever and its word cache half written, and perhaps Numba's or the import system's lock as well.
"""

import os
import threading
import weakref
from contextlib import ExitStack

_locks: "weakref.WeakSet[Turns]" = weakref.WeakSet()
_gate = threading.RLock()
_held = ExitStack()


class Turns:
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
    for turns in list(_locks):
        _held.enter_context(turns.lock)


def _release_all() -> None:
    _held.pop_all().close()


os.register_at_fork(before=_hold_all, after_in_parent=_release_all, after_in_child=_release_all)
