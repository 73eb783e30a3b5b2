"""Candidate lists for rows that stream past, found as in an inverted-file index, with no memory of any row.

A row goes to the nearest of a few landmarks. The landmark's list gives it a likely component, and that component's
list gives its candidates. The lists hold what sampled rows that went the same way needed.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from daskgmm.fitting import effort
from daskgmm.fitting.rows import Rows
from daskgmm.fitting.settings import Shape
from daskgmm.fitting.shortlist import LEAST_ODDS, Shortlist
from daskgmm.kernels.arguments import Candidates
from daskgmm.kernels.candidates import sort_by
from daskgmm.kernels.estep import expect
from daskgmm.kernels.result import Wanted
from daskgmm.model.block import Block
from daskgmm.model.covariances import Diagonal
from daskgmm.model.families import FAMILIES
from daskgmm.model.mixture import Mixture

_DOUBTFUL = 0.02  # of the rows


class Router(NamedTuple):
    """`tables` are sparse, with a list for each landmark and then for each component.

    A row that scores under `doubtful` on its landmark's list may have gone astray, and tries all the components.
    """

    landmarks: Mixture
    mixture: Mixture
    doubtful: float
    tables: tuple[csr_array, ...] = ()

    @classmethod
    def of(cls, mixture: Mixture, sample: Rows) -> "Router":
        count = mixture.n_components
        probes = sample.head(effort.search_rows(Shape.of(mixture), mixture.n_features))
        exact = Shortlist(probes).expect(mixture, Wanted(ranks=effort.RANKS))
        assert exact.ranking is not None
        ranked = exact.ranking.components
        chosen = np.argsort(mixture.weights)[:: round(np.sqrt(count) / 2)]
        variances = Diagonal((mixture.weights @ mixture.variances)[None])
        landmarks = Mixture(FAMILIES["tied_diag"], np.ones(len(chosen)), mixture.means[chosen], variances)
        router = cls(landmarks, mixture, float(np.nanquantile(exact.scores, _DOUBTFUL)))
        means = Block(mixture.means, range(count))  # A component that no sampled row needs is listed too.
        every = np.arange(count)
        for needed in (ranked[:, :1], ranked):
            listed = every if router.tables else chosen  # No list is empty.
            own = [np.arange(len(listed)), listed]
            pairs = np.hstack([router._pairs(probes.block, needed), router._pairs(means, every[:, None]), own])
            table = csr_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (len(listed), count))
            router = router._replace(tables=(*router.tables, table))
        return router

    def route(self, block: Block) -> tuple[np.ndarray, Block, Candidates]:
        """The order that the rows are put in, the rows in that order, and their candidates."""
        return _grouped(*self._groups(block), self.tables[-1])

    def _groups(self, block: Block) -> tuple[np.ndarray, Block, np.ndarray]:
        """An order, the rows in it, and the landmark of each or, once there are lists for those, its component."""
        order = np.arange(len(block))
        groups = _likeliest(block, self.landmarks)[0]
        if self.tables:
            order, block, candidates = _grouped(order, block, groups, self.tables[0])
            groups, scores = _likeliest(block, self.mixture, candidates)
            astray = np.flatnonzero(scores < self.doubtful)
            groups[astray] = _likeliest(block.take(astray), self.mixture)[0]
        return order, block, groups

    def _pairs(self, block: Block, needed: np.ndarray) -> np.ndarray:
        """(2, any): a row's group, and each component in its row of `needed`."""
        order, _, groups = self._groups(block)
        return np.array([groups.repeat(needed.shape[1]), needed[order].ravel()])


def _likeliest(block: Block, mixture: Mixture, candidates: Candidates | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's component, and its score."""
    result = expect(block, mixture, Wanted(components=True), candidates=candidates)
    assert result.components is not None
    return np.maximum(result.components, 0), result.scores


def _grouped(
    order: np.ndarray, block: Block, groups: np.ndarray, table: csr_array
) -> tuple[np.ndarray, Block, Candidates]:
    by_group = sort_by(groups)
    bounds = np.searchsorted(groups[by_group], np.arange(table.shape[0] + 1))
    lists = Candidates(bounds, table.indptr.astype(np.intp), table.indices.astype(np.intp), LEAST_ODDS)
    return order[by_group], block.take(by_group), lists
