"""The survey's moments of each class, added over blocks that hold different classes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from daskgmm.engine.tree import tree_sum
from daskgmm.fitting.survey.moments import ClassMoments
from daskgmm.model.block import Block
from daskgmm.model.families import FAMILIES
from daskgmm.model.features import Features


@pytest.mark.parametrize("family", ["full", "tied", "diag"])
def test_blocks_with_some_classes_or_none_add_up_to_the_whole(family):
    rng = np.random.default_rng(0)
    labels = np.array(list("ccccbbbbacacababcbca"))
    rows = 1e6 + rng.normal(size=(20, 3))
    weights = rng.uniform(1, 2, 20)
    whole = Block(rows, range(20), weights)

    def of(start, stop):
        groups = {c: whole.take(start + np.flatnonzero(labels[start:stop] == c)) for c in labels[start:stop]}
        return ClassMoments.of(groups, 3, FAMILIES[family])

    total = tree_sum(of(*span) for span in [(0, 0), (0, 4), (4, 8), (8, 8), (8, 12), (12, 20)])
    sums = total.standardized(("a", "b", "c"), Features.unnamed(3)).centred()
    members = [labels == c for c in "abc"]
    scatters = np.array([np.cov(rows[m].T, aweights=weights[m], ddof=0) * weights[m].sum() for m in members])
    expected = {"full": scatters, "tied": scatters.sum(0, keepdims=True), "diag": scatters.diagonal(0, 1, 2)}
    assert_allclose(sums.anchor, [np.average(rows[m], 0, weights[m]) for m in members], rtol=1e-14)
    assert_allclose(sums.second, expected[family], atol=1e-7)
