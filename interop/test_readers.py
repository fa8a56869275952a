"""Our shards, read by the code that trains on them."""

from itertools import chain

import numpy as np
import pytest
import tokenizers
import torch
from datatrove.utils.dataset import DatatroveFolderDataset
from megatron.core.datasets.indexed_dataset import IndexedDataset
from olmo_core.data import NumpyFSLDataset
from olmo_core.data.utils import iter_document_indices

from bpe_spark.shards.reader import ShardReader

WINDOW = 16


def shard_files(case, form, suffix):
    files = sorted((case.folder / form).glob(f"*{suffix}"))
    assert len(files) > 1
    return files


def whole_windows(case, form, per_document):
    """The windows that lie inside one shard, of a value for each token of each document."""
    documents = iter(per_document)
    for count in case.shard_documents[form]:
        values = [value for _ in range(count) for value in next(documents)]
        yield from (values[end - WINDOW : end] for end in range(WINDOW, len(values) + 1, WINDOW))


def encoded_by_tokenizers(file, case):
    tokenizer = tokenizers.Tokenizer.from_file(str(file)).compile()
    return [[*tokenizer.encode(text).ids, case.eos] for text in case.texts]


def test_megatron_core(case):
    found = []
    for file in shard_files(case, "megatron", ".bin"):
        dataset = IndexedDataset(str(file.with_suffix("")))
        assert dataset.document_indices.tolist() == list(range(len(dataset) + 1))
        found += [dataset[index].tolist() for index in range(len(dataset))]
    assert found == case.documents


def test_datatrove(case):
    metadata = shard_files(case, "nanotron", ".ds.metadata")
    name, token_size = metadata[0].read_text().splitlines()[0].split("|")
    assert encoded_by_tokenizers(f"{name}/tokenizer.json", case) == case.documents
    counts = [int(file.read_text().splitlines()[1]) for file in metadata]
    assert sum(counts) == sum(map(len, case.documents))

    dataset = DatatroveFolderDataset(
        str(case.folder / "nanotron"), WINDOW - 1, token_size=int(token_size), return_positions=True
    )
    items = [dataset[index] for index in range(len(dataset))]
    windows = list(whole_windows(case, "nanotron", case.documents))
    assert [item["input_ids"].tolist() for item in items] == windows
    # datatrove takes positions from the index, and starts them again in each window.
    positions = whole_windows(case, "nanotron", [range(len(ids)) for ids in case.documents])
    expected = [[min(place, at) for at, place in enumerate(window)] for window in positions]
    assert [item["positions"].tolist() for item in items] == expected


def test_olmo_core(case):
    files = shard_files(case, "olmo", ".npy")
    dataset = NumpyFSLDataset(
        *files,
        sequence_length=WINDOW,
        pad_token_id=case.eos,
        eos_token_id=case.eos,
        vocab_size=case.eos + 1,
        dtype=getattr(np, case.dtype),
    )
    windows = [dataset[index]["input_ids"].tolist() for index in range(len(dataset))]
    assert windows == list(whole_windows(case, "olmo", case.documents))
    documents = [
        np.fromfile(file, case.dtype)[start:end].tolist()
        for file in files
        for start, end in iter_document_indices(file, use_array_if_local=False)
    ]
    assert documents == case.documents


@pytest.mark.parametrize(("form", "start"), [("megatron", "spawn"), ("parquet", "fork")])
def test_a_data_loader_over_shard_reader(case, form, start):
    reader = ShardReader(case.folder / form, sequence_length=WINDOW)
    assert reader[0]["input_ids"][0] == case.documents[0][0]  # workers get a reader already in use
    loader = torch.utils.data.DataLoader(reader, 8, num_workers=2, multiprocessing_context=start)
    batches = list(loader)
    ids, mask = (torch.cat([b[key] for b in batches]) for key in ("input_ids", "attention_mask"))
    assert ids.dtype == torch.int64
    assert ids[mask == 1].tolist() == list(chain.from_iterable(case.documents))


def test_tokenizers_1_reads_the_exported_tokenizer(case):
    assert tokenizers.__version__.startswith("1.")
    file = case.folder / "megatron" / "_tokenizer" / "tokenizer.json"
    assert encoded_by_tokenizers(file, case) == case.documents
