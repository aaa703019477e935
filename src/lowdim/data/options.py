"""What a user can say about their data, where a guess would be wrong or cannot be made."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self

from lowdim.core.errors import InputError
from lowdim.core.settings import check_choice, check_count

_INTERNAL = ("habits", "keeps_counters", "allows_asinh")  # set by a task, not by the user


class _Options:
    @classmethod
    def names(cls) -> list[str]:
        return [option.name for option in fields(cls) if option.name not in _INTERNAL]  # type: ignore[arg-type]

    @classmethod
    def taken_from(cls, keywords: dict[str, Any]) -> Self:
        """Remove this class's own options from `keywords`, and build it from them."""
        return cls(**{name: value for name in cls.names() if (value := keywords.pop(name, None)) is not None})


def as_list(values: Any) -> list[str]:
    return [str(values)] if isinstance(values, str | int) else [str(value) for value in values]


@dataclass
class ReadOptions(_Options):
    """How a file was saved. None leaves it to be found from the file."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    day_first: bool | None = None
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    sheet: str | None = None
    key: str | None = None
    feature_types: Sequence[str] = ()
    transpose: bool | None = None
    image_size: int | str | Sequence[int] | None = None
    habits: dict[str, Any] = field(default_factory=dict)  # of the fitted file, where this one leaves a doubt

    def __post_init__(self) -> None:
        self.delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(self.delimiter or "", self.delimiter)
        if self.delimiter is not None and (len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n'):
            raise InputError(
                f"delimiter must be one ASCII character, 'tab' or 'space', not {self.delimiter!r}."
            )
        check_choice("decimal", self.decimal, (None, ".", ","))
        for name in ("header", "day_first", "transpose"):
            check_choice(name, getattr(self, name), (None, True, False))
        if self.skip_rows is not None:
            check_count("skip_rows", self.skip_rows, least=0)
        self.missing, self.not_missing = as_list(self.missing), as_list(self.not_missing)
        self.feature_types = as_list(self.feature_types)
        self.image_size = self.height_and_width

    @property
    def height_and_width(self) -> tuple[int, int] | None:
        if self.image_size is None:
            return None
        text = "x".join(map(str, self.image_size)) if isinstance(self.image_size, list | tuple) else None
        sides = re.fullmatch(
            r"([1-9][0-9]{0,8})(?: *[xX,] *([1-9][0-9]{0,8}))?", text or str(self.image_size)
        )
        if sides is None:
            raise InputError(
                f"image_size must be a side (64), or height x width (48x64), not {self.image_size!r}."
            )
        return int(sides[1]), int(sides[2] or sides[1])

    @classmethod
    def only(cls, keywords: dict[str, Any]) -> Self:
        """From `keywords`, which must hold nothing else."""
        found = cls.taken_from(keywords)
        if keywords:
            raise InputError(
                f"There is no option {next(iter(keywords))!r} here. The options are {', '.join(cls.names())}."
            )
        return found

    def as_habits(self) -> dict[str, Any]:
        """What a model keeps of these options, to read later files the same way."""
        names = ("delimiter", "decimal", "encoding", "missing", "not_missing", "sheet", "key")
        habits = {name: getattr(self, name) for name in names if getattr(self, name)}
        return habits | {"percent_is_fraction": self.percent_is_fraction}

    def with_habits(self, habits: dict[str, Any]) -> ReadOptions:
        missing = [*self.missing, *habits.get("missing", ())]
        not_missing = [*self.not_missing, *habits.get("not_missing", ())]
        habits = {"percent_is_fraction": False} | habits  # a model file without this key read 12.5% as 12.5
        return replace(self, missing=missing, not_missing=not_missing, habits=habits)

    @property
    def percent_is_fraction(self) -> bool:
        """Whether the text 12.5% is 0.125, instead of 12.5."""
        return bool(self.habits.get("percent_is_fraction", True))

    @property
    def missing_numbers(self) -> list[float]:
        return _parse_numbers(self.missing)

    @property
    def retained_numbers(self) -> list[float]:
        """The numbers in `not_missing`, which are never treated as extreme values."""
        return _parse_numbers(self.not_missing)


def _parse_numbers(markers: Sequence[str]) -> list[float]:
    matches = (re.fullmatch(r"\s*[-+]?[0-9]*[.,]?[0-9]+(?:[eE][-+]?[0-9]+)?\s*", text) for text in markers)
    return [float(match[0].replace(",", ".")) for match in matches if match]


@dataclass
class ColumnOptions(_Options):
    """Which columns to fit, and as what. A column is named, or numbered from 1."""

    columns: Sequence[str] = ()
    exclude: Sequence[str] = ()
    categorical: Sequence[str] = ()
    scale: Literal["auto", "columns", "none", "counts"] = "auto"
    keeps_counters: bool = False  # whether consecutive integers are a time, unless named like a row number
    allows_asinh: bool = True

    def __post_init__(self) -> None:
        self.columns, self.exclude, self.categorical = map(
            as_list, (self.columns, self.exclude, self.categorical)
        )
        check_choice("scale", self.scale, ("auto", "columns", "none", "counts"))

    @property
    def needs_a_table(self) -> bool:
        return bool(self.columns or self.exclude or self.categorical) or self.scale == "columns"
