"""Dictionary learning: the atoms D that minimise the mean of loss(x - z D) + h(z), each z at its best."""

import copy
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self, cast

import numpy as np

from lowdim.core.batches import Batches
from lowdim.core.clock import now
from lowdim.core.course import described
from lowdim.core.devices import choose_device
from lowdim.core.errors import InputError
from lowdim.core.norm_outliers import exclude_norm_outliers
from lowdim.core.progress import Progress, Verbose
from lowdim.core.rows import Rows
from lowdim.core.schedule import Plan
from lowdim.core.settings import check_choice, check_count, check_number, generator_for, seed_from
from lowdim.core.threads import own_threads
from lowdim.core.types import Array, Matrix
from lowdim.dictionary.atoms import AtomSet
from lowdim.dictionary.base import DictionaryModel, in_units_of
from lowdim.dictionary.gaps import column_spreads
from lowdim.dictionary.losses import Loss, is_informative
from lowdim.dictionary.online import BATCH_ROWS, PEAK_RATE, Learner, usual_penalty
from lowdim.dictionary.penalty import Penalty
from lowdim.dictionary.transforming import Transform, named_coder, split_by_sign
from lowdim.solvers.moments import typical_size
from lowdim.solvers.shrinking import unit_rows

_STEPS_AT_PEAK = 30  # of partial_fit, which has no last step to aim at
_FEWEST_ROWS = 32  # in a step: with fewer, the atoms chase single rows


@dataclass(eq=False, repr=False)
class _Settings:
    n_components: int | None = None
    _: KW_ONLY
    alpha: float | None = None
    n_nonzero_coefs: int | None = None
    ridge: float = 0.0
    positive_code: bool = False
    groups: Any = None
    parents: Any = None
    loss_power: float = 2.0
    positive_dict: bool = False
    atom_nonzeros: int | None = None
    max_epochs: float | None = None
    max_time: float | None = None
    batch_size: int | None = None
    dict_init: Any = None
    sparse_output: bool = False
    random_state: Any = 0
    device: str = "auto"
    verbose: Verbose = "auto"
    transform_algorithm: str | None = None
    transform_alpha: float | None = None
    transform_n_nonzero_coefs: int | None = None
    max_iter: int | None = None
    tol: float | None = None
    fit_algorithm: str = "lars"
    transform_max_iter: int = 1000
    n_jobs: int | None = None
    split_sign: bool = False
    code_init: Any = None
    shuffle: bool = True
    max_no_improvement: int | None = None
    callback: None = None


class DictionaryLearning(_Settings, DictionaryModel):
    """Atoms, learned online, of which each row is a sparse combination.

    Parameters
    ----------
    n_components : int or None
        The number of atoms. None is the size of `groups` or `parents`, or else the number of columns, up
        to 1,024, or fewer for few rows.
    alpha : float or None
        The penalty on the codes, in the data's units. None takes it from the data's spread.
    n_nonzero_coefs : int or None
        Instead of a penalty: the number of atoms for each row, found by matching pursuit.
    ridge, positive_code, groups, parents
        Make the penalty an elastic net, non-negative, by group or hierarchical. See `sparse_encode`.
    loss_power : float
        The q of the loss |r|^q / q. Towards 1 it ignores wild cells, and takes longer.
    positive_dict : bool
        Keep the atoms non-negative.
    atom_nonzeros : int or None
        The most non-zero cells in an atom.
    max_epochs, max_time, batch_size : number or None
        The passes or seconds to learn for. None chooses from the data's shape. Batches have 32 rows or more.
    dict_init : array or None
        The atoms to start from, instead of rows of the data.
    sparse_output : bool
        Give codes as CSR.
    random_state, device, verbose
        As for every estimator.
    transform_algorithm, transform_alpha, transform_n_nonzero_coefs, split_sign
        As in scikit-learn, but by default `transform` codes rows as the fit did.
    max_iter, tol, fit_algorithm, transform_max_iter, n_jobs, code_init, shuffle, max_no_improvement, callback
        Accepted from scikit-learn code. `max_iter` caps the passes, and the others are not needed.

    Attributes
    ----------
    components_ : array
        The atoms, as rows of length 1.
    alpha_, n_steps_, n_iter_
        The penalty, the number of batches seen, and the number of passes begun.
    error_ : list
        The objective summed over the rows, as each pass's batches met it.

    Examples
    --------
    >>> import numpy as np
    >>> generator = np.random.default_rng(0)
    >>> atoms = np.linalg.qr(generator.normal(size=(10, 3)))[0].T
    >>> X = (generator.normal(size=(500, 3)) * (generator.random((500, 3)) < 0.3)) @ atoms
    >>> abs(DictionaryLearning(3).fit(X).components_ @ atoms.T).max(axis=0).round(2)
    array([1., 1., 1.])
    """

    n_samples_seen_ = 0
    _learner_: Learner  # between calls of partial_fit
    _waiting_: Array  # rows that are too few for a step

    def _fit(self, rows: Rows) -> None:
        seconds = None if self.max_time is None else check_number("max_time", self.max_time)
        started, seed = now(), rows.workers.decide(seed_from(self.random_state))
        rows = rows.numeric_view()
        self.mean_, self.n_samples_seen_ = self._mean_of(rows), rows.shape[0]
        learner = self._first_learner(rows, rows.shape[0], seed)
        learner.settings = f"{described(self)} {rows.shape} {seed}"
        if seconds is not None:
            started += learner.load_kernels()
        # With plenty of rows, a larger batch is less noisy and shares the fixed cost of a step.
        is_plenty = self.batch_size is None and rows.shape[0] >= 32 * BATCH_ROWS
        batch = min(self._batch_rows() * (1 + is_plenty), rows.shape[0])
        steps_per_epoch = rows.shape[0] / (batch * rows.workers.size)
        n_steps = self._max_steps(steps_per_epoch, batch)
        batches = Batches(in_units_of(rows, self.unit_, learner.atoms.dtype), batch, seed)
        with Progress("Dictionary", self.verbose if rows.workers.is_first else False) as progress:
            if learner.penalty.is_greedy and self.dict_init is None:
                first = Plan(min(n_steps // 2, 150), seconds and started + seconds / 2, rows.workers)
                learner.warm_up(batches, first, progress.update)
            plan = Plan(n_steps - learner.n_steps, seconds and started + 0.98 * seconds, rows.workers)
            learner.run(batches, plan, progress.update)
        self.n_steps_, self.n_iter_ = learner.n_steps, math.ceil(learner.n_steps / steps_per_epoch)
        self.components_ = unit_rows(learner.atoms.astype(np.float64))
        passes = np.array_split(learner.costs, min(self.n_iter_, self.n_steps_)) if self.n_steps_ else []
        scale = rows.shape[0] * self.unit_ * self.unit_ ** (self.loss_power_ - 1)
        self.error_ = [scale * float(costs.mean()) for costs in passes]

    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Learn from one pass over these rows. A few rows wait until there are 32."""
        is_first = not self.__sklearn_is_fitted__()
        model = copy.copy(self) if is_first else self  # a refusal must not leave it half fitted
        rows = model._first_rows(X) if is_first else model._later_rows(X)
        rows.has_missing_cells()  # refuses infinities
        model._take_in(exclude_norm_outliers(rows).numeric_view())
        self.__dict__.update(vars(model))
        return self

    def _take_in(self, rows: Rows) -> None:
        seed, before = rows.workers.decide(seed_from(self.random_state)), vars(self).get("mean_", 0.0)
        self.n_samples_seen_ += rows.shape[0]
        self.mean_ = before + (self._mean_of(rows, before) - before) * rows.shape[0] / self.n_samples_seen_
        ready, self._cache_ = self._enough_for_a_step(rows), {}
        if not vars(self).get("n_steps_"):  # until the first step, the start and `alpha` are provisional
            self._learner_ = self._first_learner(ready or rows, math.inf, seed)
            self.n_steps_ = self.n_iter_ = 0
        elif ready is None:
            return
        elif "_learner_" not in vars(self):
            self._learner_ = self._learner(self.components_, rows, seed)
        if ready is not None:
            self._pass_over(ready, seed)
        self.components_ = unit_rows(self._learner_.atoms.astype(np.float64))

    def _enough_for_a_step(self, rows: Rows) -> Rows | None:
        """These rows if they are many, or else all that have been waiting if those now are."""
        if rows.shape[0] >= _FEWEST_ROWS:
            is_blank = not vars(self).get("n_steps_") and not is_informative(self._sample(rows, 0)).any()
            return None if is_blank else rows
        new = self._sample(rows, 0)  # all of so few
        waiting = np.concatenate([vars(self).get("_waiting_", new[:0]), new[is_informative(new)]])
        self._waiting_ = waiting if len(waiting) < _FEWEST_ROWS else waiting[:0]
        return None if len(waiting) < _FEWEST_ROWS else Rows.of(waiting)

    def _pass_over(self, rows: Rows, seed: int) -> None:
        learner, batch = self._learner_, min(self._batch_rows(), rows.shape[0])
        batches = Batches(in_units_of(rows, self.unit_, learner.atoms.dtype), batch, seed + self.n_steps_)
        peak = PEAK_RATE * math.sqrt(batch / self._batch_rows())  # a small batch is noisier, and says less
        with own_threads():
            for _ in range(math.ceil(rows.shape[0] / (batch * rows.workers.size))):
                self.n_steps_ += 1
                learner.step(next(batches), peak * min(1, (_STEPS_AT_PEAK / self.n_steps_) ** 0.7))

    def _first_learner(self, rows: Rows, n_rows: float, seed: int) -> Learner:
        if not 1 <= check_number("loss_power", self.loss_power) <= 2:
            raise InputError(f"loss_power must be from 1 to 2, not {self.loss_power!r}.")
        if self.callback is not None:
            raise InputError("There is no callback. Use verbose=True, or call partial_fit in a loop.")
        check_choice("split_sign", self.split_sign, (False, True))
        sample = self._sample(rows, seed)
        self.spreads_ = column_spreads(sample, self.mean_)
        self.unit_, loss = typical_size(sample), Loss.suited_to(sample, self.loss_power)
        self.loss_power_, self.loss_width_ = loss.power, loss.width
        forest = Penalty(groups=self.groups, parents=self.parents).forest
        count = None if forest is None else len(forest.nodes)
        atoms = self._start(rows, n_rows, count, self._allowed(), generator_for(seed))
        usual = usual_penalty(loss, *atoms.shape)
        self.alpha_ = (usual if self.n_nonzero_coefs is None else 0.0) if self.alpha is None else self.alpha
        self.penalty_ = self._penalty()
        self.penalty_.check_size(len(atoms))
        later = self._transform().penalty(self.penalty_, usual, rows.shape[1])  # any refusal comes now
        named_coder(self.transform_algorithm, atoms, atoms.dtype, later)
        return self._learner(atoms, rows, seed)

    def _learner(self, atoms: Any, rows: Rows, seed: int) -> Learner:
        unit, power, penalty = self.unit_, self.loss_power_, self._penalty()
        penalty = replace(
            penalty, alpha=penalty.alpha * unit ** (1 - power), ridge=penalty.ridge * unit ** (2 - power)
        )
        loss, device = Loss(power, self.loss_width_ / unit), choose_device(self.device, 0)
        atoms = np.array(atoms, loss.dtype, order="C")
        parts = loss, penalty, self._allowed(), generator_for(seed + 1), device, rows.workers
        return Learner(atoms, *parts, shortens_long_rows=self.alpha is None)

    def _penalty(self) -> Penalty:
        structure = {"groups": self.groups, "parents": self.parents}
        return Penalty(self.alpha_, self.ridge, self.positive_code, self.n_nonzero_coefs, **structure)

    def _transform(self) -> Transform:
        return Transform(self.transform_algorithm, self.transform_alpha, self.transform_n_nonzero_coefs)

    def _coder(self, dtype: Any) -> Callable[[Matrix], Matrix]:
        """Follows the settings as they are now: scikit-learn code changes them after the fit."""
        transform, n_columns = self._transform(), len(self.mean_)
        if (key := (dtype, transform)) not in self._coders:
            usual = usual_penalty(Loss(self.loss_power_, self.loss_width_), *self.components_.shape)
            penalty = transform.penalty(self.penalty_, usual, n_columns)
            named = named_coder(transform.algorithm, self.components_, dtype, penalty)
            self._coders[key] = named or self._coder_for(dtype, penalty)
        return self._coders[key]

    def _encode(self, values: Matrix) -> Array:
        codes = super()._encode(values)
        return cast(Array, split_by_sign(codes) if self.split_sign else codes)

    def _decode(self, codes: Array) -> Array:
        count = self.n_components_
        return super()._decode(codes[:, :count] - codes[:, count:] if self.split_sign else codes)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_ * (2 if self.split_sign else 1)

    def _allowed(self) -> AtomSet:
        check_choice("positive_dict", self.positive_dict, (False, True))
        count = 0 if self.atom_nonzeros is None else check_count("atom_nonzeros", self.atom_nonzeros)
        return AtomSet(bool(self.positive_dict), count)

    def _batch_rows(self) -> int:
        asked = BATCH_ROWS if self.batch_size is None else check_count("batch_size", self.batch_size)
        return max(asked, _FEWEST_ROWS)

    def _max_steps(self, steps_per_epoch: float, batch: int) -> float:
        if self.max_epochs is not None:
            steps = check_number("max_epochs", self.max_epochs, zero=True) * steps_per_epoch
        elif self.max_time is not None:
            steps = max(3000, 200 * steps_per_epoch)
        else:
            steps = max(100, min(40 * steps_per_epoch, 4 * self.n_components_ * BATCH_ROWS / batch + 200))
        if self.max_iter is not None:
            steps = min(steps, check_count("max_iter", self.max_iter, 0) * steps_per_epoch)
        return math.ceil(steps)
