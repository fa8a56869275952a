"""Where a stage's documents come from."""

from collections.abc import Sequence
from typing import Any

from bpe_spark.corpus.listing.plan import Corpus, plan_corpus
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.storage import Location


class Source:
    """Files. They are listed at once, so that a bad path is refused before Spark starts.

    With `seams`, one large text may be cut among tasks, which only `count` can use.
    """

    def __init__(self, paths: Sequence[Location], options: ReadOptions, *, seams: bool = False):
        self.paths, self.options = paths, options
        self._corpus = plan_corpus(paths, options, seams=seams)

    @property
    def identity(self) -> dict[str, Any]:
        return {"input": self._corpus.fingerprint, **self.options.identity}

    def corpus(self, work: Location) -> Corpus:
        """The input splits to read with `options`. `work` is the stage's work folder."""
        return self._corpus
