"""What calamine does not report of an ods file (OpenDocument 1.3, part 3, section 9.1): merged cells, and the
positions of cells before the sheet is allocated.
"""

import re
from array import array
from dataclasses import dataclass, field
from xml.parsers import expat
from zipfile import ZipFile

from lowdim.data.read.sheet_values import CellRange

_CHUNK_BYTES, _OVERLAP_BYTES = 2**22, 2**16
# A merged cell, a value after 100 or more repeated rows, and a value after 100 or more repeated cells.
_LAYOUT_PATTERNS = [
    re.compile(rb'-spanned="(?!1")'),
    re.compile(rb'rows-repeated="[0-9]{3}(?:(?!</table:table>).)*?office:value-type', re.DOTALL),
    re.compile(
        rb'columns-repeated="[0-9]{3}[^>]*>(?:\s*<table:table-cell[^>]*/>)*\s*<[^>]*office:value-type'
    ),
]


@dataclass
class OdsSheetLayout:
    # Zero-based row and column of each cell that has a value. Of a repeated cell, only the first and last.
    positions: array[int] = field(default_factory=lambda: array("q"))
    merged_ranges: list[CellRange] = field(default_factory=list)


def is_ods(archive: ZipFile) -> bool:
    return "META-INF/manifest.xml" in archive.namelist()


def is_encrypted(archive: ZipFile) -> bool:
    return b"encryption-data" in archive.read("META-INF/manifest.xml")


def needs_scan(archive: ZipFile) -> bool:
    """Whether a sheet may have merged or distant cells. This is much faster than `scan_sheets`."""
    overlap = b""
    with archive.open("content.xml") as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            chunk, overlap = overlap + chunk, chunk[-_OVERLAP_BYTES:]
            if any(pattern.search(chunk) for pattern in _LAYOUT_PATTERNS):
                return True
    return False


def scan_sheets(archive: ZipFile) -> dict[str, OdsSheetLayout]:
    """Return the layout of each sheet by name. Like calamine, this expects the conventional prefixes."""
    layouts: dict[str, OdsSheetLayout] = {}
    layout = OdsSheetLayout()
    row = next_row = column = 0

    def handle_start(name: str, attributes: dict[str, str]) -> None:
        nonlocal layout, row, next_row, column
        if name in ("table:table-cell", "table:covered-table-cell"):
            next_column = column + int(attributes.get("table:number-columns-repeated", 1))
            if "office:value-type" in attributes:
                layout.positions.extend((row, column))
                if next_row > row + 1 or next_column > column + 1:
                    layout.positions.extend((next_row - 1, next_column - 1))
                n_rows = int(attributes.get("table:number-rows-spanned", 1))
                n_columns = int(attributes.get("table:number-columns-spanned", 1))
                if n_rows * n_columns > 1:
                    layout.merged_ranges.append(((row, column), (row + n_rows - 1, column + n_columns - 1)))
            column = next_column
        elif name == "table:table-row":
            row, column = next_row, 0
            next_row += int(attributes.get("table:number-rows-repeated", 1))
        elif name == "table:table":
            layout, next_row = layouts.setdefault(attributes.get("table:name", ""), OdsSheetLayout()), 0

    parser = expat.ParserCreate()
    parser.StartElementHandler = handle_start
    with archive.open("content.xml") as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            parser.Parse(chunk)
    return layouts
