"""Read or compute the hashes of documents that are in shards, to order or to deduplicate them.

Deduplication compares texts, and not token IDs, since dropout gives one text many spellings.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from bpe_spark.arrays import U64, Array, Texts, offsets_of
from bpe_spark.dedup.hash_join import HASH, hashes_of
from bpe_spark.dedup.keys import KEYS, KeyStream, id_hashes, mask_hashes
from bpe_spark.readers.batch import Batch, ranges_in, to_arrow, to_numpy, with_column
from bpe_spark.readers.detection import format_of_name
from bpe_spark.readers.registry import ARCHIVES
from bpe_spark.shards.batches import lengths_of, tokens_of, unframe
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.loss_mask import LOSS, has_prompt
from bpe_spark.shards.opened import OpenShard
from bpe_spark.shards.provenance import (
    DOCUMENT_HASH,
    MASK_HASH,
    TEXT_HASH,
    carried_schema,
    read_numbers,
    read_rows,
)
from bpe_spark.shards.shard import Shard
from bpe_spark.shards.shared_tokenizer import SharedTokenizer
from bpe_spark.storage.inputs import is_path
from bpe_spark.tokenizer.tokenizer import Tokenizer

KeyReader = Callable[[Shard], Iterator[Array]]


def key_stream(shard: Shard, read_keys: KeyReader) -> KeyStream:
    return KeyStream(partial(read_keys, shard), shard.documents)


def document_hashes(batch: Batch, layout: Layout) -> U64:
    """Hash each document's ID and tokens, whatever its separators and the width of its tokens.

    Shards store these hashes, and a mix's order follows from them, so they must never change.
    """
    tokens = tokens_of(batch).astype("<u2" if layout.vocab_size <= 2**16 else "<u4", copy=False)
    offsets, data = offsets_of(lengths_of(batch)), tokens.data
    starts, stops = offsets[:-1] + len(layout.prefix), offsets[1:] - len(layout.suffix)
    seeds = np.zeros(len(batch), np.uint64)
    if batch["id"].null_count < len(batch):
        ids = Texts.from_arrow(batch["id"])
        seeds = np.where(np.diff(ids.offsets) > 0, ids.hashes(), seeds)
    bodies = map(data.__getitem__, map(slice, starts.tolist(), stops.tolist()))
    return np.fromiter(map(xxh3_64_intdigest, bodies, seeds.tolist()), np.uint64, len(batch))


def with_hashes(batch: Batch, layout: Layout) -> Batch:
    return with_column(batch, DOCUMENT_HASH, to_arrow(document_hashes(batch, layout)))


def stores_hashes(shard: Shard) -> bool:
    return DOCUMENT_HASH in carried_schema(shard).names


def hashes_in(shard: Shard) -> U64:
    """Read a shard's `document_hashes`. Release 0.3 stored none, so its tokens are hashed."""
    if stores_hashes(shard):
        return read_numbers(shard, DOCUMENT_HASH)[0].view(np.uint64)
    opened = OpenShard(shard)
    batches = opened.batches(opened.runs(0, shard.documents))
    return np.concatenate([document_hashes(batch, shard.layout) for batch in batches])


def key_columns(keys: Array, has_mask: bool) -> dict[str, pa.Array]:
    """Make the provenance columns that `stored_keys` reads."""
    buffers = [None, pa.py_buffer(keys["text"].tobytes())]
    columns = {TEXT_HASH: pa.Array.from_buffers(pa.binary(HASH.itemsize), len(keys), buffers)}
    return columns | ({MASK_HASH: to_arrow(keys["mask"])} if has_mask else {})


def stores_keys(shard: Shard) -> bool:
    return set(_key_names(shard)) <= set(carried_schema(shard).names)


def stored_keys(shard: Shard) -> Iterator[Array]:
    for rows in read_rows(shard, 0, shard.documents, _key_names(shard)):
        keys, column = np.zeros(len(rows), KEYS), rows[TEXT_HASH]
        start = HASH.itemsize * column.offset
        keys["text"] = np.frombuffer(column.buffers()[1], HASH, len(column), start)
        keys["mask"] = to_numpy(rows[MASK_HASH]) if shard.layout.has_mask else 0
        yield keys


def id_keys(shard: Shard) -> Iterator[Array]:
    for rows in read_rows(shard, 0, shard.documents, ["id"]):
        keys = np.zeros(len(rows), KEYS)
        keys["id"] = id_hashes(rows["id"])
        yield keys


def record_keys(aliases: Mapping[str, str], shard: Shard) -> Iterator[Array]:
    """Hash the record that each document was made from, in place of its ID."""
    for rows in read_rows(shard, 0, shard.documents, ["file", "line", "id"]):
        columns = (column.to_pylist() for column in rows.columns)
        names = Texts.of(map(partial(_record_name, aliases), *columns))
        keys, is_known = np.zeros(len(rows), KEYS), np.diff(names.offsets) > 0
        keys["id"][is_known] = hashes_of(names)[is_known]
        yield keys


def decoded_keys(tokenizer: SharedTokenizer, with_masks: bool, shard: Shard) -> Iterator[Array]:
    opened = OpenShard(shard)
    for batch in opened.batches(opened.runs(0, shard.documents)):
        yield keys_as_decoded(tokenizer.get(), batch, shard.layout, with_masks)


def keys_as_decoded(tokenizer: Tokenizer, batch: Batch, layout: Layout, with_masks: bool) -> Array:
    """Hash the texts that encoded documents decode to, and their masks by the bytes they cover."""
    tokens, offsets = tokens_of(batch), offsets_of(lengths_of(batch))
    keys = np.zeros(len(batch), KEYS)
    keys["text"] = hashes_of(tokenizer.decode_texts(*unframe(tokens, offsets, layout)))
    if with_masks and (loss := ranges_in(batch, LOSS)):
        places = offsets_of(tokenizer.token_sizes[tokens])
        starts = places[offsets]
        loss = loss._replace(bounds=places[loss.among(offsets)] - loss.spread(starts[:-1]))
        keys["mask"] = np.where(has_prompt(batch), mask_hashes(loss, np.diff(starts)), 0)
    return keys


def _key_names(shard: Shard) -> list[str]:
    return [TEXT_HASH, MASK_HASH] if shard.layout.has_mask else [TEXT_HASH]


def _record_name(aliases: Mapping[str, str], file: str, line: int, id_: str | None) -> bytes:
    """Name a record by its file and line, or return nothing if it cannot be told from others.

    An archive's members each start at line 1, and a JSON array may be all on one line, so there the
    ID is part of the name.
    """
    name, format_ = aliases.get(file, file), _format_of(file)
    if format_ in (None, *ARCHIVES) and id_ is None:
        return b""
    needs_id = format_ in (None, *ARCHIVES) or ".json." in f"{file.lower()}."
    return f"{name}\0{line}\0{id_ if needs_id else ''}".encode()


@cache
def _format_of(file: str) -> str | None:
    """Detect a file's format by its name. All DataFrames use the same names, so they get None."""
    return format_of_name(file.rpartition("/")[2]) if is_path(file) else None
