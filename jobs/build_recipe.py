"""spark-submit entry point. It takes the recipe and the flags of `bpe-spark build`."""

import sys

from bpe_spark.cli.main import main

if __name__ == "__main__":
    main(["build", *sys.argv[1:]])
