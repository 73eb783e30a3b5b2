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
from fsspec.implementations.local import LocalFileSystem

from daskgmm.errors import InputError, RunError
from daskgmm.sources.dataset import Batch, Layout, Piece, Request, digest_of
from daskgmm.sources.files import File, current_stamp, is_local
from daskgmm.sources.options import as_number
from daskgmm.sources.parquet import ParquetData

_GAPS = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL")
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
            with duckdb.connect(config={**_SETTINGS, "temp_directory": self.folder.name}) as connection:
                connection.execute("SET enable_progress_bar = false")
                # Types come from all the rows: a sample misses the first decimal in a column of whole numbers.
                table = connection.read_csv(
                    glob.escape(text), sample_size=-1, na_values=[*_GAPS, *markers], hive_partitioning=False
                )
                table.write_parquet(path, row_group_size=max(2048, min(122_880, 2**21 // len(table.columns))))
        except duckdb.IOException as error:
            raise RunError(f"cannot convert {file.name} in {tempfile.gettempdir()} (set TMPDIR): {error}") from None
        except duckdb.Error as error:
            reason = " ".join(re.split(r"\n\s*(?:Possible|The search space)", str(error))[0].split())[:300]
            raise InputError(
                f"cannot read {file.name} as a table ({reason}): save it as UTF-8 text with one header row "
                "and the same number of fields on every line"
            ) from None
        file.check()
        self.copy = File(LocalFileSystem(), path, current_stamp(LocalFileSystem(), path))

    def __reduce__(self) -> tuple[Any, ...]:
        return (tuple, ())  # A worker does not own the copy.


_parse = lru_cache(maxsize=1)(Parsed)  # A fit and then a prediction on one path share one parse.


class CsvData(ParquetData):
    passes = 1
    parses_text = True

    def __init__(self, name: str, files: Sequence[File], folders: Sequence[str], markers: Sequence[str]) -> None:
        self.originals = files
        self.parsed = [_parse(file, tuple(text for text in markers if as_number(text) is None)) for file in files]
        super().__init__(name, [parsed.copy for parsed in self.parsed], folders)
        first, *others = self.fields
        if re.fullmatch(r"column0+", first.name) and any(not re.fullmatch(r"column\d+", f.name) for f in others):
            self.fields = [first._replace(aside="index"), *others]  # pandas and R write row names under no heading.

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
