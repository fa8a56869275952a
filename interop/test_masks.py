"""Loss masks, as the trainers' own readers give them."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from olmo_core.data import NumpyFSLDataset
from olmo_core.data.utils import get_labels
from streaming.base.dataset import StreamingDataset

from bpe_spark.shards.reader import ShardReader

ROW = 600


@pytest.fixture(scope="module")
def chats(made):
    """A folder of shards in each format, and each conversation as `transformers` encodes it."""
    expected = json.loads((made / "chats/expected.json").read_text())
    return SimpleNamespace(folder=made / "chats", **expected)


def learned(chats):
    """Each learned token, after the one that it is predicted from."""
    pairs = (zip(ids, ids[1:], mask[1:], strict=False) for ids, mask in chats.documents)
    return sorted((before, token) for own in pairs for before, token, bit in own if bit)


def test_mosaicml_streaming(chats):
    samples = StreamingDataset(local=str(chats.folder / "mds"), batch_size=1, shuffle=False)
    assert [
        [own["tokens"].tolist(), own["loss_mask"].tolist()] for own in samples
    ] == chats.documents
    samples = StreamingDataset(local=str(chats.folder / "mds-rows"), batch_size=1, shuffle=False)
    rows = ShardReader(chats.folder / "mds-rows", sequence_length=ROW)
    assert [(own["tokens"].tolist(), own["loss_mask"].tolist()) for own in samples] == [
        (row["input_ids"].tolist(), row["loss_mask"].tolist()) for row in rows
    ]


def test_olmo_core(chats):
    folder = chats.folder / "olmo-rows"
    dataset = NumpyFSLDataset(
        *sorted(folder.glob("*.npy")),
        label_mask_paths=sorted(folder.glob("*.mask")),
        sequence_length=ROW,
        pad_token_id=chats.eos,
        eos_token_id=chats.eos,
        vocab_size=1000,
        dtype=np.uint16,
    )
    batch = torch.utils.data.default_collate([dataset[index] for index in range(len(dataset))])
    labels = get_labels(batch)
    is_learned = labels != -100
    pairs = zip(batch["input_ids"][is_learned].tolist(), labels[is_learned].tolist(), strict=True)
    assert sorted(pairs) == learned(chats)


def test_megatron_bridge(chats, bridge):
    dataset = bridge.GPTSFTPackedParquetDataset(
        str(chats.folder / "megatron-bridge-rows"),
        SimpleNamespace(eos_id=chats.eos),
        max_seq_length=ROW,
        prompt_template="{input} {output}",  # these three as its own factory gives them
        label_key="output",
        truncation_field="input",
    )
    rows, pairs = [dataset[index] for index in range(len(dataset))], []
    for index, row in enumerate(rows):
        dataset.validate_row(index, row["input_ids"], row["loss_mask"], row["seq_boundaries"][:-1])
        batch = dataset.collate_fn([row])
        is_learned = batch["loss_mask"] == 1
        pairs += zip(
            batch["tokens"][is_learned].tolist(), batch["labels"][is_learned].tolist(), strict=True
        )
    assert sorted(pairs) == learned(chats)
    assert sum(len(row["seq_boundaries"]) - 1 for row in rows) == len(chats.documents)
