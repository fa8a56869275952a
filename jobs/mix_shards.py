"""spark-submit entry point. It takes the flags of `bpe-spark mix`."""

import sys

from bpe_spark.cli.main import main

if __name__ == "__main__":
    main(["mix", *sys.argv[1:]])
