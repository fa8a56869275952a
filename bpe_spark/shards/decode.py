"""From shards back to the documents' text."""

from collections.abc import Iterator

import numpy as np

from bpe_spark.arrays import I64, Array, offsets_of
from bpe_spark.shards.batches import BATCH_WEIGHT, runs
from bpe_spark.shards.folder import TOKENIZER_MODEL, ShardFolder
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.provenance import read_ends
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import verify_files
from bpe_spark.tokenizer.tokenizer import Tokenizer


def decode_documents(folder: Location) -> Iterator[bytes]:
    """Every document in shard order, `train` first. A damaged folder yields nothing."""
    opened = ShardFolder.open(folder)
    verify_files(folder, opened.manifest["files"])
    tokenizer = Tokenizer.deserialize((folder / TOKENIZER_MODEL).read_bytes())
    for shard in opened.shards():
        read = FORMATS[shard.layout.format]().reader(shard)
        offsets = np.append(0, read_ends(shard))
        for start, stop in runs(offsets, BATCH_WEIGHT):
            tokens = read(int(offsets[start]), int(offsets[stop]))
            bare = _unframe(tokens, offsets[start : stop + 1] - offsets[start], shard.layout)
            yield from tokenizer.decode_texts(*bare).to_list()


def _unframe(tokens: Array, offsets: I64, layout: Layout) -> tuple[Array, I64]:
    """Separators go by their place: with --allow-special the text may hold the same IDs."""
    keep = np.ones(len(tokens), bool)
    for place in range(len(layout.prefix)):
        keep[offsets[:-1] + place] = False
    for place in range(len(layout.suffix)):
        keep[offsets[1:] - 1 - place] = False
    return tokens[keep], offsets_of(np.diff(offsets) - len(layout.prefix) - len(layout.suffix))
