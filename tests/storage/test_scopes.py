"""A storage option reaches the store that it was meant for, and no other."""

import re
import shutil
import threading
from contextlib import nullcontext
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

import huggingface_hub.constants
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from fsspec.implementations.local import LocalFileSystem
from fsspec.registry import _registry

import bpe_spark
from bpe_spark import BpeSparkError, ShardReader, Tokenizer
from bpe_spark.cli.main import cli
from bpe_spark.commands import arguments
from bpe_spark.dataframes.ml import TokenizerEstimator
from bpe_spark.options import a_path
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.storage import Location
from bpe_spark.storage.options import paths_among
from bpe_spark.tokenizer.options import a_tokenizer
from tests.readers.reading import read
from tests.readers.test_packed import zipped
from tests.support import ROOT, write_jsonl

STORED = ROOT / "tests/stored/v1"
TOKENIZER = STORED / "tokenizers/byte-bpe"
SECRET = {"token": "hunter2"}


@pytest.fixture
def seen(monkeypatch):
    """Put stand-ins that serve local files in place of the stores, and note each one's tokens."""
    tokens = set()

    def stand_in(name):
        class StandIn(LocalFileSystem):
            cachable, protocol = False, name

            def __init__(self, token=None, **_):
                super().__init__()
                tokens.update([(name, token)] if token else [])

            @classmethod
            def _strip_protocol(cls, path):
                return super()._strip_protocol(re.sub(r"^\w+://[^/]*", "", path))

        return StandIn

    for name in ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "http", "https", "hf"):
        monkeypatch.setitem(_registry, name, stand_in(name))
    monkeypatch.setattr("bpe_spark.api.runner_of", lambda _: nullcontext(InlineRunner()))
    monkeypatch.setattr("bpe_spark.dataframes.ml.runner_of", lambda _: nullcontext(InlineRunner()))
    return tokens


def command(options, *words):
    flags = [f"--storage-option={name}={value}" for name, value in options.items()]
    cli.main([*words, *flags], standalone_mode=False)


def dry_run(one, other, folder, options):
    command(options, "count", "--dry-run", f"--input={one}{folder}/a.jsonl", f"--output={other}/o")


def job_file(one, other, folder, options):
    inputs = [f"{one}{folder}/a.jsonl", f"{other}{folder}/a.jsonl"]
    table = "".join(f"{name} = '{value}'\n" for name, value in options.items())
    (folder / "job.toml").write_text(f"input = {inputs}\n[storage]\n{table}")
    command({}, "count", "--dry-run", f"--config={folder}/job.toml")


def convert(one, other, folder, options):
    paths = f"--tokenizer={other}{TOKENIZER}/tokenizer.json", f"--output={one}{folder}/a.jsonl"
    with pytest.raises(BpeSparkError) as caught:  # the output is a file, so nothing is written
        command(options, "convert", *paths)
    if "a.jsonl" not in str(caught.value):
        raise caught.value


def id_list(one, other, folder, options):
    given = {"exclude_ids": f"{other}{folder}/ids.txt", "storage_options": options}
    bpe_spark.count(None, f"{one}{folder}/a.jsonl", folder / "out", dry_run=True, **given)


def reader(one, other, folder, options):
    ShardReader([f"{url}{STORED}/shards/npy" for url in (one, other)], storage_options=options)


def estimator(one, other, folder, options):
    stage = TokenizerEstimator(
        storageOptions=options, workDir=f"{one}{folder}", extend=f"{other}{folder}/no", addTokens=1
    )
    frame = Mock()
    frame.select().dropna.return_value = folder / "a.jsonl"
    stage._text = Mock()
    with pytest.raises(BpeSparkError) as caught:
        stage.fit(frame)
    if "does not exist" not in str(caught.value):
        raise caught.value


@pytest.mark.parametrize("job", [dry_run, job_file, convert, id_list, reader, estimator])
def test_a_secret_goes_only_where_it_was_meant(seen, tmp_path, job):
    write_jsonl(tmp_path / "a.jsonl", ["a"])
    (tmp_path / "ids.txt").write_text("1\n")

    def reached(one, other, options):
        seen.clear()
        job(one, other, tmp_path, options)
        return seen

    assert reached("s3://b", "hf://b", SECRET) == {("s3", "hunter2")}
    assert reached("s3://b", "gs://b", {"s3a.token": "A"}) == {("s3", "A")}
    if job not in (convert, estimator):  # they write to `one`, which the Hub cannot be
        assert reached("hf://b", "gs://b", {"hf.token": "A"}) == {("hf", "A")}
    assert ("gcs", "hunter2") in reached("gcs://b", "gs://c", SECRET)
    for one, other, spelling in [
        ("s3://b", "gs://b", "s3.token"),
        ("https://a", "https://me:hunter2@b", 'https://b={"token": …}'),
        ("abfss://box@a", "abfss://box@b", 'az://a={"token": …}'),
    ]:
        with pytest.raises(BpeSparkError, match="several stores") as caught:
            reached(one, other, SECRET)
        assert spelling in str(caught.value)
        assert "hunter2" not in str(caught.value)
        assert not seen


def test_every_path_option_counts_among_a_jobs_stores():
    checks, tried = (a_path, a_tokenizer, arguments.InputOptions.declared["input"].check), set()
    for group in (group for group in vars(arguments).values() if hasattr(group, "declared")):
        for name, declared in group.declared.items():
            if declared.check in checks:
                value = declared.accept("en=gs://b" if "=" in declared.metavar else "gs://b")
                assert [*paths_among({name: declared}, {name: value})] == ["gs://b"], name
                tried.add(name)
    assert tried >= {"input", "output", "shards", "extend", "parity_texts", "chat_template"}


@pytest.mark.parametrize(
    ("url", "options", "tokens"),
    [
        ("abfss://box@a", {"az": {"token": "A"}}, {("abfss", "A")}),
        ("https://a", {"http.token": "A"}, {("https", "A")}),
        ("http://a", {"https.token": "A"}, set()),
        ("https://a", {"https://b": {"token": "A"}}, set()),
        ("s3://b", {"s3.token": "A", "s3://b": {"key": "B"}}, set()),
        ("s3a://b", {"s3.token": "A", "s3a.key": "B"}, set()),
        ("simplecache::s3://b", {"token": "A"}, {("s3", "A")}),
        ("simplecache::hf://b", {"token": "A"}, set()),
        ("zip://a::hf://b", {"token": "A", "hf.token": "B"}, {("hf", "B")}),
    ],
)
def test_aliases_hosts_and_chains(seen, tmp_path, url, options, tokens):
    (tmp_path / "a.zip").write_bytes(zipped({"a": b"a"}))
    assert Location.of(f"{url}{tmp_path}/a.zip", options).read_bytes()
    assert seen == tokens


def test_a_tool_gives_its_one_folder_the_options(seen):
    command(SECRET, "inspect", f"hf://b{STORED}/shards/npy")
    command(SECRET, "inspect", f"gs://b{STORED}/shards/npy")
    assert seen == {("gs", "hunter2")}


@pytest.mark.parametrize(("table", "files"), [("s3://b", "gs://b"), ("https://a", "https://b")])
def test_a_table_does_not_hand_its_options_to_another_store(seen, tmp_path, table, files):
    write_deltalake(tmp_path / "t", pa.table({"text": ["a"]}))
    (part,), (log,) = tmp_path.glob("t/*.parquet"), tmp_path.glob("t/_delta_log/*.json")
    log.write_text(log.read_text().replace(part.name, f"{files}{shutil.move(part, tmp_path)}"))
    for options in (SECRET, SECRET | {files: {"token": "B"}}):
        (file,) = read(Location.of(f"{table}{tmp_path}/t", options)).corpus.files
        seen.clear()
        assert file.location.read_bytes()
        assert [token for _, token in seen] == ["B"] * (files in options)


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.tokens[self.path.rpartition("/")[2]] = self.headers["Authorization"]
        is_there = self.path.endswith("/tokenizer.json")
        content = (TOKENIZER / "tokenizer.json").read_bytes() if is_there else b""
        self.send_response(200 if is_there else 404)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", "1")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(("named", "header"), [({}, None), ({"hf.token": "B"}, "Bearer B")])
def test_a_hub_name_gets_only_the_hubs_options(tmp_path, monkeypatch, named, header):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.tokens, endpoint = {}, f"http://127.0.0.1:{server.server_port}"
        download = partial(huggingface_hub.hf_hub_download, endpoint=endpoint)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        Tokenizer.load("maker/model", storage_options=SECRET | named)
        server.shutdown()
    assert server.tokens["tokenizer.json"] == server.tokens["tokenizer_config.json"] == header
