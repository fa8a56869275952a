"""A run that finds the lease of a run on another host, which may be alive or dead."""

import logging
import time

import pytest

from bpe_spark import BpeSparkError
from bpe_spark.storage import Location, lock


@pytest.fixture
def rival(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 3)
    monkeypatch.setattr(lock, "_POLL_SECONDS", 0.05)
    monkeypatch.setattr(lock, "_is_elsewhere", lambda lease: True)
    return new_lock(tmp_path)


def new_lock(folder):
    return lock.Lock(Location.of(folder / "leases"), Location.of(folder))


def test_a_dead_runs_lease_is_waited_out(rival, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    expiry, successor = time.time() + lock.LEASE_SECONDS, new_lock(tmp_path)
    rival._write()
    successor.acquire()
    assert time.time() > expiry and "for its lock to end" in caplog.text
    with pytest.raises(BpeSparkError, match="lost its lock"):
        rival.check()
    successor.release()


def test_a_run_that_renews_its_lease_keeps_it(rival, tmp_path):
    rival.acquire()
    with pytest.raises(BpeSparkError, match="Another run is writing"):
        new_lock(tmp_path).acquire()
    rival.check()
    rival.release()
    assert not list(tmp_path.glob("leases/*"))
