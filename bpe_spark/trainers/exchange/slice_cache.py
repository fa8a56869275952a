"""Keep a slice between Spark jobs, in memory-mapped files on the executor's scratch disk.

It is only a cache. `state.json` exists while the files are whole and says which merge they have
reached; a slice that is missing, half written or ahead of the request is built again. Unigram's
slices owe nothing to earlier requests, so each Python worker just keeps its last one in memory.
"""

import fcntl
import json
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bpe_spark.arrays import I32, Array
from bpe_spark.trainers.bpe.slice import Slice
from bpe_spark.trainers.bpe.slice_kernels import SliceArrays
from bpe_spark.trainers.messages import Answerer, Ask, Request, SliceBuilder
from bpe_spark.trainers.slicing import SliceRows

_unigram_slices: dict[tuple[str, int], Answerer] = {}


def answer_from_cache(
    run: str, index: int, rows: SliceRows, build: SliceBuilder, request: Request, pairs: I32
) -> bytes:
    """Answer a request from the cached slice, which is built first if there is no usable one."""
    if request.ask == Ask.UNIGRAM:
        if (run, index) not in _unigram_slices:
            _unigram_slices.clear()
            _unigram_slices[run, index] = rows.load(build)
        return _unigram_slices[run, index].answer(request, pairs)
    folder = _run_folder(run) / str(index)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:  # another attempt has the files, and may be stuck
            return rows.load(build).answer(request, pairs)
        new_merges = request.last - request.first if request.ask == Ask.MERGE else 0
        most_merges = len(pairs) // 2 - new_merges
        cached = _open_cached(folder, most_merges) or rows.load(build, partial(_new_array, folder))
        assert isinstance(cached, Slice)
        answer = cached.answer(request, pairs[2 * cached.merges :])
        shapes = {name: (len(a), a.dtype.str) for name, a in cached.state._asdict().items()}
        state = {name: getattr(cached, name) for name in ("totals", "base", "merges")}
        (folder / "state.json").write_text(json.dumps(state | {"shapes": shapes}))
        return answer


def forget_run(run: str) -> None:
    """Delete this executor's cached slices of a run."""
    _unigram_slices.clear()
    shutil.rmtree(_run_folder(run), ignore_errors=True)


def _run_folder(run: str) -> Path:
    scratch = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or tempfile.gettempdir()
    return Path(scratch, f"bpe-spark-{run}")


def _open_cached(folder: Path, most_merges: int) -> Slice | None:
    """Open a cached slice and mark it as being changed. Return None if it cannot be used."""
    try:
        text = (folder / "state.json").read_text()
        (folder / "state.json").unlink()
        state = json.loads(text)
        arrays: dict[str, Any] = {
            name: _mapped(folder / name, *shape) for name, shape in state["shapes"].items()
        }
    except (OSError, ValueError):
        return None
    if state["merges"] > most_merges:
        return None
    return Slice(SliceArrays(**arrays), state["totals"], state["base"], state["merges"])


def _new_array(folder: Path, name: str, length: int, dtype: Any) -> Array:
    size = max(length, 1) * np.dtype(dtype).itemsize
    with (folder / name).open("wb") as file:
        file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # or a full disk would be a bus error in a kernel
            os.posix_fallocate(file.fileno(), 0, size)
    return _mapped(folder / name, length, dtype)


def _mapped(path: Path, length: int, dtype: Any) -> Array:
    array = np.asarray(np.memmap(path, dtype, "r+"))
    if len(array) != max(length, 1):  # kernels check no bounds
        raise ValueError(f"{path} has another length than it was written with")
    return array[:length]
