"""Run PySpark's worker daemon for a local Spark, with pyspark imported as pip installed it.

Spark puts zip files ahead of it on the path. Python keeps no bytecode for those, and compiling them
anew costs every run about a second.
"""

import gc
import sys
from importlib import import_module
from pathlib import PurePath

from bpe_spark.spark.private import serve_workers
from bpe_spark.spark.processes import hide_pandas

if __name__ == "__main__":
    _BUNDLES = ("pyspark.zip", "py4j-*-src.zip", "spark-core_*.jar")
    sys.path[:] = [entry for entry in sys.path if not any(map(PurePath(entry).match, _BUNDLES))]
    hide_pandas()
    gc.set_threshold(100_000)  # imports and models are many objects that stay
    # Workers inherit these. Spark collects garbage after every task, and then need not scan them.
    for _module in (
        "pyspark.worker",
        "pyarrow.parquet",
        "bpe_spark.readers.read",
        "bpe_spark.kernels.jit",
    ):
        import_module(_module)
    gc.freeze()
    serve_workers()
