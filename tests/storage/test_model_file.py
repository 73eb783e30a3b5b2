import json
import tracemalloc
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from daskgmm import GaussianDiscriminant, GaussianMixture, load, open_data
from daskgmm.commands.main import main
from daskgmm.errors import InputError
from daskgmm.inference.scoring import anomaly_scores
from daskgmm.model.block import Block
from daskgmm.model.families import FAMILIES
from daskgmm.storage import archive
from tests import reference
from tests.examples import blobs

STORED = Path(__file__).with_name("format_1")


@pytest.fixture
def frame():
    x, _ = blobs(0, [[9, 0, 0], [14, 4, 0]], 150)
    x[::10, 2] = np.nan
    return pd.DataFrame(x, columns=["a", "b", "c"])


def rewrite(path, **changes):
    with np.load(path) as stored:
        arrays = dict(stored)
    np.savez(path, **arrays | changes)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_loaded_model_is_the_same_model(family, frame, tmp_path):
    model = GaussianMixture(2, covariance_type=family, tol=1e-5, random_state=3).fit(
        open_data(frame, transform="a=log")
    )
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_array_equal(loaded.score_samples(frame), model.score_samples(frame))
    assert_array_equal(loaded.anomalies(frame, 0.2), model.anomalies(frame, 0.2))
    assert (loaded.tol, loaded.random_state, loaded.n_iter_, loaded.history_) == (
        1e-5,
        3,
        model.n_iter_,
        model.history_,
    )
    with np.load(tmp_path / "model", allow_pickle=False) as stored:
        assert_array_equal(stored["feature_names"], ["a", "b", "c"])
        assert stored["format_version"] == 2
        if family == "factor":
            assert "covariances" not in stored
            assert_array_equal(stored["loadings"], model.loadings_)
        else:
            assert_array_equal(stored["covariances"], model.covariances_, strict=True)


def test_a_classifier_keeps_its_labels(frame, tmp_path):
    model = GaussianDiscriminant().fit(frame, np.where(frame.b > 2, "high", "<low>"))
    model.save(tmp_path / "model.npz")
    assert_array_equal(load(tmp_path).predict(frame), model.predict(frame))


def test_a_model_of_format_1_opens_whole():
    model = load(STORED / "model.npz")
    assert model.model_.features.transforms["a"].kind == "log"
    assert model.model_.calibration.gap_scales.patterns.tolist() == [[False, False, True]]
    with np.load(STORED / "model.npz") as stored:
        right = reference.log_density([[np.log(9), 1, 0]], stored["weights"], stored["means"], stored["covariances"])
        assert stored["anomaly_log_densities"][0] < model.anomaly_threshold(0.5) < stored["anomaly_log_densities"][-1]
    assert_allclose(model.score_samples(pd.DataFrame({"a": [9], "b": [1], "c": [0]})), right - np.log(9))


def probes():
    """Rows from likely to unlikely: complete, with the stored models' common gap, and with another."""
    rows = np.tile(np.linspace([9, 0, 0], [30, -4, 3], 60), (3, 1))
    rows[60:120, 2] = np.nan
    rows[120:, 0] = np.nan
    return pd.DataFrame(rows, columns=["a", "b", "c"])


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_model_keeps_its_scale_and_flags_when_saved_again(version, tmp_path):
    """Beside each model are the anomaly scores and thresholds that the code which wrote it gave."""
    folder = STORED.with_name(f"format_{version}")
    recorded = json.loads((folder / "anomalies.json").read_text())
    load(folder).save(tmp_path / "model.npz")
    for model in (load(folder), load(tmp_path)):
        rows = model.model_.features.forward(probes().to_numpy())
        assert_allclose(anomaly_scores(model.model_, Block(rows, range(len(rows)))), recorded["scores"], rtol=1e-7)
        for rate, threshold in recorded["thresholds"]:
            assert_allclose(model.anomaly_threshold(rate), threshold, rtol=1e-12)
            assert_array_equal(model.anomalies(probes(), rate), np.less(recorded["scores"], threshold))
    with np.load(tmp_path / "model.npz") as stored:
        assert stored["format_version"] == version


def test_a_model_of_format_2_flags_its_remote_cluster():
    model = load(STORED.with_name("format_2"))
    sentinel = pd.DataFrame({"a": [9], "b": [9999], "c": [0]})
    assert model.score_samples(sentinel) > model.anomaly_threshold(0.05)
    assert model.odd_feature(sentinel, 0.05) == [1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 4}, "Upgrade daskgmm"),
        ({"remote_lifts": np.zeros(5), "remote_ceilings": np.zeros(5)}, "not a whole daskgmm model"),
        ({"means": np.zeros((5, 3))}, "not a whole daskgmm model"),
        ({"covariances": -np.ones((2, 3, 3))}, "positive-definite"),
        ({"weights": np.array([{}, {}])}, "damaged"),
        ({"header": json.dumps({"kind": "checkpoint"})}, "not a daskgmm model"),
        ({"header": "{}"}, "not a daskgmm model"),
        ({"header": "[1]"}, "damaged"),
        ({"header": "[" * 10**5}, "damaged"),
    ],
)
def test_a_bad_file_is_refused(changes, message, frame, tmp_path):
    GaussianMixture(2).fit(frame).save(path := tmp_path / "model.npz")
    rewrite(path, **changes)
    with pytest.raises(InputError, match=message):
        load(path)


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("<f8", (10**6, 10**6)), ("<f8", (10**8,)), ("<f8", (0, 10**12)), ("<U0", (10**12,)), ("<f8", (10**400,))],
)
def test_a_file_that_declares_a_huge_array_is_refused(dtype, shape, tmp_path, capsys):
    with np.load(STORED / "model.npz") as stored:
        np.savez(path := tmp_path / "model.npz", **{name: stored[name] for name in stored if name != "means"})
    with zipfile.ZipFile(path, "a") as zipped, zipped.open("means.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": dtype, "fortran_order": False, "shape": shape})
    assert main(["sample", str(path), "-n", "1", "-o", str(tmp_path / "out.csv")]) == 2
    assert "damaged" in capsys.readouterr().err


def test_a_compressed_file_opens_unless_it_would_swell_beyond_reason(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_SLACK_BYTES", 10**6)
    with np.load(STORED / "model.npz") as stored:
        np.savez_compressed(tmp_path / "small.npz", **stored)
        np.savez_compressed(tmp_path / "swollen.npz", **stored, padding=np.zeros(10**6))
    assert load(tmp_path / "small.npz").n_components == load(STORED / "model.npz").n_components
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"declares 8\S* MB"):
            load(tmp_path / "swollen.npz")
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


def test_a_model_larger_than_memory_is_refused(monkeypatch):
    monkeypatch.setattr(archive, "machine_memory", lambda: 1000)
    with pytest.raises(InputError, match="Use a machine with more"):
        load(STORED / "model.npz")


def test_a_cut_or_absent_file_is_refused(tmp_path):
    (tmp_path / "cut.npz").write_bytes((STORED / "model.npz").read_bytes()[:900])
    for name, message in {"cut.npz": "damaged", "none.npz": "There is no model", "": "holds no model.npz"}.items():
        with pytest.raises(InputError, match=message):
            load(tmp_path / name)


@pytest.mark.parametrize("name", ["none.npz", "cut.npz"])
def test_a_refusal_prints_no_credentials(name, tmp_path):
    (tmp_path / "cut.npz").write_bytes((STORED / "model.npz").read_bytes()[:900])
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/{name}"
        try:
            with pytest.raises(InputError, match=address) as refusal:
                load(f"{address}?signature=secret")
        finally:
            server.shutdown()
    assert "secret" not in str(refusal.value)
