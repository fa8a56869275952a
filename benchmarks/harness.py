"""Run programs side by side, and take their time and their whole process tree's memory."""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from benchmarks.corpora import Corpora

ENVIRONMENTS = {
    "datasets": ["datasets", "transformers==5.27.1", "jinja2"],
    "gigabpe": ["gigabpe==0.1.0"],
    "gigatoken": ["gigatoken==0.10.0", "xxhash"],
    "snaptokens": ["snaptokens==0.2.6", "numpy", "xxhash"],
    "fastokens": ["fastokens==0.3.5", "numpy", "xxhash"],
    "tokie": ["tokie==0.1.4", "numpy", "xxhash"],
    "ffbpe": ["ffbpe==0.1.10", "orjson"],
    "rustbpe": ["rustbpe==0.1.0", "orjson"],
    "tokenizers-0.23": ["tokenizers==0.23.3", "orjson"],
    "tokenizers-1.0": ["tokenizers==1.0.1", "numpy", "orjson", "xxhash"],
    "tiktoken": ["tiktoken==0.14.0", "numpy", "orjson", "xxhash"],
    "sentencepiece": ["sentencepiece==0.2.3"],
    "subword-nmt": ["subword-nmt==0.3.8"],
}
_SAMPLE_SECONDS = 0.25


class ProgramError(SystemExit):
    pass


@dataclass
class Run:
    seconds: float
    peak_bytes: int = 0  # the sum over the process tree
    own_peak_bytes: int = 0  # the first process alone
    gave_up: bool = False
    facts: dict[str, Any] = field(default_factory=dict)  # the JSON that the program printed last


@dataclass
class Bench:
    corpora: Corpora
    work: Path
    repeats: int

    def output(self, name: str) -> Path:
        """A path at which nothing is."""
        path = self.work / "out" / name
        shutil.rmtree(path, ignore_errors=True)
        path.unlink(missing_ok=True)
        path.parent.mkdir(exist_ok=True)
        return path

    def ours(self, *arguments: object) -> Run:
        return measure([sys.executable, "-m", "bpe_spark", *arguments])

    def manifested(self, *arguments: object) -> Run:
        """Ours, with its output's manifest for facts. The output itself is deleted."""
        output = self.output("shards")
        run = self.ours(*arguments, "--output", output)
        run.facts = json.loads((output / "_manifest.json").read_text())
        shutil.rmtree(output)
        return run

    def peer(self, name: str, program: str, limit: float | None = None, **arguments: object) -> Run:
        """Call a function of `programs.py` in a peer's environment, or in ours."""
        python = sys.executable if name == "bpe-spark" else self.environment(name)
        script = Path(__file__).with_name("programs.py")
        return measure(
            [python, "-P", script, program, json.dumps(arguments, default=str)], limit=limit
        )

    def environment(self, name: str) -> Path:
        folder, wanted = self.work / "envs" / name, " ".join(ENVIRONMENTS[name])
        stamp = folder / "installed"
        if not stamp.exists() or stamp.read_text() != wanted:
            print(f"Installing {wanted}", flush=True)
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
            pip = [sys.executable, "-m", "pip", "--python", str(folder / "bin/python")]
            subprocess.run([*pip, "install", "-qq", *ENVIRONMENTS[name]], check=True)
            stamp.write_text(wanted)
        return folder / "bin/python"

    def alternate(
        self, title: str, programs: dict[str, Callable[[], Run]], once: tuple[str, ...] = ()
    ) -> dict[str, Run]:
        """Take turns, so that a slow spell of the machine hits all alike. Return the medians."""
        runs: dict[str, list[Run]] = {name: [] for name in programs}
        for repeat in range(self.repeats):
            for name, program in programs.items():
                if repeat == 0 or name not in once:
                    runs[name].append(program())
                    print(f"{title}: {name} {runs[name][-1].seconds:.2f} s", flush=True)
        return {
            name: Run(
                statistics.median(run.seconds for run in own),
                max(run.peak_bytes for run in own),
                max(run.own_peak_bytes for run in own),
                own[-1].gave_up,
                own[-1].facts,
            )
            for name, own in runs.items()
        }


def measure(
    command: list[Any], environment: dict[str, str] | None = None, limit: float | None = None
) -> Run:
    """A program that prints `seconds` has timed the part that matters itself."""
    run, ended = Run(0), threading.Event()
    with tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=errors, env=environment
        )
        threading.Thread(target=_watch_memory, args=(process.pid, run, ended), daemon=True).start()
        try:
            printed = process.communicate(timeout=limit)[0].splitlines()
        except subprocess.TimeoutExpired:
            for each in (*psutil.Process(process.pid).children(recursive=True), process):
                each.kill()
            printed, run.gave_up = [], True
        run.seconds = time.perf_counter() - started
        ended.set()
        if process.wait() and not run.gave_up:
            errors.seek(0)
            raise ProgramError(f"{command[:4]} failed:\n{errors.read().decode()[-3000:]}")
    if printed and printed[-1].startswith(b"{"):
        run.facts = json.loads(printed[-1])
        run.seconds = run.facts.get("seconds", run.seconds)
    return run


def require(agreement: bool, what: str) -> None:
    if not agreement:
        raise SystemExit(f"The outputs do not agree: {what}")


def _watch_memory(pid: int, run: Run, ended: threading.Event) -> None:
    while not ended.wait(_SAMPLE_SECONDS):
        with suppress(psutil.Error):
            root = psutil.Process(pid)
            sizes = [each.memory_info().rss for each in (root, *root.children(recursive=True))]
            run.peak_bytes = max(run.peak_bytes, sum(sizes))
            run.own_peak_bytes = max(run.own_peak_bytes, sizes[0])
