"""The masked autoencoder's parameters, and their checks."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from lowdim.core.errors import InputError
from lowdim.core.progress import Verbose
from lowdim.core.settings import check_choice, check_count, check_number
from lowdim.neural.masked.documents import LARGEST_VOCABULARY
from lowdim.neural.settings import widths_of

_LONGEST_WINDOW = 4096
_LONGEST_CODE = 4096


@dataclass(eq=False, repr=False)
class MaskedSettings:
    n_components: int | None = None
    _: KW_ONLY
    hidden: Sequence[int] | int | None = None
    network: str = "transformer"
    mask_rate: float | None = None
    vocabulary_size: int | None = None
    window: int = 128
    image_shape: Sequence[int] | None = None
    patch_size: int | None = None
    max_epochs: float | None = None
    max_time: float | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    random_state: Any = 0
    device: str = "auto"
    verbose: Verbose = "auto"

    def _check_settings(self, is_tokens: bool) -> None:
        for name in ("n_components", "vocabulary_size", "patch_size"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        check_count("window", self.window, least=2)
        limits = {"window": _LONGEST_WINDOW, "vocabulary_size": LARGEST_VOCABULARY}
        for name, most in (limits | {"n_components": _LONGEST_CODE}).items():
            if (getattr(self, name) or 0) > most:
                raise InputError(f"{name} can be at most {most:,}, not {getattr(self, name):,}.")
        check_choice("network", self.network, ("transformer", "lstm"))
        if self.mask_rate is not None:
            check_number("mask_rate", self.mask_rate, below=1)
        if widths_of(self.hidden) == ():
            raise InputError("A masked autoencoder needs at least one width in hidden.")
        if is_tokens and (self.image_shape is not None or self.patch_size is not None):
            raise InputError("image_shape and patch_size are for images, but these rows are tokens.")
        if not is_tokens and self.network == "lstm":
            raise InputError(
                "network='lstm' is for tokens. Set vocabulary_size if these rows are token ids, "
                "or else use network='transformer'."
            )
