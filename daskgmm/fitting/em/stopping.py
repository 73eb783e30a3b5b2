"""Stop on the gain that remains, not on the last step: EM's steps can be small for a long way.

Tolerances depend on the data and the model, never on the passes or the time spent. Gains are per row.
"""

from collections.abc import Sequence

RUNNING, CONVERGED, CAPPED, STALLED = "running", "converged", "iteration cap", "stalled"
TROUBLE, DROPPED = "numerical trouble", "dropped"

LOOSEST = 3e-5  # It leaves a mean within 0.008 standard deviations of the optimum.
_OVERFITTING_SHARE = 0.05
HUGE_MODEL = 1000  # parameters
_IN_ALL = 0.01  # A total log-likelihood is read to two decimals.
_RESOLVABLE = {4: 2e-7, 8: 2e-8}  # by the size of a float
SLOWEST_ITERATIONS = 1000  # No gain is taken to last for more.
WINDOW = 4  # Iterations whose gains are summed, since accelerated ones are erratic.


def negligible(n_parameters: int, n_rows: float) -> float:
    """Overfitting alone raises the log-likelihood by about 0.5 a parameter, so much less is not worth chasing."""
    return _OVERFITTING_SHARE * n_parameters / 2 / n_rows


def default_tolerance(n_parameters: int, n_rows: float, n_sampled: int | None, itemsize: int) -> float:
    """`n_sampled` is the size of the sample if each step takes a pass, which must remove nearly all of its error."""
    wanted = _IN_ALL / n_rows if n_sampled is None else negligible(n_parameters, n_sampled)
    tolerance = min(max(wanted, _RESOLVABLE[itemsize]), LOOSEST)
    return max(tolerance, negligible(n_parameters, n_rows)) if n_parameters >= HUGE_MODEL else tolerance


def remaining_gain(gains: Sequence[float]) -> float:
    """The sum of the gains to come, if they keep decaying as they did from one window of steps to the next."""
    if not gains:
        return float("inf")
    bound = SLOWEST_ITERATIONS * max(abs(gain) for gain in gains[-2:])
    if len(gains) < 2 * WINDOW:
        return bound
    return min(bound, geometric_sum(abs(sum(gains[-WINDOW:])), abs(sum(gains[-2 * WINDOW : -WINDOW])), WINDOW))


def geometric_sum(term: float, previous: float, iterations: float) -> float:
    """Of the series from `term` on. Each term is the gain of that many plain `iterations`."""
    decay = term / previous if previous > 0 else 1
    return term / max(1 - decay, min(iterations / SLOWEST_ITERATIONS, 1))


def verdict(gains: Sequence[float], tolerance: float) -> str:
    """A step that loses is never convergence. Rounding explains a small loss, and nothing a large one."""
    if not gains[-1] >= 0:
        return RUNNING if gains[-1] > -LOOSEST else STALLED
    return CONVERGED if remaining_gain(gains) < tolerance else RUNNING
