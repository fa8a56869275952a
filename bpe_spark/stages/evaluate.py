"""The evaluate stage: one pass over a corpus with several tokenizers, and a report of it."""

import json
import operator
import os
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, TypeAlias

from bpe_spark.corpus.accounting import list_rejects, reading_record, warn_of_reading
from bpe_spark.corpus.listing.plan import Corpus
from bpe_spark.corpus.options import GroupedReadOptions, ReadOptions
from bpe_spark.corpus.tally import Tally, line_offsets
from bpe_spark.errors import BpeSparkError
from bpe_spark.evaluation.candidate import Candidate, short_names
from bpe_spark.evaluation.folder import FORMAT, JSON_NAME, PAGE_NAME, VERSION, Json, manifest_body
from bpe_spark.evaluation.options import OWN_PATTERN, EvaluateOptions
from bpe_spark.evaluation.report import Measured, build_report, check_baseline
from bpe_spark.evaluation.sums import Failure
from bpe_spark.evaluation.tasks import EvaluateTasks, Gathered
from bpe_spark.progress import log, size_text
from bpe_spark.spark.classic import Cluster
from bpe_spark.spark.frames import Source
from bpe_spark.stages.run import Documents, Stages, sort_options
from bpe_spark.storage import Location, PathLike
from bpe_spark.storage.manifest import FileRecord, Manifest, write_recorded
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.tokenizer import Tokenizer

Tokenizers: TypeAlias = Tokenizer | PathLike | Sequence[Tokenizer | PathLike]
_MOST_REDUCERS = 64


def evaluate_tokenizers(
    stages: Stages,
    documents: Documents,
    tokenizers: Tokenizers,
    output: PathLike,
    names: Sequence[str] = (),
    patterns: Sequence[str] = (),
    **given: Any,
) -> Manifest:
    reading, options = sort_options(given, ReadOptions, EvaluateOptions)
    if options.group_field is not None:
        reading = GroupedReadOptions(**asdict(reading) | {"id_field": options.group_field})
    source, location = stages.source(documents, reading), stages.location(output)
    candidates = _load(stages, tokenizers, names, patterns, options, location)
    if options.group_field is None and options.baseline:  # however its path is spelled
        url = stages.location(options.baseline).url
        spellings = (str(path) for path in source.paths if path.url == url)
        options = replace(options, baseline=next(spellings, options.baseline))
    identity = source.identity | asdict(options) | {"id_field": None}
    identity["tokenizers"] = [[each.name, each.tokenizer.sha256] for each in candidates]
    with OutputFolder(
        location, FORMAT, VERSION, identity, inputs=source.paths, overwrite=stages.overwrite
    ) as folder:
        if folder.finished:
            return folder.finished
        started = time.monotonic()
        manifest = _run(stages.cluster, source, candidates, options, folder)
    warn_of_reading(manifest["input"], location)
    log.info(
        f"Evaluated {manifest['documents']:,} documents ({size_text(manifest['text_bytes'])}) "
        f"in {time.monotonic() - started:.1f} s. The report is {location / PAGE_NAME}."
    )
    return manifest


def _load(
    stages: Stages,
    tokenizers: Tokenizers,
    names: Sequence[str],
    patterns: Sequence[str],
    options: EvaluateOptions,
    output: Location,
) -> list[Candidate]:
    listed = [tokenizers] if isinstance(tokenizers, Tokenizer | str | os.PathLike) else tokenizers
    if not listed:
        raise BpeSparkError("The list of tokenizers is empty. Name at least one.")
    for flag, values in (("--name", names), ("--pattern", patterns)):
        if values and len(values) != len(listed):
            raise BpeSparkError(
                f"{flag} is given {len(values)} times and --tokenizer {len(listed)} times. "
                "Give one for each, in the same order."
            )
    if len(set(names)) != len(names):
        raise BpeSparkError("Two tokenizers have the same --name. Give each its own.")
    names = names or short_names(
        [f"{t.kind} {t.vocab_size:,}" if isinstance(t, Tokenizer) else os.fspath(t) for t in listed]
    )
    candidates = []
    for each, name, own in zip(listed, names, patterns or [OWN_PATTERN] * len(names), strict=True):
        stages.protect(each, output)
        if not isinstance(each, Tokenizer):
            pattern = None if own == OWN_PATTERN else own
            each = Tokenizer.load(each, pattern=pattern, storage_options=stages.storage_options)
        candidates.append(Candidate(name, each, options.allow_special))
    return candidates


def _run(
    cluster: Cluster,
    source: Source,
    candidates: list[Candidate],
    options: EvaluateOptions,
    folder: OutputFolder,
) -> Manifest:
    corpus = source.corpus(cluster, folder.work)
    if options.group_field is None:
        check_baseline(list(dict.fromkeys(file.source for file in corpus.files)), options.baseline)
    gathered = _measure(cluster, corpus, source.options, candidates, options, folder.work)
    tallies = [gathered.tallies[split.index] for split in corpus.splits]
    reading = reading_record(corpus, Tally.total(tallies))
    _refuse_nothing(gathered, reading, options)
    offsets = line_offsets(corpus.splits, tallies)

    def place_of(failure: Failure) -> tuple[str, int]:
        file = str(corpus.files[failure.file].location).removeprefix(f"{folder.work}/")
        return file, offsets[failure.split][failure.file] + failure.line

    tokens = [gathered.tokens[index] for index in range(len(candidates))]
    report = build_report(Measured(gathered.groups, tokens, place_of), candidates, options, reading)
    files = _write(report, folder)
    if reading["rejected"]:
        files.append(list_rejects(folder, corpus.splits, tallies))
    return folder.finish(manifest_body(report, reading), files)


def _measure(
    cluster: Cluster,
    corpus: Corpus,
    reading: ReadOptions,
    candidates: list[Candidate],
    options: EvaluateOptions,
    work: Location,
) -> Gathered:
    shared = [(each.tokenizer.serialize(), each.vocabulary.traits()) for each in candidates]
    tasks = EvaluateTasks(work, reading, options, cluster.context.broadcast(shared))
    sums = cluster.spread(corpus.splits, corpus.nbytes).mapPartitions(tasks.measure)
    reduced = sums.reduceByKey(operator.add, min(sums.getNumPartitions(), _MOST_REDUCERS))
    gathered, *others = cluster.collect("evaluate", reduced.mapPartitions(tasks.gather))
    for other in others:
        gathered.update(other)
    return gathered


def _refuse_nothing(gathered: Gathered, reading: Json, options: EvaluateOptions) -> None:
    named, rest = gathered.groups.result()
    if not named:
        raise BpeSparkError(
            f"The input has no document to evaluate on: of its records, {reading['empty']:,} are "
            f"empty and {reading['rejected']:,} rejected. Check --input and --text-field."
        )
    if list(named) == [None] and rest is None:
        raise BpeSparkError(
            f"No document has a value for the field {options.group_field!r}. "
            "Check --group-field, dotted if it is nested, or leave it out to group by --input."
        )


def _write(report: Json, folder: OutputFolder) -> list[FileRecord]:
    from bpe_spark.evaluation.page import render_page

    files = {JSON_NAME: json.dumps(report, indent=1) + "\n", PAGE_NAME: render_page(report)}
    folder.announce(files)
    return [write_recorded(folder.location, name, text.encode()) for name, text in files.items()]
