"""Rows that depend on each other are held out together."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from daskgmm import GaussianDiscriminant, GaussianMixture, open_data
from daskgmm.commands.main import main
from daskgmm.errors import InputError


def look_alikes(groups):
    """Each group has its own features and an arbitrary class, so only a leak predicts better than chance."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(groups.max() + 1, 30))
    return centres[groups] + 0.3 * rng.normal(size=(*groups.shape, 30)), groups % 2


@pytest.fixture
def visits():
    patients = np.arange(900) % 30
    x, y = look_alikes(patients)
    return pd.DataFrame(x).add_prefix("f").assign(ill=y, patient=[f"p{number}" for number in patients])


def test_groups_may_be_a_column_or_an_array_of_any_kind(visits):
    x = visits.drop(columns=["ill", "patient"])
    single = GaussianDiscriminant().fit(x, visits.ill).held_out_
    assert (single["unit"], single["accuracy"] > 0.95) == ("rows", True)
    numbers = np.arange(900) % 30
    for groups in (visits.patient, numbers, np.datetime64("2020-01-01") + numbers):
        held = GaussianDiscriminant(shrinkage=0.5).fit(x, visits.ill, groups=groups).held_out_
        assert (held["unit"], held["accuracy"] < 0.75) == ("groups", True)
    named = GaussianDiscriminant(shrinkage=0.5).fit(visits.assign(patient=numbers), "ill", groups="patient")
    assert named.n_features_in_ == 30
    assert GaussianDiscriminant().fit(x, visits.ill, groups=numbers % 3).held_out_["folds"] == 3


def test_the_command_holds_out_groups_across_files_and_says_so(visits, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    visits[:400].to_parquet(tmp_path / "in/0.parquet")
    visits[400:].to_parquet(tmp_path / "in/1.parquet")
    flags = ["--labels", "ill", "--cv-groups", "patient", "--quiet", "-o", str(tmp_path / "run")]
    assert main(["fit", str(tmp_path / "in"), *flags]) == 0
    assert "Whole groups were held out" in " ".join(capsys.readouterr().out.split())
    whole = GaussianDiscriminant().fit(visits, "ill", groups="patient")
    assert (
        json.loads((tmp_path / "run/summary.json").read_text())["held_out"]["accuracy"] == whole.held_out_["accuracy"]
    )


def test_a_grid_holds_out_places_at_all_their_times():
    fields = np.arange(25).reshape(5, 5).repeat(4, axis=0).repeat(3, axis=1)
    x, y = look_alikes(np.stack([fields] * 3, axis=2))
    grid = xr.Dataset({"v": (("y", "x", "time", "band"), x), "crop": (("y", "x", "time"), y)})
    held = GaussianDiscriminant().fit(open_data(grid, feature_dim="band", labels="crop")).held_out_
    assert (held["unit"], held["accuracy"] < 0.75) == ("blocks", True)


def test_groups_that_cannot_serve_are_refused(visits):
    with pytest.raises(InputError, match="all in one group"):
        GaussianDiscriminant().fit(visits.assign(patient="p"), "ill", groups="patient")
    with pytest.raises(InputError, match="Give --labels too"):
        GaussianMixture().fit(open_data(visits, groups="patient"))
    with pytest.raises(InputError, match="the groups have shape"):
        GaussianDiscriminant().fit(visits.drop(columns="patient"), "ill", groups=[1, 2])
