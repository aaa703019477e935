"""Data with planted text, and what a report shows of it."""

import numpy as np
import pandas as pd

from tests.reference import curved

HOSTILE = '</script><b>x</b><img src=x onerror="document.title=1">'


def hostile_table():
    X = curved(120)
    label = np.where(X[:, 2] > 0, HOSTILE, "plain")
    return pd.DataFrame({HOSTILE: X[:, 0], "x": X[:, 1], "y": X[:, 3], "label": label, "<i>note": label})


def blocks(report):
    return {block["name"]: block for section in report.as_dict()["sections"] for block in section["blocks"]}


def cell_texts(block):
    return [
        [cell if isinstance(cell, str) else "".join(part["text"] for part in cell) for cell in row]
        for row in block["rows"]
    ]


def map_column(report, name):
    """Each point's row id, and its value in that column."""
    found = blocks(report)["map"]
    (column,) = (column for column in found["columns"] if column["name"] == name)
    return np.array(found["rows"]) - 1, [column["labels"][at] if at >= 0 else None for at in column["ids"]]
