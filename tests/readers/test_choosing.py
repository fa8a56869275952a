"""Folders that hold more than one dataset: splits, configs, revisions, copies and notes."""

import gzip
import re
import shlex
import string

import pytest

from bpe_spark.errors import BpeSparkError
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.parallel import read_parallel
from bpe_spark.storage import Location
from tests.readers.reading import jsonl, parquet, read, refusal, unread
from tests.readers.test_packed import PACKERS, zipped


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
    """Return the texts that each choice in the refusal reads, with its flags as printed."""
    texts = {}
    for label, flags in re.findall(r"[:;] ([^:;(]+) \([^:;]+\): ([^;]*)", refusal(path, **options)):
        words = shlex.split(flags)
        chosen = options | {"include": []} | {words[0].removeprefix("--"): words[1::2]}
        assert set(words[::2]) == {words[0]}
        texts[label] = sorted(read(path, **chosen).texts)
    return texts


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
    splits = {s: [layout.format(s) for layout in layouts] for s in ("train", "validation", "test")}
    path = folder(*(name for names in splits.values() for name in names))
    assert choices(path) == choices(path / "**") == splits
    assert "--exclude" not in refusal(path)
    assert read(path, include="*train*").texts == splits["train"]
    assert len(read(path, include=["*train*", "*valid*"]).texts) == 2 * len(layouts)
    assert len(read(path, include="*").texts) == 3 * len(layouts)
    for options in ({"include": "*.*"}, {"exclude": "*valid*"}):
        assert "several splits" in refusal(path, **options)


def test_the_printed_flags_keep_to_what_include_chose(folder):
    path = folder("en/train.jsonl", "en/test.jsonl", "de/train.jsonl", "de/test.jsonl")
    assert choices(path, include="en") == {"train": ["en/train.jsonl"], "test": ["en/test.jsonl"]}


def test_a_group_with_no_short_include_gets_an_exclude(folder):
    names = sorted(f"{a}{b}{b}{b}.jsonl" for a in "ab" for b in string.ascii_lowercase)
    path = folder(*names, "test.jsonl")
    assert "--exclude '*test*'" in refusal(path)
    assert choices(path) == {"the other files": names, "test": ["test.jsonl"]}


@pytest.mark.parametrize(
    ("other", "held_out"),
    [("train-station.json", "blood-test.json"), ("web.parquet", "test-00000-of-00001.parquet")],
)
def test_names_that_may_be_splits_are_refused(folder, other, held_out):
    path = folder(other, held_out)
    assert sorted(choices(path).values()) == sorted([[other], [held_out]])
    assert read(path, include="*").texts == sorted([other, held_out])


def test_a_test_set_or_a_sample_beside_unnamed_data(folder):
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
        ["blood-test.json", "latest.json"],
        ["en/train-0.parquet", "de/train-0.parquet", "more.jsonl"],
        ["test-0.jsonl", "test-1.jsonl"],
        ["forums/dev.jsonl", "forums/cooking.jsonl"],
        ["a/0.jsonl", "b/0.parquet", "c.jsonl.gz"],
        ["a.txt", "a.md", "a (1).txt", "0.txt.gz"],
    ],
)
def test_one_dataset_is_read_whole(folder, names):
    assert read(folder(*names)).texts == sorted(names)


def card(path, configs):
    entries = "".join(f"- config_name: {name}\n  {files}\n" for name, files in configs.items())
    (path / "README.md").write_text(f"---\nconfigs:\n{entries}---\nAbout")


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


def test_a_config_for_each_language_needs_a_choice(folder):
    languages = ("ceb", "en", "hin_Deva", "no")
    names = [f"{language}/a.parquet" for language in languages]
    card(path := folder(*names), {language: f"data_dir: {language}" for language in languages})
    assert choices(path) == {f"{name.partition('/')[0]}/train": [name] for name in names}
    assert read(path, include="*").texts == names


@pytest.mark.parametrize("front", ["title: [", "configs: 3", "- a"])
def test_another_readme_is_no_card(folder, front):
    (folder("a.jsonl") / "README.md").write_text(f"---\n{front}\n---\n")
    assert read(folder()).texts == ["a.jsonl"]


def test_a_broken_link_is_no_card(folder):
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
    assert sorted(choices(path).values()) == [[name] for name in names]
    assert read(path, include=names).texts == names


def test_leftovers_are_left_out_and_listed(folder):
    left = ["a.jsonl~", "#a.jsonl#", "a.jsonl.bak", "a.jsonl.part", "a.jsonl.crdownload"]
    path = folder("a.jsonl", "0.part", *left)
    result = read(path)
    assert (result.texts, set(unread(result))) == (["0.part", "a.jsonl"], set(left))


@pytest.mark.parametrize("copy", ["a (1).jsonl", "a - Copy.jsonl", "a.jsonl.1", "a (1).txt"])
def test_an_exact_copy_is_refused(folder, copy):
    original = "a.txt" if copy.endswith(".txt") else "a.jsonl"
    path = folder(original)
    (path / copy).write_bytes((path / original).read_bytes())
    assert choices(path) == {"copies": [original], "the other files": [original]}


@pytest.mark.parametrize("name", ["urls.txt", "notes.md", "old.zip"])
def test_a_text_or_an_archive_beside_records_is_refused(folder, name):
    (path := folder("a.jsonl") / name).write_bytes(
        zipped({"x.txt": "b"}) if "zip" in name else b"b"
    )
    kind = "archives" if "zip" in name else "texts"
    assert f"{kind} ({name}): --include '*{path.suffix}'" in refusal(folder())
    assert choices(folder()) == {"records": ["a.jsonl"], kind: ["b"]}
    assert read(folder(), exclude=f"*{path.suffix}").texts == ["a.jsonl"]
    assert read(folder(), include=["*.jsonl", f"*{path.suffix}"]).texts == ["a.jsonl", "b"]
    assert read(folder(), path).texts == ["a.jsonl", "b"]


def test_a_txt_beside_records_is_refused_unless_it_is_empty(folder):
    (folder("a.jsonl") / "b.txt").write_bytes(b"")
    assert read(folder()).texts == ["a.jsonl"]
    (folder() / "b.txt").write_bytes(jsonl("b"))
    assert choices(folder()) == {"records": ["a.jsonl"], "texts": ["b"]}
    assert read(folder(), include=["*.jsonl", "*.txt"]).texts == ["a.jsonl", "b"]


@pytest.mark.parametrize("archive", ["a.tar", "a.tgz", "a.zip"])
@pytest.mark.parametrize("end", [".jsonl", ".txt", ""])
@pytest.mark.parametrize("extracted", [1, 12])
def test_an_archive_beside_its_extracted_files_is_refused(write, tmp_path, archive, end, extracted):
    texts = list(string.ascii_lowercase[:12])
    members = {f"d/{t}{end}": t.encode() if end == ".txt" else jsonl(t) for t in texts}
    write(archive, PACKERS[archive](members))
    for name in list(members)[:extracted]:
        write(name, members[name])
    chosen = choices(tmp_path)
    assert chosen.pop("archives") == texts
    assert list(chosen.values()) == [texts[:extracted]]
    assert "several kinds" in refusal(tmp_path, input_format="text")
    assert "extracted from it" in refusal(tmp_path, include=[archive, "d/"])


def test_an_archive_in_a_folder_survives_the_exclude_for_its_members(write, tmp_path):
    write("test.zip", zipped({f"{name}.jsonl": jsonl([name]) for name in ("train", "test")}))
    assert choices(tmp_path) == {"train": ["train"], "test": ["test"]}


def test_a_source_tree_with_records_offers_each(folder):
    sources = sorted(["guide.md", *(f"{number}.py" for number in range(30))])
    path = folder("package.json", *sources)
    assert choices(path) == {"source files": sources, "the other files": ["package.json"]}
    assert "--input-format text" in refusal(path, include=["*.py", "*.json"])


def test_parallel_texts_of_unlike_length_are_refused(write):
    files = [Location.of(write(name, text)) for name, text in [("en", "a\nb\n"), ("sw", "a\n")]]
    with pytest.raises(BpeSparkError, match=r"sw has 1 lines with text, and .*en has 2"):
        read_parallel(files, ReadOptions())
