"""Opening a model file for a command, whatever it holds."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import lowdim
from lowdim.cli.arguments import is_named_as_data
from lowdim.cli.printing import Description
from lowdim.core.errors import InputError, ModelFileError
from lowdim.jobs.applying import refuse_fit_options

if TYPE_CHECKING:
    from lowdim.api.model import Model


class Job(NamedTuple):
    command: str
    noun: str

    def describe(self, opened: Any) -> Description:
        found: Description = import_module(f"lowdim.cli.jobs.{self.command}").describe(opened)
        return found


# By class name, since `isinstance` would make every command import every job.
_JOBS = {
    "AnomalyDetector": Job("anomalies", "an anomaly detector"),
    "FewLabelClassifier": Job("classify", "a classifier"),
    "Imputer": Job("impute", "an imputer"),
    "Separation": Job("separate", "a separation"),
}


def load(path: Path) -> Any:
    try:
        return lowdim.load(path)
    except ModelFileError as error:
        if not is_named_as_data(path):
            raise
        raise InputError(
            f"{path} is not a lowdim model. The model, which `lowdim fit` writes, comes before any data."
        ) from error


def job_of(opened: object) -> Job | None:
    return _JOBS.get(type(opened).__name__)


def open_model(path: Path, quiet: bool) -> Model:
    if job := job_of(opened := load(path)):
        raise InputError(f"{path} holds {job.noun}. Apply it with `lowdim {job.command} --model`.")
    model = as_model(opened)
    model.verbose = not quiet
    return model


def open_job(path: Path, command: str, *fit_options: object) -> Any:
    """What `lowdim COMMAND --save` wrote. Any of the `fit_options` that is set is refused."""
    refuse_fit_options(*fit_options)
    wanted = next(job for job in _JOBS.values() if job.command == command)
    if job_of(opened := load(path)) != wanted:
        is_masked = isinstance(opened, lowdim.Model) and opened.codec.layout.is_tokens
        hint = " For masked words, use `lowdim fill`." * (is_masked and command == "impute")
        raise InputError(f"{path} is not {wanted.noun}. Make one with `lowdim {command} --save`.{hint}")
    return opened


def as_model(opened: Any) -> Model:
    return opened if isinstance(opened, lowdim.Model) else lowdim.Model.of(opened)
