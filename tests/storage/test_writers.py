import os
from uuid import uuid4

import fsspec
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from daskgmm import GaussianMixture
from daskgmm.commands.main import main
from daskgmm.storage import columns, tables


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_model(names):
    """Feature i is all but always 10 i."""
    means = 10.0 * np.arange(len(names))[None]
    GaussianMixture.from_parameters([1], means, [1e-6], "spherical", feature_names=names).save("model.npz")


@pytest.mark.parametrize("command", ["sample model.npz -n 1", "predict model.npz in.parquet --impute"])
def test_a_renamed_feature_takes_no_other_s_name(command):
    save_model(["component", "input_component"])
    pd.DataFrame({"component": [0.0], "input_component": [10.0]}).to_parquet("in.parquet")
    assert main([*command.split(), "-o", "out.parquet", "--quiet"]) == 0
    assert_allclose(pd.read_parquet("out.parquet")[["input_input_component", "input_component"]], [[0, 10]], atol=0.1)


def test_brackets_in_a_variable_s_name_are_no_pattern_to_an_object_store():
    save_model(["v[0]", "v[1]"])
    pd.DataFrame({"v": [[0.0, 10.0]]}).to_parquet("in.parquet")
    output, store = f"memory://{uuid4().hex}/out.zarr", fsspec.filesystem("memory")
    for flag, there in (("--impute", True), ("--overwrite", False)):
        assert main(["predict", "model.npz", "in.parquet", "-o", output, flag, "--quiet"]) == 0
        assert store.exists(f"{output}/v[0]/zarr.json") == there
    assert len(store.ls(os.path.dirname(output))) == 1
    store.rm(os.path.dirname(output), recursive=True)


def test_overwriting_in_an_object_store_spares_what_the_name_matches_as_a_pattern():
    save_model(["a"])
    root, store = f"memory://{uuid4().hex}", fsspec.filesystem("memory")
    for name in ("out1/", "out[1]/", "out[1]/"):
        assert main(["sample", "model.npz", "-n", "5", "-o", f"{root}/{name}", "--overwrite", "--quiet"]) == 0
    assert len(store.find(f"{root}/out1")) == len(store.find(f"{root}/out[1]")) == 1
    assert len(store.find(root)) == 2
    store.rm(root, recursive=True)


def test_a_parquet_footer_grows_more_slowly_than_the_file(monkeypatch):
    save_model([f"x{index}" for index in range(19)])
    monkeypatch.setattr(columns, "_BATCH_BYTES", 16_000)
    monkeypatch.setattr(tables, "_GROUP_BYTES", 1)
    groups = []
    for count in (2_000, 32_000):
        assert main(f"sample model.npz -n {count} -o {count}.parquet --quiet".split()) == 0
        assert len(pq.read_table(f"{count}.parquet")) == count
        groups.append(pq.read_metadata(f"{count}.parquet").num_row_groups)
    assert groups[0] < groups[1] < 6 * groups[0]
