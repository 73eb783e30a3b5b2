"""What the commands share: flags, the cluster, and exit statuses. It imports nothing heavy, so --help is instant."""

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from daskgmm.errors import InputError, RunError
from daskgmm.text import printable
from pipelines.signals import Interrupted, interruptible

if TYPE_CHECKING:
    from distributed import Client

_DATA_FLAGS: dict[str, dict[str, Any]] = {
    "columns": {"metavar": "A,B", "help": "table columns or grid variables (default: the numeric ones)"},
    "exclude": {"metavar": "A,B", "help": "columns to leave out"},
    "feature_dim": {"metavar": "NAME|AXIS", "help": "the grid dimension that holds the features"},
    "where": {"metavar": "EXPR", "help": 'use only the rows where this holds, such as "month >= 6"'},
    "transform": {"metavar": "COLS=HOW", "action": "append", "help": "log, asinh:C or standardize; may be repeated"},
    "missing_value": {"metavar": "V", "action": "append", "help": "a value that stands for a gap; may be repeated"},
    "weights": {"metavar": "COLUMN|coslat", "help": "relative weights; coslat weights a grid by area"},
    "counts": {"metavar": "COLUMN", "help": "how many times each row occurred"},
    "labels": {"metavar": "COLUMN", "help": "each row's class, which makes the model a classifier"},
    "unlabeled": {"metavar": "VALUE", "help": "the label that means none"},
}


class Parser(argparse.ArgumentParser):
    """Shows a description and examples as written, and a usage error as one line."""

    def __init__(self, command: str, usage: str, description: str | None, examples: str) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(f"daskgmm {command}", f"%(prog)s {usage}", description, examples, formatter_class=formatter)

    def error(self, message: str) -> Any:
        self.exit(2, f"error: {message}. See {self.prog} --help.\n")


def add_data_flags(group: Any, *names: str) -> None:
    for name in names:
        group.add_argument(f"--{name.replace('_', '-')}", **_DATA_FLAGS[name])


def data_options(args: argparse.Namespace) -> dict[str, Any]:
    """Keywords for `open_data`."""
    return {name: value for name in _DATA_FLAGS if (value := getattr(args, name, None)) is not None}


def add_cluster_flags(parser: argparse.ArgumentParser, device: bool = True) -> None:
    group = parser.add_argument_group("where it runs")
    group.add_argument("--cluster-config", metavar="FILE", help="a YAML file like those in cluster_configs/")
    group.add_argument("--scheduler", metavar="ADDRESS", help="join a running Dask scheduler")
    group.add_argument("--workers", type=int, metavar="N", help="local worker processes (default: use every core)")
    group.add_argument("--memory-limit", metavar="SIZE", help="for all local processes together, such as 4GB")
    if device:
        group.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="(default: cpu)")


def add_run_flags(parser: argparse.ArgumentParser, output: str, required: bool = False) -> Any:
    group = parser.add_argument_group("output")
    group.add_argument("-o", "--output", metavar="PATH", required=required, help=output)
    group.add_argument("--overwrite", action="store_true", help="replace what is there")
    group.add_argument("--quiet", action="store_true", help="show no progress")
    group.add_argument("--json", action="store_true", help="print the result as JSON")
    return group


def say(args: argparse.Namespace, text: str) -> None:
    """A line of progress."""
    if not args.quiet:
        print(printable(text), file=sys.stderr, flush=True)


@contextmanager
def open_client(args: argparse.Namespace, small: bool = False, task_bytes: int = 0) -> Iterator["Client"]:
    """The cluster that the flags ask for. For `small` work the default one lives in this process."""
    from daskgmm.engine.clusters import open_cluster

    with open_cluster(
        config=args.cluster_config,
        scheduler=args.scheduler,
        workers=args.workers,
        memory_limit=args.memory_limit,
        device=getattr(args, "device", "cpu"),
        small=small,
        task_bytes=task_bytes,
        on_wait=lambda text: say(args, text),
    ) as client:
        yield client


def run(command: Callable[[], None], when_interrupted: str = "Nothing was written.") -> int:
    """The exit status: 2 for bad usage or input, and 1 for any other failure."""
    try:
        with interruptible():
            command()
    except (InputError, RunError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except Interrupted as stop:
        print(f"Stopped by {stop.signal_name}. {when_interrupted}", file=sys.stderr)
        return 1
    return 0
