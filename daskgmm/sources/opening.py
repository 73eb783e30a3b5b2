"""Opening data to fit it, and opening other data with a fitted model's features."""

from dataclasses import replace
from numbers import Real
from typing import Any

from daskgmm.errors import InputError
from daskgmm.model.features import Features, Transform
from daskgmm.model.principal import PrincipalAxes
from daskgmm.sources.building import build
from daskgmm.sources.choosing import Choice, choose_columns, require_numbers
from daskgmm.sources.dataset import MATRIX, Dataset
from daskgmm.sources.formats import open_dataset
from daskgmm.sources.measurement import ErrorColumns, with_stored_errors
from daskgmm.sources.names import Catalogue
from daskgmm.sources.options import Options, as_number
from daskgmm.sources.source import Source
from daskgmm.text import listing

_DEFAULTS = Options()
_MOST_PROJECTED = 8192  # Their covariance matrix is 0.5 GB, and its eigenvectors take minutes.


def open_data(
    X: Any,
    *,
    columns: Any = None,
    exclude: Any = None,
    feature_dim: str | int | None = None,
    where: str | None = None,
    transform: Any = None,
    pca: float | None = None,
    missing: str | None = None,
    missing_value: Any = None,
    weights: Any = None,
    counts: Any = None,
    labels: Any = None,
    unlabeled: Any = None,
    groups: Any = None,
    errors: Any = None,
    error_correlations: Any = None,
    keep: Any = None,
    storage_options: dict[str, Any] | None = None,
) -> Source:
    """Open data for fitting or scoring, without loading it.

    Parameters
    ----------
    X : a path, folder, glob or URL of Parquet, Zarr, NetCDF, HDF5, CSV or .npy data; a NumPy, pandas, Polars, Arrow,
        Dask, Zarr or xarray object; or an earlier result, to which these options are added.
    columns, exclude : the columns or variables to use, or not to. `*` matches any text.
    feature_dim : the name or axis of the grid dimension that holds the features.
    where : a condition on rows, such as "month >= 6 and origin == 'JFK'".
    transform : "COLS=log", "COLS=asinh:C" or "COLS=standardize"; a list of those; or a dict of column to transform.
    pca : fit this many principal components of the transformed features or, below 1, this share of their variance.
    missing : "marginalize", "drop" or "error": what a fit does about gaps.
    missing_value : one or more values that stand for a gap.
    weights, counts : relative weights or true frequencies: a column's name, or an array with one for each row.
        Weights may be "coslat", the cosine of latitude.
    labels, unlabeled : each row's class, as a column's name or an array, and the value that means none.
    groups : a column's name or an array. A classifier holds out rows with the same value together.
    errors : each value's measurement error: "x=x_error,y=y_error", a dict of feature to column, or a column for each
        feature; or an array of (N, D) standard deviations or (N, D, D) covariances. Other features are exact.
    error_correlations : "x:y=xy_corr", or a dict of pairs of features to columns.
    keep : columns to carry along to the output.
    storage_options : for the fsspec file system of a URL.
    """
    keywords = {key: value for key, value in locals().items() if key != "X" and value is not None}
    previous = X if isinstance(X, Source) else None
    if previous and not keywords:
        return previous
    options = (previous.options if previous else _DEFAULTS).updated(keywords)
    origin = previous.origin if previous else X
    choosing = keywords.keys() & {"columns", "exclude", "feature_dim", "missing_value"}
    if previous and not choosing:
        catalogue = Catalogue(previous.dataset)
        choice = _without_roles(previous, options)
    else:
        catalogue = Catalogue(open_dataset(origin, options))
        choice = choose_columns(catalogue, options)
    dataset = catalogue.dataset
    if missing_value is not None and not dataset.parses_text and None in map(as_number, options.missing_values):
        raise InputError(f"--missing-value {missing_value!r} is not a number, and only a CSV has gaps spelled as text")
    transforms = _transforms(catalogue, choice.columns, options) if options.transforms else {}
    features = Features(choice.columns, dataset.named, transforms, _selection(catalogue, choice.columns, options))
    if options.pca is not None:
        features = _awaiting_axes(features, options.pca)
    return build(origin, catalogue, choice.columns, features, options, choice.notices, choice.passes)


def open_for_model(X: Any, features: Features, *, who: str = "the model", **keywords: Any) -> Source:
    """Open data with a model's features, missing values and transforms. Keywords are `open_data`'s.

    Features are matched by name when both sides have names, and by position otherwise.
    """
    previous = X if isinstance(X, Source) else None
    inputs, selection = features.inputs, features.selection
    options = previous.options if previous else _DEFAULTS
    if "geometry" in selection and not previous:
        options = options._replace(geometry=selection["geometry"])
    options = options.updated({"missing_value": selection.get("missing_values")}).updated(keywords)
    origin = previous.origin if previous else X
    if previous and not keywords.keys() & {"feature_dim"} and options.missing_values == previous.options.missing_values:
        dataset = previous.dataset
    else:
        wanted = options.columns or selection.get("variables")
        dataset = open_dataset(origin, options._replace(columns=wanted) if wanted else options)
    catalogue = Catalogue(dataset)
    chosen = previous.columns if previous and keywords.get("columns") is None else None
    columns = _match(catalogue, inputs, options, chosen, who)
    if options.transforms:
        _require_same_transforms(_transforms(catalogue, chosen or columns, options), columns, inputs)
    stored = with_stored_errors(options, features)
    if stored is options or columns != inputs.names:
        return build(origin, catalogue, columns, features, options)
    if catalogue.refs.keys().isdisjoint(stored.error_columns):
        notice = f"{dataset.name} has none of the error columns of the fit, so its values are taken to be exact."
        return build(origin, catalogue, columns, features, options, (notice,) * dataset.stored)
    return build(origin, catalogue, columns, features, stored)


def rebuild(source: Source, features: Features | None = None, **changes: Any) -> Source:
    """The same data with other transforms or other `Options`, without opening its files again."""
    options = source.options._replace(**changes)
    return build(source.origin, Catalogue(source.dataset), source.columns, features or source.features, options)


def untransformed(source: Source, **changes: Any) -> Source:
    return rebuild(source, replace(source.features.inputs, transforms={}), **changes)


def grouped_by(source: Source, by: Any) -> Source:
    """With the columns that `by` names as its kept ones, or with an array of each row's group as its labels."""
    catalogue = Catalogue(source.dataset)
    listed = isinstance(by, list | tuple) and all(isinstance(name, str) for name in by)
    if by is None or isinstance(by, str) or (listed and (len(by) != source.n_rows or set(by) <= catalogue.refs.keys())):
        names = catalogue.match(by if by is None or isinstance(by, str) else tuple(by), "--by")
        return rebuild(source, keep=tuple(names) or None, labels=None, long_blocks=bool(names))
    return rebuild(source, keep=None, labels=by, unlabeled=None, long_blocks=True)


def _awaiting_axes(features: Features, wanted: Any) -> Features:
    count = len(features)
    if (
        isinstance(wanted, bool)
        or not isinstance(wanted, Real)
        or not (0 < float(wanted) < 1 or wanted in range(1, count + 1))
    ):
        raise InputError(
            f"pca is {wanted!r}: give a number of principal components from 1 to {count:,}, "
            "or a share of the variance such as 0.99"
        )
    if count > _MOST_PROJECTED:
        raise InputError(f"pca takes at most {_MOST_PROJECTED:,} features, not {count:,}: use --covariance factor")
    return features.projected(PrincipalAxes.pending(count, float(wanted)))


def _without_roles(previous: Source, options: Options) -> Choice:
    roles = options.roles + Catalogue(previous.dataset).features(tuple(options.error_columns), "--errors")
    columns = tuple(name for name in previous.columns if name not in roles)
    if not columns:
        raise InputError(f"{previous.name} has no features besides {listing(roles)}: open it with more columns")
    said = previous.dataset.notices_for(previous.fields)
    notices = tuple(notice for notice in previous.notices if notice not in said)
    return Choice(columns, notices, previous.opening_passes - previous.dataset.passes)


def _selection(catalogue: Catalogue, columns: tuple[str, ...], options: Options) -> dict[str, Any]:
    dataset = catalogue.dataset
    selection: dict[str, Any] = {}
    if options.missing_values:
        selection["missing_values"] = list(options.missing_values)
    if dataset.geometry is not None:
        selection["geometry"] = dataset.geometry
        variables = dict.fromkeys(run.field.name for run in catalogue.runs(columns))
        selection["variables"] = [name for name in variables if name != MATRIX]
    if errors := ErrorColumns.of(catalogue, columns, options):
        selection |= errors.to_json(columns)
    if not dataset.named and _width(dataset) != len(columns):
        selection["width"] = _width(dataset)
    return selection


def _width(dataset: Dataset) -> int:
    return sum(len(field.features) for field in dataset.fields if not field.aside)


def _transforms(catalogue: Catalogue, columns: tuple[str, ...], options: Options) -> dict[str, Transform]:
    transforms, chosen = dict[str, Transform](), set(columns)
    for names, transform in options.transforms:
        matched = catalogue.features(names, "--transform")
        found = [name for name in matched if name in chosen]
        if not found or ("*" not in str(names) and (others := _whole_others(catalogue, names, found))):
            raise InputError(
                f"--transform names {listing(others if found else matched)}, which is not among the features "
                f"({listing(columns)}): add it to --columns, or drop the transform"
            )
        for name in found:
            if transforms.setdefault(name, transform) != transform:
                raise InputError(f"column {name!r} is given both {transforms[name]} and {transform}: choose one")
    return transforms


def _whole_others(catalogue: Catalogue, names: Any, found: list[str]) -> list[str]:
    """Those of the names that stand for no feature at all."""
    named, features = catalogue.match(names, "--transform"), set(found)
    return [name for name in named if features.isdisjoint(catalogue.features((name,), "--transform"))]


def _match(
    catalogue: Catalogue, features: Features, options: Options, chosen: tuple[str, ...] | None, who: str
) -> tuple[str, ...]:
    """The dataset's name for each of the model's features."""
    dataset = catalogue.dataset
    if dataset.named:
        absent = [name for name in features.names if name not in catalogue.refs]
        if not absent:
            require_numbers(catalogue, features.names)
            return features.names
        if features.named:
            raise InputError(
                f"{dataset.name} lacks {listing(map(repr, absent))}, which {who} was fitted on: "
                f"rename or add columns to match (it has {listing(catalogue.listed, 20)})"
            )
    elif chosen is None and options.columns is None and features.selection.get("width") == _width(dataset):
        return features.names  # The model was fitted on some columns of an array like this one.
    columns = chosen or choose_columns(catalogue, options, vet=False).columns
    if len(columns) != len(features):
        raise InputError(
            f"X has {len(columns)} features, but {who} is expecting {len(features)} features as input: "
            f"give the columns that it was fitted on, in order ({listing(features.names)})"
        )
    return columns


def _require_same_transforms(asked: dict[str, Transform], columns: tuple[str, ...], features: Features) -> None:
    for column, name in zip(columns, features.names, strict=True):
        stored = features.transforms.get(name)
        if column in asked and str(asked[column]) != str(stored):
            raise InputError(
                f"the data asks for {asked[column]} on {column!r}, but the model was fitted with "
                f"{stored or 'no transform'}: leave the transform out, since the model applies its own"
            )
