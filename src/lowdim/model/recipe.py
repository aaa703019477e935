"""What a user asked a fit for, and the estimators that it comes to."""

import inspect
from dataclasses import dataclass
from typing import Any

from lowdim.core.errors import InputError, listing
from lowdim.core.estimator import Estimator
from lowdim.model.methods import METHODS, candidates


@dataclass(frozen=True)
class Recipe:
    """`shared` settings go to every estimator, and `parameters` to the last."""

    method: str
    n_components: Any
    shared: dict[str, Any]
    parameters: dict[str, Any]

    def check(self) -> None:
        name = candidates(self.method)[-1]
        if self.parameters:
            accepted = _parameter_names(name) - {"n_components"}
            if unknown := self.parameters.keys() - accepted:
                hint = " For another method's, name that method." * (self.method == "auto")
                raise InputError(
                    f"{METHODS[name].title} has no parameter {listing(sorted(unknown))}. "
                    f"It takes {', '.join(sorted(accepted))}.{hint}"
                )

    def build(self, name: str, n_components: Any, seconds: float | None, **more: Any) -> Estimator:
        settings = self.shared | (self.parameters if name == candidates(self.method)[-1] else {}) | more
        if seconds is not None and "max_time" in _parameter_names(name):
            settings = {"max_time": max(seconds, 0.1)} | settings
        estimator: Estimator = METHODS[name].estimator_class()(n_components, **settings)
        return estimator


def _parameter_names(method: str) -> set[str]:
    return set(inspect.signature(METHODS[method].estimator_class()).parameters)
