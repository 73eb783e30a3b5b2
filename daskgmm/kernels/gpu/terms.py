"""A mixture as the GPU kernels read it: rounded as for the CPU, padded to whole tiles, and uploaded."""

from typing import Any, NamedTuple

import numpy as np
import torch
import triton

from daskgmm.kernels.arguments import DENSE
from daskgmm.kernels.terms import prepare
from daskgmm.model.mixture import Mixture

# Expanding (x - μ)² about one centre makes a diagonal mixture a matrix product, but it cancels as the means'
# squared distances from that centre grow, in their own deviations. Log-densities are expanded up to this
# mean over the features, where their error is still a few roundings.
_EXPANDED_SCORES_REACH = 6.0
# Moments are expanded up to this sum over the features. Beyond it, few components share a row anyway.
_EXPANDED_MOMENTS_REACH = 64.0


class Terms(NamedTuple):
    """Tensors, or pointers inside a kernel. K and D are padded; log-densities are less the mixture's `level`.

    form       log-density                                      slopes
    dense      peak - |slope·(x - anchor) + bias|²              (K or 1, D, D)
    centred    peak - |slope∘(x - anchor) + bias|²              (D, 3, K), between copies of anchors and biases
    expanded   peak + bias·(x - centre) - slope·(x - centre)²   (K, D)
    """

    anchors: Any  # (K, D)
    slopes: Any
    biases: Any  # (K, D)
    peaks: Any  # (K,), -inf in the padding
    centre: Any  # (D,)
    negligible: Any  # (K,), responsibilities too small to change any sum
    owners: Any  # (K,)


class Uploaded(NamedTuple):
    terms: Terms
    form: str
    tied: bool  # one matrix, and one sum of second moments, for all components
    feature_tile: int
    component_tile: int
    level: float
    lowest: float
    anchor: np.ndarray  # (K, D), about which the statistics are given
    moments_centre: np.ndarray | None  # (K, D), about which they are summed, if that is elsewhere
    peak_errors: np.ndarray


def _tile(size: int) -> int:
    return min(max(triton.next_power_of_2(size), 16), 64)


def upload(mixture: Mixture, device: torch.device) -> Uploaded:
    rounded, _, _, anchor, peak_errors = prepare(mixture, np.dtype(np.float32))
    assert peak_errors is not None
    (n_components, n_features), dense = anchor.shape, rounded.form == DENSE
    feature_tile, component_tile = _tile(n_features), 1 if dense else _tile(n_components)
    slopes, biases, peaks = rounded.whiteners[:, :, :n_features], rounded.biases[:, :n_features], rounded.peaks
    form, centre, moments_centre = "dense", np.zeros(n_features, np.float32), None
    if not dense:
        form, slopes = "centred", np.stack([anchor.T, slopes[:, 0].T, biases.T], axis=1)
        halves = 0.5 / mixture.variances
        centre = np.average(mixture.means, 0, halves).astype(np.float32)
        offsets = mixture.means - centre
        heights = (halves * offsets**2).sum(1)
        if 2 * heights.max() <= _EXPANDED_SCORES_REACH * n_features:
            exact = np.maximum(mixture.log_peaks - rounded.level, -1e30) - heights
            form, slopes, biases, peaks = "expanded", halves, 2 * halves * offsets, exact.astype(np.float32)
            peak_errors = exact - peaks
        if 2 * heights.max() <= _EXPANDED_MOMENTS_REACH:
            moments_centre = np.broadcast_to(centre.astype(np.float64), anchor.shape)

    def padded(array: np.ndarray, *tiles: int, fill: float = 0, dtype: type = np.float32) -> torch.Tensor:
        widths = [(0, -size % tile) for size, tile in zip(array.shape, tiles, strict=True)]
        whole: np.ndarray = np.pad(np.ascontiguousarray(array, dtype), widths, constant_values=fill)
        return torch.from_numpy(whole).to(device)

    slope_tiles = {
        "dense": (1, feature_tile, feature_tile),
        "centred": (1, 1, component_tile),
        "expanded": (component_tile, feature_tile),
    }
    terms = Terms(
        padded(anchor, component_tile, feature_tile),
        padded(slopes, *slope_tiles[form]),
        padded(biases, component_tile, feature_tile),
        padded(peaks, component_tile, fill=-np.inf),
        padded(centre, feature_tile),
        padded(rounded.negligible, component_tile),
        padded(np.zeros(n_components) if mixture.owners is None else mixture.owners, component_tile, dtype=np.int32),
    )
    tied = dense and mixture.family.tied
    tiles = (feature_tile, component_tile)
    return Uploaded(terms, form, tied, *tiles, rounded.level, rounded.lowest, anchor, moments_centre, peak_errors)
