"""What a job holds in memory besides the blocks that it reads."""

from dataclasses import dataclass
from typing import NamedTuple

MB = 10**6
LIBRARY_BYTES = 350 * MB  # In the client: the libraries, the compiler and the scheduler.
CLIENT_BYTES = 550 * MB  # The least that the client is given, which leaves room for the report.
WORKER_BYTES = 300 * MB  # In a worker process: the libraries.
_LARGE_MODEL_BYTES = 40 * MB  # With its factors. From here on its copies outweigh the rows at hand.


class Stage(NamedTuple):
    """Some of the client's own work, between passes.

    Attributes
    ----------
    held_bytes : for as long as it lasts.
    job_bytes : of each job that may run beside the others, on a thread of its own.
    thread_bytes : on every thread.
    """

    held_bytes: int = 0
    job_bytes: tuple[int, ...] = ()
    thread_bytes: int = 0

    def on(self, threads: int) -> int:
        return self.held_bytes + sum(sorted(self.job_bytes)[-threads:]) + threads * self.thread_bytes


@dataclass(frozen=True)
class Footprint:
    """
    Attributes
    ----------
    shared_bytes : in each process that runs tasks, such as the parameters and their factors.
    task_bytes : in each running task, such as its result.
    resident_bytes : in the client from start to end.
    stages : in the client, one at a time.
    subject, remedy : for a refusal, what is large and how to make it smaller.
    """

    shared_bytes: int = 0
    task_bytes: int = 0
    resident_bytes: int = 0
    stages: tuple[Stage, ...] = ()
    subject: str = "This job"
    remedy: str = "use a smaller model"

    @property
    def large_model(self) -> bool:
        return self.shared_bytes > _LARGE_MODEL_BYTES

    @property
    def waiting_bytes(self) -> int:
        """The client's, during a pass."""
        return max(CLIENT_BYTES, LIBRARY_BYTES + self.resident_bytes)

    def client_bytes(self, threads: int) -> int:
        """The client's, at the peak of its own work."""
        return max(CLIENT_BYTES, LIBRARY_BYTES + self.working_bytes(threads))

    def working_bytes(self, threads: int) -> int:
        """What that work takes, wherever it runs."""
        return self.resident_bytes + max((stage.on(threads) for stage in self.stages), default=0)


ROWS_ONLY = Footprint()
