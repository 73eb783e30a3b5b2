"""The one E-step. Complete rows take the fastest sweep; those it leaves unscored are redone in float64, gaps filled."""

from dataclasses import replace

import numpy as np

from daskgmm.errors import InputError
from daskgmm.kernels.cpu import sweep
from daskgmm.kernels.gaps import sweep_gaps
from daskgmm.kernels.patterns import slabs_by_pattern
from daskgmm.kernels.result import Expectation, Wanted
from daskgmm.kernels.tied import whitening_once_pays
from daskgmm.model.block import Block, count_gaps
from daskgmm.model.covariances import Dense, LowRank
from daskgmm.model.families import FAMILIES
from daskgmm.model.mixture import Mixture

_FLOAT64 = np.dtype(np.float64)


def float32_suffices(mixture: Mixture) -> bool:
    """Whether squares stay in float32's range, and no feature is so nearly determined by the rest that they cancel."""
    if "float32" not in mixture.prepared:
        covariance = mixture.covariance
        variances = covariance.variances
        fits = 1e-24 < variances.min() <= variances.max() < 1e24
        if fits and isinstance(covariance, Dense):
            fits = (covariance.precision_diagonals * variances).max() < 1e4
        if fits and isinstance(covariance, LowRank):  # All that the factors explain cancels in the density.
            fits = covariance.noise.min() > 1e-24 and (variances / covariance.noise - 1).sum(1).max() < 300
        mixture.prepared["float32"] = bool(fits and np.abs(mixture.means).max() < 1e18)
    return mixture.prepared["float32"]


def expect(block: Block, mixture: Mixture, wanted: Wanted, device: str = "cpu") -> Expectation:
    """A row with nothing observed scores NaN, belongs to component -1 and adds to no sum."""
    if block.rows.dtype == np.float32 and not float32_suffices(mixture):
        block = _in_float64(block)
    result = _sweep_complete(block, mixture, wanted, device)
    result.filled = block.rows.astype(np.float64) if wanted.filled else None
    if not result.all_scored and (unscored := np.isnan(result.scores)).any():
        _redo(block, np.flatnonzero(unscored), mixture, wanted, result)
    return result


def _in_float64(block: Block) -> Block:
    return replace(block, rows=block.rows.astype(np.float64, copy=False))


def _sweep_complete(block: Block, mixture: Mixture, wanted: Wanted, device: str) -> Expectation:
    if device == "cuda" and block.rows.dtype == np.float32 and len(block) and not mixture.n_factors:
        from daskgmm.kernels.gpu.sweep import sweep as sweep_on_gpu

        return sweep_on_gpu(block, mixture, wanted)
    # Whitening once gains more than float32 would, where only float64 is fine enough for it.
    if mixture.n_components > 2 and whitening_once_pays(mixture, _FLOAT64):
        block = block if whitening_once_pays(mixture, block.rows.dtype) else _in_float64(block)
    return sweep(block, mixture, wanted)


def _redo(block: Block, unscored: np.ndarray, mixture: Mixture, wanted: Wanted, result: Expectation) -> None:
    block = replace(block, kept=None)
    missing = np.isnan(block.take(unscored).rows)
    observed = count_gaps(missing) < mixture.n_features
    hopeless = [unscored[~observed]]
    if result.filled is not None:
        result.filled[hopeless[0]] = mixture.weights @ mixture.means
    unscored = unscored[observed]
    for slab in slabs_by_pattern(missing[observed], mixture) if len(unscored) else ():
        where = unscored[slab]
        rows = _in_float64(block.take(where))
        if np.isinf(rows.rows).any():
            raise InputError("the data holds infinity: replace it with NaN, or pass it as a missing value")
        with np.errstate(invalid="ignore", over="ignore"):
            part = sweep_gaps(rows, mixture, wanted)
        overflowed = np.isnan(part.scores)
        part.scores[overflowed] = -np.inf
        result.absorb(part, where)
        hopeless.append(where[overflowed])
    if result.components is not None:
        result.components[np.concatenate(hopeless)] = -1
    if result.probabilities is not None:
        result.probabilities[np.concatenate(hopeless)] = np.nan


def warm_up(dtype: np.dtype) -> None:
    """Compile the kernel, or load it from the cache, before several workers race to."""
    mixture = Mixture(FAMILIES["full"], np.ones(1), np.zeros((1, 2)), Dense(np.eye(2)[None]))
    expect(Block(np.zeros((1, 2), dtype), range(1)), mixture, Wanted(statistics=True))
