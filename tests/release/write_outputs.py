"""The release's Python runs this, to write every output: to `finished/` and to `interrupted/`.

The release never changes, so its internals are safe to patch. That gives exact moments to stop at,
and lets its commands share one JVM.
"""

import json
import shlex
import shutil
import sys
from contextlib import nullcontext, suppress
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import program
from click.testing import CliRunner
from pyspark.sql import SparkSession

from bpe_spark.cli.main import cli

Cluster = import_module("bpe_spark.spark.cluster").Cluster


class Interruption(BaseException):
    pass


def after_saving(function, times):
    module, _, name = function.rpartition(".")
    save, saved = getattr(import_module(module), name), []

    def save_and_stop(*arguments):
        saved.append(save(*arguments))
        if len(saved) == times:
            raise Interruption

    return patch(function, save_and_stop)


def after_checkpoint(number):
    return after_saving("bpe_spark.spark.train.save_checkpoint", number)


def after_first_task(of):
    run = import_module("bpe_spark.spark.encode")._Run
    complete = run._complete

    def complete_one(self, label, unit, items, *rest):
        if label != of:
            return complete(self, label, unit, items, *rest)
        complete(self, label, unit, items[:1], *rest)
        raise Interruption

    return patch.object(run, "_complete", complete_one)


MOMENTS = {
    "words/step": after_saving("bpe_spark.spark.count.write_sealed", 1),
    "byte-bpe/merges": after_checkpoint(3),
    "wordpiece/merges": after_checkpoint(3),
    "unigram/seeding": after_checkpoint(2),
    "unigram/pruning": after_checkpoint(18),
    "megatron/parts": after_first_task("encode"),
    "shuffled/buckets": after_first_task("shuffle"),
    "shuffled/shards": after_first_task("write shards"),
    "extended/merges": after_checkpoint(3),
    "regex/merges": after_checkpoint(3),
    "regex-shards/parts": after_first_task("encode"),
    "run/merges": after_checkpoint(3),
}


def command(arguments):
    result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def main(spark):
    origin = spark.sparkContext.parallelize([0], 1).map(lambda _: __import__("bpe_spark").__file__)
    for file in (*origin.collect(), sys.modules["bpe_spark"].__file__):
        assert Path(file).is_relative_to(sys.prefix), f"{file} is not the release's"

    calls = program.CALLS | program.REGEX_CALLS
    for name, call in calls.items():
        call(spark, f"out/{name}")
    for name in program.COMMANDS:
        command(program.arguments(name))
    program.save_stages(spark)
    program.save_pickles()
    answers = {name: program.use(each) for name, each in program.open_objects().items()}
    answers |= {query: command(shlex.split(query)) for query in program.QUERIES}
    Path("answers.json").write_text(json.dumps(answers | {"stages": program.use_stages(spark)}))
    shutil.copytree("out", "finished")

    for moment, interruption in MOMENTS.items():
        name = moment.partition("/")[0]
        shutil.rmtree(f"out/{name}")
        with suppress(Interruption), interruption:
            if name in calls:
                calls[name](spark, f"out/{name}")
            else:
                command(program.arguments(name))
            sys.exit(f"The moment {moment} never came.")
        shutil.move(f"out/{name}", f"interrupted/{moment}")
        shutil.copytree(f"finished/{name}", f"out/{name}")


if __name__ == "__main__":
    session = SparkSession.builder.config(map=json.loads(sys.argv[1])).getOrCreate()
    shared = nullcontext(Cluster(lambda: session.sparkContext))
    with session, patch.object(Cluster, "launch", return_value=shared):
        main(session)
