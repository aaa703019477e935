"""The methods that suit the data, each given a share of the time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lowdim.core.clock import now
from lowdim.core.errors import InputError, note
from lowdim.core.estimator import Estimator
from lowdim.core.evidence import standard_error
from lowdim.core.rows import Rows
from lowdim.core.settings import is_whole
from lowdim.core.splitting import drop_duplicates
from lowdim.core.types import Array
from lowdim.data.options import ReadOptions, as_list
from lowdim.data.text.codec import TextCodec
from lowdim.jobs import labels
from lowdim.jobs.comparing.measures import Yardstick
from lowdim.model.code_length import recommended_length
from lowdim.model.holdout import HoldOut
from lowdim.model.intake import Prepared
from lowdim.model.methods import METHODS, ON_WORDS, check_method
from lowdim.model.selection import Contest, Entrant
from lowdim.model.summary import Summary, Trial

# The simplest first: linear before non-linear, and then by how much there is to learn and to run.
ORDER = (
    "lsa", "pca", "truncated-svd", "random-projection", "ica", "fast-ica", "sparse-pca", "rica", "tica",
    "compressor", "kernel-pca", "dictionary-learning", "ksvd", "sparse-autoencoder", "rbm", "autoencoder",
)  # fmt: skip
_SPARSE = ("dictionary-learning", "ksvd", "sparse-autoencoder")
_UNTIMED = ("lsa", "pca", "truncated-svd", "random-projection", "ica", "fast-ica", "sparse-pca", "kernel-pca")
_UNITS_PER_NONZERO, _MOST_UNITS = 8, 1024
_SECONDS_FOR_EVERY_METHOD = 20
_LEAST_SECONDS = 0.5


class Tournament(Contest):
    forgives = (Exception,)

    def __init__(
        self, n_components: Any, methods: str | Sequence[str] | None, label: Any, reading: ReadOptions
    ) -> None:
        self._asked, self._label, self._reading = n_components, label, reading
        self._methods = [name.strip() for each in as_list(methods or ()) for name in each.split(",")]
        for name in self._methods:
            check_method(name, list(METHODS))
        self._overheads: list[float] = []
        self._first: tuple[Trial, Estimator] | None = None

    def run(self, prepared: Prepared, hold_out: HoldOut, deadline: float | None) -> tuple[Estimator, Summary]:
        rows, self._is_text = prepared.rows, isinstance(prepared.codec, TextCodec)
        n_distinct = drop_duplicates(rows).shape[0]
        if len(hold_out.distinct_indices) < 2:
            raise InputError(
                f"Methods are compared on held-out rows, and {n_distinct} distinct rows are too few. Use fit."
            )
        most = min(n_distinct - len(hold_out.distinct_indices), rows.layout.width or rows.shape[1])
        if is_whole(self._asked) and self._asked > most:
            raise InputError(
                f"A code of {self._asked} is longer than these rows allow. It can be at most {most}."
            )
        prepared.refuse_infinities()
        self._yardstick = Yardstick(rows, hold_out, classes := self._classes(prepared))
        if classes is not None and not self._yardstick.has_probe:
            note(
                "There is no probe: it needs labels among the held-out rows, and two classes among the rest."
            )
        # Text comes with a usual length of code, but here the curve is to choose it.
        recipe = replace(prepared.recipe, n_components=self._asked)
        return super().run(replace(prepared, recipe=recipe), hold_out, deadline)

    def _classes(self, prepared: Prepared) -> Array | None:
        if self._label is None:
            return None
        classes = labels.read(prepared.data, self._label, self._reading)[0].ids
        if len(classes) != prepared.rows.shape[0]:
            raise InputError(f"There are {len(classes):,} labels for {prepared.rows.shape[0]:,} rows.")
        return classes

    def code_length(self, rows: Rows, splits: list[tuple[Rows, Rows]]) -> Any:
        if self._asked is not None or not splits:
            return super().code_length(rows, splits)
        self.sizes = recommended_length(rows, self.recipe.shared, splits)
        return self.sizes.chosen

    def entrants(self, training: Rows, count: Any) -> list[Entrant]:
        names = self._methods or self._suited(training, count)
        ranked = sorted(
            dict.fromkeys(names), key=lambda name: ORDER.index(name) if name in ORDER else len(ORDER)
        )
        return [self._entrant(name, training, count) for name in ranked]

    def _suited(self, rows: Rows, count: int) -> list[str]:
        """A method that no clock can stop is left out if the data is wide or the time is short."""
        width, left = rows.layout.width or rows.shape[1], self.seconds_left()
        has_time = left is None or left >= _SECONDS_FOR_EVERY_METHOD
        wanted = {
            ON_WORDS: self._is_text,
            "pca": True,
            "sparse-pca": has_time and 2 * count <= width <= 1000 and count <= 32,
            "kernel-pca": has_time and width <= 2000,
            "dictionary-learning": has_time and 2 * count <= width <= 2000,
            "sparse-autoencoder": 2 * count <= width,
            "autoencoder": True,
            "vae": True,
        }
        return [name for name, is_wanted in wanted.items() if is_wanted]

    def _entrant(self, name: str, rows: Rows, count: int) -> Entrant:
        if name in _SPARSE:
            units = max(
                count, min(_UNITS_PER_NONZERO * count, _MOST_UNITS, drop_duplicates(rows).shape[0] // 10)
            )
            return Entrant(name, units, {"n_nonzero_coefs": count})
        if name == "kernel-pca":
            left = self.seconds_left()
            return Entrant(
                name, count, {}, 0, 5000 if left is None else int(min(5000, 300 * max(left, 1) ** 0.5))
            )
        return Entrant(name, count, {}, 0 if name in _UNTIMED else 2 if name == "autoencoder" else 1)

    def seconds_for(self, waiting: list[Entrant], trials: list[Trial]) -> float | None:
        """Each turn also needs the time that the last ones spent outside their limit, being measured."""
        self._turn_started, seconds = now(), super().seconds_for(waiting, trials)
        if seconds is None or not trials:
            return seconds
        seconds -= sum(self._overheads[-2:]) / len(self._overheads[-2:])
        if (self.seconds_left() or 0) < _LEAST_SECONDS or (
            waiting[0].time_share and seconds < _LEAST_SECONDS
        ):
            raise InputError("There was no time left for it.")
        return seconds

    def measured(self, trial: Trial, estimator: Estimator, count: Any) -> Trial:
        trial = self._yardstick.measured(trial, estimator, trial.method in _SPARSE)
        if self._first is None:
            self._first = trial, estimator
        elif trial.method in _SPARSE and trial.squared_error < self._first[0].squared_error:
            trial = replace(trial, fits_noise=self._fits_noise(estimator, self._first[1]))
        self._overheads.append(now() - self._turn_started - trial.seconds)
        if (trial.code_size or 0) > count:
            raise InputError(f"Its code has {trial.code_size:.4g} numbers, and the others have {count}.")
        return trial

    def _fits_noise(self, estimator: Estimator, rival: Estimator) -> bool:
        """A choice among many atoms can follow a row's own noise, which is no help with its hidden cells."""
        if estimator.layout_.is_counts or not rival._takes_missing_cells:
            return False
        own, other = (self._yardstick.hidden_errors(each) for each in (estimator, rival))
        return not own.mean() < other.mean() - standard_error(own - other)
