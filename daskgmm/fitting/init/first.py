"""Where each candidate's run of EM begins."""

from collections.abc import Iterator
from contextlib import closing, suppress
from copy import copy
from dataclasses import replace
from itertools import pairwise

import numpy as np
from dask.system import CPU_COUNT

from daskgmm.engine.threads import thread_stream
from daskgmm.errors import InputError
from daskgmm.fitting import effort
from daskgmm.fitting.init.growth import numbered_start, searched_start
from daskgmm.fitting.init.search import Found, Search, improved, resolution
from daskgmm.fitting.init.starts import Starter
from daskgmm.fitting.problem import Problem
from daskgmm.fitting.rows import Rows
from daskgmm.fitting.settings import Shape
from daskgmm.fitting.state import Agreement, Track
from daskgmm.inference.membership import agreement_on_clusters
from daskgmm.model.covariances import SingularCovariance
from daskgmm.model.mixture import Mixture

# Starts within this log-likelihood per row and feature are rivals, and should cluster this share of rows alike.
_RIVALS, _SAME_CLUSTERS = 0.005, 0.9


def first_tracks(
    shape: Shape, problem: Problem, n_candidates: int, near: Mixture | None = None
) -> tuple[list[Track], list[str]]:
    """A track for each start that the user asked for, or else one for the best; and any warnings.

    A start depends only on the seed and its number, so more of them never end lower.
    """
    settings, survey = problem.settings, problem.survey
    rows = _search_rows(shape, problem)
    starter = problem.starter(survey.class_rows or rows.block, shape, problem.objective)
    if settings.start is not None or settings.init == "linspace":
        return _from_fixed_start(starter, problem)
    if settings.algorithm == "em":
        starts = [numbered_start(starter, problem, index) for index in range(settings.n_init or 1)]
        return [Track((start.factorised(),)) for start in starts], []

    count = settings.n_init or effort.affordable_starts(shape, len(survey.low), len(rows), survey.n_rows, n_candidates)
    finalists: list[Found] = []
    agreement = None

    def attempt(index: int) -> Found | None:
        with suppress(SingularCovariance):
            found = searched_start(
                Search(rows, problem, problem.rng(shape.n_components, index, 2)), starter, index, near
            )
            return found._replace(mixture=copy(found.mixture))  # Without its cached factors.
        return None

    at_once = min(effort.useful_threads(shape, len(survey.low), len(rows)), CPU_COUNT)
    with closing(thread_stream(attempt, range(count if shape.n_components > 1 else 1), at_once)) as attempts:
        for tried, found in enumerate(attempts, start=1):
            if found is None:
                continue
            finalists.append(found)
            merits = np.array([found.merit for found in finalists])
            agreeing = int((merits >= merits.max() - _indistinguishable(found.mixture, rows, problem)).sum())
            agreement = Agreement(tried, len(merits), agreeing, float(np.ptp(merits)))
            if agreeing >= effort.AGREEING_STARTS and not settings.n_init:
                break
    if not finalists:
        raise SingularCovariance
    agreement = agreement if shape.n_components > 1 else None
    groups = [[found] for found in finalists] if settings.n_init else [finalists]
    tracks = [Track((_on_whole_sample(group, rows, problem),), agreement=agreement) for group in groups]
    return tracks, list(_regrouping(finalists, rows))


def _indistinguishable(mixture: Mixture, rows: Rows, problem: Problem) -> float:
    """A difference in merit that other rows of the same data could as well reverse, if there are any."""
    sampled = len(rows) < problem.survey.n_rows
    return max(resolution(mixture, rows), sampled * np.sqrt(mixture.n_parameters / 2) / rows.effective_rows)


def _search_rows(shape: Shape, problem: Problem) -> Rows:
    """A head of the sample, with a few rows of every class."""
    survey = problem.survey
    whole = shape._replace(n_components=shape.n_components * max(len(survey.classes), 1))
    rows = problem.training.head(effort.search_rows(whole, len(survey.features)))
    if survey.class_rows is None or len(rows) == survey.n_rows:
        return rows
    return rows.with_exact(survey.class_rows, problem.training_weight)


def collapse_error() -> InputError:
    return InputError(
        "A covariance is singular: a component collapsed onto too few distinct rows, or a column is constant or "
        "depends on others. Leave reg_covar at auto, raise it, or use fewer components."
    )


def _regrouping(finalists: list[Found], rows: Rows) -> Iterator[str]:
    """A warning if the best start and the worst of nearly equal merit find different clusters."""
    best, *others = sorted(finalists, key=_merit, reverse=True)
    rivals = [found for found in others if best.merit - found.merit < _RIVALS * best.mixture.n_features]
    if rivals and best.mixture.owners is None:
        share = agreement_on_clusters(best.mixture, rivals[-1].mixture, rows.block)
        if share < _SAME_CLUSTERS:
            yield (
                f"Two starts of nearly equal likelihood put {1 - share:.0%} of the rows in different clusters. "
                "--repeats, or stability(), shows which clusters are dependable."
            )


def _on_whole_sample(finalists: list[Found], searched: Rows, problem: Problem) -> Mixture:
    """The rows that the search did not see show which finalist merely fitted noise. Settling there saves passes."""
    best, *others = sorted(finalists, key=_merit, reverse=True)
    search = Search(problem.training, problem, problem.rng(best.mixture.n_components, 0, 1))
    iterations = effort.LONG_RUN
    if effort.is_unguided(best.mixture.n_parameters, len(search.rows)):  # Later, each run would cost a pass.
        iterations = max(problem.settings.max_iter or effort.MOST_ITERATIONS, iterations)
    if len(search.rows) <= len(searched):
        ranking = best.ranking if searched is search.rows else None  # A classifier's rows are in another order.
        return search.settle(best.mixture, iterations, ranking).mixture if best.ranking else best.mixture
    least = resolution(best.mixture, searched)
    if distinct := [found for above, found in pairwise([best, *others]) if above.merit - found.merit > least]:
        best = max((search.settle(found.mixture, effort.SHORT_RUN) for found in (best, *distinct)), key=_merit)
    best = search.settle(best.mixture, iterations, best.ranking if distinct else None)
    if problem.settings.searches and problem.survey.holds_every_row:  # Otherwise the first pass does this.
        return improved(best, search) or best.mixture
    return best.mixture


def _merit(found: Found) -> float:
    return found.merit


def _from_fixed_start(starter: Starter, problem: Problem) -> tuple[list[Track], list[str]]:
    settings, survey = problem.settings, problem.survey
    rng = problem.rng()
    warnings = []
    start = starter.linspace(survey.high, rng) if settings.start is None else starter.completing(settings.start, rng)
    copies = _copies(start.factorised())
    if len(copies):
        warnings.append(f"{len(copies)} of the starting components were copies of others, and were moved apart.")
        rows = rng.choice(starter.block.rows, len(copies), replace=len(copies) > len(starter.block))
        start = replace(start, means=start.means.copy())
        start.means[copies] = np.where(np.isnan(rows), start.means[copies], rows)
    proposals: tuple[Mixture, ...] = (problem.objective.admit(start),)
    if settings.algorithm == "auto" and not survey.holds_every_row and settings.max_iter != 0:
        # A start that is already good on all the rows would only be led astray by the sample, so both are tried.
        with suppress(SingularCovariance):
            proposals += (Search(problem.training, problem, rng).settle(proposals[0], effort.INNER_RUN).mixture,)
    return [Track(proposals)], warnings


def _copies(mixture: Mixture) -> np.ndarray:
    """Components with the mean and variances of an earlier one: EM would never tell them apart."""
    firsts = np.unique(np.hstack([mixture.means, mixture.variances]), axis=0, return_index=True)[1]
    return np.delete(np.arange(mixture.n_components), firsts)
