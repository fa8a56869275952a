"""Listing inputs: stores, links, filters, dry runs, and what Databricks and `datasets` wrote."""

import gzip
import json
import os

import fsspec
import pyarrow as pa
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from bpe_spark.errors import BpeSparkError, as_flag
from bpe_spark.readers.accounting import reading_record
from bpe_spark.readers.discovery.files import list_files
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.preview import preview
from bpe_spark.readers.source import Source
from bpe_spark.storage import Location
from tests.readers.reading import jsonl, parquet, read, refusal, unread
from tests.support import bpe_spark

POINTER = f"version https://example.com/spec/v1\noid sha256:{'0f' * 32}\nsize 12345\n".encode()


def warnings(*paths, **options):
    listing = list_files(list(map(Location.of, paths)), ReadOptions(**options), {})
    return " ".join(warning.render(as_flag) for warning in listing.warnings)


class Faulty(MemoryFileSystem):
    protocol = "faulty"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("faulty://"))

    def ls(self, path, *arguments, **settings):
        if path.endswith("/closed"):
            raise PermissionError("403")
        return super().ls(path, *arguments, **settings)


@pytest.mark.parametrize("pattern", ["", "*/*.jsonl", "**/*.jsonl", "*"])
def test_a_listing_that_fails_stops_the_job(tmp_path, pattern):
    fsspec.register_implementation("faulty", Faulty, clobber=True)
    root = Location.of(f"faulty://{tmp_path}")
    for name in ("open/a.jsonl", "closed/b.jsonl"):
        (root / name).write_bytes(jsonl([name]))
    assert f"Cannot list {root}/closed: 403" in refusal(root / pattern if pattern else root)
    assert read(root / "o*/*.jsonl").texts == ["open/a.jsonl"]


class Azure(MemoryFileSystem):
    """A store that spells abfss://box@account/x as box/x, as adlfs does."""

    protocol = "abfss"

    @classmethod
    def _strip_protocol(cls, path):
        container, _, rest = path.removeprefix("abfss://").partition("@account.example")
        return super()._strip_protocol(container + rest)


def test_a_store_may_spell_a_path_otherwise_than_its_url():
    fsspec.register_implementation("abfss", Azure, clobber=True)
    root = Location.of("abfss://box@account.example/corpus")
    for name in ("a.jsonl", "sub/b.jsonl"):
        (root / name).write_bytes(jsonl([name]))
    for path in (root, root / "**/*.jsonl"):
        result = read(path)
        assert result.texts == ["a.jsonl", "sub/b.jsonl"]
        assert result.corpus.files[1].location.url == f"{root.url}/sub/b.jsonl"


@pytest.mark.parametrize("pattern", ["c", "c/**/*.jsonl", "c/**"])
def test_a_folder_is_walked_once(write, tmp_path, pattern):
    write("c/v2/a.jsonl", jsonl("a"))
    for link, target in [("self", "."), ("again", "."), ("latest", "v2"), ("v2/up", "..")]:
        (tmp_path / "c" / link).symlink_to(target)
    result = read(tmp_path / pattern)
    assert result.texts == ["a"]
    assert result.corpus.files[0].location.url.endswith("c/v2/a.jsonl")
    assert "read once" in unread(result)["latest"]


def test_a_link_to_an_input_is_passed_over_and_links_to_a_blob_are_each_read(write, tmp_path):
    inside, outside = write("c/z.jsonl", jsonl("z")), write("blobs/0", jsonl("x"))
    for link, target in [("a.jsonl", inside), ("b.jsonl", outside), ("c.jsonl", outside)]:
        (tmp_path / "c" / link).symlink_to(target)
    result = read(tmp_path / "c")
    assert result.texts == ["x", "x", "z"]
    assert unread(result) == {"a.jsonl": f"it is a link to {inside}, read once"}


@pytest.mark.parametrize("pattern", ["c", "c/**/*.jsonl", "c/*/*"])
def test_an_output_is_seen_inside_the_input_through_a_link(write, tmp_path, pattern):
    write("real/a.jsonl", jsonl("a"))
    (tmp_path / "c").mkdir()
    (tmp_path / "c/link").symlink_to(tmp_path / "real")
    inputs = Source([Location.of(tmp_path / pattern)], ReadOptions()).inputs
    inputs.refuse_overlap(Location.of(tmp_path / "out"))
    with pytest.raises(BpeSparkError, match="lies inside the input"):
        inputs.refuse_overlap(Location.of(tmp_path / "real/out"))


@pytest.fixture
def strays(write, tmp_path):
    write("train-0.parquet", parquet("abc"))
    for name in ("load.py", "logs/task_0.log", "README_zh.md", "LISEZMOI.txt", "NOTES", "job.yaml"):
        write(name, "some words\n")
    write("config.json", '{"size": 3}')
    write("urls/train.txt", "u")
    return tmp_path


@pytest.mark.parametrize("records", ["part-00000", "out/0.jsonl"])
def test_a_job_s_logs_and_statistics_are_no_data(write, tmp_path, records):
    write(records, jsonl("a"))
    for name in ("run.log", "run.sh", "README(中文).md", "LICENSE.apache.txt"):
        write(name, "many words\n" * 9)
    for name in ("executor", "stats", "stats/00000"):
        write(f"logs/{name}.json", '{"tasks": 1}')
    assert read(tmp_path).texts == ["a"]


def test_a_file_is_read_as_text_if_a_link_to_it_is_named_as_one(write, tmp_path):
    write("a.jsonl", jsonl("a"))
    (tmp_path / "doc.txt").symlink_to(write("raw/doc", "b"))
    assert read(tmp_path, include=["*.jsonl", "doc*"]).texts == ["a", "b"]


def test_a_named_file_is_read_wherever_it_stands_among_the_inputs(write, tmp_path):
    write("c/a.jsonl", jsonl("a"))
    paths = [tmp_path / "c", write("c/NOTES", "b"), write("z.txt", "c")]
    assert read(*paths).texts == ["b", "a", "c"]


def test_what_lies_beside_records_is_reported(strays):
    result = read(strays, strays / "urls/train.txt")
    assert result.texts == ["a", "b", "c", "u"]
    assert set(unread(result)) == {
        *("load.py", "task_0.log", "README_zh.md", "LISEZMOI.txt", "NOTES", "job.yaml"),
        "config.json",
    }
    assert reading_record(result.corpus, result.stats).files == 2
    assert "some words\n" in read(strays, strays / "NOTES", exclude="urls").texts


@pytest.mark.parametrize(
    "options",
    [{"exclude": "urls/*"}, {"exclude": ["*.txt"]}, {"exclude": "urls"}, {"include": "*.parquet"}],
)
def test_include_and_exclude(strays, options):
    assert read(strays, **options).texts == ["a", "b", "c"]
    assert not warnings(strays, **options)


def test_a_repeated_input_brings_a_warning(write, tmp_path):
    write("a.jsonl", jsonl("a"))
    assert "counts once" in warnings(tmp_path, tmp_path)


@pytest.mark.parametrize(
    "pattern", ["private/*", "corpus/web/private", "Private", "{}/web/private"]
)
def test_an_exclude_that_only_just_misses_is_refused(write, tmp_path, pattern):
    write("corpus/web/a.jsonl", jsonl("a"))
    secret, corpus = write("corpus/web/private/b.jsonl", jsonl("b")), tmp_path / "corpus"
    assert f"so {secret} would be read" in refusal(corpus, exclude=pattern.format(corpus))
    assert read(corpus, exclude="**/private/*").texts == ["a"]


def test_a_dry_run_needs_neither_java_nor_an_output(strays):
    done = bpe_spark("encode", "--dry-run", "--input", strays, "--exclude", "urls/*")
    assert done.returncode == 0, done.stderr
    size = (strays / "train-0.parquet").stat().st_size
    first, *others, last = done.stdout.splitlines()
    assert first.split() == ["parquet", f"{size:,}", str(strays / "train-0.parquet")]
    assert len(others) == 8
    assert last == f"Would read 1 parquet file, {size:,} bytes as stored."
    assert "Missing option" in bpe_spark("encode", "--input", strays).stderr


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz", "a.parquet", "a.jsonl.zst", "a.tar", "a"])
def test_an_lfs_pointer_is_refused_under_any_name(write, tmp_path, name):
    write("b.jsonl", jsonl("b"))
    for data in (POINTER, POINTER.replace(b"\n", b"\r\n"), gzip.compress(POINTER)):
        message = refusal(write(name, data).parent, include=[name, "b.jsonl"])
        assert f"{tmp_path / name}: it is a Git LFS pointer" in message
        assert "git lfs pull" in message


def test_an_input_with_nothing_readable_is_an_error(write, tmp_path):
    write("good/a.jsonl", jsonl("a"))
    write("bad/a.pdf", b"%PDF-1.7\n")
    paths = [Location.of(tmp_path / name) for name in ("good", "bad")]
    result = read(*paths)
    for report in (
        lambda: reading_record(result.corpus, result.stats),
        lambda: preview(list_files(paths, ReadOptions(), {}), ReadOptions()),
    ):
        with pytest.raises(BpeSparkError, match=r"Nothing in .*/bad can be read .*a\.pdf"):
            report()


def test_the_working_folder_is_no_part_of_a_glob(write, tmp_path, monkeypatch):
    write("set1/a.jsonl", jsonl(["sibling"]))
    monkeypatch.chdir(write("set[12]/a.jsonl", jsonl(["inside"])).parent)
    assert read("*.jsonl").texts == read(".").texts == read("../set[12]/*").texts == ["inside"]


@pytest.mark.parametrize(
    ("path", "url"),
    [
        ("file:/x", "/x"),
        ("hdfs:/x", "hdfs:///x"),
        ("dbfs:/x/y", "dbfs:///x/y"),
        ("s3:/b/x", "s3://b/x"),
    ],
)
def test_a_url_with_one_slash(path, url):
    assert Location.of(path).url == url


def test_a_name_that_is_not_utf8(write, tmp_path):
    write(os.fsdecode(b"caf\xe9.jsonl"), jsonl("a"))
    assert read(tmp_path).texts == read(tmp_path / "caf*").texts == ["a"]


def test_only_what_databricks_committed_is_read(write, tmp_path):
    def part(job, attempt=0):
        name = f"part-00000-tid-{job}-5b2c-{attempt}-1-c000.json"
        return write(f"t/day=1/{name}", jsonl([f"{job}.{attempt}"]))

    def commit(job, added, removed=()):
        changes = {"added": [added.name], "removed": [file.name for file in removed]}
        return write(f"t/day=1/_committed_{job}", json.dumps(changes))

    for job in (2, 3, 4, 5):  # job 1's markers were vacuumed
        write(f"t/day=1/_started_{job}", "")
    part(1), part(3, attempt=1), part(5)
    write("t/day=1/_committed_5", "")
    commit(2, part(2))
    marker = commit(3, part(3), [part(2)])
    failed = part(4)
    for path in ("", "t/day=1", "**/*.json"):
        result = read(tmp_path / path)
        assert result.texts == ["1.0", "3.0"]
        assert [*unread(result).values()] == [
            "its job failed, or a later one replaced it; the same goes for 3 more"
        ]
    assert "not among the live files" in refusal(failed)
    marker.write_text('{"added": [')
    assert f"Cannot read {marker}" in refusal(tmp_path)


def test_a_saved_dataset_is_read_by_its_state(write, tmp_path):
    for name, text in [("data-00000-of-00001", "new"), ("data-00000-of-00002", "old")]:
        table, sink = pa.table({"text": [text]}), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        live = write(f"saved/train/{name}.arrow", sink.getvalue().to_pybytes())
    write("saved/train/state.json", '{"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}')
    for path in ("saved", "saved/train", "saved/**/*.arrow"):
        assert read(tmp_path / path).texts == ["new"]
    live.with_name("data-00000-of-00001.arrow").unlink()
    assert "is missing, though the index" in refusal(tmp_path / "saved")
