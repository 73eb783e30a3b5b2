"""Discriminant analysis: the closed-form fit, and shrinkage chosen by cross-validation on the sample."""

import zlib
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from daskgmm.engine.threads import thread_map
from daskgmm.fitting.climbing import climb
from daskgmm.fitting.points import Point, Rows
from daskgmm.fitting.problem import Problem
from daskgmm.fitting.settings import Shape
from daskgmm.fitting.state import Evaluation, Track
from daskgmm.fitting.stopping import CONVERGED
from daskgmm.inference.scoring import class_probabilities
from daskgmm.kernels.estep import expect
from daskgmm.kernels.result import Wanted
from daskgmm.model.block import Block
from daskgmm.model.covariances import Dense, SingularCovariance
from daskgmm.model.mixture import LOG_2PI, Mixture
from daskgmm.model.mstep import Regularizer, maximize
from daskgmm.model.statistics import Statistics

_FOLDS = 5
_MOST_ROWS, _CELLS = 30_000, 1 << 19
_POOLINGS = (0.0, 0.01, 0.05, 0.2, 0.5, 0.75, 0.9, 0.97, 1.0)
_DECORRELATIONS = (0.0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.7, 1.0)


def _whole_fit(shape: Shape, problem: Problem) -> Statistics | None:
    """With every row labelled and complete and a component a class, the survey's moments are the whole fit."""
    return problem.survey.class_moments if shape.n_components == 1 and not shape.n_factors else None


def closed_form(shape: Shape, problem: Problem, regularizer: Regularizer) -> Track | None:
    if (moments := _whole_fit(shape, problem)) is None:
        return None
    moments, family = moments.centred() * (1 / moments.mass.sum()), shape.family
    raw = Mixture(family, moments.mass, moments.anchor, family.estimate(moments), np.arange(len(moments.mass)))
    mixture = maximize(moments, raw, regularizer)
    score = mixture.expected_log_likelihood(moments) - mixture.n_features * LOG_2PI / 2
    return Track(regularizer, (), Evaluation(Point(mixture, score, moments)), CONVERGED, 1, (score,))


def with_shrinkage(regularizer: Regularizer, shape: Shape, shrinkage: float) -> Regularizer:
    """A tied covariance is the pooled one already, so it shrinks toward its diagonal."""
    return (
        replace(regularizer, decorrelation=shrinkage) if shape.family.tied else replace(regularizer, pooling=shrinkage)
    )


class _Fold(NamedTuple):
    trained: Point
    held: Block


def validate(shape: Shape, problem: Problem) -> tuple[Regularizer, dict[str, Any]]:
    """The regularizer with its shrinkage, and how the classifier does on rows that it was not fitted to."""
    base, shrinkage, n_classes = problem.regularizer, problem.settings.shrinkage, len(problem.survey.classes)
    regularizer = base if shrinkage is None else with_shrinkage(base, shape, shrinkage)
    guarded = replace(base, pooling=0.5, decorrelation=0.01) if shrinkage is None else regularizer
    folds = _folds(shape, problem, guarded)
    if not folds:
        return guarded, {}

    @cache
    def trial(pooling: float, decorrelation: float) -> tuple[float, np.ndarray]:
        tried = replace(base, pooling=pooling, decorrelation=decorrelation)
        losses, guesses = zip(*thread_map(lambda fold: _judge(fold, tried, n_classes), folds), strict=True)
        return sum(losses), np.concatenate(guesses)

    if shrinkage is None:
        decorrelation = min(_DECORRELATIONS if shape.family.form is Dense else (0.0,), key=lambda d: trial(1.0, d)[0])
        pooling = 0.0 if shape.family.tied else min(_POOLINGS, key=lambda p: trial(p, decorrelation)[0])
        regularizer = replace(base, pooling=pooling, decorrelation=decorrelation)
    guesses = trial(regularizer.pooling, regularizer.decorrelation)[1]
    truth = np.concatenate([fold.held.labels for fold in folds])
    weights = np.concatenate([fold.held.row_weights for fold in folds])
    return regularizer, {
        "accuracy": float(np.average(guesses == truth, weights=weights)),
        "confusion": np.bincount(truth * n_classes + guesses, minlength=n_classes**2).reshape(n_classes, -1).tolist(),
        "rows": len(truth),
        "folds": len(folds),
    }


def _deal(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's fold; -1 for unlabelled rows, which are only ever trained on. A class is dealt to the folds in turn.

    Copies of a row stay together, as a weighted row does, unless the features are so coarse that copies are the rule.
    """
    checksums = np.array([zlib.crc32(row.tobytes()) for row in rows], np.int64)
    distinct, turn = np.unique(labels.astype(np.int64) << 32 | checksums, return_inverse=True)
    if len(distinct) < len(rows) / 10:
        turn[np.argsort(labels, kind="stable")] = np.arange(len(rows))
    return np.where(labels < 0, -1, turn % _FOLDS)


def _folds(shape: Shape, problem: Problem, regularizer: Regularizer) -> list[_Fold]:
    block = problem.sample.head(_MOST_ROWS).block
    assert block.labels is not None
    fold_of = _deal(block.rows, block.labels)
    if not np.isin(np.arange(_FOLDS), fold_of).all():
        return []
    iterations = 15 if _whole_fit(shape, problem) is None else 0

    def train(fold: int) -> _Fold:
        rows = Rows(block.take(np.flatnonzero(fold_of != fold)), len(block))
        start = problem.starter(rows.block, shape, regularizer).within_classes(0, problem.rng(fold))
        trained = climb(rows.evaluate, rows.evaluate(start), regularizer, iterations, 1e-3).end
        return _Fold(trained, block.take(np.flatnonzero(fold_of == fold)))

    return thread_map(train, range(_FOLDS))


def _judge(fold: _Fold, regularizer: Regularizer, n_classes: int) -> tuple[float, np.ndarray]:
    """The guesses, and their Brier score: smoother than accuracy, and not ruled by a few confident errors."""
    try:
        mixture = maximize(fold.trained.statistics, fold.trained.mixture, regularizer).factorised()
    except SingularCovariance:
        return np.inf, np.zeros(len(fold.held), np.intp)
    loss, guesses = 0.0, []
    for block in fold.held.split(1 + _CELLS // mixture.n_components):
        shares = expect(replace(block, labels=None), mixture, Wanted(probabilities=True, densities=False)).probabilities
        assert shares is not None
        predicted = class_probabilities(shares, mixture, n_classes)
        right = predicted[np.arange(len(block)), block.labels]
        loss += block.row_weights @ (np.einsum("nc,nc->n", predicted, predicted) - 2 * right)
        guesses.append(predicted.argmax(1))
    return loss, np.concatenate(guesses)
