"""An environment that has run `bpe-spark compile` compiles nothing on a new machine."""

import os

from tests.support import ROOT, install, run


def test_a_new_cache_stays_empty(corpus, tmp_path):
    install(ROOT, tmp_path / "environment")
    program = tmp_path / "environment/bin/bpe-spark"
    assert "kernels for processors like this one" in run(program, "compile", cwd=tmp_path)
    fresh = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    del fresh["PYSPARK_PYTHON"]
    flags = ("--input", corpus, "--output", "out", "--vocab-size", "600", "--shuffle")
    run(program, "run", *flags, cwd=tmp_path, env=fresh)
    assert [file.name for file in (tmp_path / "cache").rglob("*.kernel")] == []
