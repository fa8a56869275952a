"""The tokens that a BPE would give with only its first merges, without encoding again.

Without a merge, each token that it made falls apart into its two halves. So a token's count is
pushed down to its halves, latest merge first, and what has reached a token by its turn is the
number of tokens that its merge saves.
"""

import numpy as np

from bpe_spark.arrays import I64, offsets_of
from bpe_spark.evaluation.vocabulary import MergeRule, Vocabulary
from bpe_spark.tokenizer.models.merging import merge_steps


def tokens_by_size(vocabulary: Vocabulary, uses: I64) -> tuple[I64, I64]:
    """Every vocabulary size from no merge to all, and the corpus's tokens at each."""
    tree = _merge_tree(vocabulary)
    counts = uses.tolist()
    for left, right, made in reversed(tree):
        counts[left] += counts[made]
        counts[right] += counts[made]
    added = offsets_of([counts[merge.made] for merge in reversed(tree)])
    return len(uses) - np.arange(len(added))[::-1], (uses.sum() + added)[::-1]


def _merge_tree(vocabulary: Vocabulary) -> list[MergeRule]:
    """The merge that makes each token, in the order in which prefixes come to make them.

    For a trained model that is its list of merges. One converted from a list of tokens has several
    merges for a token, some ranked before those of their own halves.
    """
    ranks = {(merge.left, merge.right): rank for rank, merge in enumerate(vocabulary.merges)}
    results = {pair: vocabulary.merges[rank].made for pair, rank in ranks.items()}
    makers: dict[int, list[MergeRule]] = {}
    for merge in vocabulary.merges:
        if merge.made != merge.left:  # as it is when the right half is a bare mark
            makers.setdefault(merge.made, []).append(merge)
    tree: dict[int, MergeRule] = {}
    needed: dict[int, int] = {}  # the highest rank on the way to a token
    # A token is longer than its halves, but for marks; and an end-of-word mark may have no text.
    for made in sorted(makers, key=lambda id_: (len(vocabulary.texts[id_]), id_)):
        merge = makers[made][0]
        if len(makers[made]) > 1:
            symbols = _leaves(merge, tree)
            *_, (rank, _, _) = merge_steps(symbols, ranks, results)
            merge = vocabulary.merges[rank] if len(symbols) == 1 else merge
        tree[made] = merge._replace(made=made)
        halves = merge.left, merge.right
        needed[made] = max(ranks[halves], *(needed.get(half, -1) for half in halves))
    return sorted(tree.values(), key=lambda merge: needed[merge.made])


def _leaves(merge: MergeRule, tree: dict[int, MergeRule]) -> list[int]:
    leaves, stack = [], [merge.right, merge.left]
    while stack:
        token = stack.pop()
        if token in tree:
            stack += tree[token].right, tree[token].left
        else:
            leaves.append(token)
    return leaves
