"""Made-up rows that stand for a model's training data when anomaly thresholds are set again."""

from dataclasses import replace

import numpy as np

from daskgmm.inference.scoring import anomaly_scores
from daskgmm.model.block import Block
from daskgmm.model.fitted import FittedModel

_DRAWS, _CELLS = 40_000, 2_000_000
_TAIL = 0.005  # Draws are too few below this share, and real rows reach further than they do.
_WIDEST = 30  # times a component's deviation


def stand_ins(model: FittedModel, weight: float, rng: np.random.Generator) -> Block:
    """Draws from the model, weighted so that their anomaly scores follow its table. The weights sum to `weight`."""
    assert model.calibration is not None
    mixture = model.mixture.gaussians
    count = min(_DRAWS, _CELLS // mixture.n_features + 1)
    components = mixture.choose(count + count // 4, rng)
    rows = mixture.draw(components, rng)
    centres = mixture.means[components[count:]]
    rows[count:] = centres + (rows[count:] - centres) * _WIDEST ** rng.random((len(centres), 1)) ** 2
    scores = anomaly_scores(model, Block(rows, range(len(rows))))
    kept = np.flatnonzero((np.arange(len(rows)) < count) | (scores < np.quantile(scores[:count], _TAIL)))

    # Each draw takes the share of the training rows whose scores are nearer to its own than to any other's.
    order = np.argsort(scores[kept])
    ordered, table = scores[kept][order], model.calibration.quantiles
    below = np.interp((ordered[:-1] + ordered[1:]) / 2, table.log_densities, table.shares, left=0)
    shares = np.empty(len(kept))
    shares[order] = np.diff(below, prepend=0, append=1)
    block = replace(Block(rows[kept], kept), weights=shares * weight)
    return block.take(np.flatnonzero(shares > 0))
