"""Candidate lists: rows with the same likeliest components form groups, and a group evaluates only its rows' own."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy import ndarray

from daskgmm.kernels.arguments import Candidates
from daskgmm.kernels.jit import kernel
from daskgmm.kernels.result import Expectation, Ranking
from daskgmm.model.statistics import Statistics

_UNION_ROWS = 2048  # They repay the calls around the kernels for gaps.


def sort_by(*keys: ndarray) -> ndarray:
    """A stable order, by the first key and then the others. Components fit 16 bits, which NumPy sorts by radix."""
    return np.lexsort([key.astype(np.uint16) for key in reversed(keys)])


def candidates_from(ranking: Ranking, seconds: ndarray, n_components: int, least: float, size: int) -> Candidates:
    """Each group's list is the union of its rows' ranked components.

    Parameters
    ----------
    ranking : of rows that are sorted by their likeliest component, and then by `seconds`, (n,).
    least : components with no higher odds are left out.
    size : a group that is not alike in `seconds` is cut after this many rows.
    """
    row_bounds, list_bounds = np.zeros((2, len(seconds) // size + n_components + 2), np.intp)
    listed = np.empty(ranking.components.size, np.intp)
    threshold = np.log(least) if least else -np.inf
    count = _list(*ranking, seconds, threshold, size, np.full(n_components, -1), row_bounds, list_bounds, listed)
    return Candidates(row_bounds[: count + 1], list_bounds[: count + 1], listed[: list_bounds[count]].copy(), least)


@kernel
def _list(
    components: ndarray,
    log_odds: ndarray,
    seconds: ndarray,
    threshold: float,
    size: int,
    last_group: ndarray,
    row_bounds: ndarray,
    list_bounds: ndarray,
    listed: ndarray,
) -> int:
    group = first = count = 0
    for row in range(len(components)):
        if components[row, 0] != components[first, 0] or (seconds[row] != seconds[first] and (row - first) % size == 0):
            group += 1
            row_bounds[group] = first = row
            list_bounds[group] = count
        for place in range(components.shape[1]):
            k = components[row, place]
            if last_group[k] != group and (place == 0 or log_odds[row, place] > threshold):
                last_group[k] = group
                listed[count] = k
                count += 1
    row_bounds[group + 1] = len(components)
    list_bounds[group + 1] = count
    return group + 1


@lru_cache(16)  # Tiny calls would notice making it.
def all_components(n_rows: int, n_components: int) -> Candidates:
    return Candidates(np.array([0, n_rows]), np.array([0, n_components]), np.arange(n_components))


def own_lists(row_bounds: ndarray, each: int) -> Candidates:
    """Group g evaluates the g-th `each` components alone."""
    return Candidates(row_bounds, each * np.arange(len(row_bounds)), np.arange(each * (len(row_bounds) - 1)))


def mean_length(candidates: Candidates) -> float:
    """The densities that a row takes."""
    return float(np.diff(candidates.row_bounds) @ np.diff(candidates.list_bounds) / candidates.row_bounds[-1])


def between(candidates: Candidates, start: int, stop: int) -> Candidates:
    """Those of the rows from `start` to `stop`."""
    bounds = candidates.row_bounds
    groups = slice(np.searchsorted(bounds, start, "right") - 1, np.searchsorted(bounds, stop) + 1)
    row_bounds = np.clip(bounds[groups], start, stop) - start
    return candidates._replace(row_bounds=row_bounds, list_bounds=candidates.list_bounds[groups])


def unions(candidates: Candidates, rows: ndarray) -> Iterator[tuple[ndarray, ndarray]]:
    """Stretches of these ascending `rows`, each with all the components that are listed for its stretch of groups."""
    for start in range(0, len(rows), _UNION_ROWS):
        stretch = rows[start : start + _UNION_ROWS]
        first, *_, last = between(candidates, stretch[0], stretch[-1] + 1).list_bounds
        yield stretch, np.unique(candidates.components[first:last])


def renumber(part: Expectation, components: ndarray, whole: Statistics | None) -> None:
    """Make the E-step of some `components` one of the whole mixture. Its statistics are moved into `whole`."""
    if part.components is not None:
        part.components = np.where(part.components < 0, part.components, components[part.components])
    if part.ranking is not None:
        part.ranking = part.ranking._replace(components=components[part.ranking.components])
    if part.statistics is not None and whole is not None:
        own = part.statistics.about(whole.anchor[components])
        whole.mass[components] += own.mass
        whole.noise += own.noise
        whole.first[components] += own.first
        whole.second[components if len(whole.second) == len(whole.mass) else slice(None)] += own.second
        if whole.latent is not None:
            whole.latent[components] += own.latent
        part.statistics = None
