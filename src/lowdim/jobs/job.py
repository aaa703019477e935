"""What the detector, the imputer and the classifier share: taking raw data, and being saved."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from lowdim.core import model_file
from lowdim.core.devices import choose_device
from lowdim.core.errors import InputError
from lowdim.core.estimator import SavedParameters
from lowdim.core.settings import check_number
from lowdim.core.types import FilePath
from lowdim.data.datasets import Dataset, Table
from lowdim.data.options import ColumnOptions, ReadOptions
from lowdim.jobs.intake import Intake


class Job(SavedParameters):
    max_time: float | None
    device: str

    def save(self, path: FilePath) -> None:
        """Write a model file that `lowdim.load` opens. It may hold training rows, or their codes."""
        check_is_fitted(self)
        model_file.save(self, path)

    def _check_limits(self) -> None:
        choose_device(self.device, 0)
        if self.max_time is not None:
            check_number("max_time", self.max_time)

    def _remember(self, data: Dataset, intake: Intake, n_rows: int) -> None:
        """How the fit read its data, and the attributes in which scikit-learn looks for its columns."""
        self.intake_, self.n_rows_ = intake, n_rows
        self.n_features_in_ = len(data.names) if isinstance(data, Table) else data.rows.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if isinstance(data, Table) and data.has_header:
            self.feature_names_in_ = np.array(data.names, dtype=object)

    def _open(self, X: Any, options: dict[str, Any]) -> Dataset:
        """An array of the wrong width is refused in scikit-learn's words. Named columns are matched later."""
        check_is_fitted(self)
        codec, data = self.intake_.codec, self.intake_.open(X, ReadOptions.only(options))
        if isinstance(data, Table) or codec.is_table or (codec.column_names and data.rows.names):
            return data
        if data.rows.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {data.rows.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return data

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def about_reading(options: dict[str, Any]) -> dict[str, Any]:
    """Those of a fit's options that also apply to later data."""
    return {name: value for name, value in options.items() if name not in ColumnOptions.names()}
