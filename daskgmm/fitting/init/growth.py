"""One start, taken through the search: grown from fewer components, or fresh from k-means."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from daskgmm.fitting import effort
from daskgmm.fitting.init.search import Found, Search
from daskgmm.fitting.init.starts import Starter
from daskgmm.fitting.problem import Problem
from daskgmm.model.covariances import SingularCovariance
from daskgmm.model.mixture import Mixture

_STAGE = 4  # Each stage has so many times the components of the last, so the earlier ones cost little.


def numbered_start(starter: Starter, problem: Problem, index: int) -> Mixture:
    rng = problem.rng(starter.shape.n_components, index)
    if problem.survey.classes:
        return starter.within_classes(index, rng)
    return starter.varied(index, rng) if problem.settings.init == "auto" else starter.named(problem.settings.init, rng)


def searched_start(search: Search, starter: Starter, index: int, near: Mixture | None) -> Found:
    """The first is resized from `near`, if there is a mixture of about its size, or else built."""
    problem = search.problem
    count = starter.shape.n_components
    if not problem.settings.searches or count == 1:
        return search.settle(numbered_start(starter, problem, index), effort.INNER_RUN)
    if index:
        found = search.settle(numbered_start(starter, problem, index), 0)
    elif near is not None:
        found = search.resize(search.settle(near, 0), np.array([count]))
    else:
        found = _built(search, starter)
    return search.rearrange(search.settle(found.mixture, effort.LONG_RUN, found.ranking), exploring=True)


def _built(search: Search, starter: Starter) -> Found:
    """From one component or, if there are to be many, from a quarter of them that were built on fewer rows."""
    quarter = starter.resized(starter.shape.n_components // _STAGE)
    if len(search.rows) > effort.SEARCH_ROWS and quarter.shape.n_components >= _STAGE and starter.block.labels is None:
        fewer = replace(search, rows=search.rows.head(effort.search_rows(quarter.shape, len(starter.low))))
        smaller = _built(fewer, quarter).mixture
    else:
        smaller = numbered_start(starter.resized(1), search.problem, 0)
    return grown_or_fresh(search, starter, search.settle(smaller, 0))


def grown_or_fresh(search: Search, starter: Starter, smaller: Found) -> Found:
    """The better of a k-means start, and a smaller mixture grown to its size.

    k-means spends its centres on outliers. Growth is slow to part dozens of clusters that one component covers.
    """
    found = []
    sizes = np.array([starter.shape.n_components])
    if search.problem.survey.classes or effort.affords_kmeans(starter.shape, len(starter.low), len(search.rows)):
        with suppress(SingularCovariance):
            found.append(search.settle(numbered_start(starter, search.problem, 0), effort.SHORT_RUN))
            sizes = np.bincount(found[0].mixture.classes)
    if len(sizes) == smaller.mixture.classes.max() + 1:  # A class with few rows has fewer components.
        with suppress(SingularCovariance):
            found.insert(0, search.resize(smaller, sizes))
    if not found:
        raise SingularCovariance
    return max(found, key=lambda each: each.merit)
