"""The stages wired to Spark. No other package imports pyspark."""
