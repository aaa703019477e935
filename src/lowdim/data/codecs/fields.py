"""What a codec knows about one column of a table."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from lowdim.core.model_file import Saveable
from lowdim.core.types import Array
from lowdim.data.codecs.vocabulary import Vocabulary

type Role = Literal["number", "date", "category", "vector", "left out"]


@dataclass
class Field(Saveable):
    name: str
    role: Role
    reason: str = ""  # why it is left out
    size: int = 1  # the length of a vector
    levels: Array | None = None  # a category's labels, as first spelled
    all_levels: Array | None = None  # those that a frame's categorical type declares
    day_first: bool | None = None
    has_native_nulls: bool = False  # fitted on a typed table, where text such as NA is a category
    literal_markers: list[str] = field(default_factory=list)  # markers that are categories in a CSV too
    duration_format: str = ""  # if the number is seconds: see `cells.durations`

    @property
    def is_fitted(self) -> bool:
        return self.role != "left out"

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """Of the `levels`, once those are settled."""
        return Vocabulary(self.levels)

    def leave_out(self, reason: str) -> None:
        self.role, self.reason, self.levels, self.all_levels = "left out", reason, None, None
