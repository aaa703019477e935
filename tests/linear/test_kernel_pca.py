from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import linalg, sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

import lowdim
from lowdim import KernelPCA
from lowdim.core.devices import Device
from lowdim.linear.kernel import basis, choosing, city_block, exact, landmarks, routes
from tests.reference import curved

X, NEW = curved(600), curved(40, seed=3)
KERNELS = {
    "rbf": lambda A, B, gamma: np.exp(-gamma * cdist(A, B, "sqeuclidean")),
    "laplacian": lambda A, B, gamma: np.exp(-gamma * cdist(A, B, "cityblock")),
    "poly": lambda A, B, gamma: (gamma * A @ B.T + 1) ** 3,
    "sigmoid": lambda A, B, gamma: np.tanh(gamma * A @ B.T + 1),
    "cosine": lambda A, B, gamma: 1 - cdist(A, B, "cosine"),
    "linear": lambda A, B, gamma: A @ B.T,
}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def reference(model, train, new=None, name=None):
    """The eigenvalues and the new rows' codes, from the whole kernel in float64."""
    train, function = train.astype(float), KERNELS[name or model.kernel]
    K = function(train, train, model.gamma_)
    means = K.mean(axis=0)
    last = (len(K) - model.n_components_, len(K) - 1)
    values, vectors = linalg.eigh(K - means - means[:, None] + means.mean(), subset_by_index=last)
    values, vectors = values[::-1], vectors[:, ::-1]
    if new is None:
        return values
    vectors = vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(values))])
    L = function(new.astype(float), train, model.gamma_)
    return values, (L - means - L.mean(axis=1, keepdims=True) + means.mean()) @ vectors / np.sqrt(values)


def assert_matches(model, train, new, tolerance=2e-3):
    values, codes = reference(model, train, new)
    np.testing.assert_allclose(model.eigenvalues_, values, rtol=1e-4)
    assert (np.abs(model.transform(new) - codes) <= tolerance * np.abs(codes).max(axis=0)).all()


@pytest.fixture
def small_limits(monkeypatch):
    """Makes a thousand rows count as large."""
    monkeypatch.setattr(routes, "_MOST_EXACT_ROWS", 500)
    monkeypatch.setattr(landmarks, "_FIRST", 16)
    monkeypatch.setattr(landmarks, "MOST", 256)
    monkeypatch.setattr(landmarks, "_CHECKED_ROWS", 500)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("dtype", "solver"), [("f4", "auto"), ("f8", "dense")])
def test_every_kernel_matches_the_whole_matrix(kernel, dtype, solver):
    train = np.column_stack([X[:270], np.zeros(270), np.full(270, 0.5)]).astype(dtype)
    new = np.column_stack([NEW, normal(40, 2) / 3]).astype(dtype)  # these vary where the others do not
    model = KernelPCA(4, kernel=kernel, eigen_solver=solver)
    codes = model.fit_transform(train)
    assert_matches(model, train, new)
    np.testing.assert_allclose(codes, model.transform(train), atol=1e-5 * np.abs(codes).max())
    assert model.variance_explained(train) > 0.97


@pytest.mark.parametrize("kernel", KERNELS)
def test_sparse_rows_stay_sparse(kernel, tmp_path):
    rows = sparse.random_array((140, 900), density=0.02, rng=0, format="csr")
    model = KernelPCA(3, kernel=kernel).fit(rows[:120])
    assert_matches(model, rows[:120].toarray(), rows[120:].toarray())
    wide_indices = rows.copy()
    wide_indices.indices, wide_indices.indptr = rows.indices.astype("i8"), rows.indptr.astype("i8")
    np.testing.assert_array_equal(model.transform(wide_indices), model.transform(rows))
    model.save(tmp_path / "model")
    loaded = lowdim.load(tmp_path / "model")
    assert sparse.issparse(loaded.X_fit_)
    np.testing.assert_array_equal(loaded.reconstruct(rows), model.reconstruct(rows))


def between_two_rows(x, y, width):
    return np.exp(-((x - y) ** 2).sum() / width)


def between_two_sets(A, B, width):
    return rbf_kernel(A, B, gamma=1 / width)


@pytest.mark.parametrize("function", [between_two_rows, between_two_sets])
@pytest.mark.parametrize("n_columns", [2, 3, 5])
def test_callable_kernels(function, n_columns, tmp_path):
    train, new = X[:40, :n_columns], NEW[:5, :n_columns]
    model = KernelPCA(3, kernel=function, kernel_params={"width": 4}).fit(train)
    model.save(tmp_path / "model")
    loaded = lowdim.load(tmp_path / "model", parts={function.__name__: function})
    np.testing.assert_allclose(loaded.transform(new), KernelPCA(3, gamma=0.25).fit(train).transform(new))
    assert loaded.variance_explained(train) > 0.9


def test_a_precomputed_kernel(tmp_path):
    KernelPCA(3, kernel="precomputed").fit(rbf_kernel(X, gamma=0.1)).save(tmp_path / "model")
    model, direct = lowdim.load(tmp_path / "model"), KernelPCA(3, gamma=0.1).fit(X)
    np.testing.assert_allclose(
        model.transform(rbf_kernel(NEW, X, gamma=0.1)), direct.transform(NEW), atol=1e-8
    )
    with pytest.raises(lowdim.InputError, match="no rows to go back to"):
        model.inverse_transform(np.zeros((1, 3)))
    scaling = KernelPCA(kernel="precomputed").fit((cdist(NEW, NEW, "sqeuclidean") / -2).astype("f4"))
    np.testing.assert_allclose(scaling.eigenvalues_, lowdim.PCA().fit(NEW).singular_values_ ** 2, rtol=1e-2)


@pytest.mark.parametrize("gap", [0, 1e9])
def test_the_default_gamma_of_wide_rows(gap):
    rows = normal(60, 50) + gap * (np.arange(60) < 5)[:, None]
    assert KernelPCA(1).fit(rows).gamma_ == pytest.approx(1 / np.median(pdist(rows, "sqeuclidean")))


def test_default_gamma_suits_any_units():
    train, new = (100 * (normal(300, 5, seed=s) + 8 * np.eye(5)[np.arange(300) % 3]) for s in (0, 1))
    model = KernelPCA(2).fit(train)
    np.testing.assert_allclose(
        model.transform(new).std(axis=0), model.transform(train).std(axis=0), rtol=0.05
    )
    with pytest.warns(lowdim.DataWarning, match="no two rows are alike"):
        np.testing.assert_allclose(KernelPCA(20, gamma=1).fit(train).eigenvalues_, 1)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("n_rows", [50, 400])
def test_the_linear_kernel_gives_rows_back_and_counts_no_noise(n_rows, dtype):
    rows = (normal(n_rows, 2) + 100).astype(dtype)
    assert KernelPCA(kernel="linear").fit(rows).n_components_ == 2
    assert KernelPCA(5, kernel="linear", remove_zero_eig=True).fit(rows).n_components_ == 2
    model = KernelPCA(5, kernel="linear").fit(rows)
    assert not model.eigenvalues_[2:].any()
    assert not model.transform(rows + 1)[:, 2:].any()
    np.testing.assert_allclose(model.reconstruct(rows + 1), rows + 1, rtol=10 * np.finfo(dtype).eps + 1e-12)


@pytest.mark.parametrize(("gap", "dtype"), [(0, "f8"), (30, "f4"), (1e4, "f4"), (1e9, "f8")])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_offsets_and_far_clusters_do_not_cancel(gap, dtype, kernel):
    rows = normal(440, 3) * [1, 0.6, 0.3] + gap * (np.arange(440) % 3 == 0)[:, None] + 1e9 * (not gap)
    rows = np.column_stack([rows, np.r_[np.zeros(400), normal(40)]]).astype(dtype)
    assert_matches(KernelPCA(4, kernel=kernel, gamma=0.5).fit(rows[:400]), rows[:400], rows[400:])


def test_a_very_wide_kernel_is_computed_in_float64():
    train = X.astype("f4")
    assert_matches(KernelPCA(6, gamma=1e-6).fit(train), train, NEW.astype("f4"))


def test_tiles_are_kept_or_computed_again(monkeypatch):
    monkeypatch.setattr(exact, "TILE", 200)
    for kept_bytes in (1e6, 1e9):
        monkeypatch.setattr(exact, "KEPT_BYTES", kept_bytes)
        model = KernelPCA(4).fit(X)
        assert_matches(model, X, NEW)
        np.testing.assert_allclose(model.X_transformed_fit_, model.transform(X), atol=1e-10)


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("kind", ["rare cluster", "outliers"])
def test_landmarks_find_a_rare_cluster_and_survive_outliers(kind):
    rows = normal(1200, 2)
    if kind == "rare cluster":
        rows[:12] = rows[:12] / 20 + 30
    else:
        rows[:40] *= 1000
    rows = rows.astype("f4")
    truth = reference(SimpleNamespace(kernel="rbf", gamma_=0.2, n_components_=10), rows)
    for seed in range(3):
        model = KernelPCA(10, gamma=0.2, random_state=seed).fit(rows)
        assert model.n_landmarks_ <= 256
        np.testing.assert_allclose(model.eigenvalues_, truth, rtol=0.01)


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("kept_bytes", [0, 2**30])
def test_the_reported_error_is_a_little_above_the_real_one(kept_bytes, monkeypatch, tmp_path):
    monkeypatch.setattr(basis, "KEPT_BYTES", kept_bytes)
    rows = load_digits().data[:1000].astype("f4")
    np.save(tmp_path / "rows.npy", rows)
    model = KernelPCA(5, n_landmarks=240)
    codes = model.fit_transform(lowdim.scan(tmp_path))
    error = np.abs(1 - model.eigenvalues_ / reference(model, rows)).max()
    assert error < model.approximation_error_ < 8 * error
    np.testing.assert_allclose(codes, model.transform(rows), atol=1e-4)
    np.testing.assert_allclose((codes**2).sum(axis=0), model.eigenvalues_, rtol=1e-4)


@pytest.mark.usefixtures("small_limits")
def test_where_landmarks_fall_short_the_fit_is_exact_or_warns(monkeypatch):
    monkeypatch.setattr(exact, "KEPT_BYTES", 0)
    rows = load_digits().data[:900]
    model = KernelPCA(5, gamma=1e-3).fit(rows)
    assert model.n_landmarks_ is None
    np.testing.assert_allclose(model.eigenvalues_, reference(model, rows), rtol=landmarks.CLOSE_ENOUGH)
    np.testing.assert_allclose(model.X_transformed_fit_, model.transform(rows), atol=1e-10)
    monkeypatch.setattr(routes, "_AFFORDABLE_PASS", 0)
    with pytest.warns(ConvergenceWarning, match="landmarks leave the eigenvalues"):
        KernelPCA(5, gamma=3e-3).fit(rows)


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_is_within_a_percent_on_large_data(kernel):
    rows = X.astype("f4")
    model = KernelPCA(4, kernel=kernel).fit(rows)
    np.testing.assert_allclose(model.eigenvalues_, reference(model, rows), rtol=0.01)


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_landmarks_cope_with_rows_that_are_nearly_all_zero(kernel):
    rows = np.zeros((600, 3), "f4")
    rows[:2] = NEW[:2, :3]
    model = KernelPCA(3, kernel=kernel).fit(rows)
    np.testing.assert_allclose(model.eigenvalues_, reference(model, rows), rtol=1e-6, atol=1e-9)


GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


@pytest.mark.parametrize("name", ["cpu", GPU])
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("n_landmarks", [None, 250])
def test_torch_tensors_give_the_same_fit(name, kernel, n_landmarks, monkeypatch):
    rows = X[:300].astype("f4")
    expected = KernelPCA(3, kernel=kernel, n_landmarks=n_landmarks).fit(rows).eigenvalues_
    monkeypatch.setattr(choosing, "choose_device", lambda *_: Device(name))
    found = KernelPCA(3, kernel=kernel, n_landmarks=n_landmarks).fit(rows).eigenvalues_
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_compiled_city_block_distances():
    left, right = normal(9, 11), normal(150, 11, seed=1)
    np.testing.assert_allclose(city_block.distances(left, right), cdist(left, right, "cityblock"))


def test_preimages_denoise_a_curved_surface_better_than_pca():
    noisy, new = X + 0.2 * normal(*X.shape), NEW + 0.2 * normal(*NEW.shape, seed=1)
    kernel, linear = (
        min(((kind(count).fit(noisy).reconstruct(new) - NEW) ** 2).mean() for count in counts)
        for kind, counts in [(KernelPCA, [6]), (lowdim.PCA, range(1, 13))]
    )
    assert kernel < 0.8 * linear


def test_preimages_pull_noisy_points_onto_a_circle():
    angles = np.linspace(0, 2 * np.pi, 600)
    noisy = np.column_stack([np.cos(angles), np.sin(angles)]) + 0.1 * normal(600, 2)
    cleaned = KernelPCA(4).fit(noisy[::2]).reconstruct(noisy[1::2])
    before, after = (((np.linalg.norm(rows, axis=1) - 1) ** 2).mean() for rows in (noisy[1::2], cleaned))
    assert after < before / 3


def test_missing_cells_are_filled():
    gappy = np.where(normal(*X.shape) > 1.6, np.nan, X)
    np.testing.assert_allclose(
        KernelPCA(3).fit(gappy).eigenvalues_, KernelPCA(3).fit(X).eigenvalues_, rtol=0.03
    )


def test_running_out_of_steps_warns():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        KernelPCA(5, max_iter=1).fit(normal(400, 50))


@pytest.mark.parametrize(
    ("settings", "rows", "message"),
    [
        ({"kernel": "gauss"}, NEW, "kernel must be one of"),
        ({"gamma": -1}, NEW, "gamma must be"),
        ({"n_components": 0.5}, NEW, "n_components must be"),
        ({"n_components": 9, "n_landmarks": 5}, NEW, "at least as many landmarks"),
        ({"n_landmarks": "all"}, NEW, "n_landmarks must be"),
        ({"kernel": "poly", "degree": 0.5, "coef0": 0}, NEW, "NaN or infinity"),
        ({"kernel": "precomputed"}, NEW, "square matrix"),
        ({"kernel": "precomputed"}, NEW[:12], "not symmetric"),
        ({"kernel": "precomputed"}, np.diag([1, np.nan]), "row 1, column 1"),
        ({"kernel": lambda x, y: x * y}, NEW, "must give a number"),
        ({}, np.ones((9, 2)), "All rows are equal"),
        ({"kernel": "cosine"}, np.outer(range(1, 400), [1, 2]), "All rows are equal"),
        ({"kernel": "poly", "n_components": 2}, np.ones((400, 2)), "All rows are equal"),
        ({"kernel": "poly", "n_components": 2, "n_landmarks": 9}, np.ones((400, 2)), "All rows are equal"),
        ({}, NEW * 1e200, "Change their units"),
        ({}, np.zeros((12_001, 1)), "Set n_components"),
    ],
)
def test_bad_input_is_named(settings, rows, message):
    with pytest.raises(lowdim.InputError, match=message):
        KernelPCA(**settings).fit(rows)
