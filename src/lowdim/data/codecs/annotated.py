"""Using the annotations of an AnnData or 10x matrix: `var` selects features, and `obs` describes rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lowdim.core.anndata_input import make_names_unique, select_columns
from lowdim.core.errors import InputError, listing, note
from lowdim.data.datasets import Dataset, Numbers, Table, default_names, name_key
from lowdim.data.frames import read_frame
from lowdim.data.options import ReadOptions

_DEFAULT_FEATURE_TYPES = ("Gene Expression", "GEX")
_BARCODE_COLUMN = "obs_names"  # if obs has its own column named "id"


def select_feature_types(data: Dataset, requested: Sequence[str]) -> Dataset:
    """Keep the features of the `requested` types. The default is gene expression, if there is any."""
    requested = [name.strip() for names in requested for name in names.split(",")]
    if "all" in requested:
        return data
    if not isinstance(data, Numbers) or not data.annotations or "feature_types" not in data.annotations.var:
        if requested:
            raise InputError(f"--feature-types does not apply: {data.origin} has no feature types.")
        return data
    types = [str(name) for name in data.annotations.var["feature_types"]]
    counts = Counter(types)
    if unknown := [name for name in requested if name.casefold() not in map(str.casefold, counts)]:
        raise InputError(
            f"--feature-types names {listing(unknown)}, but {data.origin} has {listing(counts)}."
        )
    selected = {name.casefold() for name in requested or _DEFAULT_FEATURE_TYPES}
    indices = np.flatnonzero([name.casefold() in selected for name in types])
    if len(indices) in (0, len(types)):
        return data
    if not requested:
        others = ", ".join(
            f"{count:,} {name}" for name, count in counts.items() if name.casefold() not in selected
        )
        note(
            f"{data.origin}: using the {len(indices):,} gene expression features, and not {others}. "
            "--feature-types selects other types, or all."
        )
    names = data.rows.names and tuple(data.rows.names[index] for index in indices)
    return replace(
        data, rows=replace(data.rows, source=select_columns(data.rows.source, indices), names=names)
    )


def match_feature_names(data: Numbers, fitted_names: Sequence[str]) -> Numbers | None:
    """Name the features by var_names, gene ids or gene symbols: the first that has all `fitted_names`."""
    if data.annotations is None or data.rows.names is None:
        return None
    required, var = set(make_names_unique(fitted_names)), data.annotations.var
    for candidate in (data.rows.names, var.get("gene_ids", ()), var.get("gene_symbols", ())):
        if required <= set(names := make_names_unique(candidate)) and names:
            annotations = replace(data.annotations, rows=replace(data.annotations.rows, names=names))
            return replace(data, rows=replace(data.rows, names=names), annotations=annotations)
    return None


def has_obs_column(data: Dataset, name: str) -> bool:
    return isinstance(data, Numbers) and data.annotations is not None and name in data.annotations.obs


def drop_obs_names(data: Numbers, excluded: Sequence[str]) -> list[str]:
    """Return `excluded` without the columns of `obs`, which are not fitted in any case."""
    names = [
        part for name in excluded for part in ([name] if has_obs_column(data, name) else name.split(","))
    ]
    features = set(data.rows.names or default_names(data.rows.shape[1]))
    known = {name_key(name).casefold() for name in (*features, *data.labels.column_names)}
    for name in names:
        if not (has_obs_column(data, name) or name_key(name).casefold() in known or name.strip().isdecimal()):
            obs_names = listing(data.annotations.obs, 20) if data.annotations else ""
            raise InputError(
                f"--exclude names {name!r}, but {data.origin} has no such feature or obs column."
                + f" obs has {obs_names}." * bool(obs_names)
            )
    return [name for name in names if name in features or not has_obs_column(data, name)]


def join_obs_columns(data: Numbers) -> Any:
    """Return `data.labels`, followed by the columns of `obs`."""
    if data.annotations is None or not (obs := data.annotations.obs):
        return data.labels
    import pandas

    frame = pandas.DataFrame({name: column.reset_index(drop=True) for name, column in obs.items()})
    columns = next(read_frame(frame, "pandas", ReadOptions()).batches())
    (name,) = data.labels.column_names
    if name in obs:
        name = make_names_unique([*obs, _BARCODE_COLUMN])[-1]
    return columns.add_column(0, name, data.labels.column(0))


def get_label_table(data: Numbers) -> Table | None:
    """Return the columns that describe the rows of a matrix, or None if there are none."""
    if (labels := join_obs_columns(data)) is None:
        return None
    return Table(data.origin, labels.column_names, lambda: iter([labels]))
