"""Applying a job that was fitted earlier."""

from lowdim.core.errors import InputError


def refuse_fit_options(*fit_options: object) -> None:
    """For a job that was given a model."""
    if any(fit_options):
        raise InputError(
            "With --model nothing is fitted, so the options of a fit do not apply. Leave them out."
        )
