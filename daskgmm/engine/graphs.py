"""Passes over a source as Dask task graphs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import dask
from dask.task_spec import DataNode, Task, TaskRef

from daskgmm.engine import tasks
from daskgmm.engine.tasks import Parcel

INLINE_BYTES = 32_000  # A smaller parcel costs less inside each task than as a task of its own.


@dataclass
class Graph:
    """Tasks, the keys whose results are wanted, and the work that each leaf stands for."""

    tasks: dict[Any, Any] = field(default_factory=dict)
    outputs: list[Any] = field(default_factory=list)
    work: dict[Any, int] = field(default_factory=dict)
    # Dask answers a key that it has seen with the old result, so no two graphs share one.
    token: str = field(default_factory=lambda: uuid4().hex)

    def add(self, name: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        key = (f"{name}-{self.token}", len(self.tasks))
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def share(self, value: Any) -> Parcel | TaskRef:
        """An argument for many tasks. A large one reaches each worker once."""
        parcel = Parcel(value)
        if len(parcel.payload) <= INLINE_BYTES:
            return parcel
        key = (f"parameters-{self.token}", len(self.tasks))
        self.tasks[key] = DataNode(key, parcel)
        return TaskRef(key)

    def references(self) -> list[TaskRef]:
        return [TaskRef(key) for key in self.outputs]

    def add_leaves(self, name: str, function: Callable[..., Any], calls: Sequence[tuple], work: Sequence[int]) -> None:
        self.outputs = [self.add(name, function, *arguments).key for arguments in calls]
        self.work = dict(zip(self.outputs, map(int, work), strict=True))

    def add_tree(self, fan_in: int) -> None:
        """Replace the outputs by their sum. With a fan-in of 2**j every task is a subtree of `tree_sum`."""
        while len(self.outputs) > 1:
            groups = [self.outputs[start : start + fan_in] for start in range(0, len(self.outputs), fan_in)]
            self.outputs = [
                self.add("reduce", tasks.add_sums, *map(TaskRef, group)).key if len(group) > 1 else group[0]
                for group in groups
            ]


def is_collection(partitions: Sequence[Any]) -> bool:
    return dask.is_dask_collection(partitions[0])


def collection_graph(partitions: Sequence[Any]) -> Graph:
    """The tasks behind a Dask collection's Delayed partitions, with a bundle for each as output."""
    whole = dask.delayed(list(partitions))
    graph = Graph({key: task for key, task in whole.__dask_graph__().items() if key != whole.key})
    graph.outputs = [graph.add("bundle", tasks.bundle_of, TaskRef(each.key)).key for each in partitions]
    return graph
