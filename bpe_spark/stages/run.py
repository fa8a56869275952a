"""Count, train and encode in turn, each into a folder of its own."""

from dataclasses import replace

from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.source import Source
from bpe_spark.errors import refusal
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.spark.runner import Runner
from bpe_spark.stages.arguments import RunArguments
from bpe_spark.stages.count import count_words
from bpe_spark.stages.encode import encode_source
from bpe_spark.stages.train import spec_of, train_on_tables, weighable_sources
from bpe_spark.storage.manifest import Manifest
from bpe_spark.storage.output import refuse_overlap
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.training.options import TrainOptions
from bpe_spark.training.spec import TrainerSpec
from bpe_spark.words.table import open_table


def run_stages(runner: Runner, arguments: RunArguments) -> Manifest:
    root, overwrite = arguments.folder, arguments.overwrite
    paths, trained, shards = (
        list(map(arguments.location, arguments.input)),
        root / "tokenizer",
        root / "shards",
    )
    refuse_overlap(root, paths)
    training, encoding = arguments.only(TrainOptions), arguments.only(EncodeOptions)
    if len((training.eos or "").encode()) == 1:  # a plain byte separates the shards only
        training = replace(training, eos=None)
    spec = spec_of(training, arguments, [trained, shards])
    _check_encoding_ahead(spec, encoding)

    tables = []
    for number, source in enumerate(weighable_sources(runner, arguments, spec), start=1):
        words = root / (f"words-{number}" if training.is_weighted else "words")
        count_words(runner, source, spec.pre_tokenizer.to_json(), words, arguments, overwrite)
        tables.append(open_table(words))
    train_on_tables(runner, tables, list(map(str, paths)), spec, trained, overwrite)
    source = Source(paths, arguments.only(ReadOptions))
    return encode_source(runner, source, Tokenizer.load(trained), shards, encoding, overwrite)


def _check_encoding_ahead(spec: TrainerSpec, encoding: EncodeOptions) -> None:
    """Refuse now what the last stage would refuse hours later."""
    encoding.check(spec.options.model)
    if spec.eos is None and encoding.eos is None and not encoding.no_eos:
        raise refusal("The tokenizer will have no end-of-document token. Give {eos} or {no_eos}.")
    for name, token in ("bos", encoding.bos), ("pad", encoding.pad):
        if token is not None and len(token.encode()) != 1:
            spec.require_special(token, name)
    size = spec.options.largest_size or 0
    if encoding.dtype == "uint16" and size > 1 << 16:
        raise refusal("{:,} token IDs do not fit in {dtype:uint16}. Leave {dtype} out.", size)
