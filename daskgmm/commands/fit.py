"""Fit a Gaussian mixture to all the rows of Parquet, Zarr, NetCDF, CSV or .npy data."""

import argparse
from typing import Any

from daskgmm.choices import INIT_METHODS
from daskgmm.commands.common import Joined, Parser, add_cluster_flags, add_data_flags, add_run_flags, run
from daskgmm.options import DEFAULTS, OPTIONS

EXAMPLES = """\
examples:
  daskgmm fit --demo
  daskgmm fit events.parquet -k 8 --columns x,y,z --where "month >= 6" -o runs/events
  daskgmm fit ocean.zarr --columns TEMP --feature-dim depth --weights coslat -k 2:20 -o runs/ocean
  daskgmm fit cells.parquet --labels type --transform "CD*=asinh:5" -o runs/cells
  daskgmm fit s3://bucket/table/ -k 64 --cluster-config cluster_configs/slurm.yaml -o runs/big

The same command again resumes an unfinished run."""


def components(text: str) -> tuple[int, ...]:
    """`8`, `2:20` inclusive, or `4,8,16`; none for `auto`."""
    if text == "auto":
        return ()
    counts: list[int] = []
    for part in text.split(","):
        first, colon, last = (piece.strip() for piece in part.partition(":"))
        last = last if colon else first
        if not (first.isdecimal() and last.isdecimal() and 0 <= int(last) - int(first) < 1000):
            raise argparse.ArgumentTypeError(f"{text!r} is not like auto, 8, 2:20 or 4,8,16 (at most 1,000 in a range)")
        counts += range(int(first), int(last) + 1)
    return tuple(counts)


def auto_or(kind: type) -> Any:
    def parse(text: str) -> Any:
        return None if text == "auto" else kind(text)

    parse.__name__ = kind.__name__  # argparse names the type in its error.
    return parse


def add_option_flags(group: Any, title: str) -> None:
    for name, option in OPTIONS.items():
        if option.group == title:
            if isinstance(option.kind, tuple):
                values: dict[str, Any] = {"choices": option.kind}
            else:
                values = {"type": auto_or(option.kind) if DEFAULTS[name] is None else option.kind}
            flag = "--" + (option.flag or name).replace("_", "-")
            group.add_argument(
                flag, dest=name, default=DEFAULTS[name], metavar=option.metavar, help=option.help, **values
            )


def build_parser() -> Parser:
    parser = Parser("fit", "DATA [-k K] [-o FOLDER] [options]", __doc__, EXAMPLES)
    parser.add_argument("data", nargs="?", metavar="DATA", help="a file, folder, glob or URL")
    parser.add_argument("--demo", action="store_true", help="make up 3 million rows, fit them and show the truth")

    data = parser.add_argument_group("data")
    add_data_flags(data, "columns", "exclude", "feature_dim", "where", "transform", "pca", "missing_value")
    add_data_flags(data, "errors", "error_correlations")
    add_option_flags(data, "data")

    roles = parser.add_argument_group("weights and labels")
    add_data_flags(roles, "weights", "counts", "labels", "unlabeled", "cv_groups")
    add_option_flags(roles, "roles")

    model = parser.add_argument_group("model")
    model.add_argument(
        "-k",
        "--components",
        type=components,
        metavar="K",
        help="auto, 8, 2:20 or 4,8,16 (default: auto, or 1 for each class)",
    )
    model.add_argument(
        "--covariance",
        nargs="+",
        action="extend",
        metavar="TYPE",
        help="one or several of full, tied, diag, spherical, tied_diag, tied_spherical, factor; one of mclust's codes, "
        "such as VEV; or mclust for all 14 (default: full, or under -k auto those that suit the number of features)",
    )
    add_option_flags(model, "model")
    model.add_argument("--prior", action="store_true", help="mclust's conjugate prior, which keeps covariances sound")
    model.add_argument("--noise", action="store_true", help="a uniform background, for rows that are in no cluster")
    model.add_argument("--variational", action="store_true", help="variational Bayes, which empties spare components")
    model.add_argument(
        "--fix",
        action=Joined,
        metavar="WHAT",
        help="weights, means, covariances or components (0,2) kept from --init",
    )

    fitting = parser.add_argument_group("fitting (the defaults are auto)")
    add_option_flags(fitting, "fitting")
    fitting.add_argument(
        "--init",
        default="auto",
        metavar="METHOD|MODEL",
        help=f"{', '.join(INIT_METHODS)}, or a run folder or model file",
    )
    fitting.add_argument(
        "--repeats", type=int, metavar="N", help="refit on N resamples, and say how often each cluster comes back"
    )
    fitting.add_argument("--bootstrap", type=int, metavar="N", help="standard errors, from N replicates such as 200")

    add_cluster_flags(parser)
    output = add_run_flags(parser, "the run folder (default: under runs/, named after the data)")
    output.add_argument("--dry-run", action="store_true", help="show the work and memory it would take, and stop")
    return parser


def main(argv: list[str] | None = None) -> int:
    parser = build_parser()
    args = parser.parse_args(argv)
    if args.data is None and not args.demo and len(args.covariance or ()) > 1:
        args.data = args.covariance.pop()  # As in `--covariance diag events.parquet`.
    if args.demo == (args.data is not None):
        parser.error("name the data to fit, or pass --demo")

    def command() -> None:
        from daskgmm.commands.fitting import fit_command

        fit_command(args)

    return run(command, "Run the same command again to resume from the last pass.")
