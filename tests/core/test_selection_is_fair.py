"""No candidate wins through the floor on variance, or through a component on a handful of rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from daskgmm import GaussianMixture, open_data, select_model
from tests.examples import blobs

THREE = [[0, 0], [7, 0], [0, 7]]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("rounded", [False, True])
def test_a_column_that_is_the_sum_of_others(rounded):
    x, _ = blobs(0, THREE, 500)
    x = np.round(5 * x) if rounded else x
    x = np.c_[x, x.sum(1)]
    assert select_model(x, range(1, 7)).best.n_components == 3
    assert np.argmin([GaussianMixture(k).fit(x).bic(x) for k in range(1, 6)]) == 2


def test_rare_flags_keep_their_variance_and_hide_no_clusters():
    x, _ = blobs(1, THREE, 700)
    x = np.c_[x, np.random.default_rng(1).random((len(x), 2)) < 0.01]
    assert select_model(x, range(1, 6)).best.n_components >= 3
    assert GaussianMixture(3, covariance_type="tied").fit(x).covariances_[2, 2] < 1.01 * x[:, 2].var()


@pytest.mark.parametrize("shape", [(100, 6), (60, 4), (30, 2), (8, 1)])
def test_a_small_table_of_noise_has_one_component(shape):
    assert select_model(np.random.default_rng(2).normal(size=shape)).best.n_components == 1


def test_a_few_far_rows_still_earn_a_component():
    x, _ = blobs(3, [[0, 0], [60, 60]], (500, 3))
    assert_allclose(select_model(x, range(1, 4)).best.weights_ * len(x), [500, 3])


def test_counts_cannot_be_held_out():
    with pytest.raises(ValueError, match="all of its count"):
        select_model(open_data(np.arange(20.0)[:, None], counts=np.full(20, 9)), [1, 2], criterion="heldout")
