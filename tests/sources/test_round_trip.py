"""Random tables, written in every format and spelling, come back with every row."""

import csv

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from daskgmm import open_data

WORDS = ["plain", "'til noon", "the neighbours'", "#1", "NA", "Zürich", "a,b", "c;d", 'a 12" pipe', "two\nlines", "x|y"]


def random_table(rng):
    count = int(rng.choice([12, 40, 700]))
    table = pd.DataFrame({f"x{i}": rng.normal(size=count) * 10.0 ** rng.integers(3) for i in range(rng.integers(1, 5))})
    table = table.round(rng.choice([1, 2, 6]))
    table = table.mask(rng.random(table.shape) < rng.choice([0, 0.1]))
    table["n"] = rng.integers(-50, 5000, count)
    table["note"] = rng.choice([*rng.choice(WORDS, 3), "plain"], count)
    return table[rng.permutation(table.columns)]


def parts_of(table, rng):
    return [table.iloc[rows] for rows in np.array_split(range(len(table)), rng.integers(1, 4))]


def save_csv(table, folder, rng):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    separator = pick(",", ",", ";", "\t", "|", " ")
    quoting = pick(csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC, csv.QUOTE_ALL)
    options = {
        "sep": separator,
        "decimal": pick(".", ",") if separator in ";\t" else ".",
        "na_rep": pick("NA", "nan", "NA" if separator == " " else ""),
        "float_format": pick(None, "%+.6f", "%.17e"),
        "quoting": quoting,
        "index": separator != " " and pick(False, True),
    }
    padding = separator * (table.shape[1] + options["index"] - 1)
    above = pick("", "", "# made today\n", "Survey of the spring\n\n", f"Survey{padding}\n{padding}\n")
    above = f"sep={separator}\n" if separator == ";" and pick(False, True) else above
    below = pick("", "\n\n", "  \n")
    ending = pick("\n", "\r\n", "\r")
    encoding = pick("utf-8", "utf-8-sig", "cp1252", "utf-16")
    for index, part in enumerate(parts_of(table, rng)):
        text = above + part.to_csv(lineterminator="\n", **options) + below
        suffix, codec = pick(("", None), (".gz", "gzip"), (".bz2", "bz2"), (".zst", "zstd"))
        with pa.output_stream(folder / f"{index}.csv{suffix}", codec) as file:
            file.write(text.replace("\n", ending, pick(-1, 3)).encode(encoding))
    return folder


def save_parquet(table, folder, rng):
    for index, part in enumerate(parts_of(table, rng)):
        path = folder / f"part={index}" / rng.choice(["a.parquet", "a.parquet.gzip", "a.pqt", "000000_0"])
        path.parent.mkdir()
        part = part.astype({"n": rng.choice(["i2", "i8", "f8"])})[rng.permutation(table.columns)]
        part.to_parquet(path, row_group_size=int(rng.integers(5, 300)), compression=rng.choice(["gzip", "zstd"]))
    return folder


def save_zarr(table, folder, rng):
    store = xr.Dataset({name: ("row", column.to_numpy()) for name, column in table.items()})
    encoding = {name: {"chunks": int(rng.integers(100, 500))} for name in store}
    for name in table.filter(like="x"):
        encoding[name]["_FillValue"] = rng.choice([np.nan, -9e9])
    store.to_zarr(folder, zarr_format=int(rng.integers(2, 4)), encoding=encoding, consolidated=False)
    return folder


CASES = [(save_csv, 60), (save_parquet, 8), (save_zarr, 6)]


@pytest.mark.parametrize(("save", "seed"), [(save, seed) for save, count in CASES for seed in range(count)])
def test_every_row_comes_back(save, seed, tmp_path, blocks_of):
    rng = np.random.default_rng(seed)
    table = random_table(rng)
    numbers = table.drop(columns="note")
    blocks = blocks_of(open_data(save(table, tmp_path, rng), columns=[*numbers], keep="note"))
    assert_array_equal(np.concatenate([block.rows for block in blocks]), numbers)
    assert [note for block in blocks for note in block.kept["note"].to_pylist()] == table.note.tolist()


@pytest.mark.parametrize("seed", range(12))
def test_every_row_of_a_bare_array_comes_back(seed, tmp_path, read):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(50, rng.integers(1, 6))).round(4)
    X[:, 1:][rng.random(X[:, 1:].shape) < 0.1] = np.nan
    np.save(tmp_path / "a.npy", X)
    np.savetxt(tmp_path / "a.txt", X, rng.choice(["%.18e", "%10.4f", "%+g"]), rng.choice([" ", ",", "\t", ", "]))
    for name in ("a.npy", "a.txt"):
        assert_array_equal(read(open_data(tmp_path / name)).rows, X)
