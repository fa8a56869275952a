"""How a slice and the driver name a pair: by its owner, and a key of `2 * neighbour + side`."""

from bpe_spark.kernels.jit import inline

LEFT, RIGHT = 0, 1  # the side of the owner on which the neighbour stands


@inline
def pair_of(owner: int, key: int) -> tuple[int, int]:
    return (owner, key >> 1) if key & 1 == RIGHT else (key >> 1, owner)


@inline
def key_of(left: int, right: int) -> int:
    """The key under the pair's owner, which is the larger ID."""
    return 2 * right + RIGHT if left >= right else 2 * left + LEFT
