"""The encode stage: documents to token shards.

list     `open_source` finds the files
plan     they are cut into input splits, and those are grouped by the tokens that they will give
read     in a task, `SplitEncoder` reads a split's records as documents, encodes and frames them
write    the same task streams them into drafts of shards
publish  the drafts get their names, and move into place with the manifest
"""

import time
from dataclasses import replace

from bpe_spark.chat.settings import ChatSettings
from bpe_spark.commands import append as appending
from bpe_spark.commands.arguments import EncodeArguments, EncodingArguments
from bpe_spark.commands.chat_setup import chat_settings, reading_for, reading_of
from bpe_spark.commands.estimate import estimate_tokens
from bpe_spark.commands.inputs import open_destination, open_source, open_tokenizer
from bpe_spark.commands.publish import ReadyShards, name_and_index, publish
from bpe_spark.commands.shard_summary import describe_encoding, summarize
from bpe_spark.commands.sharding import Sharder
from bpe_spark.dedup.driver import Deduplicator
from bpe_spark.errors import Message
from bpe_spark.mixing.ranges import RangeReader, ranges_of
from bpe_spark.mixing.sampling import SourceSampling
from bpe_spark.mixing.source_shards import Size, Sizes, source_shards_of, source_stats
from bpe_spark.progress import log
from bpe_spark.readers.accounting import list_rejects, require_documents, require_source_field
from bpe_spark.readers.discovery.plan import Corpus
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.source import Source, reading_identity
from bpe_spark.readers.stats import ReadStats, line_offsets
from bpe_spark.shards.checks import (
    require_choice_of_special,
    require_each_split,
    require_ids,
    require_readable,
)
from bpe_spark.shards.encoding import SplitEncoder
from bpe_spark.shards.folder import FORMAT, TOKENIZER_FOLDER, VERSION, ShardFolder
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.separators import config_names_separator, layout_for
from bpe_spark.shards.shared_tokenizer import SharedTokenizer
from bpe_spark.shards.writing.plan import groups_of
from bpe_spark.shards.writing.staged import StagedShard
from bpe_spark.shards.writing.tasks import Written
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location
from bpe_spark.storage.commit import clear_work, complete_commit, holds_output
from bpe_spark.storage.destination import Destination, locked
from bpe_spark.storage.identity import Identity, fingerprint, identity_of
from bpe_spark.storage.inputs import INPUTS_NAME
from bpe_spark.storage.manifest import Manifest, verify_sizes
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.exports import carried_settings
from bpe_spark.tokenizer.io.hugging_face.chat_files import ChatFiles
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel
from bpe_spark.tokenizer.options import RuleOverrides
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.trainers.options import DEFAULT_SPECIAL_TOKEN


def encode_command(runner: Runner, arguments: EncodeArguments) -> Manifest:
    output = arguments.folder
    tokenizer, reading = tokenizer_and_reading(arguments, output)
    source = open_source(runner, arguments.input, arguments, reading)
    destination = open_destination(runner, arguments)
    if arguments.append and holds_output(output):
        return _append(runner, source, tokenizer, destination, arguments)
    return encode_source(runner, source, tokenizer, destination, arguments)


def tokenizer_and_reading(
    arguments: EncodingArguments, *output: Location
) -> tuple[Tokenizer, ReadOptions]:
    tokenizer = open_tokenizer(
        arguments.tokenizer, arguments.only(RuleOverrides), arguments, *output
    )
    tokenizer = _with_end_token(tokenizer, arguments.eos_id)
    reading, chat = reading_of(arguments), None
    if arguments.append:
        trusted = appending.earlier_patterns(*output) if output else reading.filters
        reading = replace(reading, trusted_patterns=trusted)
    if reading.conversations:
        limit, allow_special = reading.max_document_bytes, bool(arguments.allow_special)
        chat = chat_settings(tokenizer, arguments, arguments, limit, allow_special, *output)
    return tokenizer, reading_for(reading, arguments, chat)


def encode_source(
    runner: Runner,
    source: Source,
    tokenizer: Tokenizer,
    destination: Destination,
    arguments: EncodeArguments,
    tokenizer_at: Location | None = None,
    hashed_in: Location | None = None,
) -> Manifest:
    """`run` says which folder will hold the tokenizer, and where the input was hashed for words."""
    output, options = destination.location, arguments.only(EncodeOptions)
    name = tokenizer_at or tokenizer.origin.loadable_name or output / TOKENIZER_FOLDER
    layout = _layout(source, tokenizer, options, str(name))
    if not config_names_separator(tokenizer, layout):  # nanotron would find no document's end
        layout = _layout(source, tokenizer, options, str(output / TOKENIZER_FOLDER))
    require_readable(layout, tokenizer, options)
    identity = _identity(source, tokenizer, arguments, layout)
    with OutputFolder(destination, FORMAT, VERSION, identity, source.inputs) as folder:
        if folder.finished:
            return folder.finished
        started = time.monotonic()
        _tell_of_markup(source.options, tokenizer)
        shards = _write(runner, source, tokenizer, folder, options, layout, hashed_in=hashed_in)
        manifest = publish(folder, shards, tokenizer, _chat_files(source.options.chat))
    summarize(manifest, output, time.monotonic() - started)
    return manifest


def _write(
    runner: Runner,
    source: Source,
    tokenizer: Tokenizer,
    folder: OutputFolder,
    options: EncodeOptions,
    layout: Layout,
    old: ShardFolder | None = None,
    hashed_in: Location | None = None,
) -> ReadyShards:
    """`old` is the folder whose shards these are to follow."""
    shared = SharedTokenizer(tokenizer.sha256, runner.share(tokenizer.serialize()))
    encoder = SplitEncoder(folder.work, source.options, options, layout, False, shared)
    deduplicator = Deduplicator(runner, [source], options.deduplicate, hashed_in)
    if old:
        deduplicator.history = appending.history_of(old, encoder)
    corpus = deduplicator.corpus(source, folder, options.most_split_bytes)
    encoder = replace(encoder, has_cut_files=corpus.has_cut_files)
    sharder = Sharder("Encoding", runner, folder, layout, options)
    if options.shuffle:
        encoded = sharder.write_parts(corpus.splits, encoder.read, options.shares)
        written = _shuffled(runner, sharder, encoded, options)
    else:
        encoded = written = _in_order(runner, sharder, folder, corpus, encoder)
    staged_shards = {split: sharder.balance(written, split) for split in options.splits}

    by_split = {index: counts for task in encoded for index, counts in task.counts.items()}
    counts = [by_split[split.index] for split in corpus.splits]
    split_stats = [own.stats for own in counts]
    lines_before = [max(own.values()) for own in line_offsets(corpus.splits, split_stats)]
    total = ReadStats.total(split_stats)
    sizes = _source_sizes(runner, sharder, staged_shards, source.options, total)
    require_documents(source.options, total, is_append=old is not None)
    require_choice_of_special(options, counts)
    if old is None:
        require_source_field(source.options, set().union(*sizes.values()), total)
        require_ids(source.id_field, counts)
        require_each_split(staged_shards, options)
    earlier = {split: len(old.shards(split)) for split in options.splits} if old else {}
    shards = name_and_index(runner, sharder.tasks, staged_shards, lines_before, earlier)
    shards.body.update(describe_encoding(shards.body, corpus, counts, tokenizer, sizes))
    shards.body["id_lists"] = [source.id_list.fingerprint] if source.id_list else []
    shards.files.extend(
        list_rejects(folder, corpus.splits, split_stats) + deduplicator.keep_left_out(folder)
    )
    return shards


def _source_sizes(
    runner: Runner,
    sharder: Sharder,
    staged_shards: dict[str, list[StagedShard]],
    reading: ReadOptions,
    total: ReadStats,
) -> Sizes:
    """Without a field the sources are the inputs, in their order, even one that gave nothing."""
    tasks, inputs = sharder.tasks, [] if reading.source_field else list(total.sources)
    only = inputs[0] if len(inputs) == 1 else None
    shards = {
        split: [staged_shard.shard(tasks.work, tasks.layout) for staged_shard in own]
        for split, own in staged_shards.items()
    }
    sizes = source_stats(
        runner, {split: source_shards_of(own, source=only) for split, own in shards.items()}
    )
    return {split: dict.fromkeys(inputs, Size()) | own for split, own in sizes.items()}


def _in_order(
    runner: Runner, sharder: Sharder, folder: OutputFolder, corpus: Corpus, encoder: SplitEncoder
) -> list[Written]:
    """Each token is written once, unless there are too few shards to give each slot a task."""
    capacity, shares = sharder.tasks.capacity, encoder.options.shares
    tokens = estimate_tokens(runner, folder, corpus, encoder)
    groups = groups_of("groups", corpus.splits, tokens, int(capacity / max(shares.values())))
    shards = max(len(groups), sum(tokens) / capacity)
    if shards < min(runner.slots, len(corpus.splits)):
        return sharder.write_groups_by_parts(groups, encoder.read, shares)
    return sharder.write_groups(groups, encoder.read, shares)


def _shuffled(
    runner: Runner, sharder: Sharder, parts: list[Written], options: EncodeOptions
) -> list[Written]:
    """As a mix of one source, the parts, that draws every document once."""
    tasks, source_shards = sharder.tasks, {}
    for split in options.splits:
        staged_shards = (
            staged_shard for part in parts for staged_shard in part.staged_shards[split]
        )
        shards = [
            staged_shard.shard(tasks.work, tasks.layout.bare) for staged_shard in staged_shards
        ]
        source_shards[split] = source_shards_of(shards, source="parts")
    samplings = {
        split: SourceSampling.of_all(own)
        for split, own in source_stats(runner, source_shards).items()
    }
    ranges = [
        item
        for split in source_shards
        for item in ranges_of(split, source_shards[split], samplings[split])
    ]
    return sharder.write_shuffled(ranges, RangeReader(options.seed, samplings))


def _append(
    runner: Runner,
    source: Source,
    tokenizer: Tokenizer,
    destination: Destination,
    arguments: EncodeArguments,
) -> Manifest:
    """The new files are a run of their own inside the work folder, whose shards join the old."""
    output, started = destination.location, time.monotonic()
    source.inputs.refuse_overlap(output)
    with locked(output):
        complete_commit(output, runner.map)
        old = ShardFolder.open(output)
        verify_sizes(output, old.manifest["files"])
        options = appending.with_folders_layout(arguments.only(EncodeOptions), old.layout)
        layout = _layout(source, tokenizer, options, old.layout.tokenizer_name or "")
        appending.require_same_options(old, _identity(source, tokenizer, arguments, layout))
        seen = appending.seen_files(old, source, arguments)
        new = appending.new_files(runner, source, seen, arguments)
        new.id_list = appending.new_list(old, source)
        if not new.files:
            appending.require_deduplicated(old, options)
        if not (new.files or new.id_list):
            if (output / appending.ADDITION).files():
                clear_work(output)
            log.info(f"{output} already has all {len(seen):,} files. There is nothing to append.")
            return old.manifest
        identity = _identity(new, tokenizer, arguments, layout)
        identity["after"] = old.manifest["xxh3_128"]
        inner = replace(destination, location=output / appending.ADDITION, overwrite=True)
        with OutputFolder(inner, FORMAT, VERSION, identity, new.inputs) as folder:
            shards = _write(runner, new, tokenizer, folder, options, old.layout, old)
            shards.files.extend(folder.write({INPUTS_NAME: new.inputs.stored}))
        manifest = appending.join(old, shards, identity, runner.map)
    if new.files:
        summarize(shards.body | {"identity": identity}, output, time.monotonic() - started)
    else:
        log.info("There is no new file. The list names no old document, and is kept for appends.")
    log.info(
        f"{output} now has {manifest['documents']:,} documents and {manifest['tokens']:,} tokens."
    )
    return manifest


def _layout(
    source: Source, tokenizer: Tokenizer, options: EncodeOptions, tokenizer_name: str
) -> Layout:
    options.check(tokenizer.kind, tokenizer.engine)
    return layout_for(options, tokenizer, tokenizer_name, source.options)


def _identity(
    source: Source, tokenizer: Tokenizer, arguments: EncodeArguments, layout: Layout
) -> Identity:
    reading = source.options
    return identity_of(
        arguments,
        **reading_identity([source]),
        **layout.settled,
        **(reading.chat.settled if reading.chat else {}),
        loss_on=reading.loss_on,
        tokenizer=tokenizer.sha256,
        tokenizer_config=fingerprint((tokenizer.leading_tokens, carried_settings(tokenizer))),
        **dict.fromkeys(RuleOverrides.declared),  # the tokenizer has taken them in
        eos=layout.eos_id,
        no_eos=layout.eos_id is None,
        bos=layout.bos_id,
        **dict.fromkeys(("eos_id", "bos_id", "no_bos")),  # other ways to give those
        allow_special=bool(arguments.allow_special),
        dropout=float(arguments.dropout or 0),
        seed=arguments.seed if arguments.shuffle or arguments.dropout else 0,
    )


def _tell_of_markup(reading: ReadOptions, tokenizer: Tokenizer) -> None:
    """A mistyped special token is ordinary text, and nothing else would show it."""
    if reading.chat and reading.chat.date:
        log.info(
            Message("The chat template prints the date {}; {chat_date} sets it.", reading.chat.date)
        )
    if reading.text_template:
        found = reading.template.spelled(tokenizer.special_tokens)
        log.info(f"Special tokens in the template: {' '.join(found) or 'none'}")


def _chat_files(chat: ChatSettings | None) -> ChatFiles | None:
    if chat is None:
        return None
    given = {name: chat.variables.get(name) for name in ("bos_token", "eos_token")}
    roles = {name: token for name, token in given.items() if isinstance(token, str)}
    return ChatFiles(chat.templates, roles)


def _with_end_token(tokenizer: Tokenizer, eos_id: int | None) -> Tokenizer:
    """A bare rank file has no token for the ID that ends its model's documents."""
    model = tokenizer.model
    if not isinstance(model, BpeModel) or model.added_tokens or (eos_id or 0) < model.vocab_size:
        return tokenizer
    end = AddedToken(eos_id or 0, DEFAULT_SPECIAL_TOKEN)
    named = f"The tokenizer has no special tokens, so the ID {eos_id} is named {end.content}"
    log.warning(Message("{}. For its true name, use {special_tokens}.", named))
    return Tokenizer.from_model(replace(model, added_tokens=(end,)))
