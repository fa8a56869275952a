"""Old caches go, and what any version still uses stays."""

import os
import time

from bpe_spark.spark import pruning


def make(path, written_days_ago, read_days_ago=None):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"code")
    days = (written_days_ago if read_days_ago is None else read_days_ago, written_days_ago)
    os.utime(path, tuple(time.time() - age * 86400 for age in days))


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_kernels_go_by_their_last_use(tmp_path, monkeypatch):
    make(tmp_path / "unused/a.kernel", 90, 40)
    make(tmp_path / "other-version/a.kernel", 90, 2)
    make(tmp_path / "other-version/b.kernel", 90)
    monkeypatch.setattr(pruning, "_records_reads", lambda _: True)
    pruning.prune_kernels(tmp_path)
    assert names(tmp_path) == ["other-version", "unused"]  # nothing has taken its place
    make(tmp_path / "new/a.kernel", 0)
    pruning.prune_kernels(tmp_path)
    assert names(tmp_path) == ["new", "other-version"]
    assert names(tmp_path / "other-version") == ["a.kernel", "b.kernel"]


def test_a_kernel_that_was_just_read_stays_on_any_mount(tmp_path):
    make(tmp_path / "old/a.kernel", 90, 40)
    make(tmp_path / "new/a.kernel", 0)
    (tmp_path / "old/a.kernel").read_bytes()
    pruning.prune_kernels(tmp_path)
    assert names(tmp_path) == ["new", "old"]


def test_no_kernel_goes_where_reads_leave_no_trace(tmp_path, monkeypatch):
    make(tmp_path / "old/a.kernel", 90)
    make(tmp_path / "new/a.kernel", 0)
    monkeypatch.setattr(pruning, "_records_reads", lambda _: False)
    pruning.prune_kernels(tmp_path)
    assert names(tmp_path) == ["new", "old"]


def test_archives_go_by_their_last_run(tmp_path):
    ages = {"old.jsa": 90, "old.ran": 40, "old.draft": 50, "used.jsa": 90, "used.ran": 0}
    for name, days in ages.items():
        make(tmp_path / name, days)
    pruning.prune_archives(tmp_path)
    assert names(tmp_path) == ["used.jsa", "used.ran"]
