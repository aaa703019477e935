import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from lowdim.core.devices import HOST, Device
from lowdim.core.inputs import as_rows
from lowdim.solvers.moments import measure
from lowdim.solvers.operators import ScipyOperator
from lowdim.solvers.spectrum import leading_spectrum

GPU = pytest.param(
    Device("cuda"), marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
)


@pytest.mark.parametrize("device", [HOST, Device("cpu"), GPU], ids=str)
@pytest.mark.parametrize("form", ["f8", "f4", "fortran", "offset", "sparse"])
@pytest.mark.parametrize("centre", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_products_match_the_explicit_matrix(rng, device, form, centre, weighted):
    X = rng.normal(size=(2203, 241)).astype("f8" if form == "f8" else "f4") + (
        30 if form == "offset" else 0.5
    )
    X = X * (rng.random(X.shape) < 0.005) if form == "sparse" else X
    weights = rng.random(len(X)) if weighted else np.ones(len(X))
    mean = np.average(X.astype("f8"), axis=0, weights=weights)
    A = np.sqrt(weights)[:, None] * (X - mean * centre)

    given = {"sparse": sparse.csr_array, "fortran": np.asfortranarray}.get(form, np.asarray)(X)
    moments = measure(
        as_rows(given, weights if weighted else None), centre=centre, with_gram=False, device=device
    )
    assert_allclose(moments.mean, mean, rtol=1e-5)
    assert_allclose(moments.scatter, weights @ (X - mean) ** 2, rtol=1e-5)

    def check(found, expected):
        assert_allclose(
            found, expected, atol=(1e-12 if form in ("f8", "sparse") else 1e-5) * np.abs(expected).max()
        )

    for operator, matrix in ((moments.matrix, A), (moments.matrix.transposed(), A.T)):
        right, left = rng.normal(size=(16, matrix.shape[1])), rng.normal(size=(3, matrix.shape[0]))
        check(operator.times(right), right @ matrix.T)
        check(operator.transposed_times(left), left @ matrix)
        check(operator.gram_times(right), right @ matrix.T @ matrix)
    check(moments.matrix.gram()[0], A.T @ A)


def test_a_search_that_cannot_converge_says_so(rng):
    class Noisy(ScipyOperator):
        def gram_times(self, vectors):
            return super().gram_times(vectors) + 0.05 * rng.normal(size=vectors.shape)

    operator = Noisy(sparse.linalg.aslinearoperator(sparse.diags_array(np.linspace(1, 0.999, 300))))
    with pytest.warns(ConvergenceWarning, match="reached an estimated error of .*, not 1.0e-09"):
        leading_spectrum(operator, 2, "krylov", tol=1e-9, seed=0)
