"""How many processes, threads and tasks a job gets, and whether its blocks stay in memory."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import psutil
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from daskgmm.engine.tree import aligned_runs
from daskgmm.errors import InputError
from daskgmm.sources.source import Source

MB = 10**6
CLIENT_BYTES = 550 * MB  # The libraries, the scheduler and the sample.
WORKER_BYTES = 300 * MB  # The libraries.
PROCESS_ROOM = 300 * MB  # Another process is only worth starting when it has this much to work in.
RESULTS_HELD = 4  # A task's result exists several times over while partial sums are added.
CLIENT_COPIES = 16  # The client works on several candidates, and keeps their last steps.
CACHE_SHARE = 0.6  # Of the spare memory; the rest absorbs blocks that are spread unevenly or on the move.
TASK_BYTES = 64 * MB
TASKS_A_THREAD = (16, 64)  # Enough to keep threads evenly busy; few enough that the scheduler does not see the chunks.
MOST_TASKS = 4096


@dataclass(frozen=True)
class Worker:
    """One process, which may be the client's own, with its threads and its memory limit."""

    threads: int
    memory: int
    in_client: bool = False

    @property
    def overhead(self) -> int:
        return CLIENT_BYTES if self.in_client else WORKER_BYTES

    def spare(self, task_bytes: int) -> int:
        return self.memory - self.overhead - self.threads * task_bytes


@dataclass(frozen=True)
class Plan:
    """The shape of one pass.

    Attributes
    ----------
    units : the source's partitions, which are the leaves of the reduction.
    bundles : the partitions of each task.
    threads : of all the processes together.
    task_bytes : the most that one running task holds.
    peak_bytes : projected, for the client and the workers together.
    """

    units: int
    bundles: list[range]
    processes: int
    threads: int
    cached: bool
    data_bytes: int
    task_bytes: int
    peak_bytes: int

    @property
    def tasks(self) -> int:
        return len(self.bundles)


def plan_memory(
    source: Source,
    *,
    workers: int | None = None,
    memory_limit: int | str | None = None,
    extra_bytes: int = 0,
    cache: bool = True,
    small: bool = False,
) -> Plan:
    """The plan for this machine, as `open_cluster` would share it out.

    `extra_bytes` is the size of one task's parameters and result.
    """
    layout = local_workers(workers, memory_limit, small, bytes_a_task(source, extra_bytes))
    return plan_on(layout, source, extra_bytes, cache)


def plan_on(workers: Sequence[Worker], source: Source, extra_bytes: int, cache: bool) -> Plan:
    """The plan for these workers. Refuses work that one of them could not hold."""
    task_bytes, data_bytes, units = bytes_a_task(source, extra_bytes), decoded_bytes(source), len(source.partitions)
    for worker in workers:
        if replace(worker, threads=min(worker.threads, units)).spare(task_bytes) < 0:
            raise InputError(_too_large(worker, source, extra_bytes))
    threads = sum(worker.threads for worker in workers)
    # Blocks spread by thread, so the worker with the least memory for each of its threads fills first.
    room = CACHE_SHARE * threads * min(worker.spare(task_bytes) / worker.threads for worker in workers)
    candidates = max(CLIENT_COPIES * extra_bytes - 100 * MB, 0)  # CLIENT_BYTES allows for small ones.
    room -= candidates
    largest = data_bytes * max(source.partition_rows) / max(sum(source.partition_rows), 1)
    cached = cache and data_bytes <= room and largest <= room / len(workers)
    libraries = CLIENT_BYTES + WORKER_BYTES * sum(not worker.in_client for worker in workers)
    peak = libraries + candidates + min(threads, units) * task_bytes + (data_bytes if cached else 0)
    bundles = aligned_runs(units, task_count(data_bytes, threads))
    return Plan(units, bundles, len(workers), threads, cached, data_bytes, task_bytes, peak)


def local_workers(count: int | None, memory_limit: int | str | None, small: bool, task_bytes: int = 0) -> list[Worker]:
    """Share this machine's cores, and a limit that also covers the client, among workers."""
    limit = machine_memory() if memory_limit is None else parse_size(memory_limit)
    room = limit - CLIENT_BYTES
    if count is not None:
        return _single_threaded(count, limit)
    if room <= 0:
        raise InputError(
            f"A memory limit of {format_size(limit)} is under the {format_size(CLIENT_BYTES)} that daskgmm itself "
            "needs. Raise --memory-limit to 1GB or more."
        )
    processes = 0 if small else min(CPU_COUNT, room // (WORKER_BYTES + max(PROCESS_ROOM, task_bytes)))
    if processes == 0:
        return [Worker(_threads_within(room, task_bytes, CPU_COUNT), limit, in_client=True)]
    memory = room // processes
    return [Worker(_threads_within(memory - WORKER_BYTES, task_bytes, -(-CPU_COUNT // processes)), memory)] * processes


def bytes_a_task(source: Source, extra_bytes: int) -> int:
    return source.read_bytes + RESULTS_HELD * extra_bytes


def decoded_bytes(source: Source) -> int:
    """The size of all blocks together, were no row left out."""
    row = len(source.features) * source.dtype.itemsize
    row += 8 * (source.weighting is not None) + 4 * source.labelled + 8 * (source.filtered or source.grid is not None)
    return source.n_rows * row


@cache
def machine_memory() -> int:
    """Most of the memory of this machine, container or batch job; the rest is left to other programs."""
    total = psutil.virtual_memory().total
    for limit_file in _cgroup_limit_files():
        with suppress(OSError, ValueError):
            total = min(total, int(limit_file.read_text()))
    return int(0.8 * total)


def _cgroup_limit_files() -> Iterator[Path]:
    """Of this process's control groups and all those above them, in both versions of the interface."""
    memberships = Path("/proc/self/cgroup")
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controller, group = line.split(":", 2)
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
            for folder in (Path(group), *Path(group).parents):
                yield Path(f"/sys/fs/cgroup/{controller}/{folder}/{name}")


def parse_size(size: int | str) -> int:
    try:
        return parse_bytes(size)
    except (ValueError, OverflowError):
        raise InputError(f"The memory limit {size!r} is not a size. Write it like 2GB or 1500MB.") from None


def format_size(size: float) -> str:
    """In the decimal units that limits are typed in."""
    return f"{size / (1000 * MB):,.1f} GB" if size >= 1000 * MB else f"{size / MB:.3g} MB"


def _single_threaded(count: int, limit: int) -> list[Worker]:
    if count < 1:
        raise InputError(f"--workers must be at least 1, not {count}.")
    needed = CLIENT_BYTES + count * (WORKER_BYTES + PROCESS_ROOM // 3)
    if limit < needed:
        raise InputError(
            f"{count} worker processes and the client need {format_size(needed)}, and the memory limit is "
            f"{format_size(limit)}. Lower --workers or raise --memory-limit."
        )
    return [Worker(1, (limit - CLIENT_BYTES) // count)] * count


def _threads_within(room: int, task_bytes: int, most: int) -> int:
    return max(1, min(most, room // max(task_bytes, 1)))


def task_count(data_bytes: int, threads: int) -> int:
    fewest, most = (threads * count for count in TASKS_A_THREAD)
    return min(max(data_bytes // TASK_BYTES, fewest), most, max(MOST_TASKS, 2 * threads))


def _too_large(worker: Worker, source: Source, extra_bytes: int) -> str:
    model_bytes = RESULTS_HELD * extra_bytes
    if model_bytes > source.read_bytes:
        cause, remedy = "The model's statistics take", "use fewer components, or --covariance diag or factor"
    else:
        cause, remedy = f"Reading one piece of {source.name} takes", "store the data in smaller chunks"
    room = max(worker.memory - worker.overhead, 0) / worker.threads
    return (
        f"{cause} {format_size(source.read_bytes + model_bytes)} a thread, and the memory limit leaves "
        f"{format_size(room)}. Raise --memory-limit or the workers' memory, use fewer workers, or {remedy}."
    )
