"""The little of the data that a report shows. It holds rows, so it is kept apart from the model file."""

from typing import Any, NamedTuple

import numpy as np

from daskgmm.storage.archive import Location, read_archive, write_archive

REPORT_DATA_NAME = "report_sample.npz"
REPORT_DATA_KIND = "report sample"


class Histogram(NamedTuple):
    """In the model's units. `outside` is the share of the values beyond the edges."""

    feature: int
    edges: np.ndarray
    densities: np.ndarray
    outside: float


class Cloud(NamedTuple):
    """Some rows on a few axes: the given `features`, or else the principal axes (row - centre) @ directions."""

    points: np.ndarray  # (n, A)
    components: np.ndarray  # (n,)
    positions: np.ndarray  # (n,)
    features: list[int]
    centre: np.ndarray  # (D,)
    directions: np.ndarray  # (D, A)
    explained: list[float]


class Oddities(NamedTuple):
    """The least likely rows, worst first and in the user's units, out of `among` rows."""

    places: list[str]
    rows: np.ndarray
    log_densities: np.ndarray
    components: np.ndarray
    odd_features: np.ndarray
    among: int


class Atlas(NamedTuple):
    """The commonest component of each square of `step` cells a side and along all `merged` dimensions, or -1."""

    components: np.ndarray  # (len(y), len(x))
    dims: list[str]
    y: np.ndarray
    x: np.ndarray
    upward: bool
    step: int
    merged: list[str]
    feature_dim: str | None
    levels: np.ndarray  # the features' coordinate, or empty
    clusters: np.ndarray | None = None  # the commonest cluster, if a report tells clusters from components


class ReportData(NamedTuple):
    """`n_rows` is the size of the sample behind the histograms."""

    n_rows: int
    histograms: list[Histogram]
    cloud: Cloud
    oddities: Oddities | None = None
    atlas: Atlas | None = None


def save_report_data(data: ReportData, path: Location) -> None:
    arrays: dict[str, np.ndarray] = {}

    def without_arrays(name: str, part: Any) -> dict[str, Any] | None:
        if part is None:
            return None
        fields = part._asdict()
        arrays.update({f"{name}.{key}": value for key, value in fields.items() if isinstance(value, np.ndarray)})
        return {key: value for key, value in fields.items() if not isinstance(value, np.ndarray)}

    header = {
        "n_rows": data.n_rows,
        "histograms": [without_arrays(f"histogram{index}", part) for index, part in enumerate(data.histograms)],
        **{name: without_arrays(name, getattr(data, name)) for name in ("cloud", "oddities", "atlas")},
    }
    write_archive(path, REPORT_DATA_KIND, header, arrays)


def load_report_data(path: Location) -> ReportData:
    header, arrays = read_archive(path, REPORT_DATA_KIND)

    def whole(kind: Any, name: str, fields: dict[str, Any] | None) -> Any:
        own = {key.partition(".")[2]: value for key, value in arrays.items() if key.startswith(f"{name}.")}
        return None if fields is None else kind(**fields, **own)

    return ReportData(
        header["n_rows"],
        [whole(Histogram, f"histogram{index}", fields) for index, fields in enumerate(header["histograms"])],
        whole(Cloud, "cloud", header["cloud"]),
        whole(Oddities, "oddities", header["oddities"]),
        whole(Atlas, "atlas", header["atlas"]),
    )
