"""Compile kernels before a job needs them, by running commands on a few words in another process.

`carry_kernels` compiles them all into the installed package. `precompile_in_background` compiles
those of one command while Spark starts, on a machine's first local run. Both start this module as
a script, with the names of the workloads to run.
"""

import gc
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any

from bpe_spark.cache import CARRIED, private_folder
from bpe_spark.errors import BpeSparkError
from bpe_spark.spark.master import starts_local_spark
from bpe_spark.spark.options import SparkOptions

_WORKLOADS = {
    "run": ("encode", "train"),
    "train": ("train",),
    "encode": ("encode",),
    "build": ("encode",),
}
_TEXTS = [
    "The river rises in 1887, and the rivers fall.\n" * 9,
    "Река́ поднимается. ﬁ 河水上涨。<s>" * 9,
    " ".join(map("".join, product("aeiou", "lmnrst", "aeiou", "bdgkpt", "aeiou"))),  # grows tables
]


@contextmanager
def precompile_in_background(command: str, settings: SparkOptions) -> Iterator[None]:
    """Compile the command's kernels while the block runs, if this machine has none yet."""
    with ExitStack() as stack:
        with suppress(OSError):  # the run compiles for itself what it finds missing
            if command in _WORKLOADS and starts_local_spark(settings) and _has_no_kernels():
                work = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
                compiler = subprocess.Popen(
                    _command_line(work, *_WORKLOADS[command]),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
                stack.enter_context(compiler)
                stack.callback(compiler.kill)
        yield


def _has_no_kernels() -> bool:
    return not CARRIED.exists() and not any(private_folder("kernels").iterdir())


def _command_line(work: str, *workloads: str) -> list[str]:
    return [sys.executable, "-P", "-m", __name__, work, *workloads]


def carry_kernels() -> int:
    """Compile every kernel into the installed package, and return how many it holds.

    A fresh process with an empty cache compiles them, so that none is skipped as already cached.
    """
    try:
        CARRIED.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CARRIED) as cache:
            result = subprocess.run(
                _command_line(cache, "everything"),
                env=os.environ | {"NUMBA_CACHE_DIR": cache},
                capture_output=True,
                text=True,
                check=False,
            )
            if result.returncode:
                last_line = result.stderr.strip().rpartition("\n")[2]
                raise BpeSparkError(f"Compiling failed: {last_line}")
            for folder in Path(cache).glob("bpe-spark-kernels-*/*"):
                shutil.copytree(folder, CARRIED / folder.name, dirs_exist_ok=True)
    except OSError as error:
        problem = f"Cannot write {CARRIED}: {error.strerror}"
        raise BpeSparkError(f"{problem}. Run this as the user who installed bpe-spark.") from error
    return len(list(CARRIED.glob("*/*.kernel")))


def _compile_encode(work: Path) -> None:
    from bpe_spark.pretokenize.pretokenizer import PreTokenizer
    from bpe_spark.tokenizer.models.byte_bpe import BpeModel
    from bpe_spark.tokenizer.tokenizer import Tokenizer

    model = BpeModel((b"r", b"i", b"ri"), ((0, 1),), PreTokenizer())
    Tokenizer.from_model(model).encode_flat(_TEXTS)


def _compile_train(work: Path) -> None:
    from bpe_spark.commands.arguments import TrainArguments
    from bpe_spark.commands.train import train_command
    from bpe_spark.spark.inline import InlineRunner

    corpus = work / "corpus.txt"
    corpus.write_text(_TEXTS[0])
    arguments = TrainArguments(input=(corpus,), output=work / "tokenizer", vocab_size=(260,))
    train_command(InlineRunner(), arguments)


def _compile_everything(folder: Path) -> None:
    """Run the commands with every option that needs other kernels."""
    import orjson

    from bpe_spark.commands.arguments import EvaluateArguments, RunArguments
    from bpe_spark.commands.evaluate import evaluate_command
    from bpe_spark.commands.run import run_command
    from bpe_spark.spark.inline import InlineRunner
    from bpe_spark.tokenizer.models.kinds import KINDS

    gc.enable()  # this workload is too long to run without it
    corpus = folder / "corpus.jsonl"
    corpus.write_bytes(b"".join(orjson.dumps({"text": text}) + b"\n" for text in _TEXTS))
    second_language = folder / "other.txt"
    second_language.write_text(_TEXTS[0])
    rules = {"pattern": "kimi", "normalize": ("nfc", "lowercase"), "digits": "single"}
    special = {"special_tokens": ("<s>",), "allow_special": True, "dtype": "uint32"}
    variants: list[dict[str, Any]] = [
        *({"model": kind} for kind in KINDS),
        rules | special,
        {"pattern": "deepseek"},
        {"special_tokens": ("<s>",), "text_template": "<s>{text}"},
        {"superwords_from": 320},
        {"input": (corpus, second_language), "parity_ratios": (1, 2)},
    ]
    for number, variant in enumerate(variants):
        options: dict[str, Any] = {"input": (corpus,), "vocab_size": (340,), **variant}
        run_command(InlineRunner(), RunArguments(output=folder / str(number), **options))
    evaluation = EvaluateArguments(
        input=(corpus,), output=folder / "report", tokenizers=(folder / "0/tokenizer",)
    )
    evaluate_command(InlineRunner(), evaluation)


if __name__ == "__main__":
    gc.disable()  # compiling makes millions of objects, and this process is soon gone
    compilers = {
        "encode": _compile_encode,
        "train": _compile_train,
        "everything": _compile_everything,
    }
    for workload in sys.argv[2:]:
        compilers[workload](Path(sys.argv[1]))
