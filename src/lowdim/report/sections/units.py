"""What each unit of the code responds to and does, and the path from one row to another."""

import numpy as np

from lowdim.core.sources import dense
from lowdim.core.types import Array
from lowdim.data.text.words import WordCodec
from lowdim.report import plots
from lowdim.report.blocks import Block, Cell, Chart, Grid, Line, Marked, Section, Tiles
from lowdim.report.subject import Subject
from lowdim.report.wording import text

_UNITS, _STEPS = 6, 10
_PATH_COLUMNS = 15


def stimuli(subject: Subject) -> Section | None:
    if not subject.shows_examples or not len(leading := subject.leading(_UNITS)):
        return None
    codes = subject.codes
    names = [subject.unit_name(unit) for unit in subject.units[leading]]
    is_signed = bool((codes < 0).any())
    count = min(subject.count // 2, (10 >> is_signed) if subject.is_images else 3 - is_signed)
    ends = []
    for at in leading:
        order = np.argsort(-codes[:, at], kind="stable")
        top = order[:count]
        ends.append([top, order[::-1][:count]] if is_signed else [top[codes[top, at] > 0]])
    note = f"Of {subject.sample_words}, those that take each leading unit highest{' and lowest' * is_signed}."
    block: Block
    if subject.is_images:
        chosen = [np.concatenate([own[0], *(end[::-1] for end in own[1:])]) for own in ends]
        lines = [
            Line(name, subject.images(subject.originals(own)))
            for name, own in zip(names, chosen, strict=True)
        ]
        block = Tiles("top-stimuli", lines, subject.shades)
        note += " The highest are on the left, and the lowest on the right." * is_signed
    else:
        rows = [[name, *_described(subject, own)] for name, own in zip(names, ends, strict=True)]
        block = Grid("top-stimuli", ["Unit", "Highest", "Lowest"][: 2 + is_signed], rows)
    return Section("Top stimuli", note + subject.scale_note, [block])


def _described(subject: Subject, ends: list[Array]) -> list[Cell]:
    """Each row by its text, or by the columns that set its end of the unit apart."""
    columns, cells = subject.columns, list[Cell]()
    for end in ends:
        words = [subject.describe(row) for row in end]
        if not subject.is_text and columns.are_telling:
            view = subject.originals(end)
            apart = columns.totals(np.nan_to_num(view - subject.estimator.mean_).mean(axis=0) ** 2)
            values = columns.values(view, chosen := np.argsort(-apart)[:3])
            words = [
                ", ".join(
                    f"{columns.names[at]}: {text(own[row]) or '?'}"
                    for at, own in zip(chosen, values, strict=True)
                )
                for row in range(len(end))
            ]
        pairs = zip(end, words, strict=True)
        cells.append(
            [
                part
                for row, own in pairs
                for part in (Marked(f"{subject.row_name(row)} ", "quiet"), Marked(f"{own}\n"))
            ]
        )
    return cells


def traversals(subject: Subject) -> Section | None:
    title = "What each unit does"
    if subject.rows and subject.is_images and hasattr(subject.estimator, "traverse") and not subject.examples:
        note = "In each line, one unit of the code moves from -2 to 2 while the others stay at zero."
        return Section(title, note, [Chart("traversals", plots.plot_traversals(subject.estimator))], "values")
    if not _can_walk(subject) or subject.is_text or not len(leading := subject.leading(_UNITS)):
        return None
    middle = np.ravel(subject.all_codes.mean(axis=0))
    walks = {}
    for at in leading:
        own, codes = subject.codes[:, at], np.tile(middle, (_STEPS, 1))
        low, high = np.quantile(own, [0.01, 0.99])
        codes[:, subject.units[at]] = np.linspace(
            *((low, high) if high > low else (own.min(), own.max())), _STEPS
        )
        walks[subject.unit_name(subject.units[at])] = subject.decoded(codes)
    note = "One unit of the code moves from low to high while the others stay at their means."
    if subject.is_images:
        lines = [Line(name, subject.images(view)) for name, view in walks.items()]
        return Section(title, note, [Tiles("traversals", lines, subject.shades)], "values")
    columns, rows = subject.columns, list[list[Cell]]()
    for name, view in walks.items():
        chosen = np.argsort(-columns.totals((view[-1] - view[0]) ** 2))[:4]
        changes = zip(chosen, columns.values(view[[0, -1]], chosen), strict=True)
        parts = [
            (Marked(f"{columns.names[at]} ", "quiet"), Marked(f"{text(old)} → {text(new)}"))
            for at, (old, new) in changes
            if text(old) != text(new)
        ]
        rows.append(
            [name, [part for pair in parts for part in (*pair, Marked("; "))][:-1] or "Nothing changes."]
        )
    return Section(
        title, note + subject.scale_note, [Grid("traversals", ["Unit", "What changes most"], rows)], "values"
    )


def interpolations(subject: Subject) -> Section | None:
    if not _can_walk(subject) or subject.count < 2:
        return None
    well_fitted = np.argsort(subject.errors, kind="stable")[: max(2, subject.count // 2)]
    starts = np.random.default_rng(0).permutation(well_fitted)[: 4 if subject.is_images else 1]
    steps, paths = _STEPS if subject.is_images else 4, {}
    for start in starts:
        distances = np.linalg.norm(subject.codes[well_fitted] - subject.codes[start], axis=1)
        end = well_fitted[np.argsort(distances, kind="stable")[int(0.9 * len(distances))]]
        first, last = dense(subject.all_codes[[start, end]])
        paths[subject.row_name(start), subject.row_name(end)] = subject.decoded(
            np.linspace(first, last, steps)
        )
    (start, end), view = next(iter(paths.items()))
    places, columns = [start, "a third", "two thirds", end], subject.columns
    if subject.is_images:
        lines = [Line(" to ".join(ends), subject.images(view)) for ends, view in paths.items()]
        block: Block = Tiles("interpolations", lines, subject.shades)
    elif isinstance(subject.codec, WordCodec):
        words = [
            [place, ", ".join(own)] for place, own in zip(places, subject.codec.top_words(view), strict=True)
        ]
        block = Grid("interpolations", ["Place", "Top words"], words)
    else:
        chosen = np.sort(np.argsort(-columns.totals((view[-1] - view[0]) ** 2))[:_PATH_COLUMNS])
        values = zip(chosen, columns.values(view, chosen), strict=True)
        rows = [[columns.names[at], *map(text, own)] for at, own in values]
        block = Grid("interpolations", ["", *places], rows, "cells")
    note = "Steps along the straight line between the codes of two rows, each decoded."
    return Section("From one row to another", note + subject.scale_note, [block])


def _can_walk(subject: Subject) -> bool:
    is_readable = subject.is_images or subject.is_text or subject.columns.are_telling
    return subject.rows and is_readable and subject.can_rebuild
