"""Blocklists, duplicates and held-out documents, checked against plain Python."""

import json
import os
import random
import shutil
from collections import Counter
from functools import partial
from itertools import combinations
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bpe_spark import BpeSparkError, ShardReader, Tokenizer
from bpe_spark.commands import write_shards
from bpe_spark.commands.arguments import CountArguments, RunArguments, TrainArguments
from bpe_spark.commands.count import count_command
from bpe_spark.commands.run import run_command
from bpe_spark.commands.train import train_command
from bpe_spark.readers import splits
from bpe_spark.shards.verify import verify_shards
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.storage import Location, commit
from bpe_spark.storage.manifest import seal
from tests.shards.building import EOS, encode, make_tokenizer, mix, traced, write_records
from tests.support import contents, make_texts

TOKENIZER = make_tokenizer(300)
MASKED = {"text_template": "{prompt}{answer}", "loss_on": "answer"}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, records):
    return write_records(Path(name), records)


def write_ids(name, ids):
    Path(name).write_text("".join(f"{id_}\n" for id_ in ids))
    return name


def documents(folder, name="id", **options):
    return [document[name] for document in traced(folder, **options)]


def random_record(chance, id_):
    """Few texts, each cut into a prompt and an answer at one of two places."""
    text, cut = chance.choice("abcdefgh") * 4, chance.choice([1, 2])
    return {"id": id_, "prompt": text[:cut], "answer": text[cut:]}


@pytest.mark.parametrize("seed", range(12))
def test_no_history_of_appends_and_lists_lets_a_listed_document_or_its_copy_in(seed):
    chance, deduplicates = random.Random(seed), seed % 3 > 0
    options = MASKED | {"deduplicate": deduplicates, "allow_unmatched_list": True, "append": True}
    seen, listed, written = [], set(), []

    def text(record):
        return record["prompt"] + record["answer"]

    for step in range(6):
        new = [
            random_record(chance, f"{step}-{n}")
            for n in range(chance.choice([0, 6] if step else [9]))
        ]
        ids = {f"{chance.randrange(7)}-{chance.randrange(6)}" for _ in range(chance.choice([0, 2]))}
        banned = {text(r) for r in seen + new if r["id"] in listed | ids and deduplicates}

        def is_listed(record, ids=listed | ids, banned=banned):
            return record["id"] in ids or text(record) in banned

        if new:
            write(f"in/{step}.jsonl", new)
        given = {"exclude_ids": write_ids(f"{step}.txt", ids) if ids else None}
        if any(map(is_listed, written)):
            with pytest.raises(BpeSparkError, match=r"An append removes nothing.*overwrite"):
                encode("in", "out", TOKENIZER, **options, **given)
            Path(f"in/{step}.jsonl").unlink(missing_ok=True)
            continue
        encode("in", "out", TOKENIZER, **options, **given)
        seen, listed = seen + new, listed | ids
        for record in (record for record in new if not is_listed(record)):
            keys = [(other["prompt"], other["answer"]) for other in written]
            if not (deduplicates and (record["prompt"], record["answer"]) in keys):
                written.append(record)
        assert documents("out") == [record["id"] for record in written]
    assert verify_shards(Location.of("out"))["records"]["read"] == len(seen)


@pytest.mark.parametrize("listed", ["12345678901", "12345678901.0", " 1.2345678901e+10 "])
@pytest.mark.parametrize("id_", [12345678901, 12345678901.0, "12345678901", "12345678901.00"])
def test_a_number_matches_its_listed_self_however_either_is_stored(id_, listed):
    records = [{"id": id_, "text": "listed"}, {"id": type(id_)(2), "text": "kept"}]
    pq.write_table(pa.Table.from_pylist(records), "a.parquet")
    for name in "a.parquet", write("a.jsonl", records).name:
        encode(name, f"{name}.out", TOKENIZER, exclude_ids=write_ids("ids.txt", [listed]))
        assert documents(f"{name}.out", "text") == ["kept"]


def test_ids_that_only_look_alike_are_kept_apart():
    ids = ["1501.0010", "1501.001", "12e3", "12000", "007", "7"]
    write("a.jsonl", [{"id": id_, "text": "t"} for id_ in ids])
    encode("a.jsonl", "out", TOKENIZER, exclude_ids=write_ids("ids.txt", ids[::2]))
    assert documents("out") == ids[1::2]


def test_a_list_that_matches_nothing_or_a_document_with_no_id_needs_the_users_word():
    write("a.jsonl", [{"id": 1, "text": "a"}, {"id": 2, "text": "b"}])
    write("b.jsonl", [{"id": " ", "text": "c"}, {"text": "d"}])
    for corpus, listed, flag, kept in [
        (["a.jsonl"], 3, "allow_unmatched_list", ["a", "b"]),
        (["a.jsonl", "b.jsonl"], 1, "allow_missing_ids", ["b", "c", "d"]),
    ]:
        options = {"exclude_ids": write_ids("ids.txt", [listed])}
        with pytest.raises(BpeSparkError, match=flag):
            encode(corpus, flag, TOKENIZER, **options)
        encode(corpus, flag, TOKENIZER, **options, **{flag: True})
        assert documents(flag, "text") == kept


def test_a_list_need_match_only_one_of_the_weighted_inputs_and_never_a_word_table():
    inputs = [
        write(f"{name}.jsonl", [{"id": name * n, "text": name * 4} for n in (1, 2)])
        for name in "ab"
    ]
    options = {"exclude_ids": write_ids("ids.txt", "b"), "vocab_size": 259}
    given = TrainArguments(input=inputs, weights=[1, 2], output="tokenizer", **options)
    assert train_command(InlineRunner(), given)["input"]["excluded"] == 1
    count_command(InlineRunner(), CountArguments(input=inputs, output="words"))
    with pytest.raises(BpeSparkError, match="was not counted with this exclude_ids"):
        train_command(InlineRunner(), TrainArguments(words="words", output="other", **options))


@pytest.mark.parametrize("keeps_time", [False, True])
@pytest.mark.parametrize("option", [{"exclude_ids": "ids.txt"}, {"deduplicate": True}])
def test_a_file_that_is_replaced_between_the_passes_stops_the_job(monkeypatch, option, keeps_time):
    records = [{"id": id_, "text": text} for id_, text in enumerate("aab")]
    status = write("a.jsonl", records).stat()
    write_ids("ids.txt", [1])
    estimate_tokens = write_shards.estimate_tokens

    def after_replacing(*given):
        write("a.jsonl", records[1:] + records[:1])
        os.utime("a.jsonl", ns=(0, status.st_mtime_ns + (not keeps_time)))
        return estimate_tokens(*given)

    monkeypatch.setattr(write_shards, "estimate_tokens", after_replacing)
    cause = (
        "gave other documents than when it was hashed" if keeps_time else "changed during the job"
    )
    with pytest.raises(BpeSparkError, match=f"a.jsonl.* {cause}"):
        encode("a.jsonl", "out", TOKENIZER, **option)
    assert not Path("out/_manifest.json").exists()


def test_a_remote_file_is_held_to_the_version_that_was_listed(tmp_path, monkeypatch):
    file, opened = Location.of(f"memory://{tmp_path}/in/a.jsonl"), splits.InputFile.open
    file.write_bytes(b'{"text": "a"}')
    assert encode(file.parent.url, "out", TOKENIZER)["documents"] == 1

    def after_replacing(listed):
        file.write_bytes(b'{"text": "b"}')
        return opened(listed)

    monkeypatch.setattr(splits.InputFile, "open", after_replacing)
    with pytest.raises(BpeSparkError, match="changed during the job"):
        encode(file.parent.url, "other", TOKENIZER)


@pytest.mark.parametrize("way", ["encode", "append", "append to plain", "mix"])
@pytest.mark.parametrize("masks", [True, False])
def test_duplicates_are_those_that_teach_the_same(way, masks):
    chance = random.Random(1)
    records = [random_record(chance, str(id_)) for id_ in range(40)]
    keys = [(r["prompt"], r["answer"]) if masks else r["prompt"] + r["answer"] for r in records]
    expected = [str(id_) for id_, key in enumerate(keys) if keys.index(key) == id_]
    write("in/a.jsonl", [records[int(id_)] for id_ in expected[:5]])
    write("in/b.jsonl", records)
    options = MASKED | {"dropout": 0.5} | ({} if masks else {"loss_on": "all"})
    if way == "mix":
        encode("in", "all", TOKENIZER, **options | MASKED)
        mix("all", "out", deduplicate=True, loss_on=None if masks else "all")
    else:
        if way != "encode":
            encode("in/a.jsonl", "out", TOKENIZER, **options, deduplicate=way == "append")
        encode("in", "out", TOKENIZER, **options, deduplicate=True, append=True)
    assert documents("out") == expected


@pytest.mark.parametrize("first_deduplicates", [True, False])
def test_an_append_finds_the_copies_of_a_truncated_document(first_deduplicates):
    options = MASKED | {"pack": 8, "packing": "best-fit", "overlong": "truncate", "append": True}
    long = {"prompt": "x", "answer": "y" * 30}
    write("in/a.jsonl", [long])
    encode("in", "out", TOKENIZER, **options, deduplicate=first_deduplicates)
    write("in/b.jsonl", [long, {"prompt": "p", "answer": "q"}])
    manifest = encode("in", "out", TOKENIZER, **options, deduplicate=True)
    assert (manifest["documents"], manifest["records"]["duplicate"]) == (2, 1)


def test_a_source_with_no_weight_takes_no_part():
    texts = [f"text {number}" for number in range(40)]
    for name, fraction in ("unwanted", 0.5), ("wanted", 0):
        corpus = write(f"{name}.jsonl", [{"text": text, "set": name} for text in texts])
        encode(corpus, name, TOKENIZER, source_field="set", validation_fraction=fraction)
    mix(["unwanted", "wanted"], "out", weights={"unwanted": 0, "wanted": 1}, deduplicate=True)
    assert sorted(documents("out", "text")) == sorted(texts)


@pytest.mark.parametrize("weights", [None, [1, 1]])
def test_run_trains_on_the_documents_that_it_keeps(weights):
    texts = make_texts(30)
    all_files = {"a": texts[:20] + ["spam " * 9] * 50, "b": ["spam " * 9, *texts[10:]]}
    kept = {"a": [*texts[:20], "spam " * 9], "b": texts[20:]}
    for output, files in ("all", all_files), ("kept", kept):
        inputs = [write(f"{output}-{n}.jsonl", [{"text": t} for t in files[n]]) for n in files]
        options = {"deduplicate": output == "all", "weights": weights, "vocab_size": 300}
        run_command(InlineRunner(), RunArguments(input=inputs, output=output, **options))
        assert not Path(output, "_bpe-spark-work").exists()
    assert Tokenizer.load("all/tokenizer").sha256 == Tokenizer.load("kept/tokenizer").sha256
    assert documents("all/shards", "text") == documents("kept/shards", "text")


RECIPES = {
    "none held out": {},
    "a third": {"validation_fraction": 0.3},
    "a third again": {"validation_fraction": 0.3, "shuffle": True},
    "half": {"validation_fraction": 0.5},
    "with a separator": {"validation_fraction": 0.3, "text_template": "{text}" + EOS},
    "another field": {"validation_fraction": 0.3, "text_field": "title"},
    "truncated": {"text_template": "{id}{text}", "loss_on": "text", "validation_fraction": 0.3}
    | {"pack": 4, "packing": "best-fit", "overlong": "truncate"},
    "not truncated": {"text_template": "{id}{text}", "loss_on": "text"},
    "with a title": {"validation_fraction": 0.3, "text_template": "{id}: {text}"},
}


def test_no_way_to_join_folders_trains_on_a_record_that_one_of_them_holds_out():
    records = [{"id": str(n), "text": f"text {n}", "title": f"title {n}"} for n in range(40)]
    for name, options in RECIPES.items():
        encode(write(f"copies/{name}/a.jsonl", records), name, TOKENIZER, **options)
    mix(["a third", "a third again"], "mixed")
    holding = ["mixed", *(name for name in RECIPES if "validation_fraction" in RECIPES[name])]
    held_out = {name: set(documents(name, split="validation")) for name in holding}
    read = []
    for pair in combinations([*RECIPES, "mixed"], 2):
        unwanted = set().union(*(held_out.get(name, ()) for name in pair))
        mix(pair, "out", overwrite=True)
        assert set(documents("out", split="train")) == set(map(str, range(40))) - unwanted
        try:
            reader = ShardReader(pair)
        except BpeSparkError as error:
            assert "bpe-spark mix" in str(error)
        else:
            assert not unwanted & {reader.provenance(row).id for row in range(len(reader))}
            read.append(pair)
    alike = combinations(["a third", "a third again", "mixed"], 2)
    assert read == [("none held out", "not truncated"), *alike]


def test_validation_takes_its_share_and_keeps_duplicates_together():
    texts = [f"text {number}" for number in range(5000)]
    corpus = write("a.jsonl", [{"text": text} for text in texts + texts[::-1]])
    encode(corpus, "out", TOKENIZER, validation_fraction=0.1)
    held_out = Counter(documents("out", "text", split="validation"))
    assert 450 < len(held_out) < 550 and set(held_out.values()) == {2}


def test_folders_of_other_records_lose_nothing_to_each_other():
    for name, field, count in ("a", "text", 60), ("b", "body", 61):
        Path("day.json").write_text(json.dumps([{field: f"{name} {n}"} for n in range(count)]))
        encode("day.json", name, TOKENIZER, text_field=field, validation_fraction=0.3)
    expected = documents("a", "text", split="train") + documents("b", "text", split="train")
    assert len(ShardReader(["a", "b"])) == len(expected)
    encode(write("c.jsonl", [{"id": 1}]), "c", TOKENIZER, text_template="{id}!")
    mix(["a", "b", "c"], "out")
    assert sorted(documents("out", "text", split="train")) == sorted([*expected, "1!"])


def test_a_listed_record_that_a_condition_hides_takes_its_copies_along():
    write("in/a.jsonl", [{"id": i, "text": t, "score": s} for i, t, s in ("xa1", "ya5", "zb5")])
    options = {"where": "score = '5'", "deduplicate": True, "append": True}
    encode("in", "out", TOKENIZER, exclude_ids=write_ids("ids.txt", "x"), **options)
    write("in/b.jsonl", [{"id": i, "text": t, "score": "5"} for i, t in ("va", "wc")])
    encode("in", "out", TOKENIZER, **options)
    assert documents("out") == ["z", "w"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_list_may_end_its_lines_in_any_way(line_end):
    write("a.jsonl", [{"id": id_, "text": id_} for id_ in "abc"])
    Path("ids.txt").write_bytes(f"a{line_end}c{line_end}".encode())
    encode("a.jsonl", "out", TOKENIZER, exclude_ids="ids.txt")
    assert documents("out") == ["b"]


def test_run_lets_no_source_without_weight_take_the_texts_of_another():
    corpus = write("a.jsonl", [{"text": "zebra", "language": name} for name in ("en", "de")])
    options = {"source_field": "language", "weights": ["en=0", "de=1"], "deduplicate": True}
    with pytest.raises(BpeSparkError, match="a source of weight 0"):
        run_command(
            InlineRunner(), RunArguments(input=corpus, output="out", vocab_size=259, **options)
        )


@pytest.mark.parametrize(
    "options", [{}, {"weights": [1, 2]}, {"temperature": 2, "source_field": "kind"}]
)
def test_a_tokenizers_folder_names_no_path_of_its_corpus(tmp_path, options):
    inputs = [tmp_path / "secret-a", tmp_path / "secret-b"]
    for folder in inputs:
        records = [{"id": t, "text": t} for t in ("low low", "lower")] + [{"secret-field": 1}]
        write(folder / "secret.jsonl", [*records, {"id": 1, "text": "newest", "kind": "wiki"}])
        (folder / "secret.pdf").write_bytes(b"%PDF-1.4\0")
        (folder / "secret.old").write_text("text")
    options |= {
        "exclude": "secret.old",
        "on_error": "skip",
        "where": "id is null or id::text <> 'secret'",
    }
    train_command(
        InlineRunner(),
        TrainArguments(input=inputs, output="secret-parent", vocab_size=259, **options),
    )
    options |= {
        "input": inputs,
        "extend": tmp_path / "secret-parent/bpe-spark.json",
        "add_tokens": 1,
    }
    for _ in range(2):
        manifest = train_command(InlineRunner(), TrainArguments(output="out", **options))
    assert (manifest["input"]["rejected"], manifest["input"]["unread_files"]) == (2, 4)
    files = contents(Path("out")) | contents(Path("secret-parent"))
    assert not [name for name in files if name.endswith(".gz")]
    assert not [name for name, data in files.items() if b"secret" in data or b"/tmp" in data]


@pytest.mark.parametrize(
    ("records", "options", "cause"),
    [
        ([{"text": ""}, {"text": None}], {}, "2 are empty"),
        ([{"body": "a"}], {"on_error": "skip"}, "1 are bad"),
        ([{"text": "a"}], {"id_field": "url"}, "No document has a value for id_field"),
        ([{"text": "a"}], {"validation_fraction": 1e-9}, "falls into the validation split"),
        ([{"text": "a"}], {"format": "olmo", "dtype": "uint32"}, "would misread"),
    ],
)
def test_a_run_with_nothing_of_what_was_asked_for_stops_and_is_in_no_ones_way(
    records, options, cause
):
    with pytest.raises(BpeSparkError, match=cause):
        encode(write("a.jsonl", records), "out", TOKENIZER, **options)
    assert encode(write("b.jsonl", [{"text": "b"}]), "out", TOKENIZER)["documents"] == 1
    if "on_error" in options or not options:
        shutil.rmtree("out")
        encode("b.jsonl", "out", TOKENIZER, **options)
        with pytest.raises(BpeSparkError, match=cause):
            encode("a.jsonl", "out", TOKENIZER, append=True, **options)


@pytest.mark.parametrize("others", [0, 500])
def test_the_user_says_what_special_tokens_in_most_of_an_input_mean(others):
    inputs = [
        write("chats.jsonl", [{"text": f"hi{EOS}"}] * 100),
        write("web.jsonl", [{"text": "a"}] * others or [{"text": "b"}]),
    ]
    eos_counts = {}
    for choice in True, False:
        with pytest.raises(BpeSparkError, match=r"Most documents of .* allow_special=False"):
            encode(inputs, str(choice), TOKENIZER, allow_special=None)
        encode(inputs, str(choice), TOKENIZER, allow_special=choice)
        eos_counts[choice] = Counter(ShardReader(str(choice))[0]["input_ids"].tolist())[299]
    assert eos_counts == {True: 2, False: 1}


def test_a_folder_whose_list_was_not_kept_asks_for_it_once():
    write("in/a.jsonl", [{"id": id_, "text": id_} for id_ in "ab"])
    manifest = encode("in", "out", TOKENIZER, exclude_ids=write_ids("ids.txt", "ac"))
    shutil.rmtree("out/_left-out")
    del manifest["id_lists"]
    manifest["files"] = [file for file in manifest["files"] if "_left-out" not in file["name"]]
    Path("out/_manifest.json").write_text(json.dumps(seal(manifest | {"version": 3})))
    with pytest.raises(BpeSparkError, match="Give that list to exclude_ids once more"):
        encode("in", "out", TOKENIZER, append=True)
    with pytest.raises(BpeSparkError, match="another list of IDs"):
        encode("in", "out", TOKENIZER, append=True, exclude_ids=write_ids("more.txt", "e"))
    encode("in", "out", TOKENIZER, append=True, exclude_ids="ids.txt")
    write("in/b.jsonl", [{"id": id_, "text": id_} for id_ in "cd"])
    encode("in", "out", TOKENIZER, append=True)
    assert documents("out") == ["b", "d"]


def test_a_folder_whose_duplicates_were_not_kept_takes_a_list_only_at_the_users_word():
    write("in/a.jsonl", [{"id": id_, "text": "same"} for id_ in "ab"])
    manifest = encode("in", "out", TOKENIZER, deduplicate=True)
    del manifest["identity"]["reader"]  # which release 0.3 did not record
    Path("out/_manifest.json").write_text(json.dumps(seal(manifest | {"version": 3})))
    options = {"append": True, "deduplicate": True, "exclude_ids": write_ids("ids.txt", "c")}
    with pytest.raises(BpeSparkError, match="did not keep the IDs of the duplicates"):
        encode("in", "out", TOKENIZER, **options)
    assert encode("in", "out", TOKENIZER, **options, allow_unmatched_list=True)["documents"] == 1


def test_a_list_in_another_encoding_is_to_be_saved_again():
    Path("ids.txt").write_bytes("café\n".encode("latin-1"))
    corpus = write("a.jsonl", [{"id": "café", "text": "a"}])
    with pytest.raises(BpeSparkError, match=r"ids\.txt.*Save the list as UTF-8"):
        encode(corpus, "out", TOKENIZER, exclude_ids="ids.txt")


def test_an_append_completes_the_overwrite_that_was_killed_before_it(monkeypatch):
    def killed_in(name, move_all, folder, *given):
        if folder.name == name:
            raise KeyboardInterrupt
        move_all(folder, *given)

    encode(write("old.jsonl", [{"id": "old", "text": "a"}]), "out", TOKENIZER)
    write("in/a.jsonl", [{"id": "new", "text": "b"}])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(commit, "_move_all", partial(killed_in, "out", commit._move_all))
        encode("in", "out", TOKENIZER, overwrite=True)
    assert not Path("out/_manifest.json").exists()
    write("in/b.jsonl", [{"id": "added", "text": "c"}])
    encode("in", "out", TOKENIZER, append=True)
    assert documents("out") == ["new", "added"]
