"""The cluster of each row, and how far two clusterings of the same rows agree."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array

from daskgmm.inference.clusters import find_clusters
from daskgmm.inference.scoring import Scorer, class_probabilities
from daskgmm.model.block import Block
from daskgmm.model.features import Features
from daskgmm.model.fitted import FittedModel
from daskgmm.model.mixture import Mixture

_CELLS = 1 << 20  # of rows x components at once


@dataclass(frozen=True, eq=False)
class ClusterScorer:
    """Called on a block, gives the results of a `scorer` of components, and `cluster`, all from one E-step.

    A row's cluster is the one with the highest summed probability, or -1 where its component is.
    `clusters` is (K,), each component's.
    """

    scorer: Scorer
    clusters: np.ndarray

    def __call__(self, block: Block) -> dict[str, np.ndarray]:
        count = len(self.clusters)
        if self.clusters.max() in (0, count - 1):  # The likeliest component decides.
            columns = self.scorer(block)
            return columns | {"cluster": self._of(columns["component"])}
        parts = [self._pooled(part) for part in block.split(_CELLS // count + 1)]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def clusters_alone(self, block: Block) -> np.ndarray:
        return self(block)["cluster"]

    def _of(self, components: np.ndarray) -> np.ndarray:
        return np.where(components < 0, components, self.clusters[components])

    def _pooled(self, block: Block) -> dict[str, np.ndarray]:
        columns = replace(self.scorer, probabilities=True)(block)
        probabilities = columns["probability"] if self.scorer.probabilities else columns.pop("probability")
        components = columns["component"]
        clusters = self._of(components)
        # A component with more than half of the probability cannot be outvoted.
        doubtful = np.flatnonzero((probabilities[np.arange(len(block)), components] <= 0.5) & (components >= 0))
        grouped = replace(self.scorer.model.mixture, owners=self.clusters)
        clusters[doubtful] = class_probabilities(probabilities[doubtful], grouped, self.clusters.max() + 1).argmax(1)
        return columns | {"cluster": clusters}


def row_clusters(mixture: Mixture, clusters: np.ndarray, block: Block) -> np.ndarray:
    """(n,) the cluster of each row of `block`, in the model's units, given each component's, (K,)."""
    model = FittedModel(mixture, Features.unnamed(mixture.n_features))
    return ClusterScorer(Scorer(model, densities=False), clusters).clusters_alone(block)


def overlaps(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> coo_array:
    """The sparse table of the weight in each pair of clusters, from two clusters and a weight for each row, (n,)."""
    seen = (first >= 0) & (second >= 0) & (weights > 0)
    shape = (first.max(initial=0) + 1, second.max(initial=0) + 1)
    table = coo_array((weights[seen], (first[seen], second[seen])), shape=shape)
    table.sum_duplicates()
    return table


def matched_share(table: coo_array) -> float:
    """The share of a table of `overlaps` in matching clusters. They are matched one to one, largest overlap first."""
    matches: dict[int, int] = {}
    taken = set()
    for cell in np.argsort(-table.data, kind="stable").tolist():
        if table.row[cell] not in matches and table.col[cell] not in taken:
            matches[table.row[cell]] = cell
            taken.add(table.col[cell])
    return float(table.data[sorted(matches.values())].sum() / table.data.sum()) if matches else 1.0


def agreement_on_clusters(a: Mixture, b: Mixture, block: Block) -> float:
    """The share of rows that two mixtures put in matching clusters, from 0 to 1.

    Parameters
    ----------
    a, b : mixtures of the same features, of any families and sizes.
    block : rows in their units. Weights count, and rows with nothing observed do not.
    """
    first, second = (row_clusters(mixture, find_clusters(mixture), block) for mixture in (a, b))
    return matched_share(overlaps(first, second, block.row_weights))
