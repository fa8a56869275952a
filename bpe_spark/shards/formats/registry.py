"""The shard formats. Each is a class that derives from `base.Format`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from bpe_spark.registry import Registry, deferred
from bpe_spark.shards.layout import INDEX

if TYPE_CHECKING:
    from bpe_spark.shards.formats.base import Format

FORMATS: Registry[Callable[[], "Format"]] = Registry(
    "shard format",
    {
        "megatron": deferred("shards.formats.megatron:Megatron"),
        "parquet": deferred("shards.formats.parquet:Parquet"),
        "nanotron": deferred("shards.formats.nanotron:Nanotron"),
        "llmc": deferred("shards.formats.llmc:Llmc"),
        "olmo": deferred("shards.formats.olmo:Olmo"),
        "npy": deferred("shards.formats.npy:Npy"),
        "mds": deferred("shards.formats.mds:Mds"),
        "megatron-bridge": deferred("shards.formats.bridge:Bridge"),
        INDEX: deferred("shards.formats.index:Index"),
    },
)
TOKEN_FORMATS = [name for name in FORMATS if name != INDEX]  # only a mix can write an index
