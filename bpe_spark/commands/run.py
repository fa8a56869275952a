"""The `run` command: count, train and encode in turn, into `words`, `tokenizer` and `shards`.

An old output is replaced only when all three are complete.
"""

import re
from dataclasses import replace

from bpe_spark.commands.arguments import EncodeArguments, RunArguments
from bpe_spark.commands.count import count_words
from bpe_spark.commands.encode import encode_source
from bpe_spark.commands.inputs import open_destination
from bpe_spark.commands.train import CorpusCounter, spec_of, train_on_tables, weighable_sources
from bpe_spark.dedup.driver import Deduplicator
from bpe_spark.errors import named, refusal
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.separators import is_no_word
from bpe_spark.spark.runner import Runner
from bpe_spark.storage.commit import WORK_FOLDER, remove_files
from bpe_spark.storage.destination import Destination
from bpe_spark.storage.manifest import MANIFEST_NAME, StoredManifest
from bpe_spark.tokenizer.io.native import MODEL_FILE
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.trainers.source_choice import choose_sources
from bpe_spark.trainers.spec import TrainerSpec
from bpe_spark.trainers.training import with_checkpoints_dialect
from bpe_spark.wordcount.table import open_table


def run_command(runner: Runner, arguments: RunArguments) -> StoredManifest:
    """Run the three commands, and return the manifest of the shards."""
    root, root_destination = arguments.folder, open_destination(runner, arguments)
    is_unfinished = not (root.is_folder() and (root / "shards" / MANIFEST_NAME).exists())

    def subfolder(name: str) -> Destination:
        return replace(
            root_destination, location=root / name, defers_commit=True, is_step=is_unfinished
        )

    # Settle the options of all three, so that a mistake is refused before any work is done.
    tokenizer_folder, shards_folder = subfolder("tokenizer"), subfolder("shards")
    training, choice = choose_sources(arguments, arguments.source_field)
    if arguments.deduplicate and choice and choice.kept != choice.named:
        raise refusal(
            "With {deduplicate}, a source of weight 0 would keep texts that the others then lose. "
            "Filter it out with {where}, or run `train` and `encode` apart."
        )
    row_pad = arguments.pad if arguments.pack else None
    encoding = arguments.only(EncodeOptions, pad=row_pad)
    training = _without_byte_separators(training, pads_rows=bool(row_pad))
    spec = spec_of(training, arguments, [tokenizer_folder.location, shards_folder.location])
    spec = with_checkpoints_dialect(replace(spec, sources=choice), tokenizer_folder)
    _require_encodable(spec, encoding)
    sources = weighable_sources(runner, arguments, spec)
    corpus = sources[0].joined(sources[1:])
    corpus.inputs.refuse_overlap(root)

    # Count.
    table_names = ["words"]
    if spec.keeps_inputs_apart:
        table_names = [f"words-{number}" for number in range(1, len(sources) + 1)]
    table_folders = list(map(subfolder, table_names))
    deduplicator = Deduplicator(runner, sources, arguments.deduplicate, shared=root)
    for source, folder in zip(sources, table_folders, strict=True):
        source.inputs = replace(source.inputs, notes=corpus.inputs.notes)
        count_words(
            runner, source, deduplicator, spec, folder, arguments, by_source=choice is not None
        )

    # Train. Superwords count the corpus a second time, as phrases.
    tables = [open_table(folder.written) for folder in table_folders]
    counter = None
    if training.superwords_from:
        counter = CorpusCounter(deduplicator, arguments, tokenizer_folder)
    train_on_tables(runner, tables, list(map(str, corpus.paths)), spec, tokenizer_folder, counter)

    # Encode. The chat template is part of the tokenizer by now.
    tokenizer = Tokenizer.load(tokenizer_folder.written / MODEL_FILE)
    encode_arguments = arguments.only(
        EncodeArguments, tokenizer=tokenizer, pad=row_pad, chat_template=None
    )
    manifest = encode_source(
        runner,
        corpus,
        tokenizer,
        shards_folder,
        encode_arguments,
        tokenizer_folder=tokenizer_folder.location,
        hashes_folder=root,
    )

    # Replace the old outputs, and remove the word tables that this run has no use for.
    for folder in (*table_folders, tokenizer_folder, shards_folder):
        folder.commit()
    if arguments.overwrite:
        for name in root.listing(deep=False).keys() - table_names:
            if re.fullmatch(r"words(-\d+)?", name) and (root / name).is_folder():
                subfolder(name).discard()
    remove_files(root, [f"{WORK_FOLDER}/{name}" for name in (root / WORK_FOLDER).files()])
    return manifest


def _without_byte_separators(training: TrainOptions, pads_rows: bool) -> TrainOptions:
    """Hide from training a separator that is one plain byte, such as a newline.

    Only the shards use it, and it needs no special token.
    """
    for name in ("eos", "bos", "pad") if pads_rows else ("eos", "bos"):
        token = getattr(training, name) or ""
        if len(token.encode()) == 1 and token not in (training.special_tokens or ()):
            training = training.only(TrainOptions, **{name: None})
    return training


def _require_encodable(spec: TrainerSpec, encoding: EncodeOptions) -> None:
    """Refuse at once the options that `encode` would refuse after hours of training."""
    encoding.check(spec.options.model)
    if (
        spec.eos is None
        and encoding.eos is None
        and encoding.eos_id is None
        and not encoding.no_eos
    ):
        raise refusal("The tokenizer will have no end-of-document token. Give {eos} or {no_eos}.")
    for name, token in ("eos", encoding.eos), ("bos", encoding.bos), ("pad", encoding.pad):
        if token is None or token in spec.all_special_tokens:
            continue
        if len(token.encode()) != 1:
            spec.require_special(token, name)
        elif not is_no_word(token):
            raise refusal(
                "{} takes a token's text, and documents hold {!r} too. Give an ID to {}.",
                named(name),
                token,
                named(f"{name}_id"),
            )
    size = spec.options.largest_size or 0
    for name in ("eos_id", "bos_id", "pad_id"):
        if size and (getattr(encoding, name) or 0) >= size:
            raise refusal("The tokenizer will have {:,} tokens. Lower {}.", size, named(name))
    if size > 1 << 16:
        encoding.check_wide_ids()
    if encoding.dtype == "uint16" and size > 1 << 16:
        raise refusal("{:,} token IDs do not fit in {dtype:uint16}. Leave {dtype} out.", size)
