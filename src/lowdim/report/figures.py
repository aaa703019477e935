"""The kinds of chart that the sections share. Each function returns a Plotly figure."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from lowdim.core.types import Array
from lowdim.report import pictures
from lowdim.report.wording import shortened

BLUE, ORANGE, GREY, PALE = "#2563a8", "#d9730d", "#6b7280", "#b6c2d1"
_MOST_POINTS = 1000
_LONGEST_TICK = 26


def escaped(text: str) -> str:
    """Plotly reads tags in text."""
    return html.escape(text, quote=False)


def chart(traces: Sequence[Any], x_title: str, y_title: str, height: int = 320) -> Any:
    axis = {"gridcolor": "#e8eaee", "zeroline": False, "automargin": True}
    return go.Figure(
        traces,
        {
            "template": "none",
            "height": height,
            "margin": {"l": 56, "r": 12, "t": 28, "b": 44},
            "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#1f2430"},
            "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom"},
            "xaxis": axis | {"title": x_title},
            "yaxis": axis | {"title": y_title},
        },
    )


def named_lines(figure: Any, names: Sequence[str], places: Array | None = None) -> Any:
    """Name the lines of a figure, from the top. Two of them may have the same name."""
    ticks = [escaped(_tick(name)) + " " for name in names]
    at = np.arange(len(names)) if places is None else places
    return figure.update_yaxes(
        visible=True, autorange="reversed", showgrid=False, tickvals=at.tolist(), ticktext=ticks
    )


def _tick(name: str) -> str:
    """Of "column = label", the label is what tells lines apart."""
    column, equals, label = name.partition(" = ")
    return shortened(
        shortened(column, max(9, _LONGEST_TICK - len(equals + label))) + equals + label, _LONGEST_TICK
    )


def bars(names: Sequence[str], series: Mapping[str, Any], title: str, form: str = ".3~g") -> Any:
    """One line for each name, with a bar from each series. `form` is a D3 format."""
    traces = [
        go.Bar(
            x=np.array(values, np.float64),
            name=label,
            orientation="h",
            marker_color=colour,
            hovertext=list(map(escaped, names)),
            hovertemplate=f"%{{hovertext}}: %{{x:{form}}}<extra></extra>",
            showlegend=len(series) > 1,
        )
        for (label, values), colour in zip(series.items(), (BLUE, PALE), strict=False)
    ]
    figure = chart(traces, title, "", height=110 + (14 + 10 * len(series)) * len(names))
    return named_lines(figure, names).update_xaxes(tickformat=form)


def histogram(values: Array, title: str, edges: Array, cut: float = np.inf) -> Any:
    """Only the counts go into the figure. The bars past `cut` stand out."""
    counts = np.histogram(values.clip(edges[0], edges[-1]), edges)[0]
    middles = (edges[1:] + edges[:-1]) / 2
    colours = np.where(middles > cut, ORANGE, BLUE).tolist()
    hover = "about %{x:.3g}: %{y:,} rows<extra></extra>"
    return chart([go.Bar(x=middles, y=counts, marker_color=colours, hovertemplate=hover)], title, "rows")


def weights(values: Array, lines: Sequence[str], columns: Sequence[str], title: str) -> Any:
    """A heat map of numbers from -1 to 1."""
    cells = go.Heatmap(
        z=values,
        zmin=-1,
        zmax=1,
        xgap=1,
        ygap=1,
        colorscale="RdBu_r",
        colorbar={"thickness": 8, "outlinewidth": 0, "len": 160, "lenmode": "pixels"},
        hovertext=[[f"{escaped(line)}<br>{title} {column}" for column in columns] for line in lines],
        hovertemplate="%{hovertext}: %{z:.2f}<extra></extra>",
    )
    figure = named_lines(chart([cells], title, "", height=max(220, 90 + 20 * len(lines))), lines)
    ticks = {"tickvals": list(range(len(columns))), "ticktext": list(columns), "tickangle": 0}
    return figure.update_xaxes(side="top", showgrid=False, **ticks).update_layout(margin_b=12)


def curves(rows: Mapping[str, Array], title: str, height: int = 220) -> Any:
    """Rows against their columns. Of two, the first is grey."""
    width = len(next(iter(rows.values())))
    columns = np.arange(0, width, -(-width // _MOST_POINTS))
    traces = [
        go.Scatter(
            x=columns + 1,
            y=values[columns],
            name=name,
            mode="lines+markers" if width <= 40 else "lines",
            line={"width": 1.2} | ({"color": (PALE, BLUE)[at]} if len(rows) == 2 else {}),
            showlegend=len(rows) == 2,
        )
        for at, (name, values) in enumerate(rows.items())
    ]
    return chart(traces, "column", title, height)


def sheet(images: Array, n_across: int, lowest: float, highest: float, labels: Sequence[str] = ()) -> Any:
    pixels = pictures.sheet(images, n_across, lowest, highest)
    height = int(np.clip(900 * pixels.shape[0] / pixels.shape[1], 80, 72 * -(-len(images) // n_across))) + 8
    figure = chart([go.Image(source=pictures.image_url(pixels), hoverinfo="skip")], "", "", height)
    figure.update_xaxes(visible=False).update_yaxes(visible=False)
    figure.update_layout(margin=dict.fromkeys("lrtb", 4))
    places = (np.arange(len(labels)) + 0.5) * pictures.tile_height(images)
    return named_lines(figure, labels, places) if any(labels) else figure


def stacked(charts: Sequence[Any]) -> Any:
    """Charts with the same axis along their width, one above the other."""
    figure = chart([], "", "", height=sum(each.layout.height for each in charts))
    figure.set_subplots(len(charts), 1, shared_xaxes=True)
    for row, each in enumerate(charts, 1):
        figure.add_traces(each.update_traces(showlegend=row == 1).data, rows=row, cols=1)
        figure.update_yaxes(title=each.layout.yaxis.title, row=row)
    return figure.update_xaxes(title=charts[-1].layout.xaxis.title, row=len(charts))
