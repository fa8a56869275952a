"""A local JVM uses the archive of its classes, unless that is damaged."""

import os
import sys

import pytest

from tests.support import run

START = """
import psutil
from bpe_spark.spark.launch import SparkLaunch
from bpe_spark.spark.options import SparkOptions

with SparkLaunch(SparkOptions(master="local[1]")) as launch:
    launch.context()
    maps = (part.path for child in psutil.Process().children() for part in child.memory_maps())
    print(any("bpe-spark-classes" in path for path in maps))
"""


@pytest.mark.spark
def test_the_third_jvm_maps_the_class_archive_and_none_a_damaged_one(tmp_path):
    def maps_it():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return run(sys.executable, "-c", START, env=environment) == "True\n"

    assert [maps_it(), maps_it(), maps_it()] == [False, False, True]
    (archive,) = tmp_path.glob("*/*.jsa")
    whole = archive.read_bytes()
    archive.unlink()
    archive.write_bytes(whole[: len(whole) // 2])
    assert not maps_it()
