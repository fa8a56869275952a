"""Name a pair of tokens by its owner and a key, as the slices and the driver both do.

The *owner* is the token with the larger ID, and the key is `2 * neighbour + side`. So the pair (5,
9) has the owner 9 and the key `2 * 5 + LEFT`, and (9, 5) has the key `2 * 5 + RIGHT`.
"""

from bpe_spark.arrays import I32, I64
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import inline

LEFT, RIGHT = 0, 1  # the side of the owner on which the neighbour stands
RIGHT_BITS = (1 << 32) - 1  # of a pair in the driver's tables, which is `left << 32 | right`


@inline
def pair_of(owner: int, key: int) -> tuple[int, int]:
    """Return the left and right token of the pair with this owner and key."""
    return (owner, key >> 1) if key & 1 == RIGHT else (key >> 1, owner)


@inline
def key_of(left: int, right: int) -> int:
    """Return the pair's key under its owner."""
    return 2 * right + RIGHT if left >= right else 2 * left + LEFT


@inline
def sum_slices(
    sums: I64, touched: I32, cuts: I64, weights: I64, keys: I32, index: int, row: int
) -> int:
    """Add all slices' neighbour counts of one token into `sums`.

    List the keys that were used in `touched`, and return how many there are.
    """
    listed = 0
    for cell in range(index, len(cuts), row):
        for entry in range(get(cuts, cell), get(cuts, cell + 1)):
            key, weight = get(keys, entry), get(weights, entry)
            total = get(sums, key)
            put(sums, key, total + weight)
            put(touched, listed, key)
            listed += (total == 0) & (weight != 0)
    return listed
