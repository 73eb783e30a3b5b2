"""Passes over a source on this process's threads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

from dask import threaded

from daskgmm.engine import tasks
from daskgmm.engine.footprint import Footprint
from daskgmm.engine.graphs import Graph, collection_graph
from daskgmm.engine.plan import plan_memory
from daskgmm.engine.threads import serial_blas, thread_limit, thread_stream
from daskgmm.engine.tree import tree_sum
from daskgmm.model.block import Block
from daskgmm.sources.source import Partition, Source

OnProgress = Callable[[int], None] | None


class ThreadPasses:
    """For partitions that read themselves. One thread takes one partition at a time."""

    def __init__(self, source: Source, prepare: tasks.Prepare, footprint: Footprint, cache: bool) -> None:
        self.source = source
        self.prepare = prepare
        self.plan = plan_memory(source, footprint, cache=cache, small=True)
        self.cached: dict[int, Partition] = {}

    def reduce(self, function: Callable[[Block], Any], name: str, on_progress: OnProgress) -> Any:
        return self._run(lambda index: tasks.sum_partition(function, self._partition(index)), tree_sum, on_progress)

    def map(self, function: Callable[[int, Partition], Any], name: str, on_progress: OnProgress) -> list[Any]:
        return self._run(lambda index: function(index, self._partition(index)), list, on_progress)

    def replan(self, footprint: Footprint) -> None:
        self.plan = plan_memory(self.source, footprint, cache=self.plan.cached, small=True)
        if not self.plan.cached:
            self.close()

    def close(self) -> None:
        self.cached.clear()

    def _partition(self, index: int) -> Partition:
        if not self.plan.cached:
            return tasks.Streamed(self.source.partitions[index], self.prepare)
        if index not in self.cached:
            self.cached[index] = tasks.as_cached(self.source.partitions[index], self.prepare)
        return self.cached[index]

    def _run(self, step: Callable[[int], Any], collect: Callable[[Iterable[Any]], Any], on_progress: OnProgress) -> Any:
        ahead = 2 * self.plan.threads  # It keeps threads from waiting on the slowest.
        stream = thread_stream(step, range(self.plan.units), ahead)
        with serial_blas(), thread_limit(self.plan.threads), closing(stream) as results:
            return collect(reporting(results, self.source.partition_rows, on_progress))


class CollectionPasses(ThreadPasses):
    """For a Dask collection, whose partitions may share work that only Dask's own scheduler does once."""

    def reduce(self, function: Callable[[Block], Any], name: str, on_progress: OnProgress) -> Any:
        if len(self.cached) == self.plan.units:
            return super().reduce(function, name, on_progress)
        graph = self._graph(name, lambda _, partition: tasks.Sized(tasks.sum_partition(function, partition)))
        graph.add_tree(fan_in=2)
        return self._compute(graph, on_progress)[0].value

    def map(self, function: Callable[[int, Partition], Any], name: str, on_progress: OnProgress) -> list[Any]:
        if len(self.cached) == self.plan.units:
            return super().map(function, name, on_progress)
        return self._compute(self._graph(name, function), on_progress)

    def _graph(self, name: str, function: Callable[[int, Partition], Any]) -> Graph:
        def step(index: int, bundle: tasks.Bundle) -> Any:
            if self.plan.cached:
                self.cached[index] = tasks.as_cached(bundle.value[0], self.prepare)
            return function(index, tasks.as_streamed(self.cached.get(index, bundle.value[0]), self.prepare))

        graph = collection_graph(self.source.partitions)
        graph.add_leaves(name, step, list(enumerate(graph.references())), self.source.partition_rows)
        return graph

    def _compute(self, graph: Graph, on_progress: OnProgress) -> list[Any]:
        done = 0

        def after_task(key: Any, *_: Any) -> None:
            nonlocal done
            if on_progress and key in graph.work:
                done += graph.work[key]
                on_progress(done)

        with serial_blas():
            callbacks = [(None, None, None, after_task, None)]
            return list(threaded.get(graph.tasks, graph.outputs, num_workers=self.plan.threads, callbacks=callbacks))


def reporting(results: Iterable[Any], work: Sequence[int], on_progress: OnProgress) -> Iterator[Any]:
    """The results, telling `on_progress` the work done so far as each arrives."""
    done = 0
    for result, amount in zip(results, work, strict=True):
        done += int(amount)
        if on_progress:
            on_progress(done)
        yield result
