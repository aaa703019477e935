"""What calamine does not report of an xlsx file (ECMA-376, part 1): number formats, column widths, and the
positions of cells before the sheet is allocated.

openpyxl's read-only mode takes four times as long, and does not open Strict OOXML. Names are matched without
their namespaces, which differ between Strict and Transitional files.
"""

import posixpath
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Self
from xml.etree import ElementTree
from xml.parsers import expat
from zipfile import ZipFile

import numpy as np

from lowdim.core.types import Array
from lowdim.data.cells.native import BUILTIN_FORMAT_PREFIX, GENERAL_FORMAT

_CHUNK_BYTES = 2**22
_MAX_TOKEN_BYTES = 32
_FIRST_CUSTOM_FORMAT_ID = 164
_COLUMN_REFERENCE = re.compile(rb"r=[\"']([A-Z]+)[0-9]")
_LAST_ROW_REFERENCE = re.compile(rb".*\sr=[\"'][A-Z]*([0-9]+)", re.DOTALL)  # rows are in ascending order
_UNCALCULATED_FORMULA = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


@dataclass(frozen=True)
class SheetSummary:
    max_cells: int  # an upper bound on rows times columns
    has_merged_cells: bool
    uncalculated_cell: str | None  # the reference of a formula that has no cached value


@dataclass(frozen=True)
class SheetCells:
    """The zero-based position and the style index of each cell that has a value."""

    row_indices: Array
    column_indices: Array
    style_indices: Array
    column_widths: list[tuple[range, float]]


@dataclass(frozen=True)
class XlsxPackage:
    archive: ZipFile
    sheet_parts: dict[str, str]  # by sheet name
    styles_part: str | None

    @classmethod
    def from_archive(cls, archive: ZipFile) -> Self | None:
        """Return None for an archive of another format, such as ods or xlsb."""
        # Part names are case-insensitive, and some writers separate them with backslashes.
        members = {name.replace("\\", "/").lower(): name for name in archive.namelist()}

        def read_relationships(part: str) -> Iterator[tuple[str, str, str]]:
            directory, name = posixpath.split(part.replace("\\", "/"))
            if member := members.get(posixpath.join(directory, "_rels", f"{name}.rels").lower()):
                for element in ElementTree.fromstring(archive.read(member)):
                    target = posixpath.normpath(posixpath.join("/", directory, element.get("Target", "")))
                    if target_member := members.get(target.lstrip("/").lower()):
                        yield (
                            element.get("Id", ""),
                            posixpath.basename(element.get("Type", "")),
                            target_member,
                        )

        workbook_part = {kind: part for _, kind, part in read_relationships("")}.get("officeDocument", "")
        if not workbook_part.lower().endswith(".xml"):
            return None
        relationships = list(read_relationships(workbook_part))
        parts = {relationship_id: part for relationship_id, _, part in relationships}
        sheet_parts = {
            sheet.get("name", ""): parts[value]
            for sheet in ElementTree.fromstring(archive.read(workbook_part)).iterfind("{*}sheets/{*}sheet")
            for attribute, value in sheet.items()
            if attribute.endswith("}id") and value in parts
        }
        return cls(archive, sheet_parts, {kind: part for _, kind, part in relationships}.get("styles"))

    def read_number_formats(self) -> list[str]:
        """Return the number format of each style index."""
        if self.styles_part is None:
            return []
        styles = ElementTree.fromstring(self.archive.read(self.styles_part))
        codes = {index: f"{BUILTIN_FORMAT_PREFIX}{index}" for index in range(1, _FIRST_CUSTOM_FORMAT_ID)}
        for element in styles.iterfind("{*}numFmts/{*}numFmt"):
            codes[int(element.get("numFmtId", 0))] = element.get("formatCode") or GENERAL_FORMAT
        format_ids = (int(style.get("numFmtId", 0)) for style in styles.iterfind("{*}cellXfs/{*}xf"))
        return [codes.get(format_id, GENERAL_FORMAT) for format_id in format_ids]

    def summarize_sheet(self, sheet_name: str) -> SheetSummary:
        """Search the sheet's bytes without parsing. `max_cells` includes cells that are only formatted."""
        n_rows = n_columns = 0
        has_merged_cells, uncalculated_cell, overlap = False, None, b""
        with self.archive.open(self.sheet_parts[sheet_name]) as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                chunk, overlap = overlap + chunk, chunk[-_MAX_TOKEN_BYTES:]
                if last_row := _LAST_ROW_REFERENCE.match(chunk):
                    n_rows = max(n_rows, int(last_row[1]))
                columns = set(_COLUMN_REFERENCE.findall(chunk))
                n_columns = max([n_columns, *(_parse_column(letters.decode()) + 1 for letters in columns)])
                has_merged_cells |= b"mergeCell" in chunk
                if (
                    not uncalculated_cell
                    and b"</f>" in chunk
                    and (match := _UNCALCULATED_FORMULA.search(chunk))
                ):
                    uncalculated_cell = match[1].decode()
        return SheetSummary(n_rows * n_columns, has_merged_cells, uncalculated_cell)

    def scan_sheet(self, sheet_name: str) -> SheetCells:
        cells, column_widths = array("i"), []
        row_index = column_index = -1
        style_index = 0

        def handle_start(name: str, attributes: dict[str, str]) -> None:
            nonlocal row_index, column_index, style_index
            if ":" in name:
                name = name.partition(":")[2]
            # The reference `r` is optional: without it, a row or cell follows the previous one.
            if name == "c":
                style_index, column_index = int(attributes.get("s") or 0), column_index + 1
                if reference := attributes.get("r"):
                    letters = reference.rstrip("0123456789")
                    row_index, column_index = int(reference[len(letters) :]) - 1, _parse_column(letters)
            elif name in ("v", "is"):
                cells.extend((row_index, column_index, style_index))
            elif name == "row":
                row_index, column_index = int(attributes.get("r", row_index + 2)) - 1, -1
            elif name == "col" and (width := float(attributes.get("width", 0))):
                column_widths.append((range(int(attributes["min"]) - 1, int(attributes["max"])), width))

        parser = expat.ParserCreate()
        parser.StartElementHandler = handle_start
        with self.archive.open(self.sheet_parts[sheet_name]) as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                parser.Parse(chunk)
        row_indices, column_indices, style_indices = np.array(cells).reshape(-1, 3).T
        return SheetCells(row_indices, column_indices, style_indices, column_widths)


@cache
def _parse_column(letters: str) -> int:
    """Convert A to 0, and AA to 26."""
    return sum((int(letter, 36) - 9) * 26**power for power, letter in enumerate(reversed(letters))) - 1
