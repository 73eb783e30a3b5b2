"""Learning from new rows without the old, by incremental EM (Neal and Hinton 1998).

The old rows keep the components that they had, so the model's parameters and its N are all that is needed of them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from daskgmm.conflicts import refuse_unsuited
from daskgmm.engine.reader import Reader
from daskgmm.engine.threads import serial_blas
from daskgmm.errors import InputError, RunError
from daskgmm.fitting import effort
from daskgmm.fitting.em.loop import run_em
from daskgmm.fitting.em.stopping import CONVERGED, LOOSEST, TROUBLE
from daskgmm.fitting.memory import fit_footprint
from daskgmm.fitting.rows import Rows
from daskgmm.fitting.settings import Settings, Shape, refit_of
from daskgmm.fitting.survey.cleaning import Cleaner
from daskgmm.fitting.survey.sampling import standing_for
from daskgmm.fitting.survey.tally import Surveyor
from daskgmm.inference.calibration import calibrate
from daskgmm.inference.clusters import clusters_of
from daskgmm.inference.held_out import Training, own_weights
from daskgmm.inference.scoring import point_of
from daskgmm.inference.stand_ins import stand_ins
from daskgmm.model.adaptation import own_statistics
from daskgmm.model.block import Block, concatenate
from daskgmm.model.features import Features
from daskgmm.model.fitted import FittedModel
from daskgmm.model.informed import Informed
from daskgmm.model.mixture import Mixture
from daskgmm.model.objective import Objective, Point
from daskgmm.model.pseudo_rows import PseudoRows
from daskgmm.options import Option
from daskgmm.sources.source import Source

if TYPE_CHECKING:
    from distributed import Client

_FLOOR = 1e-6  # of the narrowest variance, for a model that did not store its floor


class Update:
    """Of a model by the rows of a source that was opened for it. Making one checks it, and reads nothing.

    Parameters
    ----------
    decay : from above 0 to 1, what each earlier row's weight is multiplied by.
    """

    def __init__(self, model: FittedModel, source: Source, decay: float = 1.0, device: str = "cpu") -> None:
        refuse_unsuited("an update", model.kinds)
        Option(float, 0, 1).check("decay", decay)
        if decay == 0:
            raise InputError("A decay of 0 would forget the model. Give one above 0, or fit afresh.")
        if source.labelled:
            raise InputError("This data was opened with labels, which an update cannot use. Open it without them.")
        self.model = model
        self.source = source
        self.old_rows = decay * rows_behind(model)
        self.settings = _settings(model, source, device)
        self.footprint = fit_footprint(source, self.settings)

    @property
    def notices(self) -> list[str]:
        if self.model.facts.get("mean_weight") and self.source.weighting is None:
            return ["The model was fitted with weights and these rows have none, so each counts as an average row."]
        return []

    def run(
        self, client: "Client | None" = None, on_progress: Callable[[int], None] | None = None
    ) -> tuple[FittedModel, int]:
        """The new model, and the passes that it took: one, and another if the rows outnumber a sample."""
        source, settings, start = self.source, self.settings, self.model.mixture
        names = source.features.names
        size = effort.sample_size(settings, len(names))
        surveyor = Surveyor(Features(names), Shape.of(start), 0, size, 1.0, source.weighting is not None)
        cleaner = Cleaner(names, settings.missing)
        reader = Reader(source, client=client, prepare=cleaner, cache=source.n_rows > size, footprint=self.footprint)
        with serial_blas(), reader:
            tally = reader.reduce(surveyor, "survey", on_progress)
            count, weight = int(tally.counts[0]), float(tally.sums[0])
            if not count:
                raise InputError(f"{source.name} has no rows to learn from (n_samples = 0). Check it and its options.")
            sample = tally.sample.in_order()
            sample = sample if len(sample) == count else standing_for(sample, weight)
            new_rows = self._rows_in(count, weight)
            total = self.old_rows + new_rows
            objective = self._objective(total)
            history = self._history(self.old_rows / total, objective.added)
            sampled = Rows(sample, device=settings.device)

            def e_step(mixture: Mixture) -> Point:
                return history.evaluate(mixture) + sampled.evaluate(mixture) * (new_rows / total)

            run = run_em(e_step, e_step(start), objective, effort.INNER_RUN, LOOSEST)
            if run.status == TROUBLE:
                raise RunError("A covariance became singular. Raise the decay, or fit again with a larger reg_covar.")
            point = run.end
            if len(sample) < count:  # The sample has settled each row's components, and now every row is added.
                exact = reader.reduce(partial(point_of, point.mixture, settings.device), "E-step", on_progress)
                point = history.evaluate(point.mixture) + exact * (new_rows / total / weight)
            point = replace(point, mixture=objective.maximize(point.statistics, point.mixture).factorised())

            unit = new_rows / total / weight
            own = own_weights(sample, 0, float(tally.sums[0] ** 2 / tally.sums[1]))
            own = np.minimum(own, 1) if source.weighting == "counts" else own
            tables = self._tables(point, objective, replace(sample, weights=sample.row_weights * unit), own * unit)
        facts = {name: value for name, value in self.model.facts.items() if name != "log_likelihood"}
        facts |= {"n_rows": total, "n_updates": facts.get("n_updates", 0) + 1, "history": []}
        facts |= {"converged": run.status == CONVERGED, "n_iter": len(run.gains)}
        model = FittedModel(point.mixture, self.model.features, (), tables, facts, clusters=clusters_of(self.model))
        return model, source.opening_passes + 1 + (len(sample) < count)

    def _rows_in(self, count: int, weight: float) -> float:
        """What the new rows count as. Relative weights are on the scale of the fit's, if it had any."""
        if self.source.weighting != "relative":
            return weight
        return weight / mean if (mean := self.model.facts.get("mean_weight")) else count

    def _history(self, share: float, added: float) -> PseudoRows:
        mixture = self.model.mixture
        sums = own_statistics(mixture, share * mixture.shares, added)
        return PseudoRows(replace(sums, noise=share * mixture.noise.weight if mixture.noise else 0.0), mixture)

    def _objective(self, n_rows: float) -> Objective:
        added = self.settings.reg_covar
        floor = None
        if added is None:
            floor = np.array(self.model.facts.get("floor") or _FLOOR * self.model.mixture.variances.min(axis=0))
        return Informed(n_rows, floor, added or 0.0, fixed=self.settings.held)

    def _tables(self, point: Point, objective: Objective, sample: Block, own: np.ndarray) -> Any:
        """Anomaly thresholds for the old rows and the new together. The sample's weights are shares of both."""
        if self.model.calibration is None:
            return None
        rng = np.random.default_rng([self.settings.seed, self.model.facts.get("n_updates", 0)])
        old = stand_ins(self.model, self.old_rows / objective.n_rows, rng)
        if sample.errors is not None:
            old = replace(old, errors=np.zeros((len(old), *sample.errors.shape[1:])))
        training = Training(point, objective, True, concatenate([sample, old]), np.r_[own, np.zeros(len(old))])
        return calibrate(point.mixture.gaussians, training)


def rows_behind(model: FittedModel) -> float:
    """The model's N, after any decay."""
    facts = model.facts
    if "n_rows" in facts:
        return facts["n_rows"]
    if facts.get("history") and facts["history"][-1]:  # An older file has the log-likelihood's total and its mean.
        return facts["log_likelihood"] / facts["history"][-1]
    raise InputError(
        "This model does not know how many rows it stands for, since it was not fitted to data here. "
        "Use adapt, or fit with it as the start."
    )


def _settings(model: FittedModel, source: Source, device: str) -> Settings:
    mixture, stored = model.mixture, model.facts.get("settings", {})
    settings = Settings(
        (mixture.n_components,),
        (mixture.family.name,),
        fixed=tuple(stored.get("fixed") or ()),
        noise=mixture.noise is not None,
        missing=source.missing or stored.get("missing", "marginalize"),
        reg_covar=stored.get("reg_covar"),
        device=device,
    )
    settings = refit_of(settings, model)
    settings.check(source)
    return settings
