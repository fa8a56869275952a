"""Best-fit rows, in every format that takes them, and what the reader says of a window."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpe_spark import BpeSparkError, ShardReader
from bpe_spark.shards import packing
from bpe_spark.shards.verify import verify_shards
from bpe_spark.storage import Location
from tests.shards.building import BOS, decode_documents, make_texts
from tests.support import bpe_spark

WIDTH = 16
TEXTS = [*make_texts(200), "ab " * 100, "~" * 30, "~" * 62, "~" * 32]
BEST_FIT = {"pack": WIDTH, "packing": "best-fit", "pad": BOS}


def rows_by_plain_best_fit(lengths, width):
    rooms = []
    for rest in sorted((n % width for n in lengths if n % width), reverse=True):
        room = min((room for room in rooms if room >= rest), default=None)
        if room is not None:
            rooms.remove(room)
        rooms.append((room or width) - rest)
    return len(rooms) + sum(n // width for n in lengths)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=40), st.integers(1, 12))
def test_each_token_has_one_place_and_no_cut_is_needless(lengths, width):
    placement = packing.place(np.array(lengths), width)
    assert placement.size == width * rows_by_plain_best_fit(lengths, width)
    places = []
    for length, start, rest_start in zip(lengths, *placement[:2], strict=True):
        rest = range(rest_start, rest_start + length % width)
        assert start % width == 0 and len({place // width for place in rest}) <= 1
        places += [*range(start, start + length - len(rest)), *rest]
    assert len(set(places)) == sum(lengths) and max(places) < placement.size


@pytest.mark.parametrize("shard_tokens", [WIDTH, 700, 10**6])
@pytest.mark.parametrize("form", ["parquet", "nanotron", "llmc", "olmo", "npy", "mds"])
def test_rows_hold_every_document(build, form, shard_tokens):
    texts = TEXTS[-30:] if shard_tokens == WIDTH else TEXTS
    folder = build(texts, format=form, shard_tokens=shard_tokens, **BEST_FIT)
    manifest = verify_shards(folder)
    assert [text.decode() for text in decode_documents(folder)] == texts
    for shard in manifest["shards"]:
        assert shard["tokens"] + shard["padding_tokens"] <= shard_tokens or shard["documents"] == 1
    documents = [item["input_ids"].tolist() for item in ShardReader(folder.url)]
    rows, stored = ShardReader(folder.url, sequence_length=WIDTH), [{} for _ in documents]
    assert len(rows) * WIDTH == manifest["tokens"] + manifest["padding_tokens"]
    for index, row in enumerate(rows):
        spans, ids = rows.spans(index), row["input_ids"].tolist()
        assert row["attention_mask"].tolist() == [at < spans[-1].stop for at in range(WIDTH)]
        assert set(ids[spans[-1].stop :]) <= {rows.layout.pad_id}
        for span in spans:
            stored[span.document][span.offset] = ids[span.start : span.stop]
    for fragments, ids in zip(stored, documents, strict=True):
        assert fragments == {at: ids[at : at + WIDTH] for at in range(0, len(ids), WIDTH)}


def test_parquet_and_numpy_see_the_same_rows(build):
    table, flat = (Path(build(TEXTS, format=f, **BEST_FIT).url) for f in ("parquet", "npy"))
    rows = pq.read_table(table / "shard-00000.parquet").to_pylist()
    stored = np.load(flat / "shard-00000.npy").reshape(-1, WIDTH).tolist()
    assert [row["input_ids"] for row in rows] == stored
    for row in rows:
        assert row["length"] == WIDTH - row["input_ids"].count(65_534)
        assert row["document_ends"] == [n for n, t in enumerate(row["input_ids"], 1) if t == 65_535]
        assert row["assistant_masks"] == [at < row["length"] for at in range(WIDTH)]
        assert np.cumsum(row["seq_lengths"]).tolist() == sorted({*row["document_ends"], WIDTH})


@pytest.mark.parametrize("multiple", [1, 4, WIDTH])
def test_bridges_sequences_are_padded_to_a_multiple(build, multiple):
    folder = build(TEXTS, format="megatron-bridge", pad_multiple=multiple, **BEST_FIT)
    verify_shards(folder)
    assert [text.decode() for text in decode_documents(folder)] == TEXTS
    stored, pieces = [], []
    for row in pq.read_table(folder.url).to_pylist():
        edges = list(pairwise([*row["seq_start_id"], len(row["input_ids"])]))
        fed = [stop - start - 1 for start, stop in edges]
        assert sum(fed) <= WIDTH and all(size and size % multiple == 0 for size in fed)
        for start, stop in edges:
            ids = [token for token in row["input_ids"][start:stop] if token != 65_534]
            assert row["loss_mask"][start:stop] == [n < len(ids) - 1 for n in range(stop - start)]
            stored.append(ids)
    for ids in (item["input_ids"].tolist() for item in ShardReader(folder.url)):
        pieces += [ids[at : at + WIDTH] for at in range(0, len(ids), WIDTH)]
    assert sorted(stored) == sorted(pieces) and min(map(len, pieces)) == 1


def test_that_padding_stays_within_the_shard_size(build):
    options = {"format": "megatron-bridge", "pack": 256, "pad_multiple": 256, "shard_tokens": 2048}
    shards = verify_shards(build(TEXTS[:40], **options))["shards"]
    assert max(shard["tokens"] + shard["padding_tokens"] for shard in shards) <= 2048


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("kind", [{}, {"format": "mds"}, {"format": "npy", **BEST_FIT}], ids=str)
def test_positions_and_spans_follow_the_documents(build, tmp_path, kind, remote):
    outputs = [Location.of(f"memory://{tmp_path}/{n}") if remote else None for n in range(2)]
    folders = [
        build(TEXTS[n::2], shard_tokens=900, output=outputs[n], **kind).url for n in range(2)
    ]
    documents = ShardReader(folders, boundaries=True)
    assert len(documents) == len(TEXTS) and documents.provenance(102).id == "a-1"
    assert documents[3]["position_ids"].tolist() == list(range(len(documents[3]["input_ids"])))
    windows = ShardReader(folders, sequence_length=WIDTH, boundaries=True)
    for index in [*range(0, len(windows), 7), -1]:
        item, positions, numbers = windows[index], [], []
        for number, span in enumerate(windows.spans(index), 1):
            size = span.stop - span.start
            expected_ids = documents[span.document]["input_ids"][span.offset : span.offset + size]
            assert item["input_ids"][span.start : span.stop].tolist() == expected_ids.tolist()
            assert span[-4:] == documents.provenance(span.document)
            positions, numbers = [*positions, *range(size)], numbers + [number] * size
        padding = [0] * (WIDTH - len(numbers))
        assert item["position_ids"].tolist() == positions + padding
        assert item["document_ids"].tolist() == numbers + padding
        labels = np.where(item["position_ids"] > 0, item["input_ids"], -100)
        assert item["labels"].tolist() == labels.tolist() and "attention_mask" not in item


def test_folders_that_do_not_go_together_are_refused(build):
    plain, rows = build(TEXTS).url, build(TEXTS, format="npy", **BEST_FIT).url
    for folders, length, problem in [
        ([plain, build(TEXTS, "uint32").url], None, "another tokenizer"),
        ([plain, build(TEXTS, bos=BOS).url], None, "other separators"),
        ([plain, rows], WIDTH, "Only one of"),
        (rows, 8, "rows of 16 tokens"),
    ]:
        with pytest.raises(BpeSparkError, match=problem):
            ShardReader(folders, sequence_length=length)


@pytest.mark.parametrize("kind", [{}, {"format": "npy", **BEST_FIT}], ids=str)
def test_decode_takes_a_range(build, tokenizers_by_width, kind):
    def printed(*flags):
        return list(map(json.loads, bpe_spark("decode", folder, *flags).stdout.split("\n")[:-1]))

    folder = build(TEXTS, shard_tokens=700, **kind).url
    assert printed("--documents", "20:150") == [{"text": text} for text in TEXTS[20:150]]
    source = str(Path(folder).with_name("in"))
    origin = {"document": 70, "source": source, "file": f"{source}/b.jsonl", "line": 3, "id": "b-3"}
    assert printed("--documents", "70", "--provenance") == [{"text": TEXTS[70], **origin}]
    windows = ShardReader(folder, sequence_length=WIDTH)
    lines = printed("--tokens", f"{99 * WIDTH}:{100 * WIDTH}", "--provenance")
    for line, span in zip(lines, windows.spans(99), strict=True):
        text = tokenizers_by_width["uint16"].decode(
            windows[99]["input_ids"][span.start : span.stop]
        )
        assert (line["text"], line["id"], line["start"]) == (text, span.id, 99 * WIDTH + span.start)
    assert "has 204 documents" in bpe_spark("decode", folder, "--documents", "204:").stderr
