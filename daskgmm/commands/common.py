"""What the commands share: flags and exit statuses. It imports nothing heavy, so --help is instant."""

import argparse
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from daskgmm.choices import DEVICES
from daskgmm.commands.signals import Interrupted, interruptible
from daskgmm.errors import InputError, RunError
from daskgmm.text import printable

OUTPUT_HELP = "NAME.parquet, .zarr, .nc, .csv or .tsv, or NAME/ for a folder of Parquet files"


class Joined(argparse.Action):
    """A list flag that adds up when repeated, where argparse would silently keep the last."""

    template = "{},{}"

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option_string: Any = None) -> None:
        before = getattr(namespace, self.dest)
        setattr(namespace, self.dest, value if before is None else self.template.format(before, value))


class AllOf(Joined):
    template = "({}) and ({})"


_DATA_FLAGS: dict[str, dict[str, Any]] = {
    "columns": {
        "metavar": "A,B",
        "action": Joined,
        "help": "table columns or grid variables (default: the numeric ones)",
    },
    "exclude": {"metavar": "A,B", "action": Joined, "help": "columns to leave out"},
    "feature_dim": {"metavar": "NAME|AXIS", "help": "the grid dimension that holds the features"},
    "where": {"metavar": "EXPR", "action": AllOf, "help": 'use only the rows where this holds, such as "month >= 6"'},
    "transform": {"metavar": "COLS=HOW", "action": "append", "help": "log, asinh:C or standardize; may be repeated"},
    "pca": {"metavar": "N|SHARE", "type": float, "help": "fit N principal components, or a share of the variance"},
    "missing_value": {"metavar": "V", "action": "append", "help": "a value that stands for a gap; may be repeated"},
    "weights": {"metavar": "COLUMN|coslat", "help": "relative weights; coslat weights a grid by area"},
    "counts": {"metavar": "COLUMN", "help": "how many times each row occurred"},
    "labels": {"metavar": "COLUMN", "help": "each row's class, which makes the model a classifier"},
    "unlabeled": {"metavar": "VALUE", "help": "the label that means none"},
    "errors": {"metavar": "X=COLUMN", "action": Joined, "help": "each value's measurement error, as in x=dx,y=dy"},
    "error_correlations": {"metavar": "X:Y=COLUMN", "action": Joined, "help": "the correlations of those errors"},
    "cv_groups": {
        "metavar": "COLUMN",
        "dest": "groups",
        "help": "rows that are held out together, such as a patient's",
    },
}


class Parser(argparse.ArgumentParser):
    """Shows a description and examples as written, and a usage error as one line."""

    def __init__(self, command: str, usage: str, description: str | None, examples: str) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(f"daskgmm {command}", f"%(prog)s {usage}", description, examples, formatter_class=formatter)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # Or -1e30 and -999,-1 are taken for flags.

    def error(self, message: str) -> Any:
        self.exit(2, f"error: {message}. See {self.prog} --help.\n")


def add_data_flags(group: Any, *names: str) -> None:
    for name in names:
        group.add_argument(f"--{name.replace('_', '-')}", **_DATA_FLAGS[name])


def add_model_and_data(parser: argparse.ArgumentParser, *more: str) -> None:
    """For a command that reads data with a fitted model's features. `more` names further data flags."""
    parser.add_argument("model", metavar="MODEL", help="a run folder or a model.npz")
    parser.add_argument("data", metavar="DATA", help="a file, folder, glob or URL")
    data = parser.add_argument_group("data (--columns and --exclude are for matching features by position)")
    add_data_flags(data, "where", "missing_value", "feature_dim", "columns", "exclude", "errors", "error_correlations")
    add_data_flags(data, *more)


def levels(text: str) -> list[float]:
    """`0.05,0.5,0.95`."""
    return [float(level) for level in text.split(",")]


def data_options(args: argparse.Namespace) -> dict[str, Any]:
    """Keywords for `open_data`."""
    keywords = (flag.get("dest", name) for name, flag in _DATA_FLAGS.items())
    return {name: value for name in keywords if (value := getattr(args, name, None)) is not None}


def add_cluster_flags(parser: argparse.ArgumentParser, device: bool = True) -> None:
    group = parser.add_argument_group("where it runs")
    group.add_argument("--cluster-config", metavar="FILE", help="a YAML file like those in cluster_configs/")
    group.add_argument("--scheduler", metavar="ADDRESS", help="join a running Dask scheduler")
    group.add_argument("--workers", type=int, metavar="N", help="local worker processes (default: use every core)")
    group.add_argument("--memory-limit", metavar="SIZE", help="for all local processes together, such as 4GB")
    if device:
        group.add_argument("--device", choices=DEVICES, default="cpu", help="(default: cpu)")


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
        with suppress(OSError):  # A closed log must not cost the results.
            print(printable(text), file=sys.stderr, flush=True)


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
    except BrokenPipeError:  # As after `| head`.
        return 1
    except Exception as error:
        from daskgmm.sources.files import may_pass, redact

        if not (isinstance(error, OSError) or may_pass(error)):
            raise
        print(f"error: {printable(redact(error))}. Check the paths, the credentials and the network.", file=sys.stderr)
        return 1
    return 0
