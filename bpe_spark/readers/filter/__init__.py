"""Evaluate `--where`, a condition in SQL on records' fields.

Start at `condition`. It has `syntax` parse and check the SQL, `inference` decide what type each
field is read as, and `operands` and `nested` convert the values to that type. DuckDB does the rest.
"""
