"""The driver is killed at 120 seeded moments of writing shards, and all end in the same bytes.

A moment is a count of the files that have come or gone in the output, so that the kills fall where
the work is, and not into the JVM's start. A resumed run may be killed in its turn.
"""

import os
import random
import shutil
import sys
import time
from contextlib import closing

import pytest

from tests.cluster.processes import Command
from tests.support import ROOT, contents, make_texts, write_jsonl

KILLS_EACH = 20
TOKENIZER = ROOT / "tests/stored/v1/tokenizers/byte-bpe"
SHARDS = ("--shard-tokens", "1.1M")


def encode(*flags):
    return ("encode", "--input", "in", "--tokenizer", TOKENIZER, *SHARDS, *flags)


HELD_OUT = ("--validation-fraction", 0.05)
# What the folder holds to begin with, if anything, and the command.
CASES = {
    "encode": (None, encode("--format", "olmo", *HELD_OUT)),
    "shuffle": (
        None,
        encode("--shuffle", "--format", "npy", "--pack", 512, "--packing", "best-fit"),
    ),
    "append": ("half", encode("--format", "mds", "--append")),
    "overwrite": ("half", encode("--overwrite")),
    "mix": (None, ("mix", "--shards", "half", "--shards", "held", "--tokens", "8M", *SHARDS)),
    "build": (None, ("build", "recipe.toml")),
}
RECIPE = f"""
output = "out"
tokenizer = "{TOKENIZER}"
shard_tokens = "1.1M"
sources.new = {{ input = "in", include = "b.jsonl", validation_fraction = 0.05 }}
sources.held = {{ shards = "held" }}
sources.long = {{ from = "new", where = "tokens >= 100" }}
stages = [
    {{ name = "stable", tokens = "5M", weights = {{ new = 1, held = 1 }} }},
    {{ name = "anneal", tokens = "3M", weights = {{ long = 1, held = 3 }}, format = "npy" }},
]
"""


class Run(Command):
    def __init__(self, folder, arguments, slots=2):
        command = [sys.executable, "-m", "bpe_spark", *arguments, "--master", f"local[{slots}]"]
        super().__init__(command, folder / "command.log")

    close = Command.end

    def watch(self, output, most_changes=None):
        """Count the changes until it ends, or kill it once there are that many."""
        before, changes = names_in(output), 0
        while self.process.poll() is None:
            now = names_in(output)
            before, changes = now, changes + len(now ^ before)
            if most_changes and changes >= most_changes:
                self.family()
                self.process.kill()
                self.leaves_nothing_running()
            time.sleep(0.001)
        return changes


def names_in(folder):
    return {(parent, name) for parent, _, names in os.walk(folder) for name in names}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, texts = tmp_path_factory.mktemp("kills"), make_texts(3000)
    for name in "ab":  # tasks share each of these files
        write_jsonl(
            folder / f"in/{name}.jsonl", [f"{name}{n} {t}" for n in range(9) for t in texts]
        )
    (folder / "recipe.toml").write_text(RECIPE)
    sources = {"half": ("--format", "mds", "--include", "a.jsonl"), "held": HELD_OUT}
    for name, flags in sources.items():
        with closing(Run(folder, (*encode(*flags), "--output", name))) as run:
            run.succeeds()
    return folder


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("case", CASES)
def test_every_kill_ends_in_the_same_bytes(folder, case):
    (first, arguments), output, chance = CASES[case], folder / "out", random.Random(case)
    named = () if case == "build" else ("--output", output)

    def start_afresh():
        shutil.rmtree(output, ignore_errors=True)
        if first:
            shutil.copytree(folder / first, output)

    def attempt(most_changes=None):
        """Whether it ran to its end, and the changes that it made."""
        with closing(Run(folder, (*arguments, *named), chance.choice([2, 16]))) as run:
            changes = run.watch(output, most_changes)
            is_killed = run.process.returncode == -9
            assert is_killed or run.succeeds()
        return not is_killed, changes

    start_afresh()
    _, changes = attempt()
    expected, kills = contents(output), 0
    while kills < KILLS_EACH:
        start_afresh()
        while not attempt(chance.randint(1, changes) if kills < KILLS_EACH else None)[0]:
            kills += 1
        assert contents(output) == expected
