"""Let one run at a time write a folder, on stores whose only atomic step is writing a whole file.

A run writes its lease and then lists the other leases. Of two runs that start together, at least
one sees the other. A lease is void once it expires, or as soon as its process is known to be gone
from this host. A run on another host is known to live only by its renewals, so a new run watches
its lease until it is renewed or expires.
"""

import json
import os
import random
import socket
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.progress import log
from bpe_spark.storage.location import TEMPORARY_PREFIX, Location

LEASE_SECONDS = 120.0
_ATTEMPTS = 3
_POLL_SECONDS = 1.0


class Lock:
    def __init__(self, leases: Location, guarded: Location) -> None:
        self._leases, self._guarded = leases, guarded
        self._lease = leases / f"{uuid.uuid4().hex}.json"
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def acquire(self) -> None:
        """Take the lock, or refuse if a live run holds it."""
        while rival := self._try_to_acquire():
            # A lease that outlasts any of ours by far is from a wrong clock, and may never end.
            ends_soon = rival["expires"] - time.time() < 2 * LEASE_SECONDS
            if not (_is_elsewhere(rival) and ends_soon and self._wait_out(rival)):
                raise refusal(
                    "Another run is writing {} (process {} on {}). Wait for it or choose another "
                    "{output}. If it has died, its lock ends in {:.0f} s.",
                    *(self._guarded, rival["pid"], rival["host"], rival["expires"] - time.time()),
                )
        self._renewer.start()

    def check(self) -> None:
        """Stop if another run took over while this one was suspended or cut off."""
        if not self._lease.exists():
            raise BpeSparkError(
                f"This run lost its lock on {self._guarded}, and another may have taken over. "
                "When that one has ended, run the same command again."
            )

    def release(self) -> None:
        if not self._renewer.is_alive():
            return
        self._released.set()
        self._renewer.join()
        with suppress(BpeSparkError):  # it expires by itself
            self._lease.remove()

    def _try_to_acquire(self) -> Any:
        """Return the lease that stands in the way, or None if ours now stands alone."""
        for _ in range(_ATTEMPTS):
            self._write()
            if not (rival := self._live_rival()):
                break
            self._lease.remove()
            time.sleep(random.uniform(0.05, 0.4))  # the rival may be stepping back too
        return rival

    def _wait_out(self, rival: dict[str, Any]) -> bool:
        """Wait until a lease changes. Return True if it ended, and False if it was renewed."""
        log.info(
            f"A run on {rival['host']} holds {self._guarded}, and may have died. "
            f"Waiting up to {max(rival['expires'] - time.time(), 0):.0f} s for its lock to end."
        )
        while (latest := self._live_rival()) == rival:
            time.sleep(_POLL_SECONDS)
        return latest is None

    def _write(self) -> None:
        lease = {
            "host": socket.gethostname(),
            "process_space": _process_space(),
            "pid": os.getpid(),
            "started": _start_time(os.getpid()),
            "expires": time.time() + LEASE_SECONDS,
        }
        self._lease.write_bytes(json.dumps(lease).encode())

    def _keep_renewing(self) -> None:
        while not self._released.wait(LEASE_SECONDS / 6):
            with suppress(BpeSparkError):
                self.check()
                self._write()

    def _live_rival(self) -> Any:
        for name in self._leases.files():
            if name == self._lease.name or name.startswith(TEMPORARY_PREFIX):
                continue
            location = self._leases / name
            try:
                lease = json.loads(location.read_bytes())
                if _is_live(lease):
                    return lease
            except BpeSparkError:
                if location.exists():
                    raise
            except (ValueError, KeyError, TypeError):
                pass  # leases are written whole, so no live run wrote this one
            location.remove()
        return None


def _is_live(lease: dict[str, Any]) -> bool:
    if lease["expires"] < time.time():
        return False
    if _is_elsewhere(lease):
        return True
    started = _start_time(lease["pid"])
    return started is not None and bool(abs(started - lease["started"]) < 1)


def _is_elsewhere(lease: dict[str, Any]) -> bool:
    return (lease["host"], lease["process_space"]) != (socket.gethostname(), _process_space())


def _start_time(pid: int) -> float | None:
    """Return when a process started, in seconds after boot, or None if it is gone.

    This tells it from a later process that has the same ID.
    """
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return float(process.create_time() - psutil.boot_time())
    return None


def _process_space() -> str:
    """Name this PID namespace, since containers can share a host name but not their processes."""
    with suppress(OSError):
        return str(Path("/proc/self/ns/pid").readlink())
    return ""
