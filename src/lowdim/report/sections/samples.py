"""New rows that the model draws."""

from lowdim.core.sources import dense
from lowdim.data.datasets import ImageChunk
from lowdim.model import sampling
from lowdim.report import figures
from lowdim.report.blocks import Block, Chart, Grid, Line, Section, Tiles
from lowdim.report.cells import MOST_COLUMNS
from lowdim.report.subject import Subject
from lowdim.report.wording import text

_IMAGES, _ACROSS, _ROWS = 30, 10, 4


def section(subject: Subject) -> Section | None:
    estimator, codec, names = subject.estimator, subject.codec, subject.columns.names
    if not subject.rows or not sampling.can_sample(estimator, codec):
        return None
    count = _IMAGES if subject.is_images else _ROWS
    chunk = next(sampling.draw(estimator, codec, count, None, noise=not subject.is_images))
    block: Block
    if subject.is_images and isinstance(chunk, ImageChunk):
        images = subject.images(chunk.matrix)
        lines = [Line("", images[start : start + _ACROSS]) for start in range(0, len(images), _ACROSS)]
        block = Tiles("samples", lines, chunk.shades)
    elif codec.is_table:
        table = chunk.table()
        rows = [[name, *map(text, table.column(name).to_pylist())] for name in names[:MOST_COLUMNS]]
        block = Grid("samples", ["", *(f"sample {at + 1}" for at in range(len(table)))], rows, "cells")
    else:
        drawn = {f"sample {at + 1}": row for at, row in enumerate(dense(chunk.matrix))}
        block = Chart("samples", figures.curves(drawn, "value", height=260))
    return Section("Samples", "New rows that the model has drawn at random.", [block], "values")
