"""Joins `ShardReader`'s items into a batch that a model of `transformers` takes as it is."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bpe_spark.arrays import I64
from bpe_spark.shards.loss_mask import NO_LABEL

_FILLS = {"input_ids": 0, "labels": NO_LABEL, "attention_mask": 0, "position_ids": 0}


def collate(items: Sequence[Mapping[str, I64]]) -> dict[str, Any]:
    """Pad a `ShardReader`'s items to one length, and stack them for `model(**batch)`.

    Give it to `Trainer` as `data_collator`, or to a `DataLoader` as `collate_fn`. It needs torch.
    Items that were read with `boundaries=True` get all that keeps their documents apart.
    """
    import torch

    shape = len(items), max(len(item["input_ids"]) for item in items)
    arrays = {name: np.full(shape, fill) for name, fill in _FILLS.items() if name in items[0]}
    for name, rows in arrays.items():
        for row, item in zip(rows, items, strict=True):
            row[: len(item[name])] = item[name]
    batch: dict[str, Any] = {name: torch.from_numpy(rows) for name, rows in arrays.items()}
    if "position_ids" in arrays:
        batch["use_cache"] = False  # with a cache, the model would not look for documents
        # FlashAttention finds them by their positions only in a batch of one row.
        offsets = np.flatnonzero(np.append(arrays["position_ids"], 0) == 0).astype(np.int32)
        batch["cu_seq_lens_q"] = batch["cu_seq_lens_k"] = torch.from_numpy(offsets)
        batch["max_length_q"] = batch["max_length_k"] = int(np.diff(offsets).max())
    return batch
