"""Stop on the gain that remains, not on the last step: EM's steps can be small for a long way."""

from collections.abc import Sequence

RUNNING, CONVERGED, CAPPED, TROUBLE, DROPPED = "running", "converged", "iteration cap", "numerical trouble", "dropped"

_SLOWEST_DECAY = 0.99
_WINDOW = 4


def remaining_gain(gains: Sequence[float]) -> float:
    """The sum of the gains to come, if they keep decaying as they did from one window of steps to the next."""
    if not gains:
        return float("inf")
    # No decay is slower than this, so a step that small settles it.
    bound = 1000 * max(abs(gain) for gain in gains[-2:])
    if len(gains) < 2 * _WINDOW:
        return bound
    earlier, latest = abs(sum(gains[-2 * _WINDOW : -_WINDOW])), abs(sum(gains[-_WINDOW:]))
    decay = min(latest / earlier, _SLOWEST_DECAY) if earlier else _SLOWEST_DECAY
    return min(bound, latest / (1 - decay))


def default_tolerance(population: float, single_precision: bool) -> float:
    """In nats a row: a hundredth of a nat in all, far inside sampling error, where the arithmetic can resolve it."""
    return min(1e-5, max(0.01 / population, 2e-7 if single_precision else 2e-8))
