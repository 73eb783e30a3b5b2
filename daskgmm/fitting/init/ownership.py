"""Which rows each component owns, and which other component it overlaps."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskgmm.engine.threads import thread_stream
from daskgmm.fitting import effort
from daskgmm.fitting.rows import Rows
from daskgmm.kernels.estep import expect
from daskgmm.kernels.ownership import share_out
from daskgmm.kernels.result import LOG_JOINT
from daskgmm.model.block import Block
from daskgmm.model.mixture import Mixture

_AHEAD = 64  # Pieces whose sums wait to be added. All of them together would grow as K squared.


class Ownership(NamedTuple):
    """
    Attributes
    ----------
    owners : (n,) drawn by the responsibilities. The likeliest would cut off tails, which splits would then fit.
    shares : (K,) the share of all the weight in a typical row of each component.
    partners : (K,) the other component of its class that best explains its mean, or itself if there is none.
    overlaps : (K,) the entropy per row of the choice between it and its partner.
    """

    owners: np.ndarray
    shares: np.ndarray
    partners: np.ndarray
    overlaps: np.ndarray


def ownership(mixture: Mixture, rows: Rows, rng: np.random.Generator) -> Ownership:
    count = mixture.n_components
    size = effort.TEMPORARY_CELLS // count + 1
    means = Block(mixture.means, range(count))
    partners = np.concatenate([_partners(block, mixture) for block in means.split(size)])
    weights = rows.block.row_weights / rows.weight
    draws = rng.random(len(rows))
    owners = np.empty(len(rows), np.intp)

    def share(start: int) -> np.ndarray:
        part = slice(start, start + size)
        sums = np.zeros(count)
        share_out(_log_joint(rows.block.take(part), mixture), weights[part], draws[part], partners, owners[part], sums)
        return sums

    overlaps = sum(thread_stream(share, range(0, len(rows), size), _AHEAD), np.zeros(count))
    return Ownership(owners, rows.row_shares(mixture, owners), partners, overlaps)


def _log_joint(block: Block, mixture: Mixture) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray(expect(replace(block, weights=None), mixture, LOG_JOINT).probabilities, np.float64)


def _partners(means: Block, mixture: Mixture) -> np.ndarray:
    own = means.position_array
    log_joint = np.fmax(_log_joint(means, mixture), -np.finfo(float).max / 2)  # However far, another comes first.
    log_joint[mixture.classes[own, None] != mixture.classes] = -np.inf
    log_joint[np.arange(len(means)), own] = -np.finfo(float).max
    return log_joint.argmax(1)
