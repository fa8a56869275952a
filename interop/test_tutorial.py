"""The whole tutorial, with its PyTorch loop."""

import os
import sys
from pathlib import Path

from tests.cli.doc_runner import ROOT, TUTORIALS, follow


def test_the_tutorial_prints_what_it_shows(tmp_path, monkeypatch):
    (programs := tmp_path / "bin").mkdir()
    (programs / "python").write_text(
        f'#!/bin/sh\nPYTHONPATH="{ROOT}" exec "{sys.executable}" "$@"\n'
    )
    (programs / "python").chmod(0o755)
    monkeypatch.delenv("HF_HUB_OFFLINE")
    ours = Path(os.environ["BPE_SPARK_PYTHON"]).parent
    assert follow(TUTORIALS[0], tmp_path, [programs, ours]) == 10
