"""A stand-in for the Hugging Face Hub on loopback, which can fail as the real one does."""

import hashlib
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
from huggingface_hub import constants


class FakeHub(ThreadingHTTPServer):
    """Serves the same files for every model. A test may change any attribute while it runs."""

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = files  # by name: the content, or an HTTP status to answer with
        self.default_status = 404  # for any other name
        self.commit = "a" * 40
        self.is_mirror = False  # a mirror's errors have none of the Hub's headers
        self.authorizations = {}  # by file name: that header of the last request, or None


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub, name = self.server, self.path.rpartition("/")[2]
        hub.authorizations[name] = self.headers["Authorization"]
        answer = hub.files.get(name, hub.default_status)
        status, content = (answer, b"") if isinstance(answer, int) else (200, answer)
        self.send_response(status)
        if not hub.is_mirror or status == 200:
            self.send_header("X-Repo-Commit", hub.commit)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
        if not hub.is_mirror and status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@contextmanager
def fake_hub(files, cache, monkeypatch):
    """Serve these files, and point `huggingface_hub` at them with an empty cache and no login."""
    with FakeHub(files) as hub:
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        download = partial(huggingface_hub.hf_hub_download, endpoint=endpoint)
        assets_path = partial(huggingface_hub.cached_assets_path, assets_dir=cache / "assets")
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.setattr(huggingface_hub, "cached_assets_path", assets_path)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("time.sleep", lambda _: None)  # between the client's retries
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
