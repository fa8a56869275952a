"""PySpark's worker daemon, importing pyspark as installed.

Spark puts zip files first on the path. Python keeps no bytecode for those, so every executor
would spend seconds compiling them.
"""

import sys

if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if not entry.endswith((".zip", ".jar"))]
    from pyspark.daemon import manager

    manager()
