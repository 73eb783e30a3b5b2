"""The fit's side of the live page: it keeps a snapshot of the fit, and sends it to the scheduler now and then."""

import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from daskgmm.fitting.events import Event, Iterated, PassFinished, PassStarted, PhaseStarted, Progress
from daskgmm.report.text import shortened

if TYPE_CHECKING:
    from distributed import Client

TOPIC = "daskgmm"
_SEND_SECONDS = 0.4
_MOST_POINTS = 200  # in a plot, since the scheduler keeps a thousand snapshots


class LiveListener:
    """Hearing an event only stores it. A thread does the sending, so a busy scheduler never holds up the fit."""

    def __init__(self, client: "Client", source_name: str) -> None:
        self._client, self._source_name = client, shortened(source_name, 100)
        self._phase, self._curve, self._rates = "survey", list[tuple[int, float]](), list[tuple[int, float]]()
        self._latest: Iterated | None = None
        self._reading: tuple[int, float] | None = None  # The pass under way, and when it began.
        self._progress = Progress(0, 1)
        self._closed = threading.Event()
        self._sender = threading.Thread(target=self._keep_sending, name="daskgmm live page", daemon=True)
        self._sender.start()

    def __call__(self, event: Event) -> None:
        match event:
            case Progress():
                self._progress = event
            case Iterated(iteration, log_likelihood):
                if self._curve and iteration < self._curve[-1][0]:  # The held-out winner starts again on all rows.
                    self._curve = []
                self._latest = event
                self._curve.append((int(iteration), float(log_likelihood)))
            case PassStarted(number, _, rows):
                self._progress, self._reading = Progress(0, rows), (number, time.perf_counter())
            case PassFinished(number, _, rows, seconds):
                self._reading = None
                self._rates.append((number, rows / max(seconds, 1e-9)))
            case PhaseStarted(name):
                self._phase = name

    def close(self) -> None:
        self._phase, self._reading = "finished" if self._phase == "finish" else "stopped", None
        self._closed.set()
        self._sender.join(timeout=1)

    def _keep_sending(self) -> None:
        with suppress(Exception):  # If the scheduler has gone, the fit will say so itself.
            closed = False
            while not closed:
                closed = self._closed.wait(_SEND_SECONDS)
                self._client.log_event(TOPIC, self._snapshot())

    def _snapshot(self) -> dict[str, Any]:
        """In plain Python values, which are all that an event may hold."""
        latest, reading, progress, rates = self._latest, self._reading, self._progress, _thinned(self._rates)
        status = [self._source_name, self._phase]
        if reading is not None:
            status.append(f"pass {reading[0]}: {progress.done / max(progress.total, 1):.0%}")
            rates.append((reading[0], float(progress.done / (time.perf_counter() - reading[1]))))
        if latest is not None:
            status.append(f"K = {latest.leader.n_components}, log-likelihood {latest.log_likelihood:.6f} a row")
        return {
            "status": " · ".join(status),
            "curve": _thinned(self._curve),
            "rates": rates,
            "weights": sorted(latest.leader.weights, reverse=True)[:_MOST_POINTS] if latest else (),
            "candidates": [
                (int(each.n_components), each.covariance_type, float(each.criterion), each.status)
                for each in (latest.standings if latest else ())
            ],
        }


def _thinned(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """Evenly, keeping the last."""
    return points[:: -(len(points) // _MOST_POINTS + 1)][::-1]
