"""The first half of the E-step in one kernel: log-densities, label mask, normalise and weight.

D is the number of features and PADDED the same in whole tiles. Every product is `tf32x3`: three tensor-core
products of split operands, as accurate as one in float32. Tensor cores truncate as they add, so each product
is at most DEPTH long and the results are added outside them.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from daskgmm.kernels.gpu.terms import Terms

DEPTH = tl.constexpr(32)


class Batch(NamedTuple):
    rows: Any  # (n, D), in C order
    weights: Any  # (n,) at a mean of 1, or None
    labels: Any  # (n,), or None


class Shares(NamedTuple):
    """A weighted responsibility is exp(joint - top) x scale. `pitch` is n in whole tiles."""

    joint: Any  # (K padded, pitch)
    tops: Any  # (pitch,)
    scales: Any  # (pitch,), 0 for the padding and for unscored rows


@triton.jit
def load_rows(rows: tl.tensor, at: tl.tensor, present: tl.tensor, features: tl.tensor, D: tl.constexpr) -> tl.tensor:
    mask = present[:, None] & (features < D)[None, :]
    return tl.load(rows + at[:, None] * D + features[None, :], mask, other=0.0)


@triton.jit
def _dense_log_joint(
    rows: tl.tensor,
    at: tl.tensor,
    present: tl.tensor,
    terms: Terms,
    k: tl.tensor,
    D: tl.constexpr,
    PADDED: tl.constexpr,
    FEATURES: tl.constexpr,
    TIED: tl.constexpr,
) -> tl.tensor:
    """Rows are centred on the component before any product, which is exact at any offset."""
    STEP: tl.constexpr = min(FEATURES, DEPTH)
    whitener = terms.slopes + tl.cast(0 if TIED else k, tl.int64) * (PADDED * PADDED)
    distances = tl.zeros(at.shape, tl.float32)
    for i in range(0, PADDED, FEATURES):
        outputs = i + tl.arange(0, FEATURES)
        whitened = tl.zeros((at.shape[0], FEATURES), tl.float32)
        for j in range(0, tl.minimum(i + FEATURES, D), STEP):  # The whitener is lower-triangular.
            features = j + tl.arange(0, STEP)
            anchor = tl.load(terms.anchors + k * PADDED + features)
            deviations = load_rows(rows, at, present, features, D) - anchor[None, :]
            slopes = tl.load(whitener + outputs[None, :] * PADDED + features[:, None])
            whitened += tl.dot(deviations, slopes, input_precision="tf32x3")
        whitened += tl.load(terms.biases + k * PADDED + outputs)[None, :]
        distances += tl.sum(whitened * whitened, 1)
    return (tl.load(terms.peaks + k) - distances)[:, None]


@triton.jit
def _expanded_log_joint(
    rows: tl.tensor,
    at: tl.tensor,
    present: tl.tensor,
    terms: Terms,
    ks: tl.tensor,
    D: tl.constexpr,
    PADDED: tl.constexpr,
    FEATURES: tl.constexpr,
) -> tl.tensor:
    STEP: tl.constexpr = min(FEATURES, DEPTH)
    total = tl.zeros((at.shape[0], ks.shape[0]), tl.float32)
    for j in range(0, D, STEP):
        features = j + tl.arange(0, STEP)
        centred = load_rows(rows, at, present, features, D) - tl.load(terms.centre + features)[None, :]
        cells = ks[None, :] * PADDED + features[:, None]
        total += tl.dot(centred, tl.load(terms.biases + cells), input_precision="tf32x3")
        total -= tl.dot(centred * centred, tl.load(terms.slopes + cells), input_precision="tf32x3")
    return total + tl.load(terms.peaks + ks)[None, :]


@triton.jit
def _centred_log_joint(
    rows: tl.tensor,
    at: tl.tensor,
    present: tl.tensor,
    terms: Terms,
    ks: tl.tensor,
    n_components: tl.tensor,
    D: tl.constexpr,
) -> tl.tensor:
    """Exact at any offset, without tensor cores."""
    width = tl.cdiv(n_components, ks.shape[0]) * ks.shape[0]
    distances = tl.zeros((at.shape[0], ks.shape[0]), tl.float32)
    for j in tl.range(D, loop_unroll_factor=4):
        anchors = terms.slopes + 3 * j * width + ks[None, :]
        deviations = tl.load(rows + at[:, None] * D + j, present[:, None], other=0.0) - tl.load(anchors)
        whitened = deviations * tl.load(anchors + width) + tl.load(anchors + 2 * width)
        distances += whitened * whitened
    return tl.load(terms.peaks + ks)[None, :] - distances


@triton.jit(do_not_specialize=["n_rows", "n_components"])
def score_rows(
    batch: Batch,
    terms: Terms,
    shares: Shares,
    scores: tl.tensor,
    ambiguities: tl.tensor,
    components: tl.tensor,
    n_rows: tl.tensor,
    n_components: tl.tensor,
    LOWEST: tl.constexpr,
    FORM: tl.constexpr,
    TIED: tl.constexpr,
    D: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    FEATURES: tl.constexpr,
    COMPONENTS: tl.constexpr,
) -> None:
    """A program takes a tile of rows through every component, keeping a running log-sum-exp."""
    at = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    present, pitch = at < n_rows, tl.num_programs(0) * ROWS
    top = tl.full((ROWS,), -3e38, tl.float32)  # Finite, so that a masked component gives exp(-inf) and not NaN.
    total, best = tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS,), tl.int32)
    for k in range(0, n_components, COMPONENTS):
        ks = k + tl.arange(0, COMPONENTS)
        if FORM == "dense":
            joint = _dense_log_joint(batch.rows, at, present, terms, k, D, PADDED, FEATURES, TIED)
        elif FORM == "expanded":
            joint = _expanded_log_joint(batch.rows, at, present, terms, ks, D, PADDED, FEATURES)
        else:
            joint = _centred_log_joint(batch.rows, at, present, terms, ks, n_components, D)
        if batch.labels is not None:
            labels = tl.load(batch.labels + at, present, other=-1)[:, None]
            joint = tl.where((labels < 0) | (labels == tl.load(terms.owners + ks)[None, :]), joint, -float("inf"))
        tl.store(shares.joint + ks[None, :] * pitch + at[:, None], joint)
        highest = tl.max(joint, 1)
        if components is not None:
            leader = tl.min(tl.where(joint == highest[:, None], ks[None, :], n_components), 1)
            best = tl.where(highest > top, leader, best)
        highest = tl.maximum(highest, top)
        total = total * tl.exp(top - highest) + tl.sum(tl.exp(joint - highest[:, None]), 1)
        top = highest

    spread = tl.log(total)  # NaN if any log-density is, which the maximum would hide.
    scored = present & (top + spread > LOWEST)
    weights = 1.0 if batch.weights is None else tl.load(batch.weights + at, present, other=0.0)
    tl.store(shares.tops + at, top)
    tl.store(shares.scales + at, tl.where(scored, weights / total, 0.0))
    tl.store(scores + at, tl.where(scored, top + spread, float("nan")), present)
    tl.store(ambiguities + tl.program_id(0), tl.sum(tl.where(scored, weights * spread, 0.0).to(tl.float64)))
    if components is not None:
        tl.store(components + at, best, present)
