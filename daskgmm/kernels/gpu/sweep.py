"""`cpu.sweep` on the GPU, for float32 rows: one copy in, two or three kernels and one wait for each block."""

import threading

import numpy as np
import torch

from daskgmm.errors import RunError
from daskgmm.kernels import cpu
from daskgmm.kernels.gpu.launch import Outputs, launch
from daskgmm.kernels.gpu.memory import DEVICE, Gpu, gpu, staged
from daskgmm.kernels.gpu.scores import Batch
from daskgmm.kernels.gpu.terms import Uploaded, upload
from daskgmm.kernels.result import Expectation, Wanted, weighted_total
from daskgmm.model.block import Block
from daskgmm.model.mixture import Mixture
from daskgmm.model.statistics import Statistics

# Rows x components, or rows x features, on a stream at once. This bounds memory and keeps indices in 32 bits.
_SLAB_CELLS = 1 << 25
# Threads take turns to upload a mixture and to queue kernels, so each is uploaded and compiled once.
_turn = threading.Lock()


def sweep(block: Block, mixture: Mixture, wanted: Wanted) -> Expectation:
    """For a block that is not empty. Rows with gaps, and rows too far out for float32, are left unscored."""
    try:
        with _turn:
            if "cuda" not in mixture.prepared:
                mixture.prepared["cuda"] = upload(mixture, DEVICE)
            device, uploaded = gpu(), mixture.prepared["cuda"]
        # A power of two, so that mixtures of similar sizes share the slabs that are kept.
        size = max(_SLAB_CELLS >> (max(uploaded.terms.anchors.shape) - 1).bit_length(), 1)
        if len(block) <= size:
            return _sweep_slab(device, block, slice(0, len(block)), mixture, wanted)
        result = Expectation.blank(len(block), mixture.n_components, wanted)
        for start in range(0, len(block), size):
            where = slice(start, start + size)
            result.absorb(_sweep_slab(device, block, where, mixture, wanted), where)
        return result
    except torch.OutOfMemoryError as error:
        raise RunError("The GPU ran out of memory: stop other work on it, or use device cpu.") from error


def _sweep_slab(device: Gpu, block: Block, where: slice, mixture: Mixture, wanted: Wanted) -> Expectation:
    uploaded, key = mixture.prepared["cuda"], f"cuda {where.start}:{where.stop}"
    weights = None if block.weights is None else block.weights[where]
    kept = block.copies.get(key)
    batch, unit = kept or _stage(block.rows[where], weights, None if block.labels is None else block.labels[where])
    with device.stream(), _turn:
        batch = Batch(*(None if part is None else part.to(DEVICE, non_blocking=True).contiguous() for part in batch))
        outputs = launch(batch._replace(labels=None) if mixture.owners is None else batch, uploaded, wanted)
        fetched = Outputs._make(None if part is None else part.to("cpu", non_blocking=True) for part in outputs)
    if not kept and device.budget.claim(batch.rows, sum(part.nbytes for part in batch if part is not None)):
        block.copies[key] = batch, unit
    return _expectation(fetched, uploaded, weights, unit)


def _stage(rows: np.ndarray, weights: np.ndarray | None, labels: np.ndarray | None) -> tuple[Batch, float]:
    unit = cpu.weight_unit(weights)
    batch = Batch(
        staged(rows, torch.float32),
        None if weights is None else staged(weights / unit, torch.float32),
        None if labels is None else staged(labels, torch.int32),
    )
    return batch, unit


def _expectation(outputs: Outputs, mixture: Uploaded, weights: np.ndarray | None, unit: float) -> Expectation:
    # Results for each row may be kept for long, so they are copied out of pinned memory.
    scores = np.add(outputs.scores.numpy(), mixture.level, dtype=np.float64)
    result = Expectation(scores, weighted_total(scores, weights), unit * float(outputs.ambiguities.numpy().sum()))
    result.components = None if outputs.components is None else outputs.components.numpy().copy()
    result.probabilities = None if outputs.probabilities is None else outputs.probabilities.numpy().copy()
    if outputs.sums is not None:
        statistics = _statistics(outputs.sums.numpy(), mixture)
        result.statistics = statistics if unit == 1 else statistics * unit
        result.log_likelihood += float(result.statistics.mass @ mixture.peak_errors)
    return result


def _statistics(sums: np.ndarray, mixture: Uploaded) -> Statistics:
    n_components, n_features = shape = mixture.anchor.shape
    mass, first, second = np.split(sums, [n_components, n_components * (1 + n_features)])
    second = second.reshape((-1, n_features, n_features) if mixture.form == "dense" else shape)
    anchor = mixture.anchor if mixture.moments_centre is None else mixture.moments_centre
    return Statistics(anchor, mass, first.reshape(shape), second).about(mixture.anchor)
