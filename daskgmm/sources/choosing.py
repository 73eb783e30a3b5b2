"""Which columns are the features. In a file whose user named none, they are vetted first."""

import re
import shlex
from collections.abc import Collection
from contextlib import closing
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

import numpy as np

from daskgmm.errors import InputError
from daskgmm.model.features import Features
from daskgmm.sources.building import build
from daskgmm.sources.dataset import ON_REQUEST, Dataset, Request, is_lazy
from daskgmm.sources.names import Catalogue
from daskgmm.sources.options import GAP_WORDS, Options, as_number
from daskgmm.sources.values import plain
from daskgmm.text import listing

_PROBE_ROWS = 20_000
_ID_NAME = re.compile(r"(?i:(.*[_ .-])?(id|uid|idx|index|key)|row_?(names?|num(ber)?)?|obj_?id)|.*[a-z](Id|ID)")
_NUMBER_LIKE = re.compile(r"[\s'(]*[-+−<>~]?\s*[$€£¥]?\s*[-+−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?\s*[-%$€£¥)]?\s*")
_UNITS = re.compile(r"\s*[-+]?\d[\d.,]*\s+[^\W\d]{1,4}\s*")


class Choice(NamedTuple):
    columns: tuple[str, ...]
    notices: tuple[str, ...] = ()
    passes: int = 0


def choose_columns(catalogue: Catalogue, options: Options, vet: bool = True) -> Choice:
    dataset = catalogue.dataset
    errors = catalogue.features(tuple(options.error_columns), "--errors")
    barred = {*options.roles, *errors, *catalogue.features(options.exclude, "--exclude")}
    if options.columns is not None:
        choice = Choice(tuple(name for name in catalogue.features(options.columns, "--columns") if name not in barred))
        require_numbers(catalogue, choice.columns)
    else:
        choice = _default_columns(catalogue, options, barred, vet)
    if vet and choice.columns and dataset.feature_dim and (len(dataset.dims) > 1 or dataset.feature_coord is not None):
        choice = _without_empty_levels(catalogue, choice, options)
    if not choice.columns:
        reason = " ".join(choice.notices) or f"It has {listing(catalogue.listed)}."
        raise InputError(f"{dataset.name} has no numeric columns left to fit. {reason} Name some with --columns")
    return choice


def require_numbers(catalogue: Catalogue, columns: tuple[str, ...]) -> None:
    for name in columns:
        field = catalogue.refs[name].field
        if field.kind == "text":
            _refuse_numbers_as_text(catalogue.dataset, name)
        if field.kind != "number":
            held = {"text": "text (strings)", "date": "dates or times"}.get(
                field.kind, "values that are not real numbers"
            )
            raise InputError(f"column {name!r} holds {held}: convert it to numbers, or leave it out with --exclude")


def _default_columns(catalogue: Catalogue, options: Options, barred: set[str], vet: bool) -> Choice:
    dataset = catalogue.dataset
    fields = [field for field in dataset.fields if field.aside not in ("coordinate", "position", ON_REQUEST)]
    if barred:
        fields = [field for field in fields if not barred.issuperset(field.features)]
    left_out = {field.name: field.aside for field in fields if field.aside}
    passes = 0
    if dataset.stored:
        for field in fields:
            if field.kind == "text" and not field.aside and vet:
                _refuse_numbers_as_text(dataset, field.name)
            if field.kind != "number":
                left_out.setdefault(field.name, {"other": "not numeric"}.get(field.kind, field.kind))
        single = [field.name for field in fields if field.name not in left_out and field.parts is None]
        if single and vet:
            constant, passes = _vet(catalogue, single, options)
            left_out |= dict.fromkeys(constant, "constant")
    used = [field for field in fields if field.name not in left_out]
    if len(used) == 1 and not barred:
        columns = used[0].features
    else:
        columns = tuple(name for field in used for name in field.features if name not in barred)
    if any(field.kind != "number" for field in used):
        require_numbers(catalogue, columns)
    notices = dataset.notices
    if dataset.stored and dataset.named and used and left_out:
        notices += (f"Using the numeric columns: {listing((field.name for field in used), 30)}.",)
    if left_out:
        reasons = groupby(sorted(left_out, key=left_out.__getitem__), left_out.__getitem__)
        notices += (f"Left out: {'; '.join(f'{listing(names)} ({reason})' for reason, names in reasons)}.",)
    return Choice(columns, notices, passes)


def _without_empty_levels(catalogue: Catalogue, choice: Choice, options: Options) -> Choice:
    """Such as depths below the deepest sea floor. One that was asked for by its own name stays."""
    asked = set(catalogue.match(options.columns, "--columns"))
    levels = [name for name in choice.columns if catalogue.refs[name].part is not None and name not in asked]
    if not levels:
        return choice
    seen = np.zeros(len(levels), bool)
    reading = Options(where=options.where, missing_values=options.missing_values)
    with closing(_scan(catalogue, levels, reading)) as blocks:
        for rows in blocks:
            seen |= ~np.isnan(rows).all(axis=0)
            if seen.all():
                return choice
    empty = dict.fromkeys(name for name, observed in zip(levels, seen, strict=True) if not observed)
    columns = tuple(name for name in choice.columns if name not in empty)
    if not columns:
        return choice  # The fit says why there is nothing to fit.
    return Choice(columns, (*choice.notices, f"Left out, having no values: {listing(empty)}."), choice.passes + 1)


def _vet(catalogue: Catalogue, names: list[str], options: Options) -> tuple[list[str], int]:
    """Refuse identifiers; return the constant columns, and the passes that finding them took."""
    pinned = set()
    if options.where is not None:
        from daskgmm.sources.where import Where

        pinned = Where(options.where).pinned
    constant = [name for name in names if name in pinned or catalogue.dataset.known_constant(name)]
    unsettled = [name for name in names if name not in constant]
    reading = Options(where=options.where, missing_values=options.missing_values)
    if not unsettled:
        return constant, 0
    with closing(_scan(catalogue, unsettled, reading)) as blocks:
        first = next(blocks, None)
    if first is None:
        raise InputError(f"no row of {catalogue.dataset.name} passes --where {options.where!r}: loosen it")
    if catalogue.dataset.grid is None:
        _refuse_identifiers(dict(zip(unsettled, first[:_PROBE_ROWS].T, strict=True)), options)
    # Nearly every column varies at once. The few that have not are followed until they do.
    unsettled = [name for name, varies in zip(unsettled, np.less(*_extent(first)), strict=True) if not varies]
    if unsettled:
        low, high = np.full((2, len(unsettled)), np.nan)
        with closing(_scan(catalogue, unsettled, reading)) as blocks:
            for rows in blocks:
                low, high = _extent(np.vstack([low, high, *_extent(rows)]))
                if (low < high).all():
                    return constant, 0
        constant += [name for name, varies in zip(unsettled, low < high, strict=True) if not varies]
    return constant, int(bool(unsettled))


def _extent(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.fmin.reduce(rows), np.fmax.reduce(rows)


def _scan(catalogue: Catalogue, names: list[str], options: Options) -> Any:
    """The non-empty blocks' rows: the first partition's, then from the end, where sorted data differs most."""
    first, *rest = build(None, catalogue, tuple(names), Features(tuple(names)), options).partitions
    for partition in [first, *rest[::-1]]:
        blocks = (partition.compute() if is_lazy(partition) else partition).read()
        yield from (block.rows for block in blocks if len(block))


def _refuse_identifiers(columns: dict[str, np.ndarray], options: Options) -> None:
    found = [name for name, values in columns.items() if _is_identifier(name, values[~np.isnan(values)])]
    if found:
        already = [options.exclude] if isinstance(options.exclude, str) else map(str, options.exclude or ())
        flag = ",".join([*already, *found])
        raise InputError(
            f"{listing(map(repr, found))} {'look like identifiers' if len(found) > 1 else 'looks like an identifier'}, "
            f"which would distort the clusters: add --exclude {shlex.quote(flag)}, or name the features with --columns"
        )


def _is_identifier(name: str, values: np.ndarray) -> bool:
    """Whole numbers under a name like `user_id`, or that count the rows off."""
    if len(values) < 2 or not np.isfinite(values).all() or (values != np.round(values)).any():
        return False
    distinct, steps = len(np.unique(values)), np.diff(values)
    if _ID_NAME.fullmatch(name):
        # A heat_index or a musical key is a measurement, and repeats.
        return distinct > 1 if name.lower().endswith("id") else distinct == len(values)
    if distinct < len(values) or len(values) < 20:
        return False
    return bool(np.ptp(values) < 1.25 * len(values) or (len(values) >= 1000 and (steps > 0).all()))


def _refuse_numbers_as_text(dataset: Dataset, name: str) -> None:
    """Leaving such a column out as text would quietly change the fit."""
    if not (dataset.stored or dataset.in_memory):
        return
    with closing(_texts(dataset, name)) as batches:
        texts: list[str] = next(batches, [])
        # By distinct values too, for a column that is mostly one marker of gaps.
        if not (_mostly_numbers(texts) or _mostly_numbers(set(texts))):
            return
        odd = None
        for text in chain(texts, chain.from_iterable(islice(batches, 200))):
            if as_number(text.replace(",", ".")) is None:
                odd = text
                break
    marked = [text for mark in ",." for text in texts if mark in text and dataset.parses_text]
    if odd is None and not marked:
        odd = texts[0]
        cause, remedy = f"such as {odd!r}", "store them as numbers"
    elif odd is None or re.fullmatch(r"[-+\s]*[\d.]*[,.][\d.,\s]+", odd):
        odd = odd or marked[0]
        cause, remedy = f"with a mark that may separate thousands, as in {odd!r}", "save them like 1234.5"
    elif re.search(r"\d", odd) and not odd.startswith("#"):
        cause, remedy = f"because of values like {odd[:40]!r}", "save plain numbers like 1234.5"
    elif odd == texts[0] and dataset.parses_text and not odd.startswith("#"):
        cause, remedy = f"below the text {odd[:40]!r}", "remove title or unit rows, or pass that as --missing-value"
    else:
        cause, remedy = f"because of the value {odd[:40]!r}", "correct it or, in a CSV, pass it as --missing-value"
    raise InputError(
        f"column {name!r} holds numbers as text, {cause} ({dataset.place_of(odd)}): {remedy}, "
        "or leave it out with --exclude"
    )


def _mostly_numbers(texts: Collection[str]) -> bool:
    return 2 * sum(bool(_NUMBER_LIKE.fullmatch(text) or _UNITS.fullmatch(text)) for text in texts) > len(texts)


def _texts(dataset: Dataset, name: str) -> Any:
    for piece in dataset.layout(Request((name,), 64)).pieces:
        for _, values in piece.batches(_PROBE_ROWS // 4):
            texts = plain(values[name]).drop_null().to_pylist()
            if texts := [text for text in texts if text.strip() and text not in GAP_WORDS]:
                yield texts
