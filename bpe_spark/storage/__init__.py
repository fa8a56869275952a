"""Files on any store, and output folders: who may write one, and when it is finished."""

from bpe_spark.storage.location import Location, PathLike
from bpe_spark.storage.scopes import StorageOptions

__all__ = ["Location", "PathLike", "StorageOptions"]
