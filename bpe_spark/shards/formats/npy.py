"""A one-dimensional array in NumPy's own format, version 1.0."""

import struct

from bpe_spark.shards.formats.base import FlatFormat
from bpe_spark.shards.shard import Shard

_HEADER_BYTES = 128


class Npy(FlatFormat):
    suffixes = (".npy",)

    def header(self, shard: Shard) -> bytes:
        # Spelled out, so that a shard's bytes do not change with NumPy's release.
        kind = shard.layout.token_type.str
        fields = f"{{'descr': '{kind}', 'fortran_order': False, 'shape': ({shard.stored},), }}"
        start = b"\x93NUMPY\x01\x00" + struct.pack("<H", _HEADER_BYTES - 10)
        return (start + fields.encode()).ljust(_HEADER_BYTES - 1) + b"\n"
