"""About how many tokens each input split will give, from a sample that the input alone decides."""

from functools import partial

import numpy as np

from bpe_spark.readers.discovery.plan import Corpus
from bpe_spark.shards.encoding import SplitEncoder
from bpe_spark.spark.runner import Runner
from bpe_spark.storage.markers import Markers
from bpe_spark.storage.output import OutputFolder

_SAMPLES, _SPLITS_A_SAMPLE = 16, 8  # a large input gets more
_LEAST_BYTES_A_SAMPLE = 32 << 20  # and a small one fewer, since each reads a few megabytes
_USUAL_BYTES_A_TOKEN = 4


def estimate_tokens(
    runner: Runner, folder: OutputFolder, corpus: Corpus, encoder: SplitEncoder
) -> list[float]:
    sizes = np.array([split.nbytes for split in corpus.splits], float)
    if corpus.expanded_bytes < encoder.options.shard_tokens:  # it fits one shard
        usual = corpus.expanded_bytes / max(corpus.nbytes, 1) / _USUAL_BYTES_A_TOKEN
        return list(sizes * usual)
    most = min(corpus.expanded_bytes // _LEAST_BYTES_A_SAMPLE + 1, len(sizes))
    count = min(max(_SAMPLES, len(sizes) // _SPLITS_A_SAMPLE), most)
    sampled = (2 * np.arange(count) + 1) * len(sizes) // (2 * count)
    splits = [corpus.splits[index] for index in sampled]
    job = partial(runner.map, "Sampling the input", encoder.tokens_per_byte, splits, 1)
    ratios = Markers(folder.work).once("sample", list[float], job)
    return list(sizes * np.interp(np.arange(len(sizes)), sampled, ratios))
