"""What `predict` and `sample` share: run the writer, show its progress and say what it wrote."""

import argparse
import json
import time
from contextlib import ExitStack
from functools import partial

import dask

from daskgmm.commands.cluster import Work, open_client, runs_elsewhere
from daskgmm.commands.common import say
from daskgmm.engine.allocator import unmap_large_arrays
from daskgmm.engine.footprint import CLIENT_BYTES, Footprint
from daskgmm.engine.plan import LIMIT_SETTING, format_size, limit_in_bytes, require_room
from daskgmm.engine.threads import serial_blas
from daskgmm.fitting.settings import Shape
from daskgmm.kernels.scratch import FACTORISED_COPIES, parameter_bytes, scratch_bytes
from daskgmm.model.fitted import FittedModel
from daskgmm.model.mixture import Mixture
from daskgmm.report.progress import progress_bar
from daskgmm.sources.source import Source
from daskgmm.storage.columns import Columns
from daskgmm.storage.destination import Destination
from daskgmm.storage.model_file import load_model, stored_bytes
from daskgmm.storage.results import WORKING_BYTES, write_results
from daskgmm.text import counted, listing, printable

# Beyond the model's own factors, a cluster's worker has the bytes that it was sent, and the scheduler has them too.
_SENT_COPIES = 2


def load_within_limit(args: argparse.Namespace) -> FittedModel:
    """The model, unless its file alone shows that it cannot fit: loading it would already pass the limit."""
    footprint = _footprint(stored_bytes(args.model))
    if footprint.waiting_bytes > CLIENT_BYTES:
        working = 0 if runs_elsewhere(args) else footprint.task_bytes
        require_room(footprint, footprint.waiting_bytes + working, limit_in_bytes(args.memory_limit))
        unmap_large_arrays()
    with serial_blas():  # As a worker would factorise it. On a busy machine BLAS's threads also wait on each other.
        return load_model(args.model)


def _footprint(model_bytes: int, scratch: int = 0, sent: bool = False) -> Footprint:
    factorised = FACTORISED_COPIES * model_bytes
    return Footprint(
        shared_bytes=factorised if sent else 0,
        task_bytes=WORKING_BYTES + scratch,
        resident_bytes=factorised + sent * _SENT_COPIES * model_bytes,
        subject=f"Using a model of {format_size(model_bytes)}",
        remedy="fit a smaller model, such as one with --covariance diag or factor",
    )


def write(
    args: argparse.Namespace,
    mixture: Mixture,
    source: Source,
    columns: Columns,
    tiled: bool,
    destination: Destination,
    task: str,
) -> None:
    began = time.perf_counter()
    model_bytes = parameter_bytes(*Shape.of(mixture), mixture.n_features)
    scratch = scratch_bytes(mixture.n_components, mixture.n_features)
    work = Work(source, _footprint(model_bytes, scratch, sent=True), source.n_rows * columns.row_bytes)
    with ExitStack() as stack:
        client = None
        if work.brief and args.workers is None and not runs_elsewhere(args):
            footprint = _footprint(model_bytes, scratch)
            stack.enter_context(dask.config.set({LIMIT_SETTING: args.memory_limit}))
        else:
            footprint = work.footprint
            client = stack.enter_context(open_client(args, work))
            say(args, f"Dashboard: {client.dashboard_link}")
        show = stack.enter_context(progress_bar(task, source.n_rows, show=not args.quiet))
        count = write_results(
            source,
            columns,
            destination,
            task,
            tiled=tiled,
            client=client,
            footprint=footprint,
            on_progress=show,
            notify=partial(say, args),
        )
    seconds, names = round(time.perf_counter() - began, 2), columns.schema.names
    if args.json:
        print(json.dumps({"output": destination.name, "n_rows": count, "columns": names, "seconds": seconds}, indent=2))
    else:
        print(printable(f"Wrote {counted(count, 'row')} to {destination.name} in {seconds:.1f} s: {listing(names)}"))
