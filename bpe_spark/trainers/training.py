"""One training run, from word tables to a tokenizer's files and manifest.

It weighs the tables, chooses between learning from scratch, extending, shrinking and superwords,
and exports the models. `driver.learn_from` runs the rounds of learning.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from bpe_spark.errors import as_flag
from bpe_spark.pretokenize.patterns import FAMILIES, PATTERNS
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.pretokenize.regex.dialects import PYTHON
from bpe_spark.progress import log
from bpe_spark.readers.accounting import without_names
from bpe_spark.readers.input_record import InputRecord
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location
from bpe_spark.storage.destination import RUN, Destination, read_run
from bpe_spark.storage.inputs import is_path
from bpe_spark.storage.manifest import FileRecord
from bpe_spark.storage.migrations import used_python_regex
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.io.registry import left_out, tokenizer_files
from bpe_spark.tokenizer.models.byte_bpe import BpeModel
from bpe_spark.trainers.adapt import Fitting
from bpe_spark.trainers.bpe.superwords import plain_spec, superword_spec
from bpe_spark.trainers.driver import learn_from, weights_of_parts
from bpe_spark.trainers.folder import (
    ParentComparison,
    SourceWeight,
    TokenizerManifest,
    TrainingTotals,
    load_checkpoint,
    load_plain,
    save_plain,
)
from bpe_spark.trainers.loop import Learned
from bpe_spark.trainers.slicing import Slicer, SliceRows
from bpe_spark.trainers.source_choice import chosen_tables
from bpe_spark.trainers.spec import TrainerSpec
from bpe_spark.trainers.weights import weigh_sources
from bpe_spark.wordcount.table import WordTable

# Counts the corpus by a spec's rules, into tables whose names start with the location.
CountCorpus = Callable[[TrainerSpec, Location], Sequence[WordTable]]


class Trained(NamedTuple):
    """The result of `Training.learn`."""

    learned: Learned
    spec: TrainerSpec  # of the last stage, which differs after superwords or shrinking
    weights: list[dict[str, Any]] | None  # of each table, if they were weighted
    parent: ParentComparison | None


class Training:
    """Trains into a claimed folder. Making one refuses what can be refused without Spark."""

    def __init__(self, runner: Runner, spec: TrainerSpec, folder: OutputFolder) -> None:
        self._runner, self._spec, self._folder = runner, spec, folder
        load_checkpoint(folder.work)  # refuses a damaged one
        self._fitting = Fitting(runner, spec) if spec.parent else None

    def learn(
        self, tables: Sequence[WordTable], names: Sequence[str], count: CountCorpus | None
    ) -> Trained:
        """Learn a model of each vocabulary size. Superwords need `count`, to count phrases."""
        runner, spec, fitting, work = self._runner, self._spec, self._fitting, self._folder.work
        options, weights = spec.options, None
        tables, names = chosen_tables(tables, names, spec.sources)
        if options.is_weighted:
            sizes = [self._text_bytes(table) for table in tables]
            weights = weigh_sources(names, sizes, options.weights, options.temperature)
        if fitting:
            fitting.weigh_parent(Slicer(weights_of_parts(tables, weights), 1))
        if count and options.superwords_from:
            spec = superword_spec(spec, self._plain_model(tables, weights))
            work /= "superwords"
            tables, _ = chosen_tables(count(spec, work), names, self._spec.sources)
        learn = partial(
            learn_from, runner, tables, weights, work=work, check_lock=self._folder.check_lock
        )
        if fitting and options.shrink is not None:
            learned, spec = fitting.shrunk(learn)
        else:
            learned = learn(spec=spec)
        parent = None
        if fitting:
            words = Slicer(weights_of_parts(tables, weights), 1)
            parent = ParentComparison(**fitting.record(learned.models, words))
            if spec.options.extend is not None and not options.superwords_from:
                parent.words_cut_at_marks = fitting.share_cut_at_marks(words)
        return Trained(learned, spec, weights, parent)

    def write_files(self, trained: Trained) -> list[FileRecord]:
        """Export the largest model into the folder, and each smaller one into a subfolder."""
        models = trained.learned.models
        exports: Iterable[dict[str, bytes]] = (
            self._fitting.files(models) if self._fitting else map(tokenizer_files, models)
        )
        *smaller, largest = (
            self._spec.setup.applied_to(files, model.special_tokens)
            for files, model in zip(exports, models, strict=True)
        )
        records = self._folder.write(largest)
        for size, files in zip(self._spec.options.vocab_size, smaller, strict=False):
            records += self._folder.write(files, f"vocab-{size}/")
        return records

    def _plain_model(
        self, tables: Sequence[WordTable], weights: list[dict[str, Any]] | None
    ) -> BpeModel:
        """Return the plain BPE model that superwords go on from, and save it for a rerun."""
        folder = self._folder
        spec, model = plain_spec(self._spec), load_plain(folder.work)
        if spec and not model:
            learned = learn_from(
                self._runner, tables, weights, spec, folder.work, folder.check_lock
            )
            (model,) = learned.models
            folder.check_lock()
            save_plain(folder.work, model)
        model = model or self._spec.parent
        assert isinstance(model, BpeModel)
        log.info(f"Going on from {model.vocab_size:,} tokens, with superwords.")
        return model

    def _text_bytes(self, table: WordTable) -> int:
        """Return the size of a table's text. A table with no manifest has to be read for it."""
        if table.text_bytes is not None:
            return table.text_bytes
        slices = Slicer(Counter(table.parts), 1).deal(self._runner.slots)
        return sum(self._runner.map("Weighing the tables", SliceRows.text_bytes, slices))


def describe_training(trained: Trained, reading: InputRecord | None) -> TokenizerManifest:
    """Make the manifest of a trained tokenizer, with no path in it."""
    model, weights = trained.learned.models[-1], None
    if trained.weights is not None:
        weights = [SourceWeight(**weight) for weight in trained.weights]
        for number, weight in enumerate(weights, start=1):
            if is_path(weight.source):
                weight.source = f"source {number}"
    return TokenizerManifest(
        model=model.kind,
        vocab_size=model.vocab_size,
        merges=len(model.merges),
        pairs_ran_out=model.vocab_size < (trained.spec.options.largest_size or 0),
        left_out={name: why.render(as_flag) for name, why in left_out(model).items()},
        totals=TrainingTotals(**trained.learned.totals),
        count_unit=trained.spec.count_unit,
        weights=weights,
        input=without_names(reading) if reading else None,
        parent=trained.parent,
    )


def with_checkpoints_dialect(spec: TrainerSpec, destination: Destination) -> TrainerSpec:
    """Read a regex as Python does if the unfinished run did, so that its checkpoint still fits."""
    pattern, folder = spec.options.pattern, destination.location
    if pattern is None or pattern in (*PATTERNS, *FAMILIES) or spec.parent or destination.overwrite:
        return spec
    if not (folder.is_folder() and (folder / RUN).exists()):
        return spec
    if not used_python_regex(read_run(folder).identity or {}, pattern):
        return spec
    rules = spec.pre_tokenizer
    return replace(spec, pre_tokenizer=PreTokenizer(pattern, rules.normalize, rules.digits, PYTHON))
