"""What any fitted model says about groups of rows, and about some features given others."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from daskgmm.conflicts import refuse_unsuited
from daskgmm.engine.reader import Reader, active_client
from daskgmm.estimators.base import FittedMixture
from daskgmm.estimators.outputs import apply_to
from daskgmm.inference.group_statistics import GroupStatistics, GroupSummer
from daskgmm.inference.grouping import Grouped
from daskgmm.inference.quantiles import ConditionalQuantiles
from daskgmm.inference.summaries import Summarizer
from daskgmm.inference.top import Top
from daskgmm.model.conditional import columns_of, conditional_model, marginal_model
from daskgmm.model.fitted import FittedModel
from daskgmm.sources.opening import grouped_by, untransformed
from daskgmm.sources.source import Source
from daskgmm.storage.summaries import summary_table

if TYPE_CHECKING:
    from daskgmm.estimators.mixture import GaussianMixture


class MixtureJobs(FittedMixture):
    def predict_top(self, X: Any, n: int) -> tuple[Any, Any]:
        """Each row's `n` likeliest components, or indices into a classifier's `classes_`, and their probabilities.

        Returns
        -------
        Two arrays of shape (N, n), likeliest first; -1 and NaN for a row with nothing observed.
        """
        both = apply_to(X, self._open(X), Top(self._model, n, self.device), "rank")
        return np.fmax(both[..., :n], -1).astype(np.int32), both[..., n:]

    def predict_quantiles(self, X: Any, target: str | int, quantiles: Any = (0.05, 0.5, 0.95)) -> Any:
        """Quantiles of one feature, given whichever of the others each row has.

        Parameters
        ----------
        X : it need not have the target.
        target : a feature's name or number.
        quantiles : (Q,) between 0 and 1.

        Returns
        -------
        (N, Q) in the user's units.
        """
        function = ConditionalQuantiles.of(self._model, target, quantiles)
        source = self._open(X, function.given)
        function.check(source)
        return apply_to(X, source, function, "quantile")

    def summarize(
        self, X: Any, by: Any = None, *, anomaly_rate: float | None = None, quantiles: Any = None
    ) -> pd.DataFrame:
        """A table with a row for each group and component, from one pass. Each row of X counts for its likeliest.

        Parameters
        ----------
        by : a column's name, a list of names, or an array with each row's group. By default there is one group.
        anomaly_rate : adds `anomaly_share`, of the rows that `anomalies` flags at this rate.
        quantiles : (Q,) between 0 and 1; adds those of every feature, in the user's units.
        """
        summarizer = Summarizer.of(self._model, anomaly_rate, quantiles, self.device)
        source = untransformed(grouped_by(self._open(X), by))
        return summary_table(summarizer, _summed(source, summarizer), source.weighting is not None).to_pandas()

    def statistics(self, X: Any, by: Any = None) -> GroupStatistics:
        """The E-step's sums about `means_` for each group, from one pass. Those of any two sets of rows add.

        Parameters
        ----------
        by : as for `summarize`.

        Returns
        -------
        A named tuple of the G `groups`, `mass` (G, K), `first` (G, K, D) and `second`.
        """
        summer = GroupSummer.of(self._model, self.device)
        return summer.finished(_summed(grouped_by(self._open(X), by), summer))

    def marginal(self, features: Any) -> "GaussianMixture":
        """A new model of some of the `features`, given by name or number, in that order."""
        model = self._model
        return _estimator(marginal_model(model, columns_of(model, features)))

    def condition(self, values: Mapping[Any, float]) -> "GaussianMixture":
        """A new model of the other features, given `values` in the user's units for some, by name or number."""
        return _estimator(conditional_model(self._model, values))


def _estimator(model: FittedModel) -> "GaussianMixture":
    from daskgmm.estimators.mixture import GaussianMixture  # It is a subclass.

    refuse_unsuited("a marginal or conditional model", model.kinds)
    return GaussianMixture.from_model(model)


def _summed(source: Source, function: Summarizer | GroupSummer) -> Grouped:
    client = None if source.in_memory else active_client()
    with Reader(source, client=client, cache=False, footprint=function.room.footprint(source)) as reader:
        return reader.reduce(function, "summarize")
