"""Reads a table of shapes, as people type it and as spreadsheets save it."""

import csv
import io
import os
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from wavec.bench.harness.shape import Shape
from wavec.dtypes import DType, f16

MAX_BYTES = 1 << 20
_SIZES = ("m", "n", "k")
_COLUMNS = (*_SIZES, "name", "layout", "dtype")
_SUITES = Path(__file__).with_name("suites")
SUITES = tuple(sorted(path.stem for path in _SUITES.glob("*.csv")))

# 1.000 is one or a thousand, by the locale. Digits that are grouped in any other way have one reading.
_AMBIGUOUS = re.compile(r"(\d{1,3})[.,](\d{3})")
_GROUPED = re.compile(r"\d{1,3}([.,'\u2019_\s])\d{3}(\1\d{3})*")
_PLAIN = re.compile(r"\+?(\d+)([.,]0*)?")
_SCIENTIFIC = re.compile(r"\d(?:\.(\d+))?e\+?(\d\d?)", re.IGNORECASE)

_Row = tuple[int, list[str]]  # the line on which it starts, and its cells


def _rows(text: str, separator: str) -> Iterator[_Row]:
    lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    for cells in reader:
        # The reader lets a quote that is never closed swallow every row after it.
        if reader.line_num > line and "".join(lines[line - 1 : reader.line_num]).count('"') % 2:
            raise ValueError(f"line {line}: a quote is opened and never closed")
        if any(stripped := [cell.strip() for cell in cells]):
            yield line, stripped
        line = reader.line_num + 1


def _headings(cells: list[str]) -> list[str]:
    return [cell.lower() for cell in cells]


def _table(text: str) -> list[_Row]:
    """The rows from the header on. The separator is the one that splits a line into m, n and k."""
    starts = []
    for separator in ",;\t|":
        rows = list(_rows(text, separator))
        starts += [(len({*_SIZES} & {*_headings(cells)}), -line, rows, at) for at, (line, cells) in enumerate(rows)]
    if not starts:
        raise ValueError("line 1: the file is empty. It needs a header with m, n and k, and a row for each shape")
    _, _, rows, at = max(starts, key=lambda start: start[:2])
    line, header = rows[at]
    if missing := [name for name in _SIZES if name not in _headings(header)]:
        raise ValueError(
            f"line {line}: the header has no column {' or '.join(missing)}. "
            "It needs m, n and k, separated by commas, semicolons or tabs"
        )
    if twice := [name for name in _COLUMNS if _headings(header).count(name) > 1]:
        raise ValueError(f"line {line}: the header has the column {twice[0]} twice. Remove or rename one")
    return rows[at:]


def _size(name: str, text: str) -> int:
    if found := _AMBIGUOUS.fullmatch(text):
        raise ValueError(
            f"{name} is {text!r}, whose separator may mark thousands or decimals. "
            f"Write digits only, such as {int(found[1] + found[2])}"
        )
    if re.fullmatch(r"0\d\d", text):
        raise ValueError(
            f"{name} is {text!r}, which may be the end of a number that its comma split. Write digits only"
        )
    if _GROUPED.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    if found := _PLAIN.fullmatch(text):
        return int(found[1])
    if (found := _SCIENTIFIC.fullmatch(text)) and (value := Decimal(text)) == int(value):
        if len(found[1] or "") == 2 < int(found[2]):
            raise ValueError(f"{name} is {text!r}, which a spreadsheet may have rounded. Write it in digits")
        return int(value)
    raise ValueError(f"{name} is {repr(text) if text else 'empty'}, but takes a whole number in digits, such as 4096")


def _shape(header: list[str], cells: list[str], layout: str, dtype: DType | str) -> Shape:
    last_named = max(place for place, heading in enumerate(header) if heading)
    if len(cells) > len(header) and any(cells[last_named + 1 :]):
        raise ValueError(
            f"the row has {len(cells)} cells, but the header has {len(header)}. Quote a cell that holds the separator"
        )
    row = dict(zip(header, cells, strict=False))
    m, n, k = (_size(name, row.get(name, "")) for name in _SIZES)
    layout, dtype = row.get("layout", "").lower() or layout, row.get("dtype", "").lower() or dtype
    return Shape(m, n, k, name=" ".join(row.get("name", "").split()), layout=layout, dtype=dtype)


def _is_total(last: Shape, above: list[Shape]) -> bool:
    """A spreadsheet's row of sums."""
    sums = tuple(sum(getattr(shape, side) for shape in above) for side in _SIZES)
    return last.problem[:3] == sums and re.search(r"total|\bsum", last.name, re.IGNORECASE) is not None


def read_shapes(path: str | os.PathLike[str], *, layout: str = "nt", dtype: DType | str = f16) -> list[Shape]:
    """The rows of a UTF-8 file with columns m, n, k and optionally name, layout and dtype.

    `layout` and `dtype` stand in where the file gives none. Raises ValueError with the line and the cause.
    """
    Shape(1, 1, 1, layout=layout, dtype=dtype)  # so that a bad default is not blamed on the file
    with open(path, "rb") as file:
        contents = file.read(MAX_BYTES + 1)
    if len(contents) > MAX_BYTES:
        raise ValueError(f"{path} is past the limit of {MAX_BYTES} bytes for a shapes file")
    try:
        (first, header), *rows = _table(contents.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = contents.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: the text is not UTF-8. Save the file as CSV UTF-8") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}, {error}") from None
    shapes = []
    for line, cells in rows:
        try:
            if _headings(cells) != _headings(header):  # files that were joined repeat it
                shapes.append(_shape(_headings(header), cells, layout, dtype))
        except ValueError as error:
            raise ValueError(f"{path}, line {line}: {error}") from None
    if not shapes:
        raise ValueError(f"{path}, line {first}: there are no shapes below the header")
    return shapes[:-1] if _is_total(shapes[-1], shapes[:-1]) else shapes


def suite(name: str, *, dtype: DType | str = f16) -> list[Shape]:
    """One of the lists of shapes that come with wavec."""
    if name not in SUITES:
        raise ValueError(f"there is no suite {name!r}. Use one of {', '.join(SUITES)}")
    return read_shapes(_SUITES / f"{name}.csv", dtype=dtype)
