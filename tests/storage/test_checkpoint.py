import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from daskgmm import GaussianMixture, Prior, open_data
from daskgmm.errors import InputError
from daskgmm.fitting import effort
from daskgmm.fitting.events import StateReached
from daskgmm.fitting.fit import fit
from daskgmm.fitting.settings import Settings
from daskgmm.model.variational import Bayesian
from daskgmm.storage.checkpoint import Checkpoint
from daskgmm.storage.model_file import save_model
from tests.examples import blobs

STORED = Path(__file__).with_name("format_1")
CENTRES = [[0, 0], [2.5, 1], [0, 3]]


def run(source, settings, path, states=None):
    """Resume, and be interrupted after that many states."""
    checkpoint, heard = Checkpoint(path, source, settings), []

    def interrupt(event):
        if isinstance(event, StateReached):
            heard.append(event)
            if len(heard) == states:
                raise KeyboardInterrupt

    with suppress(KeyboardInterrupt), checkpoint:
        return fit(source, settings, listeners=[checkpoint, interrupt], resume=checkpoint.load())


CASES = {
    "auto": (80_000, {}, Settings((3,))),
    "em with restarts": (20_000, {}, Settings((3,), algorithm="em", n_init=2, max_iter=5)),
    "held-out selection": (
        80_000,
        {"transform": "*=standardize"},
        Settings((2, 3), ("diag", "factor"), criterion="heldout"),
    ),
    "in the sample": (300, {}, Settings((3,), algorithm="em", max_iter=6)),
    "classifier": (80_000, {"labels": True}, Settings((2,), ("tied",), shrinkage=0.1)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_fit_interrupted_at_every_step_ends_with_the_same_bytes(case, tmp_path):
    rows, options, settings = CASES[case]
    x, labels = blobs(0, CENTRES, rows)
    x[::50, 0] = np.nan
    source = open_data(x, **({"labels": labels % 2} if "labels" in options else options))
    whole, resumed, attempts = fit(source, settings), None, 0
    while resumed is None:
        resumed, attempts = run(source, settings, tmp_path / "checkpoint.npz", states=1), attempts + 1
    save_model(whole.model, tmp_path / "whole")
    save_model(resumed.model, tmp_path / "resumed")
    assert attempts >= 4
    assert (tmp_path / "whole").read_bytes() == (tmp_path / "resumed").read_bytes()
    assert resumed.summary() == whole.summary()


def test_the_estimator_resumes_refuses_and_cleans_up(tmp_path):
    (x, _), path = blobs(1, CENTRES, 100), tmp_path / "checkpoint.npz"
    run(open_data(x), Settings((3,)), path, states=2)
    with pytest.raises(InputError, match=r"components was \[3\] and is now \[4\]"):
        GaussianMixture(4, checkpoint=path).fit(x)
    with pytest.raises(InputError, match="is from another fit"):
        GaussianMixture(3, checkpoint=path).fit(x + 1)
    assert_allclose(GaussianMixture(3, checkpoint=path).fit(x).means_, GaussianMixture(3).fit(x).means_, rtol=0)
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "stored")
    with np.load(folder / "checkpoint.npz") as stored:
        assert json.loads(str(stored["header"]))["identity"]["algorithm"] == "em"
    source, settings = open_data(np.arange(120.0).reshape(60, 2) ** 2 % 17), Settings((2,), algorithm="em", max_iter=6)
    assert Checkpoint(folder / "checkpoint.npz", source, settings).load().tracks[0].n_iter == 2
    assert run(source, settings, folder / "checkpoint.npz").track.n_iter == 6


def stored_fit():
    """Small enough to store, and stopped after its first pass."""
    rows = np.sin(np.arange(1200.0).reshape(600, 2) ** 2) + np.arange(600)[:, None] % 3 * 4
    return open_data(rows, weights=1 + np.arange(600) % 5), Settings((3,))


def test_a_checkpoint_of_format_2_keeps_the_meaning_of_its_fields(tmp_path):
    folder = shutil.copytree(STORED.with_name("format_2"), tmp_path / "stored")
    state = Checkpoint(folder / "checkpoint.npz", *stored_fit()).load()
    (track,) = state.tracks
    assert (state.passes, state.survey.n_rows, state.survey.weight, track.status) == (2, 600, 1800, "running")
    assert_allclose(state.survey.effective_rows, 1800**2 / 6600)
    assert track.remaining > track.promised > 0
    assert_allclose(run(*stored_fit(), folder / "checkpoint.npz").mixture.weights, 1 / 3, atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "errors"),
    [
        (Settings((3,), ("VVE",), n_init=1, prior=Prior(), noise=True), True),
        (Settings((4,), variational=Bayesian()), False),
    ],
    ids=["VVE with a prior, noise and errors", "variational"],
)
def test_further_models_resume_from_a_format_that_older_releases_refuse(settings, errors, tmp_path, monkeypatch):
    monkeypatch.setattr(effort, "SAMPLE_ROWS", 600)
    x, path = blobs(0, 2 * np.array(CENTRES), 600)[0], tmp_path / "checkpoint.npz"
    source = open_data(x, errors=np.full(x.shape, 0.3) if errors else None)
    assert run(source, settings, path, states=3) is None
    assert np.load(path)["format_version"] == 3
    with pytest.raises(InputError, match="another fit"):
        run(source, Settings(settings.components, settings.covariance_types, n_init=settings.n_init), path)
    assert run(source, settings, path).summary() == fit(source, settings).summary()


def test_a_plain_fit_writes_nothing_that_format_2_lacks(tmp_path):
    run(open_data(blobs(0, CENTRES, 50)[0]), Settings((2,)), tmp_path / "checkpoint.npz", states=3)
    for file in Checkpoint.files(tmp_path / "checkpoint.npz"):
        with np.load(file) as stored:
            assert stored["format_version"] == 2
            assert not re.search("posterior|noise|errors", json.dumps(json.loads(str(stored["header"]))["value"]))
