"""Checkpoints: the fit's state after every pass, beside its survey, which is large and is written once."""

import json
import os
import time
from dataclasses import fields, is_dataclass
from types import TracebackType
from typing import Any, Self

import numpy as np

from daskgmm.errors import InputError
from daskgmm.fitting.events import Event, StateReached
from daskgmm.fitting.points import Point
from daskgmm.fitting.search import Agreement
from daskgmm.fitting.settings import Settings
from daskgmm.fitting.state import Evaluation, FitState, Track
from daskgmm.fitting.survey import Survey
from daskgmm.model.block import Block
from daskgmm.model.covariances import Dense, Diagonal, LowRank
from daskgmm.model.families import FAMILIES, Family
from daskgmm.model.features import Features, Transform
from daskgmm.model.mixture import Mixture
from daskgmm.model.mstep import Regularizer
from daskgmm.model.statistics import Statistics
from daskgmm.sources.files import locate, shown
from daskgmm.sources.source import Source
from daskgmm.storage.archive import Location, read_archive, write_archive
from daskgmm.storage.atomic import remove_file

# The only types that a checkpoint can name. Their field names are part of the format.
_TYPES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        Track,
        Evaluation,
        Point,
        Agreement,
        Survey,
        Regularizer,
        Statistics,
        Mixture,
        Dense,
        Diagonal,
        LowRank,
        Block,
        Features,
        Transform,
    )
}
_QUIET_SECONDS = 5.0


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.ndarray | range):
        arrays[name := f"array_{len(arrays)}"] = np.asarray(value)
        return {"array": name}
    if isinstance(value, Family):
        return {"family": value.name}
    if type(value).__name__ in _TYPES:
        names = [field.name for field in fields(value) if field.init] if is_dataclass(value) else value._fields
        return {"type": type(value).__name__, "fields": {name: _encode(getattr(value, name), arrays) for name in names}}
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, tuple):
        return {"tuple": [_encode(item, arrays) for item in value]}
    return value.item() if isinstance(value, np.generic) else value


def _decode(stored: Any, arrays: dict[str, np.ndarray]) -> Any:
    match stored:
        case {"array": name}:
            return arrays[name]
        case {"family": name}:
            return FAMILIES[name]
        case {"type": name, "fields": values}:
            return _TYPES[name](**{key: _decode(value, arrays) for key, value in values.items()})
        case {"dict": items}:
            return {key: _decode(value, arrays) for key, value in items.items()}
        case {"tuple": items}:
            return tuple(_decode(item, arrays) for item in items)
    return stored


class Checkpoint:
    """A listener that saves the states it hears of. As a context manager, it saves the last one on an interrupt."""

    def __init__(self, path: Location, source: Source, settings: Settings) -> None:
        self._path, self._survey_path = self.files(path)
        # A fit may resume on another kind of device.
        described = {name: value for name, value in settings.describe().items() if name != "device"}
        self._identity = json.loads(json.dumps({**source.fingerprint(), **described}))
        self._saved: FitState | None = None
        self._latest: FitState | None = None
        self._saved_at = 0.0

    @staticmethod
    def files(path: Location) -> tuple[str, str]:
        return os.fspath(path), f"{os.fspath(path).removesuffix('.npz')}.survey.npz"

    @classmethod
    def remove(cls, path: Location) -> None:
        for file in cls.files(path):
            remove_file(file)

    def load(self) -> FitState | None:
        """The state to resume from, if there is one. One from other data or settings is refused."""
        filesystem, location = locate(self._path)
        if filesystem.exists(location):
            self._saved = FitState(**self._read(self._path), survey=self._read(self._survey_path))
        return self._saved

    def __call__(self, event: Event) -> None:
        if isinstance(event, StateReached):
            self._latest, saved = event.state, self._saved
            # Iterations in memory come too fast to save each.
            milestone = saved is None or saved.passes != event.state.passes or not saved.tracks
            if milestone or time.monotonic() - self._saved_at > _QUIET_SECONDS:
                self._save(event.state)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, KeyboardInterrupt) and self._latest is not None and self._latest is not self._saved:
            self._save(self._latest)

    def _save(self, state: FitState) -> None:
        if self._saved is None:
            self._write(self._survey_path, state.survey)
        self._write(self._path, {name: value for name, value in vars(state).items() if name != "survey"})
        self._saved, self._saved_at = state, time.monotonic()

    def _write(self, path: str, value: Any) -> None:
        arrays: dict[str, np.ndarray] = {}
        write_archive(path, "checkpoint", {"identity": self._identity, "value": _encode(value, arrays)}, arrays)

    def _read(self, path: str) -> Any:
        header, arrays = read_archive(path, "checkpoint")
        differences = [
            f"{name} was {header['identity'].get(name)!r} and is now {value!r}"
            for name, value in self._identity.items()
            if header["identity"].get(name) != value
        ]
        if differences:
            raise InputError(
                f"The checkpoint {shown(*locate(path))} is from another fit: {'; '.join(differences)}. "
                "Repeat that fit to resume it, or start afresh: --overwrite, another folder, or delete the checkpoint."
            )
        return _decode(header["value"], arrays)
