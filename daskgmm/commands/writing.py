"""What `predict` and `sample` share: run the writer, show its progress and say what it wrote."""

import argparse
import json
import time
from contextlib import ExitStack
from functools import partial

from daskgmm.commands.cluster import Work, open_client, runs_elsewhere
from daskgmm.commands.common import say
from daskgmm.report.progress import progress_bar
from daskgmm.sources.source import Source
from daskgmm.storage.columns import Columns
from daskgmm.storage.destination import Destination
from daskgmm.storage.results import WORKING_BYTES, write_results
from daskgmm.text import counted, listing, printable


def write(
    args: argparse.Namespace, source: Source, columns: Columns, tiled: bool, destination: Destination, task: str
) -> None:
    began = time.perf_counter()
    work = Work(source, written_bytes=source.n_rows * columns.row_bytes)
    with ExitStack() as stack:
        client = None
        if runs_elsewhere(args) or args.workers is not None or args.memory_limit is not None or not work.small:
            client = stack.enter_context(open_client(args, work, WORKING_BYTES))
            say(args, f"Dashboard: {client.dashboard_link}")
        show = stack.enter_context(progress_bar(task, source.n_rows, show=not args.quiet))
        count = write_results(
            source, columns, destination, task, tiled=tiled, client=client, on_progress=show, notify=partial(say, args)
        )
    seconds, names = round(time.perf_counter() - began, 2), columns.schema.names
    if args.json:
        print(json.dumps({"output": destination.name, "n_rows": count, "columns": names, "seconds": seconds}, indent=2))
    else:
        print(printable(f"Wrote {counted(count, 'row')} to {destination.name} in {seconds:.1f} s: {listing(names)}"))
