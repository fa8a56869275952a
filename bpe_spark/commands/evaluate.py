"""The evaluate stage: one pass over a corpus with several tokenizers, and a report of it."""

import json
import operator
import os
import time
from dataclasses import replace

from bpe_spark.arrays import Texts
from bpe_spark.commands.arguments import EvaluateArguments
from bpe_spark.commands.chat_setup import reading_of
from bpe_spark.commands.inputs import open_destination, open_source, open_tokenizer
from bpe_spark.dedup.driver import Deduplicator
from bpe_spark.errors import refusal
from bpe_spark.evaluation.candidate import Candidate, short_names
from bpe_spark.evaluation.folder import FORMAT, JSON_NAME, PAGE_NAME, VERSION, Json, manifest_body
from bpe_spark.evaluation.options import OWN_PATTERN, EvaluateOptions
from bpe_spark.evaluation.report import build_report, check_named_groups
from bpe_spark.evaluation.sums import Failure
from bpe_spark.evaluation.tasks import EvaluateTasks, Gathered
from bpe_spark.progress import BYTES, log, size_text, sized
from bpe_spark.readers.accounting import (
    list_rejects,
    reading_record,
    require_documents,
    warn_of_reading,
)
from bpe_spark.readers.options import RecordField
from bpe_spark.readers.parallel import read_parallel
from bpe_spark.readers.source import Source, reading_identity
from bpe_spark.readers.stats import ReadStats, line_offsets
from bpe_spark.spark.runner import Runner
from bpe_spark.storage.identity import fingerprint, identity_of
from bpe_spark.storage.manifest import Manifest
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.options import RuleOverrides
from bpe_spark.tokenizer.tokenizer import Tokenizer

_MOST_REDUCERS = 64


def evaluate_command(runner: Runner, arguments: EvaluateArguments) -> Manifest:
    reading = replace(reading_of(arguments), source_field=None)
    group_field = arguments.group_field or arguments.source_field
    options = arguments.only(EvaluateOptions, group_field=group_field)
    if options.group_field is not None:
        option = "group_field" if arguments.group_field else "source_field"
        reading = replace(
            reading, other_fields=(RecordField("group", options.group_field, option),)
        )
    if not reading.exclude_ids:  # which alone reads IDs
        reading = replace(reading, id_field=None)
    source, output = open_source(runner, arguments.input, arguments, reading), arguments.folder
    candidates = _candidates(arguments)
    if options.group_field is None:
        options = _with_inputs_as_given(options, arguments, source)
    files = list(map(arguments.location, options.parity_texts))
    languages = short_names(list(map(str, files)))
    parallel = dict(zip(languages, read_parallel(files, reading), strict=True))
    identity = identity_of(
        arguments,
        **reading_identity([source]),
        baseline=options.baseline,
        group_weights=options.group_weights,
        parity_texts=[[name, fingerprint(texts.to_list())] for name, texts in parallel.items()],
        tokenizers=[[each.name, each.tokenizer.sha256] for each in candidates],
    )
    destination = open_destination(runner, arguments)
    with OutputFolder(destination, FORMAT, VERSION, identity, source.inputs) as folder:
        if folder.finished:
            return folder.finished
        started = time.monotonic()
        manifest = _evaluate(runner, source, candidates, options, parallel, folder)
    warn_of_reading(manifest["input"], output)
    log.info(
        f"Evaluated {manifest['documents']:,} documents ({size_text(manifest['text_bytes'])}) "
        f"in {time.monotonic() - started:.1f} s: {output}"
    )
    return manifest


def _with_inputs_as_given(
    options: EvaluateOptions, store: EvaluateArguments, source: Source
) -> EvaluateOptions:
    """A group that is an input may be named by any spelling of its path."""
    spellings = {path.url: str(path) for path in reversed(source.paths)}

    def spelt(name: str) -> str:
        return spellings.get(store.location(name).url, name)

    weights = tuple(f"{spelt(name)}={weight:.15f}" for name, weight in options.weight_of.items())
    baseline = options.baseline and spelt(options.baseline)
    return replace(options, baseline=baseline, group_weights=weights)


def _candidates(arguments: EvaluateArguments) -> list[Candidate]:
    listed = arguments.tokenizers
    names = arguments.names or short_names(
        [f"{t.kind} {t.vocab_size:,}" if isinstance(t, Tokenizer) else os.fspath(t) for t in listed]
    )
    patterns = [None if own == OWN_PATTERN else own for own in arguments.patterns]
    candidates, output = [], arguments.folder
    for each, name, own in zip(listed, names, patterns or [None] * len(names), strict=True):
        tokenizer = open_tokenizer(each, RuleOverrides(pattern=own), arguments, output)
        candidates.append(Candidate(name, tokenizer, arguments.allow_special))
    return candidates


def _evaluate(
    runner: Runner,
    source: Source,
    candidates: list[Candidate],
    options: EvaluateOptions,
    parallel: dict[str, Texts],
    folder: OutputFolder,
) -> Manifest:
    from bpe_spark.evaluation.page import render_page

    corpus = Deduplicator(runner, [source]).corpus(source, folder)
    if options.group_field is None:
        check_named_groups(list(dict.fromkeys(file.source for file in corpus.files)), options)
    shared = [(each.tokenizer.serialize(), each.vocabulary.traits()) for each in candidates]
    tasks = EvaluateTasks(folder.work, source.options, options, runner.share(shared))
    reducers = min(runner.slots, len(corpus.splits), _MOST_REDUCERS)
    gathered, *others = runner.shuffle(
        sized("Evaluating", corpus.nbytes, BYTES),
        tasks.measure,
        corpus.splits,
        corpus.nbytes,
        tasks.gather,
        reducers,
        operator.add,
    )
    for other in others:
        gathered.update(other)

    split_stats = [gathered.split_stats[split.index] for split in corpus.splits]
    total = ReadStats.total(split_stats)
    reading = reading_record(corpus, total)
    require_documents(source.options, total)
    _require_groups(gathered, options)
    offsets = line_offsets(corpus.splits, split_stats)

    def place_of(failure: Failure) -> Json:
        file = str(corpus.files[failure.file].location).removeprefix(f"{folder.work}/")
        return {"file": file, "line": offsets[failure.split][failure.file] + failure.line}

    report = build_report(gathered, place_of, candidates, options, reading, parallel)
    texts = {JSON_NAME: json.dumps(report, indent=1) + "\n", PAGE_NAME: render_page(report)}
    files = folder.write({name: text.encode() for name, text in texts.items()})
    files += list_rejects(folder, corpus.splits, split_stats)
    return folder.finish(manifest_body(report, reading), files)


def _require_groups(gathered: Gathered, options: EvaluateOptions) -> None:
    groups, rest = gathered.groups.result()
    if list(groups) == [None] and rest is None:
        raise refusal(
            "No document has a value for the field {!r}. "
            "Check {group_field}, dotted if it is nested, or leave it out to group by {input}.",
            options.group_field,
        )
