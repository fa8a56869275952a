import json
from pathlib import Path

import pytest
import xxhash

from bpe_spark.errors import BpeSparkError
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.reader import ShardReader
from bpe_spark.shards.verify import verify_shards
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import MANIFEST_NAME, seal
from bpe_spark.storage.markers import Markers
from tests.shards.building import EVERY_FORMAT, decode_documents, make_texts

TEXTS = make_texts(30)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"format": "tar"}, "format cannot be 'tar'"),
        ({"dtype": "int8"}, "dtype cannot be 'int8'"),
        ({"eos": "x", "no_eos": True}, "contradict"),
        ({"shard_tokens": 0}, "shard_tokens"),
        ({"format": "llmc", "shard_tokens": 2**31}, "llmc shard"),
        ({"shuffle": True, "seed": -1}, "seed cannot be -1"),
        ({"seed": 1}, "Add shuffle"),
        ({"validation_fraction": 1.0}, "below 1"),
        ({"validation_fraction": float("nan")}, "below 1"),
        ({"pack": 8}, 'format="parquet"'),
        ({"format": "parquet", "pack": 0}, "pack cannot be 0"),
        ({"format": "parquet", "pack": 9, "shard_tokens": 8}, "fits in a shard"),
        ({"format": "parquet", "pack": 8, "no_eos": True}, "pad"),
        ({"pad": "x"}, "Add pack"),
        ({"format": "parquet", "pack": 8, "pad_multiple": 4}, 'format="megatron-bridge"'),
        ({"format": "megatron-bridge", "pack": 9, "pad_multiple": 4}, "not a multiple"),
        ({"tokenizer_name": "gpt2"}, 'format="nanotron"'),
        ({"format": "nanotron", "tokenizer_name": "a|b"}, "one line"),
    ],
)
def test_options_that_cannot_work(settings, message):
    with pytest.raises(BpeSparkError, match=message):
        EncodeOptions(**settings)


def flip(path, place):
    data = bytearray(path.read_bytes())
    data[place] ^= 1
    path.write_bytes(data)


def edit_manifest(folder, edit):
    path = Path(folder.url, MANIFEST_NAME)
    manifest = json.loads(path.read_text())
    edit(manifest)
    path.write_text(json.dumps(seal(manifest)))


@pytest.mark.parametrize("kind", EVERY_FORMAT, ids=str)
def test_any_changed_or_missing_file_is_named(build, kind):
    folder = build(TEXTS, **kind)
    for record in verify_shards(folder)["files"]:
        path = Path(folder.url, record["name"])
        intact = path.read_bytes()
        for damage in (lambda p: flip(p, -1), lambda p: p.write_bytes(b""), Path.unlink):
            damage(path)
            for use in (verify_shards, lambda place: next(decode_documents(place))):
                with pytest.raises(BpeSparkError, match=f"{record['name']} is (damaged|missing)"):
                    use(folder)
        path.write_bytes(intact)


@pytest.mark.parametrize(
    ("form", "suffix"),
    [
        ("megatron", ".idx"),
        ("nanotron", ".ds.index"),
        ("olmo", ".csv.gz"),
        ("llmc", ".bin"),
        ("npy", ".npy"),
        ("parquet", ".parquet"),
    ],
)
def test_a_file_of_other_documents_is_found_even_with_its_own_checksum(build, form, suffix):
    folder, name = build(TEXTS, format=form), f"shard-00000{suffix}"
    other = (build([*TEXTS[1:], "x"], format=form) / name).read_bytes()
    (folder / name).write_bytes(other)

    def edit(manifest):
        [record] = [record for record in manifest["files"] if record["name"] == name]
        record.update(bytes=len(other), xxh3_128=xxhash.xxh3_128_hexdigest(other))

    edit_manifest(folder, edit)
    with pytest.raises(BpeSparkError, match="does not hold the 30 documents"):
        verify_shards(folder)


def test_a_stray_shard_is_named(build):
    folder = build(TEXTS)
    (folder / "shard-00007.bin").write_bytes(b"\0\0")
    with pytest.raises(BpeSparkError, match=r"holds shard-00007\.bin"):
        verify_shards(folder)


def test_a_newer_folder_is_refused(build):
    folder = build(TEXTS)
    edit_manifest(folder, lambda manifest: manifest.update(version=99))
    with pytest.raises(BpeSparkError, match="Upgrade"):
        ShardReader(folder.url)


def test_a_marker_holds_only_while_it_is_whole(tmp_path):
    markers = Markers(Location.of(tmp_path))
    for name in "cd":
        markers.write(name, {1: name})
    flip(next(tmp_path.rglob("c.json")), 20)
    assert markers.finished("abcde", dict[int, str], lambda _: [True]) == {"d": {1: "d"}}
    assert markers.tasks() == ["d"]
    assert markers.once("d", dict[int, str], dict) == {1: "d"}
    assert markers.once("d", dict[int, str], dict, is_intact=lambda _: False) == {}
