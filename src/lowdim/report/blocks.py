"""What a report is made of. A section holds blocks, and each block is plain data and a Plotly figure."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import plotly.graph_objects as go

from lowdim.core.types import Array
from lowdim.report import figures, pictures

# The most that a section gives away. "values" are labels, words, ranges and pictures learned from the rows.
type Reveals = Literal["figures", "values", "rows"]


class Block(Protocol):
    @property
    def name(self) -> str: ...

    def as_dict(self) -> dict[str, Any]:
        """Its "kind" names the template that draws it."""

    def figure(self) -> Any: ...


@dataclass
class Section:
    """One without blocks gives only its findings and warnings."""

    title: str
    note: str = ""
    blocks: Sequence[Block] = ()
    reveals: Reveals = "rows"
    findings: Sequence[str] = ()
    warnings: Sequence[str] = ()
    is_narrow: bool = False


@dataclass
class Chart:
    name: str
    drawing: Any

    def as_dict(self) -> dict[str, Any]:
        return {"kind": "chart", "name": self.name, "plotly": plain(self.drawing)}

    def figure(self) -> Any:
        return self.drawing


class Marked(NamedTuple):
    """A stretch of a cell's text."""

    text: str
    style: Literal["", "changed", "hidden", "quiet"] = ""


type Cell = str | list[Marked]


@dataclass
class Grid:
    """A table, whose first column names its rows."""

    name: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    style: Literal["figures", "cells", "words"] = "words"
    kept: int | None = None  # the row that stands out

    def as_dict(self) -> dict[str, Any]:
        rows = [
            [cell if isinstance(cell, str) else [part._asdict() for part in cell] for cell in row]
            for row in self.rows
        ]
        table = {"headings": list(self.headings), "rows": rows, "style": self.style, "kept": self.kept}
        return {"kind": "table", "name": self.name} | table

    def figure(self) -> Any:
        def text(cell: Cell) -> str:
            whole = cell if isinstance(cell, str) else "".join(part.text for part in cell)
            return figures.escaped(whole).replace("\n", "<br>")

        columns = [list(map(text, column)) for column in zip(*self.rows, strict=True)]
        table = go.Table(
            header={"values": list(map(text, self.headings)), "align": "left"},
            cells={"values": columns, "align": "left"},
        )
        return figures.chart([table], "", "", height=min(900, 120 + 60 * len(self.rows)))


class Line(NamedTuple):
    label: str
    images: Array
    captions: Sequence[str] = ()


@dataclass
class Tiles:
    """Lines of images, all on one scale from black to white."""

    name: str
    lines: Sequence[Line]
    shades: tuple[float, float]
    side: int = pictures.TILE_SIDE

    def as_dict(self) -> dict[str, Any]:
        lines = [
            {
                "label": line.label,
                "images": [pictures.data_url(image, *self.shades, self.side) for image in line.images],
                "captions": list(line.captions),
            }
            for line in self.lines
        ]
        return {"kind": "images", "name": self.name, "side": self.side, "lines": lines}

    def figure(self) -> Any:
        across = max(len(line.images) for line in self.lines)
        blank = np.full_like(self.lines[0].images[0], self.shades[1], np.float64)
        images = [
            image for line in self.lines for image in (*line.images, *[blank] * (across - len(line.images)))
        ]
        return figures.sheet(np.stack(images), across, *self.shades, [line.label for line in self.lines])


def plain(figure: Any) -> Any:
    """A figure as JSON's types. Plotly packs arrays into base64, which a script could not read."""

    def unpacked(entry: dict[str, Any]) -> Any:
        if "bdata" not in entry:
            return entry
        values = np.frombuffer(base64.b64decode(entry["bdata"]), entry["dtype"]).tolist()
        short = [float(f"{value:.6g}") if np.isfinite(value) else None for value in values]
        shape = [int(size) for size in entry.get("shape", "-1").split(",")]
        return np.array(values if entry["dtype"][0] in "iu" else short, object).reshape(shape).tolist()

    return json.loads(figure.to_json(), object_hook=unpacked)


@dataclass
class Heading:
    title: str
    subtitle: str
    facts: dict[str, Any] = field(default_factory=dict)  # for scripts
