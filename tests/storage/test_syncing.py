import os

import numpy as np
import pytest

from bpe_spark.storage import Location, syncing


@pytest.mark.parametrize("synced", [True, False])
def test_a_file_is_whole_and_synced_only_on_request(tmp_path, monkeypatch, synced):
    pieces = [b"head", np.arange(50_000, dtype="u4"), b"", b"tail" * 9]
    whole, sizes = b"".join(pieces), []
    monkeypatch.setattr(syncing, "_WRITEBACK_BYTES", 1000)
    monkeypatch.setattr(os, "fsync", lambda file: sizes.append(os.fstat(_number(file)).st_size))
    with Location.of(tmp_path / "file").create(synced=synced) as file:
        assert sum(map(file.write, pieces)) == len(whole)
    assert (tmp_path / "file").read_bytes() == whole
    assert (len(whole) in sizes) == synced


def _number(file):
    return file if isinstance(file, int) else file.fileno()
