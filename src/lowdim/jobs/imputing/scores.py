"""How well the hidden cells were filled, beside the mean and the mode."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lowdim.core.types import Array
from lowdim.data.codecs.fields import Field
from lowdim.jobs.imputing.filler import Filler
from lowdim.jobs.imputing.guessers import NAMES


class Errors(NamedTuple):
    """Per column that varies: the share of wrong labels, or the root mean square error."""

    blend: Array
    plain: Array
    n_hidden: Array
    spread: Array
    is_label: Array  # or has only zeros and ones


def overall_scores(errors: Errors) -> dict[str, Any]:
    """These are from before any column fell back. Taking the better of two errors would flatter them."""
    is_judged, is_label = errors.n_hidden > 0, errors.is_label.astype(bool)

    def mean(figures: Array, chosen: Array) -> float | None:
        return float(figures[chosen & is_judged].mean()) if (chosen & is_judged).any() else None

    return {
        "hidden_cells": int(errors.n_hidden.sum()),
        "number_error": mean(errors.blend / errors.spread, ~is_label),
        "number_error_of_mean": mean(errors.plain / errors.spread, ~is_label),
        "category_accuracy": mean(1 - errors.blend, is_label),
        "category_accuracy_of_mode": mean(1 - errors.plain, is_label),
    }


def column_scores(fields: Sequence[Field], filler: Filler, errors: Errors) -> list[dict[str, Any]]:
    named = [
        (field.name + f"[{at}]" * (field.role == "vector"), field.role)
        for field in fields
        for at in range(field.size)
    ]
    scores, places, is_empty = [], np.cumsum(filler.varies) - 1, filler.is_empty
    looked_up = {column for _, column, _ in filler.lookups}
    for column, (name, role) in enumerate(named):
        score: dict[str, Any] = {"name": name, "kind": "number" if role == "vector" else role}
        if filler.blend is None or not filler.varies[column]:
            score |= {"filled_by": "nothing" if is_empty[column] else "constant", "hidden_cells": 0}
        else:
            at = places[column]
            plain = "mode" if errors.is_label[at] else "mean"
            filled_by = plain if filler.blend.falls_back[at] else "blend"
            shares = {str(each): float(filler.blend.shares[at, each == NAMES].sum()) for each in NAMES}
            score |= {
                "filled_by": "lookup" if at in looked_up else filled_by,
                "hidden_cells": int(errors.n_hidden[at]),
                "shares": shares,
            }
            ours, theirs = float(errors.blend[at]), float(errors.plain[at])
            if errors.n_hidden[at] and errors.is_label[at]:
                score |= {"accuracy": 1 - ours, "accuracy_of_mode": 1 - theirs}
            elif errors.n_hidden[at]:
                score |= {"error": ours, "error_of_mean": theirs}
        scores.append(score)
    return scores
