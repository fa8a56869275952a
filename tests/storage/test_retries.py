"""A request is retried a few times, and a rate limit is waited out on any HTTP store."""

import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from bpe_spark import BpeSparkError
from bpe_spark.storage import Location


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers = self.server.answers.pop(0) if self.server.answers else (200, {})
        self.send_response(status)
        for name, value in (headers | {"Content-Length": "2"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"ok")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.file, server.waits = Location.of(f"http://127.0.0.1:{server.server_port}/a"), []
        monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=server.waits.append))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_429_waits_as_its_headers_ask(server):
    asked = [
        ({"Retry-After": "120"}, 120),
        ({"Retry-After": formatdate(time.time() + 600, usegmt=True)}, 590),
        ({"RateLimit": '"day";r=7;t=9000, "api";r=0;t=55', "Retry-After": "1"}, 55),
        ({"Retry-After": "soon"}, 30),
        ({}, 30),
    ]
    server.answers = [(429, headers) for headers, _ in asked]
    assert server.file.read_bytes() == b"ok"
    for (_, seconds), waited in zip(asked, server.waits, strict=True):
        assert seconds < waited < 1.1 * seconds + 1


def test_a_file_behind_a_429_is_not_taken_for_missing(server):
    server.answers = [(429, {"Retry-After": "5"})] * 2  # fsspec tries HEAD, and then GET
    assert server.file.info()["size"] == 2 and len(server.waits) == 1


def test_other_failures_get_four_attempts(server):
    server.answers = [(500, {})] * 4
    with pytest.raises(BpeSparkError, match=r"Cannot read .*500"):
        server.file.read_bytes()
    assert not server.answers and len(server.waits) == 3
