"""Compute a document's keys: the hashes that find it in a blocklist, or as a duplicate.

id     of its ID, or zero if it has none
text   of its text
mask   of the places where its loss starts and stops, or zero if all of it is learned

Two functions hash texts, and must follow one rule: `keys_of` for the input, and `keys_as_decoded`
in `shards/keys.py` for shards that store no keys. Shard folders store these hashes, so a change to
them is a change to that format.
"""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, U64, Array, Texts, mix_bits
from bpe_spark.dedup.hash_join import HASH, hashes_of
from bpe_spark.pretokenize.ranges import Ranges
from bpe_spark.readers.batch import Batch, ranges_in, texts_of
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import FileRecord

KEYS = np.dtype([("id", HASH), ("text", HASH), ("mask", "<u8")])
LISTED_KEYS = np.dtype([("id", HASH)])
LISTED_SUFFIX = ".ids"
_READ_AT_ONCE = 1 << 18
_SPACES = " \t\n\v\f\r\xa0\ufeff"
_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE]\+\d\d?")


class KeyStream(NamedTuple):
    """The keys of so many `documents` in order, for a task to read."""

    read: Callable[[], Iterator[Array]]
    documents: int

    @classmethod
    def of_file(cls, folder: Location, record: FileRecord) -> Self:
        dtype = LISTED_KEYS if record["name"].endswith(LISTED_SUFFIX) else KEYS
        read = partial(_read_keys, folder / record["name"], dtype)
        return cls(read, record["bytes"] // dtype.itemsize)


def keys_of(batch: Batch, has_mask: bool) -> Array:
    texts, keys = texts_of(batch), np.zeros(len(batch), KEYS)
    keys["id"], keys["text"] = id_hashes(batch["id"]), hashes_of(texts)
    if has_mask and (loss := ranges_in(batch, "loss")):
        keys["mask"] = mask_hashes(loss, np.diff(texts.offsets) + 1)  # with the separator
    return keys


def listed_keys(batch: Batch) -> Array:
    """Hash a batch of a list, in which each text is an ID, or several if its lines end in CR."""
    import pyarrow.compute as pc

    return id_hashes(pc.split_pattern(batch["text"], "\r").flatten()).view(LISTED_KEYS)


def id_hashes(ids: pa.Array) -> Array:
    """Hash IDs without the spaces around them, and a whole number as its digits: `2.0` is `2`."""
    hashes = np.zeros(len(ids), HASH)
    if ids.null_count == len(ids):
        return hashes
    import pyarrow.compute as pc

    ids = pc.utf8_trim(ids.cast(pa.large_string()), _SPACES)
    if pc.any(pc.match_substring(ids, "+")).as_py():
        ids = pa.array(map(_without_exponent, ids.to_pylist()), pa.large_string())
    texts = Texts.from_arrow(pc.replace_substring_regex(ids, r"^(-?\d+)\.0+$", r"\1"))
    is_there = np.diff(texts.offsets) > 0
    hashes[is_there] = hashes_of(texts)[is_there]
    return hashes


def is_zero(hashes: Array) -> Array:
    """Tell which hashes are zero, which stands for no value and matches nothing."""
    return np.asarray((hashes["high"] | hashes["low"]) == 0)


def mask_hashes(loss: Ranges, sizes: I64) -> U64:
    """Hash where each document's loss starts and stops.

    The bounds' hashes are joined by XOR, so an empty range adds nothing, and two ranges that touch
    hash like one.
    """
    bounds = np.minimum(loss.bounds, loss.spread(sizes)).astype(np.uint64)
    running = np.append(np.uint64(0), np.bitwise_xor.accumulate(mix_bits(bounds)))
    whole = mix_bits(sizes.astype(np.uint64))  # the hash of a range from 0 to the end
    return np.asarray(running[loss.offsets[1:]] ^ running[loss.offsets[:-1]] ^ whole)


def hashes_by(keys: Array, name: str) -> Array:
    """Take the hashes to compare: `id`, `text` or `text_and_mask`."""
    if name != "text_and_mask":
        return keys[name]
    hashes = keys["text"].copy()
    hashes["low"] ^= keys["mask"]
    return hashes


def _without_exponent(id_: str | None) -> str | None:
    return format(Decimal(id_), "f") if id_ and _EXPONENT.fullmatch(id_) else id_


def _read_keys(file: Location, dtype: np.dtype[Any]) -> Iterator[Array]:
    with file.open(is_read_whole=True) as stored:
        while data := stored.read(_READ_AT_ONCE * dtype.itemsize):
            yield np.frombuffer(data, dtype)
