"""From plain arguments to a stage's run. The command line and the Python API both come here."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, TypeAlias

from bpe_spark.corpus.options import ReadOptions
from bpe_spark.errors import BpeSparkError
from bpe_spark.outputs.folder import refuse_overlap
from bpe_spark.outputs.manifest import Manifest
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.spark.cluster import Cluster
from bpe_spark.spark.count import count_words
from bpe_spark.spark.encode import encode_dataset
from bpe_spark.spark.source import FrameSource, Source
from bpe_spark.spark.train import train_from_documents, train_from_tables
from bpe_spark.storage import Location, PathLike, StorageOptions
from bpe_spark.text.patterns import DEFAULT_PATTERN
from bpe_spark.text.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.training.options import TrainOptions
from bpe_spark.words.options import CountOptions
from bpe_spark.words.table import open_table, shared_pre_tokenizer

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

Paths: TypeAlias = PathLike | Sequence[PathLike]
Documents: TypeAlias = "Paths | DataFrame"


@dataclass(frozen=True)
class Stages:
    cluster: Cluster
    pattern: str | None = None
    overwrite: bool = False
    storage_options: StorageOptions | None = None

    def count(self, documents: Documents, output: PathLike, **options: Any) -> Manifest:
        reading, counting = _sort_options(options, ReadOptions, CountOptions)
        return self._count(documents, self._location(output), reading, counting)

    def train(
        self, documents: "Documents | None", words: Paths | None, output: PathLike, **options: Any
    ) -> Manifest:
        reading, counting, training = _sort_options(
            options, ReadOptions, CountOptions, TrainOptions
        )
        if (documents is None) == (words is None):
            raise BpeSparkError("Give either --words or --input to train on.")
        folder = self._location(output)
        if words is not None:
            return self._train(self._locations(words), folder, training)
        assert documents is not None
        source, pre_tokenizer = self._counted_source(documents, reading)
        return train_from_documents(
            self.cluster,
            source,
            pre_tokenizer,
            folder,
            training,
            counting,
            overwrite=self.overwrite,
        )

    def encode(
        self,
        documents: Documents,
        tokenizer: Tokenizer | PathLike,
        output: PathLike,
        **options: Any,
    ) -> Manifest:
        reading, encoding = _sort_options(options, ReadOptions, EncodeOptions)
        source = self._source(documents, reading)
        if not isinstance(tokenizer, Tokenizer):
            tokenizer = Tokenizer.load(
                tokenizer, pattern=self.pattern, storage_options=self.storage_options
            )
        return self._encode(source, tokenizer, self._location(output), encoding)

    def run(self, documents: Paths, output: PathLike, **options: Any) -> Manifest:
        reading, counting, training, encoding = _sort_options(
            options, ReadOptions, CountOptions, TrainOptions, EncodeOptions
        )
        folder = self._location(output)
        refuse_overlap(folder, self._locations(documents))
        _check_encoding_ahead(training, encoding)
        self._count(documents, folder / "words", reading, counting)
        self._train([folder / "words"], folder / "tokenizer", training)
        tokenizer = Tokenizer.load(folder / "tokenizer")
        return self._encode(
            self._source(documents, reading), tokenizer, folder / "shards", encoding
        )

    def _count(
        self, documents: Documents, output: Location, reading: ReadOptions, options: CountOptions
    ) -> Manifest:
        source, pre_tokenizer = self._counted_source(documents, reading)
        return count_words(
            self.cluster, source, pre_tokenizer, output, options, overwrite=self.overwrite
        )

    def _train(self, words: list[Location], output: Location, options: TrainOptions) -> Manifest:
        tables = [open_table(location) for location in words]
        pre_tokenizer = shared_pre_tokenizer(tables, self.pattern)
        return train_from_tables(
            self.cluster, tables, pre_tokenizer, output, options, overwrite=self.overwrite
        )

    def _encode(
        self, source: Source, tokenizer: Tokenizer, output: Location, options: EncodeOptions
    ) -> Manifest:
        return encode_dataset(
            self.cluster, source, tokenizer, output, options, overwrite=self.overwrite
        )

    def _counted_source(
        self, documents: Documents, options: ReadOptions
    ) -> tuple[Source, PreTokenizer]:
        pre_tokenizer = PreTokenizer(DEFAULT_PATTERN if self.pattern is None else self.pattern)
        return self._source(documents, options, pre_tokenizer.find_seam is not None), pre_tokenizer

    def _source(self, documents: Documents, options: ReadOptions, seams: bool = False) -> Source:
        if isinstance(documents, str | os.PathLike | Sequence):
            return Source(self._locations(documents), options, seams=seams)
        return FrameSource(documents, options)

    def _location(self, path: PathLike) -> Location:
        return Location.of(path, self.storage_options)

    def _locations(self, paths: Paths) -> list[Location]:
        listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        if not listed:
            raise BpeSparkError("The list of paths is empty. Name a file or a folder.")
        return [self._location(path) for path in listed]


def _sort_options(options: dict[str, Any], *groups: type) -> list[Any]:
    """Build each dataclass from the options that are its fields."""
    names = [{field.name for field in fields(group)} for group in groups]
    if unknown := options.keys() - set().union(*names):
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    return [
        group(**{name: options[name] for name in own & options.keys()})
        for group, own in zip(groups, names, strict=True)
    ]


def _check_encoding_ahead(training: TrainOptions, encoding: EncodeOptions) -> None:
    """Refuse now what the last stage would refuse hours later."""
    for flag in ("eos", "bos", "pad"):
        token = getattr(encoding, flag)
        if token is not None and token not in training.special_tokens and len(token.encode()) != 1:
            raise BpeSparkError(
                f"The tokenizer will have no token {token!r} for --{flag}. "
                "Add it with --special-token."
            )
    if encoding.dtype == "uint16" and training.vocab_size > 1 << 16:
        raise BpeSparkError(
            f"{training.vocab_size:,} token IDs do not fit in --dtype uint16. Leave --dtype out."
        )
