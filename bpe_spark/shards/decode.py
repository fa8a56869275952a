"""From shards back to the documents' text."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bpe_spark.arrays import I64, Array, offsets_of
from bpe_spark.errors import refusal
from bpe_spark.shards.batches import unframe
from bpe_spark.shards.folder import ShardFolder
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.loss_mask import marked_text
from bpe_spark.shards.opened import OpenShard
from bpe_spark.shards.options import DecodeOptions
from bpe_spark.shards.provenance import read_origins
from bpe_spark.shards.reader import ranges_in, spans_of
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import verify_files
from bpe_spark.tokenizer.tokenizer import Tokenizer

Decoded = tuple[bytes, dict[str, Any]]  # text, and where it is from


def decode_range(folder: Location, options: DecodeOptions) -> Iterator[Decoded]:
    """In shard order, `train` first. If a shard that is asked for is damaged, there is nothing."""
    opened, wanted = ShardFolder.open(folder), options.documents or options.token_range
    split = options.split or ("train" if wanted else None)
    if split:
        opened.require_split(split)
    shards = opened.shards(split)
    documents = offsets_of([shard.documents for shard in shards])
    tokens = offsets_of([shard.tokens + (shard.padding or 0) for shard in shards])
    offsets, unit = (tokens, "tokens") if options.token_range else (documents, "documents")
    if wanted and wanted.start >= offsets[-1]:
        raise refusal(
            "{} has {:,} {} in its {} split. Lower the range.", folder, offsets[-1], unit, split
        )
    ranges = list(
        ranges_in(offsets, *((wanted.start, wanted.stop) if wanted else (0, offsets[-1])))
    )
    form = FORMATS[opened.layout.format]()
    names = {name for number, _, _ in ranges for name in form.names(shards[number])}
    verify_files(opened.location, [r for r in opened.files if not wanted or r["name"] in names])
    tokenizer = opened.tokenizer()
    if (options.token_id or 0) >= tokenizer.vocab_size:
        raise refusal(
            "The IDs of {} end at {}. Lower {token_id}.", folder, tokenizer.vocab_size - 1
        )
    for number, start, stop in ranges:
        shard, before = OpenShard(shards[number]), int(documents[number])
        if options.token_range:
            yield from _spans(tokenizer, shard, start, stop, int(tokens[number]), before, options)
        else:
            yield from _documents(tokenizer, shard, start, stop, before, options)


def _documents(
    tokenizer: Tokenizer,
    shard: OpenShard,
    start: int,
    stop: int,
    before: int,
    wanted: DecodeOptions,
) -> Iterator[Decoded]:
    needle = (wanted.containing or "").encode()
    for first, last in shard.runs(start, stop):
        framed, edges = shard.documents(first, last)
        tokens, offsets = unframe(framed, edges, shard.shard.layout)
        rows = _holding(wanted.token_id, tokens, offsets)
        texts = tokenizer.decode_texts(tokens, offsets).to_list() if rows else []
        rows = [row for row in rows if needle in texts[row]]
        origins = (
            read_origins(shard.shard, first, last).to_pylist()
            if rows and wanted.is_traced
            else None
        )
        for row in rows:
            if wanted.mask:
                ids = framed[edges[row] : edges[row + 1]]
                texts[row] = marked_text(
                    tokenizer, ids, shard.loss_within(first + row, 0, len(ids))
                )
            yield texts[row], {"document": before + first + row, **origins[row]} if origins else {}


def _holding(token_id: int | None, tokens: Array, offsets: I64) -> list[int]:
    """The documents that have the token, or all of them."""
    if token_id is None:
        return list(range(len(offsets) - 1))
    places = np.flatnonzero(tokens == token_id)
    return list(map(int, np.unique(offsets.searchsorted(places, "right") - 1)))


def _spans(
    tokenizer: Tokenizer,
    shard: OpenShard,
    start: int,
    stop: int,
    shift: int,
    before: int,
    wanted: DecodeOptions,
) -> Iterator[Decoded]:
    """The tokens as the model sees them, separators included."""
    for span in spans_of(shard, shard.fragments(start, stop), shift, before):
        ids = shard.read(span.start - shift, span.stop - shift)
        if wanted.mask:
            bounds = shard.loss_within(span.document - before, span.offset, span.offset + len(ids))
            yield marked_text(tokenizer, ids, bounds), span._asdict()
        else:
            yield tokenizer.decode_bytes(ids), span._asdict()
