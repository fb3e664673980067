"""The rows of a SCALE-Sim topology file. Columns go by position, since real headers have typing errors."""

import csv
import re
from dataclasses import dataclass, replace
from pathlib import Path

from gridbeat.errors import ModelError
from gridbeat.files import read_text
from gridbeat.npu.frontend.scalesim.numbers import whole_number

CONV = ("height", "width", "filter height", "filter width", "channels", "filters", "stride")
TWO_STRIDES = (*CONV, "stride width")
GEMM = ("M", "N", "K")
FORMS = f"a row is `name, {', '.join(CONV)}` or `name, {', '.join(GEMM)}`"
HEADER_WORDS = ("ifmap", "ifmap", "filter", "filter", "channel", "filter", "stride")
FIRST_SIZES = ("ifmap", "height", "h", "m")
MAX_ROWS = 10_000
MAX_VALUES = 1 << 34
"""In a row's input, weights or output."""

_COMMENT = re.compile(r"\s*(#|//).*")
_SIZES = re.compile(r'([,;\t][ "]*[0-9.]+[ "]*){3}')
_NUMERIC = re.compile(r"[-+]?[0-9][0-9.,e+\s]*", re.IGNORECASE)
_INDEX = re.compile(r"|index|level_0|Unnamed: 0(\.[0-9]+)?", re.IGNORECASE)
_SPARSITY = re.compile(r"[0-9]+\s*:\s*[0-9]+")

Line = tuple[int, list[str]]


@dataclass(frozen=True)
class Row:
    """A convolution without padding. A matrix product is a 1x1 one over M pixels."""

    name: str
    height: int
    width: int
    filter_height: int
    filter_width: int
    channels: int
    filters: int
    """For each channel, if the row is depthwise."""
    stride: int
    depthwise: bool = False
    product: bool = False
    stride_across: int | None = None
    """Where it is given apart from `stride`, which is then the one down."""

    @property
    def strides(self) -> tuple[int, int]:
        return self.stride, self.stride_across or self.stride

    @property
    def output_shape(self) -> tuple[int, int, int]:
        """SCALE-Sim rounds up, so a last window may hang over the edge."""
        down, across = self.height - self.filter_height, self.width - self.filter_width
        channels = self.filters * (self.channels if self.depthwise else 1)
        return -(-down // self.strides[0]) + 1, -(-across // self.strides[1]) + 1, channels

    @property
    def products(self) -> int:
        return self.filter_height * self.filter_width * (1 if self.depthwise else self.channels)

    @property
    def largest_tensor(self) -> int:
        down, across, channels = self.output_shape
        return max(self.height * self.width * self.channels, down * across * channels, self.products * channels)


def read_rows(path: Path) -> tuple[list[Row], list[str]]:
    """The layers, and notes of what in the file was ignored."""
    lines, skipped = _split(path)
    lines = _without_index(lines)
    first_header = next((index for index, (_, cells) in enumerate(lines) if _is_header(cells)), 0)
    if not any(_leading_numbers(cells) >= len(GEMM) for _, cells in lines[:first_header]):
        lines = lines[first_header:]  # titles, which may hold a date or a version

    rows: list[Row] = []
    layers: list[list[str]] = []
    announced: tuple[str, ...] | None = None
    ignored = {"rows that are commented out": skipped[0]} if skipped else {}
    for number, cells in lines:
        place = f"{path}, line {number}"
        if _is_header(cells) and not (rows and _header_columns(cells, place) is None):
            announced = _header_columns(cells, place) or announced
        elif len(cells) == 1 and len(re.findall(r"\b[0-9]+\b", cells[0])) < len(GEMM):
            ignored.setdefault("rows that hold only a title", number)
        elif _is_total(cells, layers):
            ignored.setdefault("a row of totals", number)
        else:
            columns = _columns(cells, announced)
            rows.append(_row(cells, columns, place))
            layers.append(cells)
            if not announced and rows[-1].product != rows[0].product:
                raise ModelError(f"{place}: this row and the first differ in their number of values; {FORMS}")
            for extra in filter(None, cells[1 + len(columns) :]):
                sparse = _SPARSITY.fullmatch(extra)
                what = "sparsity, so every layer is dense" if sparse else f"the columns after {columns[-1]}"
                ignored.setdefault(what, number)
    if not rows:
        raise ModelError(f"{path}: there is no layer in it; {FORMS}")
    return rows, [f"Ignored in {path.name}: {what} (first on line {number})." for what, number in ignored.items()]


def _columns(cells: list[str], announced: tuple[str, ...] | None) -> tuple[str, ...]:
    """As in SCALE-Sim, a row may leave out its second stride. Under a header, only a column so named is one."""
    numbers = _leading_numbers(cells)
    if announced == TWO_STRIDES and (len(cells) <= len(TWO_STRIDES) or _SPARSITY.fullmatch(cells[len(TWO_STRIDES)])):
        return CONV
    return announced or (TWO_STRIDES if numbers == len(TWO_STRIDES) else CONV if numbers > len(GEMM) else GEMM)


def _without_index(lines: list[Line]) -> list[Line]:
    """pandas writes each row's number before it, under an empty heading or, once read back, `Unnamed: 0`."""
    result: list[Line] = []
    count = 0
    for number, cells in lines:
        if _is_header(cells) and (not result or _names_columns(cells)):
            count = next(index for index, cell in enumerate([*cells, "end"]) if not _INDEX.fullmatch(cell))
            # The names themselves may be the index, and then the sizes start at once.
            if count and any(word in "".join(cells[count : count + 1]).lower().split() for word in FIRST_SIZES):
                count -= 1
        result.append((number, cells[count:] or cells))
    return result


def _split(path: Path) -> tuple[list[Line], list[int]]:
    """Numbered lines of cells, without comments and empty rows; and the comments that look like layers."""
    texts = list(enumerate(read_text(path, ModelError).split("\n"), 1))
    skipped = [number for number, text in texts if _is_comment(text) and _SIZES.search(text)]
    numbered = [(number, text) for number, text in texts if text.strip(",;\t ") and not _is_comment(text)]
    if len(numbered) > MAX_ROWS:
        raise ModelError(f"{path}: a topology may have at most {MAX_ROWS:,} rows; split the file")
    lines = []
    for number, text in numbered:
        try:
            # Each line has its own delimiter, for files pasted together from a spreadsheet and an editor.
            readings = [_cells(text, delimiter) for delimiter in ",;\t"]
        except csv.Error as error:
            raise ModelError(f"{path}, line {number}: {error}; {FORMS}") from None
        if any(all(not cell for cell in reading) for reading in readings):
            continue
        lines.append((number, max(readings, key=lambda reading: (_leading_numbers(reading), len(reading)))))
    return lines, skipped


def _is_comment(text: str) -> bool:
    """`#2 fc,1,1,...` is a layer with a number for its name, and `#fc,1,1,...` one that is commented out."""
    text = text.lstrip(' "')
    return bool(_COMMENT.match(text)) and not (re.match("#[0-9]", text) and _SIZES.search(text))


def _cells(text: str, delimiter: str) -> list[str]:
    cells = [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]
    # A # before the values is part of a name, or a spreadsheet's error such as #N/A.
    for index in range(len(GEMM), len(cells)):
        if _COMMENT.search(cells[index]):
            cells[index:] = [_COMMENT.sub("", cells[index])]
            break
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_total(cells: list[str], above: list[list[str]]) -> bool:
    named = cells[0].lower().rstrip("s:") in ("total", "sum")
    return named and cells[1:2] == [str(sum(whole_number(each[1]) or 0 for each in above))]


def _leading_numbers(cells: list[str]) -> int:
    return next((index for index, cell in enumerate([*cells[1:], ""]) if not _NUMERIC.fullmatch(cell)), 0)


def _is_header(cells: list[str]) -> bool:
    names = cells[1 : 1 + len(CONV)]
    return len(names) >= len(GEMM) and all(name and not _NUMERIC.fullmatch(name) for name in names[: len(GEMM)])


def _names_columns(cells: list[str]) -> bool:
    """With SCALE-Sim's own words, unlike a title or a row of units."""
    names = [cell.lower() for cell in cells]
    return {"m", "n", "k"} <= set(names) or sum(word in name for name in names for word in set(HEADER_WORDS)) >= 3


def _header_columns(cells: list[str], place: str) -> tuple[str, ...] | None:
    """The form that a header announces, if it does. Known names in another order would be misread, so they stop it."""
    names = [cell.lower() for cell in cells]
    if {"m", "n", "k"} <= set(names[:4]):
        columns: tuple[str, ...] = GEMM
        in_order = names[1:4] == ["m", "n", "k"]
    elif _names_columns(cells) and not {"m", "n", "k"} <= set(names):
        second = "".join(names[len(CONV) + 1 :][:1])
        columns = TWO_STRIDES if "stride" in second else CONV
        found = ([word for word in HEADER_WORDS if word in name] for name in names[1:])
        in_order = all(not words or wanted in words for words, wanted in zip(found, HEADER_WORDS, strict=False))
        in_order &= columns == CONV or "height" not in second
    else:
        return None
    if not in_order:
        raise ModelError(f"{place}: the header lacks one of SCALE-Sim's columns, or has them in another order; {FORMS}")
    return columns


def _row(cells: list[str], columns: tuple[str, ...], place: str) -> Row:
    name, sizes = cells[0], []
    if len(cells) <= len(columns):
        raise ModelError(f"{place}: {name[:60]!r} has {len(cells) - 1} of {len(columns)} values; {FORMS}")
    for column, cell in zip(columns, cells[1:], strict=False):
        if not (size := whole_number(cell)):
            raise ModelError(f"{place}: {column} is {cell[:60]!r}; give a whole number above zero, in plain digits")
        sizes.append(size)
    name = name or place.rpartition(", ")[2]
    if columns == GEMM:
        m, n, k = sizes
        row = Row(name, m, 1, 1, 1, k, n, 1, product=True)
    else:
        height, width, filter_height, filter_width, channels, filters, stride, *across = sizes
        if filter_height > height or filter_width > width:
            raise ModelError(
                f"{place}: the {filter_height}x{filter_width} filter is larger than the {height}x{width} input; "
                "count the padding in the input's size"
            )
        row = Row(name, height, width, filter_height, filter_width, channels, filters, stride, "DP" in name)
        row = replace(row, stride_across=across[0]) if across and across[0] != stride else row
    if row.largest_tensor > MAX_VALUES:
        raise ModelError(f"{place}: {name!r} has a tensor of more than {MAX_VALUES:,} values; split the layer")
    return row
