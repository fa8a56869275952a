"""Planning input splits, on local disks and other stores."""

import gzip
import io
import os
import random
import subprocess
import sys

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer

from bpe_spark.errors import BpeSparkError
from bpe_spark.readers.discovery.files import list_files
from bpe_spark.readers.discovery.plan import plan_corpus
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.read import read_split
from bpe_spark.readers.source import Source
from bpe_spark.readers.splits import rejects_name
from bpe_spark.readers.stats import ReadStats, reject_lines
from bpe_spark.storage import Location
from tests.readers.reading import jsonl, read, refusal


def plan(*paths, **keywords):
    listing = list_files([Location.of(path) for path in paths], ReadOptions(), {})
    return plan_corpus(listing, ReadOptions(), **keywords)


@pytest.fixture(scope="module")
def s3_options():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    options = {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}
    fsspec.filesystem("s3", **options).mkdir("corpus")
    yield options
    server.stop()


@pytest.fixture(params=["file", "memory", "s3"])
def root(request, tmp_path):
    if request.param == "s3":
        return Location.of(f"s3://corpus/{tmp_path.name}", request.getfixturevalue("s3_options"))
    return Location.of(f"{request.param}://{tmp_path}")


def test_folders_and_globs_on_any_file_system(root):
    passed_over = ["_SUCCESS", ".a.jsonl", ".git/x.jsonl", "sub/_temporary/x.jsonl"]
    names = ["_index.jsonl", "a[1].jsonl", "b.jsonl", "sub/c.jsonl", "sub/deep/d.jsonl"]
    for name in names + passed_over:
        (root / name).write_bytes(jsonl([name]))
    assert read(root).texts == names
    assert read(root / "**/*.jsonl").texts == read(root / "**").texts == names
    assert read(root / "*.jsonl").texts == names[:3]
    assert read(root / "su*").texts == names[3:]
    assert read(root / "a[1].jsonl").texts == ["a[1].jsonl"]
    assert read(root / ".a.jsonl").texts == read(root / ".*.jsonl").texts == [".a.jsonl"]
    for nothing in ("missing", "*.csv", "missing/*"):
        assert f"No file to read matches {root / nothing}" in refusal(root, root / nothing)


def test_large_files_are_cut_on_any_file_system(root):
    texts, table = [f"document {number}" for number in range(300)], io.BytesIO()
    pq.write_table(pa.table({"text": texts}), table, row_group_size=50)
    (root / "a.jsonl").write_bytes(jsonl(texts))
    (root / "b.parquet").write_bytes(table.getvalue())
    (root / "c.jsonl.gz").write_bytes(gzip.compress(jsonl(texts)))
    (root / "d.csv").write_bytes("\n".join(["text", *texts]).encode())
    result = read(root, split_bytes=2000)
    assert result.texts == texts * 4
    assert result.lines[:900] == list(range(1, 301)) * 3
    assert len(result.corpus.splits) > 7


def test_inputs_keep_their_order_and_a_file_is_read_once(write, tmp_path):
    paths = [write(f"data/{name}.jsonl", jsonl([name])) for name in "abc"]
    result = read(paths[2], tmp_path / "data", paths[0])
    assert result.texts == ["c", "a", "b"]
    documents = {source: counts.documents for source, counts in result.stats.sources.items()}
    assert documents == {str(paths[2]): 1, str(tmp_path / "data"): 2}


def test_links_are_followed_and_odd_entries_reported(write, tmp_path):
    write("data/a.txt", "a")
    (tmp_path / "data/b.txt").symlink_to(write("blobs/0", "b"))
    (tmp_path / "data/c").symlink_to(write("more/c.txt", "c").parent)
    (tmp_path / "data/loop").symlink_to(tmp_path / "data")
    (tmp_path / "data/README").symlink_to("nowhere")
    os.mkfifo(tmp_path / "data/a.log")
    result = read(tmp_path / "data")
    assert result.texts == ["a", "b", "c"]
    assert [entry.file.rpartition("/")[2] for entry in result.corpus.unread] == [
        "README",
        "a.log",
        "loop",
    ]
    assert "pipe or a device" in refusal(tmp_path / "data/a.log")


@pytest.mark.parametrize("encoding", [None, "latin-1"])
def test_files_that_are_not_documents_are_reported(write, tmp_path, encoding):
    write("a.jsonl", jsonl(["a"]))
    readme = write("README.md", "About")
    others = [
        write("b.7z", b"7z\xbc\xafrest"),
        write("c.bin", random.Random(7).randbytes(3000)),
        write("d.pdf", b"%PDF-1.7\n"),
    ]
    result = read(tmp_path, split_bytes=500, encoding=encoding)
    assert result.texts == ["a"]
    assert [entry.file for entry in result.corpus.unread] == [str(readme)]
    assert [entry.file for entry in result.stats.unread] == list(map(str, others))
    assert "unpack it" in refusal(others[0])
    named = read(tmp_path, readme)
    assert (named.texts, named.corpus.unread) == (["a", "About"], [])


def test_among_texts_a_readme_is_a_text(write, tmp_path):
    write("README.md", "About")
    write("guide.md", "Guide")
    write("main.py", "pass")
    assert read(tmp_path).texts == ["About", "Guide", "pass"]


def test_a_folder_with_only_markers_is_refused(write, tmp_path):
    write("_SUCCESS", "")
    assert "No file to read" in refusal(tmp_path)


def test_small_files_share_splits_and_large_ones_are_cut_evenly(write, tmp_path):
    for number in range(100):
        write(f"a{number}.jsonl", jsonl(["x" * 4987]))
    write("b.jsonl", jsonl(["x" * 87] * 10_000))
    corpus = plan(tmp_path, split_bytes=100_000)
    assert [split.nbytes for split in corpus.splits] == [100_000] * 15
    assert [split.index for split in corpus.splits] == list(range(15))
    assert len(plan(tmp_path).splits) == 1


def test_the_fingerprint_follows_the_files(write, tmp_path):
    def fingerprint():
        return Source([Location.of(tmp_path)], ReadOptions()).fingerprint

    path = write("a.txt", "a")
    seen = [fingerprint()]
    assert fingerprint() == seen[0]
    for change in (lambda: os.utime(path, (5, 5)), lambda: path.rename(tmp_path / "b.txt")):
        change()
        seen.append(fingerprint())
    assert len(set(seen)) == 3


def test_a_file_that_changes_after_planning(write):
    [split] = plan(write("a.jsonl", jsonl("ab"))).splits
    write("a.jsonl", jsonl("a"))
    with pytest.raises(BpeSparkError, match="changed"):
        list(read_split(split, ReadOptions(), ReadStats()))


def test_rejects_may_spill_to_a_file(write, tmp_path):
    path = write("a.jsonl", jsonl([1, "a"] * 50))
    splits, split_stats = plan(path, split_bytes=300).splits, []
    for split in splits:
        split_stats.append(ReadStats())
        list(
            read_split(split, ReadOptions(on_error="skip"), split_stats[-1], Location.of(tmp_path))
        )
    assert not any(stats.rejects for stats in split_stats)
    lines = reject_lines(
        splits,
        split_stats,
        lambda split: (tmp_path / rejects_name(split.index)).read_bytes().splitlines(),
    )
    assert [int(line.split()[3].rstrip(b",")) for line in lines] == list(range(1, 100, 2))


def test_planning_does_not_import_numba(write):
    script = (
        "import sys; from bpe_spark.readers.discovery.plan import *;"
        "from bpe_spark.storage import Location;"
        "from bpe_spark.readers.options import ReadOptions; import bpe_spark.readers.stats;"
        "from bpe_spark.readers.discovery.files import list_files;"
        "listing = list_files([Location.of(sys.argv[1])], ReadOptions(), {});"
        "corpus = plan_corpus(listing, ReadOptions(), split_bytes=20);"
        "assert len(corpus.splits) > 1 and not {'numba', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, write("a.jsonl", jsonl("abcdef"))], check=True)


@pytest.mark.parametrize(
    "options",
    [
        {"text_field": ""},
        {"id_field": 5},
        {"split_on": ""},
        {"encoding": "klingon"},
        {"encoding": "base64"},
        {"on_error": "ignore"},
        {"input_format": "xml"},
        {"max_document_bytes": 0},
    ],
)
def test_a_bad_option_names_its_flag(options):
    assert "--" + next(iter(options)).replace("_", "-") in refusal(**options)
