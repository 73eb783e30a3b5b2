"""A random key for each row that depends only on the seed and the row's position."""

import numpy as np

from daskgmm.kernels.jit import kernel
from daskgmm.model.block import Block


@kernel
def _scramble(keys: np.ndarray, seed: np.uint64) -> None:
    """SplitMix64. It is one to one, so keys never tie."""
    for index in range(len(keys)):
        z = (keys[index] + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15) + seed
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        keys[index] = z ^ (z >> np.uint64(31))


def row_keys(block: Block, seed: int) -> np.ndarray:
    keys = block.position_array.astype(np.uint64)
    _scramble(keys, np.uint64(seed * 0x2545F4914F6CDD1D % 2**64))
    return keys
