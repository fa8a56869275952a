"""Train models from word tables on Spark: size the slices, pick an exchange and run the loop."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from bpe_spark.errors import BpeSparkError, Message, refusal
from bpe_spark.progress import log
from bpe_spark.spark.failures import UnreachableError
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location
from bpe_spark.trainers.exchange.jobs import JobExchange
from bpe_spark.trainers.exchange.leaders import learn_over_sockets
from bpe_spark.trainers.loop import Learned, Training
from bpe_spark.trainers.slicing import NO_WORDS, Slicer, SliceRows, count_slices
from bpe_spark.trainers.spec import TrainerSpec
from bpe_spark.wordcount.table import TablePart, WordTable
from bpe_spark.wordcount.tasks import repartition_words, write_part

_COMBINED_PARTITION_BYTES = 128 << 20


def learn_from(
    runner: Runner,
    tables: Sequence[WordTable],
    weighed: list[dict[str, Any]] | None,
    spec: TrainerSpec,
    work: Location,
    check_lock: Callable[[], None],
) -> Learned:
    """Train a model for each size in the spec, going on from any checkpoint in `work`.

    `weighed` is what `weights.weigh_sources` returned, if the tables have weights.
    """
    from bpe_spark.trainers.learners import learner_for

    def count_characters(marking: int) -> Counter[int]:
        counts = runner.map(
            "Counting characters",
            partial(SliceRows.count_codes, marking=marking),
            slicer.deal(count.wanted),
        )
        return sum(counts, Counter())

    slicer = _slicer_of(runner, tables, weighed, work, spec)
    count = count_slices(slicer.nbytes, spec, runner.slots, *runner.capacity)
    learner = learner_for(spec, count_characters)
    training, learned = Training(learner, spec.options, work, check_lock), None
    if spec.options.exchange == "resident":
        try:
            learned = learn_over_sockets(runner, training, slicer, count)
        except UnreachableError as error:
            log.warning(
                Message("{} Going on with {exchange:jobs}, which is slower.", error.message)
            )
    if learned is None:
        training.run(JobExchange(runner, slicer, learner.build_slice, count.wanted))
        learned = training.learned()
    if not learned.models:
        raise BpeSparkError(NO_WORDS)
    return learned._replace(models=list(map(spec.with_added_tokens, learned.models)))


def weights_of_parts(
    tables: Sequence[WordTable], weighed: list[dict[str, Any]] | None
) -> Counter[TablePart]:
    """Return what the counts in each file of the tables are multiplied by."""
    weights: Counter[TablePart] = Counter()
    for index, table in enumerate(tables):
        for part in table.parts:
            weights[part] += weighed[index]["multiplier"] if weighed else 1
    return weights


def _slicer_of(
    runner: Runner,
    tables: Sequence[WordTable],
    weighed: list[dict[str, Any]] | None,
    work: Location,
    spec: TrainerSpec,
) -> Slicer:
    """Return the slicer of the tables, after adding them up if rare words are to be pruned."""
    from bpe_spark.wordcount.parquet import row_groups

    weights, min_count = weights_of_parts(tables, weighed), spec.options.min_word_count
    if spec.options.languages:
        if len(weights) < sum(len(table.parts) for table in tables):
            raise refusal("Two languages have the same {words}. Give each its own.")
        if min_count > 1 and any(table.repeats_words for table in tables):
            raise refusal(
                "With parity, {min_word_count} needs one table from `count` for each language."
            )
        languages = [table.parts for table in tables]
        return Slicer(weights, min_count * spec.count_unit if min_count > 1 else 1, languages)
    if min_count > 1 and (len(tables) > 1 or tables[0].repeats_words):  # rare means rare in the sum
        groups = [(group, weights[group.part]) for group in row_groups(list(weights))]
        nbytes, folder = sum(group.nbytes for group, _ in groups), work / "combined"
        count = nbytes // _COMBINED_PARTITION_BYTES + 1
        send, receive = partial(repartition_words, count), partial(write_part, folder)
        parts = runner.shuffle("Adding up the tables", send, groups, nbytes, receive, count)
        weights = Counter(TablePart(folder / part.file["name"]) for part in parts)
    return Slicer(weights, min_count * spec.count_unit if min_count > 1 else 1)
