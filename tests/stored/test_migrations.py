"""Every stored manifest reads as a typed record, and today's are written back byte for byte."""

import json
from pathlib import Path

import pytest

from bpe_spark import BpeSparkError
from bpe_spark.evaluation.folder import EvaluationManifest
from bpe_spark.shards.manifest import read_shard_manifest
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import seal
from bpe_spark.trainers.folder import TokenizerManifest
from bpe_spark.wordcount.table import WordTableManifest

STORED = Path(__file__).parent
FOLDERS = sorted(str(path.parent.relative_to(STORED)) for path in STORED.rglob("_manifest.json"))
READERS = {
    "shard folder": read_shard_manifest,
    "tokenizer": TokenizerManifest.read,
    "word table": WordTableManifest.read,
    "evaluation": EvaluationManifest.read,
}


def read(folder):
    stored = json.loads((folder / "_manifest.json").read_text())
    return stored, READERS[stored["format"]](Location.of(folder))


@pytest.mark.parametrize("name", FOLDERS)
def test_a_manifest_of_any_release_keeps_its_checksum_and_its_keys(name):
    stored, manifest = read(STORED / name)
    assert manifest.checksum == stored["xxh3_128"]
    assert stored.keys() <= manifest.to_json().keys()


@pytest.mark.parametrize("name", ["v4/trained", "v3/words", "v2/evaluation"])
def test_a_manifest_in_todays_form_is_written_as_it_was_read(name):
    stored, manifest = read(STORED / name)
    assert json.dumps(manifest.sealed()) == json.dumps(stored)


def test_an_old_manifest_gets_what_its_release_did_not_record():
    _, shards = read(STORED / "v2/shards/appended")
    assert (shards.layout.packing, shards.records.duplicate, shards.id_lists) == ("concat", 0, [])
    assert (shards.appends[0].include, shards.appends[0].deduplicate) == ([], None)
    _, tokenizer = read(STORED / "v3/shrunk")
    assert (tokenizer.input.unread_files, tokenizer.parent.tokens_at_smaller_sizes) == (0, {})


def test_a_manifest_with_a_missing_field_is_refused(tmp_path):
    stored, _ = read(STORED / "v4/shards")
    del stored["tokens"]
    (tmp_path / "_manifest.json").write_text(json.dumps(seal(stored)))
    with pytest.raises(BpeSparkError, match=r"_manifest.json has a missing or wrong field.*tokens"):
        read(tmp_path)
