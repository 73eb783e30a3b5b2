"""Ctrl-C and a batch system's SIGTERM as one exception, so that a command can clean up and say how to resume."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(KeyboardInterrupt):
    """A KeyboardInterrupt, so that no library mistakes it for a failure to retry."""

    def __init__(self, number: int) -> None:
        self.signal_name = signal.Signals(number).name
        super().__init__(self.signal_name)


@contextmanager
def interruptible() -> Iterator[None]:
    """Raise `Interrupted` at the first signal. A second ends the process at once, and its workers follow it."""

    def interrupt(number: int, frame: object) -> None:
        for each in STOP_SIGNALS:
            signal.signal(each, signal.SIG_DFL)
        raise Interrupted(number)

    previous = {each: signal.signal(each, interrupt) for each in STOP_SIGNALS}
    try:
        yield
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)
