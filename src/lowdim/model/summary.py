"""What a fit tried, how each method did, and which was kept."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lowdim.core.errors import counted
from lowdim.core.model_file import Saveable
from lowdim.core.terminal import aligned, printable
from lowdim.core.types import Array
from lowdim.model.methods import METHODS


@dataclass(frozen=True)
class Trial(Saveable):
    method: str
    seconds: float
    squared_error: float  # per held-out row
    variance_explained: float
    component_shares: Array | None  # of the training variance, for a method that ranks its components
    history: list[dict[str, float]] | None
    # For tokens, in nats per masked subword. The two figures of variance are then NaN.
    masked_loss: float | None = None
    unigram_loss: float | None = None
    standard_error: float | None = None  # of `squared_error`
    # What only a comparison measures.
    code_size: float | None = None  # the mean count of non-zeros, for a sparse code
    neighbours_kept: float | None = None
    probe_accuracy: float | None = None
    rows_per_second: float | None = None
    n_bytes: int | None = None
    fits_noise: bool | None = None  # it gains on the first method, but not at hidden cells, so it cannot win

    def numbers(self) -> dict[str, Any]:
        """Every figure that was measured, by name."""
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("component_shares", "history") and value is not None and value == value
        }

    def figures(self) -> dict[str, str]:
        """The held-out figures as they are shown, by their headings."""
        if self.masked_loss is not None:
            return {
                "masked loss": f"{self.masked_loss:.3f} nats",
                "unigram model's": f"{self.unigram_loss:.3f} nats",
            }
        forms = {
            "squared error per row": (_error_form(self.squared_error), self.squared_error),
            "variance explained": ("{:.2%}", self.variance_explained),
            "code size": ("{:,.4g}", self.code_size),
            "neighbours kept": ("{:.1%}", self.neighbours_kept),
            "probe accuracy": ("{:.1%}", self.probe_accuracy),
            "rows per second": ("{:,.0f}", self.rows_per_second and float(f"{self.rows_per_second:.2g}")),
            "model size": ("{:,.0f} kB", self.n_bytes and max(self.n_bytes / 1000, 1)),
        }
        return {heading: form.format(value) for heading, (form, value) in forms.items() if value is not None}

    @property
    def duration(self) -> str:
        digits = 2 if self.seconds < 1 else 1 if self.seconds < 100 else 0
        return "<0.01 s" if self.seconds < 0.005 else f"{self.seconds:,.{digits}f} s"


def _error_form(error: float) -> str:
    return "{:,.0f}" if 1000 <= error < 1e12 else "{:.4g}"


@dataclass(frozen=True)
class SizeCurve(Saveable):
    """How well a hidden cell is predicted from the rest of its row, as a share of the variance."""

    sizes: Array
    errors: Array
    standard_errors: Array
    chosen: int
    is_still_falling: bool  # at the longest code tried
    is_overruled: bool = False  # it points to no short code, so `chosen` is that of a plain fit

    def numbers(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}

    def verdict(self) -> str:
        if self.is_overruled:
            return f"Hidden cells point to no one length, so the code has the usual one, {self.chosen}."
        if self.is_still_falling:
            return (
                f"Hidden cells are predicted ever better up to a code of {self.sizes[-1]}, the longest "
                f"tried. One of {self.chosen} has nine tenths of that gain."
            )
        return f"A code of {self.chosen} is the shortest that predicts hidden cells as well as any."


@dataclass(frozen=True)
class Summary(Saveable):
    method: str
    n_rows: int  # 0 if unknown
    n_held_out: int
    trials: list[Trial]
    is_refitted: bool  # on all rows, the held-out ones too
    failures: dict[str, str] = field(default_factory=dict)  # why each of these methods has no trial
    sizes: SizeCurve | None = None
    # Only for small data, whose trials hold cross-validated figures. The last two describe the kept method.
    n_folds: int = 0
    interval: tuple[float, float] | None = None  # 95%, of the variance explained on new rows
    in_sample_variance_explained: float | None = None

    @property
    def judged_on(self) -> str:
        if self.n_folds:
            return f"{self.n_folds} cross-validation folds"
        return f"{self.n_held_out:,} held-out rows" if self.n_held_out else f"the {self.n_rows:,} fitted rows"

    def ranking(self) -> list[Trial]:
        """From the lowest held-out error to the highest."""
        return sorted(self.trials, key=lambda trial: trial.squared_error)

    @property
    def kept(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.method == self.method), None)

    def get_headline_figures(self) -> dict[str, Any]:
        """Return the kept method's figures by their JSON names, with None for any that was not measured."""
        return {
            "variance_explained": self.kept and self.kept.numbers().get("variance_explained"),
            "variance_explained_interval": self.interval,
            "in_sample_variance_explained": self.in_sample_variance_explained,
            "cross_validation_folds": self.n_folds,
        }

    def lines(self) -> list[str]:
        """A table of the trials, and below it the verdict."""
        failures = [
            printable(f"{METHODS[name].title} was left out: {why}") for name, why in self.failures.items()
        ]
        table = [*self._table(), *failures, ""] if self.trials else []
        return [*table, *([self.sizes.verdict()] if self.sizes else []), *self.verdict()]

    def _table(self) -> list[str]:
        is_comparison = self.trials[0].code_size is not None
        # A comparison has many columns, and its errors say nothing that the variance does not.
        headings = list(self.trials[0].figures())[is_comparison:]
        rows = [
            (
                METHODS[trial.method].title + " (kept)" * (trial is self.kept and len(self.trials) > 1),
                *map(trial.figures().__getitem__, headings),
                trial.duration,
            )
            for trial in (self.ranking() if is_comparison else self.trials)
        ]
        top = [(f"On {self.judged_on}", *headings, "time to fit")]
        if is_comparison:
            firsts, seconds = zip(*(each.partition(" ")[::2] for each in top[0][1:]), strict=True)
            top = [("", *firsts), (top[0][0], *seconds)]
        return aligned([*top, *rows], "<" + ">" * (len(headings) + 1))

    def verdict(self) -> list[str]:
        """The choice and its reasons, a sentence each."""
        title, kept = METHODS[self.method].title, self.kept
        if not self.n_rows:
            return [f"{title} was fitted as an estimator, so no rows were held out."]
        if kept is None:
            return [f"{title} was fitted on {counted(self.n_rows, 'row')}, too few to hold any out."]
        if not self.n_held_out:
            return [f"{title} explains {kept.variance_explained:.1%} of the fitted rows' variance."]
        if kept.masked_loss is not None and kept.unigram_loss is not None:
            gain = kept.unigram_loss - kept.masked_loss
            return [
                f"{title} predicts masked held-out subwords {abs(gain):.2f} nats "
                f"{'better' if gain > 0 else 'worse'} than their frequencies alone do."
            ]
        if self.interval:
            figure = (
                f"explains {kept.variance_explained:.1%} of the variance in cross-validation "
                f"(95% interval {self.interval[0]:.1%} to {self.interval[1]:.1%}), and "
                f"{self.in_sample_variance_explained:.1%} in sample, on all {self.n_rows:,} rows."
            )
        else:
            figure = f"explains {kept.variance_explained:.1%} of the held-out variance"
            figure += f", and was then refitted on all {self.n_rows:,} rows." if self.is_refitted else "."
        method = [
            f"Only PCA was fitted on every fold. Other methods are measured against it on "
            f"{self.n_held_out:,} held-out rows."
        ] * (self.n_folds > 0 and self.method != "pca")
        if len(self.trials) == 1:
            return [f"{title} {figure}", *method]
        return [self._reason(kept), f"It {figure}", *self._doubts(kept), *method]

    def _reason(self, kept: Trial) -> str:
        first = self.trials[0]
        if kept is first:
            return f"Kept {_named(kept)}: no other method was clearly better."
        gain = 1 - kept.squared_error / first.squared_error
        return f"Kept {_named(kept)}: its held-out error is {gain:.0%} below {_named(first)}'s."

    def _doubts(self, kept: Trial) -> list[str]:
        """Why each method with a lower error was passed over."""
        ahead = [each for each in self.ranking() if each.squared_error < kept.squared_error * (1 - 1e-4)]
        noise = f"may be fitted noise: hidden cells were predicted no better than by {_named(self.trials[0])}"
        reasons = {
            noise: [_named(each) for each in ahead if each.fits_noise],
            "is within one standard error": [_named(each) for each in ahead if not each.fits_noise],
        }
        return [f"The lead of {' and '.join(names)} {why}." for why, names in reasons.items() if names]


def _named(trial: Trial) -> str:
    """As it reads within a sentence."""
    title = METHODS[trial.method].title
    name = title if title[:2].isupper() or title.startswith(("K-", "Fast")) else title[0].lower() + title[1:]
    return f"the {name}" if name.endswith(("coder", "compressor", "VAE", "GAN", "BM", "DBN")) else name


def in_words(findings: dict[str, float]) -> str:
    """An estimator's own figures, as sentences."""
    return " ".join(f"{name[:1].upper()}{name[1:]}: {value:,.4g}." for name, value in findings.items())
