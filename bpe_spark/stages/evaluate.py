"""The evaluate stage: one pass over a corpus with several tokenizers, and a report of it."""

import json
import operator
import os
import time
from dataclasses import replace

from bpe_spark.corpus.accounting import list_rejects, reading_record, warn_of_reading
from bpe_spark.corpus.options import GroupedReadOptions, ReadOptions
from bpe_spark.corpus.source import Source
from bpe_spark.corpus.tally import Tally, line_offsets
from bpe_spark.errors import refusal
from bpe_spark.evaluation.candidate import Candidate, short_names
from bpe_spark.evaluation.folder import FORMAT, JSON_NAME, PAGE_NAME, VERSION, Json, manifest_body
from bpe_spark.evaluation.options import OWN_PATTERN, EvaluateOptions
from bpe_spark.evaluation.report import build_report, check_baseline
from bpe_spark.evaluation.sums import Failure
from bpe_spark.evaluation.tasks import EvaluateTasks, Gathered
from bpe_spark.progress import log, size_text
from bpe_spark.spark.runner import Runner
from bpe_spark.stages.arguments import EvaluateArguments
from bpe_spark.stages.first_release import tokenizer_as_begun
from bpe_spark.stages.opening import open_destination, open_source, open_tokenizer
from bpe_spark.storage.manifest import Manifest
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.options import RuleFillers
from bpe_spark.tokenizer.tokenizer import Tokenizer

_MOST_REDUCERS = 64


def evaluate_stage(runner: Runner, arguments: EvaluateArguments) -> Manifest:
    reading, options = arguments.only(ReadOptions), arguments.only(EvaluateOptions)
    if options.group_field is not None:
        reading = reading.only(GroupedReadOptions, id_field=options.group_field)
    source, output = open_source(runner, arguments.input, arguments, reading), arguments.folder
    candidates = _candidates(arguments)
    if options.group_field is None and options.baseline:  # however its path is spelled
        url = arguments.location(options.baseline).url
        spellings = (str(path) for path in source.paths if path.url == url)
        options = replace(options, baseline=next(spellings, options.baseline))

    identity = source.identity | options.identity | {"id_field": None}
    identity["tokenizers"] = [[each.name, each.tokenizer.sha256] for each in candidates]
    destination = open_destination(runner, arguments)
    with OutputFolder(destination, FORMAT, VERSION, identity, source.inputs) as folder:
        if folder.finished:
            return folder.finished
        started = time.monotonic()
        manifest = _evaluate(runner, source, candidates, options, folder)
    warn_of_reading(manifest["input"], output)
    log.info(
        f"Evaluated {manifest['documents']:,} documents ({size_text(manifest['text_bytes'])}) "
        f"in {time.monotonic() - started:.1f} s. The report is {output / PAGE_NAME}."
    )
    return manifest


def _candidates(arguments: EvaluateArguments) -> list[Candidate]:
    listed = arguments.tokenizers
    names = arguments.names or short_names(
        [f"{t.kind} {t.vocab_size:,}" if isinstance(t, Tokenizer) else os.fspath(t) for t in listed]
    )
    patterns = [None if own == OWN_PATTERN else own for own in arguments.patterns]
    candidates, output = [], arguments.folder
    for each, name, own in zip(listed, names, patterns or [None] * len(names), strict=True):
        tokenizer = open_tokenizer(each, RuleFillers(pattern=own), arguments, output)
        tokenizer = tokenizer if arguments.overwrite else tokenizer_as_begun(tokenizer, output)
        candidates.append(Candidate(name, tokenizer, arguments.allow_special))
    return candidates


def _evaluate(
    runner: Runner,
    source: Source,
    candidates: list[Candidate],
    options: EvaluateOptions,
    folder: OutputFolder,
) -> Manifest:
    from bpe_spark.evaluation.page import render_page

    corpus = source.corpus(folder.work)
    if options.group_field is None:
        check_baseline(list(dict.fromkeys(file.source for file in corpus.files)), options.baseline)
    shared = [(each.tokenizer.serialize(), each.vocabulary.traits()) for each in candidates]
    tasks = EvaluateTasks(folder.work, source.options, options, runner.share(shared))
    reducers = min(runner.slots, len(corpus.splits), _MOST_REDUCERS)
    gathered, *others = runner.shuffle(
        "evaluate",
        tasks.measure,
        corpus.splits,
        corpus.nbytes,
        tasks.gather,
        reducers,
        operator.add,
    )
    for other in others:
        gathered.update(other)

    tallies = [gathered.tallies[split.index] for split in corpus.splits]
    reading = reading_record(corpus, Tally.total(tallies))
    _refuse_nothing(gathered, reading, options)
    offsets = line_offsets(corpus.splits, tallies)

    def place_of(failure: Failure) -> Json:
        file = str(corpus.files[failure.file].location).removeprefix(f"{folder.work}/")
        return {"file": file, "line": offsets[failure.split][failure.file] + failure.line}

    report = build_report(gathered, place_of, candidates, options, reading)
    texts = {JSON_NAME: json.dumps(report, indent=1) + "\n", PAGE_NAME: render_page(report)}
    files = folder.write({name: text.encode() for name, text in texts.items()})
    files += list_rejects(folder, corpus.splits, tallies)
    return folder.finish(manifest_body(report, reading), files)


def _refuse_nothing(gathered: Gathered, reading: Json, options: EvaluateOptions) -> None:
    groups, rest = gathered.groups.result()
    if not groups:
        raise refusal(
            "The input has no document to evaluate on: of its records, {:,} are empty and {:,} "
            "rejected. Check {input} and {text_field}.",
            *(reading["empty"], reading["rejected"]),
        )
    if list(groups) == [None] and rest is None:
        raise refusal(
            "No document has a value for the field {!r}. "
            "Check {group_field}, dotted if it is nested, or leave it out to group by {input}.",
            options.group_field,
        )
