"""What an E-step is asked for, and what it gives."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskgmm.model.statistics import Statistics


class Wanted(NamedTuple):
    """Without `densities`, the scores tell only which rows are unscored, and their totals nothing.

    `log_joint` is set only in LOG_JOINT, which gives logs in `probabilities`, up to a constant in each row.
    """

    statistics: bool = False
    components: bool = False
    probabilities: bool = False
    filled: bool = False
    densities: bool = True
    log_joint: bool = False


LOG_JOINT = Wanted(probabilities=True, densities=False, log_joint=True)


@dataclass(eq=False)
class Expectation:
    """The E-step of some rows.

    Attributes
    ----------
    scores : (n,) float64 log-densities. A row that scores NaN has added nothing to any sum.
    log_likelihood : the weighted sum of the other scores.
    ambiguity : the weighted sum of -log(largest responsibility), which ICL adds to BIC.
    components : (n,) int32, the likeliest.
    probabilities : (n, K) responsibilities.
    filled : (n, D), the rows with each gap's conditional mean.
    all_scored : true when it is known that no score is NaN, which spares looking.
    """

    scores: np.ndarray
    log_likelihood: float
    ambiguity: float
    statistics: Statistics | None = None
    components: np.ndarray | None = None
    probabilities: np.ndarray | None = None
    filled: np.ndarray | None = None
    all_scored: bool = False

    @classmethod
    def blank(cls, n_rows: int, n_components: int, wanted: Wanted) -> "Expectation":
        """No row scored yet."""
        components = np.empty(n_rows, np.int32) if wanted.components else None
        probabilities = np.empty((n_rows, n_components)) if wanted.probabilities else None
        return cls(np.full(n_rows, np.nan), 0.0, 0.0, None, components, probabilities)

    def absorb(self, part: "Expectation", where: slice | np.ndarray) -> None:
        """Take in the E-step of the rows at `where`, which were unscored here."""
        self.scores[where] = part.scores
        self.log_likelihood += part.log_likelihood
        self.ambiguity += part.ambiguity
        if part.statistics is not None:
            self.statistics = part.statistics if self.statistics is None else self.statistics + part.statistics
        for mine, theirs in (
            (self.components, part.components),
            (self.probabilities, part.probabilities),
            (self.filled, part.filled),
        ):
            if mine is not None and theirs is not None:
                mine[where] = theirs


def weighted_total(scores: np.ndarray, weights: np.ndarray | None) -> float:
    """The sum of the scores that are not NaN."""
    terms = scores if weights is None else scores * weights
    total = terms.sum()
    return float(np.nansum(terms) if math.isnan(total) else total)
