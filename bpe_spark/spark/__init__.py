"""Run the commands' tasks on Spark.

Start with `runner.py`: its `Runner` protocol is all that the rest of the package knows of Spark.
`classic.py`, `connect.py` and `inline.py` implement it with RDDs, with Spark Connect and without
Spark, and `runners.py` picks one. `jobs.py` runs a job in the background, and `failures.py` turns
its error into one message. `launch.py` starts a JVM for the command line. Every use of PySpark's
private parts is in `private.py`.
"""
