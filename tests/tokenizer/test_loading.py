"""Loading pauses the cycle collector, and leaves it as it was."""

import gc
from contextlib import ExitStack

from bpe_spark.tokenizer.loading import _gc_paused


def test_a_load_that_ends_as_another_starts_leaves_the_collector_on(monkeypatch):
    first, isenabled = ExitStack(), gc.isenabled

    def ask_and_let_the_first_end():
        with first:
            return isenabled()

    try:
        first.enter_context(_gc_paused())
        monkeypatch.setattr(gc, "isenabled", ask_and_let_the_first_end)
        with _gc_paused():
            pass
        assert isenabled()
    finally:
        gc.enable()
