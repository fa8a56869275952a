"""Decode shards back into the documents' text."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bpe_spark.arrays import I64, Array, offsets_of, ranges_across
from bpe_spark.errors import refusal
from bpe_spark.shards.batches import unframe
from bpe_spark.shards.folder import ShardFolder
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.loss_mask import marked_text
from bpe_spark.shards.opened import OpenShard
from bpe_spark.shards.options import DecodeOptions
from bpe_spark.shards.provenance import read_origins
from bpe_spark.shards.reader import spans_of
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import verify_files
from bpe_spark.tokenizer.tokenizer import Tokenizer

Decoded = tuple[bytes, dict[str, Any]]  # text, and where it is from


def decode_range(folder: Location, options: DecodeOptions) -> Iterator[Decoded]:
    """Yield the chosen documents in shard order, `train` first, once their files are verified."""
    shard_folder, wanted = ShardFolder.open(folder), options.documents or options.token_range
    split = options.split or ("train" if wanted else None)
    if split:
        shard_folder.require_split(split)
    shards = shard_folder.shards(split)
    documents = offsets_of([shard.documents for shard in shards])
    tokens = offsets_of([shard.tokens + (shard.padding or 0) for shard in shards])
    offsets, unit = (tokens, "tokens") if options.token_range else (documents, "documents")
    if wanted and wanted.start >= offsets[-1]:
        raise refusal(
            "{} has {:,} {} in its {} split. Lower the range.", folder, offsets[-1], unit, split
        )
    ranges = list(
        ranges_across(
            offsets.data, *((wanted.start, wanted.stop) if wanted else (0, offsets.data[-1]))
        )
    )
    shard_format = FORMATS[shard_folder.layout.format]()
    names = {name for number, _, _ in ranges for name in shard_format.names(shards[number])}
    verify_files(
        shard_folder.location,
        [record for record in shard_folder.files if not wanted or record["name"] in names],
    )
    tokenizer = shard_folder.tokenizer()
    if (options.token_id or 0) >= tokenizer.vocab_size:
        raise refusal(
            "The IDs of {} end at {}. Lower {token_id}.", folder, tokenizer.vocab_size - 1
        )
    for number, start, stop in ranges:
        shard, first_document = OpenShard(shards[number]), int(documents[number])
        if options.token_range:
            yield from _decode_spans(
                tokenizer, shard, start, stop, int(tokens[number]), first_document, options
            )
        else:
            yield from _decode_documents(tokenizer, shard, start, stop, first_document, options)


def _decode_documents(
    tokenizer: Tokenizer,
    shard: OpenShard,
    start: int,
    stop: int,
    first_document: int,
    options: DecodeOptions,
) -> Iterator[Decoded]:
    needle = (options.containing or "").encode()
    for first, last in shard.runs(start, stop):
        framed, edges = shard.documents(first, last)
        tokens, offsets = unframe(framed, edges, shard.shard.layout)
        rows = _rows_with_token(options.token_id, tokens, offsets)
        texts = tokenizer.decode_texts(tokens, offsets).to_list() if rows else []
        rows = [row for row in rows if needle in texts[row]]
        origins = (
            read_origins(shard.shard, first, last).to_pylist()
            if rows and options.is_traced
            else None
        )
        for row in rows:
            if options.mask:
                ids = framed[edges[row] : edges[row + 1]]
                texts[row] = marked_text(
                    tokenizer, ids, shard.loss_within(first + row, 0, len(ids))
                )
            yield (
                texts[row],
                {"document": first_document + first + row, **origins[row]} if origins else {},
            )


def _rows_with_token(token_id: int | None, tokens: Array, offsets: I64) -> list[int]:
    """List the documents that have the token, or all of them if it is None."""
    if token_id is None:
        return list(range(len(offsets) - 1))
    places = np.flatnonzero(tokens == token_id)
    return list(map(int, np.unique(offsets.searchsorted(places, "right") - 1)))


def _decode_spans(
    tokenizer: Tokenizer,
    shard: OpenShard,
    start: int,
    stop: int,
    first_token: int,
    first_document: int,
    options: DecodeOptions,
) -> Iterator[Decoded]:
    """Decode a range of tokens as the model sees them, with separators, document by document."""
    for span in spans_of(shard, shard.fragments(start, stop), first_token, first_document):
        ids = shard.read(span.start - first_token, span.stop - first_token)
        if options.mask:
            bounds = shard.loss_within(
                span.document - first_document, span.offset, span.offset + len(ids)
            )
            yield marked_text(tokenizer, ids, bounds), span._asdict()
        else:
            yield tokenizer.decode_bytes(ids), span._asdict()
