"""What every compiled kernel builds on. The kernels themselves live with their features.

Start at `jit.py`, which has the decorators and the cache's key. `intrinsics.py` has the machine
operations that kernels call, and `numba_private.py` is the only module that imports Numba.
"""

from bpe_spark.errors import require_unix

require_unix()
