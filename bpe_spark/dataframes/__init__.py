"""Encode a DataFrame's column, and train or encode inside a `pyspark.ml` Pipeline.

Start with `column.py`.

    column          `token_ids`, the column function
    ml              `TokenizerEstimator` and `TokenizerModel`
    stored_stage    their base class, which makes params and saves and loads a stage
"""
