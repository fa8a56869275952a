"""Decode shards back into the documents' text."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from bpe_spark.arrays import I64, Array, offsets_of, ranges_across
from bpe_spark.errors import refusal
from bpe_spark.shards.batches import unframe
from bpe_spark.shards.folder import ShardFolder, widest, with_indexed
from bpe_spark.shards.loss_mask import marked_text
from bpe_spark.shards.opened import OpenShard
from bpe_spark.shards.options import DecodeOptions
from bpe_spark.shards.provenance import read_origins
from bpe_spark.shards.reader import ShardReader, spans_of
from bpe_spark.shards.sampler import ShardSampler
from bpe_spark.shards.shard import Shard
from bpe_spark.shards.stages import open_folders
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import verify_files
from bpe_spark.tokenizer.tokenizer import Tokenizer

Decoded = tuple[bytes, dict[str, Any]]  # text, and where it is from


def decode_range(location: Location, options: DecodeOptions) -> Iterator[Decoded]:
    """Yield the chosen documents in shard order, `train` first, once their files are verified."""
    wanted, is_step = options.documents or options.token_range, options.step is not None
    split = options.split or ("train" if wanted or is_step else None)
    folders = open_folders(location, split)
    if split:
        folders[-1].require_split(split)
    shards = [shard for folder in folders for shard in folder.shards(split or "train")]
    shards += [] if split else folders[-1].shards("validation")
    documents = offsets_of([shard.documents for shard in shards])
    tokens = offsets_of([shard.tokens + (shard.padding or 0) for shard in shards])
    in_tokens = bool(options.token_range or options.sequence_length)
    offsets, unit = (tokens, "tokens") if in_tokens else (documents, "documents")
    if wanted and wanted.start >= offsets[-1]:
        raise refusal(
            "{} has {:,} {} in its {} split. Lower the range.", location, offsets[-1], unit, split
        )
    if is_step:  # which shows what the loader gets, so nothing is verified
        items = _items_of_step(location, options)
    else:
        items = [({}, wanted or range(offsets[-1]))]
        _verify(folders, [shards[n] for n, _, _ in _across(offsets, wanted)] if wanted else None)
    tokenizer = widest(folders).tokenizer()
    if (options.token_id or 0) >= tokenizer.vocab_size:
        raise refusal(
            "The IDs of {} end at {}. Lower {token_id}.", location, tokenizer.vocab_size - 1
        )
    open_shard = lru_cache(2)(lambda number: OpenShard(shards[number]))
    for label, item in items:
        for number, start, stop in _across(offsets, item):
            place, first = (tokenizer, open_shard(number), start, stop), int(documents[number])
            if in_tokens:
                decoded = _decode_spans(*place, int(tokens[number]), first, options)
            else:
                decoded = _decode_documents(*place, first, options)
            yield from ((text, label | origin) for text, origin in decoded)


def _across(offsets: I64, wanted: range) -> Iterator[tuple[int, int, int]]:
    return ranges_across(offsets.data, wanted.start, wanted.stop)


def _items_of_step(
    location: Location, options: DecodeOptions
) -> list[tuple[dict[str, int], range]]:
    """Label each item of a training step with its row in the batch, and give its range."""
    reader = ShardReader(
        str(location),
        split=options.split or "train",
        sequence_length=options.sequence_length,
        storage_options=location.options,
    )
    size, length = options.global_batch_size or 1, options.sequence_length or 1
    sampler = ShardSampler(
        reader, global_batch_size=size, seed=options.seed, reshuffle=options.reshuffle
    )
    return [
        ({"row": row, "item": item}, range(item * length, (item + 1) * length))
        for row, item in enumerate(sampler.batch_at(options.step or 0))
    ]


def _verify(folders: list[ShardFolder], shards: list[Shard] | None) -> None:
    """Verify the files of some shards, or else all files, with those that an index points into."""
    for shard in shards or ():
        verify_files(shard.folder, [file.record for file in shard.pinned.values()])
    for folder in with_indexed(folders) if shards is None else ():
        verify_files(folder.location, folder.files)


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
