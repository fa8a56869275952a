"""Token IDs as a DataFrame's column, and as stages of a `pyspark.ml` Pipeline."""
