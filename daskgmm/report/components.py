"""What the tables and pictures need to know of a mixture's components."""

import colorsys

import numpy as np

from daskgmm.model.fitted import FittedModel
from daskgmm.model.mixture import Mixture
from daskgmm.report.text import shortened

_PALETTE = (
    "#2f6fb7",
    "#f08a24",
    "#3a9d55",
    "#d43f4a",
    "#8a63c2",
    "#1fb5c4",
    "#e377b8",
    "#8c5a44",
    "#b5b531",
    "#23356b",
)


def colour(index: int) -> str:
    """Past the palette, hues step by the golden angle, so that neighbours stay far apart."""
    if index < len(_PALETTE):
        return _PALETTE[index]
    shade = colorsys.hls_to_rgb(index * 0.381966 % 1, (0.68, 0.33, 0.52)[index % 3], (0.7, 0.5)[index % 2])
    return "#" + "".join(f"{round(255 * part):02x}" for part in shade)


def names_of(model: FittedModel, width: int = 30) -> list[str]:
    """A component's number, which `predict` writes, or a classifier's label."""
    owners = model.mixture.owners
    if owners is None:
        return [str(index) for index in range(model.mixture.n_components)]
    return [shortened(model.classes[owner], width) for owner in owners]


def heaviest(mixture: Mixture, most: int) -> np.ndarray:
    """At most that many components, in their own order, and none that variational Bayes has emptied."""
    in_use = max(mixture.n_components - int(mixture.spare.sum()), 1)
    return np.sort(np.argsort(-mixture.weights, kind="stable")[: min(most, in_use)])


def overall(mixture: Mixture) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and deviation under the whole mixture."""
    mean = mixture.weights @ mixture.means
    return mean, np.sqrt(mixture.weights @ (mixture.variances + (mixture.means - mean) ** 2))


def telling_features(mixture: Mixture, most: int) -> np.ndarray:
    """At most that many features, in their own order: those whose variance the components explain best.

    Half are the best of all and half the best of each stretch of the rest, as neighbours often repeat one another.
    """
    unexplained = mixture.weights @ mixture.variances / overall(mixture)[1] ** 2
    order = np.argsort(unexplained.round(9), kind="stable")
    best, rest = order[: -(-most // 2)], np.sort(order[-(-most // 2) :])
    stretches = (stretch for stretch in np.array_split(rest, max(most // 2, 1)) if len(stretch))
    return np.sort([*best, *(stretch[unexplained[stretch].round(9).argmin()] for stretch in stretches)][:most])
