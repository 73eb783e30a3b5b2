"""Fit a Gaussian mixture to all the rows of Parquet, Zarr, CSV or .npy data."""

import argparse
from typing import Any

from daskgmm.choices import ALGORITHMS, CRITERIA, INIT_METHODS, MISSING_POLICIES
from daskgmm.commands.common import Parser, add_cluster_flags, add_data_flags, add_run_flags, run

EXAMPLES = """\
examples:
  daskgmm fit --demo
  daskgmm fit events.parquet -k 8 --columns x,y,z --where "month >= 6" -o runs/events
  daskgmm fit ocean.zarr --columns TEMP --feature-dim depth --weights coslat -k 2:20 -o runs/ocean
  daskgmm fit cells.parquet --labels type --transform "CD*=asinh:5" -o runs/cells
  daskgmm fit s3://bucket/table/ -k 64 --cluster-config cluster_configs/slurm.yaml -o runs/big

The same command again resumes an unfinished run."""


def components(text: str) -> tuple[int, ...]:
    """`8`, `2:20` inclusive, or `4,8,16`."""
    counts: list[int] = []
    for part in text.split(","):
        first, colon, last = (piece.strip() for piece in part.partition(":"))
        last = last if colon else first
        if not (first.isdecimal() and last.isdecimal() and 0 <= int(last) - int(first) < 1000):
            raise argparse.ArgumentTypeError(f"{text!r} is not like 8, 2:20 or 4,8,16 (at most 1,000 in a range)")
        counts += range(int(first), int(last) + 1)
    return tuple(counts)


def auto_or(kind: type) -> Any:
    def parse(text: str) -> Any:
        return None if text == "auto" else kind(text)

    parse.__name__ = kind.__name__  # argparse names the type in its error.
    return parse


def build_parser() -> Parser:
    parser = Parser("fit", "DATA [-k K] [-o FOLDER] [options]", __doc__, EXAMPLES)
    parser.add_argument("data", nargs="?", metavar="DATA", help="a file, folder, glob or URL")
    parser.add_argument("--demo", action="store_true", help="make up 3 million rows, fit them and show the truth")

    data = parser.add_argument_group("data")
    add_data_flags(data, "columns", "exclude", "feature_dim", "where", "transform", "missing_value")
    data.add_argument(
        "--missing",
        choices=MISSING_POLICIES,
        default="marginalize",
        help="what to do about gaps (default: marginalize)",
    )

    roles = parser.add_argument_group("weights and labels")
    add_data_flags(roles, "weights", "counts", "labels", "unlabeled")
    roles.add_argument("--unlabeled-weight", type=float, default=0.0, metavar="W", help="from 0 to 1 (default: 0)")
    roles.add_argument(
        "--shrinkage", type=auto_or(float), metavar="S", help="toward the pooled covariance (default: auto)"
    )

    model = parser.add_argument_group("model")
    model.add_argument(
        "-k",
        "--components",
        type=components,
        metavar="K",
        help="8, 2:20 or 4,8,16 (default: 1:10, or 1 for each class)",
    )
    model.add_argument(
        "--covariance",
        nargs="+",
        action="extend",
        metavar="TYPE",
        help="one or several of full (default), tied, diag, spherical, tied_diag, tied_spherical, factor",
    )
    model.add_argument(
        "--factors", type=auto_or(int), metavar="Q", help="for factor (default: features / 4, at most 10)"
    )
    model.add_argument("--criterion", choices=CRITERIA, default="bic", help="for choosing among models (default: bic)")

    fitting = parser.add_argument_group("fitting (the defaults are auto)")
    fitting.add_argument("--algorithm", choices=ALGORITHMS, default="auto", help="fewest passes, or textbook EM")
    fitting.add_argument("--tol", type=auto_or(float), help="nats a row: the gain that remains, or em's last gain")
    fitting.add_argument("--max-iter", type=auto_or(int), metavar="N", help="the most iterations on all the rows")
    fitting.add_argument("--n-init", type=auto_or(int), metavar="N", help="the number of starts")
    fitting.add_argument(
        "--init",
        default="auto",
        metavar="METHOD|MODEL",
        help=f"{', '.join(INIT_METHODS)}, or a run folder or model file",
    )
    fitting.add_argument(
        "--reg-covar", type=auto_or(float), metavar="V", help="add V to variances, in place of the floor"
    )
    fitting.add_argument("--seed", type=int, default=0, help="(default: 0)")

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
