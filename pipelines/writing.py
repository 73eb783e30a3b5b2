"""What `predict` and `sample` share: run the writer, show its progress and say what it wrote."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from daskgmm.engine.plan import decoded_bytes, plan_memory
from daskgmm.sources.dataset import listing
from daskgmm.sources.source import Source
from daskgmm.storage.columns import Columns
from daskgmm.storage.destination import Destination
from daskgmm.storage.results import WORKING_BYTES, write_results
from pipelines.common import open_client, printable, say

SMALL_BYTES = 500_000_000  # Less than this is done before worker processes would have started.
LINE_SECONDS = 10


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
        show = None if args.quiet else stack.enter_context(_progress(task, source.n_rows))
        count = write_results(source, columns, destination, task, tiled=tiled, client=client, on_progress=show)
    seconds, names = round(time.perf_counter() - began, 2), columns.schema.names
    if args.json:
        print(json.dumps({"output": destination.name, "n_rows": count, "columns": names, "seconds": seconds}, indent=2))
    else:
        print(printable(f"Wrote {count:,} rows to {destination.name} in {seconds:.1f} s: {listing(names)}"))


@contextmanager
def _progress(task: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, and now and then a plain line in a log."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as progress:
            bar = progress.add_task(f"{task} {total:,} rows", total=total)
            yield lambda done: progress.update(bar, completed=done)
        return
    began = shown = time.perf_counter()

    def line(done: int) -> None:
        nonlocal shown
        if done and (now := time.perf_counter()) - shown > LINE_SECONDS:
            shown, rate = now, done / (now - began)
            left = (total - done) / rate
            print(f"{task}: {done / total:.0%}, {rate:,.0f} rows a second, {left:,.0f} s left", file=sys.stderr)

    print(f"{task}: {total:,} rows", file=sys.stderr)
    yield line
