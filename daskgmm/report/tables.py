"""What is said of a finished fit, as sentences and tables that the terminal and the report lay out."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daskgmm.fitting.em.stopping import CAPPED, CONVERGED, STALLED
from daskgmm.fitting.settings import LEAST_GAIN
from daskgmm.inference.clusters import clusters_of, members_of
from daskgmm.model.fitted import FittedModel
from daskgmm.model.mixture import Mixture
from daskgmm.report.assumptions import assumptions
from daskgmm.report.components import colour, heaviest, names_of, telling_features
from daskgmm.report.groups import as_described, by_cluster, groups_of, in_inputs
from daskgmm.report.text import duration, percent, shortened, to_scale
from daskgmm.stability import LEAST_OVERLAP
from daskgmm.storage.report_data import Oddities
from daskgmm.text import counted, listing

Summary = dict[str, Any]
CRITERIA = {"bic": "BIC", "aic": "AIC", "icl": "ICL", "heldout": "held-out deviance", "bound": "-2 x lower bound"}
_MOST_MEMBERS = 8  # of a cluster, in one cell of a table


@dataclass(frozen=True)
class Table:
    """Cells of plain text. The first column names the rows; `marked` cells (row, column) stand out."""

    header: list[str]
    rows: list[list[str]]
    note: str = ""
    colours: list[str] = field(default_factory=list)
    marked: frozenset[tuple[int, int]] = frozenset()


def what_was_fitted(model: FittedModel) -> str:
    mixture = model.mixture
    family = f"{mixture.n_factors}-factor" if mixture.n_factors else mixture.family.name
    parts = counted(mixture.n_components, "component")
    if model.classes:
        parts = f"A classifier of {counted(len(model.classes), 'class')}: {parts}"
    else:
        parts += f" in {counted(clusters_of(model).max() + 1, 'cluster')},"
    space = counted(len(model.features.inputs), "feature")
    if (pca := model.features.pca) is not None:
        space = f"{counted(pca.count, 'principal component')} ({percent(pca.explained)} of the variance) of {space}"
    return f"{parts} with {family} covariance, in {space}{assumptions(model)}"


def no_valley(model: FittedModel) -> str:
    """Nothing, unless several components make a single cluster."""
    if model.classes or model.mixture.n_components == 1 or clusters_of(model).any():
        return ""
    return "The components make one cluster, so they are shown one by one. predict --clusters N divides them."


def ending(summary: Summary) -> str:
    endings = {CONVERGED: "Converged", CAPPED: "Reached the iteration cap", STALLED: "Stalled"}
    how = endings.get(summary["status"], "Met numerical trouble")
    took = f" in {duration(summary['seconds'])}" if "seconds" in summary else ""
    iterations = f"{counted(summary['n_iter'], 'iteration')} and " * bool(summary["n_iter"])  # The start may be enough.
    return f"{how} after {iterations}{counted(summary['passes'], 'pass')}{took}"


def rows_used(summary: Summary) -> str:
    gaps = f", {summary['n_incomplete']:,} of them with gaps" if summary["n_incomplete"] else ""
    skipped = f"; {summary['n_skipped']:,} more left out" if summary["n_skipped"] else ""
    return counted(summary["n_rows"], "row") + gaps + skipped


def likelihood(summary: Summary) -> str:
    total = summary["log_likelihood"]
    if "bound" in summary:
        return f"Evidence lower bound {-summary['bound'] / 2:,.2f} ({summary['history'][-1]:.6f} a row)"
    if summary["settings"].get("prior") is not None:  # Its history includes the prior.
        return f"Log-likelihood {total:,.2f}, BIC {summary['bic']:,.2f}"
    return f"Log-likelihood {total:,.2f} ({summary['history'][-1]:.6f} a row), BIC {summary['bic']:,.2f}"


def criterion_used(summary: Summary) -> str:
    return summary["criterion"] if summary["criterion"] in summary["candidates"][0] else "bic"


def winner_of(summary: Summary) -> Summary:
    return min(summary["candidates"], key=lambda candidate: candidate["behind"])


def agreement(summary: Summary) -> str:
    """How far the winner's starts agree; nothing when there was no search."""
    winner = winner_of(summary)
    if "finalists" not in winner:
        return ""
    if winner["finalists"] < 2:
        return "Agreement between starts was not checked; --n-init asks for several."
    if winner["agreeing"] >= winner["finalists"]:
        return f"All {winner['finalists']} starts agree."
    return (
        f"{winner['agreeing']} of {winner['finalists']} starts reached the best fit. "
        f"The worst one's log-likelihood was lower by {winner['spread']:.2g} per row."
    )


def _agreeing(candidate: Summary) -> str:
    if "finalists" not in candidate:
        return ""
    return f"{candidate['agreeing']} of {candidate['finalists']}" if candidate["finalists"] > 1 else "not checked"


def _why_no_more(reason: str | None, criterion: str) -> str:
    return {
        None: "",
        "criterion": f" K grew until the {criterion} turned.",
        "least gain": f" K stopped growing before the {criterion} turned: on the sample, further components each added "
        f"under {LEAST_GAIN} to the log-likelihood per row, or less than they cost. Give -k to try more.",
        "largest K": f" K came to about the largest that -k auto tries, and the {criterion} had not clearly turned. "
        "Give -k to try more.",
    }[reason]


def candidate_table(summary: Summary, most: int) -> Table:
    criterion, winner, every = criterion_used(summary), winner_of(summary), summary["candidates"]
    shown = sorted(every, key=lambda candidate: candidate["behind"])[:most]
    shown.sort(key=lambda candidate: (candidate["covariance_type"], candidate["n_components"]))
    rows = [
        [
            str(candidate["n_components"]),
            candidate["covariance_type"],
            f"{candidate[criterion]:,.1f}",
            "best" if candidate is winner else f"+{candidate['behind']:,.1f}",
            _agreeing(candidate),
            candidate["status"],
        ]
        for candidate in shown
    ]
    note = f"Candidates by {CRITERIA[criterion]}, where lower is better."
    if criterion == "heldout":
        note += " One row in five was held out, picked by a seeded hash; the winner was then fitted to all."
    note += _why_no_more(summary.get("k_stopped_by"), CRITERIA[criterion])
    note += " Agreeing counts the starts that reached the best likelihood."
    note += f" These are the best {most} of {len(every)}; summary.json has all." * (len(every) > most)
    header = ["K", "covariance", CRITERIA[criterion], "behind", "agreeing", "status"]
    return Table(header, rows, note, marked=frozenset((shown.index(winner), column) for column in range(len(header))))


def cluster_table(model: FittedModel, most_clusters: int, most_features: int) -> Table:
    """For a model that is described `by_cluster`."""
    described = as_described(model)
    table = _moment_table(described, most_clusters, most_features, "cluster")
    members, spare = members_of(clusters_of(model)), model.mixture.spare
    cells = [listing(members[c][~spare[members[c]]], _MOST_MEMBERS) for c in heaviest(described.mixture, most_clusters)]
    table = _with_column(table, "components", cells)
    return replace(table, note=f"A cluster is a group of components with no deep valley between them. {table.note}")


def component_table(model: FittedModel, most_components: int, most_features: int) -> Table:
    table = _moment_table(in_inputs(model), most_components, most_features, "component")
    if not by_cluster(model):
        return table
    return _with_column(table, "cluster", list(map(str, clusters_of(model)[heaviest(model.mixture, most_components)])))


def _with_column(table: Table, name: str, cells: list[str]) -> Table:
    """It goes next to the rows' names."""
    rows = [[first, cell, *rest] for (first, *rest), cell in zip(table.rows, cells, strict=True)]
    return replace(table, header=[table.header[0], name, *table.header[1:]], rows=rows)


def _moment_table(model: FittedModel, most_components: int, most_features: int, noun: str) -> Table:
    """`noun` is what the model's components stand for."""
    mixture, names, colours = model.mixture, names_of(model), groups_of(model).colours
    components, columns = heaviest(mixture, most_components), telling_features(mixture, most_features)
    weights = mixture.proportions
    cells = zip(*(_spreads(model, components, column) for column in columns), strict=True)
    rows = [[names[k], percent(weights[k]), *own] for k, own in zip(components, cells, strict=True)]
    note = f"Each {noun}'s mean ± standard deviation."
    if any(transform.kind != "standardize" for transform in model.features.transforms.values()):
        note += " Under log or asinh: its median (and its middle 68%), in the original units."
    if len(components) < mixture.n_components:
        note += f" These are the {len(components)} heaviest of {mixture.n_components:,} {noun}s."
    if len(columns) < mixture.n_features:
        note += f" Of {mixture.n_features:,} features, {len(columns)} that tell {noun}s apart are shown."
    header = ["class" if model.classes else noun, "weight"]
    header += [shortened(model.features.names[column], 40) for column in columns]
    return Table(header, rows, note, [colours[k] for k in components])


def _spreads(model: FittedModel, components: np.ndarray, column: int) -> list[str]:
    means, deviations = model.mixture.means[components, column], np.sqrt(model.mixture.variances[components, column])
    transform = model.features.transforms.get(model.features.names[column])
    if transform is not None and transform.kind != "standardize":
        ends = zip(*(transform.inverse(means + side * deviations) for side in (0, -1, 1)), strict=True)
        return [
            "{} ({} to {})".format(
                *(to_scale(x, min(high - low, max(abs(middle), high / 100))) for x in (middle, low, high))
            )
            for middle, low, high in ends
        ]
    if transform is not None:
        means, deviations = transform.inverse(means), deviations * transform.scale
    # A column shares its decimals, unless a narrow component needs more.
    scales = np.minimum(np.median(deviations), 30 * deviations)
    pairs = [(to_scale(m, scale), to_scale(d, scale)) for m, d, scale in zip(means, deviations, scales, strict=True)]
    width = max(len(deviation) for _, deviation in pairs)
    return [f"{mean} ± {deviation:<{width}}" for mean, deviation in pairs]


def stability(summary: Summary) -> str:
    found = summary["stability"]
    counts = " to ".join(f"{count:,}" for count in sorted({min(found["n_clusters"]), max(found["n_clusters"])}))
    always = sum(share == 1 for share in found["came_back"])
    return (
        f"In {counted(found['repeats'], 'refit')} on resamples, {always:,} of "
        f"{counted(len(found['came_back']), 'cluster')} came back every time, and {percent(found['agreement'])} of the "
        f"rows kept their cluster. Clusters in a refit: {counts}."
    )


def stability_table(summary: Summary, most: int) -> Table:
    found = summary["stability"]
    repeats = found["repeats"]
    parts = list(zip(summary["clusters"], found["came_back"], found["overlap"], strict=True))
    rows = [
        [str(number), percent(cluster["weight"]), f"{share * repeats:.0f} of {repeats}", f"{overlap:.2f}"]
        for number, (cluster, share, overlap) in enumerate(parts[:most])
    ]
    note = (
        "Overlap is the rows that a cluster shares with its match in a refit, over the rows in either, on average. "
        f"A cluster has come back when that is at least {LEAST_OVERLAP}."
    )
    note += f" These are the {most} heaviest of {len(parts):,} clusters; summary.json has all." * (len(parts) > most)
    return Table(["cluster", "weight", "came back", "overlap"], rows, note)


def truth_table(mixture: Mixture, truth: Mixture) -> Table:
    """For two features. Each fitted component is matched with a true one, nearest pairs first."""
    fitted, true = _plane_parameters(mixture), _plane_parameters(truth)
    distances, matches = np.linalg.norm(fitted[:, None] - true, axis=2), dict[int, int]()
    for mine, theirs in zip(*np.unravel_index(np.argsort(distances, axis=None), distances.shape), strict=True):
        if mine not in matches and theirs not in matches.values():
            matches[int(mine)] = int(theirs)
    rows = []
    for component, own in enumerate(fitted):
        rows.append([f"{component} fit", *(f"{value:.3f}" for value in own)])
        if component in matches:
            rows.append(["  truth", *(f"{value:.3f}" for value in true[matches[component]])])
    header = ["component", "mean x", "mean y", "sd x", "sd y", "correlation", "weight"]
    return Table(header, rows, "The fit beside the truth that the rows were drawn from.")


def _plane_parameters(mixture: Mixture) -> np.ndarray:
    deviations = np.sqrt(mixture.variances)
    return np.column_stack(
        [mixture.means, deviations, mixture.matrices()[:, 0, 1] / deviations.prod(1), mixture.weights]
    )


def accuracy(summary: Summary) -> str:
    held = summary["held_out"]
    if not held:
        return "There are too few labelled rows to measure a held-out accuracy."
    how = {
        "rows": "Single rows were held out; if rows depend on each other, name their groups with --cv-groups.",
        "blocks": "Whole spatial blocks were held out, since neighbouring cells are alike.",
        "groups": "Whole groups were held out.",
    }[held.get("unit", "rows")]
    method = f"{held['folds']}-fold cross-validation on {held['rows']:,} rows"
    return f"Held-out accuracy {held['accuracy']:.1%}, by {method}. {how}"


def confusion_table(summary: Summary, most: int) -> Table:
    counts = np.array(summary["held_out"]["confusion"])
    totals = counts.sum(1)
    shown = np.sort(np.argsort(-totals, kind="stable")[:most])
    names = [shortened(summary["classes"][index], 30) for index in shown]
    rows = [
        [
            name,
            percent(counts[i, i] / totals[i]) if totals[i] else "",
            *(f"{n:,}" if n else "." for n in counts[i, shown]),
        ]
        for name, i in zip(names, shown, strict=True)
    ]
    note = "Confusion of the held-out rows: a row for each true class, a column for each predicted one."
    note += f" These are the {most} largest of {len(counts):,} classes; summary.json has all." * (len(counts) > most)
    diagonal = frozenset((row, row + 2) for row in range(len(shown)))
    return Table(["true class", "recall", *names], rows, note, [colour(index) for index in shown], diagonal)


def oddity_table(model: FittedModel, oddities: Oddities, gridded: bool) -> Table:
    """Of many features, those that make some row odd come first in line for a column."""
    wanted = dict.fromkeys([*oddities.odd_features.tolist(), *telling_features(model.mixture, 20).tolist()])
    columns = sorted(list(wanted)[: 20 if model.mixture.n_features <= 20 else 8])
    groups = groups_of(model)
    features = [shortened(name, 40) for name in model.features.names]
    parts = (oddities.components, oddities.places, oddities.log_densities, oddities.odd_features, oddities.rows)
    rows = [
        [groups.names[k], shortened(place, 80), to_scale(density, max(abs(density) / 10, 1)), features[odd]]
        + ["" if np.isnan(value) else f"{value:.{6 if abs(value) < 1e5 else 12}g}" for value in row[columns]]
        for k, place, density, odd, row in zip(*parts, strict=True)
    ]
    header = [groups.noun, "cell" if gridded else "row", "log-density", "oddest feature"]
    marked = {(row, 4 + columns.index(odd)) for row, odd in enumerate(oddities.odd_features) if odd in columns}
    note = f"The least likely of {oddities.among:,} rows, with the value that the row's other features explain worst."
    note += " Rows are counted from 0." * (not gridded)
    shades = [groups.colours[k] for k in oddities.components]
    return Table([*header, *(features[column] for column in columns)], rows, note, shades, frozenset(marked))
