"""What a fit says about values that stand for gaps."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest

from daskgmm import GaussianMixture, open_data


def said(data, n_components=1):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        GaussianMixture(n_components, n_init=1).fit(data)
    return " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    ("text", "dtype", "transform"),
    [
        ("262143", np.float64, "a=asinh:150"),
        ("4294967295", np.int64, None),
        ("-99999.9", np.float32, None),
        ("65535.25", np.float64, "a=log"),
        ("0", np.float64, "a=standardize"),
    ],
)
def test_a_component_on_one_value_names_the_flag_that_removes_it(text, dtype, transform):
    x = np.random.default_rng(0).normal(20_000, 2000, (600, 2)).astype(dtype)
    x[:60, 0] = float(text)
    frame = pd.DataFrame(x, columns=["a", "b"])
    assert re.search(rf"at a = {text}: .* --missing-value {text}\.", said(open_data(frame, transform=transform), 2))
    assert not said(open_data(frame, transform=transform, missing_value=text))
