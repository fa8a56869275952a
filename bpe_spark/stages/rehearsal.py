"""Compile the kernels into the package, by running each stage on a few words, with no Spark."""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from bpe_spark.cache import CARRIED
from bpe_spark.errors import BpeSparkError

_TEXTS = [
    "The river rises in 1887, and the rivers fall.\n" * 9,
    "Река́ поднимается. ﬁ 河水上涨。<s>" * 9,
    " ".join(map("".join, product("aeiou", "lmnrst", "aeiou", "bdgkpt", "aeiou"))),  # tables grow
]


def carry_kernels() -> int:
    """Return how many there are now. A fresh process compiles them, into an empty cache."""
    try:
        CARRIED.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CARRIED) as cache:
            command = [sys.executable, "-m", __name__]
            done = subprocess.run(
                command,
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


def _rehearse(folder: Path) -> None:
    import orjson

    from bpe_spark.spark.inline import InlineRunner
    from bpe_spark.stages.arguments import EvaluateArguments, RunArguments
    from bpe_spark.stages.evaluate import evaluate_stage
    from bpe_spark.stages.run import run_stages
    from bpe_spark.tokenizer.models.kinds import KINDS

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
        run_stages(InlineRunner(), RunArguments(**given(vocab_size=(340,), **own)))
    compared = given(output=folder / "report", tokenizers=(folder / "0/tokenizer",))
    evaluate_stage(InlineRunner(), EvaluateArguments(**compared))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        _rehearse(Path(work))
