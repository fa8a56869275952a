"""The files of llm.c: 256 int32 (magic, version, token count, zeros), then the tokens."""

import struct

from bpe_spark.shards.formats.base import FlatFormat
from bpe_spark.shards.shard import Shard

_MAGIC_AND_VERSION = {"uint16": (20240520, 1), "uint32": (20240801, 7)}


class Llmc(FlatFormat):
    suffixes = (".bin",)

    def header(self, shard: Shard) -> bytes:
        return struct.pack("<3i1012x", *_MAGIC_AND_VERSION[shard.layout.dtype], shard.stored)
