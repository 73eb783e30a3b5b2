"""CSV and TSV, parsed once into temporary Parquet files that are read in their place."""

import glob
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from daskgmm.errors import InputError, RunError
from daskgmm.sources.csv_checks import REMEDY, check_shape, headerless
from daskgmm.sources.dataset import Batch, Layout, Piece, Request, digest_of
from daskgmm.sources.files import File, current_stamp, explain, is_local
from daskgmm.sources.options import as_number
from daskgmm.sources.parquet import ParquetData

_GAPS = ("", " ", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL")
_SETTINGS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 2}


class Parsed:
    """A CSV's Parquet copy, which is deleted with the last reference to this object in this process."""

    def __init__(self, file: File, markers: tuple[str, ...]) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="daskgmm-")
        name = os.path.basename(file.path).partition("?")[0]
        text, path = file.path, os.path.join(self.folder.name, f"{name}.parquet")
        if not is_local(file.fs):
            text = os.path.join(self.folder.name, name)
            with file.reading():
                file.fs.get_file(file.path, text)
        try:
            _convert(text, path, markers)
        except duckdb.Error as error:
            reason = " ".join(re.split(r"\n\s*(?:Possible|The search space|LINE \d)", str(error))[0].split())[:300]
            if not isinstance(error, duckdb.IOException):
                raise InputError(f"cannot read {file.name} as a table ({reason}): {REMEDY}") from None
            if re.search(r"\b(gzip|zstd)\b", reason, re.IGNORECASE):
                raise explain(ValueError(reason), file) from None
            raise RunError(f"cannot convert {file.name} in {tempfile.gettempdir()} (set TMPDIR): {reason}") from None
        check_shape(file, path)
        file.check()
        self.empty = [name for name, groups in _statistics(path) if all(g and not g.num_values for g in groups)]
        self.copy = File(LocalFileSystem(), path, current_stamp(LocalFileSystem(), path))

    def __reduce__(self) -> tuple[Any, ...]:
        return (tuple, ())  # A worker does not own the copy.


def _convert(text: str, path: str, markers: tuple[str, ...]) -> None:
    given = {"text": glob.escape(text), "gaps": [*_GAPS, *markers]}
    read = "FROM read_csv($text, nullstr = $gaps, hive_partitioning = false"
    with duckdb.connect(config={**_SETTINGS, "temp_directory": os.path.dirname(path)}) as connection:
        connection.execute("SET enable_progress_bar = false")
        width = len(connection.execute(f"DESCRIBE {read}, sample_size = 2048)", given).fetchall())
        connection.execute(f"SET memory_limit = '{200 + width}MB'")  # Or it keeps the whole file.
        group = max(2048, min(122_880, 2**21 // width))
        # Types come from all the rows: with a sample, a late 0.5 among whole numbers is silently rounded.
        copy = f"COPY ({read}, sample_size = -1{{}})) TO $path (FORMAT parquet, ROW_GROUP_SIZE {group})"
        options = ""
        connection.execute(copy.format(options), {**given, "path": path})
        if headerless(pq.read_schema(path).names):  # Then any lines that were skipped as a title were data.
            options = ", skip = 0"
            connection.execute(copy.format(options), {**given, "path": path})
        # Whole numbers past 64 bits, such as hashes, were read as floats, which made different ones equal.
        if huge := [name for name, groups in _statistics(path) if any(map(_past_64_bits, groups))]:
            texts = f"{read}{options}, types = $types)"
            test = f"SELECT bool_and(regexp_full_match(COLUMNS(lambda c: c IN $huge), ' *-?[0-9]{{1,38}} *')) {texts}"
            whole = connection.execute(test, {**given, "huge": huge, "types": dict.fromkeys(huge, "VARCHAR")})
            types = {name: "DECIMAL(38, 0)" for name, yes in zip(huge, whole.fetchall()[0], strict=True) if yes}
            if types:
                connection.execute(copy.format(f"{options}, types = $types"), {**given, "path": path, "types": types})


def _statistics(path: str) -> Iterator[tuple[str, list[Any]]]:
    """Each column's, by row group."""
    metadata = pq.read_metadata(path)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    for index, name in enumerate(metadata.schema.names):
        yield name, [group.column(index).statistics for group in groups]


def _past_64_bits(facts: Any) -> bool:
    if not (facts and facts.num_values and facts.physical_type == "DOUBLE"):
        return False
    return not facts.has_min_max or max(-facts.min, facts.max) >= 2**63  # DuckDB gives no range for its HUGEINT.


_parse = lru_cache(maxsize=1)(Parsed)  # A fit and then a prediction on one path share one parse.


class CsvData(ParquetData):
    passes = 1
    parses_text = True

    def __init__(self, name: str, files: Sequence[File], folders: Sequence[str], markers: Sequence[str]) -> None:
        self.originals = files
        self.parsed = [_parse(file, tuple(text for text in markers if as_number(text) is None)) for file in files]
        super().__init__(name, [parsed.copy for parsed in self.parsed], folders)
        first, *others = self.fields
        if headerless(self.schema.names):
            self.notices = (f"{name} has no header row of names, so its first line is read as data.",)
        elif headerless([first.name]):
            self.fields = [first._replace(aside="index"), *others]  # pandas and R write row names under no heading.

    def _common_schema(self) -> pa.Schema:
        """A column with no value is read as text, but in another file or to a model it may be numbers."""
        for index, (footer, parsed) in enumerate(zip(self.footers, self.parsed, strict=True)):
            columns = [each.with_type(pa.null()) if each.name in parsed.empty else each for each in footer.schema]
            constants = footer.constants | dict.fromkeys(parsed.empty, "")
            self.footers[index] = footer._replace(schema=pa.schema(columns), constants=constants)
        return super()._common_schema()

    def layout(self, request: Request) -> Layout:
        layout = super().layout(request)
        return layout._replace(pieces=[CsvPiece(piece, self.parsed) for piece in layout.pieces])

    def digest(self, fields: Sequence[str]) -> str:
        return digest_of([file.stamp for file in self.originals], str(self.keys))


@dataclass(frozen=True, eq=False)
class CsvPiece:
    """Keeps the copies alive for as long as a lazy result may read them."""

    piece: Piece
    parsed: list[Parsed]

    def batches(self, size: int) -> Iterator[Batch]:
        return self.piece.batches(size)
