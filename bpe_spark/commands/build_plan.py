"""Work out what `build` has to do for each source and stage, from what is there already."""

from dataclasses import replace
from enum import Enum
from typing import NamedTuple

from bpe_spark.commands.arguments import EncodeArguments, MixArguments
from bpe_spark.commands.encode import open_encoding
from bpe_spark.commands.inputs import open_source, open_tokenizer
from bpe_spark.commands.mix import mix_identity, open_mix_blocklist
from bpe_spark.commands.recipe import Recipe
from bpe_spark.errors import refusal
from bpe_spark.mixing.folders import MixInputs
from bpe_spark.readers.source import stopped_versions
from bpe_spark.shards.append import AppendTarget
from bpe_spark.shards.encode_setup import choose_layout, encode_identity
from bpe_spark.shards.folder import ShardFolder
from bpe_spark.shards.manifest import read_shard_manifest
from bpe_spark.shards.options import EncodeOptions, MixOptions
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.storage import Location
from bpe_spark.storage.hub import Commits
from bpe_spark.storage.identity import identity_differences
from bpe_spark.storage.manifest import MANIFEST_NAME
from bpe_spark.storage.output import NOTES
from bpe_spark.tokenizer.options import RuleOverrides
from bpe_spark.tokenizer.tokenizer import Tokenizer


class Action(Enum):
    KEEP, WRITE, APPEND, REPLACE = "keep", "write", "append", "replace"


class Step(NamedTuple):
    """What is to be done with one folder, and why."""

    action: Action
    reason: str = ""


class BuildPlan:
    """The step of each source that `build` encodes, and of each stage, as far as it is known."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self._tokenizers: dict[tuple[str, RuleOverrides], Tokenizer] = {}
        self.encodings = {
            name: replace(source.encoding, tokenizer=self._tokenizer_of(source.encoding))
            for name, source in recipe.sources.items()
            if source.encoding
        }
        # All sources are encoded at these commits, even if the build is stopped and run again.
        self.pins = recipe.output / NOTES / "commits.json"
        self.commits: Commits = stopped_versions(self.pins).get("commits", {})
        self.sources = {
            name: _source_step(one, self.commits) for name, one in self.encodings.items()
        }
        self.stages: dict[str, Step] = {}
        self.plan_stages()

    def plan_stages(self, first: str | None = None) -> None:
        """Plan the stages from `first` on. All that comes before that one is finished."""
        names = list(self.recipe.stages)
        start = names.index(first) if first else 0
        pending = (
            {} if first else {n: s for n, s in self.sources.items() if s.action != Action.KEEP}
        )
        before = Step(Action.KEEP)
        for name in names[start:]:
            before = self.stages[name] = self._stage_step(name, pending, before)

    def require_leave(self, overwrite: bool, first: str | None = None) -> None:
        """Refuse to replace finished work without `overwrite`, and say what would change."""
        steps = {} if first else {f"the source {n}": step for n, step in self.sources.items()}
        steps |= {f"the stage {name}": step for name, step in self.stages.items()}
        changes = [f"{n} ({s.reason})" for n, s in steps.items() if s.action == Action.REPLACE]
        if changes and not overwrite:
            raise refusal(
                "{} would replace {}. Pass {overwrite:True} to do so, or give it another output.",
                *(self.recipe.file, "; ".join(changes)),
            )

    def sources_of(self, stage: str) -> list[str]:
        """List the sources that a stage weighs, and those that it only validates on.

        A finished stage gains none of the latter, unless it is the last: what they hold out would
        change its order. Conversations stay out too, since they need another format and other rows.
        """
        recipe, folder = self.recipe, self.recipe.stage_folder(stage)
        weighed, allowed = recipe.sources_weighed_in(stage), list(recipe.sources)
        if _is_finished(folder) and stage != list(recipe.stages)[-1]:
            allowed = read_shard_manifest(folder).identity.get("names", [])
        return [
            name
            for name, source in recipe.sources.items()
            if name in weighed
            or source.is_validation_only
            or (name in allowed and source.has_validation and not source.has_prompts)
        ]

    def mix_arguments(self, stage: str) -> MixArguments:
        return self.recipe.mix_arguments(stage, self.sources_of(stage))

    def _stage_step(self, stage: str, pending: dict[str, Step], before: Step) -> Step:
        """Plan a stage. `pending` has the sources that are not ready yet."""
        folder, sources = self.recipe.stage_folder(stage), self.sources_of(stage)
        if not _is_finished(folder):
            return Step(Action.WRITE)
        for name in sources:
            if name in pending and pending[name].action != Action.WRITE:
                return Step(Action.REPLACE, f"the source {name} changes")
        if before.action == Action.REPLACE:
            return Step(Action.REPLACE, "the stage before it changes")
        if len(ShardFolder.open(folder).earlier_stages) != list(self.recipe.stages).index(stage):
            return Step(Action.REPLACE, "other stages come before it")
        if before.action == Action.WRITE or pending.keys() & sources:
            return Step(Action.WRITE, "if it turns out to differ")
        with self.recipe.reporting(stage):
            reason = _difference(self.mix_arguments(stage))
        return Step(Action.REPLACE, reason) if reason else Step(Action.KEEP)

    def _tokenizer_of(self, arguments: EncodeArguments) -> Tokenizer:
        key = arguments.tokenizer, arguments.only(RuleOverrides)
        if key not in self._tokenizers:
            self._tokenizers[key] = open_tokenizer(*key, arguments, [arguments.folder])
        return self._tokenizers[key]


def _is_finished(folder: Location) -> bool:
    return (folder / MANIFEST_NAME).exists()


def _source_step(arguments: EncodeArguments, commits: Commits) -> Step:
    """Plan a source. This lists its files and checks its options, even if it is not there yet."""
    tokenizer, reading = open_encoding(arguments, arguments.folder)
    source = open_source(InlineRunner(), arguments.input, arguments, reading, commits=commits)
    options = arguments.only(EncodeOptions)
    layout = choose_layout(options, tokenizer, source.options, arguments.folder, None)
    if not _is_finished(arguments.folder):
        return Step(Action.WRITE)
    target = AppendTarget(arguments.folder)
    if reason := target.difference(source, encode_identity(arguments, source, tokenizer, layout)):
        return Step(Action.REPLACE, reason)
    if new := target.without_known_files(InlineRunner(), source, arguments).files:
        return Step(Action.APPEND, f"new files: {len(new):,}")
    return Step(Action.KEEP)


def _difference(arguments: MixArguments) -> str:
    """Say how a finished stage differs from what these arguments would write, or return ""."""
    inputs = MixInputs(arguments, arguments)
    layout = inputs.choose_layout(arguments.only(MixOptions), arguments.folder)
    identity = mix_identity(arguments, inputs, layout, open_mix_blocklist(arguments))
    stored = read_shard_manifest(arguments.folder).identity
    return ", ".join(identity_differences(stored, identity).values())
