"""Where saved and pickled `pyspark.ml` stages of earlier releases may look for their classes."""

from bpe_spark import TokenizerEstimator, TokenizerModel

__all__ = ["TokenizerEstimator", "TokenizerModel"]
