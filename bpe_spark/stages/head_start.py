"""On a machine's first local run, compile the later kernels while the earlier stages start."""

import gc
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bpe_spark.cache import CARRIED, private_folder
from bpe_spark.spark.master import starts_local_spark
from bpe_spark.spark.options import SparkOptions

_STEPS = {"run": ("encode", "train"), "train": ("train",), "encode": ("encode",)}
_TEXT = "The river rises, and the rivers fall. " * 9


@contextmanager
def head_start(command: str, settings: SparkOptions) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(OSError):  # the run compiles for itself what it finds missing
            if command in _STEPS and starts_local_spark(settings) and _has_no_kernels():
                work = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
                helper = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, work, *_STEPS[command]],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
                stack.enter_context(helper)
                stack.callback(helper.kill)
        yield


def _has_no_kernels() -> bool:
    return not CARRIED.exists() and not any(private_folder("kernels").iterdir())


def _encode(work: Path) -> None:
    from bpe_spark.text.pretokenizer import PreTokenizer
    from bpe_spark.tokenizer.models.byte_bpe import BpeModel
    from bpe_spark.tokenizer.tokenizer import Tokenizer

    model = BpeModel((b"r", b"i", b"ri"), ((0, 1),), PreTokenizer())
    Tokenizer.from_model(model).encode(_TEXT)


def _train(work: Path) -> None:
    from bpe_spark.spark.inline import InlineRunner
    from bpe_spark.stages.arguments import TrainArguments
    from bpe_spark.stages.train import train_stage

    (corpus := work / "corpus.txt").write_text(_TEXT)
    arguments = TrainArguments(input=(corpus,), output=work / "tokenizer", vocab_size=(260,))
    train_stage(InlineRunner(), arguments)


if __name__ == "__main__":
    gc.disable()  # compiling makes millions of objects, and this process is soon gone
    for step in sys.argv[2:]:
        {"encode": _encode, "train": _train}[step](Path(sys.argv[1]))
