"""Fills the kernel cache, so that the test workers do not each compile the same kernels."""

import numpy as np

from daskgmm.kernels.estep import expect
from daskgmm.kernels.result import Wanted
from daskgmm.model.block import Block
from tests.examples import random_mixture

if __name__ == "__main__":
    mixture = random_mixture(np.random.default_rng(0), "full", 1, 2)
    for dtype in (np.float64, np.float32):
        expect(Block(np.array([[0, 0], [0, np.nan]], dtype), range(2)), mixture, Wanted())
