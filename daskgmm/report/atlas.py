"""A map of the components from a sample of a grid's cells, for any size and number of dimensions."""

import math

import numpy as np

from daskgmm.sources.source import Grid
from daskgmm.storage.report_data import Atlas

_NORTHWARD, _EASTWARD = ("lat", "latitude", "y"), ("lon", "longitude", "x")
_MOST_PIXELS = 500  # a side
_HOLES = 0.002  # the share of pixels with data that the sample may miss


def atlas_of(grid: Grid, positions: np.ndarray, components: np.ndarray, share: float, n_features: int) -> Atlas:
    """`share` is the part of the rows that `positions` holds. The smaller it is, the coarser the map."""
    down, across = _map_axes(grid)
    height, width = grid.shape[down], grid.shape[across]
    cells = math.log(_HOLES) / math.log1p(-share) if share < 1 else 1
    step = math.ceil(max((cells * height * width / math.prod(grid.shape)) ** 0.5, max(height, width) / _MOST_PIXELS))
    y, x = (_coordinate(grid, axis) for axis in (down, across))
    upward = y is not None and y[-1] > y[0]
    y, x = (np.arange(0, size, step) if c is None else c[::step] for c, size in ((y, height), (x, width)))

    index = np.unravel_index(positions, grid.shape)
    pixels = index[down] // step * len(x) + index[across] // step
    image = _commonest(pixels, components, len(y) * len(x)).reshape(len(y), len(x))
    merged = [dim for axis, dim in enumerate(grid.dims) if axis not in (down, across) and grid.shape[axis] > 1]
    levels = np.asarray(grid.feature_coord)
    levels = levels.astype(float) if levels.shape == (n_features,) and levels.dtype.kind in "iuf" else np.empty(0)
    dims = [grid.dims[down], grid.dims[across]]
    return Atlas(image, dims, y, x, bool(upward), step, merged, grid.feature_dim, levels)


def cell_name(grid: Grid, position: int) -> str:
    """Such as "lat 12.5, lon 40"."""
    index, coordinates = np.unravel_index(position, grid.shape), (_coordinate(grid, a) for a in range(len(grid.dims)))
    places = (at if values is None else values[at] for at, values in zip(index, coordinates, strict=True))
    return ", ".join(f"{dim} {place:.7g}" for dim, place in zip(grid.dims, places, strict=True))


def _map_axes(grid: Grid) -> tuple[int, int]:
    """Those that are named as a map's, or else the last two that have any length."""
    names = [dim.lower() for dim in grid.dims]
    down, across = ([axis for axis, name in enumerate(names) if name in known] for known in (_NORTHWARD, _EASTWARD))
    if down and across:
        return down[0], across[0]
    first, second = sorted(sorted(range(len(names)), key=lambda axis: grid.shape[axis] > 1)[-2:])
    return first, second


def _coordinate(grid: Grid, axis: int) -> np.ndarray | None:
    variable = grid.coords.get(grid.dims[axis])
    usable = variable is not None and variable.dims == (grid.dims[axis],) and variable.dtype.kind in "iuf"
    return np.asarray(variable, float) if usable else None


def _commonest(pixels: np.ndarray, components: np.ndarray, n_pixels: int) -> np.ndarray:
    base = int(components.max()) + 2
    components = components + 1  # Noise is -1.
    pairs, first, counts = np.unique(pixels * base + components, return_index=True, return_counts=True)
    # The rows are shuffled, so settling ties by the first row favours no component.
    order = np.lexsort((first, -counts, pairs // base))
    winners = pairs[order][np.unique(pairs[order] // base, return_index=True)[1]]
    image = np.full(n_pixels, -1, np.min_scalar_type(-base))
    image[winners // base] = winners % base - 1
    return image
