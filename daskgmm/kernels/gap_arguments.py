"""What the kernel for rows with gaps takes and fills.

Components run along the vector lanes, in G groups of L. What a tied model's components share has one group.
Features and factors are padded with zeros to a multiple of four, and components with copies of the last.
"""

from typing import NamedTuple

from numpy import ndarray


class GapTerms(NamedTuple):
    """A mixture in the precision of the rows. A diagonal one is a factor analyser with no factors."""

    means: ndarray  # (G, D, L)
    residues: ndarray  # (G, D, L), what rounding the means left over
    peaks: ndarray  # (G, L), less `level`
    negligible: ndarray  # (G, L), responsibilities too small to change any sum
    precisions: ndarray  # (G or 1, D, D, L), or those of a complete row's factors, (G, q, q, L)
    whiteners: ndarray  # (G or 1, D, D, L), or the noise's diagonal in row 0; the ½ of the exponent is folded in
    loadings: ndarray  # (G, q, D, L), W
    gains: ndarray  # (G, q, D, L), Ψ⁻¹W
    noise_logs: ndarray  # (G, D, L), ½ log 2πψ
    owners: ndarray  # (K,)
    components: ndarray  # (K,), 0 to K - 1
    level: float
    lowest: float  # a row that scores no higher is left unscored, for more precision to deal with
    dense: bool
    n_factors: int


class GapScratch(NamedTuple):
    """A row's unknowns are its gaps under a dense model, and its factors under the others."""

    columns: ndarray  # (D, tile), the tile transposed
    gaps: ndarray  # (tile, D), each row's missing features, ascending
    sizes: ndarray  # (tile,), how many those are
    corners: ndarray  # (tile,), where each row's run has its record
    records: ndarray  # (G or 1, any, L), indexed from a corner by the names below
    unknowns: ndarray  # (G, tile, D or q, L), their conditional means
    covariance: ndarray  # (D or q, D or q, L), of one run's unknowns
    deviations: ndarray  # (D + q, tile x L), of the listed rows from one group's means, and then their factors
    weighted: ndarray  # (4, tile x L)
    listed: ndarray  # (tile,)
    listed_shares: ndarray  # (tile x L,)
    joint: ndarray  # (tile, G x L), `shares` transposed
    shares: ndarray  # (G x L, tile), and `per_row`, (5, tile), as in `Scratch`
    per_row: ndarray


# A run's record: what its gaps add to the log-density, its responsibilities so far, and its unknowns' precision.
OFFSET, MASS, TRIANGLE = 0, 1, 2


class GapSums(NamedTuple):
    """In float64, with d a row's expected deviation from the mean and z its factors. Empty if they are not wanted."""

    mass: ndarray  # (G, L)
    first: ndarray  # (G, D + q, L), of (d, z)
    products: ndarray  # (G or 1, D, D, L), the lower triangle of ddᵀ, or (G, q, D + q, L), of z(d, z)ᵀ
    squares: ndarray  # (G, D, L), of d, unless dense
    unobserved: ndarray  # (G, D, L), the mass of the rows that miss each feature, unless dense
    cross: ndarray  # (G, q, D, L), the covariances of the factors with the gaps
