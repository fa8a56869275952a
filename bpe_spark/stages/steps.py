"""Work that leaves markers, so that a rerun skips it, and parts, which go once they are used up.

A marker outlives its parts. So a rerun plans from the markers alone, and makes a part again only
if something that is still to be written needs it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

from bpe_spark.errors import refusal
from bpe_spark.progress import log
from bpe_spark.shards.parts import Part, is_whole_part
from bpe_spark.spark.runner import Item, Result, Runner
from bpe_spark.storage.manifest import restored
from bpe_spark.storage.markers import Markers
from bpe_spark.storage.output import OutputFolder


class Step(NamedTuple):
    """One kind of work. `is_intact` takes an item and its result, and checks all but its parts."""

    unit: str
    name_of: Callable[[Any], str]
    kind: Any
    is_intact: Callable[[Any, Any], bool] | None = None
    parts_of: Callable[[Any], Iterable[Part]] = lambda result: ()

    def stored_parts(self, result: Any) -> list[Part]:
        return [part for part in self.parts_of(result) if part.documents]


def step_of_parts(unit: str, name_of: Callable[[Any], str]) -> Step:
    return Step(unit, name_of, Part, parts_of=lambda part: [part])


class _Maker(NamedTuple):
    step: Step
    job: Callable[[list[Any]], list[Any]]
    item: Any


class Steps:
    def __init__(self, stage: str, runner: Runner, folder: OutputFolder) -> None:
        self._stage, self._runner, self._folder = stage, runner, folder
        self.parts: dict[str, Part] = {}  # all so far, by name
        self._makers: dict[str, _Maker] = {}
        self._whole: set[str] = set()

    def complete(
        self, step: Step, items: Sequence[Item], job: Callable[[list[Item]], list[Result]]
    ) -> list[Result]:
        """Each item's result, from its marker or else from a job."""
        named = {step.name_of(item): item for item in items}
        marked = Markers(self._folder.location).read(list(named))
        done = {name: restored(result, step.kind) for name, result in marked.items()}
        if done and (is_intact := step.is_intact):
            pairs = [(named[name], result) for name, result in done.items()]
            verdicts = self._runner.map("check", lambda pair: is_intact(*pair), pairs, 1)
            done = dict(compress(done.items(), verdicts))
            self._warn(len(marked) - len(done), step)
        if done:
            log.info(
                f"{self._stage}: {len(done):,} of {len(named):,} {step.unit} are already done."
            )
        if pending := {name: item for name, item in named.items() if name not in done}:
            self._folder.check_lock()
            done.update(zip(pending, job(list(pending.values())), strict=True))
        for name, item in named.items():
            for part in step.stored_parts(done[name]):
                self.parts[part.name], self._makers[part.name] = part, _Maker(step, job, item)
                if name in pending:
                    self._whole.add(part.name)
        return [done[name] for name in named]

    def require(self, names: Iterable[str]) -> None:
        """Make sure that these parts are there, whole."""
        unsure = [self.parts[name] for name in sorted({*names} - self._whole)]
        check = partial(is_whole_part, self._folder.work)
        verdicts = self._runner.map("check", check, unsure, 1) if unsure else []
        lacking: dict[tuple[Step, Any], dict[str, Any]] = defaultdict(dict)
        for part, is_whole in zip(unsure, verdicts, strict=True):
            step, job, item = self._makers[part.name]
            if not is_whole:
                lacking[step, job][step.name_of(item)] = item
        for (step, job), items in lacking.items():
            self._warn(len(items), step, "are used up or ")
            self._folder.check_lock()
            for result in job(list(items.values())):
                for part in step.stored_parts(result):
                    self._take_again(part)
        self._whole.update(part.name for part in unsure)

    def release(self, names: Iterable[str]) -> None:
        gone = set(names)
        self._whole -= gone
        self._folder.check_lock()
        self._folder.work.remove_all(gone)

    def _take_again(self, part: Part) -> None:
        old = self.parts.get(part.name, Part(""))
        if (old.block_documents, old.block_tokens) != (part.block_documents, part.block_tokens):
            problem = f"The input gives other tokens than when {self._folder.target} was begun"
            raise refusal("{}. Delete that folder, or choose another {output}.", problem)
        old.batch_documents[:] = part.batch_documents  # the plans share this list

    def _warn(self, count: int, step: Step, otherwise: str = "") -> None:
        if count:
            what = f"{count:,} finished {step.unit} {otherwise}are damaged"
            log.warning(f"{self._stage}: {what}, and will be redone.")
