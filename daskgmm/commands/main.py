"""The `daskgmm` command."""

import argparse
import sys
from importlib import import_module

from daskgmm import __version__

COMMANDS = {
    "fit": "fit a Gaussian mixture or classifier to all the rows",
    "predict": "cluster, classify, flag anomalies or fill gaps",
    "summarize": "count each group's rows by component, with quantiles",
    "update": "learn from new rows without the old",
    "sample": "draw synthetic rows from a model",
    "report": "write a run's HTML report",
}


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser("daskgmm", description="Gaussian mixture models for data larger than memory.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    return import_module(f"daskgmm.commands.{parser.parse_args(argv[:1]).command}").main(argv[1:])
