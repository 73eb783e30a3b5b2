"""All that a fit needs in order to go on, which is exactly what a checkpoint holds."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from daskgmm.fitting.correction import LEAST_DAMPING
from daskgmm.fitting.points import Point
from daskgmm.fitting.search import Agreement
from daskgmm.fitting.stopping import RUNNING
from daskgmm.fitting.survey import Survey
from daskgmm.model.block import Block
from daskgmm.model.mixture import Mixture
from daskgmm.model.mstep import Regularizer


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A mixture on all the rows. Figures are means a row, in the model's units.

    Attributes
    ----------
    held_out : the log-likelihood of the held-out rows, which are then left out of all else.
    worst : the rows that it explains worst.
    """

    point: Point
    ambiguity: float = 0.0
    held_out: float | None = None
    worst: Block | None = None


@dataclass(frozen=True, eq=False)
class Track:
    """One run of EM. It has finished when it has nothing more to propose.

    Attributes
    ----------
    proposals : what the next pass is to evaluate.
    accepted : the proposal that was last kept.
    history : the mean log-likelihood at the start and after each iteration.
    promised, remaining : the gain expected of the first proposal, and of all further iterations.
    """

    regularizer: Regularizer
    proposals: tuple[Mixture, ...]
    accepted: Evaluation | None = None
    status: str = RUNNING
    n_iter: int = 0
    history: tuple[float, ...] = ()
    damping: float = LEAST_DAMPING
    promised: float | None = None
    remaining: float | None = None
    agreement: Agreement | None = None

    @property
    def evaluation(self) -> Evaluation:
        assert self.accepted is not None
        return self.accepted

    @property
    def mixture(self) -> Mixture:
        return self.proposals[0] if self.accepted is None else self.accepted.point.mixture


@dataclass(frozen=True, eq=False)
class FitState:
    """
    Attributes
    ----------
    tracks : empty until the starts are made.
    final : under the held-out criterion, the winner's run on all the rows.
    validation : a classifier's held-out accuracy, confusion table and shrinkage.
    """

    survey: Survey
    passes: int
    tracks: tuple[Track, ...] = ()
    final: Track | None = None
    warnings: tuple[str, ...] = ()
    validation: dict[str, Any] = field(default_factory=dict)

    @property
    def current(self) -> tuple[Track, ...]:
        return self.tracks if self.final is None else (self.final,)

    def with_current(self, tracks: tuple[Track, ...], passes: int) -> Self:
        if self.final is None:
            return replace(self, tracks=tracks, passes=passes)
        return replace(self, final=tracks[0], passes=passes)
