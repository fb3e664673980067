"""The sweep's CSV file, which is also its record of what is finished."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gridbeat.errors import InputError
from gridbeat.files import replacing, writing
from gridbeat.render.words import printable

Row = dict[str, Any]

FIGURES: dict[str, Any] = {
    "cycles": int,
    "time_us": float,
    "energy_uj": float,
    "area_mm2": float,
    "utilization": float,
    "main_loss": str,
    "host_layers": int,
    "baseline_cycles": int,
    "accuracy": float,
    "pareto": lambda cell: cell.lower() == "true",
    "error": lambda cell: cell.removeprefix("'"),
}
"""The columns after the varied keys, and how each is read back."""


class Table:
    def __init__(self, path: Path, varied: Sequence[str]) -> None:
        self.path = path
        self.columns = ["model", *varied, *FIGURES, "point"]

    def finished(self, keys: Iterable[str]) -> dict[str, Row]:
        """The figures of the file's rows, by point. A file of anything else is refused, never overwritten."""
        if not self.path.is_file() or not self.path.stat().st_size:
            return {}
        cure = "give --out another name, or delete the file to start again"
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                text = file.read()
            header, *lines = [cells for cells in csv.reader(io.StringIO(text)) if any(cells)] or [[]]
        except (OSError, UnicodeDecodeError, csv.Error) as error:
            raise InputError(f"{self.path}: this is no sweep file ({error}); {cure}") from None
        if sorted(header) != sorted(self.columns):
            raise InputError(f"{self.path}: its columns are not this sweep's; {cure}")
        wanted, rows = set(keys), {}
        for number, cells in enumerate(lines, 2):
            row = dict(zip(header, cells, strict=False))
            if row.get("point") not in wanted:
                if row.get("error") or (cells is lines[-1] and not text.endswith("\n")):
                    continue  # no result: a failure whose cause was since changed, or a row that a kill cut short
                raise InputError(
                    f"{self.path}, row {number}: it is of a model, chip or option that this sweep does not have; {cure}"
                )
            try:
                rows[row["point"]] = {name: read(row[name]) if row[name] else None for name, read in FIGURES.items()}
            except (ValueError, KeyError) as error:
                raise InputError(f"{self.path}, row {number}: {error}; delete the row to have it redone") from None
        return rows

    def rewrite(self, rows: Iterable[Row]) -> None:
        with replacing(self.path) as scratch, writing(scratch), scratch.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([self.columns, *map(self._cells, rows)])

    def append(self, row: Row) -> None:
        with writing(self.path), self.path.open("a", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow(self._cells(row))

    def _cells(self, row: Mapping[str, Any]) -> list[str]:
        return [cell_text(row[name]) for name in self.columns]


def cell_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = printable(value)
    # A spreadsheet would run these as formulas.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
