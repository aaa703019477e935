"""scikit-learn code for FastICA, DictionaryLearning and sparse_encode, with the import swapped."""

import inspect

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets, decomposition
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import lowdim


@pytest.fixture
def mixture(rng):
    sources = np.hstack([rng.laplace(size=(2000, 2)), rng.uniform(-2, 2, size=(2000, 1))])
    return sources, sources @ rng.normal(size=(3, 3)) + 5


@pytest.fixture(scope="module")
def signals():
    return next(
        iter(
            datasets.make_sparse_coded_signal(
                60, n_components=8, n_features=20, n_nonzero_coefs=3, random_state=0
            )
        )
    )


def worst_match(first, second):
    count = first.shape[1]
    return np.abs(np.corrcoef(first.T, second.T)[:count, count:]).max(axis=1).min()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lowdim.FastICA, decomposition.FastICA(random_state=0)),
        (lowdim.DictionaryLearning, decomposition.DictionaryLearning(2, max_iter=2)),
        (lowdim.DictionaryLearning, decomposition.MiniBatchDictionaryLearning(2, max_iter=1)),
    ],
    ids=["FastICA", "DictionaryLearning", "MiniBatchDictionaryLearning"],
)
def test_every_parameter_attribute_and_method_is_there(ours, theirs, mixture):
    X = pd.DataFrame(mixture[1][: None if ours is lowdim.FastICA else 40], columns=list("abc"))
    model = ours(**theirs.get_params()).fit(X)
    for name, value in vars(theirs.fit(X)).items():
        if name.endswith("_") and name != "error_":
            assert np.shape(getattr(model, name)) == np.shape(value), name
    assert not [
        name for name in dir(theirs) if not name.startswith(("_", "set_")) and not hasattr(model, name)
    ]
    assert model.transform(X).shape == theirs.transform(X).shape


def test_sparse_encode_takes_every_argument(signals):
    arguments = inspect.signature(decomposition.sparse_encode).parameters.values()
    defaults = {each.name: each.default for each in arguments if each.default is not each.empty}
    expected = decomposition.sparse_encode(3 * signals, signals[:8])
    assert expected.any()
    assert_allclose(lowdim.sparse_encode(3 * signals, signals[:8], **defaults), expected, atol=1e-9)


@pytest.mark.parametrize("whiten", ["unit-variance", "arbitrary-variance"])
def test_the_matrices_of_ica_mean_the_same(mixture, whiten):
    X = mixture[1]
    ours, theirs = (each.FastICA(2, whiten=whiten, random_state=0).fit(X) for each in (lowdim, decomposition))
    assert_allclose(np.abs(ours.whitening_), np.abs(theirs.whitening_))
    assert_allclose(ours.mixing_, np.linalg.pinv(ours.components_))
    assert_allclose(ours.transform(X), (X - ours.mean_) @ ours.components_.T, atol=1e-10)
    assert_allclose(ours.transform(X).std(axis=0), theirs.transform(X).std(axis=0), rtol=1e-6)
    assert_allclose(ours.reconstruct(X), theirs.inverse_transform(theirs.transform(X)))


@pytest.mark.parametrize("tol", [0, 1e-14, 0.01, 0.05, 1])
def test_any_tolerance_separates(mixture, tol):
    sources, X = mixture
    assert worst_match(sources, lowdim.FastICA(tol=tol, max_iter=200).fit_transform(X)) > 0.99


def test_rows_that_are_already_white_keep_every_source(mixture):
    sources, X = mixture
    white = decomposition.PCA(whiten=True).fit_transform(X)
    with pytest.warns(lowdim.DataWarning, match="n_components is ignored"):
        ica = lowdim.FastICA(2, whiten=False).fit(white)
    assert worst_match(sources, white @ ica.components_.T) > 0.99


@pytest.mark.filterwarnings("ignore::lowdim.DataWarning")
def test_real_data_gets_as_good_an_optimum():
    """A plain descent from a random start falls about a tenth short on the digits."""
    X = datasets.load_digits().data

    def distance_from_gaussian(library):
        sources = library.FastICA(30, random_state=0).fit_transform(X)
        return np.abs(np.log(np.cosh(sources)).mean(axis=0) - 0.374567).sum()

    assert distance_from_gaussian(lowdim) > 0.98 * distance_from_gaussian(decomposition)


@pytest.mark.parametrize(
    ("step", "grid"),
    [
        (lowdim.FastICA(), {"fastica__n_components": [1, 3]}),
        (
            lowdim.DictionaryLearning(4, max_iter=3, transform_algorithm="lasso_cd"),
            {"dictionarylearning__transform_alpha": [1e3, 1e-3]},
        ),
    ],
    ids=["FastICA", "DictionaryLearning"],
)
def test_a_search_over_a_pipeline_finds_the_better_setting(mixture, step, grid):
    sources, X = mixture
    pipeline = make_pipeline(step, Ridge(1e-6)).set_output(transform="pandas")
    search = GridSearchCV(pipeline, grid, cv=2).fit(pd.DataFrame(X, columns=list("abc")), sources[:, 2])
    assert (search.best_index_, search.best_score_ > 0.9) == (1, True)
    assert search.best_estimator_[-1].feature_names_in_[0] == f"{type(step).__name__.lower()}0"


@pytest.mark.parametrize("scale", [1, 1e-9])
@pytest.mark.parametrize("algorithm", ["lars", "lasso_lars", "lasso_cd", "threshold"])
def test_a_dictionary_transforms_as_scikit_learn_would(signals, algorithm, scale):
    settings = {"transform_algorithm": algorithm, "transform_n_nonzero_coefs": 3, "split_sign": True}
    ours = lowdim.DictionaryLearning(8, alpha=0.2 * scale, max_iter=5, **settings).fit(signals * scale)
    theirs = decomposition.SparseCoder(ours.components_, transform_alpha=0.2, **settings)
    assert_allclose(ours.transform(signals * scale) / scale, theirs.transform(signals), atol=1e-5)


@pytest.mark.parametrize("power", [2, 1.5])
def test_error_is_the_objective_of_each_pass(signals, power):
    X = 7 * signals
    model = lowdim.DictionaryLearning(8, alpha=1, loss_power=power, max_iter=30).fit(X)
    codes = model.transform(X)
    objective = (np.abs(X - codes @ model.components_) ** power).sum() / power + np.abs(codes).sum()
    assert len(model.error_) == model.n_iter_ == 30
    assert model.error_[0] > model.error_[-1] == pytest.approx(objective, rel=1e-3)


def test_no_iterations_keep_the_given_atoms(signals):
    model = lowdim.DictionaryLearning(dict_init=np.eye(20), max_iter=0).fit(signals)
    assert_allclose(model.components_, np.eye(20))
    assert model.error_ == []


def test_a_callback_is_refused(signals):
    with pytest.raises(lowdim.InputError, match="partial_fit in a loop"):
        lowdim.DictionaryLearning(callback=print).fit(signals)
