"""The whole command, on clusters that fail and on an object store."""

import random
import subprocess

import pytest
import s3fs

from benchmarks import services, stores
from benchmarks.faults import Fit, same_model

FLAGS = ("-k", 3, "--algorithm", "em", "--tol", 0, "--max-iter", 30)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    stores.write_zarr(folder / "data.zarr", 2**17, 2, 2**14, components=3)
    Fit(folder / "data.zarr", FLAGS, folder / "run").finish()
    return folder


def test_a_fit_that_is_killed_again_and_again_gives_the_same_model(undisturbed, tmp_path):
    fit, rng = Fit(undisturbed / "data.zarr", FLAGS, tmp_path / "run"), random.Random(0)
    struck = [
        fault for fault in ("checkpoint write", "scheduler", "worker") if not fit.finished and fit.suffer(fault, rng)
    ]
    fit.finish()
    assert struck
    assert same_model(fit.folder, undisturbed / "run")
    assert not [path.name for path in fit.folder.glob(".*")]


def test_separate_processes_with_the_data_and_the_run_folder_on_s3(undisturbed, tmp_path):
    with services.s3_server() as env, services.SeparateCluster(tmp_path) as cluster:
        for _ in range(2):
            cluster.add_worker(env=env)
        secret = env["AWS_SECRET_ACCESS_KEY"]
        store = s3fs.S3FileSystem(endpoint_url=env["AWS_ENDPOINT_URL"], key=env["AWS_ACCESS_KEY_ID"], secret=secret)
        store.mkdir("bucket")
        store.put(str(undisturbed / "data.zarr"), "bucket/data.zarr", recursive=True)
        command = ("pipelines.fit", "s3://bucket/data.zarr", *FLAGS, "-o", "s3://bucket/run")
        command += ("--scheduler", cluster.address)

        fit = services.start(*command, env=env, stderr=subprocess.PIPE)
        try:
            said = fit.communicate(timeout=300)[1]
        finally:
            services.kill(fit)
        assert fit.returncode == 0, said
        assert secret not in said
        store.invalidate_cache()
        store.get("bucket/run", str(tmp_path / "run"), recursive=True)
    assert same_model(tmp_path / "run", undisturbed / "run")
    assert {path.name for path in (tmp_path / "run").iterdir()} == {p.name for p in (undisturbed / "run").iterdir()}
    assert not any(secret.encode() in path.read_bytes() for path in (tmp_path / "run").iterdir())
