"""Ordinary scikit-learn code with the import swapped, beside scikit-learn itself."""

import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import datasets, decomposition
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import Normalizer, StandardScaler

import lowdim

FRAME, LABELS = datasets.load_wine(return_X_y=True, as_frame=True)
X = StandardScaler().fit_transform(FRAME) + 1
DIGITS = datasets.load_digits().data / 16
# What must be said outright, because the defaults differ.
SETTINGS = {
    "PCA": {},
    "TruncatedSVD": {},
    "KernelPCA": {"kernel": "rbf", "gamma": 0.05, "fit_inverse_transform": True},
    "SparsePCA": {"alpha": 2, "ridge_alpha": 0.01, "method": "cd", "tol": 1e-7},
}
every_class = pytest.mark.parametrize("name", SETTINGS)


def both(name, *arguments, **settings):
    return [getattr(home, name)(*arguments, **SETTINGS[name] | settings) for home in (lowdim, decomposition)]


def public(estimator):
    return {name for name in dir(estimator) if name[0] != "_"}


@every_class
def test_every_parameter_attribute_and_method_is_there(name):
    ours, theirs = both(name, 2, random_state=np.random.RandomState(0))
    ours.set_params(**theirs.get_params())
    assert public(theirs.fit(FRAME[:30] / FRAME.std())) - public(ours.fit(FRAME[:30] / FRAME.std())) <= {
        "dual_coef_"
    }
    assert next(iter(inspect.signature(type(ours)).parameters)) == "n_components"
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())


@every_class
def test_a_search_over_a_pipeline_scores_alike(name):
    def scores(reducer):
        steps = [("scale", StandardScaler()), ("reduce", reducer), ("classify", RidgeClassifier())]
        search = GridSearchCV(Pipeline(steps), {"reduce__n_components": np.array([1, 2])}, cv=2)
        return search.fit(FRAME, LABELS).cv_results_["mean_test_score"]

    assert_allclose(*map(scores, both(name, random_state=0, tol=1e-4)), atol=0.012)


@every_class
def test_frames_go_through_unions_and_column_transformers(name):
    reducer = both(name, 2)[0]
    columns = make_column_transformer((make_pipeline(StandardScaler(), reducer), list(FRAME.columns[:5])))
    union = make_union(columns, StandardScaler()).set_output(transform="pandas")
    codes = pickle.loads(pickle.dumps(clone(union).fit(FRAME))).transform(FRAME[5:9])
    assert list(codes.index) == [5, 6, 7, 8]
    assert codes.columns[1].endswith(f"__{name.lower()}1")


@pytest.mark.parametrize("solver", ["auto", "full", "covariance_eigh", "arpack", "randomized"])
@pytest.mark.parametrize("whiten", [False, True])
def test_pca_gives_the_same_numbers(solver, whiten):
    ours, theirs = (each.fit(X) for each in both("PCA", 4, svd_solver=solver, whiten=whiten, copy=True))
    for name in public(theirs) - {"copy"}:
        if name.endswith("_"):
            assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    assert_allclose(codes := ours.fit_transform(X), theirs.transform(X), atol=1e-9)
    assert_allclose(ours.inverse_transform(codes), theirs.inverse_transform(codes), atol=1e-9)


@pytest.mark.parametrize("n_components", [None, 3, np.int64(12), 0.9, "mle"])
def test_the_probabilistic_model_is_the_same(n_components):
    ours, theirs = (each.fit(X) for each in both("PCA", n_components))
    assert ours.n_components_ == theirs.n_components_
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-10)
    assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-9)
    assert_allclose(ours.score_samples(X), theirs.score_samples(X))
    assert_allclose(cross_val_score(ours, X, cv=2), cross_val_score(theirs, X, cv=2))


@pytest.mark.parametrize("seed", range(8))
def test_minkas_choice_is_the_same_in_any_units(seed):
    generator = np.random.default_rng(seed)
    rows = generator.normal(size=(30 + 20 * seed, 20)) * (1 + 4 / np.arange(1, 21) ** (0.5 + seed / 8))
    rows[:, : seed // 6] = 0
    ours, theirs = both("PCA", "mle")
    assert ours.fit(rows * 1e-12).n_components_ == theirs.fit(rows).n_components_


@pytest.mark.parametrize(
    ("name", "solver"), [("PCA", "svd_solver"), ("TruncatedSVD", "algorithm"), ("KernelPCA", "eigen_solver")]
)
def test_arpack_means_exact(name, solver):
    rows = sparse.random_array((300, 400), density=0.03, rng=0, format="csr")
    settings = {solver: "arpack"} | ({"fit_inverse_transform": False} if name == "KernelPCA" else {})
    assert_allclose(*(each.fit_transform(rows) for each in both(name, 3, **settings)), atol=2e-6)


@pytest.mark.parametrize("name", ["PCA", "TruncatedSVD", "SparsePCA"])
def test_components_can_be_turned_round(name):
    model = both(name, 2)[0]
    codes = model.fit_transform(X)
    model.components_ *= -1
    assert_allclose(model.transform(X), -codes)


def test_latent_semantic_analysis():
    texts = ["oil prices rose", "crude oil prices fell", "the team won the cup", "a coach for the team"]
    ours, theirs = (
        make_pipeline(TfidfVectorizer(), svd, Normalizer(copy=False))
        for svd in both("TruncatedSVD", 3, n_iter=7)
    )
    assert_allclose(ours.fit_transform(texts), theirs.fit_transform(texts), atol=1e-9)
    for name in ("singular_values_", "explained_variance_", "explained_variance_ratio_"):
        assert_allclose(getattr(ours[1], name), getattr(theirs[1], name))
    with pytest.warns(lowdim.DataWarning, match="the codes have 4 numbers"):
        assert ours.set_params(truncatedsvd__n_components=9).fit_transform(texts).shape == (4, 4)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid", "cosine"])
def test_kernel_pca_gives_the_same_numbers(kernel):
    settings = {"kernel": kernel, "gamma": 0.01, "degree": 2, "coef0": 0.5, "fit_inverse_transform": False}
    ours, theirs = (each.fit(X[:150]) for each in both("KernelPCA", 3, n_jobs=1, copy_X=False, **settings))
    for name in ("eigenvalues_", "eigenvectors_", "X_fit_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-10)
    assert_allclose(ours.transform(X[150:]), theirs.transform(X[150:]), atol=1e-10)


def test_cross_validation_cuts_a_precomputed_kernel_both_ways():
    models = both("KernelPCA", 3, kernel="precomputed", fit_inverse_transform=False)
    kernel = rbf_kernel(X)
    assert_allclose(
        *(cross_val_score(make_pipeline(each, RidgeClassifier()), kernel, LABELS, cv=2) for each in models)
    )


def test_kernel_pca_denoises_digits_at_least_as_well():
    noisy = DIGITS + np.random.default_rng(0).normal(scale=0.25, size=DIGITS.shape)

    def error(model):
        return np.mean(
            (model.inverse_transform(model.fit(noisy[:300]).transform(noisy[-99:])) - DIGITS[-99:]) ** 2
        )

    ours, theirs = map(error, both("KernelPCA", 20, gamma=1e-3, alpha=5e-3))
    assert ours < theirs


def test_sparse_pca_reaches_the_same_objective():
    ours, theirs = (each.fit(X[::3]) for each in both("SparsePCA", 2, n_jobs=1, verbose=False, max_iter=1000))
    assert ours.error_[-1] == pytest.approx(theirs.error_[-1], rel=1e-5)
    assert len(ours.error_) == ours.n_iter_
    matching = np.rint(ours.components_ @ theirs.components_.T)
    assert_allclose(ours.components_, matching @ theirs.components_, atol=5e-3)
