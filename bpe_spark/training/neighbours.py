"""How a slice and the driver name a pair: by its owner, and a key of `2 * neighbour + side`."""

from bpe_spark.kernels.jit import inline

LEFT, RIGHT = 0, 1  # the side of the owner on which the neighbour stands


@inline
def pair_of(owner: int, key: int) -> tuple[int, int]:
    return (owner, key >> 1) if key & 1 == RIGHT else (key >> 1, owner)
