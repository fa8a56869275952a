"""The list of a run's files is written and hashed in parts, as if it were one piece of JSON."""

import gzip
import hashlib
import json

import pytest

from bpe_spark.storage.inputs import FileFacts, Inputs


@pytest.mark.parametrize("count", [0, 1, 4, 5])
def test_parts_make_no_difference(monkeypatch, count):
    monkeypatch.setattr("bpe_spark.storage.inputs._CHUNK_FILES", 2)
    files = [FileFacts(f"/é\n\udcff\\{n}", n, f'"{n}"', "/é", "s" * n) for n in range(count)]
    inputs, whole = Inputs(files=files), json.dumps([file[:4] for file in files])
    assert inputs.fingerprint == hashlib.sha256(whole.encode()).hexdigest()
    lines = gzip.decompress(inputs.stored).decode().splitlines()
    assert lines == [json.dumps(file._asdict()) for file in files]
