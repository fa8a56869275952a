"""A file is never left unread on its name alone, and a pattern must match something."""

import gzip
import io
import json
import zipfile
from types import SimpleNamespace

import pytest

from bpe_spark import BpeSparkError
from bpe_spark.commands.arguments import TrainArguments
from bpe_spark.commands.train import weighable_sources
from bpe_spark.readers.discovery.files import list_files
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.preview import preview
from bpe_spark.storage import Location
from tests.readers.reading import jsonl, parquet, read, refusal, unread
from tests.readers.test_packed import tar, zipped
from tests.shards.building import encode
from tests.support import ROOT

LONG = ["x" * 70_000]
DATA = jsonl([*LONG, "kept", *LONG])
CONTENTS = {
    "lines": jsonl(["wanted"]),
    "after a banner": b"nohup: ignoring input\n" + jsonl(["wanted", "more"]),
    "indented": json.dumps([{"meta": {"a": LONG}, "text": "wanted"}], indent=1).encode(),
    "compressed": gzip.compress(jsonl(["wanted"])),
    "table": parquet(["wanted"]),
    "archive": tar({"b.jsonl": jsonl(["wanted"])}),
    "like a.jsonl at both ends": DATA.replace(b"kept", b"want"),
}
NAMES = [
    *("b.log", "gen.out", "state.json", "manifest.json", "stats.json", "web_config.json", "b.lock"),
    *("README", "notice", "b.jsonl.part", "b.jsonl.bak", "C#", "a (1).jsonl", "a.jsonl.1"),
    "a.zip",
]


def places(write, files):
    """Write the same files as a folder and as an archive, and return both paths."""
    paths = [write(f"folder/{name}", content) for name, content in files.items()]
    return [paths[0].parent, write("packed/all.tar", tar(files))]


@pytest.mark.parametrize("name", NAMES)
def test_data_under_any_name_is_read_or_refused(write, name):
    for kind, content in CONTENTS.items():
        for path in places(write, {"a.jsonl": DATA, name: content}):
            try:
                texts = read(path).texts
            except BpeSparkError as error:
                assert name in str(error), kind
                assert len(read(path, exclude=f"./{name}").texts) == 3
            else:
                assert any("want" in text for text in texts), kind


@pytest.mark.parametrize("name", ["wiki_00", "corpus.pl", "corpus.rs"])
def test_plain_text_beside_records_is_refused_unless_it_is_a_script(write, name):
    for path in places(write, {"a.jsonl": DATA, name: b"words\n" * 200_000}):
        assert f"{name}: it is plain text beside records" in refusal(path)


def test_source_code_is_not_passed_over_for_a_few_records(write):
    for path in places(write, {"a.jsonl": DATA} | {f"{n}.py": b"pass" for n in range(30)}):
        assert "--input-format text" in refusal(path)
        assert len(read(path, input_format="text").texts) == 31


def test_what_only_mentions_the_text_field_needs_no_flag(write):
    beside = {
        "README.md": b'A record is\n\n{"text": "..."}\n\nand no more.',
        "dataset_info.json": b'{"text": "about"}',
        "manifest.json": b'{"features": {"text": "string"}, "column": "text", "note": "}"}',
        "view.ipynb": b'{\n "cells": [{"text": ["out"]}]}',
        "run.log": b'start\n{"text": "a sample"}\nend\n',
        "metrics.out": b'{"loss": 1}\n',
    }
    for path in places(write, {"a.jsonl": jsonl("a"), **beside}):
        assert read(path).texts == ["a"]


def test_a_broken_link_to_data_is_refused(write, tmp_path):
    write("0.jsonl", jsonl("a"))
    (tmp_path / "more").symlink_to("unmounted")
    assert "more: it is a broken link" in refusal(tmp_path)
    assert read(tmp_path, exclude="more").texts == read(tmp_path, include="0*").texts == ["a"]


def test_unread_files_are_counted(write, tmp_path):
    for name in ("a.jsonl", "README.md", "x/0.txt", "x/1.txt", "x/2.txt"):
        write(name, jsonl("a") if name == "a.jsonl" else "words")
    options = ReadOptions(exclude="*.txt")
    entries = preview(list_files([Location.of(tmp_path)], options, {}), options)["unread"]
    assert [entry.get("file_count") for entry in entries] == [3, None]


def test_a_pattern_that_matches_nothing_is_refused(write, tmp_path):
    named = write("plain/a.jsonl", jsonl("a"))
    write("packed/a.zip", zipped({"b.jsonl": jsonl("b"), "held/c.jsonl": jsonl("c")}))
    folders = [tmp_path / "plain", tmp_path / "packed"]
    assert read(*folders, exclude=["held/*", ".git"]).texts == ["a", "b"]
    assert read(named, include="*.jsonl").texts == ["a"]
    assert "--exclude 'hled/*' matches no file" in refusal(*folders, exclude="hled/*")
    assert "--include '*.zpi' matches no file" in refusal(*folders, include=["a.*", "*.zpi"])


def test_a_pattern_need_match_in_only_one_input_and_not_in_an_append(write, tmp_path):
    inputs = [write(f"{name}/a.jsonl", jsonl(name[1])).parent for name in ("en", "el")]
    write("el/held.jsonl", jsonl("b"))
    paths = {"input": inputs, "output": tmp_path / "out"}
    spec = SimpleNamespace(keeps_inputs_apart=True, has_split_points=False)
    sources = weighable_sources(None, TrainArguments(exclude="held*", **paths), spec)
    assert [len(source.files) for source in sources] == [1, 1]
    with pytest.raises(BpeSparkError, match="matches no file"):
        weighable_sources(None, TrainArguments(exclude="hled*", **paths), spec)

    tokenizer = ROOT / "tests/stored/v1/tokenizers/byte-bpe"
    options = {"tokenizer": tokenizer, "output": tmp_path / "out", "append": True}
    with pytest.raises(BpeSparkError, match="matches no file"):  # there is nothing to append to
        encode(inputs[0], exclude="held*", **options)
    encode(inputs[1], exclude="held*", **options)
    with pytest.raises(BpeSparkError, match="matches no file"):
        encode(inputs[0], exclude="hled*", **options)
    assert encode(inputs[0], exclude="held*", **options)["documents"] == 2


def test_a_pattern_for_an_archive_in_an_archive_must_match_there(tmp_path):
    inner = io.BytesIO()
    with zipfile.ZipFile(inner, "w") as archive:
        archive.writestr("a.txt", "kept")
        archive.writestr("held.txt", "held")
    with zipfile.ZipFile(tmp_path / "outer.zip", "w") as archive:
        archive.writestr("inner.zip", inner.getvalue())
    arguments = (
        tmp_path / "outer.zip",
        tmp_path / "out",
        ROOT / "tests/stored/v1/tokenizers/byte-bpe",
    )
    with pytest.raises(BpeSparkError, match="matches no file"):
        encode(*arguments, exclude="hled*")
    assert encode(*arguments, exclude="held*")["documents"] == 1


LIST = {"text_template": "{id}", "split_on": "line", "is_id_list": True}


def test_every_file_among_id_lists_is_a_list(write):
    names = [*NAMES[:-1], "flagged", "license.txt", "train.txt", "test.txt", "a.txt", "0.cls"]
    lists = {
        name: (json.dumps({"id": name}) if ".json" in name else name).encode()
        for name in [*names, "a.jsonl", "0.txt"]
    }
    lists |= {"part-0": b'{"id": "part-0"}', "table": b"id,why\ntable,spam\n"}
    for path in places(write, lists | {"_SUCCESS": b"marker"}):
        result = read(path, **LIST)
        assert (sorted(result.texts), unread(result)) == (sorted(lists), {})


def test_an_id_list_that_cannot_be_read_stops_the_job(write, tmp_path):
    for path in places(write, {"a.txt": b"1", "b.pdf": b"%PDF-1.7"}):
        assert "b.pdf as a list for --exclude-ids" in refusal(path, **LIST)
    assert "b.txt, line 1" in refusal(write("b.txt", '{"doc": "1"}\n'), **LIST)
    (tmp_path / "packed/README").symlink_to("nowhere")
    assert "README: it is a broken link" in refusal(tmp_path / "packed", **LIST)
