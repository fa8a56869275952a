"""The release, installed from git history into an environment of its own."""

import os
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, install, run

COMMIT = "07db994e0903b7420f36f738fa1df838c2b75e1a"


@pytest.fixture(scope="session")
def release():
    """Runs a script of this folder in the release's Python, and returns what it printed."""
    environment = ROOT / "build" / f"release-{COMMIT[:7]}"
    python, stamp = environment / "bin/python", environment / "installed"
    borrowed = f"{sys.prefix}\n{sys.version}\n{(ROOT / 'pyproject.toml').read_text()}"
    if not stamp.exists() or stamp.read_text() != borrowed:
        install(f"git+{ROOT.as_uri()}@{COMMIT}", environment)
        # It is there already, so this only adds dependencies that the working tree has dropped.
        run(sys.executable, "-m", "pip", "--python", python, "install", "bpe-spark")
        stamp.write_text(borrowed)

    def run_script(name, *arguments, cwd=environment):
        variables = os.environ | {"PYSPARK_PYTHON": str(python), "PYTHONPATH": ""}
        return run(python, Path(__file__).with_name(name), *arguments, cwd=cwd, env=variables)

    return run_script
