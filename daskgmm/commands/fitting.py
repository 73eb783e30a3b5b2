"""What `fit` does once its flags are parsed."""

import argparse
import json
import re
import time
from itertools import count
from pathlib import PurePath
from tempfile import TemporaryDirectory
from typing import Any

from daskgmm.bootstrap import StandardErrors, require_replicates, standard_errors
from daskgmm.choices import INIT_METHODS
from daskgmm.commands import demo
from daskgmm.commands.cluster import Work, open_client
from daskgmm.commands.common import data_options, say
from daskgmm.commands.dry_run import print_dry_run
from daskgmm.errors import InputError
from daskgmm.fitting.events import Listener
from daskgmm.fitting.fit import fit, refuse_early
from daskgmm.fitting.memory import fit_footprint
from daskgmm.fitting.outcome import Outcome
from daskgmm.fitting.settings import Settings, default_families, start_from_model
from daskgmm.fitting.survey.axes import on_known_axes
from daskgmm.kernels.devices import require_device
from daskgmm.model.families import expanded
from daskgmm.model.fitted import FittedModel
from daskgmm.model.fixed import parse_fixed
from daskgmm.model.priors import Prior
from daskgmm.model.variational import Bayesian
from daskgmm.options import OPTIONS
from daskgmm.report.progress import progress_bar
from daskgmm.report.results import print_results
from daskgmm.report.summary import summary_of
from daskgmm.report.watching import watch
from daskgmm.report.writing import write_run_report
from daskgmm.sources.files import locate, redact
from daskgmm.sources.opening import open_data, open_for_model
from daskgmm.sources.source import Source
from daskgmm.stability import require_repeats
from daskgmm.storage.checkpoint import Checkpoint
from daskgmm.storage.lock import lock_folder
from daskgmm.storage.model_file import MODEL_NAME, load_model, save_model
from daskgmm.storage.overlap import is_within
from daskgmm.storage.run_folder import CHECKPOINT_NAME, RunFolder


def fit_command(args: argparse.Namespace) -> None:
    began = time.perf_counter()
    require_device(args.device)
    if args.demo and args.components is None:
        args.components = (3,)
    if args.dry_run:
        with TemporaryDirectory(prefix="daskgmm-") as scratch:
            data = demo.write_rows(RunFolder(scratch), args) if args.demo else args.data
            return print_dry_run(args, *_open(data, args))

    folder = RunFolder(args.output) if args.output else _default_folder("demo" if args.demo else args.data)
    _refuse_finished(folder, args)
    if args.demo:
        with lock_folder(folder.path):
            args.data = demo.write_rows(folder, args)
    source, settings = _open(args.data, args)
    if is_within(locate(folder.path), locate(args.data)):
        raise InputError(f"The run folder {folder} would change the input, {source.name}. Name one outside it with -o.")
    with lock_folder(folder.path):
        _refuse_finished(folder, args)  # Another run may have finished here since the first look.
        outcome, errors = _fit(args, source, settings, folder)
        summary = {
            **summary_of(outcome, args.repeats, not args.quiet, errors),
            "seconds": round(time.perf_counter() - began, 2),
        }
        save_model(outcome.model, folder / MODEL_NAME)
        write_run_report(outcome, summary, folder)
        folder.write_summary(summary)
        Checkpoint.remove(folder / CHECKPOINT_NAME)
    if args.json:
        return print(json.dumps(summary, indent=2))
    print_results(outcome.model, summary, folder, truth=demo.TRUTH if args.demo else None, where=args.where)


def _open(data: str, args: argparse.Namespace) -> tuple[Source, Settings]:
    if args.init not in INIT_METHODS and not RunFolder(args.init).exists:
        raise InputError(f"--init {redact(args.init)} is neither a model nor one of {', '.join(INIT_METHODS)}.")
    start = None if args.init in INIT_METHODS else load_model(args.init)
    source = _source(data, data_options(args), start)
    settings = _settings(args, source, start)
    refuse_early(source, settings)
    if args.repeats is not None:
        require_repeats(args.repeats, source.labelled)
        settings.check(source, "repeats")
    if args.bootstrap is not None:
        require_replicates(args.bootstrap, settings, source)
    for notice in source.notices:
        say(args, notice)
    return source, settings


def _default_folder(data: str) -> RunFolder:
    """The first of runs/NAME, runs/NAME-2, ... that holds no results."""
    name = re.sub(r"[^\w-]+", "", PurePath(redact(data)).name.partition(".")[0]) or "fit"
    folders = (RunFolder(f"runs/{name}" + f"-{number}" * (number > 1)) for number in count(1))
    return next(folder for folder in folders if not folder.holds_results)


def _refuse_finished(folder: RunFolder, args: argparse.Namespace) -> None:
    folder.refuse_foreign_files()
    if folder.holds_results and not args.overwrite:
        raise InputError(f"{folder} holds a finished run. Pass --overwrite to replace it, or choose another folder.")


def _source(data: str, options: dict[str, Any], start: FittedModel | None) -> Source:
    """A starting model brings its columns and transforms, unless flags choose them."""
    if start is None:
        return open_data(data, **options)
    if options.keys() & {"columns", "exclude", "transform", "pca"}:
        return on_known_axes(open_data(data, **options), start.features)
    found = open_for_model(data, start.features, who="the starting model", **options)
    inputs, pca = start.features.inputs, start.features.pca
    transforms = {  # The fit takes the numbers of `standardize` from the start.
        column: "standardize" if transform.kind == "standardize" else transform
        for column, name in zip(found.columns, inputs.names, strict=True)
        if (transform := inputs.transforms.get(name))
    }
    source = open_data(found, columns=found.columns, transform=transforms, pca=pca.count if pca else None)
    return on_known_axes(source, start.features)


def _settings(args: argparse.Namespace, source: Source, start: FittedModel | None) -> Settings:
    counts = args.components
    if counts is None:
        counts = (start.mixture.n_components,) if start else (1,) if source.labelled else ()
    types = expanded((name for names in args.covariance or () for name in names.split(",")), len(source.features))
    if args.n_factors and types and "factor" not in types:
        raise InputError("--factors needs --covariance factor.")
    if not source.labelled and (args.unlabeled_weight or args.unlabeled is not None or args.shrinkage is not None):
        raise InputError("--unlabeled, --unlabeled-weight and --shrinkage need --labels.")
    options: dict[str, Any] = {name: getattr(args, name) for name in OPTIONS} | {"init": "auto" if start else args.init}
    options["prior"] = Prior() if args.prior else None
    options["variational"] = Bayesian() if args.variational else None
    options["noise"] = args.noise
    options["fixed"] = parse_fixed(args.fix)
    if not types and (start or args.n_factors):
        types = (start.mixture.family.name if start else "factor",)
    types = types or default_families(len(source.features), counts, args.prior or args.variational or source.has_errors)
    settings = Settings(counts, types, **options)
    return start_from_model(settings, start, source.features) if start else settings


def _fit(
    args: argparse.Namespace, source: Source, settings: Settings, folder: RunFolder
) -> tuple[Outcome, StandardErrors | None]:
    checkpoint = Checkpoint(folder / CHECKPOINT_NAME, source, settings)
    try:
        resume = checkpoint.load()
    except InputError:
        if not args.overwrite:
            raise
        resume = None
        Checkpoint.remove(folder / CHECKPOINT_NAME)
    if resume is not None:
        say(args, f"Resuming {folder} after pass {resume.passes}.")
    with open_client(args, Work(source, fit_footprint(source, settings))) as client, checkpoint:
        with watch(source, client, show=not args.quiet) as watchers:
            listeners: list[Listener] = [checkpoint, *watchers]
            outcome = fit(source, settings, client=client, listeners=listeners, resume=resume, assess=True)
        if args.bootstrap is None:
            return outcome, None
        with progress_bar("Bootstrap", args.bootstrap, not args.quiet, unit="replicates") as advance:
            return outcome, standard_errors(outcome, args.bootstrap, client, advance)
