"""Every row is fitted, or counted under a reason."""

import numpy as np
import pytest

from daskgmm import GaussianMixture, open_data
from daskgmm.fitting.fit import fit
from daskgmm.fitting.settings import Settings


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"no_label": 10, "zero_weight": 7, "nothing_observed": 5}),
        ({"missing": "drop"}, {"no_label": 10, "zero_weight": 7, "nothing_observed": 5, "gaps": 3}),
        ({"unlabeled_weight": 0.5}, {"zero_weight": 9, "nothing_observed": 5}),
    ],
)
def test_each_row_left_out_is_counted_once(options, expected):
    rows = np.random.default_rng(0).normal(size=(100, 2))
    labels = np.arange(100.0) % 2
    weights = np.ones(100)
    labels[:10] = np.nan
    weights[8:17] = 0
    rows[15:22] = np.nan
    rows[22:25, 0] = np.nan
    summary = fit(open_data(rows, labels=labels, weights=weights), Settings(shrinkage=0.1, **options)).summary()
    assert summary["skipped"] == expected
    assert summary["n_skipped"] == sum(expected.values()) == 100 - summary["n_rows"]


def test_python_warns_of_rows_with_nothing_observed():
    rows = np.random.default_rng(0).normal(size=(100, 2))
    rows[:4] = np.nan
    with pytest.warns(UserWarning, match="Left out 4 rows with nothing observed"):
        GaussianMixture(1).fit(rows)
