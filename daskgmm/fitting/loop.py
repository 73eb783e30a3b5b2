"""The EM loop."""

from itertools import islice

from daskgmm.engine.threads import thread_map
from daskgmm.fitting.criteria import drop_hopeless, leader, standing
from daskgmm.fitting.events import Iterated, Listener, StateReached
from daskgmm.fitting.passes import Passes
from daskgmm.fitting.problem import Problem
from daskgmm.fitting.state import FitState, Track
from daskgmm.fitting.steps import advance
from daskgmm.fitting.stopping import RUNNING


def run_em(state: FitState, problem: Problem, passes: Passes, emit: Listener | None) -> FitState:
    """Iterate every track until it has finished. They share each pass."""
    corrects = problem.settings.algorithm == "auto"
    while any(track.proposals for track in state.current):
        # E-step: the expected sufficient statistics of all the rows, under each proposed mixture.
        proposals = [mixture for track in state.current for mixture in track.proposals]
        keep_worst = [corrects or track.status != RUNNING for track in state.current for _ in track.proposals]
        results = iter(passes.evaluate(proposals, keep_worst, problem))
        evaluated = [(track, list(islice(results, len(track.proposals)))) for track in state.current]

        # M-step: from those statistics, the next mixtures to propose.
        tracks = thread_map(lambda pair: advance(*pair, problem) if pair[1] else pair[0], evaluated)
        state = state.with_current(drop_hopeless(tuple(tracks), problem), passes.count)
        if emit is not None:
            emit(StateReached(state))
            emit(_report(state.current, problem))
    return state


def _report(tracks: tuple[Track, ...], problem: Problem) -> Iterated:
    best = leader(tracks, problem)
    gain = best.history[-1] - best.history[-2] if len(best.history) > 1 else None
    standings = tuple(standing(track, problem) for track in tracks)
    iteration = max(len(track.history) for track in tracks) - 1
    return Iterated(iteration, problem.in_user_units(best.history[-1]), gain, standings[tracks.index(best)], standings)
