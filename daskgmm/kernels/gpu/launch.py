"""Sizes the kernels' tiles, grids and buffers, and queues them on the current stream without waiting.

Every size follows from the shapes alone, so the order of the sums never depends on the GPU or on its load.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from triton import cdiv

from daskgmm.kernels.gpu.moments import Lists, expanded_moments, list_rows, listed_moments
from daskgmm.kernels.gpu.scores import DEPTH, Batch, Shares, score_rows
from daskgmm.kernels.gpu.terms import Uploaded
from daskgmm.kernels.result import Wanted

_TILE_ROWS = 128
# Rows are cut into segments until the moments have this many programs, several for each multiprocessor.
_PROGRAMS = 2048
_SHORTEST_SEGMENT = 4 * _TILE_ROWS


class Outputs(NamedTuple):
    scores: Tensor  # (n,), less the level
    ambiguities: Tensor  # one for each tile of rows
    components: Tensor | None
    probabilities: Tensor | None
    sums: Tensor | None  # mass, first and second moments, end to end


def launch(batch: Batch, mixture: Uploaded, wanted: Wanted) -> Outputs:
    (n_rows, n_features), n_components = batch.rows.shape, len(mixture.anchor)
    padded_components, padded_features = mixture.terms.anchors.shape
    n_tiles, empty = cdiv(n_rows, _TILE_ROWS), batch.rows.new_empty
    pitch = n_tiles * _TILE_ROWS
    shares = Shares(empty(padded_components, pitch), empty(pitch), empty(pitch))
    scores, ambiguities = empty(n_rows), empty(n_tiles, dtype=torch.float64)
    components = empty(n_rows, dtype=torch.int32) if wanted.components else None
    score_rows[(n_tiles,)](
        *(batch, mixture.terms, shares, scores, ambiguities, components, n_rows, n_components),
        LOWEST=mixture.lowest,
        FORM=mixture.form,
        TIED=mixture.tied,
        D=n_features,
        PADDED=padded_features,
        ROWS=_TILE_ROWS,
        FEATURES=mixture.feature_tile,
        COMPONENTS=mixture.component_tile,
        num_warps=8,
        num_stages=2,
        enable_fp_fusion=True,
    )
    probabilities = shares.joint[:n_components, :n_rows].T.softmax(1) if wanted.probabilities else None
    sums = None
    if wanted.statistics:
        segments = (_listed if mixture.moments_centre is None else _expanded)(batch.rows, mixture, shares)
        sums = segments.sum(0) if len(segments) > 1 else segments[0]
    return Outputs(scores, ambiguities, components, probabilities, sums)


def _segments(rows: Tensor, mixture: Uploaded, pitch: int, programs: int) -> tuple[int, Tensor]:
    """The rows in a segment, and room for each segment's sums."""
    segment_rows = max(cdiv(pitch // _TILE_ROWS, cdiv(_PROGRAMS, programs)) * _TILE_ROWS, _SHORTEST_SEGMENT)
    n_components, n_features = mixture.anchor.shape
    seconds = (1 if mixture.tied else n_components) * n_features ** (2 if mixture.form == "dense" else 1)
    size = n_components * (1 + n_features) + seconds
    return segment_rows, rows.new_empty(cdiv(pitch, segment_rows), size, dtype=torch.float64)


def _listed(rows: Tensor, mixture: Uploaded, shares: Shares) -> Tensor:
    (n_components, n_features), pitch, dense = mixture.anchor.shape, len(shares.tops), mixture.form == "dense"
    across = cdiv(n_features, mixture.feature_tile)
    programs = (1 if mixture.tied else n_components) * across ** (2 if dense else 1)
    segment_rows, sums = _segments(rows, mixture, pitch, programs)
    lists = Lists(
        rows.new_empty(n_components, pitch, dtype=torch.int32),
        rows.new_empty(n_components, pitch),
        rows.new_empty(n_components, len(sums), dtype=torch.int32),
    )
    list_rows[n_components, len(sums)](
        shares, mixture.terms, lists, pitch, segment_rows, _TILE_ROWS, num_warps=1, enable_fp_fusion=True
    )
    listed_moments[programs, len(sums)](
        *(rows, mixture.terms, lists, sums, sums.shape[1], n_components, pitch, segment_rows),
        DENSE=dense,
        TIED=mixture.tied,
        D=n_features,
        PADDED=across * mixture.feature_tile,
        FEATURES=mixture.feature_tile,
        STEP=DEPTH.value,
        num_warps=mixture.feature_tile // 16,
        num_stages=2,
        enable_fp_fusion=True,
    )
    return sums


def _expanded(rows: Tensor, mixture: Uploaded, shares: Shares) -> Tensor:
    (n_components, n_features), pitch = mixture.anchor.shape, len(shares.tops)
    feature_tile = min(mixture.feature_tile, 32)  # Two float64 totals of a wider tile would not fit the registers.
    programs = cdiv(n_components, mixture.component_tile) * cdiv(n_features, feature_tile)
    segment_rows, sums = _segments(rows, mixture, pitch, programs)
    expanded_moments[programs, len(sums)](
        *(rows, mixture.terms, shares, sums, sums.shape[1], n_components, pitch, segment_rows),
        D=n_features,
        FEATURES=feature_tile,
        COMPONENTS=mixture.component_tile,
        STEP=DEPTH.value,
        num_warps=mixture.component_tile // 16,
        num_stages=2,
        enable_fp_fusion=True,
    )
    return sums
