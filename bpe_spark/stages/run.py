"""From plain arguments to a stage's run. The command line and the Python API both come here."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from bpe_spark.corpus.options import ReadOptions
from bpe_spark.errors import BpeSparkError
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.spark.classic import Cluster
from bpe_spark.spark.frames import FrameSource, Source
from bpe_spark.stages.count import count_words
from bpe_spark.stages.encode import encode_dataset
from bpe_spark.stages.train import train_from_documents, train_from_tables
from bpe_spark.storage import Location, PathLike, StorageOptions
from bpe_spark.storage.manifest import Manifest
from bpe_spark.storage.output import refuse_overlap
from bpe_spark.tokenizer.models.byte_bpe import MAX_VOCAB_SIZE
from bpe_spark.tokenizer.models.kinds import BYTE_BPE, DEFAULT_PATTERNS
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.training.merges.extension import load_extensible
from bpe_spark.training.options import TrainOptions
from bpe_spark.training.spec import TrainerSpec
from bpe_spark.words.options import CountOptions
from bpe_spark.words.rules import RuleOptions, agreed_rules, pre_tokenizer_of, vocabulary_rules
from bpe_spark.words.table import WordTable, open_table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

Paths: TypeAlias = PathLike | Sequence[PathLike]
Documents: TypeAlias = "Paths | DataFrame"


@dataclass(frozen=True)
class Stages:
    cluster: Cluster
    overwrite: bool = False
    storage_options: StorageOptions | None = None

    def count(
        self, documents: Documents, output: PathLike, model: str | None = None, **options: Any
    ) -> Manifest:
        """`model` only chooses the default pattern."""
        reading, counting, given = sort_options(options, ReadOptions, CountOptions, RuleOptions)
        rules = agreed_rules([("", given.rules)])
        vocabulary = vocabulary_rules(rules)
        spec = self._spec(TrainOptions(MAX_VOCAB_SIZE, model or BYTE_BPE, **vocabulary), given)
        source = self._counted_source(documents, reading, spec)
        return count_words(
            self.cluster,
            source,
            spec.pre_tokenizer,
            self.location(output),
            counting,
            vocabulary=vocabulary,
            overwrite=self.overwrite,
        )

    def train(
        self, documents: "Documents | None", words: Paths | None, output: PathLike, **options: Any
    ) -> Manifest:
        reading, counting, training, given = sort_options(
            options, ReadOptions, CountOptions, TrainOptions, RuleOptions
        )
        if (documents is None) == (words is None):
            raise BpeSparkError("Give either --words or --input to train on.")
        folder = self.location(output)
        self.protect(training.extend, folder)
        if documents is None:
            assert words is not None
            tables = list(map(open_table, self._locations(words)))
            _check_weights(training, len(tables), "--words")
            names = [str(table.location) for table in tables]
            spec = self._spec(training, given, tables)
            return train_from_tables(
                self.cluster, tables, spec, folder, names=names, overwrite=self.overwrite
            )
        spec = self._spec(training, given)
        sources = self._weighable_sources(documents, reading, spec)
        return train_from_documents(
            self.cluster, sources, spec, folder, counting, overwrite=self.overwrite
        )

    def encode(
        self,
        documents: Documents,
        tokenizer: Tokenizer | PathLike,
        output: PathLike,
        pattern: str | None = None,
        **options: Any,
    ) -> Manifest:
        reading, encoding = sort_options(options, ReadOptions, EncodeOptions)
        source = self.source(documents, reading)
        self.protect(tokenizer, self.location(output))
        if not isinstance(tokenizer, Tokenizer):
            tokenizer = Tokenizer.load(
                tokenizer, pattern=pattern, storage_options=self.storage_options
            )
        return self._encode(source, tokenizer, self.location(output), encoding)

    def run(self, documents: Paths, output: PathLike, **options: Any) -> Manifest:
        reading, counting, training, encoding, given = sort_options(
            options, ReadOptions, CountOptions, TrainOptions, EncodeOptions, RuleOptions
        )
        folder, paths = self.location(output), self._locations(documents)
        refuse_overlap(folder, paths)
        for stage in ("tokenizer", "shards"):
            self.protect(training.extend, folder / stage)
        if len((training.eos or "").encode()) == 1:  # a plain byte separates the shards only
            training = replace(training, eos=None)
        spec = self._spec(training, given)
        _check_encoding_ahead(spec, encoding)
        sources, tables = self._weighable_sources(documents, reading, spec), []
        for number, source in enumerate(sources, start=1):
            words = folder / (f"words-{number}" if training.is_weighted else "words")
            count_words(
                self.cluster,
                source,
                spec.pre_tokenizer,
                words,
                counting,
                overwrite=self.overwrite,
            )
            tables.append(open_table(words))
        trained, names = folder / "tokenizer", list(map(str, paths))
        train_from_tables(
            self.cluster, tables, spec, trained, names=names, overwrite=self.overwrite
        )
        source = self.source(documents, reading)
        return self._encode(source, Tokenizer.load(trained), folder / "shards", encoding)

    def _spec(
        self, options: TrainOptions, given: RuleOptions, tables: Sequence[WordTable] = ()
    ) -> TrainerSpec:
        claims, parent = [("the command has", given.rules)], None
        if options.extend is not None:
            parent = load_extensible(options.extend, given.pattern, self.storage_options)
            claims.append((f"{options.extend} has", asdict(parent.pre_tokenizer)))
        claims += [(f"{table.location} was counted with", table.rules) for table in tables]
        rules = agreed_rules(claims)
        bare = [table for table in tables if table.is_bare]
        if bare and options.model == BYTE_BPE and given.pattern is None and parent is None:
            raise BpeSparkError(
                f"{bare[0].location} has no manifest to say how its words were split. "
                "Name the pattern with --pattern."
            )
        pre_tokenizer = pre_tokenizer_of(rules, DEFAULT_PATTERNS[options.model])
        return TrainerSpec(replace(options, **vocabulary_rules(rules)), pre_tokenizer, parent)

    def _weighable_sources(
        self, documents: Documents, options: ReadOptions, spec: TrainerSpec
    ) -> list[Source]:
        apart = spec.options.is_weighted and _is_paths(documents)
        inputs: list[Any] = _listed(documents) if apart else [documents]
        _check_weights(spec.options, len(inputs), "--input")
        return [self._counted_source(each, options, spec) for each in inputs]

    def _encode(
        self, source: Source, tokenizer: Tokenizer, output: Location, options: EncodeOptions
    ) -> Manifest:
        return encode_dataset(
            self.cluster, source, tokenizer, output, options, overwrite=self.overwrite
        )

    def _counted_source(
        self, documents: Documents, options: ReadOptions, spec: TrainerSpec
    ) -> Source:
        return self.source(documents, options, spec.pre_tokenizer.find_seam is not None)

    def source(self, documents: Any, options: ReadOptions, seams: bool = False) -> Source:
        if _is_paths(documents):
            return Source(self._locations(documents), options, seams=seams)
        return FrameSource(documents, options)

    def protect(self, tokenizer: Tokenizer | PathLike | None, output: Location) -> None:
        """With --overwrite, the output would remove the tokenizer that it is made from."""
        if isinstance(tokenizer, str | os.PathLike) and output.contains(self.location(tokenizer)):
            raise BpeSparkError(
                f"The tokenizer {tokenizer} lies inside the output {output}. "
                "Choose another --output."
            )

    def location(self, path: PathLike) -> Location:
        return Location.of(path, self.storage_options)

    def _locations(self, paths: Paths) -> list[Location]:
        return [self.location(path) for path in _listed(paths)]


def _is_paths(documents: Documents) -> bool:
    return isinstance(documents, str | os.PathLike | Sequence)


def _listed(paths: Any) -> list[PathLike]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not listed:
        raise BpeSparkError("The list of paths is empty. Name a file or a folder.")
    if not all(isinstance(path, str | os.PathLike) for path in listed):
        raise BpeSparkError(
            "A list may hold only paths. Join DataFrames with union, or count each into a word "
            "table of its own."
        )
    return listed


def _check_weights(options: TrainOptions, sources: int, flag: str) -> None:
    if options.weights and len(options.weights) != sources:
        raise BpeSparkError(
            f"--weight is given {len(options.weights)} times and {flag} {sources} times. "
            "Give one weight for each, in the same order."
        )


def sort_options(options: dict[str, Any], *groups: type) -> list[Any]:
    """Build each dataclass from the options that are its fields. None asks for the default."""
    names = [{field.name for field in fields(group)} for group in groups]
    if unknown := options.keys() - set().union(*names):
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    given = {name for name, value in options.items() if value is not None}
    return [
        group(**{name: options[name] for name in own & given})
        for group, own in zip(groups, names, strict=True)
    ]


def _check_encoding_ahead(spec: TrainerSpec, encoding: EncodeOptions) -> None:
    """Refuse now what the last stage would refuse hours later."""
    encoding.mode.check(spec.options.model)
    if spec.eos is None and encoding.eos is None and not encoding.no_eos:
        raise BpeSparkError(
            "The tokenizer will have no end-of-document token. Give --eos or --no-eos."
        )
    for flag in ("bos", "pad"):
        token = getattr(encoding, flag)
        if token is not None and len(token.encode()) != 1:
            spec.require_special(token, f"--{flag}")
    size = spec.options.largest_size or 0
    if encoding.dtype == "uint16" and size > 1 << 16:
        raise BpeSparkError(f"{size:,} token IDs do not fit in --dtype uint16. Leave --dtype out.")
