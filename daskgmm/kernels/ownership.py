"""What the search needs of the responsibilities, without keeping rows x components of them."""

import math

import numpy as np
from numpy import ndarray

from daskgmm.kernels.jit import kernel

_NEGLIGIBLE = -12.0  # Log-odds against a row's likeliest component.


@kernel
def share_out(
    log_joint: ndarray, weights: ndarray, draws: ndarray, partners: ndarray, owners: ndarray, overlaps: ndarray
) -> None:
    """Draw each row's owner by its responsibilities r, and add up how far each component overlaps its partner.

    Parameters
    ----------
    log_joint : (n, K) float64, up to a constant in each row. It is overwritten.
    weights, draws : (n,), the rows' weights and uniform numbers.
    partners : (K,), the component that each would be merged with.
    owners : (n,), written.
    overlaps : (K,), added to: Σ w (r + r') H(r / (r + r')) with r' the partner's and H the entropy.
    """
    for i in range(len(log_joint)):
        row = log_joint[i]
        best = 0
        top = second = -np.inf
        for k in range(len(row)):
            if row[k] > second:
                second = min(row[k], top)
                if row[k] > top:
                    top = row[k]
                    best = k
        owners[i] = best
        if not second - top > _NEGLIGIBLE:
            continue
        total = 0.0
        for k in range(len(row)):
            row[k] = math.exp(row[k] - top) if row[k] - top > _NEGLIGIBLE else 0.0
            total += row[k]
        left = draws[i] * total
        for k in range(len(row)):
            own = row[k]
            if own > 0:
                if left >= 0:
                    owners[i] = k
                left -= own
                other = row[partners[k]]
                if other > 0:
                    entropy = own * math.log(1 + other / own) + other * math.log(1 + own / other)
                    overlaps[k] += weights[i] * entropy / total
