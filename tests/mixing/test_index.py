"""An index reads as a copy does, through sources of any format."""

import json
import pickle
import re
import shutil
from dataclasses import replace

import pytest

from bpe_spark import BpeSparkError, ShardReader, Tokenizer
from bpe_spark.cli.next_steps import tell_how_to_read
from bpe_spark.shards.verify import verify_shards
from bpe_spark.storage import Location
from bpe_spark.tokenizer.models.byte_bpe import AddedToken
from tests.mixing.model import TOKENIZER, ids_in, records_of, source
from tests.shards.building import BOS, EVERY_FORMAT, encode, mix, traced, write_records
from tests.stored.test_stored import V1, V3
from tests.support import bpe_spark as command

ANSWERS = {"text_template": "{id}: {text}", "loss_on": "text"}
ROWS = {"pack": 48, "packing": "best-fit"}


def all_read(folder, **options):
    reader = pickle.loads(pickle.dumps(ShardReader(folder, boundaries=True, **options)))
    items = [{name: array.tolist() for name, array in item.items()} for item in reader]
    return items, [reader.spans(number) for number in range(0, len(reader), 7)]


def require_as_a_copy(folders, tmp_path, **options):
    for format in ("index", "parquet"):
        mix(folders, tmp_path / format, format=format, shard_tokens=2500, **options)
    verify_shards(Location.of(tmp_path / "index"))
    for length in (None, 48):
        read = all_read(tmp_path / "index", sequence_length=length)
        assert read[0] and read == all_read(tmp_path / "parquet", sequence_length=length)
    assert traced(tmp_path / "index", mask=True) == traced(tmp_path / "parquet", mask=True)


@pytest.mark.parametrize(
    "stored",
    [*EVERY_FORMAT, {"format": "npy", **ROWS}, {"format": "mds", "pack": 20, "dtype": "uint32"}],
    ids=str,
)
def test_an_index_reads_through_any_format(tmp_path, stored):
    folders = [source(tmp_path, "a", 80, bos=BOS, **stored), source(tmp_path, "b", 50, bos=BOS)]
    require_as_a_copy(folders, tmp_path, tokens=5000)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": False},
        {"loss_on": "all"},
        {"pack": 48, "packing": "concat"},
        {"pack": 48, "overlong": "truncate"},
        {"pack": 48, "overlong": "drop"},
    ],
    ids=str,
)
def test_an_index_keeps_masks_and_packing(tmp_path, options):
    chats = source(tmp_path, "chats", 80, validation_fraction=0.1, **ANSWERS)
    require_as_a_copy([chats, source(tmp_path, "web", 50)], tmp_path, tokens=5000, **options)


@pytest.mark.parametrize("options", [{}, ANSWERS])
def test_the_line_that_is_printed_converts_an_index(tmp_path, caplog, options):
    mix(source(tmp_path, "web", 20, **options), tmp_path / "index", format="index")
    caplog.set_level("INFO")
    tell_how_to_read(Location.of(tmp_path / "index"))
    (format,) = re.findall(r"bpe-spark mix .* --format (\S+)", caplog.text)
    mix(tmp_path / "index", tmp_path / "copy", format=format)
    assert traced(tmp_path / "copy", mask=True) == traced(tmp_path / "index", mask=True)


def test_an_index_is_a_source_and_converts_in_its_order(tmp_path):
    mix(source(tmp_path, "web", 80), tmp_path / "inner", tokens=2000, format="index", **ROWS)
    require_as_a_copy([tmp_path / "inner", source(tmp_path, "code", 30)], tmp_path)
    mix(tmp_path / "index", tmp_path / "converted", format="megatron")
    assert ids_in(tmp_path / "converted") == ids_in(tmp_path / "index")


@pytest.mark.parametrize("folder", [V1 / "shards/llmc", V3 / "shards/olmo"], ids=["v1", "v3"])
def test_an_old_folder_is_a_source_of_stages(tmp_path, folder):
    require_as_a_copy(folder, tmp_path, tokens=1)
    mix(folder, tmp_path / "rest", after=tmp_path / "index", format="index")
    texts = [d["text"] for stage in ("index", "rest") for d in traced(tmp_path / stage)]
    assert sorted(texts) == sorted(document["text"] for document in traced(folder))


def test_an_index_moves_with_its_source_and_outlasts_an_append(tmp_path):
    folder = source(tmp_path / "run", "web", 80)
    mix(folder, tmp_path / "run/index", tokens=900, format="index")
    expected = all_read(tmp_path / "run/index")
    alone = shutil.copytree(tmp_path / "run/index", tmp_path / "alone")
    write_records(tmp_path / "run/raw/web/b.jsonl", records_of("new", 9))
    encode(tmp_path / "run/raw/web", folder, TOKENIZER, shard_tokens=1500, append=True)
    assert all_read(alone) == expected
    moved = shutil.move(tmp_path / "run", tmp_path / "moved") / "index"
    assert all_read(moved) == expected
    facts = json.loads(command("inspect", "--json", moved).stdout)
    assert facts["tokens_in"] == [str(tmp_path / "moved/web")]
    with pytest.raises(BpeSparkError, match="web, which is gone"):
        ShardReader(alone)


def test_an_index_says_that_its_source_has_changed(tmp_path):
    folder = source(tmp_path, "web", 80)
    mix(folder, tmp_path / "index", seed=0, format="index")
    with pytest.raises(BpeSparkError, match="lies inside the input"):
        mix(tmp_path / "index", folder, format="npy", overwrite=True)
    shard = folder / "shard-00000.bin"
    shard.write_bytes(shard.read_bytes()[::-1])
    assert "shard-00000.bin is damaged" in command("verify", tmp_path / "index").stderr
    reader = ShardReader(tmp_path / "index")
    source(tmp_path, "web", 79, overwrite=True, shuffle=True)
    with pytest.raises(BpeSparkError, match="was replaced after it was opened"):
        list(reader)
    for tool in ("verify", "inspect", "decode"):
        assert "web, which has changed since" in command(tool, tmp_path / "index").stderr


def test_tokenizers_may_differ_by_added_tokens(tmp_path):
    def with_token(name):
        added = (*TOKENIZER.model.added_tokens, AddedToken(TOKENIZER.vocab_size, name))
        corpus = write_records(tmp_path / f"{name[1]}.jsonl", [{"text": f"a{name}"}])
        tokenizer = Tokenizer.from_model(replace(TOKENIZER.model, added_tokens=added))
        encode(corpus, tmp_path / name[1], tokenizer, allow_special=True)
        return tmp_path / name[1]

    think, user = with_token("<think>"), with_token("<user>")
    require_as_a_copy([source(tmp_path, "web", 5), think], tmp_path)
    assert "a<think>" in {document["text"] for document in traced(tmp_path / "index")}
    with pytest.raises(BpeSparkError, match=r"the ID 600 is '<\w+>' in one and '<\w+>' in the"):
        mix([think, user], tmp_path / "both")
