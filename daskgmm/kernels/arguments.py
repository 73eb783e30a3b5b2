"""What the tile kernel takes and fills. An optional array is absent when it is empty."""

from typing import NamedTuple

from numpy import ndarray


class Batch(NamedTuple):
    rows: ndarray  # (n, D)
    weights: ndarray  # (n,)
    labels: ndarray  # (n,)
    offsets: ndarray  # (n, K or more), added to the log-densities
    gap_rows: ndarray  # (gaps,), ascending
    gap_features: ndarray  # (gaps,)
    fills: ndarray  # (gaps, K or more), each component's value for each gap


class Terms(NamedTuple):
    """A mixture in the tile's precision. Padding is zero."""

    anchors: ndarray  # (K, D padded)
    whiteners: ndarray  # (K or 1, D, D), or diagonals (K, 1, D padded); the ½ of the exponent is folded in
    biases: ndarray  # (K, D padded)
    peaks: ndarray  # (K,), less `level`
    negligible: ndarray  # (K,), responsibilities too small to change any sum
    owners: ndarray  # (K,)
    level: float
    lowest: float  # a row that scores no higher is left unscored, for more precision to deal with
    dense: bool
    by_rows: bool  # there are too few components to repay transposing a tile
    listed_share: float  # list the rows when a smaller share of a tile counts


class Scratch(NamedTuple):
    columns: ndarray  # (D padded, tile), the tile transposed
    rows: ndarray  # (tile, D padded)
    shares: ndarray  # (K, tile): log-densities, then their exponentials, then weighted responsibilities
    per_row: ndarray  # (4, tile), indexed by the names below
    weighted: ndarray  # (4, tile)
    listed: ndarray  # (K, tile), the rows that count for each component
    lengths: ndarray  # (K,), of those lists
    listed_centred: ndarray  # (tile, D padded)
    listed_weighted: ndarray


WEIGHT, SCALE, SCORE, BEST = 0, 1, 2, 3


class Results(NamedTuple):
    scores: ndarray  # (n,), NaN where unscored
    totals: ndarray  # (3,), indexed by the names below
    components: ndarray  # (n,)
    probabilities: ndarray  # (n, K)
    mass: ndarray  # (K,)
    first: ndarray  # (K, D padded)
    second: ndarray  # (K or 1, D padded, D padded), or (K, 1, D padded)


LIKELIHOOD, AMBIGUITY, UNSCORED = 0, 1, 2
