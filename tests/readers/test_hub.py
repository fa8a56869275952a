"""`hf://datasets/…` as an input, against a stand-in for the Hub."""

import gzip
import json
import pickle
import shutil
import sys
from functools import partial
from types import SimpleNamespace

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from huggingface_hub import constants

import bpe_spark
from bpe_spark import BpeSparkError
from bpe_spark.commands.arguments import BuildArguments, EncodeArguments
from bpe_spark.commands.build import build_command
from bpe_spark.commands.encode import encode_command
from bpe_spark.errors import as_flag
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.read import read_split
from bpe_spark.readers.stats import ReadStats
from bpe_spark.readers.streams import zstd
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.storage.hub_client import Dataset
from bpe_spark.storage.output import OutputFolder
from tests.readers.dataset_hub import TOKEN, URL, dataset_hub
from tests.readers.reading import jsonl, parquet, read, refusal, unread
from tests.support import ROOT, contents

TOKENIZER = ROOT / "tests/stored/v1/tokenizers/byte-bpe"
MAIN = f"{URL}@main"


def forget():
    """Be as a new process."""
    Dataset.tree.cache_clear()
    Dataset.file.cache_clear()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The stand-in, on a clock that only waiting moves. `waits` lists the seconds."""
    with dataset_hub() as hub:
        hub.waits = []
        hub.clock = lambda: sum(hub.waits)
        hub.reset()
        monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=hub.waits.append))
        monkeypatch.setattr(constants, "ENDPOINT", hub.endpoint)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
        monkeypatch.setenv("HF_TOKEN", "")
        monkeypatch.setenv("no_proxy", "127.0.0.1,127.0.0.2")
        yield hub
    forget()


def numbered(count, word="text"):
    return {f"data/{n:02}/part.jsonl": jsonl([f"{word} {n}"]) for n in range(count)}


def encode(output, path=URL, **options):
    arguments = EncodeArguments(input=path, output=output, tokenizer=TOKENIZER, **options)
    return encode_command(InlineRunner(), arguments)


def test_the_driver_lists_once_and_tasks_ask_the_api_nothing(hub):
    commit, hub.page_size = hub.push(numbered(20)), 10
    result = read(URL, f"{MAIN}/data/03", f"{URL}/data/04/part.jsonl")
    assert result.texts == [f"text {n}" for n in range(20)]
    assert result.corpus.commits == {MAIN: commit}
    assert hub.requests["api"] == 1 + 5  # the commit, and the pages of 41 files and folders
    forget()
    hub.reset()
    for split in pickle.loads(pickle.dumps(result.corpus.splits)):
        list(read_split(split, ReadOptions(), ReadStats()))
    assert hub.requests == {"resolvers": 20, "cdn": 20}


@pytest.mark.parametrize(
    ("path", "texts"),
    [
        ("/en", ["gzip", "zstd", "odd"]),
        ("/*/*.zst", ["zstd"]),
        ("/**/a.jsonl.gz", ["gzip"]),
        ("/en/c #?%20é.jsonl", ["odd"]),
        ("@v1.0", ["tag"]),
        ("@team%2Fnext/", ["branch"]),
        ("@refs/pr/3", ["request"]),
        ("@refs/convert/parquet/en/train", ["converted"]),
        ("@refs%2Fconvert%2Fparquet/*/train/*.parquet", ["converted"]),
    ],
)
def test_paths_globs_and_revisions(hub, path, texts):
    packed = {"a.jsonl.gz": gzip.compress(jsonl(["gzip"])), "c #?%20é.jsonl": jsonl(["odd"])}
    packed |= {"b.jsonl.zst": zstd.compress(jsonl(["zstd"])), "empty.jsonl": b""}
    hub.push({f"en/{name}": data for name, data in packed.items()} | {"de/a.jsonl": jsonl(["de"])})
    for ref, text in [("v1.0", "tag"), ("team/next", "branch"), ("refs/pr/3", "request")]:
        hub.push({"a.jsonl": jsonl([text])}, ref)
    converted = {"en/train/0000.parquet": parquet(["converted"]), "en/test/0": parquet(["test"])}
    hub.push(converted, "refs/convert/parquet")
    assert read(URL + path).texts == texts


def test_a_card_is_not_data_and_keeps_configs_apart(hub):
    card = "---\nconfigs:\n" + "".join(
        f"- config_name: {name}\n  data_files: data/{name}/*\n" for name in ("en", "de")
    )
    files = {f"data/{name}/0.parquet": parquet([name]) for name in ("en", "de")}
    hub.push(files | {"README.md": f"{card}---\n".encode(), ".gitattributes": b"*", "a.py": b"1"})
    for path in (URL, f"{URL}/data"):
        assert "several configs" in refusal(path)
    result = read(URL, include=["en/"])
    assert result.texts == ["en"]
    hub.push({"a.jsonl": jsonl(["a"]), "README.md": b"Hi", "a.py": b"1", "a.png": b"\x89PNG"})
    assert unread(read(URL)).keys() == {"README.md", "a.py", "a.png"}


def test_a_table_in_a_dataset_is_read_by_its_index(hub, tmp_path):
    for text in ("old", "new"):
        write_deltalake(tmp_path / "t", pa.table({"text": [text]}), mode="overwrite")
    hub.push(contents(tmp_path / "t"))
    assert read(URL).texts == ["new"]


@pytest.mark.parametrize(
    ("access", "token", "path", "message"),
    [
        ("private", "", URL, "does not exist, or is private. Check the name, or run `hf auth"),
        ("private", "hf_other", URL, "your token may not read it (HTTP 401). Check the name"),
        ("public", TOKEN, f"{URL}x", "corpusx does not exist, or your token may not"),
        ("gated", "", URL, "/datasets/maker/corpus, and run `hf auth login`"),
        ("not granted", TOKEN, URL, "is gated. Ask for access at"),
        ("public", TOKEN, f"{URL}@old", "has no branch, tag or commit 'old'"),
        ("public", TOKEN, f"{URL}@{'0' * 40}", "If a stopped run chose it"),
        ("public", TOKEN, f"{URL}/date", "No file to read matches"),
        ("public", TOKEN, "hf://datasets/maker", "Write hf://datasets/OWNER/NAME"),
        ("public", TOKEN, "hf://datasets/maker/*", "with a glob only in PATH"),
        ("public", f"{TOKEN} é", URL, "has a space or a character outside ASCII"),
    ],
)
def test_what_cannot_be_read_is_refused_at_once(hub, monkeypatch, access, token, path, message):
    hub.push(numbered(2))
    hub.access = access
    monkeypatch.setenv("HF_TOKEN", token)
    assert message in (said := refusal(path))
    assert TOKEN not in said and not hub.waits


def test_a_password_in_the_endpoint_is_not_shown(hub, monkeypatch):
    hub.push(numbered(2))
    hub.access = "gated"
    monkeypatch.setattr(constants, "ENDPOINT", hub.endpoint.replace("//", "//me:hunter2@"))
    assert "is gated" in (said := refusal(URL)) and "hunter2" not in said


def test_the_missing_extra_is_named(hub, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "pip install 'bpe-spark[hub]'" in refusal(URL)


def test_an_output_on_the_hub_is_refused(hub, tmp_path):
    with pytest.raises(BpeSparkError, match="Cannot write to hf://") as caught:
        encode(f"{URL}/shards")
    assert "Give --output a folder on another store" in caught.value.message.render(as_flag)
    assert not hub.requests


@pytest.mark.parametrize("given_by", ["login", "option"])
def test_the_token_goes_only_to_the_hub(hub, tmp_path, caplog, given_by):
    hub.push(numbered(3) | {"data/large.parquet": parquet(map(str, range(50_000)))})
    hub.access, hub.page_size = "private", 2
    (tmp_path / "token").write_text(TOKEN if given_by == "login" else "hf_other")
    options = {"hf.token": TOKEN} if given_by == "option" else {}
    caplog.set_level("DEBUG")
    assert encode(tmp_path / "out", storage_options=options)["input"]["documents"] == 50_003
    assert hub.tokens == {"hub": {f"Bearer {TOKEN}"}, "cdn": {None}}
    files = contents(tmp_path / "out")
    stored = b"".join(gzip.decompress(d) if n.endswith(".gz") else d for n, d in files.items())
    assert TOKEN.encode() not in stored and TOKEN not in caplog.text


@pytest.mark.parametrize("bucket", ["api", "resolvers"])
def test_a_rate_limit_is_waited_out(hub, bucket):
    hub.push(numbered(12))
    hub.page_size, hub.limits[bucket] = 2, 2
    assert len(read(URL).texts) == 12
    assert hub.requests[bucket] == {"api": 1 + 13, "resolvers": 12}[bucket]  # none is repeated
    assert len(hub.waits) == hub.requests["refused"] > 4
    assert all(280 < seconds < 312 for seconds in hub.waits)


def test_a_limit_that_never_lifts_ends_the_job(hub):
    hub.limits["api"] = 0
    assert "has refused requests for an hour" in refusal(URL)
    assert 3600 <= sum(hub.waits) < 4000


def test_an_expired_address_is_asked_for_again(hub):
    hub.push({"a.jsonl": jsonl(["a" * 5_000_000])})
    (file,) = read(URL).corpus.files
    hub.signature += 1
    hub.reset()
    assert file.location.read_bytes(0, 7) == b'{"text"'
    assert hub.requests["resolvers"] == 1


def test_a_branch_that_moves_in_a_run_or_before_its_rerun_mixes_no_commits(hub, tmp_path, caplog):
    first = hub.push(numbered(4, "old"))
    expected = encode(tmp_path / "expected")

    def move_and_stop(path):
        hub.push(numbered(5, "newer"))
        hub.access = "gated" if path.startswith("data/02") else "public"

    hub.on_download = move_and_stop
    with pytest.raises(BpeSparkError, match="gated"):
        encode(tmp_path / "out")
    hub.on_download, hub.access = id, "public"
    forget()
    with caplog.at_level("INFO", "bpe_spark"):
        resumed = encode(tmp_path / "out")
    assert f"Going on with version {first} of {MAIN}" in caplog.text
    assert resumed == expected and resumed["input"]["commits"] == {MAIN: first}
    with pytest.raises(BpeSparkError, match=r"data/04/part\.jsonl is new"):
        encode(tmp_path / "out")


def test_a_later_commit_is_up_to_date_or_appended_unless_it_changes_a_file(hub, tmp_path):
    hub.push(numbered(2))
    first = encode(tmp_path / "out")
    hub.push(numbered(2) | {"README.md": b"Now with a card."})
    assert encode(tmp_path / "out") == first
    later = hub.push(numbered(4))
    hub.reset()
    reading = encode(tmp_path / "out", f"{URL}/data/0[23]", append=True)["input"]
    assert (reading["documents"], reading["commits"]) == (4, {MAIN: later})
    assert hub.requests["api"] == 2
    hub.push(numbered(5, "TEXT"))
    with pytest.raises(BpeSparkError, match=r"Cannot append .*data/00/part\.jsonl has the same"):
        encode(tmp_path / "out", append=True)


def stop_before(name, monkeypatch):
    """Stop the next run as it is about to finish the folder of this name."""
    finish = OutputFolder.finish

    def stop(folder, *arguments, **keywords):
        if folder.target.name != name:
            return finish(folder, *arguments, **keywords)
        monkeypatch.setattr(OutputFolder, "finish", finish)
        raise KeyboardInterrupt

    monkeypatch.setattr(OutputFolder, "finish", stop)
    return pytest.raises(KeyboardInterrupt)


@pytest.mark.parametrize("revision", ["main", "lists"])
def test_a_list_of_ids_keeps_its_commit_too(hub, tmp_path, monkeypatch, revision):
    data = {"data/a.jsonl": b"".join(b'{"id": "%d", "text": "a"}\n' % n for n in range(3))}
    hub.push(data)
    commit = hub.push(data | {"ids.txt": b"0\n"}, revision)
    arguments = {"path": f"{URL}/data", "exclude_ids": f"{URL}@{revision}/ids.txt"}
    with stop_before("out", monkeypatch):
        encode(tmp_path / "out", **arguments)
    hub.push(data | {"ids.txt": b"0\n1\n"}, revision)
    resumed = encode(tmp_path / "out", **arguments)
    assert (resumed["documents"], resumed["input"]["commits"][f"{URL}@{revision}"]) == (2, commit)


@pytest.mark.parametrize("stopped_in", ["s0", "s1", "all"])
def test_a_recipe_reads_all_its_sources_at_one_commit(hub, tmp_path, monkeypatch, stopped_in):
    commit = hub.push(numbered(2, "old"))
    hub.on_download = lambda _: hub.push(numbered(2, "newer"))
    shutil.copytree(TOKENIZER, tmp_path / "tokenizer")
    sources = "".join(f"[sources.s{n}]\ninput = '{URL}/data/0{n}'\n" for n in range(2))
    recipe = f"output = 'out'\ntokenizer = './tokenizer'\n{sources}[[stages]]\nname = 'all'\n"
    (tmp_path / "recipe.toml").write_text(recipe)
    build = partial(build_command, InlineRunner(), BuildArguments(recipe=tmp_path / "recipe.toml"))
    with stop_before(stopped_in, monkeypatch):
        build()
    built = build()
    with pytest.raises(BpeSparkError, match="would replace"):  # a finished build follows the branch
        build()
    assert [one["input"]["commits"] for one in built["sources"].values()] == [{MAIN: commit}] * 2


def test_a_dry_run_names_the_commit_and_opens_a_sample_of_many_files(hub, monkeypatch):
    monkeypatch.setattr("bpe_spark.readers.preview._OPENED_ON_HUB", 4)
    commit = hub.push(files := numbered(40) | {"data/z.parquet": parquet(["a"])})
    found = bpe_spark.count(None, URL, "unused", dry_run=True)
    assert found["commits"] == {MAIN: commit}
    assert [(file["format"], file["bytes"]) for file in found["files"]] == [
        (name.rpartition(".")[2], len(data)) for name, data in files.items()
    ]
    assert hub.requests["resolvers"] < 8


def test_spark_workers_get_the_drivers_token_and_endpoint(spark, hub, tmp_path):
    commit = hub.push({f"{n}.parquet": parquet([f"word{n}"] * 9) for n in range(3)})
    hub.access = "private"
    (tmp_path / "token").write_text(TOKEN)  # a login that only this process knows of
    bpe_spark.count(spark, URL, tmp_path / "words")
    reading = json.loads((tmp_path / "words/_manifest.json").read_text())["input"]
    assert (reading["documents"], reading["commits"]) == (27, {MAIN: commit})
    assert hub.requests["api"] == 2 and hub.requests["resolvers"] == 3
    assert hub.tokens == {"hub": {f"Bearer {TOKEN}"}, "cdn": {None}}
