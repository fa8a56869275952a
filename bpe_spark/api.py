"""The stages as functions on the caller's SparkSession.

`input` is a path, a list of paths, or a DataFrame with a text column. Further keyword arguments
are the command line's flags, with underscores for dashes. Each function returns the manifest of
its output, and raises BpeSparkError for a problem that the caller can mend.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from bpe_spark.spark.classic import Cluster
from bpe_spark.stages.evaluate import Tokenizers, evaluate_tokenizers
from bpe_spark.stages.run import Documents, Paths, Stages
from bpe_spark.storage import PathLike, StorageOptions
from bpe_spark.storage.manifest import Manifest
from bpe_spark.tokenizer.tokenizer import Tokenizer

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def count(
    spark: "SparkSession",
    input: Documents,
    output: PathLike,
    *,
    pattern: str | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions | None = None,
    **options: Any,
) -> Manifest:
    """Count the words of `input` into a Parquet table in the folder `output`."""
    stages = Stages(_cluster(spark), overwrite, storage_options)
    return stages.count(input, output, pattern=pattern, **options)


def train(
    spark: "SparkSession",
    *,
    output: PathLike,
    vocab_size: int | Sequence[int] | None = None,
    words: Paths | None = None,
    input: "Documents | None" = None,
    pattern: str | None = None,
    special_tokens: Sequence[str] | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions | None = None,
    **options: Any,
) -> Manifest:
    """Train on word tables, or on documents, and write the tokenizer's files to `output`."""
    stages = Stages(_cluster(spark), overwrite, storage_options)
    return stages.train(
        input,
        words,
        output,
        pattern=pattern,
        vocab_size=vocab_size,
        special_tokens=special_tokens,
        **options,
    )


def encode(
    spark: "SparkSession",
    input: Documents,
    tokenizer: Tokenizer | PathLike,
    output: PathLike,
    *,
    pattern: str | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions | None = None,
    **options: Any,
) -> Manifest:
    """Encode `input` into token shards in the folder `output`."""
    stages = Stages(_cluster(spark), overwrite, storage_options)
    return stages.encode(input, tokenizer, output, pattern, **options)


def evaluate(
    spark: "SparkSession",
    input: Documents,
    tokenizers: Tokenizers,
    output: PathLike,
    *,
    group_field: str | None = None,
    baseline: str | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions | None = None,
    **options: Any,
) -> Manifest:
    """Compare tokenizers on `input`, and write report.json and report.html to `output`."""
    stages = Stages(_cluster(spark), overwrite, storage_options)
    return evaluate_tokenizers(
        stages, input, tokenizers, output, group_field=group_field, baseline=baseline, **options
    )


def _cluster(spark: "SparkSession") -> Cluster:
    return Cluster(lambda: spark.sparkContext)
