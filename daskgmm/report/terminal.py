"""A fit's events as lines and bars on stderr."""

import time

from daskgmm.fitting.em.stopping import RUNNING
from daskgmm.fitting.events import Event, Iterated, Notice, PassFinished, PassStarted, PhaseStarted, Progress
from daskgmm.report.progress import Meter
from daskgmm.report.text import duration, speed


class TerminalListener:
    """A line a pass, and a line every `interval` iterations of those that need no pass."""

    def __init__(self, meter: Meter, interval: int) -> None:
        self._meter, self._interval = meter, interval
        self._phase, self._phase_began = "", 0.0
        self._pass: PassFinished | None = None  # Waits for its likelihood.
        self._unsaid: Iterated | None = None
        self._first_pass = True

    def __call__(self, event: Event) -> None:
        match event:
            case Progress(done, total):
                self._meter.advance(done, total)
            case Iterated():
                self._iterated(event)
            case PassStarted(number, purpose, rows):
                if self._first_pass and purpose in ("survey", "principal axes"):  # A resumed fit has no survey.
                    for earlier in range(1, number):
                        self._meter.say(f"Pass {earlier}: read the data to open it")
                self._first_pass = False
                self._meter.begin(f"Pass {number}, {purpose}", rows)
            case PassFinished(number, "survey", rows, seconds):
                self._meter.say(f"Pass {number}: surveyed {rows:,} rows in {duration(seconds)}, {speed(rows, seconds)}")
            case PassFinished(number, "principal axes", rows, seconds):
                self._meter.say(f"Pass {number}: summed {rows:,} rows for the principal axes in {duration(seconds)}")
            case PassFinished():
                self._pass = event
                self._meter.begin("M-step")
            case PhaseStarted(name):
                self._enter(name)
            case Notice(text):
                self._meter.say(text)

    def _enter(self, phase: str) -> None:
        if self._phase == "starts":
            self._meter.say(f"Made the starts in {duration(time.perf_counter() - self._phase_began)}")
        if self._unsaid is not None:
            self._say_iteration(self._unsaid)
        self._phase, self._phase_began = phase, time.perf_counter()
        self._meter.begin("Making the starts" if phase == "starts" else phase.capitalize(), unit="candidates")

    def _iterated(self, event: Iterated) -> None:
        if (read := self._pass) is not None:
            self._pass = None
            pace = f"{duration(read.seconds)}, {speed(read.rows, read.seconds)}"
            self._meter.say(f"Pass {read.number}: {_standing(event)} ({pace})")
        elif event.iteration and event.iteration % self._interval == 0:
            self._say_iteration(event)
        else:
            self._unsaid = event

    def _say_iteration(self, event: Iterated) -> None:
        self._unsaid = None
        self._meter.say(f"Iteration {event.iteration}: {_standing(event)}")


def _standing(event: Iterated) -> str:
    text = f"log-likelihood {event.log_likelihood:.6f}" + (
        " a row" if event.gain is None else f", gain {event.gain:.1e}"
    )
    if len(event.standings) > 1:
        running = sum(standing.status == RUNNING for standing in event.standings)
        text += f", K={event.leader.n_components} leads, {running} of {len(event.standings)} running"
    return text
