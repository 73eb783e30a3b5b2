import dask
import numpy as np
import pytest

from daskgmm.model.block import concatenate


@pytest.fixture
def blocks_of():
    def blocks(source):
        partitions = dask.compute(*source.partitions, traverse=False, scheduler="sync")
        assert [partition.n_rows for partition in partitions] == list(source.partition_rows)
        return [block for partition in partitions for block in partition.read()]

    return blocks


@pytest.fixture
def read(blocks_of):
    """A whole source as one block, in order of position."""

    def whole(source):
        blocks = blocks_of(source)
        assert {block.rows.dtype for block in blocks} == {source.dtype}
        block = concatenate(blocks)
        return block.take(np.argsort(block.position_array))

    return whole


@pytest.fixture
def rng():
    return np.random.default_rng(0)
