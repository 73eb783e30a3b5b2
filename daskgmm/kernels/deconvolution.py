"""The E-step for rows with measurement errors: extreme deconvolution (Bovy, Hogg and Roweis 2011).

Under a component, a row with the error covariance S has the covariance T = Σ + S. With w = T⁻¹(x - μ), its true value
has the mean μ + Σw and the covariance Σ - ΣT⁻¹Σ. So w and wwᵀ - T⁻¹ are summed, and Σ is applied to the sums.
"""

import numpy as np

from daskgmm.errors import InputError
from daskgmm.kernels.arguments import AMBIGUITY, Candidates
from daskgmm.kernels.candidates import all_components
from daskgmm.kernels.deconvolving import LANES, Buffers, Measured, Outputs, Parameters, sweep_measured
from daskgmm.kernels.result import Expectation, Ranking, Wanted, weighted_total
from daskgmm.kernels.scratch import aligned_zeros
from daskgmm.model.block import Block
from daskgmm.model.covariances import Diagonal
from daskgmm.model.mixture import LOG_2PI, Mixture
from daskgmm.model.statistics import Statistics

_FLOAT64 = np.dtype(np.float64)


def sweep_errors(block: Block, mixture: Mixture, wanted: Wanted, candidates: Candidates | None = None) -> Expectation:
    """In float64, gaps included. `filled` has each row's expected true value."""
    (count, size), n_rows = mixture.means.shape, len(block)
    cells = (size + 1) * (size + 2) // 2
    ranking = Ranking.blank(n_rows * bool(wanted.ranks), wanted.ranks)
    outputs = Outputs(
        np.empty(n_rows),
        np.empty(n_rows * wanted.components, np.int32),
        np.zeros((n_rows * wanted.probabilities, count)),
        np.empty((n_rows * wanted.filled, size)),
        _along_lanes(count * wanted.statistics, cells),
        *ranking,
        np.zeros(4),
        wanted.log_joint,
    )
    shapes = ([cells], [size], [size + 1], [size + 1], [count], [5], [count, cells])
    buffers = Buffers(*(_along_lanes(*shape) for shape in shapes))
    sweep_measured(
        _measured(block, mixture), candidates or all_components(n_rows, count), _parameters(mixture), buffers, outputs
    )

    result = Expectation(outputs.scores, weighted_total(outputs.scores, block.weights), outputs.totals[AMBIGUITY])
    result.ranking = ranking if wanted.ranks else None
    result.components = outputs.components if wanted.components else None
    result.probabilities = outputs.probabilities if wanted.probabilities else None
    result.filled = outputs.filled if wanted.filled else None
    result.statistics = _statistics(outputs.sums.sum(2), mixture) if wanted.statistics else None
    if len(unscored := np.flatnonzero(np.isnan(result.scores))):
        _set_aside(unscored, block, mixture, result)
    return result


def _along_lanes(*shape: int) -> np.ndarray:
    return aligned_zeros((*shape, LANES), _FLOAT64)


def _plain(array: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """One layout and one set of flags, so that the kernel is compiled once."""
    view: np.ndarray = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def _measured(block: Block, mixture: Mixture) -> Measured:
    assert block.errors is not None
    labels = np.empty(0) if block.labels is None or mixture.owners is None else block.labels
    errors = block.errors.reshape(len(block), mixture.n_features ** (block.errors.ndim - 1))
    arrays = map(_plain, (block.rows, errors, block.row_weights))
    return Measured(next(arrays), next(arrays), next(arrays), _plain(labels, np.int32), block.errors.ndim == 3)


def _parameters(mixture: Mixture) -> Parameters:
    if "deconvolution" not in mixture.prepared:
        count, size = mixture.means.shape
        bordered = np.zeros((count, size + 1, size + 1))
        bordered[:, :size, :size] = mixture.factorised().matrices()
        bordered[:, size, :size] = -mixture.means
        variances = mixture.variances
        mixture.prepared["deconvolution"] = Parameters(
            _plain(bordered[:, *np.tril_indices(size + 1)]),
            _plain(1 / variances),
            _plain(np.log(variances) + LOG_2PI),
            _plain(mixture.log_weights),
            _plain(mixture.classes, np.int32),
        )
    return mixture.prepared["deconvolution"]


def _statistics(sums: np.ndarray, mixture: Mixture) -> Statistics:
    size, matrices = mixture.n_features, mixture.matrices()
    bordered = np.empty((len(sums), size + 1, size + 1))
    rows, columns = np.tril_indices(size + 1)
    bordered[:, rows, columns] = bordered[:, columns, rows] = sums
    mass = bordered[:, size, size].copy()
    first = (matrices @ bordered[:, :size, size:])[:, :, 0]
    second = mass[:, None, None] * matrices + matrices @ bordered[:, :size, :size] @ matrices
    if isinstance(mixture.covariance, Diagonal):
        return Statistics(mixture.means, mass, first, second.diagonal(0, 1, 2).copy())
    second = (second + second.transpose(0, 2, 1)) / 2
    return Statistics(mixture.means, mass, first, second.sum(0, keepdims=True) if mixture.family.tied else second)


def _set_aside(unscored: np.ndarray, block: Block, mixture: Mixture, result: Expectation) -> None:
    """Rows with nothing observed, and those so far out that their distances overflow."""
    rows = block.rows[unscored]
    if np.isinf(rows).any():
        raise InputError("the data holds infinity: replace it with NaN, or pass it as a missing value")
    result.scores[unscored[~np.isnan(rows).all(1)]] = -np.inf
    if result.components is not None:
        result.components[unscored] = -1
    if result.probabilities is not None:
        result.probabilities[unscored] = np.nan
    if result.filled is not None:
        result.filled[unscored] = np.where(np.isnan(rows), mixture.mean, rows)
