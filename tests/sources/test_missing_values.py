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


@pytest.mark.parametrize("missing", ["marginalize", "drop"])
def test_a_missing_value_that_never_occurs_is_named(missing):
    x = np.random.default_rng(1).normal(size=(300_000, 2))
    x[::50, 0] = np.nan
    x[-7, 1] = -999
    text = said(open_data(x, missing=missing, missing_value=[-999, -9999, np.nan]))
    assert re.findall(r"missing value (\S+) never occurs", text) == ["-9999"]


def test_a_word_that_never_occurs_in_a_csv_is_named(tmp_path):
    (path := tmp_path / "rows.csv").write_text("a,b\n1.5,2\n2.5,none\n4,1.5\n3,7\n-1,3\n")
    text = said(open_data(path, missing_value="none,None,-1,-2"))
    assert re.findall(r"missing value (\S+) never occurs", text) == ["None", "-2"]
