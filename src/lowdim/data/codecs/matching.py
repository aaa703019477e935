"""Finding a model's columns in new data."""

from collections.abc import Sequence

from lowdim.core.errors import InputError, counted, listing, note
from lowdim.data.datasets import Table


def match_columns(
    table: Table, names: Sequence[str], needed: Sequence[bool], *, by_name: bool
) -> list[int | None]:
    """The position in `table` of each of the model's columns. Only those not `needed` may be absent.

    Columns are matched by name if both sides have real names, and otherwise by order.
    """
    positions = table.find(names)
    absent = [
        name
        for name, position, need in zip(names, positions, needed, strict=True)
        if need and position is None
    ]
    if (by_name and table.has_header) or (table.has_header and not absent):
        if absent:
            raise InputError(
                f"{table.origin} lacks {counted(len(absent), 'column')} that the model was fitted on: "
                f"{listing(absent)}. Add what is missing; empty cells will do."
            )
        if extra := sorted({*range(len(table.names))} - {*positions} - {*table.find(table.index_names)}):
            unknown = listing(table.names[index] for index in extra)
            note(f"Ignored {unknown} in {table.origin}: the model has no such column.")
        return positions

    own = [index for index, name in enumerate(table.names) if name not in table.index_names]
    for wanted, found in (
        ([True] * len(names), range(len(table.names))),
        ([True] * len(names), own),
        (needed, own),
    ):
        if len(found) == sum(wanted):
            remaining = iter(found)
            return [next(remaining) if want else None for want in wanted]
    raise InputError(
        f"{table.origin} has {counted(len(own), 'column')}, but the model was fitted on {len(names):,}. "
        "Give it the same columns, in the same order."
    )
