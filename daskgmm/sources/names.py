"""Finding a user's names among a dataset's fields."""

import difflib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from daskgmm.errors import InputError
from daskgmm.sources.dataset import MATRIX, ON_REQUEST, Dataset, Field
from daskgmm.sources.options import Names
from daskgmm.text import listing


class Ref(NamedTuple):
    """A field, or some of its parts."""

    field: Field
    part: Any = None  # None, an index, a slice or a list of indices.

    @property
    def width(self) -> int:
        """The number of features in a run."""
        if self.part is None:
            return 1
        return len(self.field.features[self.part] if isinstance(self.part, slice) else self.part)


class Catalogue:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    @cached_property
    def refs(self) -> dict[str, Ref]:
        fields = self.dataset.fields
        parts = {name: Ref(field, index) for field in fields for index, name in enumerate(field.parts or ())}
        return {field.name: Ref(field) for field in fields if field.name != MATRIX} | parts

    @cached_property
    def listed(self) -> list[str]:
        """The names that are in the data itself."""
        return [name for name, ref in self.refs.items() if ref.field.aside != ON_REQUEST]

    def find(self, name: str, option: str) -> Ref:
        if name not in self.refs:
            close = difflib.get_close_matches(name, [*self.refs][:5000], 1)
            close = [known for known in self.refs if known.strip().lower() == name.strip().lower()] or close
            hint = f"did you mean {close[0]!r}? It has" if close else "it has"
            raise InputError(
                f"{self.dataset.name} has no column {name!r} ({option}): {hint} {listing(self.listed, 20)}"
            )
        return self.refs[name]

    def single(self, name: str, option: str) -> Ref:
        """A column with one value a row."""
        ref = self.find(name, option)
        if ref.part is None and ref.field.parts is not None:
            raise InputError(f"{name!r} has several values a row ({option}): name one, such as {ref.field.parts[0]!r}")
        return ref

    def match(self, names: Names | None, option: str) -> list[str]:
        """Known names, from names, positions and patterns with `*`."""
        if isinstance(names, str):
            names = (names,) if names in self.refs else tuple(name.strip() for name in names.split(",") if name.strip())
        found = []
        for name in map(str, names or ()):
            if name not in self.refs and not self.dataset.named and f"x{name}" in self.refs:
                name = f"x{name}"
            pattern = name.replace("[", "[[]")
            matches = [known for known in self.listed if fnmatchcase(known, pattern)] if "*" in name else []
            wholes = set(matches)
            matches = [m for m in matches if self.refs[m].part is None or self.refs[m].field.name not in wholes]
            if not matches:
                self.find(name, option)
            found += matches or [name]
        return list(dict.fromkeys(found))

    def features(self, names: Names | None, option: str) -> list[str]:
        """Like `match`, with a field of several parts standing for them all."""
        refs = [(name, self.refs[name]) for name in self.match(names, option)]
        parts = (part for name, ref in refs for part in (ref.field.features if ref.part is None else [name]))
        return list(dict.fromkeys(parts))

    def runs(self, features: tuple[str, ...]) -> tuple[Ref, ...]:
        """The features as few reads: neighbours from one field are taken together."""
        first = self.dataset.fields[0]
        if features == first.parts:
            return (Ref(first, slice(0, len(features))),)
        groups = groupby((self.refs[name] for name in features), lambda ref: ref.field)
        return tuple(Ref(field, _compact([ref.part for ref in group])) for field, group in groups)


def _compact(parts: Sequence[Any]) -> Any:
    if parts[0] is None:
        return None
    return slice(parts[0], parts[-1] + 1) if list(parts) == list(range(parts[0], parts[-1] + 1)) else list(parts)
