"""The table of standard errors."""

import numpy as np

from daskgmm.model.fitted import FittedModel
from daskgmm.report.components import heaviest, telling_features
from daskgmm.report.groups import groups_of
from daskgmm.report.tables import Summary, Table
from daskgmm.report.text import shortened, to_scale


def error_table(model: FittedModel, summary: Summary, most_components: int, most_features: int) -> Table:
    """Each component's weight and means, with their standard errors."""
    mixture, found = model.mixture, summary["standard_errors"]
    components, columns = heaviest(mixture, most_components), telling_features(mixture, most_features)
    header = ["component", "weight"]
    values = [(mixture.proportions, np.array(found["weights"]))]
    for column in columns:
        name = model.features.names[column]
        means, errors = mixture.means[:, column], np.array(found["means"])[:, column]
        if (transform := model.features.transforms.get(name)) and transform.kind == "standardize":
            means, errors = transform.inverse(means), errors * transform.scale
        elif transform:
            name = f"{transform.kind} {name}"
        header.append(shortened(name, 40))
        values.append((means, errors))
    rows = [[str(k), *(_with_error(fitted[k], errors[k]) for fitted, errors in values)] for k in components]
    note = (
        f"Weights and means ± their standard errors, from {found['n_replicates']:,} bootstrap replicates. "
        "summary.json has all, and those of the covariances."
    )
    colours = groups_of(model).colours
    return Table(header, rows, note, [colours[k] for k in components])


def _with_error(value: float, error: float) -> str:
    return f"{to_scale(value, 10 * error)} ± {to_scale(error, 10 * error)}" if error else f"{value:.6g}"
