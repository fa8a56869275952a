"""The line that a command prints for a trainer, given to that trainer's own code."""

import json
import shutil
import subprocess
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from datatrove.utils.dataset import DatatroveFolderDataset
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.utils import get_blend_from_list
from olmo_core.data import NumpyFSLDatasetConfig, NumpyPaddedFSLDatasetConfig, TokenizerConfig
from printing import printed, write_chats
from streaming.base.dataset import StreamingDataset

from bpe_spark import ShardReader

CHAT, HELD_OUT = {"chat_field": "messages"}, {"validation_fraction": 0.2}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    root = tmp_path_factory.mktemp("lines")
    corpus = write_chats(root / "in.jsonl", range(200))
    encodings = {
        "megatron": {"shard_tokens": 2000} | HELD_OUT,
        "megatron-many": {"shard_tokens": 400} | HELD_OUT,
        "chats": CHAT | HELD_OUT,
        "olmo": {"format": "olmo"} | CHAT,
        "olmo-rows": {"format": "olmo", "pack": 256} | CHAT,
        "mds": {"format": "mds"} | HELD_OUT,
        "bridge": {"format": "megatron-bridge", "pack": 256, "pad_multiple": 8} | CHAT | HELD_OUT,
    }
    jobs = {name: {"input": corpus} | options for name, options in encodings.items()}
    sources = [root / "megatron", root / "chats"]
    jobs["nanotron"] = {"shards": sources, "format": "nanotron", "loss_on": "all"}
    for name, count in ("before", 200), ("after", 150):
        part = write_chats(root / f"{name}.jsonl", range(count))
        jobs[name] = {"input": part, "format": "mds", "output": "memory://mds", "overwrite": True}
        jobs[f"{name}-copy"] = jobs[name] | {"output": root / f"{name}-copy"}
    lines = printed(*({"output": root / name} | job for name, job in jobs.items()))
    return {name: (root / name, own[0]) for name, own in zip(jobs, lines, strict=True)}


def documents(folder, split="train"):
    return [item["input_ids"].tolist() for item in ShardReader(folder, split=split)]


@pytest.mark.parametrize("name", ["megatron", "megatron-many"])
def test_megatron_goes_past_one_epoch_and_validates_on_our_split(outputs, name):
    folder, line = outputs[name]
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\n' {line}"], text=True).split()
    middle = words.index("--valid-data-path")
    assert words[0] == "--train-data-path" and len(words[1:middle]) > 2
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=8,
        blend_per_split=[*map(get_blend_from_list, (words[1:middle], words[middle + 1 :])), None],
        tokenizer=SimpleNamespace(eod=0, vocab_size=49152, unique_identifiers={}),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
    )
    sizes = [5 * ShardReader(folder, split=split).tokens // 8 for split in ("train", "validation")]
    built = BlendedMegatronDatasetBuilder(GPTDataset, [*sizes, 0], lambda: True, config).build()
    for dataset, size, split in zip(built, sizes, ("train", "validation"), strict=False):
        found = Counter(token for n in range(size) for token in dataset[n]["tokens"].tolist())
        expected = Counter(token for ids in documents(folder, split) for token in ids * 5)
        assert (found - expected).total() < 0.03 * expected.total()


def olmo_dataset(kind, line, work_dir, **more):
    settings = eval(f"dict({line})", {"TokenizerConfig": TokenizerConfig})
    dataset = kind(**settings, work_dir=str(work_dir), **more).build()
    dataset.prepare()
    return [dataset[index] for index in range(len(dataset))]


def test_olmo_core_finds_each_conversation(outputs, tmp_path):
    folder, line = outputs["olmo"]
    samples = olmo_dataset(NumpyPaddedFSLDatasetConfig, line, tmp_path, sequence_length=256)
    for sample, item in zip(samples, ShardReader(folder), strict=True):
        size = len(item["input_ids"])
        assert sample["input_ids"][:size].tolist() == item["input_ids"].tolist()
        assert sample["label_mask"].tolist() == [*item["loss_mask"], *[0] * (256 - size)]


def test_olmo_core_reads_our_rows(outputs, tmp_path):
    folder, line = outputs["olmo-rows"]
    samples = olmo_dataset(NumpyFSLDatasetConfig, line, tmp_path)
    for sample, row in zip(samples, ShardReader(folder, sequence_length=256), strict=True):
        assert sample["label_mask"].tolist() == row["loss_mask"].tolist()


def test_nanotrons_end_token_finds_the_documents_of_a_mix_with_chats(outputs):
    folder = json.loads(outputs["nanotron"][1].removeprefix("dataset_folder: "))
    tokenizer = Path(next(Path(folder).glob("*.metadata")).read_text().partition("|")[0])
    end = json.loads((tokenizer / "tokenizer_config.json").read_text())["eos_token"]
    end_id = json.loads((tokenizer / "tokenizer.json").read_text())["model"]["vocab"][end]
    by_token, by_index = (
        DatatroveFolderDataset(folder, 99, return_positions=True, positions_from_eos_token_id=id_)
        for id_ in (end_id, None)
    )
    assert len(by_index) > 10
    for index in range(len(by_index)):
        assert by_token[index]["positions"].tolist() == by_index[index]["positions"].tolist()


def test_streaming_iterates_over_a_local_folder(outputs):
    folder, line = outputs["mds"]
    samples = eval(line, {"StreamingDataset": StreamingDataset, "batch_size": 2})
    assert [sample["tokens"].tolist() for sample in samples] == documents(folder)


def test_streamings_cache_follows_an_overwrite(outputs, tmp_path):
    """A local folder stands in for the object store."""
    for name in "before", "after":
        shutil.rmtree(remote := tmp_path / "remote", ignore_errors=True)
        shutil.copytree(outputs[f"{name}-copy"][0], remote)
        settings = eval(outputs[name][1], {"StreamingDataset": dict, "batch_size": 2})
        places = {"remote": str(remote), "local": f"{tmp_path}{settings['local']}"}
        samples = StreamingDataset(**settings | places)
        assert [sample["tokens"].tolist() for sample in samples] == documents(remote)


@pytest.mark.parametrize("split", ["train", "validation"])
def test_megatron_bridge_gets_sequences_that_its_ranks_can_split(outputs, bridge, split):
    from megatron.bridge.data.packing.config import PackedSequenceSpecs

    folder, line = outputs["bridge"]
    specs = eval(line, {"PackedSequenceSpecs": PackedSequenceSpecs})
    dataset = bridge.GPTSFTPackedParquetDataset(
        specs.packed_train_data_path if split == "train" else specs.packed_val_data_path,
        SimpleNamespace(eos_id=0),
        max_seq_length=specs.packed_sequence_size,
        pad_seq_to_mult=specs.pad_seq_to_mult,
        prompt_template="{input} {output}",
        label_key="output",
        truncation_field="input",
    )
    found = []
    for batch in (dataset.collate_fn([dataset[index]]) for index in range(len(dataset))):
        edges = batch["cu_seqlens_q_padded"][0].tolist()
        assert all(edge % 8 == 0 for edge in edges) and edges[-1] <= 256
        labels = batch["labels"].masked_fill(batch["loss_mask"] == 0, -100)[0].tolist()
        sizes = batch["cu_seqlens_q"][0].diff().tolist()
        found += [labels[at : at + n] for at, n in zip(edges[:-1], sizes, strict=True) if n]
    expected = [item["labels"][1:].tolist() for item in ShardReader(folder, split=split)]
    assert sorted(found) == sorted(expected)
