import pickle
import time

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import lowdim
from lowdim import KSVD, DictionaryLearning
from lowdim.core.rows import Rows
from lowdim.dictionary import ksvd
from lowdim.dictionary.atoms import AtomSet
from lowdim.dictionary.losses import Loss
from lowdim.dictionary.online import Learner
from lowdim.dictionary.penalty import Penalty
from lowdim.dictionary.sums import Sums


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def sums_of(atoms, n_rows, n_active, rng, noise=0.0, draw=None):
    chosen = rng.random((n_rows, len(atoms))).argsort(axis=1)[:, :n_active]
    X = np.einsum("ij,ijk->ik", (draw or rng.normal)(size=chosen.shape), atoms[chosen])
    return X + noise * rng.normal(size=X.shape)


def matches(atoms, model):
    return np.abs(atoms @ model.components_.T).max(axis=1)


MODELS = {
    "lasso": lambda count, n_active: DictionaryLearning(count),
    "pursuit": lambda count, n_active: DictionaryLearning(count, n_nonzero_coefs=n_active),
    "ksvd": lambda count, n_active: KSVD(count, n_nonzero_coefs=n_active, max_iter=30),
    "exact": lambda count, n_active: KSVD(count, n_nonzero_coefs=n_active, max_iter=30, update="exact"),
}
every_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


@every_model
@pytest.mark.parametrize("share_missing", [0, 0.2])
def test_an_overcomplete_dictionary_is_found(rng, make, share_missing):
    atoms = unit(rng.normal(size=(30, 20)))
    X = sums_of(atoms, 2000, 2, rng, 0.02)
    X[rng.random(X.shape) < share_missing] = np.nan
    assert (matches(atoms, make(30, 2).fit(X)) > 0.99).sum() >= 28


@every_model
@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("n_active", [1, 2])
def test_spare_atoms_are_not_copies(rng, make, noise, n_active):
    atoms = unit(rng.normal(size=(4, 10)))
    model = make(12, n_active).fit(sums_of(atoms, 600, n_active, rng, noise))
    assert matches(atoms, model).min() > 0.99
    assert np.abs(model.components_ @ model.components_.T - np.eye(12)).max() < 0.99
    np.testing.assert_allclose(np.linalg.norm(model.components_, axis=1), 1)


@every_model
@pytest.mark.parametrize("X", [np.zeros((9, 4)), np.ones((9, 4)), np.eye(1, 4), np.arange(9.0)[:, None]])
def test_degenerate_data_gives_finite_codes(make, X):
    model = make(6, 9).fit(X)
    np.testing.assert_allclose(model.reconstruct(X), X, atol=0.2 * X.max())


def test_a_large_offset_does_not_hide_the_structure(rng):
    X = sums_of(unit(rng.normal(size=(6, 12))), 600, 2, rng) + 1000
    assert DictionaryLearning(8).fit(X).variance_explained(X) > 0.8


def test_non_negative_and_sparse_atoms(rng):
    atoms = unit(np.kron(np.eye(6), np.ones(4)) + np.roll(np.eye(24)[::4], -1, axis=1))
    X = sums_of(atoms, 1000, 2, rng, 0.03, rng.exponential)
    positive = DictionaryLearning(6, positive_code=True, positive_dict=True).fit(X)
    assert min(positive.components_.min(), positive.transform(X).min()) == 0
    thin = DictionaryLearning(6, atom_nonzeros=5).fit(X)
    assert sorted(map(tuple, thin.components_ != 0)) == sorted(map(tuple, atoms != 0))
    assert min(matches(atoms, positive).min(), matches(atoms, thin).min()) > 0.99


def test_a_hierarchy_puts_the_shared_atom_at_the_root(rng):
    atoms = np.linalg.qr(rng.normal(size=(12, 4)))[0].T
    X = sums_of(atoms[1:], 1000, 1, rng, 0.01) + rng.normal(size=(1000, 1)) * atoms[0]
    model = DictionaryLearning(parents=[-1, 0, 0, 0]).fit(X)
    assert abs(model.components_[0] @ atoms[0]) > 0.99
    assert matches(atoms, model).min() > 0.98
    used = model.transform(X) != 0
    assert used[used[:, 1:].any(axis=1), 0].all()


@pytest.mark.parametrize("settings", [{}, {"n_nonzero_coefs": 2}])
def test_a_robust_loss_sees_past_wild_cells(rng, settings):
    atoms = unit(rng.normal(size=(8, 30)))
    clean = sums_of(atoms, 500, 2, rng)
    X = clean + (rng.random(clean.shape) < 0.05) * rng.normal(scale=4, size=clean.shape)
    plain, robust = (
        DictionaryLearning(8, loss_power=power, max_iter=60, **settings).fit(X) for power in (2, 1)
    )
    assert matches(atoms, plain).min() < 0.8
    assert matches(atoms, robust).min() > 0.98
    assert np.median(np.abs(robust.reconstruct(X) - clean).mean(axis=1)) < 0.1 * np.abs(clean).mean()


def test_absolute_loss_codes_solve_their_linear_programme(rng):
    X = rng.standard_t(2, size=(20, 10))
    model = DictionaryLearning(15, alpha=0.8, loss_power=1, max_epochs=3).fit(X)
    found = np.abs(X - model.reconstruct(X)).sum(axis=1) + 0.8 * np.abs(model.transform(X)).sum(axis=1)
    both = np.vstack([model.components_, np.eye(10)]).T
    costs = np.tile(np.repeat([0.8, 1], [15, 10]), 2)
    best = [linprog(costs, A_eq=np.hstack([both, -both]), b_eq=row).fun for row in X]
    np.testing.assert_allclose(found, best, rtol=5e-3)


@pytest.mark.parametrize("power", [1.05, 1.5, 1.95])
def test_the_proximal_step_of_a_power(power):
    residuals = np.array([-300, -2, -0.01, 0, 1e-3, 0.7, 40])
    values = residuals + 0.7 * np.sign(residuals) * np.abs(residuals / 0.7) ** (power - 1)
    np.testing.assert_allclose(Loss(power, 0.7).shrunk(values), residuals, atol=1e-5)


@pytest.mark.parametrize("allowed", [AtomSet(), AtomSet(positive=True), AtomSet(n_nonzeros=3)])
def test_the_blocked_sweep_equals_one_atom_at_a_time(rng, allowed):
    start, codes, pull = (
        allowed.like(rng.normal(size=(70, 8)), rng),
        rng.normal(size=(99, 70)),
        rng.normal(size=(70, 8)),
    )
    curvature, expected, found = codes.T @ codes, start.copy(), start.copy()
    for atom in range(70):
        free = expected[atom] + (pull[atom] - curvature[atom] @ (expected - start)) / curvature[atom, atom]
        expected[atom] = allowed.nearest(free[None])
    allowed.descend(found, curvature, pull)
    np.testing.assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("share_used", [0.05, 0.6])
def test_the_sums_of_sparse_and_of_dense_codes(rng, share_used):
    X, atoms, sums = rng.normal(size=(40, 7)), rng.normal(size=(9, 7)), Sums(np.empty((9, 7)))
    X[3, 2], codes = np.nan, sparse.random_array((40, 9), density=share_used, format="csr", random_state=rng)
    expected = np.nan_to_num(X - codes @ atoms)
    np.testing.assert_allclose(sums.add_residuals(X, codes, atoms), expected)
    np.testing.assert_allclose(sums.pull, codes.T @ expected)
    np.testing.assert_allclose(sums.products, (codes.T @ codes).toarray())


def test_the_exact_update_is_the_svd_of_each_atoms_residual(rng):
    X, start = rng.normal(size=(200, 6)) * [5, 3, 2, 1, 1, 1], unit(rng.normal(size=(4, 6)))
    coder = lambda atoms: Penalty(count=2).coder(atoms, np.float64)  # noqa: E731
    codes, expected = coder(start)(X).toarray(), start.copy()
    for atom in range(4):
        users = np.flatnonzero(codes[:, atom])
        codes[users, atom] = 0
        left, values, right = np.linalg.svd(X[users] - codes[users] @ expected)
        codes[users, atom], expected[atom] = values[0] * left[:, 0], right[0]
    found = ksvd.improve(Rows.of(X), start, coder, 1, exact=True)
    np.testing.assert_allclose(np.abs(np.vecdot(found, expected)), 1, atol=1e-8)


def test_an_error_target_is_met(rng):
    X = 50 * sums_of(unit(rng.normal(size=(12, 8))), 400, 2, rng, 0.01)
    model = KSVD(12, max_error=9).fit(X)
    assert model.squared_errors(X)[:, 0].max() <= 9
    assert np.count_nonzero(model.transform(X)) < 2.5 * len(X)


def test_partial_fit_learns_from_a_stream_and_goes_on_after_saving(rng, tmp_path):
    atoms, model = unit(rng.normal(size=(12, 16))), DictionaryLearning(12)
    X = sums_of(atoms, 20_000, 2, rng, 0.02) * 1e-6
    for batch in np.array_split(X[:1000], 5):
        model.partial_fit(batch)
    model.save(tmp_path / "model")
    model = lowdim.load(tmp_path / "model")
    for batch in np.array_split(X[1000:], 95):
        model.partial_fit(batch)
    assert (matches(atoms, model) > 0.99).sum() >= 11
    np.testing.assert_allclose(model.mean_, X.mean(axis=0))


def test_partial_fit_takes_one_row_at_a_time_after_rows_of_zeros(rng):
    atoms, model = unit(rng.normal(size=(6, 12))), DictionaryLearning(6)
    X = sums_of(atoms, 1500, 1, rng, 0.02) * 1e-3
    assert model.partial_fit(np.zeros((40, 12))).transform(X).shape == (1500, 6)
    for row in X[:40]:
        model.partial_fit(row[None])
    twin = pickle.loads(pickle.dumps(model))
    for row in X[40:]:
        model.partial_fit(row[None])
    assert (matches(atoms, model) > 0.99).sum() >= 5
    assert model.variance_explained(X) > 0.8
    np.testing.assert_array_equal(twin._waiting_, X[32:40])


def test_single_rows_do_not_undo_a_fit(rng):
    atoms = unit(rng.normal(size=(20, 16)))
    X = sums_of(atoms, 2000, 2, rng, 0.02)
    model = DictionaryLearning(dict_init=atoms, max_epochs=1, batch_size=1).fit(X)
    for row in X[:200]:
        model.partial_fit(row[None])
    assert matches(atoms, model).min() > 0.97


@pytest.mark.filterwarnings("ignore:Excluded 1 outlier row")
@pytest.mark.parametrize("kind", ["glitch", "lengths", "zeros"])
def test_the_default_penalty_suits_the_ordinary_rows(rng, kind):
    atoms = unit(rng.normal(size=(6, 16)))
    clean = sums_of(atoms, 1000, 2, rng, 0.02)
    scales = {
        "glitch": np.where(np.arange(1000) == 5, 1e5, 1),
        "lengths": rng.lognormal(0, 2, 1000),
        "zeros": rng.random(1000) < 0.1,
    }
    model = DictionaryLearning(6).fit(clean * scales[kind][:, None])
    assert matches(atoms, model).min() > 0.98
    assert np.square(model.reconstruct(clean) - clean).sum() < 0.2 * np.square(clean).sum()


def test_a_robust_loss_keeps_wild_cells_out_of_a_complete_dictionary(rng):
    model = DictionaryLearning(loss_power=1, dict_init=np.eye(16), max_epochs=0).fit(
        rng.normal(size=(50, 16))
    )
    assert np.abs(model.transform(100 * np.eye(1, 16))).max() < 1


@pytest.mark.parametrize("make", [KSVD, DictionaryLearning])
def test_greedy_codes_do_not_fill_gaps_wildly(rng, make):
    X = rng.laplace(size=(400, 6))
    model = make(n_nonzero_coefs=3, max_iter=10).fit(X)
    X[:, 0] = np.nan
    assert np.abs(model.reconstruct(X)[:, 0]).max() < 10
    line = make(1, n_nonzero_coefs=1).fit(np.outer([1.0, 2, 3, 4], [1, 2, 30]))
    np.testing.assert_allclose(line.reconstruct([[50, 100, np.nan]]), [[50, 100, 1500]], rtol=1e-5)


@pytest.mark.parametrize("make", [KSVD, DictionaryLearning])
def test_compiling_leaves_the_time_limit_for_learning(rng, make, monkeypatch):
    clock, load = [0.0], Learner.load_kernels

    def slowly(learner):
        clock[0] += 60
        return load(learner) + 60

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(Learner, "load_kernels", slowly)
    assert make(3, max_time=1, max_iter=4).fit(rng.normal(size=(20, 5))).n_iter_ == 4


def test_wide_data_gets_a_dictionary_of_modest_size(rng):
    X = rng.normal(size=(5, 400))
    model = KSVD(max_time=1e-9).fit(X)
    assert (model.n_components_, model.penalty_.count, model.n_iter_) == (256, 32, 0)


def test_transform_settings_can_change_after_the_fit(rng):
    X = rng.normal(size=(60, 20))
    model = DictionaryLearning(25, max_iter=3, shuffle=True, code_init=None).fit(X)
    assert np.count_nonzero(model.transform(X), axis=1).max() > 2
    codes = model.set_params(transform_algorithm="omp", transform_alpha=0.1).transform(X)
    assert set(np.count_nonzero(codes, axis=1)) == {2}
    products = X @ model.components_.T
    codes = model.set_params(transform_algorithm="threshold").transform(X)
    np.testing.assert_allclose(codes, np.sign(products) * np.maximum(np.abs(products) - 0.1, 0), atol=1e-12)
    for sparse_output in (False, True):
        halves = model.set_params(split_sign=True, sparse_output=sparse_output).transform(X)
        np.testing.assert_array_equal(halves @ np.eye(50), np.maximum(np.hstack([codes, -codes]), 0))
        np.testing.assert_allclose(model.inverse_transform(halves), codes @ model.components_, atol=1e-12)


def test_scikit_learns_ways_to_transform(rng):
    X = rng.normal(size=(60, 20))

    def codes(**settings):
        model = DictionaryLearning(25, alpha=0.5, max_iter=3, **settings)
        return model.fit_transform(X), model.components_

    assert set(np.count_nonzero(codes(transform_algorithm="omp")[0], axis=1)) == {2}
    assert set(np.count_nonzero(codes(transform_n_nonzero_coefs=5)[0], axis=1)) == {5}
    found, atoms = codes(transform_algorithm="lasso_lars", transform_alpha=0.1)
    assert np.abs((X - found @ atoms) @ atoms.T).max() == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DictionaryLearning(loss_power=0.5), "from 1 to 2"),
        (DictionaryLearning(alpha=1, n_nonzero_coefs=2), "do not combine"),
        (DictionaryLearning(5, parents=[-1, 0]), "each of the 5 atoms"),
        (DictionaryLearning(2, dict_init=np.eye(3)), "dict_init"),
        (KSVD(10**6), "at most 16,384"),
        (KSVD(update="fast"), "update must be"),
    ],
)
def test_refusals_come_at_fit(model, message):
    with pytest.raises(lowdim.InputError, match=message):
        model.fit(np.eye(3))
