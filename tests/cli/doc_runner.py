"""Run the code blocks of a page of the manual, and compare their output with the page's."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
TUTORIALS = [ROOT / "docs/tutorial.md", ROOT / "docs/tutorial-training.md"]
HOME = "/home/you/tutorial"
_BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.S | re.M)
# Progress, and what only a machine's first runs say.
_BY_CHANCE = re.compile(r"^(.*(so far|left)\.|Saving Spark's.*|\[notice\].*|)\n", re.M)


def steps(page, folder, programs, without=None):
    """Run each block with the `programs` folders first on the path. Yield what is shown and said.

    A Python block whose first line is a comment with a file's name is saved under it.
    """
    environment = os.environ | {"PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]])}
    for language, code, shown in _BLOCK.findall(page.read_text()):
        if named := re.match(r"# (\w+\.py)\n", code):
            (folder / named[1]).write_text(code)
        elif not (without and without in code):
            done = subprocess.run(
                ["bash", "-eo", "pipefail", "-c", code]
                if language == "sh"
                else ["python", "-c", code],
                cwd=folder,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                check=False,
            )
            assert done.returncode == 0, f"{code}\n{done.stdout}"
            yield shown, _BY_CHANCE.sub("", done.stdout.replace(str(folder), HOME))


def follow(page, folder, programs, without=None):
    """Return how many outputs were compared."""
    compared = [(shown, said) for shown, said in steps(page, folder, programs, without) if shown]
    for shown, said in compared:
        assert _steady(shown) == _steady(said), f"{shown}\nis now\n{said}"
    return len(compared)


def _steady(text):
    """Without times, and the sizes and columns that follow the length of a path."""
    text = re.sub(r"in [\d.]+ s\b|[\d.]+ MB( with|,| *$)", "#", text, flags=re.M)
    return re.sub(" +", " ", text)
