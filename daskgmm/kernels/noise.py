"""The noise component, around a sweep that knows nothing of it. The sweep of complete rows has it built in."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from daskgmm.kernels.result import Expectation, Wanted, weighted_total
from daskgmm.model.block import Block
from daskgmm.model.mixture import Mixture
from daskgmm.model.noise import NOISE

Sweep = Callable[[Block, Mixture, Wanted], Expectation]


def beside_noise(sweep: Sweep, block: Block, mixture: Mixture, wanted: Wanted) -> Expectation:
    """One sweep finds each row's share of noise. A second sums the rows, each weighted by the rest."""
    noise, gaussians = mixture.noise, mixture.gaussians
    if noise is None or wanted.log_joint:
        return sweep(block, gaussians, wanted)
    result = sweep(block, gaussians, wanted._replace(statistics=False, probabilities=True, densities=True))
    assert result.probabilities is not None
    gaps = np.isnan(block.rows)
    observed = ~gaps.all(1)
    own = np.where(np.isnan(result.scores), -np.inf, result.scores) + np.log1p(-noise.weight)
    heights = noise.log_heights(block.rows)
    scores = np.logaddexp(own, heights)
    kept, lost = np.exp(own - scores) * observed, np.exp(heights - scores) * observed
    probabilities = np.nan_to_num(result.probabilities) * kept[:, None]
    best = probabilities.max(1)
    scores[~observed] = probabilities[~observed] = np.nan

    weights = block.row_weights
    ambiguity = -weights @ np.log(np.where(observed, np.maximum(best, lost), 1))
    whole = Expectation(scores, weighted_total(scores, weights), float(ambiguity), ranking=result.ranking)
    whole.probabilities = probabilities if wanted.probabilities else None
    if result.components is not None:
        whole.components = np.where(lost > best, np.int32(NOISE), result.components)
    if result.filled is not None:
        own_fills = np.where(kept[:, None] > 0, result.filled, 0)
        noise_fills = np.where(gaps, noise.centre, block.rows)
        whole.filled = np.where(
            observed[:, None], noise_fills + kept[:, None] * (own_fills - noise_fills), mixture.mean
        )
    if wanted.statistics:
        sums = sweep(replace(block, weights=weights * kept), gaussians, Wanted(statistics=True)).statistics
        assert sums is not None
        whole.statistics = replace(sums, noise=float(weights @ lost))
    return whole
