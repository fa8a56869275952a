"""Run a command in bpe-spark's own environment, with no Spark, and give back its last lines."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def printed(*jobs):
    """Each job has the options of `encode`, or with `shards` of `mix`. It gets a list of lines."""
    ours = os.environ | {"PYTHONPATH": str(ROOT), "HF_HUB_OFFLINE": "0"}
    command = [os.environ["BPE_SPARK_PYTHON"], __file__, json.dumps(jobs, default=str)]
    return json.loads(subprocess.check_output(command, env=ours))


def write_chats(path, numbers):
    def record(number):
        words = " and again" * (number % 7)
        turns = [("user", f"Say {number}{words}."), ("assistant", f"{number}{words}!")]
        messages = [{"role": role, "content": text} for role, text in turns * (1 + number % 3)]
        return {"messages": messages, "text": f"Text {number}{words * 3}"}

    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(record(number)) + "\n" for number in numbers))
    return path


def _run(job):
    from bpe_spark.cli.next_steps import trainer_lines
    from bpe_spark.shards.folder import ShardFolder
    from bpe_spark.storage import Location
    from tests.shards.building import encode, mix

    output = job.pop("output")
    if "shards" in job:
        mix(job.pop("shards"), output, **job)
    else:
        encode(job.pop("input"), output, MODEL, **{"eos": "<|endoftext|>"} | job)
    lines = trainer_lines(ShardFolder.open(Location.of(output)))
    return [line.partition(": ")[2] for line in lines]


if __name__ == "__main__":
    print(json.dumps([_run(job) for job in json.loads(sys.argv[1])]))
