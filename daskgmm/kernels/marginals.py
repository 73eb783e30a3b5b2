"""The height of each component's marginal density over the features that a row has."""

import numpy as np

from daskgmm.kernels.factors import factor_posteriors
from daskgmm.kernels.gaps import dense_conditionals, diagonal_offsets
from daskgmm.model.covariances import Dense, LowRank
from daskgmm.model.mixture import Mixture


def marginal_log_peaks(rows: np.ndarray, mixture: Mixture) -> np.ndarray:
    """`Mixture.log_peaks` for each row's own features, (n, K). Rows are float64, best sorted by pattern."""
    covariance = mixture.covariance
    if isinstance(covariance, Dense):
        return mixture.log_peaks + dense_conditionals(rows, mixture).offsets[:, : mixture.n_components]
    indicator = np.isnan(rows).astype(np.float64)
    if not isinstance(covariance, LowRank):
        return mixture.log_peaks + diagonal_offsets(indicator, mixture.variances)
    widening = factor_posteriors(rows, mixture, covariance).log_determinants - covariance.inner.log_determinants
    return mixture.log_peaks + diagonal_offsets(indicator, covariance.noise) - widening / 2
