"""A fit through a real one-node Slurm, with the shipped config and batch script, checked against a local fit.

    python -m benchmarks.slurm

Needs root and Debian's slurm-wlm and munge. It starts private daemons on loopback, and stops them afterwards.
"""

import getpass
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks import services, stores
from benchmarks.faults import same_model

# The node claims room for the batch job and two of the config's four workers, so the other two wait in the queue.
SLURM_CONF = """\
ClusterName=daskgmm
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=18 RealMemory=64000
PartitionName=only Nodes={host} Default=YES State=UP
"""


@contextmanager
def one_node_slurm(folder: Path) -> Iterator[None]:
    """While it runs, SLURM_CONF points this process's Slurm commands at it."""
    host = socket.gethostname().partition(".")[0]
    if socket.gethostbyname(host) != services.LOOPBACK:
        sys.exit(f"Slurm listens on the address of {host}, which is not 127.0.0.1. Make it so in /etc/hosts.")
    ports = {"controller_port": services.free_port(), "node_port": services.free_port()}
    (folder / "slurm.conf").write_text(SLURM_CONF.format(host=host, folder=folder, user=getpass.getuser(), **ports))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    folder.chmod(0o755)  # Munge insists that anyone can reach its socket.
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    munge_files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
    with ExitStack() as stack:
        stack.enter_context(_daemon("munged", "--foreground", f"--socket={folder}/munge.socket", *munge_files))
        services.wait_until((folder / "munge.socket").exists, "munge", 20)
        stack.enter_context(_daemon("slurmctld", "-D"))
        stack.enter_context(_daemon("slurmd", "-D"))
        services.wait_until(lambda: _output("sinfo", "--noheader", "--format=%t") == "idle", "the node", 60, 0.5)
        try:
            yield
        finally:
            _output("scancel", "--partition=only")
            _await_empty_queue()


def fit_through_slurm(folder: Path) -> None:
    data = stores.write_zarr(folder / "data.zarr", 2**21, 4, 2**16, components=4)
    (folder / "cluster_configs").symlink_to(services.ROOT / "cluster_configs")
    env = {
        **os.environ,
        "HOME": str(folder),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "DASK_JOBQUEUE__SLURM__INTERFACE": "lo",
    }
    batch = ["sbatch", "--wait", "--output=fit.log", "cluster_configs/fit.sbatch", data, "-k", "4", "-o", "on-slurm"]
    status = subprocess.run(batch, cwd=folder, env=env, timeout=600).returncode
    print((folder / "fit.log").read_text())
    _await_empty_queue()
    joined = [log for log in folder.glob("dask-logs/*.err") if "Registered to:" in log.read_text()]
    services.start("pipelines.fit", data, "-k", 4, "-o", folder / "local").wait()
    checks = {
        "the batch job succeeded and left no job behind": status == 0,
        f"{len(joined)} worker jobs joined, over TLS": joined
        and not any("tcp://" in log.read_text() for log in joined),
        "the run's keys were deleted": not list(folder.glob(".dask-jobqueue*")),
        "the model is bit-identical to a local fit's": status == 0
        and same_model(folder / "on-slurm", folder / "local"),
    }
    for claim, holds in checks.items():
        print("ok    " if holds else "FAILED", claim)
    sys.exit(not all(checks.values()))


@contextmanager
def _daemon(*command: str) -> Iterator[None]:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
    try:
        yield
    finally:
        process.terminate()
        process.wait()


def _await_empty_queue() -> None:
    services.wait_until(lambda: not _output("squeue", "--noheader"), "the jobs to end", 60, 0.5)


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


if __name__ == "__main__":
    if missing := [name for name in ("munged", "slurmctld", "slurmd", "sbatch") if not shutil.which(name)]:
        sys.exit(f"{missing[0]} is not on the path. As root, run `apt-get install slurm-wlm munge`.")
    with stores.scratch(None, 1e8) as scratch, one_node_slurm(scratch):
        fit_through_slurm(scratch)
