"""Rows grouped by their pattern of gaps, since rows that share one share its conditional covariances."""

from typing import NamedTuple

import numpy as np

from daskgmm.model.block import count_gaps
from daskgmm.model.covariances import Dense
from daskgmm.model.mixture import Mixture

_SLAB_CELLS = 1 << 18


class Runs(NamedTuple):
    """Stretches of consecutive rows that share a pattern of gaps."""

    starts: np.ndarray  # one more than there are runs
    sizes: np.ndarray  # gaps in each row of the run


def pattern_keys(missing: np.ndarray) -> np.ndarray:
    """One sortable value a row, equal where the patterns are."""
    n_rows, n_features = missing.shape
    bits = max(16, 1 << (n_features - 1).bit_length()) if n_features <= 64 else -(-n_features // 8) * 8
    padded = np.zeros((n_rows, bits), bool)
    padded[:, :n_features] = missing
    return np.packbits(padded).view(f"u{bits // 8}" if n_features <= 64 else f"V{bits // 8}")


def runs_of(missing: np.ndarray) -> Runs:
    keys = pattern_keys(missing)
    starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))
    return Runs(starts, count_gaps(missing[starts[:-1]]))


def slabs_by_pattern(missing: np.ndarray, mixture: Mixture) -> list[np.ndarray]:
    """Row indices sorted by pattern, in slabs whose conditional moments take bounded memory."""
    keys = pattern_keys(missing)
    order = np.argsort(keys, kind="stable")
    sizes = count_gaps(missing)[order]
    cells = sizes + 3 + (mixture.n_factors + 2) * mixture.n_factors
    budget = _SLAB_CELLS // mixture.n_components
    if isinstance(mixture.covariance, Dense):
        keys = keys[order]
        cells[1:] += np.where(keys[1:] != keys[:-1], sizes[1:] ** 2, 0)
        budget = max(budget, 4 * mixture.n_features**2)  # Each slab pays for one set of statistics.
    else:
        budget = max(budget, 16 * mixture.n_features * (mixture.n_factors + 1))
    slab = np.cumsum(cells) // budget
    return np.split(order, np.flatnonzero(slab[1:] != slab[:-1]) + 1)
