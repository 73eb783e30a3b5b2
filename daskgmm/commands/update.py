"""Learn from new rows without reading the old. Components keep their numbers, and anomaly rates stay true.

The model knows its features, missing values, transforms and error columns, so they need no flags here."""

import argparse
import json

from daskgmm.commands.common import Parser, add_cluster_flags, add_model_and_data, add_run_flags, data_options, run, say
from daskgmm.errors import InputError
from daskgmm.text import printable

EXAMPLES = """\
examples:
  daskgmm update runs/monday tuesday.parquet -o runs/tuesday
  daskgmm update runs/live today.parquet --decay 0.95 -o runs/live --overwrite"""


def build_parser() -> Parser:
    parser = Parser("update", "MODEL DATA -o FOLDER [options]", __doc__, EXAMPLES)
    add_model_and_data(parser, "weights", "counts")
    parser.add_argument(
        "--decay", type=float, default=1.0, metavar="D", help="multiplies the weight of all earlier rows (default: 1)"
    )
    add_cluster_flags(parser)
    add_run_flags(parser, "the folder for the new model.npz", required=True)
    return parser


def update(args: argparse.Namespace) -> None:
    from daskgmm.commands.cluster import Work
    from daskgmm.commands.writing import load_within_limit, workplace
    from daskgmm.kernels.devices import require_device
    from daskgmm.kernels.estep import warm_up
    from daskgmm.report.progress import progress_bar
    from daskgmm.report.results import print_update
    from daskgmm.sources.files import locate
    from daskgmm.sources.opening import open_for_model
    from daskgmm.storage.lock import lock_folder
    from daskgmm.storage.overlap import is_within
    from daskgmm.storage.run_folder import RunFolder
    from daskgmm.updating import Update

    require_device(args.device)
    folder = RunFolder(args.output)
    if is_within(locate(folder.path), locate(args.data)):
        raise InputError(f"The folder {folder} would change the input. Name one outside it with -o.")
    if folder.path.endswith(".npz"):
        raise InputError(f"-o names a folder, and the model goes into it as model.npz. {folder} is a file's name.")
    with lock_folder(folder.path):  # Before the model is read, or one of two updates in place would be lost.
        folder.refuse_foreign_files()
        if folder.holds_a_run and not args.overwrite:
            raise InputError(f"{folder} holds a run. Pass --overwrite to replace it, or choose another folder.")
        before = load_within_limit(args)
        source = open_for_model(args.data, before.features, **data_options(args))
        job = Update(before, source, args.decay, args.device)
        for notice in (*source.notices, *job.notices):
            say(args, notice)
        warm_up(source.dtype)
        with (
            workplace(args, Work(source, job.footprint)) as client,
            progress_bar("update", source.n_rows, show=not args.quiet) as show,
        ):
            model, passes = job.run(client, show)
        folder.replace_with(model)
    total = model.facts["n_rows"]
    if args.json:
        facts = {"output": str(folder), "n_rows": total, "new_rows": total - job.old_rows, "passes": passes}
        return print(json.dumps(facts, indent=2))
    print_update(model, job.old_rows)
    print(printable(f"\nWrote model.npz to {folder}"))


def main(argv: list[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    return run(lambda: update(args))
