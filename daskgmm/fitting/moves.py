"""Changes that EM cannot make by itself: split a component, start one at badly explained rows, or remove one."""

from dataclasses import replace

import numpy as np

from daskgmm.fitting.points import Rows
from daskgmm.kernels.estep import expect
from daskgmm.kernels.result import Wanted
from daskgmm.model.block import Block
from daskgmm.model.mixture import Mixture

_CELLS = 1 << 21
_BIRTH_SEEDS = 12


def _appended(mixture: Mixture, parents: np.ndarray) -> Mixture:
    """With a copy of each parent at the end. Its arrays are new, so they can be edited."""
    return mixture.take(np.concatenate([np.arange(mixture.n_components), parents]))


def bulkiest(mixture: Mixture, count: int, rng: np.random.Generator) -> np.ndarray:
    """Components drawn with a preference for heavy, wide ones, which may be covering two clusters."""
    bulk = np.log(mixture.weights) + mixture.covariance.log_determinants / np.sqrt(mixture.n_features)
    return np.argsort(-(bulk + rng.uniform(0, 1.5) * rng.gumbel(size=len(bulk))))[:count]


def split(mixture: Mixture, parents: np.ndarray, block: Block, rng: np.random.Generator) -> Mixture:
    """Each parent as two halves, either side of its mean along a direction in which its rows spread widely."""
    result = expect(block, mixture, Wanted(components=True, densities=False))
    grown, units = _appended(mixture, parents), np.sqrt(mixture.weights @ mixture.variances)
    for child, parent in enumerate(parents, start=mixture.n_components):
        deviations = np.nan_to_num(block.rows[result.components == parent] - mixture.means[parent]) / units
        shift = rng.standard_normal(mixture.n_features)
        if deviations.any():
            for _ in range(rng.integers(1, 6)):
                shift = deviations.T @ (deviations @ shift)
                shift /= np.linalg.norm(shift)
            shift = np.sign(deviations @ shift) @ deviations / len(deviations)
        grown.means[[parent, child]] += np.outer([-1, 1], shift * units)
        grown.weights[[parent, child]] /= 2
    return grown


def birth(mixture: Mixture, worst: Block, total_weight: float, rng: np.random.Generator) -> tuple[Mixture, float]:
    """With a new component where it best explains the `worst` rows, and its gain on them in nats a row."""
    known = expect(worst, mixture, Wanted(components=True, filled=True))
    assert known.components is not None
    assert known.filled is not None
    order, weights = np.argsort(known.scores), worst.row_weights / total_weight
    ranks = np.unique((len(worst) ** np.r_[0, rng.random(_BIRTH_SEEDS)]).astype(int) - 1)
    # A parent that the outliers have inflated is no guide to their width, so the heaviest stands in for some.
    seeds = np.tile(order[ranks], 2)
    parents = np.r_[known.components[order[ranks]], np.full(len(ranks), mixture.weights.argmax())]
    means, shares = known.filled[seeds], np.full(len(seeds), max(weights.mean(), 1e-300))
    for _ in range(3):
        odds = np.log(shares) + _log_densities(worst, mixture, parents, means) - known.scores[:, None]
        lifts = np.logaddexp(0, odds)
        gains, claims = weights @ lifts - shares, weights[:, None] * np.exp(odds - lifts)
        shares = np.maximum(claims.sum(0), 1e-300)
        means = means + (claims.T @ known.filled - claims.sum(0)[:, None] * means) / shares[:, None]
    best = gains.argmax()
    grown = _appended(mixture, parents[[best]])
    grown.means[-1], grown.weights[-1] = means[best], shares[best]
    return grown.with_weights(grown.weights), float(gains[best])


def _log_densities(block: Block, mixture: Mixture, parents: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Of each row under each parent moved to its new mean."""
    moved = replace(mixture.take(parents), means=means).with_weights(np.ones(len(parents)))
    result = expect(block, moved, Wanted(probabilities=True))
    assert result.probabilities is not None
    return np.log(np.fmax(result.probabilities.astype(np.float64), 1e-300) * len(parents)) + result.scores[:, None]


def removal_costs(mixture: Mixture, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """What removing each component would cost in nats a row, and the heir that would take most of its rows."""
    count = mixture.n_components
    losses, overlaps = np.log1p(-np.minimum(mixture.weights, 1 - 1e-15)), np.zeros((count, count))
    for block in rows.block.split(max(_CELLS // count, 256)):
        result = expect(block, mixture, Wanted(components=True, probabilities=True))
        assert result.probabilities is not None
        assert result.components is not None
        others, owners, weights = (
            np.nan_to_num(result.probabilities),
            result.components,
            block.row_weights / rows.weight,
        )
        others[np.arange(len(block)), owners] = 0
        losses -= weights @ np.log1p(-others)
        # Summing the others, as opposed to taking the owner from 1, keeps the cost of an isolated row.
        with np.errstate(divide="ignore"):
            losses -= np.bincount(owners % count, np.maximum(weights, 1e-300) * np.log(others.sum(1)), count)
        np.add.at(overlaps, (owners, others.argmax(1)), weights * others.max(1))
    return losses, (overlaps + overlaps.T).argmax(1)


def without(mixture: Mixture, order: np.ndarray, heirs: np.ndarray, count: int) -> Mixture:
    """Less the first `count` components of `order`, sparing the heirs of those that go while there is a choice."""
    gone, spared = np.zeros(mixture.n_components, bool), np.zeros(mixture.n_components, bool)
    for choosy in (True, False):
        for component in order:
            if gone.sum() < count and not (choosy and spared[component]):
                gone[component] = spared[heirs[component]] = True
    kept = mixture.take(np.flatnonzero(~gone))
    return kept.with_weights(kept.weights)


def scatter(mixture: Mixture, components: np.ndarray, block: Block, rng: np.random.Generator) -> Mixture:
    """With these components' means moved to rows drawn at random."""
    rows = block.rows[rng.choice(len(block), len(components), replace=len(components) > len(block))]
    means = mixture.means.copy()
    means[components] = np.where(np.isnan(rows), means[components], rows)
    return replace(mixture, means=means)
