"""Our shards, read by the code that trains on them."""

import copy
import shutil
from itertools import chain, islice

import numpy as np
import pytest
import tokenizers
import torch
from datatrove.utils.dataset import DatatroveFolderDataset
from megatron.core.datasets.indexed_dataset import IndexedDataset
from olmo_core.data import NumpyFSLDataset
from olmo_core.data.utils import iter_document_indices
from streaming.base.dataset import StreamingDataset
from torchdata.stateful_dataloader import StatefulDataLoader

from bpe_spark import BpeSparkError, ShardSampler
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


def rows_of(case, form):
    reader = ShardReader(case.folder / f"{form}-rows", sequence_length=WINDOW, boundaries=True)
    assert reader.tokens == sum(map(len, case.documents))
    return list(reader)


def test_mosaicml_streaming(case):
    dataset = StreamingDataset(local=str(case.folder / "mds"), batch_size=1, shuffle=False)
    assert [dataset[index]["tokens"].tolist() for index in range(len(dataset))] == case.documents
    dataset = StreamingDataset(local=str(case.folder / "mds-rows"), batch_size=1, shuffle=False)
    expected = [row["input_ids"].tolist() for row in rows_of(case, "mds")]
    assert [sample["tokens"].tolist() for sample in dataset] == expected


def test_mosaicml_streaming_validates_hashes_and_its_cache_mixes_no_runs(case, tmp_path):
    remote = shutil.copytree(case.folder / "mds", tmp_path / "remote")
    options = {"batch_size": 1, "validate_hash": "xxh3_128", "download_retry": 1}
    whole, started = (
        StreamingDataset(remote=str(remote), local=str(tmp_path / cache), **options)
        for cache in ("whole", "started")
    )
    assert [whole[index]["tokens"].tolist() for index in range(len(whole))] == case.documents
    assert started[0]["tokens"].tolist() == case.documents[0]
    shutil.rmtree(remote)
    shutil.copytree(case.folder / "mds-shuffled", remote)
    with pytest.raises(FileNotFoundError):
        started[len(started) - 1]


def test_best_fit_rows_are_the_loaders_own(case):
    size, rows = np.dtype(case.dtype).itemsize, rows_of(case, "nanotron")
    folder = str(case.folder / "nanotron-rows")
    dataset = DatatroveFolderDataset(folder, WINDOW - 1, token_size=size, return_positions=True)
    assert len(dataset) == len(rows)
    for index, row in enumerate(rows):
        assert dataset[index]["input_ids"].tolist() == row["input_ids"].tolist()
        positions = dataset[index]["positions"].numpy() * (row["document_ids"] > 0)
        assert positions.tolist() == row["position_ids"].tolist()
    dataset = NumpyFSLDataset(
        *shard_files(case, "olmo-rows", ".npy"),
        sequence_length=WINDOW,
        pad_token_id=case.eos,
        eos_token_id=case.eos,
        vocab_size=case.eos + 1,
        dtype=getattr(np, case.dtype),
    )
    found = [dataset[index]["input_ids"].tolist() for index in range(len(dataset))]
    assert found == [row["input_ids"].tolist() for row in rows]


@pytest.mark.parametrize("before_the_end", [5, 1, 0])
def test_a_stateful_loader_resumes_on_another_world_size(made, before_the_end):
    reader = ShardReader(made / "uint16/megatron", sequence_length=WINDOW)

    def global_batches(world_size, count, state=None, workers=2):
        loaders = [
            StatefulDataLoader(
                reader,
                batch_sampler=ShardSampler(reader, 48, rank, world_size, 3),
                num_workers=workers,
            )
            for rank in range(world_size)
        ]
        for loader in loaders if state else ():
            loader.load_state_dict(copy.deepcopy(state))
        steps = zip(*(chain.from_iterable([loader] * 3) for loader in loaders), strict=True)
        batches = [
            torch.cat([b["input_ids"] for b in step]).tolist() for step in islice(steps, count)
        ]
        return batches, loaders[0].state_dict()

    stop = len(reader) // 48 - before_the_end
    first, state = global_batches(2, stop)
    assert first + global_batches(3, 8, state)[0] == global_batches(1, stop + 8, workers=0)[0]


@pytest.mark.parametrize(("form", "start"), [("megatron", "spawn"), ("parquet", "fork")])
def test_a_data_loader_over_shard_reader(case, form, start):
    reader = ShardReader(case.folder / form, sequence_length=WINDOW)
    assert reader[0]["input_ids"][0] == case.documents[0][0]  # workers get a reader already in use
    loader = torch.utils.data.DataLoader(reader, 8, num_workers=2, multiprocessing_context=start)
    batches = list(loader)
    ids, mask = (torch.cat([b[key] for b in batches]) for key in ("input_ids", "attention_mask"))
    assert ids.dtype == torch.int64
    assert ids[mask == 1].tolist() == list(chain.from_iterable(case.documents))


@pytest.mark.parametrize("start", ["spawn", "fork"])
def test_a_loaders_workers_say_that_the_folder_was_replaced(made, tmp_path, start):
    folder = shutil.copytree(made / "uint16/megatron", tmp_path / "shards")
    reader = ShardReader(folder, sequence_length=WINDOW)
    shutil.copytree(made / "uint32/megatron", folder, dirs_exist_ok=True)
    with pytest.raises(BpeSparkError, match="was replaced after it was opened"):
        list(torch.utils.data.DataLoader(reader, 8, num_workers=1, multiprocessing_context=start))


def test_tokenizers_1_reads_the_exported_tokenizer(case):
    assert tokenizers.__version__.startswith("1.")
    file = case.folder / "megatron" / "_tokenizer" / "tokenizer.json"
    assert encoded_by_tokenizers(file, case) == case.documents
