"""What we rely on Numba and PySpark for, beyond what they promise."""

from typing import NamedTuple

import numpy as np
import pytest
from numba.core.errors import NumbaError
from pyspark.ml.param import Params

from bpe_spark.kernels.intrinsics import get
from bpe_spark.kernels.jit import subroutine
from bpe_spark.kernels.numba_private import by_class, compile_cached
from bpe_spark.spark import private


class First(NamedTuple):
    cells: np.ndarray


class Last(NamedTuple):
    cells: np.ndarray


def test_a_step_is_chosen_by_class_and_an_intrinsic_reads_an_array(tmp_path):
    @subroutine
    def first(state):
        return get(state.cells, 0)

    @subroutine
    def last(state):
        return get(state.cells, len(state.cells) - 1)

    pick, cells = by_class({First: first, Last: last}), np.array([-1, 0, 5], np.int8)
    compiled = compile_cached(lambda state: pick(state), tmp_path, tmp_path)
    assert (compiled(First(cells)), compiled(Last(cells))) == (-1, 5)


def test_a_kernel_runs_without_the_runtime_and_so_cannot_allocate(tmp_path):
    with pytest.raises((NumbaError, RuntimeError), match="NRT"):
        compile_cached(lambda size: np.zeros(size).sum(), tmp_path, tmp_path)(3)


def test_params_are_made_set_and_copied():
    class Stage(Params):
        size = private.new_param("size", "How large.", int)

    stage, other = Stage(), Stage()
    private.set_params(stage, {"size": 1}, as_defaults=True)
    assert (stage.getOrDefault("size"), stage.isSet("size")) == (1, False)
    private.set_params(stage, {"size": "2"})
    private.copy_params(stage, other)
    assert private.with_uid(other, "renamed").getOrDefault("size") == 2
    assert other.uid == other.size.parent == "renamed"
