"""`evaluate` on Spark, from Python and from the command line."""

import csv
import json
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers

import bpe_spark
from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.tokenizer.models.kinds import KINDS
from tests import support
from tests.support import SAMPLE, make_texts, sample_texts
from tests.tokenizer.support import small_model, write_folder

BERT = "google-bert/bert-base-uncased"
GROUPS = ["en", "en", "en", "ru", "ru", "\x1b[2J河", None]
TEXTS = [*["plain words"] * 300, *make_texts(300), "plain  words"]
RECORDS = [{"text": text, "lang": GROUPS[row % len(GROUPS)]} for row, text in enumerate(TEXTS)]


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def report_in(folder):
    return json.loads((folder / "report.json").read_text())


def documents_by_group(report):
    return {group["name"]: group["documents"] for group in report["groups"]}


@pytest.fixture(scope="module")
def small_tokenizer(tmp_path_factory):
    return write_folder(small_model(), tmp_path_factory.mktemp("small_tokenizer"))


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Padded, so that it is cut into several splits. It ends in an empty and a bad record."""
    records = [record | {"padding": " " * 25_000} for record in RECORDS]
    path = tmp_path_factory.mktemp("corpus") / "corpus.jsonl"
    return write_records(path, [*records, {"text": ""}, {"text": 5}])


@pytest.fixture(scope="module")
def evaluated(spark, corpus, small_tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluated")
    options = {"group_field": "lang", "baseline": "ru", "on_error": "skip", "model_width": 10}
    return folder, bpe_spark.evaluate(spark, corpus, [small_tokenizer, BERT], folder, **options)


def test_totals_equal_what_encode_writes(spark, evaluated, corpus, small_tokenizer, tmp_path):
    folder, manifest = evaluated
    for index, (tokenizer, eos) in enumerate([(small_tokenizer, None), (BERT, "[SEP]")]):
        shards = bpe_spark.encode(
            spark, corpus, tokenizer, tmp_path / str(index), eos=eos, no_bos=True, on_error="skip"
        )
        total = report_in(folder)["tokenizers"][index]["total"]
        assert total["documents"] == shards["documents"] == len(TEXTS)
        assert total["tokens"] == shards["tokens"] - shards["documents"]
        assert total["tokens"] == manifest["tokenizers"][index]["tokens"]
        assert total["unknown_tokens"] == shards["tokenizer"]["losses"].get("unknown_tokens", 0)
        assert manifest["input"] == shards["input"]
    assert (manifest["input"]["empty"], manifest["input"]["rejected"]) == (1, 1)
    assert json.loads((folder / "_rejects.jsonl").read_text())["line"] == len(TEXTS) + 2


def test_groups_usage_and_round_trips_agree_with_the_library(evaluated):
    report = report_in(evaluated[0])
    small, bert = report["tokenizers"]
    library = tokenizers.Tokenizer.from_pretrained(BERT)
    rows = [encoding.ids for encoding in library.encode_batch(TEXTS, add_special_tokens=False)]
    decoded = library.decode_batch(rows, skip_special_tokens=False)
    failed = [text != back for text, back in zip(TEXTS, decoded, strict=True)]

    def sum_by_group(values):
        sums = Counter()
        for record, value in zip(RECORDS, values, strict=True):
            sums[record["lang"]] += value
        return sums

    tokens, nbytes = sum_by_group(map(len, rows)), sum_by_group(len(t.encode()) for t in TEXTS)
    assert documents_by_group(report) == sum_by_group([1] * len(TEXTS))
    for group in bert["groups"]:
        name = group["name"]
        assert (group["tokens"], group["bytes"]) == (tokens[name], nbytes[name])
        assert group["round_trip_failures"] == sum_by_group(failed)[name]
        cost = tokens[name] / nbytes[name] / (tokens["ru"] / nbytes["ru"])
        assert group["cost"]["byte"] == pytest.approx(cost)

    uses = Counter(id_ for row in rows for id_ in row if id_ != library.token_to_id("[UNK]"))
    usage = bert["vocabulary"]
    assert usage["tokens"] - usage["never_seen"] == len(uses)
    assert usage["rare"] == sum(count < 10 for count in uses.values())
    assert usage["rank_frequency"][0]["uses"] == max(uses.values())
    for split in ("by_script", "by_length"):
        assert sum(row["uses"] for row in usage[split]) == uses.total()
    assert bert["sizes"] is None and bert["embedding_parameters"] == 305220

    assert small["total"]["round_trip_failures"] == 0 and not small["round_trip_examples"]
    assert {example["whitespace_only"] for example in bert["round_trip_examples"]} == {False, True}
    for example in bert["round_trip_examples"]:
        assert example["before"] + example["text"] in TEXTS[example["line"] - 1]
        assert example["decoded"] in decoded[example["line"] - 1]
    for sample in report["samples"]:
        assert "".join(piece["text"] for piece in sample["pieces"][0]) == sample["text"]
    for example in bert["numbers"]["examples"] + bert["word_forms"]["examples"]:
        expected = library.encode(example["text"], add_special_tokens=False).tokens
        assert [piece["text"] for piece in example["pieces"]] == expected


def test_the_command_gives_the_same_files_on_one_worker(
    evaluated, corpus, small_tokenizer, tmp_path
):
    config, output = tmp_path / "job.toml", tmp_path / "out"
    config.write_text(
        'on-error = "skip"\n[evaluate]\n'
        f'tokenizer = ["{small_tokenizer}", "{BERT}"]\nmodel-width = 10\n'
    )
    command = ["evaluate", "--input", corpus, "--output", output, "--config", config]
    command += ["--group-field", "lang", "--baseline", "ru", "--master", "local[1]"]
    first, again = support.bpe_spark(*command), support.bpe_spark(*command)
    assert first.returncode == 0, first.stderr
    assert support.contents(output) == support.contents(evaluated[0])
    assert f"{evaluated[1]['tokenizers'][1]['tokens']:,}" in first.stdout
    assert "already finished" in again.stderr and again.stdout == first.stdout
    assert "4 files are intact" in support.bpe_spark("verify", output).stdout
    assert "--overwrite" in support.bpe_spark(*command, "--model-width", "11").stderr


def test_a_list_of_tokenizers_in_a_config_is_refused_for_encode(tmp_path):
    (tmp_path / "job.toml").write_text('tokenizer = ["a", "b"]\n')
    done = support.bpe_spark("encode", "--config", tmp_path / "job.toml")
    assert done.returncode == 1 and "tokenizer cannot be" in done.stderr


def test_groups_in_every_record_format(spark, small_tokenizer, tmp_path):
    (folder := tmp_path / "in").mkdir()
    records = [{"text": "one", "lang": 7}, {"text": "", "lang": 8}, {"text": "two", "lang": None}]
    records += [{"text": "three", "lang": 7}, {"text": "four", "lang": 9}]
    write_records(folder / "a.jsonl", records)
    (folder / "b.json").write_text(json.dumps(records))
    table = pa.Table.from_pylist(records)
    pq.write_table(table, folder / "c.parquet")
    with pa.ipc.new_file(folder / "d.arrow", table.schema) as writer:
        writer.write_table(table)
    for name, delimiter in (("e.csv", ","), ("f.tsv", "\t")):
        with (folder / name).open("w", newline="") as file:
            writer = csv.DictWriter(file, ["lang", "text"], delimiter=delimiter)
            writer.writeheader()
            writer.writerows(records)
    (folder / "g.txt").write_text("It has no fields.")
    bpe_spark.evaluate(
        spark, [folder, folder / "g.txt"], small_tokenizer, tmp_path / "out", group_field="lang"
    )
    assert documents_by_group(report_in(tmp_path / "out")) == {"7": 12, "9": 6, None: 7}

    for name in ("c.parquet", "e.csv"):
        with pytest.raises(BpeSparkError, match=r"no field 'tongue'.*group_field"):
            bpe_spark.evaluate(
                spark, folder / name, small_tokenizer, tmp_path / name, group_field="tongue"
            )


def test_small_groups_of_a_dataframe_are_added_up(spark, tmp_path):
    rows = [("x" * size, (f"g{size}",)) for size in range(1, 201)]
    frame = spark.createDataFrame(rows, "text string, meta struct<name: string>")
    options = {"group_field": "meta.name", "baseline": "g1", "max_groups": 3}
    bpe_spark.evaluate(spark, frame, Tokenizer.from_model(small_model()), tmp_path, **options)
    report = report_in(tmp_path)
    assert documents_by_group(report) == {"g200": 1, "g199": 1, "g1": 1, None: 197}
    assert report["groups"][-1]["other_groups"] == 197 and report["corpus"]["groups"] == 200
    assert report["corpus"]["bytes"] == sum(range(201))


def test_every_kind_of_our_own_by_source(spark, tmp_path):
    unseen = ["ᚠᚢᚦ runes", *make_texts(20, seed=1)]
    inputs = [SAMPLE, support.write_jsonl(tmp_path / "unseen.jsonl", unseen)]
    for kind in KINDS:
        bpe_spark.train(spark, input=SAMPLE, output=tmp_path / kind, model=kind, vocab_size=900)
    bpe_spark.evaluate(spark, inputs, [tmp_path / kind for kind in KINDS], tmp_path / "out")
    report, texts = report_in(tmp_path / "out"), sample_texts() + unseen
    assert documents_by_group(report).keys() == set(map(str, inputs))

    for kind, reported in zip(KINDS, report["tokenizers"], strict=True):
        tokenizer = Tokenizer.load(tmp_path / kind)
        rows, total = tokenizer.encode_batch(texts), reported["total"]
        assert reported["name"] == reported["kind"] == kind
        assert total["tokens"] == sum(map(len, rows))
        assert total["unknown_tokens"] == sum(row.count(tokenizer.unknown_id) for row in rows)
        assert bool(total["unknown_tokens"]) == (kind in ("char-bpe", "wordpiece"))
        assert bool(total["partial_utf8_tokens"]) == (kind not in ("char-bpe", "wordpiece"))
        changed = [tokenizer.decode(row) != text for row, text in zip(rows, texts, strict=True)]
        assert total["round_trip_failures"] == sum(changed)
        assert (reported["sizes"] is not None) == kind.endswith("bpe")
        for point in reported["sizes"]["points"] if reported["sizes"] else []:
            shorter = truncated(tokenizer.model, tokenizer.vocab_size - point["vocab_size"])
            assert point["tokens"] == sum(map(len, shorter.encode_batch(texts)))


def truncated(model, fewer):
    kept = {name: getattr(model, name)[: -fewer or None] for name in ("tokens", "merges", "counts")}
    return Tokenizer.from_model(replace(model, **kept))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": "nowhere"}, r"No document is in the group 'nowhere'.*few\.jsonl"),
        ({"group_field": "lang", "baseline": "fr"}, "the groups are 'en'. "),
        ({"group_field": "tongue"}, "No document has a value for the field 'tongue'"),
        ({"group_field": ""}, "group_field cannot be"),
        ({"text_field": "blank"}, "No document is left"),
        ({"names": ["a", "b"]}, "names is given 2 times"),
        ({"max_groups": 0}, "max_groups cannot be 0"),
        ({"samples": ["\udc80"]}, "Give Unicode text"),
    ],
)
def test_refusals(spark, small_tokenizer, tmp_path, options, message):
    path = write_records(tmp_path / "few.jsonl", [{"text": "one", "lang": "en", "blank": ""}])
    with pytest.raises(BpeSparkError, match=message):
        bpe_spark.evaluate(spark, path, small_tokenizer, tmp_path / "out", **options)
    assert not (tmp_path / "out/_manifest.json").exists()
