import errno
import os
import threading
from contextlib import nullcontext

import numpy as np
import pytest

from bpe_spark.storage import Location, local


@pytest.mark.parametrize("synced", [True, False])
def test_a_file_is_whole_and_synced_only_on_request(tmp_path, monkeypatch, synced):
    pieces = [b"head", np.arange(50_000, dtype="u4"), b"", b"tail" * 9]
    whole, sizes = b"".join(pieces), []
    monkeypatch.setattr(local, "_SYNC_BYTES", 1000)
    monkeypatch.setattr(os, "fsync", lambda file: sizes.append(os.fstat(_number(file)).st_size))
    with Location.of(tmp_path / "file").create(synced=synced) as file:
        assert sum(map(file.write, pieces)) == len(whole)
    assert (tmp_path / "file").read_bytes() == whole
    assert (len(whole) in sizes) == synced


@pytest.mark.parametrize("is_disk", [True, False])
def test_only_a_disk_is_synced_early_and_its_failure_is_raised(tmp_path, monkeypatch, is_disk):
    def fsync(_):
        if threading.current_thread() is not threading.main_thread():
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(local, "_SYNC_BYTES", 1000)
    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(os, "major", lambda _: 8 * is_disk)
    with (
        pytest.raises(OSError, match="output error") if is_disk else nullcontext(),
        local.local_file(tmp_path / "a", True) as file,
    ):
        file.write(bytes(2000))


def _number(file):
    return file if isinstance(file, int) else file.fileno()
