"""Measure tokenizers on a corpus, and report on them. `commands/evaluate.py` drives it.

On the executors, `tasks.py` reads the documents and `measure.py` turns them into the records of
`sums.py`, with the loops in `kernels.py`. On the driver, `report.py` builds report.json from those
sums and from `metrics.py`, and `page.py` draws report.html from that with `plots.py`.
`vocabulary.py` gives all of them one view of any kind of tokenizer.
"""
