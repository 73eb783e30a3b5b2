import importlib.util
import re
import sys

import pytest
import yaml
from distributed import Security

from benchmarks.services import ROOT, SeparateCluster
from daskgmm.engine.cluster_config import load_config, parse_config
from daskgmm.engine.clusters import open_cluster
from daskgmm.engine.reader import run_tasks
from daskgmm.errors import InputError

CONFIGS = ROOT / "cluster_configs"
SHIPPED = sorted(path.name for path in CONFIGS.glob("*.yaml"))


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_configs_are_valid_and_safe(name):
    needs_a_gpu = name == "gpu.yaml" and not importlib.util.find_spec("dask_cuda")
    config = (parse_config if needs_a_gpu else load_config)(CONFIGS / name)
    encrypted = config.options.get("security") or config.dask.get("distributed.comm.require-encryption")
    assert encrypted
    dashboards = re.findall(r"dashboard.address[:=] ?(\S+)", (CONFIGS / name).read_text())
    assert dashboards or config.scheduler
    assert all(address.startswith("127.0.0.1:") for address in dashboards)


def test_the_kubernetes_pods_take_flags_that_dask_knows():
    from distributed.cli import dask_scheduler, dask_worker

    cluster = yaml.safe_load((CONFIGS / "kubernetes/daskcluster.yaml").read_text())["spec"]
    for role, command in (("scheduler", dask_scheduler.main), ("worker", dask_worker.main)):
        (container,) = cluster[role]["spec"]["containers"]
        flags = dict(argument.partition("=")[::2] for argument in container["args"] if argument.startswith("--"))
        assert set(flags) <= {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
        assert {"--tls-ca-file", "--tls-cert", "--tls-key"} <= set(flags)
        assert flags["--dashboard-address"].startswith("127.0.0.1:")


@pytest.mark.parametrize(("name", "directive"), [("slurm.yaml", "#SBATCH"), ("pbs.yaml", "#PBS")])
def test_job_scripts_use_tls(name, directive, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    config = load_config(CONFIGS / name)
    with config.cluster_class()(**config.options, interface="lo") as cluster:
        script = cluster.job_script()
    assert all(part in script for part in (directive, "tls://127.0.0.1", "--tls-key", "--lifetime", "01:00:00"))


def test_joining_a_scheduler_over_tls(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    keys, made = tmp_path / ".dask-tls", Security.temporary()
    keys.mkdir()
    (keys / "cert.pem").write_text(made.tls_client_cert)
    (keys / "key.pem").write_text(made.tls_client_key)
    tls = (f"--tls-ca-file={keys}/cert.pem", f"--tls-cert={keys}/cert.pem", f"--tls-key={keys}/key.pem")
    with SeparateCluster(tmp_path, "--protocol=tls", *tls) as cluster:
        cluster.add_worker()
        config = (CONFIGS / "scheduler.yaml").read_text().replace("tls://scheduler.example:8786", cluster.address)
        (tmp_path / "join.yaml").write_text(config)
        with open_cluster(config=tmp_path / "join.yaml") as client:
            assert client.scheduler.address.startswith("tls://127.0.0.1")
            assert run_tasks(abs, [-1, 2], "size", client) == [1, 2]
        assert cluster.scheduler.poll() is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clutser: distributed.LocalCluster", "`clutser`.*Did you mean `cluster`"),
        ("cluster: dask_jobqueue.SLURMCluster\noptions: {waltime: 5}", "`waltime`.*`walltime`"),
        ("cluster: distributed.LocalCluster\noptions: {n_wrokers: 5}", "`n_wrokers`.*`n_workers`"),
        ("cluster: distributed.LocalCluster\nadapt: {maximun: 5}", "`maximun`"),
        ("cluster: distributed.LocalCluster\nscale: many", "whole number"),
        ("cluster: distributed.LocalCluster\nscale: 2\nadapt: {maximum: 5}", "Remove one"),
        ("cluster: distributed.LocalCluster\ndask: {distributed.comm.tls.cafile: x}", "tls.cafile"),
        ("cluster: distributed.LocalCluster\nwait: soon", "duration"),
        ("cluster: distributed.LokalCluster", "no class"),
        ("cluster: dask_elsewhere.Cluster", "needs dask_elsewhere"),
        ("options: {}", "either `cluster`"),
        ("cluster: [", "not valid YAML"),
        ("", "must hold"),
    ],
)
def test_mistakes_are_named(text, message, tmp_path):
    (tmp_path / "cluster.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "cluster.yaml")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask_jobqueue", None)
    with pytest.raises(InputError, match=r"daskgmm\[jobqueue\]"):
        load_config(CONFIGS / "slurm.yaml")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"config": "absent.yaml"}, "Cannot read"),
        ({"config": CONFIGS / "local.yaml", "scheduler": "tcp://127.0.0.1:1"}, "only one"),
        ({"config": CONFIGS / "local.yaml", "workers": 2}, "Leave them out"),
    ],
)
def test_contradictory_flags_are_refused(options, message):
    with pytest.raises(InputError, match=message), open_cluster(**options):
        pass
