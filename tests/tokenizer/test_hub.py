"""Loading by name from a Hub on loopback, which fails in the ways that the real one can."""

import hashlib
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest

from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.tokenizer.io.registry import tokenizer_files
from tests.shards.building import encode
from tests.support import contents, write_jsonl
from tests.tokenizer.support import EOS, small_model

MODEL = "maker/model"


class Hub(BaseHTTPRequestHandler):
    """`server.files` holds each file's content, or the status to answer with."""

    def do_HEAD(self):
        found = self.server.files.get(self.path.rpartition("/")[2], self.server.otherwise)
        status, content = (found, b"") if isinstance(found, int) else (200, found)
        self.send_response(status)
        if not self.server.is_mirror or status == 200:
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
        if not self.server.is_mirror and status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        files = tokenizer_files(small_model())
        server.files = {
            name: files[name] for name in ("tokenizer.json", "vocab.json", "merges.txt")
        }
        server.otherwise, server.is_mirror = 404, False
        endpoint = f"http://127.0.0.1:{server.server_port}"
        download = partial(huggingface_hub.hf_hub_download, endpoint=endpoint, token=False)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr("time.sleep", lambda _: None)  # between the client's retries
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("status", [503, 500, 403])
@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
def test_a_failure_is_not_taken_for_an_absent_file(hub, name, status):
    hub.files[name] = status
    with pytest.raises(BpeSparkError, match=rf"did not supply its {name} \(HTTP {status}\)"):
        Tokenizer.load(MODEL)


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_404_leads_to_the_next_file(hub, is_mirror):
    hub.files["tokenizer.json"], hub.is_mirror = 404, is_mirror
    assert Tokenizer.load(MODEL).origin.file.name == "vocab.json"


@pytest.mark.parametrize("is_mirror", [False, True])
def test_plain_text_is_encoded_offline_as_it_was_online(hub, is_mirror, tmp_path):
    hub.files["chat_template.jinja"], hub.is_mirror = b"{{ messages }}", is_mirror
    corpus = write_jsonl(tmp_path / "corpus.jsonl", ["a fox"])
    encode(corpus, tmp_path / "online", MODEL, eos=EOS)
    hub.files, hub.otherwise = {}, 503
    encode(corpus, tmp_path / "offline", MODEL, eos=EOS)
    assert contents(tmp_path / "offline") == contents(tmp_path / "online")
    assert (tmp_path / "offline/_tokenizer/chat_template.jinja").exists()


def test_plain_text_needs_no_template_that_was_never_fetched(hub, tmp_path, caplog):
    Tokenizer.load(MODEL)
    hub.files, hub.otherwise = {}, 503
    encode(write_jsonl(tmp_path / "corpus.jsonl", ["a fox"]), tmp_path / "out", MODEL, eos=EOS)
    assert caplog.text.count("gets no chat template") == 1


def test_the_cache_serves_in_an_outage_with_what_it_knows_to_be_absent(hub):
    del hub.files["tokenizer.json"]
    before = Tokenizer.load(MODEL)
    hub.files, hub.otherwise = {}, 503
    assert Tokenizer.load(MODEL).sha256 == before.sha256
