import pickle
import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from daskgmm import open_data
from daskgmm.errors import InputError


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_float_arrays_are_read_as_views(dtype, order, rng, blocks_of):
    X = rng.normal(size=(100_000, 3)).astype(dtype, order=order)
    for data in (X, pd.DataFrame(X, copy=False)):
        source = open_data(data)
        blocks = blocks_of(source)
        assert len(source.partitions) == 16
        assert all(np.shares_memory(block.rows, X) for block in blocks)
        assert_array_equal(np.concatenate([block.rows for block in blocks]), X)
        assert len(pickle.dumps(source.partitions[3])) < X.nbytes / 14


@pytest.mark.parametrize(("stored", "wanted"), [("u1", "f8"), (">f4", "f4"), (">f8", "f8"), ("f2", "f4"), ("?", "f8")])
def test_other_dtypes_become_native_floats(stored, wanted, rng, read):
    X = rng.integers(0, 256, (50, 2)).astype(stored)
    rows = read(open_data(X)).rows
    assert rows.dtype == np.dtype(wanted)
    assert_array_equal(rows, X)


def test_a_mask_marks_gaps(read):
    assert_array_equal(read(open_data(np.ma.masked_equal([[1, 9], [3, 4]], 9))).rows, [[1, np.nan], [3, 4]])


def test_opening_an_array_imports_nothing_heavy():
    code = (
        "import sys, numpy, daskgmm; next(daskgmm.open_data(numpy.eye(3)).partitions[0].read());"
        "print({'pandas', 'pyarrow', 'dask', 'zarr', 'xarray', 'fsspec'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.arange(3.0), "Reshape your data"),
        (np.ones((0, 3)), "no rows"),
        (np.ones((3, 0)), "0 feature"),
        (np.ones((3, 2), complex), "Complex"),
        (np.ones((2, 3, 4)), r"dim_0 \(2\), dim_1 \(3\), dim_2 \(4\)"),
        (scipy.sparse.eye(3).tocsr(), "sparse"),
        ([[1, 2], [3]], "same length"),
        (pd.DataFrame({"a": [1.0], "b": ["x"]}), "'b' holds text"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "two columns named 'a'"),
        (pd.DataFrame({"a": []}), "no rows"),
    ],
)
def test_unusable_objects_are_refused(X, message):
    with pytest.raises(InputError, match=message):
        open_data(X)


def test_frames_are_taken_as_given(read):
    frame = pd.DataFrame(
        {
            "id": [1, 2, 3],
            "same": 7.0,
            "gappy": pd.array([1, None, 3], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "boxed": np.array([1.5, None, 2], object),
            "pair": [[1, 2], None, [5, 6]],
        }
    )
    source, nan = open_data(frame), np.nan
    assert source.features.names == ("id", "same", "gappy", "flag", "boxed", "pair[0]", "pair[1]")
    assert_array_equal(read(source).rows, [[1, 7, 1, 1, 1.5, 1, 2], [2, 7, *[nan] * 5], [3, 7, 3, 0, 2, 5, 6]])


def test_dask_collections_of_unknown_length_are_counted_once(rng, read):
    X = rng.normal(size=(30_000, 3))
    array = da.from_array(X, chunks=(700, 2))
    frame = dd.from_pandas(pd.DataFrame(X, columns=[*"abc"]), npartitions=40)
    unknown = array[array[:, 0] > 0]
    for data in (unknown, frame[frame.a > 0]):
        source = open_data(data)
        assert (source.opening_passes, source.in_memory) == (1, False)
        assert len(source.partitions) < 10
        assert_array_equal(read(source).rows, X[X[:, 0] > 0])
    assert np.isnan(unknown.shape[0])


@pytest.mark.parametrize("wrap", [np.asarray, list, pd.Series, da.from_array, lambda a: dd.from_array(a, 9000)])
@pytest.mark.parametrize("lazy", [False, True])
def test_arrays_beside_the_data_stay_aligned_through_a_filter(wrap, lazy, rng, read):
    X, weights, labels = rng.normal(size=(20_000, 2)), rng.random(20_000), rng.integers(0, 3, 20_000)
    data = da.from_array(X, chunks=6000) if lazy else X
    block = read(open_data(data, weights=wrap(weights), labels=wrap(labels), where="x0 > 0"))
    chosen = X[:, 0] > 0
    assert_array_equal(block.position_array, np.flatnonzero(chosen))
    assert_array_equal(block.weights, weights[chosen])
    assert_array_equal(np.array(block.classes)[block.labels], labels[chosen])


@pytest.mark.parametrize(
    ("labels", "unlabeled", "classes"),
    [
        (["b", None, "a", "?"], "?", ("a", "b")),
        (["b", np.nan, "a", np.nan], None, ("a", "b")),
        (np.array([5, np.nan, 2, 0]), "0", (2, 5)),
        (pd.array([5, None, 2, -1], "Int64"), -1, (2, 5)),
        (pd.Series(["b", None, "a", None], dtype="category"), None, ("a", "b")),
    ],
)
def test_gaps_and_the_marker_are_unlabelled(labels, unlabeled, classes, read):
    block = read(open_data(np.eye(4), labels=labels, unlabeled=unlabeled))
    assert (block.labels.tolist(), block.classes) == ([1, -1, 0, -1], classes)
    assert {type(value) for value in block.classes} <= {str, int, float}


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_bad_weights_are_refused_unless_the_row_is_empty(bad, read):
    frame = pd.DataFrame({"x": [1.0, 2.0], "w": [2, bad]})
    with pytest.raises(InputError, match="at row 1"):
        read(open_data(frame, counts="w"))
    source = open_data(frame.assign(x=[1, np.nan]), weights="w")
    assert (source.features.names, source.weighting, read(source).weights.tolist()) == (("x",), "relative", [2, 0])


def test_transforms_come_after_missing_values(read):
    frame = pd.DataFrame({"a": np.float32([1, -999.9, 4]), "b": [0, 10, 20], "c": [1, 2, 3]})
    for transform in (["a=log", "b=asinh:5"], {"a": "log", "b": "asinh:5"}):
        rows = read(open_data(frame, missing_value="-999.9", transform=transform)).rows
        assert_allclose(rows.T, [np.log([1, np.nan, 4]), np.arcsinh([0, 2, 4]), [1, 2, 3]])
    assert frame.a[1] < 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "a,B"}, "did you mean 'b'"),
        ({"columns": "a", "transform": "a,b=log"}, "b, which is not among the features"),
        ({"transform": "a=sqrt"}, "not known"),
        ({"transform": "log"}, "names no columns"),
        ({"transform": ["a=log", "*=standardize"]}, "both log and standardize"),
        ({"weights": "a", "counts": "b"}, "both weights and counts"),
        ({"weights": [1, 2, 3]}, "one for each row"),
        ({"weights": "coslat"}, "no latitude"),
        ({"missing_value": "?"}, "not a number"),
        ({"missing": "ignore"}, "not known"),
        ({"feature_dim": 0}, "is a table"),
        ({"exclude": "*"}, "no numeric columns"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        open_data(pd.DataFrame({"a": [1, 2], "b": [3, 4]}), **options)


def test_options_add_to_a_source(read):
    frame = pd.DataFrame({"a": [1.0, 2, 3, 4], "w": [5.0, 6, 7, 8]})
    block = read(open_data(open_data(frame, where="a > 1", transform="a=log"), where="a < 4", weights="w"))
    assert_allclose(block.rows, np.log([[2], [3]]))
    assert block.weights.tolist() == [6, 7]


def test_the_fingerprint_names_what_differs(rng):
    X = rng.random((50, 2))
    base = open_data(X).fingerprint()
    assert open_data(np.asfortranarray(X)).fingerprint() == base
    for name, source in {
        "data": open_data(X[::-1]),
        "where": open_data(X, where="x0 > 0.5"),
        "weights": open_data(X, weights=X[:, 0]),
        "features": open_data(X, columns=[1]),
        "transform": open_data(X, transform="x0=log"),
    }.items():
        assert [key for key, value in source.fingerprint().items() if value != base[key]] == [name]
