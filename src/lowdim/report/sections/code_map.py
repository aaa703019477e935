"""The map of the codes, which any column can colour."""

import datetime
import json
import numbers
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import plotly.graph_objects as go

from lowdim.core.errors import InputError, listing
from lowdim.core.shards import natural_order
from lowdim.core.types import Array
from lowdim.data.text.words import WordCodec
from lowdim.linear.pca import PCA
from lowdim.report import figures, pictures
from lowdim.report.blocks import Section
from lowdim.report.cells import MOST_COLUMNS
from lowdim.report.neighbour_map import near_rows, neighbour_map
from lowdim.report.subject import Subject
from lowdim.report.wording import text

PALETTE = (
    *("#2563a8", "#e8871e", "#2e9e5b", "#d13b40", "#8a5cc2", "#8c5a3c"),
    *("#e272b5", "#17b0c4", "#b3b520", "#20303c", "#7fb2f0", "#f2c14e"),
)
_REST = "#c4c9d1"
_FEWEST_FOR_NEIGHBOURS = 50
_MOST_BYTES = 1_800_000  # for the columns of one map
_SHOWN_UNITS = 8
_LEAST_GAIN = 0.1  # over chance, for a fitted column to be the first colouring


@dataclass(eq=False)
class Colouring:
    """A column, as each row's place in `labels`, or -1 for a gap. A scale's labels ascend."""

    name: str
    group: str
    labels: list[str]
    ids: Array
    is_scale: bool

    @classmethod
    def of(cls, name: str, group: str, values: list[Any]) -> Self:
        texts = [text(value) for value in values]
        known = [(value, label) for value, label in zip(values, texts, strict=True) if label]
        is_ordered = all(isinstance(value, numbers.Number | datetime.date) for value, _ in known)
        counts = Counter(label for _, label in (sorted(known) if is_ordered else known))
        has_fractions = any(isinstance(value, float) and value % 1 for value, _ in known)
        is_few = len(counts) <= (2 if is_ordered and has_fractions else len(PALETTE))
        labels = (
            list(counts)
            if is_ordered
            else sorted(counts, key=natural_order if is_few else lambda x: -counts[x])
        )
        places = {label: at for at, label in enumerate(labels)}
        ids = np.array([places.get(label, -1) for label in texts])
        return cls(name, group, labels, ids, is_ordered and not is_few)

    def agreement(self, nearest: Array) -> tuple[float, float]:
        """How often a row's nearest neighbour has its label, and how often any other row has."""
        is_known = (self.ids >= 0) & (self.ids[nearest] >= 0)
        if self.is_scale or is_known.sum() < _FEWEST_FOR_NEIGHBOURS or len(self.labels) > is_known.sum() / 5:
            return 0.0, 0.0
        shares = np.bincount(self.ids[is_known]) / is_known.sum()
        return float((self.ids == self.ids[nearest])[is_known].mean()), float(shares @ shares)


@dataclass
class Map:
    subject: Subject
    layouts: dict[str, Array]
    colourings: list[Colouring]
    first: int  # the colouring that it opens with
    name: str = "map"

    def as_dict(self) -> dict[str, Any]:
        subject, columns, size = self.subject, [], 0
        assert subject.examples
        for colouring in sorted(self.colourings, key=lambda each: each is not self.colourings[self.first]):
            column = vars(colouring) | {
                "ids": colouring.ids.tolist(),
                "place": self.colourings.index(colouring),
            }
            if size + (own := len(json.dumps(column, ensure_ascii=False).encode())) <= _MOST_BYTES:
                columns.append(column)
                size += own
        images = subject.images(subject.originals()) if subject.is_images else None
        return {
            "kind": "map",
            "name": self.name,
            "layouts": {name: places.T.round(3).tolist() for name, places in self.layouts.items()},
            "rows": (subject.examples.ids + 1).tolist(),
            "columns": sorted(columns, key=lambda column: column["place"]),
            "first": self.first,
            "palette": [*PALETTE, _REST],
            "texts": subject.texts and [text(each, 280) for each in subject.texts],
            "images": None if images is None else pictures.atlas(images, *subject.shades),
        }

    def figure(self, colour: str | None = None, layout: str | None = None) -> Any:
        if layout is not None and layout not in self.layouts:
            raise InputError(
                f"There is no layout {layout!r} for these codes. Choose from {listing(self.layouts)}."
            )
        places, subject = self.layouts[layout or next(iter(self.layouts))], self.subject
        colouring = (
            self.colourings[self.first] if colour is None else _named(subject, self.colourings, colour)
        )
        ids, labels = colouring.ids, [*map(figures.escaped, colouring.labels), "(missing)"]
        hover = np.array(
            [
                f"{subject.row_name(at)}: {labels[label]}<br>{figures.escaped(subject.describe(at))}"
                for at, label in enumerate(ids)
            ]
        )

        def points(chosen: Array, name: str, **marker: Any) -> Any:
            x, y = places[chosen].T
            style = {"mode": "markers", "hoverinfo": "text", "marker": {"size": 6, "opacity": 0.8} | marker}
            return go.Scatter(x=x, y=y, name=name, hovertext=hover[chosen].tolist(), **style)

        if colouring.is_scale:
            ticks = np.linspace(0, len(labels) - 2, 5).round().astype(int)
            bar = {"tickvals": ticks, "ticktext": [labels[at] for at in ticks], "thickness": 10}
            traces = [
                points(is_shown := ids >= 0, "", color=ids[is_shown], colorscale="Viridis", colorbar=bar)
            ]
        else:
            is_shown = (ids >= 0) & (ids < len(PALETTE))
            traces = [points(ids == at, labels[at], color=PALETTE[at]) for at in np.unique(ids[is_shown])]
        rest = [] if is_shown.all() else [points(~is_shown, "other or missing", color=_REST)]
        title = {"text": figures.escaped(colouring.name)}
        return self._frame([*rest, *traces]).update_layout(title=title, margin_t=40, legend_y=-0.1)

    def _frame(self, traces: list[Any]) -> Any:
        figure = (
            figures.chart(traces, "", "", height=520).update_xaxes(visible=False).update_yaxes(visible=False)
        )
        return figure.update_layout(margin=dict.fromkeys("lrtb", 4), hovermode="closest")


def section(subject: Subject) -> Section | None:
    if not subject.shows_examples:
        return None
    subject = subject.overview or subject
    codes, colourings = subject.codes, _colourings(subject)
    if isinstance(subject.codec, WordCodec) and codes.shape[1] > 2:  # documents are compared by angle
        codes = codes / np.linalg.norm(codes, axis=1, keepdims=True).clip(1e-300)
    near = near_rows(codes)
    has_axes = codes.shape[1] > 2 and len(codes) > 2 and bool(np.ptp(codes, axis=0).any())
    places = PCA(2, verbose=False).fit_transform(codes) if has_axes else codes[:, :2]
    if places.shape[1] == 1:  # spread out, so that the points do not hide each other
        places = np.column_stack([places, np.random.default_rng(0).normal(size=len(places))])
    places = (places - places.mean(axis=0)) / np.where(np.ptp(places, axis=0), places.std(axis=0), 1)
    layouts = {"principal axes" if has_axes else "codes": places}
    if has_axes and len(codes) >= _FEWEST_FOR_NEIGHBOURS:
        layouts = {"neighbours": neighbour_map(codes, near, places).astype(np.float64)} | layouts

    agreements = [each.agreement(near[:, 0]) for each in colourings]
    gains = [found - chance for found, chance in agreements]
    unseen = [at for at, each in enumerate(colourings) if each.group == "left out" and agreements[at][1]]
    unseen = [at for at in unseen if len(colourings[at].labels) > 1]
    telling = unseen or [at for at, gain in enumerate(gains) if gain > _LEAST_GAIN]
    first = max(telling, key=gains.__getitem__, default=0)
    if subject.colour is not None:
        asked = _named(subject, colourings, subject.colour)
        colourings += [asked] * (asked not in colourings)
        first = colourings.index(asked)
    findings = [
        f"The codes were learned without {colourings[at].name!r}. A row's nearest neighbour shares it "
        f"{agreements[at][0]:.0%} of the time, against {agreements[at][1]:.0%} by chance."
        for at in sorted(unseen, key=lambda at: -gains[at])[:2]
    ]
    note = f"{subject.sample_words}. Point at one, or tap it."
    if "neighbours" in layouts:
        note += " Similar codes lie together, but the distance between clusters means little."
    note += " The code is along the width, and the height is random." * (codes.shape[1] == 1)
    if subject.hidden_names:
        note += f" Not shown: {listing(subject.hidden_names)}. --label-by COLUMN shows one."
    return Section("Map of the codes", note, [Map(subject, layouts, colourings, first)], findings=findings)


def _named(subject: Subject, colourings: list[Colouring], name: str) -> Colouring:
    if found := next((each for each in colourings if each.name == name), None):
        return found
    columns = subject.columns
    if subject.is_text or name not in columns.names:
        choices = listing([each.name for each in colourings], 12)
        raise InputError(f"There is no column {name!r} to colour by. Choose from {choices}.")
    return Colouring.of(name, "fitted", columns.values(subject.originals(), [columns.names.index(name)])[0])


def _colourings(subject: Subject) -> list[Colouring]:
    error = "masked loss" if subject.codec.layout.is_tokens else "squared error"
    found = [] if subject.errors is None else [(error, "model", subject.errors.tolist())]
    found += [
        (name, "model" if name in subject.guessed else "left out", values)
        for name, values in subject.carried.items()
        if name in subject.added or subject.is_text or name not in subject.columns.names
    ]
    if not subject.is_text and not subject.is_images:
        columns = subject.columns
        view = subject.originals()
        spreads = columns.totals(np.square(view - subject.estimator.mean_)).sum(axis=0)
        chosen = np.sort(np.argsort(-spreads, kind="stable")[: MOST_COLUMNS if columns.are_telling else 4])
        values = zip(chosen, columns.values(view, chosen), strict=True)
        found += [(columns.names[at], "fitted", own) for at, own in values]
    shown = enumerate(subject.units[:_SHOWN_UNITS])
    found += [(subject.unit_name(unit), "code", subject.codes[:, at].tolist()) for at, unit in shown]
    return [Colouring.of(*each) for each in found]
