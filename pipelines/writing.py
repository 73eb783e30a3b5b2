"""What `predict` and `sample` share: run the writer, show its progress and say what it wrote."""

import argparse
import json
import time
from contextlib import ExitStack

from daskgmm.engine.plan import decoded_bytes, plan_memory
from daskgmm.report.progress import progress_bar
from daskgmm.sources.source import Source
from daskgmm.storage.columns import Columns
from daskgmm.storage.destination import Destination
from daskgmm.storage.results import WORKING_BYTES, write_results
from daskgmm.text import listing, printable
from pipelines.common import open_client, say

SMALL_BYTES = 500_000_000  # Less than this is done before worker processes would have started.


def write(
    args: argparse.Namespace, source: Source, columns: Columns, tiled: bool, destination: Destination, task: str
) -> None:
    began = time.perf_counter()
    small = decoded_bytes(source) + source.n_rows * columns.row_bytes < SMALL_BYTES
    elsewhere, task_bytes = args.cluster_config or args.scheduler, 0
    if not elsewhere:
        limits = {"workers": args.workers, "memory_limit": args.memory_limit, "small": small}
        task_bytes = plan_memory(source, cache=False, **limits).task_bytes + WORKING_BYTES
    with ExitStack() as stack:
        client = None
        if elsewhere or args.workers or args.memory_limit or not small:
            client = stack.enter_context(open_client(args, small, task_bytes))
            say(args, f"Dashboard: {client.dashboard_link}")
        show = stack.enter_context(progress_bar(task, source.n_rows, show=not args.quiet))
        count = write_results(source, columns, destination, task, tiled=tiled, client=client, on_progress=show)
    seconds, names = round(time.perf_counter() - began, 2), columns.schema.names
    if args.json:
        print(json.dumps({"output": destination.name, "n_rows": count, "columns": names, "seconds": seconds}, indent=2))
    else:
        print(printable(f"Wrote {count:,} rows to {destination.name} in {seconds:.1f} s: {listing(names)}"))
