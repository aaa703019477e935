"""Warnings: signs that a model is not what its user hopes."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from lowdim.core.errors import counted
from lowdim.core.estimator import explained_share
from lowdim.core.sources import dense
from lowdim.report.blocks import Section
from lowdim.report.subject import Subject
from lowdim.report.wording import series

_FEWEST_STEPS = 10
_FEWEST_ROWS = 50  # to judge a unit by
_DUPLICATE = 0.99
_SHORTEN = "A shorter code may do as well."
_PRETRAINED = ("stacked-autoencoder", "dbn", "dbm")  # their history starts from trained layers


def section(subject: Subject) -> Section:
    checks = (_training, _dead_units, _duplicates, _fit)
    return Section(
        "Warnings", reveals="figures", warnings=[each for check in checks for each in check(subject)]
    )


def training(subject: Subject) -> Section:
    """For a job, whose user has no say in the length of the code."""
    return Section("Warnings", reveals="figures", warnings=list(_training(subject)))


def _training(subject: Subject) -> Iterator[str]:
    estimator = subject.estimator
    if estimator.is_linear or not (history := getattr(estimator, "history_", None)):
        return
    errors = [record["validation_error"] for record in history]
    if (n_steps := int(getattr(estimator, "n_iter_", history[-1]["step"]))) < _FEWEST_STEPS:
        yield (
            f"The network took only {counted(n_steps, 'step')}, so it is all but untrained. "
            "Allow more time or epochs."
        )
    elif subject.method not in _PRETRAINED and not min(errors) < errors[0]:
        yield "Training never improved on the untrained network. Allow more time, or try a simpler method."


def _dead_units(subject: Subject) -> Iterator[str]:
    estimator = subject.estimator
    if (rates := getattr(estimator, "firing_rates_", None)) is not None:
        dead, how = np.flatnonzero(rates == 0), "never fired on a sample of the training rows"
    elif (active := getattr(estimator, "active_units_", None)) is not None:
        dead, how = np.setdiff1d(np.arange(subject.n_units), active), "hardly changed from row to row"
    elif subject.count >= max(_FEWEST_ROWS, subject.n_units):
        codes = subject.all_codes
        lowest, highest = (np.ravel(dense(end)) for end in (codes.min(axis=0), codes.max(axis=0)))
        dead = np.flatnonzero(highest - lowest <= 1e-6 * np.abs(highest))
        how = f"had one value in all of {subject.sample_words}"
    else:
        return
    if len(dead):
        names = series([subject.unit_name(unit) for unit in dead.tolist()])
        yield f"Dead units: {len(dead):,} of {subject.n_units:,} {how} ({names}). {_SHORTEN}"


def _duplicates(subject: Subject) -> Iterator[str]:
    if subject.count >= _FEWEST_ROWS:
        # Two units that fire on the same few rows may do so by chance.
        is_judged = (np.count_nonzero(subject.codes, axis=0) >= 20) & (np.ptp(subject.codes, axis=0) > 0)
        units, vectors = subject.units[is_judged], (subject.codes - subject.codes.mean(axis=0)).T[is_judged]
        how = f"move together on {subject.sample_words}"
    elif not subject.estimator.is_linear and (patterns := subject.patterns) is not None:
        units, how = subject.units, "have the same pattern"
        vectors = patterns[units]
        if sparse.issparse(vectors) or vectors.shape[1] < 8:  # in few dimensions, many are bound to be close
            return
    else:
        return
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
    if len(pairs := np.argwhere(np.triu(np.abs(vectors @ vectors.T), 1) > _DUPLICATE)):
        names = [" with ".join(subject.unit_name(unit) for unit in sorted(units[pair])) for pair in pairs[:3]]
        more = ", and others" * (len(pairs) > 3)
        yield f"Duplicate units: some {how} ({', '.join(names)}{more}). {_SHORTEN}"


def _fit(subject: Subject) -> Iterator[str]:
    trials = subject.summary.trials if subject.summary else []
    held_out = next((trial.variance_explained for trial in trials if trial.method == subject.method), np.nan)
    if held_out < 0:
        yield "The held-out rows are rebuilt worse than by the mean row alone."
    if subject.count >= _FEWEST_ROWS and not subject.is_from_fit and subject.squared_errors is not None:
        share = explained_share(subject.squared_errors)
        if 1 - share > 2 * (1 - held_out) + 0.05:
            yield (
                f"These rows are fitted much worse than those of the fit: {share:.0%} of their variance is "
                f"explained, against {held_out:.0%}. They may be of another kind, or in other units."
            )
