"""A mixture's parameters as the kernels read them: rounded to the rows' precision, with what makes up for that."""

from functools import cache
from typing import NamedTuple

import numpy as np

from daskgmm.kernels.arguments import DENSE, DIAGONAL, FACTORS, WHITENED, Projection, Terms
from daskgmm.kernels.layout import Layout, layout_for, round_up
from daskgmm.model.covariances import Dense, LowRank
from daskgmm.model.mixture import Mixture

# Further out, float32 squares come near overflow.
_LOWEST_SCORE = {4: -1e8, 8: -np.inf}
_ROUNDING = {4: 2.0**-24, 8: 2.0**-53}
NO_CODES = np.empty(0, np.int32)


class Whitening(NamedTuple):
    """The rows are to be replaced by matrix·(x - centre). A square matrix is lower-triangular."""

    centre: np.ndarray
    matrix: np.ndarray


class Prepared(NamedTuple):
    terms: Terms
    projection: Projection
    layout: Layout
    anchor: np.ndarray
    peak_errors: np.ndarray | None


def prepare(mixture: Mixture, dtype: np.dtype, whitening: Whitening | None = None) -> Prepared:
    (n_components, n_features), covariance, peaks = mixture.means.shape, mixture.covariance, mixture.log_peaks
    dense, form, rank, projection = isinstance(covariance, Dense), DIAGONAL, 0, _no_projection(dtype)
    if isinstance(covariance, Dense):
        form, exact = DENSE, covariance.whiteners * 0.5**0.5
    elif isinstance(covariance, LowRank):
        form, rank, exact = FACTORS, mixture.n_factors, np.sqrt(0.5 / covariance.noise)[:, None]
        projection = _projection(mixture.means, covariance.projectors.transpose(0, 2, 1), dtype)
    else:
        exact = np.sqrt(0.5 / mixture.variances)[:, None]
    if whitening is not None:
        form, rank = WHITENED, len(whitening.centre)
        projection = _projection(whitening.centre[None], whitening.matrix[None], dtype)
        if n_features == rank:  # The Jacobian of the matrix as it is rounded.
            peaks = peaks + np.log(projection.matrices[0].diagonal(), dtype=np.float64).sum()

    layout = layout_for(form, n_features, n_components, rank, dtype.itemsize)
    padded = np.zeros((3, n_components, layout.padded_features), dtype)
    anchors, biases = padded[0], padded[1]
    whiteners = np.empty(exact.shape, dtype) if dense else padded[2, :, None]
    anchors[:, :n_features], whiteners[:, :, :n_features] = mixture.means, exact
    level, anchor, peak_errors = float(peaks.max()), mixture.means, None
    if dtype.itemsize == 8:
        rounded_peaks = peaks - level
    else:
        anchor = anchors[:, :n_features].astype(np.float64)
        left = anchor - mixture.means
        biases[:, :n_features] = (exact @ left[:, :, None])[:, :, 0] if dense else exact[:, 0] * left
        peaks = np.maximum(peaks - level + _rounding_loss(mixture, whiteners, exact, projection), -1e30)
        rounded_peaks = peaks.astype(dtype)
        peak_errors = peaks - rounded_peaks
    # All that is skipped adds up to less than one rounding of the component's mass.
    negligible = mixture.weights * _ROUNDING[dtype.itemsize]
    owners = NO_CODES if mixture.owners is None else mixture.owners.astype(np.int32)
    scalars = (level, _LOWEST_SCORE[dtype.itemsize], form, n_features, rank, layout.by_rows, layout.listed_share)
    terms = Terms(anchors, whiteners, biases, rounded_peaks, negligible, owners, *scalars)
    return Prepared(terms, projection, layout, anchor, peak_errors)


def _rounding_loss(mixture: Mixture, whiteners: np.ndarray, exact: np.ndarray, projection: Projection) -> np.ndarray:
    """What rounded covariances take from each component's mean log-density. No average over rows would cancel it."""
    covariance, n_features = mixture.covariance, mixture.n_features
    if isinstance(covariance, Dense):
        return np.log(whiteners.diagonal(axis1=1, axis2=2) / exact.diagonal(axis1=1, axis2=2)).sum(1)
    loss = (whiteners[:, 0, :n_features].astype(np.float64) ** 2 * mixture.variances).sum(1) - n_features / 2
    if isinstance(covariance, LowRank):
        matrices = projection.matrices.astype(np.float64)
        explained = ((matrices @ covariance.loadings) ** 2).sum(2) + (matrices**2 @ covariance.noise[:, :, None])[
            ..., 0
        ]
        loss -= explained.sum(1) / 2
    return loss


def _projection(centres: np.ndarray, matrices: np.ndarray, dtype: np.dtype) -> Projection:
    anchors, (count, n_outputs, n_features) = np.array(centres, dtype, order="C"), matrices.shape
    padded = np.zeros((count, round_up(n_outputs, 4), n_features), dtype)
    padded[:, :n_outputs] = matrices
    return Projection(anchors, padded, (padded @ (anchors - centres)[:, :, None])[:, :, 0].astype(dtype))


@cache
def _no_projection(dtype: np.dtype) -> Projection:
    return _projection(np.empty((0, 0)), np.empty((0, 0, 0)), dtype)
