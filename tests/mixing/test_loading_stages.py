"""A loader keeps the stages in order, goes on where one was cut, and can show any step."""

import json

import pytest

from bpe_spark import BpeSparkError, ShardReader, ShardSampler
from tests.mixing.model import TOKENIZER, source
from tests.shards.building import mix
from tests.support import bpe_spark as command

LENGTH, BATCH = 16, 4


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("stages")
    folders = [source(root, "web", 300), source(root, "code", 300)]
    mix(folders, root / "stable", weights=[1, 0], tokens=3000, format="index", shard_tokens=700)
    mix(folders, root / "anneal", weights=[0, 1], tokens=2000, after=root / "stable")
    return root


def windows(*folders):
    return ShardReader(folders, sequence_length=LENGTH)


@pytest.mark.parametrize("reshuffle", [False, True])
def test_the_stages_are_never_blended(root, reshuffle):
    reader = windows(root / "stable", root / "anneal")
    sampler = ShardSampler(reader, global_batch_size=BATCH, reshuffle=reshuffle)
    epochs = [[item for batch in sampler for item in batch] for _ in range(2)]
    for items in epochs:
        is_code = ["code" in reader.provenance(item).id for item in items]
        assert is_code == sorted(is_code) and 0.3 < sum(is_code) / len(items) < 0.5
        assert len(set(items)) == len(items) >= len(reader) - BATCH
    assert (epochs[0] == sorted(epochs[0])) != reshuffle and epochs[1] != sorted(epochs[1])


def test_folders_that_are_no_stages_are_blended(root):
    batch = next(iter(ShardSampler(windows(root / "web", root / "code"), global_batch_size=BATCH)))
    assert batch != [0, 1, 2, 3]


@pytest.mark.parametrize("steps", [1, 17, None])
def test_a_run_goes_on_from_a_cut_with_nothing_repeated_or_skipped(root, tmp_path, steps):
    def tokens_of(reader, batches):
        return [id_ for batch in batches for n in batch for id_ in reader[n]["input_ids"].tolist()]

    reader = windows(root / "stable")
    sampler = ShardSampler(reader, global_batch_size=BATCH)
    seen = tokens_of(reader, (b for _, b in zip(range(steps or 999), sampler, strict=False)))
    state = json.loads(json.dumps(sampler.state_dict()))
    folders, stages = [root / "web", root / "code"], [tmp_path / "cut", tmp_path / "next"]
    mix(folders, stages[0], weights=[1, 0], tokens=len(seen), format="index")
    mix(folders, stages[1], weights=[3, 1], after=stages[0], format="index")
    reader = windows(*stages)
    sampler = ShardSampler(reader, global_batch_size=BATCH // 2)
    sampler.load_state_dict(state)
    seen += tokens_of(reader, sampler)
    documents = ShardReader(stages)
    stream = [id_ for item in documents for id_ in item["input_ids"].tolist()]
    assert seen[: len(stream)] == stream[: len(seen)] and len(seen) > len(stream) - BATCH * LENGTH
    ids = [documents.provenance(number).id for number in range(len(documents))]
    assert len(set(ids)) == len(ids) and sum("web" in id_ for id_ in ids) == 300


def test_a_state_is_refused_where_its_place_means_something_else(root):
    sampler = ShardSampler(windows(root / "stable"), global_batch_size=BATCH)
    shuffled = ShardSampler(windows(root / "stable"), global_batch_size=BATCH, reshuffle=True)
    for state, reader in [
        (sampler.state_dict(), ShardReader(root / "stable", sequence_length=8)),
        (sampler.state_dict(), windows(root / "web")),
        (shuffled.state_dict(), windows(root / "stable", root / "anneal")),
    ]:
        with pytest.raises(BpeSparkError, match="The state is of"):
            ShardSampler(reader, global_batch_size=BATCH).load_state_dict(state)


def test_a_state_is_refused_by_a_mix_with_other_weights(root, tmp_path):
    mix([root / "web", root / "code"], tmp_path, weights=[3, 1], tokens=3000, format="index")
    sampler = ShardSampler(windows(root / "stable"), global_batch_size=BATCH)
    sampler.set_step(20)
    with pytest.raises(BpeSparkError, match="another mix"):
        ShardSampler(windows(tmp_path), BATCH).load_state_dict(sampler.state_dict())


def test_a_stage_is_refused_after_one_that_was_replaced(root, tmp_path):
    mix(root / "web", tmp_path / "a", tokens=500)
    mix(root / "web", tmp_path / "b", tokens=500, after=tmp_path / "a")
    mix(root / "web", tmp_path / "a", tokens=900, overwrite=True)
    with pytest.raises(BpeSparkError, match="a, which has changed since"):
        windows(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize(("name", "step"), [("stable", 5), ("stable", 60), ("web", 5)])
@pytest.mark.parametrize("length", [LENGTH, None])
def test_decode_prints_a_step_as_the_loader_gives_it(root, name, step, length):
    reader = ShardReader(root / name, sequence_length=length)
    sampler = ShardSampler(reader, global_batch_size=BATCH, seed=3)
    sampler.set_step(step)
    flags = ["--step", step, "--global-batch-size", BATCH, "--seed", 3]
    printed = command("decode", root / name, *flags, *["--sequence-length", length] * bool(length))
    lines = list(map(json.loads, printed.stdout.splitlines()))
    for row, item in enumerate(next(iter(sampler))):
        of_row = [line for line in lines if line["row"] == row]
        assert [line["id"] for line in of_row] == [span.id for span in reader.spans(item)]
        ids = reader[item]["input_ids"][: None if length else -1]
        assert "".join(line["text"] for line in of_row) == TOKENIZER.decode(ids)
