"""The `build` command: encode a recipe's sources, and mix its stages in turn.

It only calls `encode` and `mix`, and each of those resumes by itself. `build_plan.py` decides which
calls are needed, and `build_preview.py` has the dry run.
"""

from dataclasses import replace
from typing import Any

from bpe_spark.commands.arguments import BuildArguments, MixArguments
from bpe_spark.commands.build_plan import Action, BuildPlan, Step
from bpe_spark.commands.encode import encode_command
from bpe_spark.commands.mix import mix_command, open_mix_blocklist
from bpe_spark.commands.recipe import Recipe
from bpe_spark.errors import refusal
from bpe_spark.mixing.budget import shares_of
from bpe_spark.mixing.folders import MixInputs
from bpe_spark.mixing.forecast import StageInputs
from bpe_spark.progress import log
from bpe_spark.readers.source import versions_note
from bpe_spark.shards.manifest import read_shard_manifest
from bpe_spark.shards.options import MixOptions
from bpe_spark.shards.stages import BuiltRecipe, is_built
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location
from bpe_spark.storage.commit import WORK_FOLDER, holds_output
from bpe_spark.storage.destination import locked
from bpe_spark.storage.manifest import read_stored_manifest


def build_command(runner: Runner, arguments: BuildArguments) -> dict[str, Any]:
    """Build the recipe, and return its output's path and the manifest of each of its folders."""
    plan = open_plan(arguments)
    recipe, record = plan.recipe, BuiltRecipe(list(plan.sources), list(plan.stages), [])
    with locked(recipe.output):
        if not is_built(recipe.output):
            record.write(recipe.output)
        if plan.commits:
            plan.pins.write_bytes(versions_note({"commits": plan.commits}))
        for name, step in plan.sources.items():
            encoding = plan.encodings[name]
            if _is_needed(f"source {name}", step, encoding.folder):
                replaces = _replaces(step, arguments)
                appends = step.action == Action.APPEND or _has_appends(step, encoding.folder)
                encoding = replace(encoding, overwrite=replaces, append=appends)
                encode_command(runner, encoding, plan.commits)
        if any(step.action != Action.KEEP for step in plan.stages.values()):
            for name in recipe.stages:  # so that a late mistake replaces no earlier stage
                open_stage(runner, recipe, name, plan.mix_arguments(name))
        for name in recipe.stages:
            plan.plan_stages(first=name)
            plan.require_leave(arguments.overwrite, first=name)
            step, folder = plan.stages[name], recipe.stage_folder(name)
            if _is_needed(f"stage {name}", step, folder):
                mixing = replace(plan.mix_arguments(name), overwrite=_replaces(step, arguments))
                if len(mixing.names) < len(recipe.sources):  # another may have the listed IDs
                    mixing = replace(mixing, allow_unmatched_list=True)
                with recipe.reporting(name):
                    mix_command(runner, mixing)
            plan.stages[name] = Step(Action.KEEP)
        _require_matched_lists(recipe)
        stages = {name: read_stored_manifest(recipe.stage_folder(name)) for name in recipe.stages}
        record.checksums = [manifest["xxh3_128"] for manifest in stages.values()]
        record.write(recipe.output)
        if plan.commits:
            plan.pins.remove()
    tokens = sum(manifest["splits"]["train"]["tokens"] for manifest in stages.values())
    log.info(f"{recipe.output} has {tokens:,} training tokens, in {', '.join(stages)}.")
    sources = {name: read_stored_manifest(one.folder) for name, one in plan.encodings.items()}
    return {"output": str(recipe.output), "sources": sources, "stages": stages}


def open_plan(arguments: BuildArguments) -> BuildPlan:
    recipe = Recipe.read(arguments)
    if holds_output(recipe.output) or (recipe.output.exists() and not recipe.output.is_folder()):
        raise refusal("{} is taken. Give {} another output.", recipe.output, recipe.file)
    plan = BuildPlan(recipe)
    plan.require_leave(arguments.overwrite)
    return plan


def open_stage(runner: Runner, recipe: Recipe, stage: str, arguments: MixArguments) -> StageInputs:
    """Open a stage's sources, and make the checks of `mix` that need no earlier stage."""
    with recipe.reporting(stage):
        arguments = replace(arguments, after=())
        inputs, options = MixInputs(arguments, arguments), arguments.only(MixOptions)
        open_mix_blocklist(arguments)
        layout = inputs.choose_layout(options, arguments.folder)
        source_shards = inputs.fitted_to_rows(inputs.source_shards, layout)
        sizes = inputs.measure(runner, source_shards)["train"]
        shares_of(sizes, options)
    return StageInputs(options, source_shards["train"], sizes)


def _is_needed(label: str, step: Step, folder: Location) -> bool:
    """Log a step, and tell whether to run its command. One that was killed may have to tidy up."""
    verbs = {Action.KEEP: "Keeping", Action.WRITE: "Writing", Action.APPEND: "Appending to"}
    reason = f" ({step.reason})" if step.reason else ""
    log.info(f"{verbs.get(step.action, 'Replacing')} the {label}{reason}.")
    return step.action != Action.KEEP or bool((folder / WORK_FOLDER).files())


def _replaces(step: Step, arguments: BuildArguments) -> bool:
    return arguments.overwrite and step.action in (Action.WRITE, Action.REPLACE)


def _has_appends(step: Step, folder: Location) -> bool:
    return step.action == Action.KEEP and "appends" in read_stored_manifest(folder)


def _require_matched_lists(recipe: Recipe) -> None:
    """Refuse a blocklist that matches in no stage. One stage may well lack what it names."""
    has_matched: dict[str, bool] = {}
    for name, options in recipe.stages.items():
        if "exclude_ids" in options and not options.get("allow_unmatched_list"):
            count = read_shard_manifest(recipe.stage_folder(name)).records.excluded
            has_matched[options["exclude_ids"]] = (
                has_matched.get(options["exclude_ids"]) or count > 0
            )
    for path in (path for path, is_matched in has_matched.items() if not is_matched):
        raise refusal(
            "No document has an ID that {} lists. Check the list. If none is meant to, add "
            "allow_unmatched_list = true to {}.",
            *(path, recipe.file),
        )
