"""Train an exact BPE tokenizer on a whole corpus and encode it into token shards, on Spark.

These names are the public API. They load on first use, so that importing the package is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bpe_spark.api import build, count, encode, evaluate, import_tokens, mix, train
    from bpe_spark.dataframes.column import token_ids
    from bpe_spark.dataframes.ml import TokenizerEstimator, TokenizerModel
    from bpe_spark.errors import BpeSparkError
    from bpe_spark.shards.reader import ShardReader, collate
    from bpe_spark.shards.sampler import ShardSampler
    from bpe_spark.tokenizer.tokenizer import Tokenizer

__version__ = "0.4.0"
__all__ = [
    "BpeSparkError",
    "ShardReader",
    "ShardSampler",
    "Tokenizer",
    "TokenizerEstimator",
    "TokenizerModel",
    "build",
    "collate",
    "count",
    "encode",
    "evaluate",
    "import_tokens",
    "mix",
    "token_ids",
    "train",
]

_MODULES = {
    "BpeSparkError": "errors",
    "ShardReader": "shards.reader",
    "ShardSampler": "shards.sampler",
    "Tokenizer": "tokenizer.tokenizer",
    "TokenizerEstimator": "dataframes.ml",
    "TokenizerModel": "dataframes.ml",
    "build": "api",
    "collate": "shards.reader",
    "count": "api",
    "encode": "api",
    "evaluate": "api",
    "import_tokens": "api",
    "mix": "api",
    "token_ids": "dataframes.column",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
