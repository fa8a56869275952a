"""The real clients of Azure and S3, against servers on loopback."""

import base64
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from bpe_spark import BpeSparkError
from bpe_spark.storage import Location, remote
from tests.cluster.store import BUCKET, KEY, SECRET, Store


class SlowCopies(BaseHTTPRequestHandler):
    """Azure's Copy Blob: pending for the next two looks at the target, and then ended."""

    def do_PUT(self):
        if self.server.looks_left:
            return self.answer(409, {"x-ms-error-code": "PendingCopyOperation"})
        self.server.looks_left, self.server.has_target = 3, True
        self.server.events.append("copy")
        return self.answer(202, {"x-ms-copy-status": "pending"})

    def do_HEAD(self):
        if not self.server.has_target:
            return self.answer(404, {"x-ms-error-code": "BlobNotFound"})
        if self.server.looks_left == 1:
            self.server.events.append(self.server.outcome)
        self.server.looks_left = max(self.server.looks_left - 1, 0)
        status = "pending" if self.server.looks_left else self.server.outcome
        return self.answer(200, {"x-ms-copy-status": status, "x-ms-blob-type": "BlockBlob"})

    def do_DELETE(self):
        self.server.events.append(f"delete {self.path.rpartition('/')[2]}")
        self.answer(202, {})

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": "0"}).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def blobs(monkeypatch):
    monkeypatch.setattr(remote, "_POLL_SECONDS", 0)
    monkeypatch.setattr("tenacity.nap.time.sleep", lambda _: None)
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowCopies) as server:
        server.events, server.outcome, server.looks_left, server.has_target = (
            [],
            "success",
            0,
            False,
        )
        connection = (
            f"AccountName=dummy;AccountKey={base64.b64encode(b'dummy').decode()};"
            f"BlobEndpoint=http://127.0.0.1:{server.server_port}/dummy"
        )
        server.folder = Location.of("az://container/out", {"connection_string": connection})
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def move(blobs):
    (blobs.folder / "source").move_to(blobs.folder / "target")


def test_azure_keeps_the_source_until_the_copy_has_ended(blobs):
    move(blobs)
    assert blobs.events == ["copy", "success", "delete source"]


def test_a_stopped_runs_copy_is_waited_for(blobs):
    blobs.looks_left, blobs.has_target = 9, True
    move(blobs)
    assert blobs.events == ["success", "copy", "success", "delete source"]


def test_a_failed_copy_keeps_the_source(blobs):
    blobs.outcome = "failed"
    with pytest.raises(BpeSparkError, match=r"out/target: Azure's copy ended as failed"):
        move(blobs)
    assert "delete source" not in blobs.events


def test_upload_parts_are_of_one_size_as_cloudflare_r2_demands():
    with closing(Store()) as s3:
        options = {"key": KEY, "secret": SECRET, "endpoint_url": s3.endpoint}
        file = Location.of(f"s3://{BUCKET}/shard", options | {"default_block_size": 5 << 20})
        with file.create() as upload:
            for mebibytes in (6, 7, 3):
                upload.write(bytes(mebibytes << 20))
        parts = [
            file.fs.call_s3("head_object", Bucket=BUCKET, Key="shard", PartNumber=number)
            for number in (1, 2, 3, 4)
        ]
    assert [part["ContentLength"] >> 20 for part in parts] == [5, 5, 5, 1]
