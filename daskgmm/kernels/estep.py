"""The one E-step. Complete rows take the fastest sweep; those it leaves unscored go to the one for gaps."""

from dataclasses import replace
from functools import partial

import numpy as np

from daskgmm.errors import InputError
from daskgmm.kernels.arguments import Candidates
from daskgmm.kernels.candidates import renumber, unions
from daskgmm.kernels.cpu import blank_results, read_out, sweep
from daskgmm.kernels.deconvolution import sweep_errors
from daskgmm.kernels.gaps import float32_conditions, sweep_gaps
from daskgmm.kernels.noise import beside_noise
from daskgmm.kernels.patterns import mostly_incomplete, sort_by_pattern
from daskgmm.kernels.result import Expectation, Wanted
from daskgmm.kernels.tied import whitening_once_pays
from daskgmm.model.block import Block
from daskgmm.model.covariances import Dense, LowRank
from daskgmm.model.families import FAMILIES
from daskgmm.model.mixture import Mixture

_FLOAT64 = np.dtype(np.float64)


def float32_suffices(mixture: Mixture, rough: bool = False) -> bool:
    """Whether squares stay in float32's range, and no feature is so nearly determined by the rest that they cancel.

    `rough` allows a factor analyser's densities errors of some tenths, which average out over many rows.
    """
    if (key := ("float32", rough)) not in mixture.prepared:
        covariance = mixture.covariance
        variances = covariance.variances
        fits = 1e-24 < variances.min() <= variances.max() < 1e24
        if fits and isinstance(covariance, Dense):
            fits = (covariance.precision_diagonals * variances).max() < 1e4
        if fits and isinstance(covariance, LowRank):  # All that the factors explain cancels in the density.
            most = 3e6 if rough else 300
            fits = covariance.noise.min() > 1e-24 and (variances / covariance.noise - 1).sum(1).max() < most
        mixture.prepared[key] = bool(fits and np.abs(mixture.means).max() < 1e18)
    return mixture.prepared[key]


def float32_resolves(mixture: Mixture, rough: bool) -> bool:
    """Whether float64 rows, rounded to float32, would move by under a thousandth of any component's deviation."""
    return float32_suffices(mixture, rough) and (mixture.means**2 * mixture.covariance.precision_diagonals).max() < 1e8


def expect(
    block: Block, mixture: Mixture, wanted: Wanted, device: str = "cpu", candidates: Candidates | None = None
) -> Expectation:
    """A row with nothing observed scores NaN, belongs to component -1 and adds to no sum.

    With `candidates`, rows need be evaluated only on those, and there are no `probabilities` to be had.
    """
    if block.errors is not None:
        return beside_noise(partial(sweep_errors, candidates=candidates), block, mixture, wanted)
    if mixture.noise is not None and not wanted.log_joint:
        wanted = wanted._replace(densities=True)  # Only they can be weighed against it.
    if block.rows.dtype == np.float32 and not float32_suffices(mixture, wanted.rough):
        block = _in_float64(block)
    if device == "cpu" and mostly_incomplete(block.rows):
        result = _unscored(block, mixture, wanted)
    else:
        result = _sweep_complete(block, mixture, wanted, device, candidates)
    result.filled = block.rows.astype(np.float64) if wanted.filled else None
    if not result.all_scored and (unscored := np.isnan(result.scores)).any():
        rows = np.flatnonzero(unscored)
        for stretch, components in [(rows, None)] if candidates is None else unions(candidates, rows):
            _redo(block, stretch, mixture, components, wanted, result)
    return result


def _in_float64(block: Block) -> Block:
    return replace(block, rows=block.rows.astype(np.float64, copy=False))


def _unscored(block: Block, mixture: Mixture, wanted: Wanted) -> Expectation:
    """What a sweep that could score no row would give."""
    result = read_out(blank_results(block.rows, mixture, wanted), wanted, 1)
    result.scores.fill(np.nan)
    if result.ranking is not None:
        result.ranking.components.fill(0)
        result.ranking.log_odds.fill(-np.inf)
    result.statistics = sweep(Block(block.rows[:0], range(0)), mixture, wanted).statistics
    return result


def _sweep_complete(
    block: Block, mixture: Mixture, wanted: Wanted, device: str, candidates: Candidates | None
) -> Expectation:
    on_gpu = device == "cuda" and candidates is None and not (wanted.ranks or mixture.n_factors or mixture.noise)
    if on_gpu and block.rows.dtype == np.float32 and len(block):
        from daskgmm.kernels.gpu.sweep import sweep as sweep_on_gpu

        return sweep_on_gpu(block, mixture, wanted)
    # Whitening once gains more than float32 would, where only float64 is fine enough for it.
    if mixture.n_components > 2 and whitening_once_pays(mixture, _FLOAT64):
        block = block if whitening_once_pays(mixture, block.rows.dtype) else _in_float64(block)
    return sweep(block, mixture, wanted, candidates=candidates)


def _redo(
    block: Block,
    unscored: np.ndarray,
    mixture: Mixture,
    components: np.ndarray | None,
    wanted: Wanted,
    result: Expectation,
) -> None:
    """On those `components`, or on all."""
    mixture = mixture if components is None else mixture.take(components)
    block = replace(block, kept=None)
    order, counts = sort_by_pattern(block.rows if len(unscored) == len(block) else block.take(unscored).rows)
    where, empty = np.split(unscored.take(order), [np.searchsorted(counts, mixture.n_features)])
    if result.filled is not None:
        result.filled[empty] = mixture.mean
    narrow = block.rows.dtype == np.float32 and mixture.noise is None and float32_conditions(mixture)
    for dtype in (np.float32, np.float64) if narrow else (np.float64,):
        if len(where):
            rows = block.take(where)
            if np.isinf(rows.rows).any():
                raise InputError("the data holds infinity: replace it with NaN, or pass it as a missing value")
            rows = replace(rows, rows=rows.rows.astype(dtype, copy=False))
            with np.errstate(invalid="ignore", over="ignore"):
                part = beside_noise(sweep_gaps, rows, mixture, wanted)
            if components is not None:
                renumber(part, components, result.statistics)
            result.absorb(part, where)
            where = where[np.isnan(part.scores)]
    result.scores[where] = -np.inf  # They overflow even float64.
    hopeless = np.concatenate([empty, where])
    if result.components is not None:
        result.components[hopeless] = -1
    if result.probabilities is not None:
        result.probabilities[hopeless] = np.nan


def warm_up(dtype: np.dtype) -> None:
    """Compile the kernel, or load it from the cache, before several workers race to."""
    mixture = Mixture(FAMILIES["full"], np.ones(1), np.zeros((1, 2)), Dense(np.eye(2)[None]))
    expect(Block(np.zeros((1, 2), dtype), range(1)), mixture, Wanted(statistics=True))
