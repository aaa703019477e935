"""Stages of untied local filters, L2 pooling and local contrast normalisation, each trained on RICA's
objective (Le, Ranzato, Monga, Devin, Chen, Corrado, Dean and Ng 2012).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import torch

from lowdim.core.errors import InputError, counted
from lowdim.core.estimator import derived
from lowdim.core.layout import Layout
from lowdim.core.progress import Verbose
from lowdim.core.rows import Rows
from lowdim.core.settings import check_choice, check_count, check_number
from lowdim.core.types import Array, Matrix
from lowdim.independent.deep import memory
from lowdim.independent.deep.encoder import Encoder
from lowdim.independent.deep.learning import Problem, learn_weights, pace_of
from lowdim.independent.deep.network import Network
from lowdim.independent.deep.readout import Readout
from lowdim.independent.deep.retina import Retina, shape_of
from lowdim.independent.deep.stages import PAPER_IMAGE, LocalStage, plan_stages
from lowdim.linear.filling import FillsGaps
from lowdim.neural.training.fitting import Training


@dataclass(eq=False, repr=False)
class DeepRICA(FillsGaps):
    """A deep network of local filters that are not shared, whose weights can be split across workers.

    Parameters
    ----------
    n_components : int or None
        The length of the code: of the last stage's units and each channel's brightness, those that vary
        most. None keeps them all.
    stages : "auto", "paper" or list of dict
        "auto" sizes three stages to the images. "paper" has 18 x 18 fields and 5 x 5 pools, and 1.18 billion
        weights on 200 x 200 colour images. A dict changes the paper's `field`, `stride`, `block`, `maps`,
        `pool`, `norm` or `signed`.
    joint : bool
        Train all stages at once on a weighted sum of their costs, instead of one after another.
    n_regions : int
        Split the weights over this many workers, by bands of the image. It must divide the workers' number.
    pooling_weight : float or None
        The weight of sparsity beside reconstruction. By default it is 0.5 / sqrt(the size of a pool).
    image_shape : tuple or None
        Says that flat rows are images.
    max_epochs, max_time, batch_size, learning_rate, random_state, device, verbose
        As for `Autoencoder`. `max_epochs` counts for each stage, and 0 gives the untrained network.

    Attributes
    ----------
    stages_, weights_ : list
        Each stage's sizes, and its arrays.
    n_weights_ : int
    objectives_, history_
        The cost per image of each stage (or of all, if `joint`), and the course of training.

    Examples
    --------
    >>> import numpy as np
    >>> images = np.random.default_rng(0).random((100, 12, 16))
    >>> DeepRICA(10, max_epochs=1).fit_transform(images).shape
    (100, 10)
    >>> DeepRICA(stages="paper").count_weights()
    1177638912
    """

    n_components: int | None = None
    _: KW_ONLY
    stages: str | Sequence[Mapping[str, Any]] = "auto"
    joint: bool = False
    n_regions: int = 1
    pooling_weight: float | None = None
    image_shape: Sequence[int] | None = None
    max_epochs: float | None = None
    max_time: float | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    random_state: Any = 0
    device: str = "auto"
    verbose: Verbose = "auto"

    _takes_images = True
    _has_own_threads = True

    def count_weights(self, image_shape: Sequence[int] | None = None) -> int:
        """The number of weights for such images (by default the paper's). Nothing is allocated."""
        shape = _checked_shape(next(s for s in (image_shape, self.image_shape, PAPER_IMAGE) if s is not None))
        return sum(stage.n_weights for stage in self._plan(Layout(image_shape=shape), math.prod(shape)))

    def _plan(self, layout: Layout, n_columns: int) -> list[LocalStage]:
        count = None if self.n_components is None else check_count("n_components", self.n_components)
        return plan_stages(self.stages, shape_of(layout.picture, n_columns), count)

    def _fit(self, rows: Rows) -> None:
        """Whatever can be refused is refused before the first pass over the rows."""
        check_choice("joint", self.joint, (True, False))
        if self.pooling_weight is not None:
            check_number("pooling_weight", self.pooling_weight, zero=True)
        if rows.workers.size % check_count("n_regions", self.n_regions):
            raise InputError(
                f"n_regions={self.n_regions} needs a multiple of that many workers, but the rows are "
                f"shared by {counted(rows.workers.size, 'worker')}. Start them with torchrun, and in Python "
                "use scan(..., distributed=True)."
            )
        n_columns = rows.shape[1] if rows.layout.is_numeric else rows.layout.width
        if self.image_shape is not None:
            if math.prod(shape := _checked_shape(self.image_shape)) != n_columns:
                raise InputError(f"image_shape={shape} does not match rows of {n_columns:,} numbers.")
            self.layout_ = replace(self.layout_, image_shape=shape)
        self.stages_ = self._plan(self.layout_, n_columns)
        self.n_weights_ = sum(stage.n_weights for stage in self.stages_)
        self._training_ = Training.of(self, rows)
        with rows.workers.together():
            self._check_room(rows)
        super()._fit(rows)

    def _check_room(self, rows: Rows) -> None:
        stages, n_regions = self.stages_, self.n_regions
        setup = self._training_.setup(pace_of(stages, n_regions), rows)
        is_on_gpu = setup.device.type == "cuda"
        memory.check_room(
            stages,
            memory.training_bytes(stages, setup.batch * n_regions, n_regions, is_joint=self.joint),
            torch.cuda.mem_get_info(setup.device)[1] if is_on_gpu else memory.host_bytes(),
            "to train",
            "Use smaller images, stages or batches, or split it over more machines with n_regions.",
        )
        memory.check_room(
            stages,
            4 * (self.n_weights_ + (n_regions > 1 and not is_on_gpu) * self.n_weights_ // n_regions),
            memory.host_bytes(),
            "once it is fitted",
            "Use smaller images or stages, or fewer workers on each machine.",
        )

    def _fit_complete(self, rows: Rows) -> None:
        training, stages = self._training_, self.stages_
        del self._training_
        checked = rows.sample(memory.checked_count(stages), training.seed).matrix()
        (sums,) = rows.sum(lambda block: [block.values.sum(axis=0, dtype=np.float64)])
        self.mean_ = sums / rows.shape[0]
        self.retina_ = Retina.of(self.mean_, self.layout_.picture, checked, max(stages[0].field))
        problem = Problem(stages, self.retina_, checked, self.pooling_weight, self.n_regions, self.joint)
        self.weights_, histories = learn_weights(problem, rows, training.part(0.95))
        self.objectives_ = [history[-1]["validation_error"] for history in histories]
        self.history_ = _end_to_end(histories)
        self._fit_the_way_back(rows, training.seed + 1)

    def _fit_the_way_back(self, rows: Rows, seed: int) -> None:
        """Choose the code's units, and regress the rows on them."""
        n_outputs = self.stages_[-1].n_outputs + self.retina_.n_brightnesses
        count = max(64, min(4096, 2**24 // (n_outputs + len(self.mean_)), 10**10 // self.n_weights_))
        standardised = self.retina_.standardised(rows.sample(count, seed).matrix())
        encoder = Encoder(self.retina_, self._network, np.arange(n_outputs))
        outputs = torch.cat(
            [encoder.codes(part) for part in standardised.split(self._rows_per_block())]
        ).numpy()
        self.n_components_ = self.n_components or n_outputs
        liveliest = np.argsort(-outputs.var(axis=0, dtype=np.float64), kind="stable")[: self.n_components_]
        self.units_ = rows.workers.decide(np.sort(liveliest))
        self.readout_ = Readout.of(outputs[:, self.units_], standardised.double().numpy())

    @property
    def is_linear(self) -> bool:
        return False

    def findings(self) -> dict[str, float]:
        return {"millions of weights": self.n_weights_ / 1e6}

    @derived
    def _network(self) -> Network:
        return Network.whole(self.stages_, self.weights_)

    @derived
    def _encoder(self) -> Encoder:
        return Encoder(self.retina_, self._network, self.units_)

    def _rows_per_block(self) -> int:
        return max(
            min(64, self.n_weights_ // 2**20 + 8), min(1024, 2**20 // memory.largest_map(self.stages_))
        )

    def _encode_complete(self, values: Matrix) -> Array:
        return self._encoder.codes(self.retina_.standardised(values, values.dtype.type)).contiguous().numpy()

    def _decode(self, codes: Array) -> Array:
        retina = self.retina_
        return np.asarray(self.readout_.rows(codes) * retina.unit + retina.centre.astype(codes.dtype))

    def _unit_slopes(self, values: Array, unit: int) -> Array:
        """The gradient of one unit of the code in each of these float64 rows."""
        slopes = self._encoder.slopes(self.retina_.standardised(values, np.float64), unit)
        return np.asarray(slopes.numpy() / self.retina_.unit)


def _checked_shape(shape: Any) -> tuple[int, ...]:
    if np.ndim(shape) != 1 or len(shape) not in (2, 3):
        raise InputError(f"image_shape must be (height, width) or (height, width, channels), not {shape!r}.")
    return tuple(check_count("Each side in image_shape", side) for side in shape)


def _end_to_end(histories: list[list[dict[str, float]]]) -> list[dict[str, float]]:
    records: list[dict[str, float]] = []
    for stage, history in enumerate(histories):
        before = {key: records[-1][key] if records else 0 for key in ("step", "epoch", "seconds")}
        records += [
            record | {key: record[key] + start for key, start in before.items()} | {"stage": stage}
            for record in history
        ]
    return records
