"""The `evaluate` command: measure several tokenizers in one pass over a corpus, and report."""

import json
import operator
import os
import time
from dataclasses import replace

from bpe_spark.arrays import Texts
from bpe_spark.commands.arguments import EvaluateArguments, read_options
from bpe_spark.commands.inputs import open_destination, open_source, open_tokenizer
from bpe_spark.dedup.driver import Deduplicator
from bpe_spark.errors import refusal
from bpe_spark.evaluation.candidate import Candidate, short_names
from bpe_spark.evaluation.folder import (
    FORMAT,
    JSON_NAME,
    PAGE_NAME,
    VERSION,
    EvaluationManifest,
    Json,
)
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
from bpe_spark.readers.discovery.plan import Corpus
from bpe_spark.readers.options import ReadOptions, RecordField
from bpe_spark.readers.parallel import read_parallel
from bpe_spark.readers.source import Source, reading_identity
from bpe_spark.readers.stats import ReadStats, line_offsets
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import PathLike
from bpe_spark.storage.identity import fingerprint, identity_of
from bpe_spark.storage.manifest import FileRecord, StoredManifest
from bpe_spark.storage.options import StoreOptions
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.options import RuleOverrides
from bpe_spark.tokenizer.tokenizer import Tokenizer

_MOST_REDUCERS = 64


def evaluate_command(runner: Runner, arguments: EvaluateArguments) -> StoredManifest:
    group_field = arguments.group_field or arguments.source_field
    options = arguments.only(EvaluateOptions, group_field=group_field)
    reading = _read_options(arguments, group_field)
    source = open_source(runner, arguments.input, arguments, reading)
    candidates = _open_candidates(arguments)
    if group_field is None:
        options = _with_input_names(options, arguments, source)
    parallel_files = list(map(arguments.location, options.parity_texts))
    languages = short_names(list(map(str, parallel_files)))
    parallel = dict(zip(languages, read_parallel(parallel_files, reading), strict=True))
    identity = identity_of(
        arguments,
        **reading_identity([source]),
        baseline=options.baseline,
        group_weights=options.group_weights,
        parity_texts=[[name, fingerprint(texts.to_list())] for name, texts in parallel.items()],
        tokenizers=[[candidate.name, candidate.tokenizer.sha256] for candidate in candidates],
    )
    destination = open_destination(runner, arguments)
    with OutputFolder(destination, FORMAT, VERSION, identity, source.inputs) as folder:
        if folder.finished:
            return folder.finished
        started = time.monotonic()
        corpus = Deduplicator(runner, [source]).corpus(source, folder)
        if group_field is None:
            check_named_groups(list(dict.fromkeys(file.source for file in corpus.files)), options)
        gathered = _measure(runner, source, corpus, candidates, options, folder)
        manifest, files = _write_report(
            gathered, source, corpus, candidates, options, parallel, folder
        )
        stored = folder.finish(manifest, files)
    warn_of_reading(manifest.input, arguments.folder)
    log.info(
        f"Evaluated {manifest.documents:,} documents ({size_text(manifest.text_bytes)}) "
        f"in {time.monotonic() - started:.1f} s: {arguments.folder}"
    )
    return stored


def _read_options(arguments: EvaluateArguments, group_field: str | None) -> ReadOptions:
    """Read each document's group in place of its source, and its ID only for a blocklist."""
    reading = replace(read_options(arguments), source_field=None)
    if group_field is not None:
        option = "group_field" if arguments.group_field else "source_field"
        reading = replace(reading, other_fields=(RecordField("group", group_field, option),))
    return reading if reading.exclude_ids else replace(reading, id_field=None)


def _open_candidates(arguments: EvaluateArguments) -> list[Candidate]:
    """Load the tokenizers to compare, each with its name in the report."""
    tokenizers = arguments.tokenizers
    names = arguments.names or short_names(list(map(_describe, tokenizers)))
    patterns = arguments.patterns or [OWN_PATTERN] * len(names)
    candidates = []
    for tokenizer, name, pattern in zip(tokenizers, names, patterns, strict=True):
        overrides = RuleOverrides(pattern=None if pattern == OWN_PATTERN else pattern)
        loaded = open_tokenizer(tokenizer, overrides, arguments, [arguments.folder])
        candidates.append(Candidate(name, loaded, arguments.allow_special))
    return candidates


def _describe(tokenizer: Tokenizer | PathLike) -> str:
    if isinstance(tokenizer, Tokenizer):
        return f"{tokenizer.kind} {tokenizer.vocab_size:,}"
    return os.fspath(tokenizer)


def _with_input_names(
    options: EvaluateOptions, store: StoreOptions, source: Source
) -> EvaluateOptions:
    """Respell the groups that options name as the inputs are spelled, so that any path will do."""
    spellings = {path.url: str(path) for path in reversed(source.paths)}

    def respelled(name: str) -> str:
        return spellings.get(store.location(name).url, name)

    weights = (f"{respelled(name)}={weight:.15f}" for name, weight in options.weight_of.items())
    baseline = options.baseline and respelled(options.baseline)
    return replace(options, baseline=baseline, group_weights=tuple(weights))


def _measure(
    runner: Runner,
    source: Source,
    corpus: Corpus,
    candidates: list[Candidate],
    options: EvaluateOptions,
    folder: OutputFolder,
) -> Gathered:
    """Encode the corpus with every candidate, and add up the tasks' measurements."""
    tokenizers = [
        (candidate.tokenizer.serialize(), candidate.vocabulary.traits()) for candidate in candidates
    ]
    tasks = EvaluateTasks(folder.work, source.options, options, runner.share(tokenizers))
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
    return gathered


def _write_report(
    gathered: Gathered,
    source: Source,
    corpus: Corpus,
    candidates: list[Candidate],
    options: EvaluateOptions,
    parallel: dict[str, Texts],
    folder: OutputFolder,
) -> tuple[EvaluationManifest, list[FileRecord]]:
    """Write the report as JSON and as a page, and return the manifest and the files."""
    from bpe_spark.evaluation.page import render_page

    split_stats = [gathered.split_stats[split.index] for split in corpus.splits]
    total = ReadStats.total(split_stats)
    reading = reading_record(corpus, total)
    require_documents(source.options, total)
    _require_groups(gathered, options)
    offsets = line_offsets(corpus.splits, split_stats)

    def place_of(failure: Failure) -> Json:
        file = str(corpus.files[failure.file].location).removeprefix(f"{folder.work}/")
        return {"file": file, "line": offsets[failure.split][failure.file] + failure.line}

    report = build_report(gathered, place_of, candidates, options, reading.to_json(), parallel)
    texts = {JSON_NAME: json.dumps(report, indent=1) + "\n", PAGE_NAME: render_page(report)}
    files = folder.write({name: text.encode() for name, text in texts.items()})
    files += list_rejects(folder, corpus.splits, split_stats)
    return EvaluationManifest.from_report(report, reading), files


def _require_groups(gathered: Gathered, options: EvaluateOptions) -> None:
    """Refuse a `group_field` that no document has."""
    groups, other_groups = gathered.groups.result()
    if list(groups) == [None] and other_groups is None:
        raise refusal(
            "No document has a value for the field {!r}. "
            "Check {group_field}, dotted if it is nested, or leave it out to group by {input}.",
            options.group_field,
        )
