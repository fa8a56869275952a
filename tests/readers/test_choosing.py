"""Folders that hold more than one dataset: splits, configs, revisions, copies and notes."""

import gzip
import re
import shlex

import pytest

from bpe_spark.errors import BpeSparkError
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.parallel import read_parallel
from bpe_spark.storage import Location
from tests.readers.reading import jsonl, parquet, read, refusal, unread
from tests.readers.test_packed import zipped


def named_after_itself(name):
    if ".txt" in name or name.endswith((".py", ".md")):
        data = name.encode()
    else:
        data = parquet([name]) if name.endswith(".parquet") else jsonl([name])
    return gzip.compress(data) if name.endswith(".gz") else data


@pytest.fixture
def folder(write, tmp_path):
    def fill(*names):
        for name in names:
            write(f"my data/{name}", named_after_itself(name))
        return tmp_path / "my data"

    return fill


def choices(path, **options):
    """What each choice in the refusal reads, with its flags as printed."""
    found = {}
    for label, flags in re.findall(
        r"[:;] ([^:;]+) \(\d+ files?\): ([^;]*)", refusal(path, **options)
    ):
        words = shlex.split(flags)
        pairs = list(zip(words[::2], words[1::2], strict=True))
        inputs = [value for flag, value in pairs if flag == "--input"] or [path]
        exclude = [value for flag, value in pairs if flag == "--exclude"]
        found[label] = sorted(read(*inputs, exclude=exclude, **options).texts)
    return found


@pytest.mark.parametrize(
    "layouts",
    [
        ["data/{}-00000-of-00002-ab12.parquet", "data/{}-00001-of-00002-cd34.parquet"],
        ["{}.jsonl"],
        ["{}/0.jsonl", "{}/1.jsonl"],
        ["split={}/part-0.parquet"],
        ["de/c4-{}.007.json.gz", "en/c4-{}.007.json.gz"],
        ["01_{}.jsonl", "02_{}.jsonl"],
        ["[v1]/{}_sft.jsonl"],
        ["wiki.{}.txt"],
    ],
)
def test_splits_by_their_usual_names(folder, layouts):
    splits = {s: [each.format(s) for each in layouts] for s in ("train", "validation", "test")}
    path = folder(*(name for names in splits.values() for name in names))
    assert choices(path) == splits
    assert read(path, include="*train*").texts == splits["train"]
    assert len(read(path, include=["*train*", "*valid*"]).texts) == 2 * len(layouts)
    assert len(read(path, include="*").texts) == 3 * len(layouts)
    for options in ({"include": "*.*"}, {"exclude": "*valid*"}):
        assert "several splits" in refusal(path, **options)
    assert "several splits" in refusal(path / "**")


def test_what_is_set_apart_beside_unnamed_data(folder):
    path = folder("web/0.jsonl", "test.jsonl", "sample/0.jsonl")
    assert choices(path) == {
        "the other files": ["web/0.jsonl"],
        "test": ["test.jsonl"],
        "sample": ["sample/0.jsonl"],
    }


@pytest.mark.parametrize(
    "names",
    [
        ["main.py", "train.py", "test/test_main.py"],
        ["blood-test.json", "train-station.json", "latest.json"],
        ["en/train-0.parquet", "de/train-0.parquet", "more.jsonl"],
        ["test-0.jsonl", "test-1.jsonl"],
        ["forums/dev.jsonl", "forums/cooking.jsonl"],
        ["a/0.jsonl", "b/0.parquet", "c.jsonl.gz"],
        ["a.txt", "a.md", "a (1).txt", "0.txt.gz"],
    ],
)
def test_one_dataset_is_read_whole(folder, names):
    assert read(folder(*names)).texts == sorted(names)


def card(path, configs, languages="[]"):
    entries = "".join(f"- config_name: {name}\n  {files}\n" for name, files in configs.items())
    (path / "README.md").write_text(f"---\nlanguage: {languages}\nconfigs:\n{entries}---\nAbout")


def test_configs_by_the_readme(folder):
    names = ["data/2023/0.parquet", "data/2024/0.parquet", "small/1B/0.jsonl", "small/9B/0.jsonl"]
    path = folder(*names)
    configs = {
        "default": "data_files: [{split: train, path: data/*/*}]",
        "2024": "data_files: data/2024/*",
        "1B": "data_dir: small/1B",
        "9B": "data_files: {held: [small/9B/*.jsonl]}",
    }
    card(path, configs)
    small = {"1B/train": names[2:3], "9B/held": names[3:]}
    whole = {"default/train": names[:2], "2024/train": names[1:2], **small}
    assert choices(path) == choices(path.parent) == choices(path / "**/0.*") == whole
    assert choices(path / "small") == small
    assert read(path, include="data").texts == names[:2]


def test_configs_that_differ_by_language_are_one(folder):
    languages = ("en", "no", "ceb", "hin_Deva")
    names = sorted(f"web.{language}/a.parquet" for language in languages)
    path = folder(*names)
    configs = {f"web.{language}": f"data_dir: web.{language}" for language in languages}
    card(path, configs, "[en, no, ceb]")
    assert read(path).texts == names
    card(folder("web.raw/a.parquet"), configs | {"raw": "data_dir: web.raw"}, "[en, no, ceb]")
    assert choices(path) == {"web.*/train": names, "raw/train": ["web.raw/a.parquet"]}


@pytest.mark.parametrize("front", ["title: [", "configs: 3", "- a"])
def test_another_readme_is_no_card(folder, front):
    (folder("a.jsonl") / "README.md").write_text(f"---\n{front}\n---\n")
    assert read(folder()).texts == ["a.jsonl"]


def test_nor_is_a_broken_link(folder):
    (folder("a.jsonl") / "README.md").symlink_to("nowhere")
    assert read(folder()).texts == ["a.jsonl"]


def test_a_saved_dataset_dict(folder):
    path = folder("fit/0.jsonl", "holdout/0.jsonl")
    (path / "dataset_dict.json").write_text('{"splits": ["fit", "holdout"]}')
    assert choices(path) == {"fit": ["fit/0.jsonl"], "holdout": ["holdout/0.jsonl"]}


def test_two_revisions_in_a_cache(folder):
    old, new = (f"set/snapshots/{digit * 40}/a.txt" for digit in "12")
    path = folder(old, other := f"other/snapshots/{'3' * 40}/a.txt")
    assert read(path).texts == [other, old]
    for inside in ("", "set/snapshots"):
        assert choices(folder(new) / inside) == {"1111111": [old], "2222222": [new]}


def test_splits_in_an_archive(write):
    path = write("a.zip", zipped({f"d/{name}.jsonl": jsonl([name]) for name in ("train", "dev")}))
    assert choices(path) == {"train": ["train"], "dev": ["dev"]}
    assert read(path, include="*").texts == ["train", "dev"]


@pytest.mark.parametrize(
    "names",
    [
        ["data.jsonl", "data.parquet"],
        ["data.jsonl", "data.jsonl.gz"],
        ["data.txt", "data.txt.gz"],
        ["jsonl/0.jsonl", "parquet/0.parquet"],
        ["data.jsonl", "data/part-0.parquet"],
        ["data (1).jsonl", "data.jsonl"],
        ["data.jsonl", "data.jsonl.1"],
    ],
)
def test_what_may_be_a_copy_is_refused(folder, names):
    message = refusal(path := folder(*names), include="*")
    assert all(name in message for name in names)
    patterns = [
        shlex.split(flag)[0] for flag in re.findall(r"--exclude ('.*?'|\S*[^\s.])", message)
    ]
    assert sorted(read(path, exclude=pattern).texts for pattern in patterns) == [[n] for n in names]
    assert read(path, include=names).texts == names


def test_leftovers_are_left_out_and_listed(folder):
    left = ["a.jsonl~", "#a.jsonl#", "a.jsonl.bak", "a.jsonl.part", "a.jsonl.crdownload"]
    path = folder("a.jsonl", "0.part", *left)
    for name in (copies := ["a (1).jsonl", "a - Copy.jsonl", "a.jsonl.1"]):
        (path / name).write_bytes((path / "a.jsonl").read_bytes())
    result = read(path)
    assert (result.texts, set(unread(result))) == (["0.part", "a.jsonl"], {*left, *copies})


@pytest.mark.parametrize("name", ["urls.txt", "notes.md", "old.zip"])
def test_a_text_or_an_archive_beside_records_is_refused(folder, name):
    (path := folder("a.jsonl") / name).write_bytes(
        zipped({"x.txt": "b"}) if "zip" in name else b"b"
    )
    assert f"such as {name}). Leave them out with --exclude '*{path.suffix}'" in refusal(folder())
    assert read(folder(), exclude=f"*{path.suffix}").texts == ["a.jsonl"]
    assert read(folder(), include=["*.jsonl", f"*{path.suffix}"]).texts == ["a.jsonl", "b"]
    assert read(folder(), path).texts == ["a.jsonl", "b"]


def test_records_in_a_txt_may_lie_beside_others(folder):
    (folder("a.jsonl") / "b.txt").write_bytes(jsonl("b"))
    assert read(folder()).texts == ["a.jsonl", "b"]


def test_parallel_texts_of_unlike_length_are_refused(write):
    files = [Location.of(write(name, text)) for name, text in [("en", "a\nb\n"), ("sw", "a\n")]]
    with pytest.raises(BpeSparkError, match=r"sw has 1 lines with text, and .*en has 2"):
        read_parallel(files, ReadOptions())
