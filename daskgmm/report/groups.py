"""The groups that a report names and colours: a classifier's classes, or clusters, or else the components."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskgmm.inference.clusters import clusters_of
from daskgmm.model.covariances import Diagonal
from daskgmm.model.families import FAMILIES
from daskgmm.model.fitted import FittedModel
from daskgmm.model.mixture import Mixture
from daskgmm.report.components import colour, names_of

NOISE_COLOUR = "#9aa0a8"


class Groups(NamedTuple):
    """What a group is called, and for each component its group's number, name and colour.

    Names and colours end with those of any noise, where its component, -1, finds them.
    """

    noun: str
    numbers: np.ndarray
    names: list[str]
    colours: list[str]

    def leaders(self, weights: np.ndarray) -> np.ndarray:
        """The heaviest component of each group, given the components' weights, (K,)."""
        order = np.argsort(-weights, kind="stable")
        return order[np.unique(self.numbers[order], return_index=True)[1]]


def by_cluster(model: FittedModel) -> bool:
    """Whether clusters differ from components. A single cluster would leave every picture in one colour."""
    if model.classes:
        return False
    clusters = clusters_of(model)
    return bool(clusters.any()) and not np.array_equal(clusters, np.arange(len(clusters)))


def groups_of(model: FittedModel, width: int = 30) -> Groups:
    """`width` is the longest name."""
    mixture = model.mixture
    if by_cluster(model):
        clusters = clusters_of(model)
        noun, numbers, names = "cluster", clusters, list(map(str, clusters))
    else:
        numbers = np.arange(mixture.n_components) if mixture.owners is None else mixture.owners
        noun, names = "class" if model.classes else "component", names_of(model, width)
    colours = [colour(number) for number in numbers.tolist()]
    if mixture.noise is not None:
        return Groups(noun, numbers, [*names, "noise"], [*colours, NOISE_COLOUR])
    return Groups(noun, numbers, names, colours)


def ungrouped(model: FittedModel) -> FittedModel:
    """The model with each component as a cluster of its own, and so in a colour of its own."""
    return replace(model, clusters=np.arange(model.mixture.n_components))


def in_inputs(model: FittedModel) -> FittedModel:
    """In the features that the user knows, with the clusters that it has among its principal components."""
    if model.features.pca is None:
        return model
    return replace(model.unprojected, clusters=None if model.classes else clusters_of(model))


def as_described(model: FittedModel) -> FittedModel:
    """The model `in_inputs` or, `by_cluster`, one with a component of each cluster's weight, means and variances."""
    model = in_inputs(model)
    if not by_cluster(model):
        return model
    mixture = model.mixture
    clusters = clusters_of(model)
    own = mixture.proportions / mixture.proportions.sum()
    weights = np.bincount(clusters, own)

    def averaged(values: np.ndarray) -> np.ndarray:
        totals = np.zeros((len(weights), mixture.n_features))
        np.add.at(totals, clusters, values * (own / weights[clusters])[:, None])
        return totals

    means = averaged(mixture.means)
    variances = averaged(mixture.variances + (mixture.means - means[clusters]) ** 2)
    merged = Mixture(FAMILIES["diag"], weights, means, Diagonal(variances), noise=mixture.noise)
    return FittedModel(merged, model.features, clusters=np.arange(len(weights)))
