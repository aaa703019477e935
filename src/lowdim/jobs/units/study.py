"""Everything that can be found out about some units of one model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lowdim.core.errors import InputError
from lowdim.jobs.units.best import BestUnit, find_best
from lowdim.jobs.units.invariance import Invariance, find_invariance, is_of_pictures
from lowdim.jobs.units.optimal import OptimalStimulus, find_optimal, free_columns
from lowdim.jobs.units.subject import Subject
from lowdim.jobs.units.top import TopStimuli, find_top

_USUAL_UNITS = 8


@dataclass(frozen=True)
class Study:
    """Each list has an entry for each line of `top`, or is empty where it does not apply."""

    top: TopStimuli
    best: list[BestUnit]
    optimal: list[OptimalStimulus]
    invariance: list[Invariance]


def study_units(
    model: Any,
    data: Any,
    options: dict[str, Any],
    *,
    y: Any = None,
    labels: Any = None,
    units: Sequence[int] | None = None,
    sign: int = 1,
    count: int = 8,
    climbs: bool = True,
    moves: bool = True,
) -> Study:
    """Of the best unit for each label in `y`, or else of `units`, or else of the first few.

    If it `climbs` it finds optimal stimuli, and if it `moves` images, invariances.
    """
    if y is not None and (units or sign != 1):
        raise InputError("A label picks its own unit and sign. Give --label, or --unit and --lowest.")
    if y is None and labels:
        raise InputError("--value names one of the labels, so it needs --label COLUMN.")
    subject = Subject.of(model, data, options)
    best = [] if y is None else list(find_best(subject, y, labels, None, 0, options).values())
    units = [found.unit for found in best] or units or range(min(subject.n_units, _USUAL_UNITS))
    signs = [found.sign for found in best] or [sign] * len(units)
    top = find_top(subject, units, count, signs)
    lines = list(zip(units, signs, top.rows, strict=True))
    can_climb = climbs and len(free_columns(subject.layout, subject.estimator.n_features_in_)) > 0
    can_move = moves and is_of_pictures(subject.layout)
    optimal = [find_optimal(subject, unit, own, top_rows=rows) for unit, own, rows in lines if can_climb]
    invariance = [find_invariance(subject, unit, own, count, rows) for unit, own, rows in lines if can_move]
    return Study(top, best, optimal, invariance)
