"""What we rely on Numba and PySpark for, beyond what they promise."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from numba.core.errors import NumbaError
from pyspark.ml.param import Params
from pyspark.sql.pandas import functions

from bpe_spark import BpeSparkError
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


def test_pandas_is_waived_only_during_the_call_and_only_while_pyspark_asks_for_it(monkeypatch):
    name, check = "require_minimum_pandas_version", functions.require_minimum_pandas_version
    frame = SimpleNamespace(mapInArrow=lambda *_: getattr(functions, name))
    assert private.map_in_arrow(frame, iter, "") is not check
    assert getattr(functions, name) is check
    monkeypatch.delattr(functions, name)
    with pytest.raises(BpeSparkError, match=f"has no {name}"):
        private.map_in_arrow(frame, iter, "")
    assert not hasattr(functions, name)


def test_an_attribute_that_is_gone_is_not_silently_created():
    context = SimpleNamespace(_accumulatorServer=SimpleNamespace(shutdown=print), _jvm=None)
    with pytest.raises(BpeSparkError, match="has no handle_error"):
        private.silence_accumulators(context)
    rdd = SimpleNamespace(ctx=context, mapPartitions=lambda _: SimpleNamespace())
    with pytest.raises(BpeSparkError, match="has no _bypass_serializer"):
        private.partition_by_number(rdd, 2)
