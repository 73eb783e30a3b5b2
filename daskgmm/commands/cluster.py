"""Where a command's work runs."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from daskgmm.commands.common import say
from daskgmm.engine.plan import Plan, decoded_bytes, plan_memory
from daskgmm.sources.source import Source

if TYPE_CHECKING:
    from distributed import Client

SMALL_BYTES = 500_000_000  # Less than this is done before worker processes would have started.
LARGE_MODEL_BYTES = 16_000_000  # Each process would hold its own copies, and the kernels leave the GIL idle anyway.


class Work(NamedTuple):
    """Passes over a source. `extra_bytes` is what one task holds besides its rows, as in `plan_memory`."""

    source: Source
    extra_bytes: int = 0
    written_bytes: int = 0

    @property
    def small(self) -> bool:
        """Whether the threads of this process suit it better than worker processes."""
        return decoded_bytes(self.source) + self.written_bytes < SMALL_BYTES or self.extra_bytes > LARGE_MODEL_BYTES

    def local_plan(self, args: argparse.Namespace) -> Plan:
        limits = {"workers": args.workers, "memory_limit": args.memory_limit, "small": self.small}
        return plan_memory(self.source, extra_bytes=self.extra_bytes, **limits)


def runs_elsewhere(args: argparse.Namespace) -> bool:
    return args.cluster_config is not None or args.scheduler is not None


@contextmanager
def open_client(args: argparse.Namespace, work: Work, working_bytes: int = 0) -> Iterator["Client"]:
    """The cluster that the flags ask for. `working_bytes` is a task's scratch space, beyond the plan's."""
    from daskgmm.engine.clusters import open_cluster

    with open_cluster(
        config=args.cluster_config,
        scheduler=args.scheduler,
        workers=args.workers,
        memory_limit=args.memory_limit,
        device=getattr(args, "device", "cpu"),
        small=work.small,
        task_bytes=0 if runs_elsewhere(args) else work.local_plan(args).task_bytes + working_bytes,
        on_wait=lambda text: say(args, text),
    ) as client:
        yield client
