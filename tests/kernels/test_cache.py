"""Cached machine code is used while nothing that it depends on has changed, and never after."""

import os
import shutil
import subprocess
import sys
from functools import partial

import pytest

from tests.support import ROOT

KERNEL = """
from bpe_spark.kernels.jit import kernel
from bpe_spark.relay import (
    FACTOR,
)

@kernel
def scaled(number):
    return number * FACTOR
"""
PROGRAM = "from bpe_spark.probe import scaled; print(scaled(7), len(scaled.stats.cache_hits))"


@pytest.fixture
def run(tmp_path):
    package = shutil.copytree(ROOT / "bpe_spark", tmp_path / "bpe_spark")
    (package / "probe.py").write_text(KERNEL)
    (package / "relay.py").write_text(
        "from bpe_spark import constants\nFACTOR = constants.FACTOR\n"
    )

    def run(factor, **environment):
        (package / "constants.py").write_text(f"FACTOR = {factor}\n")
        environment |= {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, "-c", PROGRAM]
        printed = subprocess.check_output(command, cwd=tmp_path, env=os.environ | environment)
        return tuple(map(int, printed.split()))

    return run


def test_a_constant_two_imports_away_and_the_processor_are_in_the_key(run, tmp_path):
    assert [run(2), run(2), run(3)] == [(14, 0), (14, 1), (21, 0)]
    assert run(3, NUMBA_CPU_NAME="generic") == (21, 0)
    assert len(list(tmp_path.glob("cache/*/*"))) == 3


def test_of_two_processes_one_compiles_and_the_other_loads(run, tmp_path):
    run(2)
    shutil.rmtree(tmp_path / "cache")
    start = partial(subprocess.Popen, [sys.executable, "-Bc", PROGRAM], stdout=subprocess.PIPE)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    both = [start(cwd=tmp_path, env=environment) for _ in range(2)]
    assert sorted(process.communicate()[0].split()[1] for process in both) == [b"0", b"1"]


def test_the_head_start_fills_an_empty_cache_with_the_later_stages_kernels(tmp_path):
    probe = (
        "import psutil; from bpe_spark.spark.options import SparkOptions\n"
        "from bpe_spark.commands.precompile import precompile_in_background\n"
        "with precompile_in_background('run', SparkOptions()):\n"
        "    assert psutil.Process().children()[0].wait() == 0"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", probe], env=environment, check=True)
    compiled = " ".join(file.name for file in tmp_path.rglob("*.kernel"))
    assert "encode_chunk" in compiled and "apply_merges" in compiled


def test_a_damaged_cache_is_rebuilt_and_one_that_cannot_be_written_is_done_without(run, tmp_path):
    run(2)
    [file] = tmp_path.glob("cache/*/*/*")
    whole = file.read_bytes()
    for damaged in (b"", whole[:-200] + bytes(200)):
        file.write_bytes(damaged)
        assert run(2) == (14, 0)
    assert run(2) == (14, 1)
    shutil.rmtree(file.parent)
    file.parent.touch()
    assert run(2) == (14, 0)
