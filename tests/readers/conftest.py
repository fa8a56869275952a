import pytest

from bpe_spark.readers.sink import RecordSink


@pytest.fixture
def write(tmp_path):
    """Give a function that writes a file below the test's folder and returns its path."""

    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def tiny_reads(monkeypatch):
    """Put the end of a read inside records, separators and characters."""
    monkeypatch.setattr("bpe_spark.readers.formats.json_records.BATCH_BYTES", 23)
    monkeypatch.setattr("bpe_spark.readers.formats.text.BATCH_BYTES", 23)
    monkeypatch.setattr("bpe_spark.readers.lines._SEARCH_BYTES", 16)
    monkeypatch.setattr(RecordSink, "batch_bytes", 23)
    monkeypatch.setattr(RecordSink, "batch_rows", 3)
