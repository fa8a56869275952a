"""Small corpora, and ways to run the product as a user does."""

import json
import random
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[1]
ABOUT_THE_RUN = ("_manifest.json", "_inputs.jsonl.gz")
SAMPLE = ROOT / "examples/sample.jsonl"
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"
SPARK_PROPERTIES = {
    "spark.master": "local[2,2]",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
    "spark.driver.defaultJavaOptions": QUICK_JVM,
    "spark.python.daemon.module": "tests.daemon",
}


def sample_texts():
    return [json.loads(line)["text"] for line in SAMPLE.read_bytes().splitlines()]


def make_texts(count, seed=0):
    """The sample's words, cut and joined at random, so that there are many rare ones."""
    generator = random.Random(seed)
    words = " ".join(sample_texts()).split(" ")
    gaps = [" "] * 12 + ["", "  ", "\n", "\r\n", "'s ", ".\n\n", "\t", " 2024 ", "/"]

    def word():
        return generator.choice(words)[: generator.randint(1, 14)] + generator.choice(gaps)

    return ["".join(word() for _ in range(generator.randint(1, 60))) for _ in range(count)]


def write_jsonl(path, texts):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def bare_table(path, counts):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({"word": list(counts), "count": list(counts.values())}), path)
    return path


def contents(folder, *, without=()):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name not in without)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def bpe_spark(*arguments, **settings):
    command = [sys.executable, "-m", "bpe_spark", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **settings)


def run(*command, **settings):
    """Return the standard output of a command that must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, check=False, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(package, environment):
    """Make an environment that holds `package` and borrows its dependencies from this one.

    Numba finds compiled kernels by their source's path, so a lasting path saves compiling them.
    """
    run(sys.executable, "-m", "venv", "--clear", "--without-pip", environment)
    python = environment / "bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", package)
    # Python reads no .pth file in the borrowed folder, so the checkout stays out.
    (site,) = environment.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
