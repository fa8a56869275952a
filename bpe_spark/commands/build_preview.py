"""The dry run of `build`: work out each stage's shares and each source's repeats, with no Spark.

A source that is not encoded yet is stood in for by a sample of it, in a temporary folder.
"""

import tempfile
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from bpe_spark.commands.arguments import BuildArguments, EncodeArguments
from bpe_spark.commands.build import open_plan, open_stage
from bpe_spark.commands.build_plan import Action, BuildPlan
from bpe_spark.commands.encode import open_encoding
from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.mixing.forecast import StageInputs, forecast
from bpe_spark.readers.discovery.files import list_files
from bpe_spark.readers.discovery.plan import plan_corpus
from bpe_spark.shards.estimate import write_sample
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.separators import layout_for
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.storage import Location


def preview_build(arguments: BuildArguments) -> dict[str, Any]:
    plan = open_plan(arguments)
    with ExitStack() as stack:
        folders = {name: str(source.folder) for name, source in plan.recipe.sources.items()}
        scales = {}
        for name, step in plan.sources.items():
            if step.action != Action.KEEP:
                folders[name] = stack.enter_context(tempfile.TemporaryDirectory())
                scales[name] = _write_sample(plan.encodings[name], Location.of(folders[name]))
        try:
            stages = {name: _open_stage(plan, name, folders) for name in plan.stages}
            planned = forecast(stages, scales)
        except BpeSparkError as error:
            sampled = ", ".join(name for name, scale in scales.items() if scale > 1)
            message = error.message
            for name in scales:  # the user knows nothing of the temporary folders
                message = message.replaced(folders[name], name)
            caveat = f" This is judged by a sample of {sampled}." if sampled else ""
            raise refusal("{}{}", message, caveat) from None
    return {
        "output": str(plan.recipe.output),
        "sources": {
            name: {
                "action": step.action.value,
                "reason": step.reason,
                "is_estimate": name in scales,
            }
            for name, step in plan.sources.items()
        },
        "stages": {
            name: {
                "action": step.action.value,
                "reason": step.reason,
                "tokens": planned[name].budget,
                "sources": {n: share.to_json() for n, share in planned[name].shares.items()},
            }
            for name, step in plan.stages.items()
        },
        "repeats": planned[list(planned)[-1]].repeats,
    }


def _write_sample(arguments: EncodeArguments, folder: Location) -> float:
    """Write a sample of a source, and return how many training tokens each of its stands for."""
    tokenizer, reading = open_encoding(arguments, output=None)
    options = arguments.only(EncodeOptions)
    listing = list_files(list(map(arguments.location, arguments.input)), reading, {})
    corpus = plan_corpus(listing, reading, most_split_bytes=options.most_split_bytes)
    layout = layout_for(options, tokenizer, "tokenizer", reading)
    scale = write_sample(folder, corpus, reading, tokenizer, options, layout)
    return scale * options.shares["train"]


def _open_stage(plan: BuildPlan, stage: str, folders: dict[str, str]) -> StageInputs:
    """Open a stage with each source in the given folder, which may be a sample."""
    arguments = plan.mix_arguments(stage)
    paths, count = tuple(folders[name] for name in arguments.names), len(arguments.shards)
    arguments = replace(arguments, shards=paths[:count], validation_shards=paths[count:])
    return open_stage(InlineRunner(), plan.recipe, stage, arguments)
