"""A stand-in on loopback for the datasets of the Hugging Face Hub, with the Hub's rate limits.

As the Hub does, it pages a repository's tree, and redirects a large file's download to a signed
address on another host.
"""

import hashlib
import json
import math
import re
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qs, quote, unquote, urlsplit

NAME = "maker/corpus"
URL = f"hf://datasets/{NAME}"
TOKEN = "hf_dummy5c1e7b"
_API = re.compile(r"/api/datasets/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+)(?:/(.+))?)?")
_RESOLVE = re.compile(r"/datasets/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")
_IN_GIT = (".md", ".json", ".gitattributes")  # the Hub serves these itself


class DatasetHub:
    """Holds one dataset. A test may change any attribute while it runs."""

    def __init__(self):
        self.commits, self.refs, self.blobs = {}, {}, {}
        self.access = "public"  # or "private", or "gated", or "not granted"
        self.limits, self.window_seconds = {"api": 1000, "resolvers": 5000}, 300
        self.page_size = 1000
        self.signature = 0  # raise it, and the addresses that were handed out expire
        self.clock = time.monotonic
        self.on_download = lambda path: None
        self.endpoint = self.cdn = ""
        self._lock = threading.Lock()
        self.reset()

    def reset(self):
        self.requests = Counter()  # by "api", "resolvers", "cdn" and "refused"
        self.tokens = {"hub": set(), "cdn": set()}
        self.sent_bytes, self._used = 0, Counter()
        self._started = self.clock()

    def push(self, files, ref="main"):
        """Commit exactly these files, and return the commit."""
        ids = {path: hashlib.sha1(data).hexdigest() for path, data in files.items()}
        commit = hashlib.sha1(json.dumps(ids).encode()).hexdigest()
        self.blobs |= {ids[path]: data for path, data in files.items()}
        self.commits[commit], self.refs[ref] = ids, commit
        return commit

    def wait_for(self, bucket):
        """Count a request, and return the seconds until it is allowed, or None if it is now."""
        with self._lock:
            window, passed = divmod(self.clock() - self._started, self.window_seconds)
            self._used[bucket, window] += 1
            is_allowed = self._used[bucket, window] <= self.limits.get(bucket, math.inf)
            self.requests[bucket if is_allowed else "refused"] += 1
        return None if is_allowed else int(self.window_seconds - passed)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        hub.tokens[self.server.role].add(self.headers["Authorization"])
        if self.server.role == "cdn":
            hub.wait_for("cdn")
            if query["signature"] != str(hub.signature):
                return self._answer(403)
            return self._send_file(hub.blobs[url.path[1:]])
        route = _API.match(url.path) or _RESOLVE.match(url.path)
        name, action, ref, path = route.groups() if route else [None] * 4
        bucket = "resolvers" if action == "resolve" else "api"
        if (seconds := hub.wait_for(bucket)) is not None:
            return self._answer(429, {"RateLimit": f'"{bucket}";r=0;t={seconds}'})
        is_known = self.headers["Authorization"] == f"Bearer {TOKEN}"
        if name != NAME or (hub.access == "private" and not is_known):
            return self._answer(404 if is_known else 401, {"X-Error-Code": "RepoNotFound"})
        ref, path = unquote(ref or "main"), unquote(path or "")
        if (commit := hub.refs.get(ref, ref)) not in hub.commits:
            return self._answer(404, {"X-Error-Code": "RevisionNotFound"})
        if action == "tree":
            return self._send_page(hub.commits[commit], path, url.path, query)
        if action != "resolve":
            return self._answer(200, body=json.dumps({"id": name, "sha": commit}).encode())
        if hub.access == "not granted" or (hub.access == "gated" and not is_known):
            return self._answer(403 if is_known else 401, {"X-Error-Code": "GatedRepo"})
        if (blob := hub.commits[commit].get(path)) is None:
            return self._answer(404, {"X-Error-Code": "EntryNotFound"})
        hub.on_download(path)
        if path.endswith(_IN_GIT):
            return self._send_file(hub.blobs[blob])
        return self._answer(302, {"Location": f"{hub.cdn}/{blob}?signature={hub.signature}"})

    do_HEAD = do_GET

    def _send_page(self, ids, folder, address, query):
        hub, is_deep = self.server.hub, query.get("recursive", "").lower() == "true"
        paths = {str(above) for path in ids for above in PurePosixPath(path).parents[:-1]}
        prefix = f"{folder}/".lstrip("/")
        paths = sorted(path for path in {*paths, *ids} if path.startswith(prefix))
        paths = [path for path in paths if is_deep or "/" not in path[len(prefix) :]]
        if folder and not paths:
            return self._answer(404, {"X-Error-Code": "EntryNotFound"})
        start = int(query.get("cursor", 0))
        end, headers = start + hub.page_size, {}
        entries = [
            {"type": "file", "path": path, "oid": ids[path], "size": len(hub.blobs[ids[path]])}
            if path in ids
            else {"type": "directory", "path": path, "oid": "0" * 40, "size": 0}
            for path in paths[start:end]
        ]
        if end < len(paths):  # on another host, as a mirror's links are
            link = f"{hub.cdn}{quote(address, '/%')}?recursive={is_deep}&cursor={end}"
            headers["Link"] = f'<{link}>; rel="next"'
        return self._answer(200, headers, json.dumps(entries).encode())

    def _send_file(self, data):
        if not (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")):
            return self._answer(200, body=data)
        part = memoryview(data)[int(asked[1]) : int(asked[2]) + 1]
        extent = f"bytes {asked[1]}-{int(asked[1]) + len(part) - 1}/{len(data)}"
        return self._answer(206, {"Content-Range": extent}, part)

    def _answer(self, status, headers=(), body=b""):
        self.send_response_only(status)
        for name, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.server.hub.sent_bytes += len(body)
            self.wfile.write(body)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def dataset_hub():
    hub = DatasetHub()
    with ExitStack() as stack:
        for role, host in [("hub", "127.0.0.1"), ("cdn", "127.0.0.2")]:
            server = stack.enter_context(_Server((host, 0), _Handler))
            server.hub, server.role = hub, role
            address = f"http://{host}:{server.server_port}"
            setattr(hub, "cdn" if role == "cdn" else "endpoint", address)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
        yield hub
