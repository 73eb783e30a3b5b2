"""Moving a fitted mixture toward new rows: updates and adaptation."""

import warnings
from functools import partial
from typing import Any, Self

from sklearn.base import clone

from daskgmm.engine.reader import Reader, active_client
from daskgmm.errors import InputError
from daskgmm.estimators.density import DensityMixture
from daskgmm.inference.clusters import clusters_of
from daskgmm.inference.scoring import point_of
from daskgmm.kernels.devices import require_device
from daskgmm.model.adaptation import adapted
from daskgmm.model.fitted import FittedModel
from daskgmm.model.fixed import PARAMETERS
from daskgmm.model.priors import require_above
from daskgmm.sources.opening import open_for_model
from daskgmm.updating import Update


class IncrementalMixture(DensityMixture):
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, decay: float = 1.0) -> Self:
        """Learn from new rows without the old, or `fit` if there are none yet. Components keep their numbers.

        Parameters
        ----------
        X, sample_weight : the new rows.
        decay : above 0 and at most 1. It multiplies the weight of all the earlier rows.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, sample_weight=sample_weight)
        model = self._model
        source = open_for_model(X, model.features, who=type(self).__name__, weights=sample_weight)
        update = Update(model, source, decay, self.device)
        for notice in (*source.notices, *update.notices):
            warnings.warn(notice, stacklevel=2)
        return self._adopt(*update.run(None if source.in_memory else active_client()))

    def adapt(self, X: Any, relevance: float = 16, parameters: Any = ("means",)) -> Self:
        """A new model, moved toward a few rows (Reynolds, Quatieri and Dunn 2000). It has no anomaly thresholds.

        Parameters
        ----------
        X : any number of rows, which are read once.
        relevance : the number of rows at which a component moves halfway to them.
        parameters : some of "weights", "means" and "covariances".
        """
        require_above("relevance", relevance, 0)
        parameters = (parameters,) if isinstance(parameters, str) else tuple(parameters)
        if not parameters or not set(parameters) <= set(PARAMETERS):
            raise InputError(f"parameters is {parameters!r}. Choose one or more of {', '.join(PARAMETERS)}.")
        model = self._model
        require_device(self.device)
        source = open_for_model(X, model.features, who=type(self).__name__)
        for notice in source.notices:
            warnings.warn(notice, stacklevel=2)
        with Reader(source, client=None if source.in_memory else active_client(), cache=False) as reader:
            sums = reader.reduce(partial(point_of, model.mixture, self.device), "adapt").statistics
        mixture = adapted(model.mixture, sums, relevance, parameters)
        return clone(self)._adopt(FittedModel(mixture, model.features, clusters=clusters_of(model)), 1)
