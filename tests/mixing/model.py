"""A mix's order in plain Python, which the tests hold the real one to, and small sources."""

import math
import random
from collections import Counter
from fractions import Fraction
from itertools import count
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from bpe_spark import ShardReader
from tests.shards.building import encode, make_tokenizer, traced, write_records

TOKENIZER = make_tokenizer(600)
_MASK, _GOLDEN = 2**64 - 1, 0x9E3779B97F4A7C15


class Document(NamedTuple):
    id: str
    tokens: int
    hash: int


def mixed_bits(bits):
    """SplitMix64's finalizer."""
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & _MASK
    return bits ^ bits >> 31


def stream(documents, given, seed):
    """Yield a source's documents pass after pass, without the passes that they have been in."""
    for number in count():
        salt = mixed_bits(mixed_bits(seed) + (number + 1) * _GOLDEN & _MASK)
        waiting = [document for document in documents if given[document.id] <= number]
        yield from sorted(waiting, key=lambda document: mixed_bits(document.hash ^ salt))


def stage(sources, weights, budget, given=None, seed=0):
    """Return a stage's IDs in order. `given` counts the IDs of the earlier stages."""
    drawn = []
    for name in (name for name in weights if weights[name]):
        share, before = Fraction(weights[name], sum(weights.values())), 0
        for document in stream(sources[name], given or Counter(), seed):
            if before / share >= budget:
                break
            drawn.append((math.floor(2 * before / share), name, document.id))
            before += document.tokens
    return [id_ for *_, id_ in sorted(drawn)]


def documents_in(folder):
    reader, documents = ShardReader(folder), []
    for item, id_ in zip(reader, ids_in(folder), strict=True):
        tokens = item["input_ids"][:-1].astype(np.uint16).tobytes()
        hash_ = xxh3_64_intdigest(tokens, xxh3_64_intdigest(id_.encode()))
        documents.append(Document(id_, len(item["input_ids"]), hash_))
    return documents


def ids_in(folder, split="train"):
    return [document["id"] for document in traced(folder, split=split)]


def records_of(name, size, first=0):
    """Make records of very uneven lengths. Each is the same whatever the others are."""
    records = []
    for number in range(first, first + size):
        chance = random.Random(f"{name}{number}")
        text = f"{name} {number}" + " the cat" * int(chance.paretovariate(1.2) % 40)
        records.append({"id": f"{name}{number}", "text": text, "lang": chance.choice(["en", "el"])})
    return records


def source(root, name, size, **options):
    corpus = write_records(root / "raw" / name / "a.jsonl", records_of(name, size))
    encode(corpus.parent, root / name, TOKENIZER, **{"shard_tokens": 1500} | options)
    return root / name
