"""Compile kernels before a job needs them, by running stages on a few words in another process.

`carry_kernels` compiles them all into the package. `head_start` compiles those of one command on a
machine's first local run, while Spark starts.
"""

import gc
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from bpe_spark.cache import CARRIED, private_folder
from bpe_spark.errors import BpeSparkError
from bpe_spark.spark.master import starts_local_spark
from bpe_spark.spark.options import SparkOptions

_STEPS = {"run": ("encode", "train"), "train": ("train",), "encode": ("encode",)}
_TEXTS = [
    "The river rises in 1887, and the rivers fall.\n" * 9,
    "Река́ поднимается. ﬁ 河水上涨。<s>" * 9,
    " ".join(map("".join, product("aeiou", "lmnrst", "aeiou", "bdgkpt", "aeiou"))),  # tables grow
]


@contextmanager
def head_start(command: str, settings: SparkOptions) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(OSError):  # the run compiles for itself what it finds missing
            if command in _STEPS and starts_local_spark(settings) and _has_no_kernels():
                work = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
                helper = subprocess.Popen(
                    _command(work, *_STEPS[command]),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
                stack.enter_context(helper)
                stack.callback(helper.kill)
        yield


def _has_no_kernels() -> bool:
    return not CARRIED.exists() and not any(private_folder("kernels").iterdir())


def _command(work: str, *steps: str) -> list[str]:
    return [sys.executable, "-P", "-m", __name__, work, *steps]


def carry_kernels() -> int:
    """Return how many there are now. A fresh process compiles them, into an empty cache."""
    try:
        CARRIED.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CARRIED) as cache:
            done = subprocess.run(
                _command(cache, "everything"),
                env=os.environ | {"NUMBA_CACHE_DIR": cache},
                capture_output=True,
                text=True,
                check=False,
            )
            if done.returncode:
                raise BpeSparkError(
                    f"Compiling failed: {done.stderr.strip().rpartition(chr(10))[2]}"
                )
            for folder in Path(cache).glob("bpe-spark-kernels-*/*"):
                shutil.copytree(folder, CARRIED / folder.name, dirs_exist_ok=True)
    except OSError as error:
        problem = f"Cannot write {CARRIED}: {error.strerror}"
        raise BpeSparkError(f"{problem}. Run this as the user who installed bpe-spark.") from error
    return len(list(CARRIED.glob("*/*.kernel")))


def _encode(work: Path) -> None:
    from bpe_spark.pretokenize.pretokenizer import PreTokenizer
    from bpe_spark.tokenizer.models.byte_bpe import BpeModel
    from bpe_spark.tokenizer.tokenizer import Tokenizer

    model = BpeModel((b"r", b"i", b"ri"), ((0, 1),), PreTokenizer())
    Tokenizer.from_model(model).encode(_TEXTS[0])


def _train(work: Path) -> None:
    from bpe_spark.commands.arguments import TrainArguments
    from bpe_spark.commands.train import train_command
    from bpe_spark.spark.inline import InlineRunner

    (corpus := work / "corpus.txt").write_text(_TEXTS[0])
    arguments = TrainArguments(input=(corpus,), output=work / "tokenizer", vocab_size=(260,))
    train_command(InlineRunner(), arguments)


def _everything(folder: Path) -> None:
    import orjson

    from bpe_spark.commands.arguments import EvaluateArguments, RunArguments
    from bpe_spark.commands.evaluate import evaluate_command
    from bpe_spark.commands.run import run_command
    from bpe_spark.spark.inline import InlineRunner
    from bpe_spark.tokenizer.models.kinds import KINDS

    gc.enable()  # this step is too long to go without it
    corpus = folder / "corpus.jsonl"
    corpus.write_bytes(b"".join(orjson.dumps({"text": text}) + b"\n" for text in _TEXTS))
    rules = {"pattern": "kimi", "normalize": ("nfc", "lowercase"), "digits": "single"}
    special = {"special_tokens": ("<s>",), "allow_special": True, "dtype": "uint32"}
    variants: list[dict[str, Any]] = [*({"model": kind} for kind in KINDS), rules | special]
    variants += [
        {"pattern": "deepseek"},
        {"special_tokens": ("<s>",), "text_template": "<s>{text}"},
    ]
    (other := folder / "other.txt").write_text(_TEXTS[0])
    variants += [{"superwords_from": 320}, {"input": (corpus, other), "parity_ratios": (1, 2)}]
    for number, own in enumerate(variants):
        given = partial(dict[str, Any], input=(corpus,), output=folder / str(number))
        run_command(InlineRunner(), RunArguments(**given(vocab_size=(340,), **own)))
    compared = given(output=folder / "report", tokenizers=(folder / "0/tokenizer",))
    evaluate_command(InlineRunner(), EvaluateArguments(**compared))


if __name__ == "__main__":
    gc.disable()  # compiling makes millions of objects, and this process is soon gone
    for step in sys.argv[2:]:
        {"encode": _encode, "train": _train, "everything": _everything}[step](Path(sys.argv[1]))
