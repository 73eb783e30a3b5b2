"""Sources whose sums change with the order of addition, and that record or fail their reads."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import dask
import numpy as np

from daskgmm.model.block import Block
from daskgmm.model.features import Features
from daskgmm.sources.source import Source

ROWS = 60


def blocks_of(index):
    rng = np.random.default_rng(index)
    rows = rng.normal(size=(ROWS, 3)) * 10.0 ** rng.integers(-6, 6, size=(ROWS, 1))
    return Block(rows, range(index * ROWS, (index + 1) * ROWS)).split(ROWS // 3)


@dataclass(frozen=True)
class Part:
    index: int
    log: Path | None = None
    seconds: float = 0
    n_rows: int = ROWS

    def read(self):
        if self.log:
            with open(self.log, "a") as file:
                print(self.index, os.getpid(), file=file)
        time.sleep(self.seconds)
        yield from blocks_of(self.index)


def source_of(partitions, kind="file", read_bytes=1000):
    rows = [partition.n_rows for partition in partitions]
    if kind == "collection":
        partitions = [dask.delayed(lambda part=part: part)() for part in partitions]
    return Source(
        "parts", Features.unnamed(3), np.dtype("f8"), sum(rows), partitions, rows, read_bytes, kind == "memory"
    )


def make_source(count, kind="file", **part):
    return source_of([Part(index, **part) for index in range(count)], kind)


def column_sums(block):
    return block.rows.sum(axis=0)


def expected_sum(count, first=0):
    """The order of addition, written as a recursion."""
    if count == 1:
        one, two, three = map(column_sums, blocks_of(first))
        return one + two + three
    half = 2 ** ((count - 1).bit_length() - 1)
    return expected_sum(half, first) + expected_sum(count - half, first + half)


def reads(log):
    """(partition, process) of each read so far."""
    return [tuple(map(int, line.split())) for line in log.read_text().splitlines()] if log.exists() else []
