"""`import` takes what the trainers' own tools write."""

import json
import os
import subprocess

import numpy as np
import pytest
import torch
from datatrove.pipeline.tokens.tokenizer import TokenizedFile
from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder
from printing import ROOT

from bpe_spark import ShardReader

STORED, END = ROOT / "tests/stored/v1", 267
DOCUMENTS = [[*ids, END] for ids in json.loads((STORED / "ids.json").read_text())["byte-bpe"]] * 9


def by_megatron(folder, dtype):
    builder = IndexedDatasetBuilder(str(folder / "a.bin"), dtype=dtype)
    for ids in DOCUMENTS:
        builder.add_document(torch.tensor(ids), [1, len(ids) - 1])  # as two sentences
    builder.finalize(str(folder / "a.idx"))


def by_datatrove(folder, dtype):
    width = np.dtype(dtype).itemsize
    file = TokenizedFile(
        str(folder),
        "a.ds",
        tokenizer_name_or_path="ours",
        save_final_metadata=True,
        token_size=width,
    )
    for ids in DOCUMENTS:
        file.write(ids, None)
    file.close()


@pytest.mark.parametrize("dtype", [np.uint16, np.int32])
@pytest.mark.parametrize("write", [by_megatron, by_datatrove])
def test_their_documents_come_through(tmp_path, write, dtype):
    (theirs := tmp_path / "theirs").mkdir()
    write(theirs, dtype)
    command = [os.environ["BPE_SPARK_PYTHON"], "-m", "bpe_spark", "import", "--input", theirs]
    flags = ["--tokenizer", STORED / "tokenizers/byte-bpe", "--output", tmp_path / "out"]
    subprocess.run([*command, *flags], check=True)
    assert [item["input_ids"].tolist() for item in ShardReader(tmp_path / "out")] == DOCUMENTS
