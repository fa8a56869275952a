"""Whether this release reads the same documents from an input as the release that wrote an output.

The same files and options do not show it, since a release may mend a reader. So the input is read
once more, and what is counted must be what the output's manifest says.
"""

from collections.abc import Sequence
from functools import partial

from bpe_spark.corpus.lines import CutFinder
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.read import read_split
from bpe_spark.corpus.source import Source
from bpe_spark.corpus.splits import InputSplit
from bpe_spark.corpus.tally import Tally
from bpe_spark.errors import BpeSparkError, Message
from bpe_spark.progress import log
from bpe_spark.spark.failures import JobError
from bpe_spark.spark.runner import Runner
from bpe_spark.storage.manifest import Manifest

_COMPARED = ("documents", "text_bytes", "empty", "rejected")


def reading_difference(
    runner: Runner, sources: Sequence[Source], find_seam: CutFinder | None, manifest: Manifest
) -> str | Message:
    """What differs, or nothing. A DataFrame has no files, and its key is the caller's word."""
    recorded, tallies = manifest["input"], []
    if not (recorded and any(source.inputs.files for source in sources)):
        return ""
    log.info("Another release wrote the output, so the input is read again to compare.")
    try:
        for source in sources:
            corpus, task = source.plan(), partial(_tally, source.options, find_seam)
            tallies += runner.map("Comparing with the input", task, corpus.splits, corpus.nbytes)
    except JobError:
        raise
    except BpeSparkError as error:
        return Message(
            "another release wrote it, and this one refuses its input ({})", error.message
        )
    counted = Tally.total(tallies).counts()
    if later := sum(recorded.get(fate, 0) for fate in ("excluded", "duplicate", "overlong")):
        counted["documents"] -= later  # which reading alone does not find
        counted["text_bytes"] = recorded["text_bytes"]
    changes = [
        f"{name.replace('_', ' ')}: {counted[name]:,}, not {recorded[name]:,}"
        for name in _COMPARED
        if counted[name] != recorded[name]
    ]
    if not changes:
        return ""
    return (
        f"another release wrote it, and this one reads its input otherwise ({'; '.join(changes)})"
    )


def _tally(options: ReadOptions, find_seam: CutFinder | None, split: InputSplit) -> Tally:
    tally = Tally()
    for _ in read_split(split, options, tally, find_seam=find_seam):
        tally.rejects.clear()
    return tally
