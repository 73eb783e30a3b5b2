"""--dry-run: what a fit would take, from the data's metadata and one timed block."""

import argparse
import json
import time
from typing import Any

import numpy as np

from daskgmm.commands.cluster import Work
from daskgmm.engine.plan import format_size
from daskgmm.fitting import effort
from daskgmm.fitting.fit import fits_in_sample
from daskgmm.fitting.init.starts import covariance_from_variances
from daskgmm.fitting.memory import fit_footprint
from daskgmm.fitting.settings import Settings
from daskgmm.kernels.estep import expect
from daskgmm.kernels.result import Wanted
from daskgmm.model.block import Block
from daskgmm.model.mixture import Mixture
from daskgmm.sources.source import Source
from daskgmm.text import listing, printable


def print_dry_run(args: argparse.Namespace, source: Source, settings: Settings) -> None:
    if args.cluster_config is not None:
        from daskgmm.engine.cluster_config import load_config

        load_config(args.cluster_config)  # A mistake in it is better found now than in a batch
    small = fits_in_sample(source, settings)
    plan = Work(source, fit_footprint(source, settings)).local_plan(args, cache=not small)
    read, compute = _seconds_a_row(source, settings)
    facts: dict[str, Any] = {
        "n_rows": source.n_rows,
        "n_features": len(source.features),
        "features": list(source.features.names),
        "dtype": source.dtype.name,
        "work_units": plan.units,
        "tasks": plan.tasks,
        "threads": plan.threads,
        "cached": plan.cached,
        "data_bytes": plan.data_bytes,
        "projected_peak_bytes": plan.peak_bytes,
        "read_core_seconds": read * source.n_rows,
        "compute_core_seconds": compute * source.n_rows,
    }
    if args.json:
        return print(json.dumps(facts, indent=2))
    names = listing(source.features.names)
    keeping = "read once and fitted in memory" if small else "kept in memory" if plan.cached else "streamed each pass"
    seconds = (read + compute) * source.n_rows / min(plan.threads, plan.units)
    lines = {
        "Rows": f"{source.n_rows:,}" + " before --where" * source.filtered,
        "Features": f"{len(source.features):,} ({source.dtype}): {names}",
        "Work units": f"{plan.units:,}, in {plan.tasks:,} tasks on {plan.threads} threads here",
        "Memory": f"about {format_size(plan.peak_bytes)} at most; {format_size(plan.data_bytes)} of rows, {keeping}",
        "One pass": f"about {seconds:,.2f} s here: {facts['read_core_seconds']:,.2f} core-seconds to read "
        f"and {facts['compute_core_seconds']:,.2f} to compute",
    }
    for label, text in lines.items():
        print(f"{label:<11} {printable(text)}")


def _seconds_a_row(source: Source, settings: Settings) -> tuple[float, float]:
    """To read the first partition's first rows, and for the E-step of every candidate when nothing can be skipped."""
    next(source.partitions[0].read())  # The first block also pays for imports and opening the file.
    began, share = time.perf_counter(), min(1.0, 2**23 / (source.partition_rows[0] * len(source.features) + 1))
    rows = 0
    for block in source.partitions[0].read():
        if (rows := rows + len(block)) >= share * source.partition_rows[0]:
            break
    else:
        rows = source.partition_rows[0]
    read, compute, rng = (time.perf_counter() - began) / max(rows, 1), 0.0, np.random.default_rng(0)
    n_features = len(source.features)
    for shape in settings.shapes(n_features):
        count, size = shape.n_components, int(np.clip(0.02 / effort.row_seconds(shape, n_features), 1024, 200_000))
        covariance = covariance_from_variances(shape, np.ones(n_features), rng)
        mixture = Mixture(shape.family, np.full(count, 1 / count), np.zeros((count, n_features)), covariance)
        errors = np.ones((size, n_features)) if source.has_errors else None
        block = Block(rng.standard_normal((size, n_features), source.dtype), range(size), errors=errors)
        expect(block.take(slice(1)), mixture, Wanted(statistics=True), settings.device)
        began = time.perf_counter()
        expect(block, mixture, Wanted(statistics=True), settings.device)
        compute += (time.perf_counter() - began) / size
    return read, compute
