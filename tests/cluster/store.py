"""moto's S3 server behind a proxy that records, holds and fails requests. Both are on loopback."""

import http.client
import itertools
import re
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import boto3
from moto.server import ThreadedMotoServer

BUCKET = "bucket"
KEY, SECRET = "dummy-key-4f1c9a", "dummy-secret-77b2e0"
FAILURES = ("error", "slow down", "no answer", "lost answer", "half an answer")


class Hold:
    """Keeps one request waiting, so that a test can strike at a known moment."""

    def __init__(self, pattern, skip):
        self.pattern, self.skip = pattern, skip
        self.client_port = None
        self.forward = False
        self.ended = threading.Event()

    def release(self):
        self.forward = True
        self.ended.set()

    def drop(self):
        self.ended.set()


class Store:
    def __init__(self, host="127.0.0.1"):
        self._moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        self._moto.start()
        self.moto_port = self._moto.get_host_and_port()[1]
        self._client = boto3.client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{self.moto_port}",
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
        )
        self._client.create_bucket(Bucket=BUCKET)
        self._lock, self._holds = threading.Lock(), []
        self.reset()
        self._proxy = _Proxy((host, 0), _Handler)
        self._proxy.store = self
        self.endpoint = f"http://{host}:{self._proxy.server_port}"
        threading.Thread(target=self._proxy.serve_forever, daemon=True).start()

    def close(self):
        self.reset()
        self._proxy.shutdown()
        self._proxy.server_close()
        self._moto.stop()

    def reset(self):
        for hold in self._holds:
            hold.drop()
        self._holds, self.requests, self.failed, self.fetched = [], [], [], []
        self.received = 0  # bytes
        self._failures, self._denied = itertools.repeat(None), None

    def hold(self, pattern, skip=0):
        """Hold the next request whose "METHOD /path?query" matches, after `skip` such requests."""
        self._holds.append(Hold(pattern, skip))
        return self._holds[-1]

    def deny(self, pattern):
        """Refuse such requests for good, in words that repeat the keys."""
        self._denied = pattern

    def fail(self, every):
        self._failures = itertools.cycle(
            [step for kind in FAILURES for step in [*[None] * (every - 1), kind]]
        )

    def seen(self, pattern):
        return [request for request in self.requests if re.search(pattern, request)]

    def read(self, url):
        """Every object below a folder, by relative name."""
        prefix = _key(url) + "/"
        listing = self._client.list_objects_v2(Bucket=BUCKET, Prefix=prefix)
        keys = [entry["Key"] for entry in listing.get("Contents", [])]
        bodies = (self._client.get_object(Bucket=BUCKET, Key=key)["Body"].read() for key in keys)
        return {key.removeprefix(prefix): body for key, body in zip(keys, bodies, strict=True)}

    def write(self, url, files):
        for name, data in files.items():
            self._client.put_object(Bucket=BUCKET, Key=f"{_key(url)}/{name}", Body=data)

    def remove(self, url):
        self._client.delete_object(Bucket=BUCKET, Key=_key(url))

    def fate(self, request, client_port):
        """How this request is to fail, or None. It returns when any hold on it has ended."""
        with self._lock:
            self.requests.append(request)
            hold = self._hold_for(request, client_port)
            if failure := next(self._failures):
                self.failed.append(failure)
        if self._denied and re.search(self._denied, request):
            return "denied"
        if hold is None:
            return failure
        hold.ended.wait()
        return None if hold.forward else "no answer"

    def _hold_for(self, request, client_port):
        for hold in self._holds:
            if hold.client_port is None and re.search(hold.pattern, request):
                hold.skip -= 1
                if hold.skip < 0:
                    hold.client_port = client_port
                    return hold
        return None


def _key(url):
    return url.removeprefix(f"s3://{BUCKET}/")


class _Proxy(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # clients get killed here
            super().handle()

    def log_message(self, *_):
        pass

    def relay(self):
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        if len(body) < size:
            raise ConnectionError
        fate = self.server.store.fate(
            f"{self.command} {unquote(self.path)}", self.client_address[1]
        )
        if KEY not in self.headers.get("Authorization", "") or fate == "denied":
            return self._refuse(403, "AccessDenied", f"{KEY} with {SECRET} may not do that")
        if fate == "error":
            return self._refuse(500, "InternalError", "Try again")
        if fate == "slow down":
            return self._refuse(503, "SlowDown", "Too many requests")
        if fate == "no answer":
            raise ConnectionError
        self.server.store.received += size
        status, headers, content = self._forward(body)
        if self.command == "GET":
            self.server.store.fetched.append((unquote(self.path), len(content)))
        if fate == "lost answer":
            raise ConnectionError
        if fate == "half an answer":
            self._answer(status, headers, content[: len(content) // 2])
            raise ConnectionError
        return self._answer(status, headers, content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def _forward(self, body):
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.store.moto_port)) as moto:
            moto.request(self.command, self.path, body, headers)
            response = moto.getresponse()
            content = response.read()
        headers = {name.lower(): value for name, value in response.getheaders()}
        for name in ("connection", "transfer-encoding"):
            headers.pop(name, None)
        return response.status, {"content-length": len(content)} | headers, content

    def _refuse(self, status, code, message):
        content = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()
        self._answer(status, {"content-length": len(content)}, content)

    def _answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)
