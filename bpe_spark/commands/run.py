"""Count, train and encode in turn, each into a folder of its own."""

import re
from dataclasses import replace

from bpe_spark.commands.arguments import EncodeArguments, RunArguments
from bpe_spark.commands.count import count_words
from bpe_spark.commands.encode import encode_source
from bpe_spark.commands.inputs import open_destination
from bpe_spark.commands.train import (
    Counting,
    in_checkpoints_dialect,
    spec_of,
    train_on_tables,
    weighable_sources,
)
from bpe_spark.commands.train_weights import in_order
from bpe_spark.dedup.driver import Deduplicator
from bpe_spark.errors import named, refusal
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.separators import is_no_word
from bpe_spark.spark.runner import Runner
from bpe_spark.storage.commit import WORK_FOLDER, remove_files
from bpe_spark.storage.destination import Destination
from bpe_spark.storage.manifest import MANIFEST_NAME, Manifest
from bpe_spark.tokenizer.io.native import MODEL_FILE
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.trainers.spec import TrainerSpec
from bpe_spark.wordcount.table import open_table


def run_command(runner: Runner, arguments: RunArguments) -> Manifest:
    """An old output is replaced only when all three stages are complete."""

    def destination(name: str) -> Destination:
        return replace(whole_run, location=root / name, defers_commit=True, is_step=is_unfinished)

    root, whole_run = arguments.folder, open_destination(runner, arguments)
    is_unfinished = not (root.is_folder() and (root / "shards" / MANIFEST_NAME).exists())
    trained, shards = destination("tokenizer"), destination("shards")
    training, choice = in_order(arguments)
    if arguments.deduplicate and choice and choice.kept != choice.named:
        raise refusal(
            "With {deduplicate}, a source of weight 0 would keep texts that the others then lose. "
            "Filter it out with {where}, or run `train` and `encode` apart."
        )
    row_pad = arguments.pad if arguments.pack else None
    encoding = arguments.only(EncodeOptions, pad=row_pad)
    for name in ("eos", "bos", "pad") if row_pad else ("eos", "bos"):
        token = getattr(training, name) or ""
        # A plain byte, such as a newline, is for the shards only.
        if len(token.encode()) == 1 and token not in (training.special_tokens or ()):
            training = training.only(TrainOptions, **{name: None})
    spec = spec_of(training, arguments, [trained.location, shards.location])
    spec = in_checkpoints_dialect(replace(spec, sources=choice), trained)
    _check_encoding_ahead(spec, encoding)

    sources = weighable_sources(runner, arguments, spec)
    whole = sources[0].joined(sources[1:])
    whole.inputs.refuse_overlap(root)

    names = [f"words-{n + 1}" if spec.keeps_inputs_apart else "words" for n in range(len(sources))]
    counted = list(map(destination, names))
    deduplicator = Deduplicator(runner, sources, arguments.deduplicate, shared=root)
    for source, words in zip(sources, counted, strict=True):
        source.inputs = replace(source.inputs, notes=whole.inputs.notes)
        count_words(
            runner, source, deduplicator, spec, words, arguments, by_source=choice is not None
        )
    tables = [open_table(words.written) for words in counted]
    again = Counting(deduplicator, arguments) if training.superwords_from else None
    train_on_tables(runner, tables, list(map(str, whole.paths)), spec, trained, again)
    tokenizer = Tokenizer.load(trained.written / MODEL_FILE)
    # The tokenizer has the template by now.
    last_stage = arguments.only(
        EncodeArguments, tokenizer=tokenizer, pad=row_pad, chat_template=None
    )
    manifest = encode_source(runner, whole, tokenizer, shards, last_stage, trained.location, root)

    for each in (*counted, trained, shards):
        each.commit()
    for name in root.listing(deep=False).keys() - names if arguments.overwrite else ():
        if re.fullmatch(r"words(-\d+)?", name) and (root / name).is_folder():
            destination(name).discard()
    remove_files(root, [f"{WORK_FOLDER}/{name}" for name in (root / WORK_FOLDER).files()])
    return manifest


def _check_encoding_ahead(spec: TrainerSpec, encoding: EncodeOptions) -> None:
    """Refuse now what the last stage would refuse hours later."""
    encoding.check(spec.options.model)
    if (spec.eos, encoding.eos, encoding.eos_id, encoding.no_eos) == (None, None, None, False):
        raise refusal("The tokenizer will have no end-of-document token. Give {eos} or {no_eos}.")
    for name, token in ("eos", encoding.eos), ("bos", encoding.bos), ("pad", encoding.pad):
        if token is None or token in spec.all_special_tokens:
            continue
        if len(token.encode()) != 1:
            spec.require_special(token, name)
        elif not is_no_word(token):
            raise refusal(
                "{} takes a token's text, and documents hold {!r} too. Give an ID to {}.",
                *(named(name), token, named(f"{name}_id")),
            )
    size = spec.options.largest_size or 0
    for name in ("eos_id", "bos_id", "pad_id"):
        if size and (getattr(encoding, name) or 0) >= size:
            raise refusal("The tokenizer will have {:,} tokens. Lower {}.", size, named(name))
    if size > 1 << 16:
        encoding.check_wide_ids()
    if encoding.dtype == "uint16" and size > 1 << 16:
        raise refusal("{:,} token IDs do not fit in {dtype:uint16}. Leave {dtype} out.", size)
