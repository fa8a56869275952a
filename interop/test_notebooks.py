"""The notebooks, run from top to bottom. They are here because one of them needs torch."""

import os
import subprocess
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def kernel_environment():
    """bpe-spark and its packages come first, so this environment adds just torch and the kernel."""
    where = "import sysconfig; print(sysconfig.get_path('purelib'))"
    packages = subprocess.check_output([os.environ["BPE_SPARK_PYTHON"], "-c", where], text=True)
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), packages.strip()])}


@each_notebook
def test_it_is_stored_without_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@each_notebook
def test_it_runs(path, kernel_environment):
    """A cell that raises, or whose assertion fails, fails the test."""
    notebook = nbformat.read(path, as_version=4)
    client = nbclient.NotebookClient(notebook, timeout=600)
    client.execute(cwd=str(path.parent), env=kernel_environment)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
