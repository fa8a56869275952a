"""Which tokenizer to pick: each against the first, and how evenly each serves the languages."""

from collections.abc import Mapping, Sequence

import numpy as np

from bpe_spark.arrays import Texts
from bpe_spark.evaluation.candidate import Candidate
from bpe_spark.evaluation.folder import Json


def against_first(tokenizers: Sequence[Json], weights: Mapping[str, float]) -> list[Json]:
    """Weights are shares of bytes. With none, the groups count as they are in the corpus."""

    def tokens(tokenizer: Json) -> float:
        if not weights:
            return float(tokenizer["total"]["tokens"])
        groups = (group for group in tokenizer["groups"] if group["name"] in weights)
        return float(sum(weights[g["name"]] * g["tokens"] / g["bytes"] for g in groups))

    first = tokenizers[0]
    return [
        {
            "tokens": tokens(each) / tokens(first) - 1 if tokens(first) else None,
            "embedding_parameters": each["embedding_parameters"] - first["embedding_parameters"],
        }
        for each in tokenizers
    ]


def describe_parity(candidate: Candidate, parallel: Mapping[str, Texts]) -> Json | None:
    if not parallel:
        return None
    encode = candidate.tokenizer.encode_texts
    counts = [
        len(encode(texts, allow_special=candidate.allow_special).ids) for texts in parallel.values()
    ]
    best = min(counts)
    languages = [
        {"name": name, "tokens": count, "cost": count / best if best else None}
        for name, count in zip(parallel, counts, strict=True)
    ]
    return {"gini": gini(counts), "languages": languages}


def gini(values: Sequence[int]) -> float:
    """Half the mean difference of two values, over the mean: 0 for [5, 5], 1/4 for [1, 3]."""
    differences = np.abs(np.subtract.outer(values, values)).sum()
    return float(differences / max(2 * len(values) * sum(values), 1))
