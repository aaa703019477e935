import numpy as np
import pytest
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning

import lowdim
from lowdim import ICA, FastICA
from lowdim.independent import whitened
from lowdim.independent.contrasts import CONTRASTS

both_modes = pytest.mark.parametrize("orthogonal", [True, False])


def worst_match(sources, found):
    count = sources.shape[1]
    return np.abs(np.corrcoef(sources.T, found.T)[:count, count:]).max(axis=1).min()


def mixed(sources, rng, n_channels=None):
    return sources @ rng.normal(size=(sources.shape[1], n_channels or sources.shape[1]))


@both_modes
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "six digits"])
def test_average_reference_leaves_three_sources(rng, orthogonal, dtype):
    X = 1000 * mixed(sources := rng.laplace(size=(3000, 3)), rng, 4)
    X -= X.mean(axis=1, keepdims=True)
    X = np.char.mod("%.6g", X).astype(float) if dtype == "six digits" else X.astype(dtype)
    ica = ICA(orthogonal=orthogonal).fit(X)
    assert ica.n_components_ == 3
    assert worst_match(sources, ica.transform(X)) > 0.99
    rounding = {"f8": 1e-9, "i2": 1}.get(dtype, 0.05)
    np.testing.assert_allclose(ica.reconstruct(X), X, atol=rounding)


@both_modes
@pytest.mark.parametrize("kind", ["flat", "uncorrelated", "int16", "volts", "volts32", "offset"])
def test_awkward_channels(rng, orthogonal, kind):
    sources = rng.laplace(size=(4000, 3))
    X = mixed(sources, rng)
    X = {
        "flat": np.column_stack([X, np.full(4000, 2024.1)]).astype("f4"),
        "uncorrelated": np.linalg.qr(X - X.mean(axis=0))[0],
        "int16": (X / np.abs(X).max() * 32000).astype("i2"),
        "volts": X * [1e-6, 1, 1e6],
        "volts32": (X * [1e-6, 1e-6, 1]).astype("f4"),
        "offset": (X + 1e4).astype("f4"),
    }[kind]
    found = ICA(orthogonal=orthogonal).fit_transform(X)
    assert found.shape[1] == 3
    assert worst_match(sources, found) > 0.99


def test_a_source_in_small_units_beats_noise_in_large_ones(rng):
    sources = rng.laplace(size=(5000, 2))
    X = np.column_stack([sources[:, [0, 0, 0]], 1e-6 * sources[:, [1, 1, 1]]])
    X *= 1 + 0.01 * rng.normal(size=X.shape)
    assert worst_match(sources, ICA(2).fit_transform(X)) > 0.99


@both_modes
@pytest.mark.parametrize("seed", range(4))
def test_all_kinds_of_source_together(orthogonal, seed):
    """Log cosh all but misses the two gamma and the two beta sources."""
    rng, size = np.random.default_rng(seed), (20_000, 2)
    kinds = [rng.uniform(size=size), rng.laplace(size=size), rng.gamma(12, size=size), rng.beta(2, 6, size)]
    sources = np.hstack([kind / kind.std() for kind in kinds])
    assert worst_match(sources, ICA(orthogonal=orthogonal).fit_transform(mixed(sources, rng))) > 0.99


@pytest.mark.parametrize("contrast", CONTRASTS)
def test_each_contrast_separates_and_has_the_right_second_derivative(rng, contrast):
    sources = rng.exponential(size=(5000, 14))
    assert worst_match(sources, ICA(contrast=contrast).fit_transform(mixed(sources, rng))) > 0.97
    values, function = sources.T[:2] - 1, CONTRASTS[contrast]
    numeric = (function(values + 1e-6)[0] - function(values - 1e-6)[0]).mean(axis=1) / 2e-6
    np.testing.assert_allclose(function(values.copy())[1], numeric, rtol=1e-5)


def test_gaussian_sources_are_named_and_unstable(rng):
    sources = np.column_stack([5 * rng.laplace(size=5000), rng.normal(size=(5000, 3))])
    X = sources @ np.linalg.qr(rng.normal(size=(4, 4)))[0]
    with pytest.warns(lowdim.DataWarning, match="Sources 1, 2, 3 look Gaussian"):
        ica = ICA(n_restarts=8).fit(X)
    assert ica.stability_[0] > 0.99
    assert ica.stability_[1:].max() < 0.95
    assert worst_match(sources[:, :2], ICA().fit_transform(mixed(sources[:, :2], rng))) > 0.99  # one is fine


@both_modes
@pytest.mark.parametrize("floor", [0, 0.01])
def test_a_few_rare_spikes(rng, orthogonal, floor):
    sources = np.column_stack([rng.laplace(size=(200_000, 2)), floor * rng.normal(size=200_000)])
    sources[[11, 70_001, 150_003], 2] = [30, -40, 35]
    assert worst_match(sources, ICA(orthogonal=orthogonal).fit_transform(mixed(sources, rng))) > 0.99


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"fun": "cube"},
        {"fun": "exp"},
        {"fun_args": {"alpha": 1.5}},
        {"whiten": "arbitrary-variance"},
        {"fun": lambda x: (x**3, (3 * x**2).mean(axis=-1)), "w_init": np.eye(4)},
    ],
)
def test_the_preset_gives_scikit_learns_solution(rng, settings):
    X = mixed(np.hstack([rng.laplace(size=(3000, 2)), rng.uniform(size=(3000, 2))]), rng, 6) + 5
    ours = FastICA(4, tol=1e-9, **settings).fit_transform(X)
    theirs = decomposition.FastICA(4, tol=1e-14, random_state=0, **settings).fit_transform(X)
    matching = np.rint(np.linalg.lstsq(theirs, ours)[0])
    np.testing.assert_allclose(ours, theirs @ matching, atol=1e-5 * theirs.std())


def test_free_mode_is_a_stationary_point_of_extended_infomax(rng):
    from scipy.optimize import brentq

    sources = np.column_stack([rng.laplace(size=(4000, 2)), rng.uniform(-2, 2, 4000)])
    sources[:, 1] += 0.3 * np.abs(sources[:, 0])
    found = ICA(orthogonal=False, tol=1e-9).fit_transform(mixed(sources, rng))
    signs = np.sign((found**4).mean(axis=0) - 3)
    for y, sign in zip(found.T, signs, strict=True):
        y *= brentq(lambda a, y=y, sign=sign: np.mean((a * y + sign * np.tanh(a * y)) * a * y) - 1, 0.1, 9)
    np.testing.assert_allclose((found + signs * np.tanh(found)).T @ found / 4000, np.eye(3), atol=1e-8)


def test_order_and_sign_do_not_depend_on_the_seed_or_on_streaming(rng, monkeypatch):
    X = mixed(rng.laplace(size=(9000, 5)), rng)
    first = ICA(tol=1e-8).fit(X)
    monkeypatch.setattr(whitened, "_KEPT_BYTES", 0)
    second = ICA(tol=1e-8, random_state=7).fit(X)
    np.testing.assert_allclose(first.mixing_, second.mixing_, atol=1e-6)
    assert (np.diff(first.explained_variance_ratio_) < 0).all()
    assert first.explained_variance_ratio_.sum() == pytest.approx(1)
    np.testing.assert_allclose(first.kurtosis_, (first.transform(X) ** 4).mean(axis=0) - 3)


def test_removing_a_source_keeps_everything_else(rng):
    X = mixed(rng.laplace(size=(3000, 4)), rng) + 3
    ica = ICA(3).fit(X)
    np.testing.assert_array_equal(ica.remove(X, []), X)
    cleaned, sources = ica.remove(X, [2, 0, 2]), ica.transform(X)
    np.testing.assert_allclose(ica.transform(cleaned), sources * [0, 1, 0], atol=1e-9)
    np.testing.assert_allclose(cleaned - ica.reconstruct(cleaned), X - ica.reconstruct(X), atol=1e-9)
    with pytest.raises(lowdim.InputError, match="no source '3'"):
        ica.remove(X, 3)


def test_gaps_are_filled_for_the_fit_and_kept_in_the_cleaned_rows(rng):
    X = mixed(sources := rng.laplace(size=(3000, 2)), rng, 6) + 0.01 * rng.normal(size=(3000, 6))
    X[rng.random(X.shape) < 0.05] = np.nan
    ica = ICA(2).fit(X)
    assert worst_match(sources, ica.transform(X)) > 0.99
    np.testing.assert_array_equal(np.isnan(ica.remove(X, 0)), np.isnan(X))


def test_shortfalls_are_reported(rng):
    X = mixed(rng.laplace(size=(2000, 3)), rng, 5)
    with pytest.warns(ConvergenceWarning, match="The gradient reached"):
        ICA(max_iter=1).fit(X)
    with pytest.warns(lowdim.DataWarning, match="only 3 directions, not 4"):
        assert ICA(4).fit(X).n_components_ == 3
    with pytest.raises(lowdim.InputError, match="orthogonal=True"):
        ICA(contrast="kurtosis", orthogonal=False).fit(X)


@both_modes
@pytest.mark.parametrize("n_channels", [4, 6])
@pytest.mark.parametrize("kind", ["cell", "huge row", "assorted cells"])
def test_glitches_do_not_spoil_the_sources(rng, orthogonal, n_channels, kind):
    clean = mixed(sources := rng.laplace(size=(3000, 4)), rng, n_channels)
    clean += 0.01 * rng.normal(size=clean.shape)
    X = clean.copy()
    if kind == "assorted cells":
        X[[5, 90, 700, 2000], [0, 1, 2, 3]] = [-9999, 1e6, 300, -9999]
    else:
        X[7, 2 if kind == "cell" else slice(None)] = 200 if kind == "cell" else 1e12
    with pytest.warns(lowdim.DataWarning, match=f"Left {4 if kind == 'assorted cells' else 1} rows? out"):
        ica = ICA(4, orthogonal=orthogonal).fit(X)
    assert worst_match(sources, ica.transform(clean)) > 0.99


@pytest.mark.parametrize("n_channels", [4, 7])
def test_spikes_and_heavy_tails_are_not_glitches(rng, n_channels):
    quiet = 1e-4 * rng.normal(size=(5000, 2))
    sources = np.column_stack([rng.standard_cauchy(5000), rng.laplace(size=5000), quiet])
    sources[[11, 900, 4000], [2, 2, 3]] = [300, -400, 350]
    X = mixed(sources, rng, n_channels) + 1e-3 * rng.normal(size=(5000, n_channels))
    assert worst_match(sources, ICA(4).fit_transform(X)) > 0.99


def test_filled_cells_do_not_bend_the_unmixing(rng):
    X = mixed(sources := rng.laplace(size=(5000, 5)), rng) * [1, 1e-6, 1, 1e-6, 1e6]
    ica = ICA().fit(np.where(rng.random(X.shape) < 0.2, np.nan, X))
    assert worst_match(sources, ica.transform(X)) > 0.99


@pytest.mark.parametrize("seed", range(10))
def test_a_gaussian_pair_is_noticed_whatever_the_seed(seed):
    generator = np.random.default_rng(seed)
    with pytest.warns(lowdim.DataWarning, match="look Gaussian"):
        ICA().fit(mixed(generator.normal(size=(10_000, 2)), generator))


def test_the_preset_takes_scikit_learns_copy_argument(rng):
    ica = FastICA().fit(X := mixed(rng.laplace(size=(2000, 2)), rng))
    np.testing.assert_allclose(ica.inverse_transform(ica.transform(X, copy=False), copy=False), X)
