"""Accuracy and speed on a GPU, beside those peers that are installed.

python -m benchmarks.gpu [accuracy] [iterations] [streaming]

With TRITON_INTERPRET=1 it runs on tiny inputs with no GPU, which checks this script and measures nothing.
"""

import logging
import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import stores
from benchmarks.passes import best_seconds
from daskgmm import GaussianMixture, open_data
from daskgmm.engine.reader import Reader
from daskgmm.engine.threads import thread_map
from daskgmm.errors import InputError
from daskgmm.kernels.devices import interpreted, require_device
from daskgmm.kernels.estep import expect
from daskgmm.kernels.result import Wanted
from daskgmm.model.block import Block
from daskgmm.model.covariances import Dense, Diagonal
from daskgmm.model.families import FAMILIES
from daskgmm.model.mixture import Mixture

try:
    require_device("cuda")
except InputError as error:
    print(error, file=sys.stderr)
    sys.exit(2)

import torch

from daskgmm.kernels.gpu.memory import DEVICE, gpu, staged

TINY = interpreted()
SHAPES = [("full", 16, 16), ("full", 64, 32), ("full", 128, 256), ("diag", 64, 256), ("diag", 128, 1024)]
ITERATIONS, REPEATS = 10, 3
if TINY:
    SHAPES, ITERATIONS, REPEATS = [("full", 3, 2), ("diag", 4, 2)], 1, 1


class Case(NamedTuple):
    name: str
    rows: np.ndarray
    mixture: Mixture


def cases(cells: float) -> Iterator[Case]:
    """Overlapping and separated clusters take different routes through the kernels."""
    for (family, n_features, n_components), layout in product(SHAPES, ("overlapping", "separated")):
        rng = np.random.default_rng(0)
        means = stores.centres(n_features, n_components) * (1 if layout == "overlapping" else n_features**0.5)
        if family == "full":
            roots = np.eye(n_features) + rng.normal(size=(n_components, n_features, n_features)) * 0.3 / n_features**0.5
            covariance: Any = Dense(roots @ roots.transpose(0, 2, 1))
        else:
            covariance = Diagonal(rng.uniform(0.5, 1.5, means.shape))
        mixture = Mixture(FAMILIES[family], np.full(n_components, 1 / n_components), means, covariance)
        components = rng.integers(n_components, size=128 if TINY else int(cells / n_features))
        name = f"{family}, D = {n_features}, K = {n_components}, {layout}, {len(components):,} rows"
        yield Case(name, mixture.draw(components, rng).astype(np.float32), mixture)


def accuracy(folder: Path | None, scale: float) -> None:
    print("Relative error against float64 on the CPU (target for the log-likelihood: 1e-6):")
    missed = False
    for name, rows, mixture in cases(2**23 * scale):
        right = e_step(rows.astype(np.float64), mixture, "cpu")
        ours, again = (e_step(rows, mixture, "cuda") for _ in range(2))
        error = abs(ours.log_likelihood / right.log_likelihood - 1)
        second = right.statistics.second
        moments = np.abs(ours.statistics.about(mixture.means).second - second).max() / np.abs(second).max()
        repeats = np.array_equal(ours.statistics.second, again.statistics.second)
        print(f"  {name}: log-likelihood {error:.1e}, second moments {moments:.1e}, same bits twice: {repeats}")
        if flash := flash_e_step(torch.from_numpy(rows).to(DEVICE), mixture):
            print(f"    Flash-GMM: log-likelihood {abs(flash() / right.log_likelihood - 1):.1e}")
        missed |= not (error <= 1e-6 and moments <= 1e-4 and repeats)
    if missed:
        sys.exit("The GPU's results are not accurate enough.")


def e_step(rows: np.ndarray, mixture: Mixture, device: str) -> Any:
    return expect(Block(rows, range(len(rows))), mixture, Wanted(statistics=True), device)


def iterations(folder: Path | None, scale: float) -> None:
    print("One EM iteration with the data on the GPU:")
    for name, rows, mixture in cases(2**26 * scale):
        ours = seconds_an_iteration(partial(fit_daskgmm, rows, mixture))
        with Reader(open_data(rows)) as reader:
            alone = warm_seconds(partial(reader.reduce, partial(statistics, mixture), "E-step"))
        print(f"  {name}: {ours * 1e3:.1f} ms (the E-step alone {alone * 1e3:.1f} ms)")
        tensor = torch.from_numpy(rows).to(DEVICE)
        for package, fit, target in PEERS:
            timing = find_spec(package) and partial(seconds_an_iteration, partial(fit, tensor, mixture))
            compare(package, timing, ours, target)
        flash = flash_e_step(tensor, mixture)
        target = 2 if mixture.family.name == "full" else 1
        compare("Flash-GMM's E-step", flash and partial(warm_seconds, flash), alone, target)


def statistics(mixture: Mixture, block: Block) -> Any:
    return expect(block, mixture, Wanted(statistics=True), "cuda").statistics


def compare(peer: str, timing: Callable[[], float] | None, ours: float, target: int) -> None:
    if timing is None:
        print(f"    {peer}: not installed")
        return
    try:
        theirs = timing()
    except (RuntimeError, ValueError) as error:  # Out of memory, or a covariance that float32 cannot factorise.
        print(f"    {peer}: failed with {type(error).__name__}: {str(error).splitlines()[0]}")
    else:
        print(f"    {peer}: {theirs * 1e3:.1f} ms, {theirs / ours:.1f}x ours (target {target}x)")
    torch.cuda.empty_cache()


def warm_seconds(action: Callable[[], Any]) -> float:
    """After a first call, which compiles. Every action ends by reading a result, so it waits for the GPU."""
    action()
    return best_seconds(action, REPEATS)


def seconds_an_iteration(fit: Callable[[int], Any]) -> float:
    """A long fit less a short one, so that starting up and the first copy to the GPU cancel."""
    with warnings.catch_warnings(action="ignore"):  # Nothing converges in so few iterations.
        short = warm_seconds(partial(fit, 1))
        return (best_seconds(partial(fit, 1 + ITERATIONS), REPEATS) - short) / ITERATIONS


def start_of(mixture: Mixture) -> dict[str, np.ndarray]:
    precisions = mixture.covariance.precisions if isinstance(mixture.covariance, Dense) else 1 / mixture.variances
    return {"weights_init": mixture.weights, "means_init": mixture.means, "precisions_init": precisions}


def on_gpu(array: np.ndarray) -> torch.Tensor:
    return torch.tensor(array, dtype=torch.float32, device=DEVICE)


def fit_daskgmm(rows: np.ndarray, mixture: Mixture, count: int) -> float:
    options = {"covariance_type": mixture.family.name, "max_iter": count, "tol": 0, "reg_covar": 1e-6}
    model = GaussianMixture(mixture.n_components, algorithm="em", device="cuda", **options, **start_of(mixture))
    assert model.fit(rows).n_iter_ == count
    return model.lower_bound_


def fit_sklearn(rows: torch.Tensor, mixture: Mixture, count: int) -> float:
    os.environ["SCIPY_ARRAY_API"] = "1"  # scikit-learn takes tensors only when this is set.
    from sklearn import config_context
    from sklearn.mixture import GaussianMixture

    options = {"covariance_type": mixture.family.name, "max_iter": count, "tol": 0, "init_params": "random"}
    start = {name: on_gpu(array) for name, array in start_of(mixture).items()}
    with config_context(array_api_dispatch=True):
        return float(GaussianMixture(mixture.n_components, **options, **start).fit(rows).lower_bound_)


def fit_torchgmm(rows: torch.Tensor, mixture: Mixture, count: int) -> float:
    from torchgmm.bayes import GaussianMixture

    logging.disable(logging.INFO)
    model = GaussianMixture(
        mixture.n_components,
        covariance_type=mixture.family.name,
        init_means=on_gpu(mixture.means),
        convergence_tolerance=0,
        trainer_params={"max_epochs": count, "accelerator": DEVICE.type, "devices": 1, "enable_progress_bar": False},
    )
    return model.fit(rows).nll_


def fit_pomegranate(rows: torch.Tensor, mixture: Mixture, count: int) -> float:
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    family = mixture.family.name
    spreads = zip(mixture.means, mixture.matrices() if family == "full" else mixture.variances, strict=True)
    parts = [Normal(on_gpu(mean), on_gpu(spread), family, check_data=False) for mean, spread in spreads]
    model = GeneralMixtureModel(parts, check_data=False).to(DEVICE)
    for _ in range(count):
        model.summarize(rows)
        model.from_summaries()
    return float(model.priors[0])


PEERS = [("sklearn", fit_sklearn, 10), ("torchgmm", fit_torchgmm, 2), ("pomegranate", fit_pomegranate, 2)]


def flash_e_step(rows: torch.Tensor, mixture: Mixture) -> Callable[[], float] | None:
    """The total log-likelihood by Flash-GMM's H100 kernels, if a checkout of it is on PYTHONPATH."""
    family = mixture.family.name
    if find_spec(module := f"flash_gmm_{family}_h100") is None:
        return None
    function = getattr(import_module(module), f"flash_gmm_estep_{family}")
    dense = isinstance(mixture.covariance, Dense)
    spread = np.linalg.cholesky(start_of(mixture)["precisions_init"]) if dense else np.log(mixture.variances)
    parameters = [on_gpu(array) for array in (mixture.means, spread, np.log(mixture.weights))]
    return lambda: float(function(rows, *parameters)[0].sum(dtype=torch.float64))


def streaming(folder: Path | None, scale: float) -> None:
    print("A pass of `python -m pipelines.fit` over Zarr that it cannot keep (target: 80% of the slowest part alone):")
    for family, n_features, n_components in SHAPES:
        chunk_rows, n_chunks = (64, 2) if TINY else (2**22 // n_features, int(512 * scale))
        size = 4 * n_features * chunk_rows * n_chunks
        with stores.scratch(folder, size) as path:
            store = stores.write_zarr(path / "data.zarr", chunk_rows * n_chunks, n_features, chunk_rows, n_components)
            flags = ["-k", str(n_components), "--covariance", family, *([] if TINY else ["--memory-limit", str(size)])]
            whole = seconds_an_iteration(partial(fit_by_command, store, flags))
            parts = parts_alone(store, family, stores.centres(n_features, n_components))
        listed = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in parts.items())
        print(
            f"  {family}, D = {n_features}, K = {n_components}, {size / 1e9:.1f} GB: {whole:.2f} s; {listed}:", end=""
        )
        print(f" {max(parts.values()) / whole:.0%}")


def fit_by_command(store: Path, flags: list[str], count: int) -> None:
    command = [sys.executable, "-m", "pipelines.fit", str(store), *flags, "--device", "cuda", "--algorithm", "em"]
    options = ["--init", "k-means++", "--n-init", "1", "--tol", "0", "--max-iter", str(count), "--quiet"]
    output = ["-o", str(store.with_name("run")), "--overwrite"]
    run = subprocess.run([*command, *options, *output], capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stderr)


def parts_alone(store: Path, family: str, means: np.ndarray) -> dict[str, float]:
    """Seconds a pass of reading, of copying blocks from memory, and of computing on blocks that are on the GPU."""
    source, (n_components, n_features) = open_data(store), means.shape
    with Reader(source, cache=False) as reader:
        reading = warm_seconds(partial(reader.reduce, len, "read"))
    blocks = [block for partition in source.partitions[:64] for block in partition.read()]
    share = sum(map(len, blocks)) / source.n_rows
    spheres = Dense(np.tile(np.eye(n_features), (n_components, 1, 1))) if family == "full" else Diagonal(means * 0 + 1)
    mixture = Mixture(FAMILIES[family], np.full(n_components, 1 / n_components), means, spheres)

    def copy(block: Block) -> None:
        pinned = staged(block.rows, torch.float32)
        with gpu().stream():
            pinned.to(DEVICE, non_blocking=True)

    copying = warm_seconds(partial(thread_map, copy, blocks))
    computing = warm_seconds(partial(thread_map, lambda block: statistics(mixture, block).mass.sum(), blocks))
    return {"reading": reading, "copying": copying / share, "computing": computing / share}


if __name__ == "__main__":
    print("Triton's interpreter: the times mean nothing." if TINY else torch.cuda.get_device_name(), end="\n\n")
    stores.run_parts(__doc__, [accuracy, iterations, streaming])
