"""The package as a user installs it, away from the checkout."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests import support
from tests.support import ROOT, SAMPLE


def build_wheel(folder):
    build = [sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.spark
@pytest.mark.parametrize("package", [build_wheel, git_url])
def test_an_installed_package_runs_the_main_job(tmp_path, package):
    environment, run = ROOT / "build/installed", partial(support.run, cwd=tmp_path)
    support.install(package(tmp_path), environment)
    python = environment / "bin/python"

    origin = run(python, "-c", "import bpe_spark; print(bpe_spark.__file__)")
    assert Path(origin.strip()).is_relative_to(environment)
    shutil.copy(SAMPLE, tmp_path)
    command = [shutil.which("env"), "-u", "PYSPARK_PYTHON", environment / "bin/bpe-spark"]
    run(*command, "run", "--input", SAMPLE.name, "--output", "out", "--vocab-size", "400")
    assert run(*command, "verify", "out").count("intact") == 3
