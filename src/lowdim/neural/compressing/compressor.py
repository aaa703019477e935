"""`Compressor`: shorter vectors with the same nearest neighbours."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from lowdim.core.errors import InputError
from lowdim.core.progress import Verbose
from lowdim.core.rows import MOST_MARKED_ROWS, Rows
from lowdim.core.settings import check_choice, check_count, generator_for
from lowdim.core.sources import dense
from lowdim.core.splitting import drop_duplicates
from lowdim.core.types import Array, Matrix
from lowdim.linear.filling import FillsGaps
from lowdim.linear.sizes import check_rank
from lowdim.linear.svd import TruncatedSVD
from lowdim.neural.base import NetworkEstimator
from lowdim.neural.compressing.matching import CANDIDATES_PER_ROW, Matching
from lowdim.neural.compressing.network import Learner, Shortener
from lowdim.neural.training.fitting import Training
from lowdim.neural.training.sizing import Pace
from lowdim.neural.training.trainer import first_record
from lowdim.solvers.moments import typical_size
from lowdim.solvers.neighbours import DTYPES, METRICS, Storage
from lowdim.solvers.shrinking import unit_rows

_MOST_ROWS, _MOST_CELLS = 20_000, 2**25
_FEWEST_ROWS, _ROWS_FOR_A_NETWORK = 50, 1000
_MOST_HELD = 400


@dataclass(eq=False, repr=False)
class Compressor(FillsGaps, NetworkEstimator[Shortener]):
    """Shortens vectors, such as embeddings, so that a search among the codes finds the same neighbours.

    It starts as the best projection for the metric, and keeps what it learns only if held-out rows gain.

    Parameters
    ----------
    n_components : int or None
        The length of the code. None is a quarter of the vector's, and at most 128.
    metric : "cosine", "dot" or "l2"
        How vectors are compared. Compare the codes in the same way.
    dtype : "float32", "float16", "int8" or None
        The type that `compress` returns by default. None is float32. With "int8" and the metric "dot" or
        "l2", the map includes the integer scale, so `transform` and exports match the stored vectors.
    hidden : int or None
        The width of a network that corrects the projection. 0 keeps the map linear, as faiss and
        sentence-transformers need. None is 1,024, or 0 for under 1,000 rows.
    max_epochs, max_time : number or None
        Train for up to this many passes, or seconds.
    batch_size, learning_rate, random_state, device, verbose
        As for the autoencoders.

    Attributes
    ----------
    recall_ : float
        The share of held-out rows' 10 nearest neighbours that their codes find. NaN for under 50 rows.
    components_, offset_
        The linear part: with no network, a code is `x @ components_.T - offset_`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> vectors = rng.normal(size=(300, 4)) @ rng.normal(size=(4, 64)) + 5
    >>> compressor = Compressor(5, metric="dot", max_epochs=2).fit(vectors)
    >>> compressor.recall_ > 0.99, compressor.compress(vectors, "int8").nbytes
    (True, 1500)
    """

    n_components: int | None = None
    _: KW_ONLY
    metric: str = "cosine"
    dtype: str | None = None
    hidden: int | None = None
    max_epochs: float | None = None
    max_time: float | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    random_state: Any = 0
    device: str = "auto"
    verbose: Verbose = "auto"

    _takes_images = False

    def _fit_complete(self, rows: Rows) -> None:
        training, width = Training.of(self, rows), rows.shape[1]
        check_choice("metric", self.metric, METRICS)
        check_choice("dtype", self.dtype, (None, *DTYPES))
        distinct = drop_duplicates(rows)
        count = max(1, min(width // 4, 128, distinct.shape[0]))
        if self.n_components is not None:
            count = check_rank(check_count("n_components", self.n_components), rows.shape)
        # Every row's neighbours are found first, which the clock cannot cut short.
        most = min(_MOST_ROWS, _MOST_CELLS // width, (1e10 * training.rough_time / width) ** 0.5)
        sample = distinct.sample(int(max(most, 2 * count, 500)), training.seed)
        if distinct.shape[0] > MOST_MARKED_ROWS:  # too many to index, so `distinct` still has copies
            sample = drop_duplicates(sample)
        vectors = dense(sample.matrix()).astype(rows.dtype)
        vectors = generator_for(training.seed).permutation(vectors)
        n_hidden = min(1024, 2**22 // width) * (len(vectors) >= _ROWS_FOR_A_NETWORK)
        n_hidden = n_hidden if self.hidden is None else check_count("hidden", self.hidden, least=0)
        self.n_components_ = count
        self.mean_ = rows.sum(lambda block: [block.values.sum(axis=0, dtype=np.float64)])[0] / rows.shape[0]

        centre = self.mean_ if self.metric == "l2" else np.zeros(width)
        points = unit_rows(vectors) if self.metric == "cosine" else vectors - centre
        unit = 1.0 if self.metric == "cosine" else typical_size(points) * width**0.5
        points = (points / unit).astype(np.float32)
        if not np.ptp(vectors, axis=0).any():
            raise InputError("All rows are equal, so there are no neighbours to keep.")
        svd = TruncatedSVD(count, tol=1e-4, random_state=training.seed, verbose=False)
        axes = svd.fit(np.pad(points, ((0, max(0, count - len(points))), (0, 0)))).components_
        with torch.inference_mode(False), torch.enable_grad():
            learner = Learner(points, rows.workers.decide(axes), n_hidden, training.seed)
            self._train(learner, points, training, rows)
            self.weights_ = learner.weights(centre, unit)
        self._fit_the_way_back(vectors)

    def _train(self, learner: Learner, points: Array, training: Training, rows: Rows) -> None:
        self.history_ = [first_record(np.nan)]
        if len(points) >= _FEWEST_ROWS:
            held, stored = np.split(points, [min(_MOST_HELD, len(points) // 5, max(100, len(points) // 16))])
            products = CANDIDATES_PER_ROW * sum(weights.numel() for weights in learner.parameters())
            # Without strong decay, the stored rows get places that no new query is sent to.
            pace = Pace(0.015, 0.5, 256, 400, products, stretch=1 if len(learner.bias) else 0.2)
            pace = replace(pace, slack=0.1 / len(held) ** 0.5 if self.n_components_ < points.shape[1] else 0)
            numbers = Rows.of(np.arange(len(stored))[:, None], workers=rows.workers)
            task = partial(Matching, learner, stored, held, self.metric, seed=training.seed)
            self.history_, matching = training.run(learner, pace, numbers, task)
            if (error := matching.validate()) >= self.history_[0]["validation_error"]:
                error = self.history_[0]["validation_error"]
                for weights in (learner.linear, learner.second):
                    weights.detach().zero_()
        self.recall_ = 1 - error if len(points) >= _FEWEST_ROWS else np.nan
        self.n_iter_ = int(self.history_[-1]["step"])

    def _fit_the_way_back(self, vectors: Array) -> None:
        """Least squares from the codes to the vectors, and the range that whole numbers have to cover."""
        codes = self._encode_complete(vectors.astype(float))
        self.int8_scale_ = Storage.of(codes, self.metric).int8_scale
        if self.dtype == "int8" and self.metric != "cosine":  # cosine ranks the same at any scale
            for name in ("linear", "second"):
                self.weights_[name] = self.weights_[name].astype(np.float64) * self.int8_scale_
            codes, self.int8_scale_, self._cache_ = codes * self.int8_scale_, 1.0, {}
        self.code_mean_, self.var_ = codes.mean(axis=0), vectors.var(axis=0, dtype=np.float64)
        self.decoder_ = np.linalg.lstsq(codes - self.code_mean_, vectors - self.mean_, rcond=1e-6)[0]

    def _assembled(self, dtype: torch.dtype) -> Shortener:
        return Shortener(self.weights_, self.metric == "cosine", dtype)

    _encoder_module = _assembled  # the name under which exports look for it

    def _encode_complete(self, values: Matrix) -> Array:
        return np.asarray(self._network_for(values)(torch.tensor(dense(values))).numpy())

    def _decode(self, codes: Array) -> Array:
        return np.asarray(((codes - self.code_mean_) @ self.decoder_ + self.mean_).astype(codes.dtype))

    def compress(self, X: Any, dtype: str | None = None) -> Array:
        """The codes as they are best stored: "float32", "float16", "int8", or by default `self.dtype`.

        For cosine they all have one length, so a dot product ranks them too. Whole numbers are the codes
        times `int8_scale_`.
        """
        codes = self._codes(X)
        return Storage(self.metric, self.int8_scale_).stored(codes, dtype or self.dtype or "float32")

    @property
    def components_(self) -> Array:
        self._require_fitted()
        return np.asarray(self.weights_["linear"].T, np.float64)

    @property
    def offset_(self) -> Array:
        return np.asarray(self.components_ @ self.weights_["centre"])

    @property
    def hidden_(self) -> int:
        self._require_fitted()
        return len(self.weights_["bias"])

    def findings(self) -> dict[str, float]:
        return {} if np.isnan(self.recall_) else {"recall@10 on its own validation rows": self.recall_}
