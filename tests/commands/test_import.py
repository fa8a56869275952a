"""`interop/` also imports what Megatron and datatrove themselves have written."""

import shutil
import struct

import numpy as np
import pytest

import bpe_spark
from bpe_spark import BpeSparkError, ShardReader
from bpe_spark.commands.arguments import ImportArguments
from bpe_spark.commands.import_tokens import import_command
from bpe_spark.shards.verify import verify_shards
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.storage import Location
from tests.mixing.model import TOKENIZER, source
from tests.shards.building import BOS, mix, traced
from tests.support import bpe_spark as command

END = TOKENIZER.token_id(TOKENIZER.eos)
TEXTS = [f"{number} the cat" + " ~~" * (number % 9) for number in range(60)]
IDS = TOKENIZER.encode_batch(TEXTS)
FLAT = np.array([id_ for ids in IDS for id_ in [*ids, END]], np.uint16)


def imported(path, output, tokenizer=TOKENIZER, **options):
    arguments = ImportArguments(input=path, output=output, tokenizer=tokenizer, **options)
    return import_command(InlineRunner(), arguments)


def items(folder):
    return [item["input_ids"].tolist() for item in ShardReader(folder)]


@pytest.mark.parametrize("range_tokens", [7, 2**24])
@pytest.mark.parametrize("format", ["megatron", "nanotron", "llmc", "olmo", "npy"])
@pytest.mark.parametrize("bos", [None, BOS])
def test_each_format_gives_its_documents(tmp_path, monkeypatch, format, bos, range_tokens):
    monkeypatch.setattr("bpe_spark.shards.importing._RANGE_TOKENS", range_tokens)
    dtype = "uint32" if bos and format != "olmo" else None
    theirs = source(tmp_path, "theirs", 120, format=format, bos=bos, dtype=dtype)
    manifest = imported(theirs, tmp_path / "out", bos=bos)
    assert items(tmp_path / "out") == items(source(tmp_path / "plain", "theirs", 120, bos=bos))
    assert (
        verify_shards(Location.of(tmp_path / "out"))
        == manifest
        == imported(theirs, tmp_path / "out", bos=bos)
    )


def test_imported_tokens_mix_and_trace(spark, tmp_path):
    FLAT.tofile(tmp_path / "train.tokens")
    bpe_spark.import_tokens(spark, tmp_path / "train.tokens", TOKENIZER, tmp_path / "old")
    mix([tmp_path / "old", source(tmp_path, "web", 9)], tmp_path / "mixed", format="index")
    old = {d["text"]: d["line"] for d in traced(tmp_path / "mixed") if d["id"] is None}
    assert sorted(old) == sorted(TEXTS)
    assert all(
        FLAT[old[text] - 1 :][: len(ids)].tolist() == ids
        for text, ids in zip(TEXTS, IDS, strict=True)
    )
    assert "bare: 1" in command("inspect", tmp_path / "old").stdout


def test_megatron_with_sentences_and_no_end_tokens(tmp_path):
    sentences = [part for ids in IDS for part in (ids[:2], ids[2:])]
    lengths = np.array(list(map(len, sentences)), "<i4")
    np.concatenate(sentences).astype("<i4").tofile(tmp_path / "a_text_sentence.bin")
    header = struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, 4, len(lengths), len(IDS) + 1)
    arrays = lengths, 4 * (lengths.cumsum() - lengths), np.arange(0, len(lengths) + 1, 2)
    (tmp_path / "a_text_sentence.idx").write_bytes(header + b"".join(a.tobytes() for a in arrays))
    manifest = imported(tmp_path / "a_text_sentence", tmp_path / "out")
    assert items(tmp_path / "out") == [[*ids, END] for ids in IDS]
    assert manifest["added_separators"] == len(IDS)


def test_a_document_that_was_cut_between_files_loses_no_token(tmp_path):
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in/0.npy", FLAT[:100].reshape(10, 10).astype(">i8"))
    np.append(FLAT[100:], [END, END]).astype("<u2").tofile(tmp_path / "in/1.bin")
    manifest = imported(tmp_path / "in/*", tmp_path / "out")
    assert "".join(document["text"] for document in traced(tmp_path / "out")) == "".join(TEXTS)
    assert (manifest["records"]["empty"], manifest["added_separators"]) == (2, 1)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.append(np.tile(FLAT, 50), 600).astype("<u2"), "has the ID 600"),
        (FLAT.astype("<u4"), "Every second ID"),
        (np.append(FLAT.view("u1"), np.uint8(0)), "no whole number of uint16"),
        (np.where(FLAT == END, END - 1, FLAT), "has the token <s>, and none with the ID"),
        (np.random.default_rng(0).integers(0, 590, 500).astype("<u2"), "does not look like"),
        (np.array([20240520, 1, 9, *[0] * 255], "<i4"), "should hold 9 tokens, and has 4"),
        (FLAT[:0], "no document"),
    ],
)
def test_tokens_that_would_be_wrong_are_refused(tmp_path, data, message):
    data.tofile(tmp_path / "a.bin")
    with pytest.raises(BpeSparkError, match=message):
        imported(tmp_path / "a.bin", tmp_path / "out")


@pytest.mark.parametrize(
    ("format", "suffix"),
    [("megatron", ".bin"), ("megatron", ".idx"), ("nanotron", ".ds"), ("nanotron", ".ds.index")],
)
def test_a_file_that_is_cut_short_is_refused(tmp_path, format, suffix):
    file = source(tmp_path, "theirs", 20, format=format) / f"shard-00000{suffix}"
    file.write_bytes(file.read_bytes()[:-8])
    with pytest.raises(BpeSparkError, match="is damaged"):
        imported(file.parent, tmp_path / "out")


def test_each_file_of_a_folder_is_judged(tmp_path):
    (folder := tmp_path / "test").mkdir()
    FLAT.tofile(folder / "train.bin")
    np.random.default_rng(0).integers(0, 590, 500).astype("<u2").tofile(folder / "val.bin")
    with pytest.raises(BpeSparkError, match=r"look held out, such as .*val\.bin"):
        imported(folder, tmp_path / "out")
    (folder / "val.bin").rename(folder / "value.bin")
    with pytest.raises(BpeSparkError, match=r"value\.bin does not look like"):
        imported(folder, tmp_path / "out")


def test_a_loss_mask_is_not_dropped_unasked(tmp_path):
    theirs = source(tmp_path, "theirs", 20, format="nanotron")
    shutil.copy(theirs / "shard-00000.ds", theirs / "shard-00000.ds.loss")
    with pytest.raises(BpeSparkError, match="is a loss mask"):
        imported(theirs, tmp_path / "out")
    assert imported(theirs / "*.ds", tmp_path / "out")["documents"] == 20
