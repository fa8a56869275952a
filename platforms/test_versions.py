"""The oldest Sparks that we support write the bytes that the newest does."""

import sys

import pytest

from platforms.everything import comparable
from tests.support import ROOT, run

# What a platform has before bpe-spark is installed. Spark of that time predates pandas 3.
PLATFORMS = {
    "3.5": (["pyspark==3.5.*", "numpy==1.26.*", "pandas<3"], "[numpy1]"),
    "4.0": (["pyspark==4.0.*", "pandas<3"], ""),
}
SHOW = "import numpy, pyspark; print(pyspark.__version__, numpy.__version__)"


@pytest.mark.parametrize("spark", PLATFORMS)
def test_everything_gives_the_same_bytes(spark, do_everything, tmp_path):
    packages, extras = PLATFORMS[spark]
    python = ROOT / f"build/spark-{spark}/bin/python"
    run(sys.executable, "-m", "venv", python.parents[1])
    run(python, "-m", "pip", "install", *packages)
    before = run(python, "-c", SHOW)
    run(python, "-m", "pip", "install", "--editable", f"{ROOT}{extras}")
    assert before.startswith(spark) and run(python, "-c", SHOW) == before
    # A Parquet file names the Arrow that wrote it, so the newest Spark borrows this one.
    for folder in python.parents[1].glob("lib/*/site-packages/pyarrow*"):
        (tmp_path / folder.name).symlink_to(folder)
    expected = do_everything(sys.executable, packages=[tmp_path])
    assert comparable(do_everything(python)) == comparable(expected)
