import os
import sys

import pytest

from tests.support import ROOT, make_texts, run, write_jsonl

os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "AWS_EC2_METADATA_DISABLED": "true"}
os.environ |= {"PYSPARK_PYTHON": sys.executable, "OPENBLAS_NUM_THREADS": "1"}


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    for part in range(2):
        write_jsonl(folder / f"{part}.jsonl", make_texts(150, part))
    return folder


@pytest.fixture(scope="session")
def do_everything(corpus, tmp_path_factory):
    """Run `everything.py` with a Python, and return the folder that it wrote."""

    def do(python, *remote, packages=()):
        output = tmp_path_factory.mktemp("everything")
        path = os.pathsep.join(map(str, [ROOT, *packages]))
        environment = os.environ | {"PYSPARK_PYTHON": str(python), "PYTHONPATH": path}
        run(python, "-m", "platforms.everything", corpus, output, *remote, env=environment)
        return output

    return do


@pytest.fixture(scope="session")
def expected(do_everything):
    return do_everything(sys.executable)
