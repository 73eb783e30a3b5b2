"""device="cuda" against the reference. test_kernels.py runs these in a process of their own."""

import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from triton.runtime import interpreter

from daskgmm.kernels import estep
from daskgmm.kernels.gpu import sweep as gpu_sweep
from daskgmm.kernels.gpu.memory import gpu
from daskgmm.kernels.gpu.sweep import sweep
from daskgmm.kernels.result import Wanted
from daskgmm.model.block import Block
from tests import reference
from tests.examples import random_mixture

EVERYTHING = Wanted(statistics=True, components=True, probabilities=True)
STATISTICS = Wanted(statistics=True)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # The interpreter computes NaN with NumPy.


def to_tf32(values, half=0):
    return ((values.astype(np.float32).view(np.uint32) + np.uint32(half)) & np.uint32(0xFFFFE000)).view(np.float32)


def tensor_core_product(a, b, total):
    """Operands cut to 11 bits, and a sum cut toward zero after every 8 terms."""
    a, b = to_tf32(a).astype(float), to_tf32(b).astype(float)
    for start in range(0, len(b), 8):
        exact = total + a[:, start : start + 8] @ b[start : start + 8]
        total = (exact.view(np.uint64) >> 29 << 29).view(float)
    return total


@pytest.fixture(autouse=True)
def tensor_core_rounding(monkeypatch):
    """The interpreter multiplies in plain float32 whatever precision is asked for, which would hide a lesser one."""

    def create_dot(self, a, b, accumulator, precision, _):
        assert precision.name == "TF32x3"
        a_big, b_big = to_tf32(a.data, 0x1000), to_tf32(b.data, 0x1000)
        total = tensor_core_product(a_big, b.data - b_big, tensor_core_product(a.data - a_big, b_big, 0))
        total = tensor_core_product(a_big, b_big, np.where(np.isnan(total), 0, total))
        return interpreter.TensorHandle(total.astype(np.float32) + accumulator.data, accumulator.dtype.scalar)

    monkeypatch.setattr(interpreter.InterpreterBuilder, "create_dot", create_dot)


@pytest.fixture(autouse=True)
def poisoned_buffers(monkeypatch):
    """Fresh memory is often zero, which would hide a cell that is read but never written."""
    original = torch.Tensor.new_empty

    def new_empty(self, *shape, **options):
        tensor = original(self, *shape, **options)
        return tensor.fill_(np.nan if tensor.is_floating_point() else -(2**30))

    monkeypatch.setattr(torch.Tensor, "new_empty", new_empty)


def make_case(family, shape, spread, options=False, offset=0.0):
    """`spread` is how far the means lie from their centre in each feature, in deviations."""
    rng, (n_rows, n_components, n_features) = np.random.default_rng(1), shape
    mixture = random_mixture(rng, family, n_components, n_features, spread * n_features**0.5)
    mixture = replace(mixture, means=mixture.means + offset)
    components = rng.integers(n_components, size=n_rows)
    rows = mixture.draw(components, rng).astype("f4")
    if not options:
        return Block(rows, range(n_rows)), mixture
    weights = rng.exponential(1e50, n_rows) * (rng.random(n_rows) > 0.1)
    labels = np.where(rng.random(n_rows) < 0.3, -1, components // 2).astype(np.int32)
    mixture = replace(mixture, owners=np.arange(n_components) // 2)
    return Block(np.asfortranarray(rows), range(n_rows), weights, labels), mixture


def check_against_reference(result, block, mixture, tolerance=3e-5):
    allowed = None if block.labels is None else (block.labels[:, None] == mixture.owners) | (block.labels[:, None] < 0)
    right = reference.e_step(block.rows, mixture.weights, mixture.means, mixture.matrices(), block.weights, allowed)
    weights = np.ones(len(block)) if block.weights is None else block.weights
    assert_allclose(result.scores, right["scores"], rtol=2e-6, atol=2e-6)
    assert_allclose(result.log_likelihood, weights @ right["scores"], rtol=1e-6)
    assert_array_equal(result.components, right["shares"].argmax(1))
    assert_allclose(result.probabilities, right["shares"], atol=tolerance)
    assert_allclose(result.ambiguity, -weights @ np.log(right["shares"].max(1)), atol=tolerance * weights.sum())

    sums, close = result.statistics.about(mixture.means), {"atol": tolerance * right["mass"].max(), "rtol": 0}
    second = right["second"] if sums.second.ndim == 3 else right["second"].diagonal(axis1=1, axis2=2)
    assert_allclose(sums.mass, right["mass"], **close)
    assert_allclose(sums.first, right["first"], **close)
    assert_allclose(sums.second, second.sum(0, keepdims=True) if mixture.family.name == "tied" else second, **close)


@pytest.mark.parametrize("options", [False, True], ids=["", "weights, labels, columns"])
@pytest.mark.parametrize(
    ("family", "shape", "spread", "route"),
    [
        ("full", (1, 1, 1), 1, "dense, listed"),
        ("full", (600, 3, 5), 0.5, "dense, listed"),
        ("full", (70, 3, 20), 0.2, "dense, listed"),
        ("full", (70, 2, 131), 0.1, "dense, listed"),
        ("tied", (530, 3, 2), 1, "dense, listed"),
        ("tied", (50, 3, 70), 0.1, "dense, listed"),
        ("diag", (600, 3, 2), 0.5, "expanded, expanded"),
        ("diag", (40, 67, 70), 0.2, "expanded, expanded"),
        ("diag", (140, 5, 70), 1.5, "expanded, listed"),
        ("diag", (20, 66, 3), 30, "centred, listed"),
        ("spherical", (70, 4, 2), 7, "centred, expanded"),
        ("tied_diag", (70, 3, 17), 5, "centred, listed"),
        ("tied_spherical", (70, 17, 33), 0.3, "expanded, expanded"),
    ],
    ids=str,
)
def test_every_route_over_ragged_tiles(family, shape, spread, route, options):
    block, mixture = make_case(family, shape, spread, options)
    check_against_reference(sweep(block, mixture, EVERYTHING), block, mixture)
    uploaded = mixture.prepared["cuda"]
    assert route == f"{uploaded.form}, {'listed' if uploaded.moments_centre is None else 'expanded'}"


@pytest.mark.parametrize("family", ["full", "tied", "diag"])
@pytest.mark.parametrize(("spread", "offset"), [(0.5, 1e5), (1e5, 0)], ids=["far from zero", "far apart"])
def test_accurate_at_any_offset(family, spread, offset):
    block, mixture = make_case(family, (100, 3, 6), spread, offset=offset)
    check_against_reference(sweep(block, mixture, EVERYTHING), block, mixture)


@pytest.mark.parametrize(("reach", "form"), [(5.9, "expanded"), (6.1, "centred")])
def test_expanded_scores_keep_their_accuracy_up_to_the_guard(reach, form):
    block, mixture = make_case("tied_spherical", (128, 2, 128), 1)
    mixture = replace(mixture, means=np.sqrt(reach * mixture.variances) * [[1], [-1]])
    block = replace(block, rows=mixture.draw(np.arange(128) % 2, np.random.default_rng(2)).astype("f4"))
    check_against_reference(sweep(block, mixture, EVERYTHING), block, mixture)
    assert mixture.prepared["cuda"].form == form


@pytest.mark.parametrize(("family", "spread"), [("full", 1), ("diag", 0.5), ("diag", 20)])
def test_rows_it_cannot_score_add_nothing_and_are_redone(family, spread):
    block, mixture = make_case(family, (60, 3, 4), spread, options=True)
    block.rows[0, 1], block.rows[40, 3], block.rows[7] = np.nan, np.nan, 1e20
    result, usable = sweep(block, mixture, STATISTICS), np.setdiff1d(np.arange(60), [0, 7, 40])
    assert_array_equal(np.flatnonzero(~np.isnan(result.scores)), usable)
    without = sweep(block.take(usable), mixture, STATISTICS)
    assert_allclose(result.statistics.second, without.statistics.second, rtol=1e-4)
    assert_allclose(result.log_likelihood, without.log_likelihood, rtol=1e-6)

    block = block.take(np.delete(np.arange(60), 7))
    check_against_reference(estep.expect(block, mixture, EVERYTHING, "cuda"), block, mixture)


@pytest.mark.parametrize(
    ("family", "dtype", "scale", "n_rows"),
    [("full", "f8", 1, 20), ("factor", "f4", 1, 20), ("diag", "f4", 1e20, 20), ("full", "f4", 1, 0)],
    ids=["float64", "factors", "beyond float32", "empty"],
)
def test_what_the_kernels_do_not_cover_goes_to_the_cpu(family, dtype, scale, n_rows):
    block, mixture = make_case(family, (n_rows, 2, 3), scale)
    block = replace(block, rows=block.rows.astype(dtype))
    on_cpu, on_gpu = (estep.expect(block, mixture, STATISTICS, device) for device in ("cpu", "cuda"))
    assert_array_equal(on_gpu.scores, on_cpu.scores)
    assert_array_equal(on_gpu.statistics.second, on_cpu.statistics.second)
    assert "cuda" not in mixture.prepared


def test_a_long_block_goes_in_slabs(monkeypatch):
    monkeypatch.setattr(gpu_sweep, "_SLAB_CELLS", 16 * 128)
    block, mixture = make_case("full", (300, 3, 2), 1, options=True)
    for _ in ("copied", "kept"):
        check_against_reference(sweep(block, mixture, EVERYTHING), block, mixture)
    assert [len(batch.rows) for batch, _ in block.copies.values()] == [128, 128, 44]


def test_rows_stay_while_they_fit_and_their_block_lives(monkeypatch):
    (first, mixture), (second, _) = (make_case("diag", (50, 2, 2), 1) for _ in range(2))
    gc.collect()
    monkeypatch.setattr(gpu().budget, "free", first.rows.nbytes + 1)
    scores = sweep(first, mixture, Wanted()).scores
    assert_array_equal(sweep(second, mixture, Wanted()).scores, scores)
    assert not second.copies

    first.rows[:] = 0  # The host's rows are not read again.
    assert_array_equal(sweep(first, mixture, Wanted()).scores, scores)
    del first
    gc.collect()
    sweep(second, mixture, Wanted())
    assert second.copies


def test_threads_give_the_same_bits():
    block, mixture = make_case("full", (360, 2, 3), 1)
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda part: sweep(part, mixture, STATISTICS), block.split(60)))
    for part, result in zip(block.split(60), together, strict=True):
        assert_array_equal(result.statistics.second, sweep(part, mixture, STATISTICS).statistics.second)
