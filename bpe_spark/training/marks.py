"""Find out whether a pattern has cut words at their combining marks.

No whole word starts with a mark. But Llama 3's pattern ends a word at the first character that is
not a letter, so it cuts `किताब` into `क`, `ित` and `ाब`, and no merge can join those.
"""

from collections import Counter
from collections.abc import Sequence

from bpe_spark.text.unicode import named_set
from bpe_spark.training.scripts import Scripts, matches
from bpe_spark.training.slicing import SliceRows


def count_cut_words(scripts: Sequence[str], rows: SliceRows) -> tuple[int, int]:
    """Count the words that start with a mark, and all words, in these scripts or else in any."""
    cut = total = 0
    for batch in rows.kept_batches(Counter()):
        counts = batch.counts * Scripts(scripts).are_in(batch.words) if scripts else batch.counts
        cut += int(counts[matches(batch.words, named_set("M"), at_start=True)].sum())
        total += int(counts.sum())
    return cut, total
