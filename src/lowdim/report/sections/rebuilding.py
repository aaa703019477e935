"""Rows beside what their codes give back, and the rows that are fitted worst."""

from itertools import pairwise

import numpy as np

from lowdim.core.layout import PADDING
from lowdim.core.types import Array
from lowdim.data.text.subwords import SubwordCodec
from lowdim.data.text.words import WordCodec
from lowdim.report import figures
from lowdim.report.blocks import Block, Cell, Chart, Grid, Line, Marked, Section, Tiles
from lowdim.report.cells import MOST_COLUMNS
from lowdim.report.subject import Subject
from lowdim.report.wording import text

_IMAGES, _DOCUMENTS, _ROWS, _WORST = 10, 6, 4, 8
_SUBWORDS, _SUBWORDS_PER_MASK = 60, 8


def reconstructions(subject: Subject) -> Section | None:
    if not subject.shows_examples:
        return None
    if isinstance(subject.codec, SubwordCodec):
        return _guesses(subject, subject.codec) if subject.shows_documents else None
    if not subject.can_rebuild:
        return None
    title, columns = "Originals beside reconstructions", subject.columns
    note = f"From the best fitted of {subject.sample_words} to the worst. Rows count from 1."
    if isinstance(codec := subject.codec, WordCodec):
        if not len(chosen := subject.from_best_to_worst(_DOCUMENTS, _has_words(subject))):
            return None
        rebuilt = codec.top_words(subject.rebuilt(chosen))
        rows = [
            [subject.row_name(row), subject.describe(row), ", ".join(words)]
            for row, words in zip(chosen, rebuilt, strict=True)
        ]
        headings = ["", "Document" if subject.shows_documents else "Its top words", "Its code's top words"]
        return Section(title, note, [Grid("reconstructions", headings, rows)])
    chosen = subject.from_best_to_worst(_IMAGES if subject.is_images else _ROWS)
    old, new, names = subject.originals(chosen), subject.rebuilt(chosen), list(map(subject.row_name, chosen))
    blocks: list[Block]
    if subject.is_images:
        lines = [Line("original", subject.images(old)), Line("rebuilt", subject.images(new), names)]
        blocks = [Tiles("reconstructions", lines, subject.shades)]
    elif codec.is_table and len(columns.names) <= MOST_COLUMNS:
        every = range(len(columns.names))
        found = zip(columns.names, columns.values(old, every), columns.values(new, every), strict=True)
        cells = [[name, *map(change, before, after, strict=True)] for name, before, after in found]
        blocks = [Grid("reconstructions", ["", *names], cells, "cells")]
        note += " An arrow leads to the rebuilt value, where that differs."
    else:
        pairs = ({"original": before, "rebuilt": after} for before, after in zip(old, new, strict=True))
        blocks = [
            Chart(f"row-{at}", figures.curves(pair, name))
            for at, (pair, name) in enumerate(zip(pairs, names, strict=True))
        ]
    return Section(title, note + subject.scale_note, blocks)


def change(old: object, new: object) -> Cell:
    before, after = text(old), text(new)
    return before if before == after else [Marked(before or "(gap)"), Marked(f" → {after}", "changed")]


def worst_rows(subject: Subject) -> Section | None:
    if not subject.shows_examples or subject.errors is None:
        return None
    errors, codec, block = subject.errors, subject.codec, list[Block]()
    if not (usual := float(np.median(errors)) or float(errors.mean())):
        return None
    chosen = np.argsort(-errors, kind="stable")[: _IMAGES if subject.is_images else _WORST]
    ratios = [f"{ratio:,.{int(ratio < 10)}f} x" for ratio in errors[chosen] / usual]
    note = f"Of {subject.sample_words}. The error is a multiple of the usual one."
    if subject.is_images:
        old, new = subject.originals(chosen), subject.rebuilt(chosen)
        captions = [
            f"{subject.row_name(row)}\nerror {ratio}" for row, ratio in zip(chosen, ratios, strict=True)
        ]
        lines = [Line("original", subject.images(old)), Line("rebuilt", subject.images(new))]
        lines.append(Line("difference", subject.images(subject.shades[0] + np.abs(old - new)), captions))
        block.append(Tiles("worst-rows", lines, subject.shades))
    else:
        reasons: list[Cell] = [subject.describe(row) for row in chosen]
        if isinstance(codec, WordCodec):
            lost = codec.top_words(subject.originals(chosen) - subject.rebuilt(chosen), 5)
            reasons = [
                [Marked(f"Its code loses: {', '.join(words)}\n"), Marked(subject.describe(row), "quiet")]
                for row, words in zip(chosen, lost, strict=True)
            ]
        elif not codec.layout.is_tokens:
            reasons = _reasons(subject, chosen)
        rows = [list(each) for each in zip(map(subject.row_name, chosen), ratios, reasons, strict=True)]
        block.append(Grid("worst-rows", ["", "Error", "Text" if codec.layout.is_tokens else "Why"], rows))
    return Section("The worst-fitted rows", note + subject.scale_note, block)


def _reasons(subject: Subject, chosen: Array) -> list[Cell]:
    """The columns that hold most of each row's error."""
    columns, old, new = subject.columns, subject.originals(chosen), subject.rebuilt(chosen)
    errors = columns.totals((old - new) ** 2)
    shares = errors / errors.sum(axis=1, keepdims=True).clip(1e-300)
    blamed = np.argsort(-shares, axis=1)[:, :3]
    before, after = (
        dict(zip(blamed.flat, columns.values(view, blamed.ravel()), strict=True)) for view in (old, new)
    )
    cells: list[Cell] = []
    for row, own in enumerate(blamed):
        parts = []
        for at in own[shares[row, own] >= max(0.1, shares[row, own[0]] / 4)]:
            seen, guess = text(before[at][row]), text(after[at][row])
            verdict = "rebuilt with doubt" if seen == guess else f"rebuilt as {guess}"
            parts.append(Marked(f"{columns.names[at]} is {seen}, {verdict} "))
            parts.append(Marked(f"({shares[row, at]:.0%} of the error)\n", "quiet"))
        spread = Marked(f"No column holds more than {np.ceil(100 * shares[row].max()):.0f}% of the error.\n")
        cells.append([*(parts or [spread]), Marked(subject.describe(chosen[row]), "quiet")])
    return cells


def _has_words(subject: Subject) -> Array:
    return np.asarray((subject.taken().matrix() != 0).sum(axis=1) > 0).ravel()


def _guesses(subject: Subject, codec: SubwordCodec) -> Section | None:
    values, rows = subject.taken().matrix(), list[list[Cell]]()
    for row in subject.from_best_to_worst(_DOCUMENTS, subject.errors > 0):
        ids = values[row][values[row] != PADDING][:_SUBWORDS]
        places = np.arange(len(ids))[min(len(ids), _SUBWORDS_PER_MASK) // 2 :: _SUBWORDS_PER_MASK]
        guesses = subject.estimator.fill(ids[None], np.isin(np.arange(len(ids)), places)[None])[0]
        parts = []
        for last, at in pairwise([-1, *places, len(ids)]):
            parts.append(Marked(codec.spell(ids[last + 1 : at])))
            if at < len(ids):
                guess = Marked(f" [{codec.spell(guesses[at : at + 1]).strip()}]", "changed")
                parts += [Marked(codec.spell(ids[at : at + 1]), "hidden"), guess]
        rows.append([subject.row_name(row), parts])
    note = (
        f"The starts of some of {subject.sample_words}. Each hidden subword is followed by the model's guess."
    )
    return Section(
        "Masked subwords, filled in", note, [Grid("reconstructions", ["", "Text"], rows)] * bool(rows)
    )
