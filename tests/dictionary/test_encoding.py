from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import nnls
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning

import lowdim
from lowdim import sparse_encode
from lowdim.core.devices import HOST, Device
from lowdim.core.errors import InputError
from lowdim.dictionary.penalty import Penalty
from lowdim.solvers.coding import coder, gram

TREE = np.append(-1, np.arange(69) // 3)
GROUPS = np.arange(70) % 18
KINDS = ["plain", "copies", "nearly parallel", "cone", "zeros", "unequal", "low rank", "ties"]
SETTINGS = [
    {"n_nonzero_coefs": 4},
    {"n_nonzero_coefs": 4, "positive": True},
    {"alpha": 0.5},
    {"alpha": 0.5, "ridge": 0.3, "positive": True},
    {"alpha": 0.5, "groups": GROUPS},
    {"alpha": 0.5, "parents": TREE},
]


def problem(rng, kind="plain", gaps=False):
    """12 signals and 70 atoms of 13 cells, which float32 holds exactly."""
    atoms, X = rng.normal(size=(70, 13)), rng.normal(size=(12, 13))
    match kind:
        case "copies":
            atoms[35:] = atoms[:35] * rng.choice([1, -1, 2], size=(35, 1))
        case "nearly parallel":
            atoms[35:] = atoms[:35] + atoms[35:] * np.logspace(-7, -2, 35)[:, None]
        case "cone":
            atoms = 1 + 0.03 * atoms
        case "zeros":
            atoms[::3] = 0
        case "unequal":
            atoms *= 10 ** rng.uniform(-3, 3, (70, 1))
        case "low rank":
            atoms = rng.integers(-9, 9, (70, 3)) @ rng.integers(-9, 9, (3, 13))
        case "ties":
            atoms, X = rng.integers(-1, 2, (70, 13)), X.round()
    X[0], X[1] = 0, 2 * atoms[1] + atoms[2]
    if gaps:
        X[3:][rng.random((9, 13)) < 0.3], X[2] = np.nan, np.nan
    return X.astype(np.float32).astype(float), atoms.astype(np.float32).astype(float)


def errors(X, codes, atoms):
    return np.nansum((X - codes @ atoms) ** 2, axis=1)


def objectives(X, codes, atoms, penalty):
    return errors(X, codes, atoms) / 2 + [penalty.value(sparse.csr_array(code[None])) for code in codes]


def slow_pursuit(x, atoms, count, error=0):
    """Try every atom at every step."""
    x, atoms, chosen, code = x[~np.isnan(x)], atoms[:, ~np.isnan(x)], [], np.zeros(len(atoms))
    while len(chosen) < count and ((x - code @ atoms) ** 2).sum() > error + 1e-10:
        trials = [atoms[[*chosen, atom]].T for atom in range(len(atoms))]
        chosen.append(np.argmin([np.linalg.norm(x - A @ np.linalg.lstsq(A, x)[0]) for A in trials]))
        code[chosen] = np.linalg.lstsq(atoms[chosen].T, x)[0]
    return code


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_lasso_codes_meet_the_optimality_conditions(rng, kind, gaps):
    X, atoms = problem(rng, kind, gaps)
    scales = np.outer(np.linalg.norm(np.nan_to_num(X), axis=1), np.linalg.norm(atoms, axis=1))
    for alpha, ridge, positive in [
        (0.5, 0, False),
        (1e-3, 0, False),
        (0.1, 0.2, True),
        (0, 1e-6, False),
        (0, 0, False),
    ]:
        settings = {"alpha": alpha, "ridge": ridge, "positive": positive}
        codes = sparse_encode(X, atoms, **settings)
        slopes = np.nan_to_num(X - codes @ atoms) @ atoms.T - ridge * codes
        misses = np.where(
            codes, abs(slopes - alpha * np.sign(codes)), (slopes if positive else abs(slopes)) - alpha
        )
        assert (misses <= 1e-6 * scales + 1e-12).all()
        assert not positive or codes.min() >= 0

        single = sparse_encode(X.astype(np.float32), atoms, **settings)
        best, found = (objectives(X, each, atoms, Penalty(**settings)) for each in (codes, single))
        assert single.dtype == np.float32
        assert (found <= best * (1 + 1e-4) + 1e-7 * np.nansum(X**2, axis=1)).all()


@pytest.mark.parametrize("kind", ["plain", "copies", "zeros", "unequal", "cone"])
def test_pursuit_adds_the_best_atom_each_time(rng, kind):
    X, atoms = problem(rng, kind, gaps=True)
    X, atoms = X[:7], atoms[20:50]
    unit = atoms / np.linalg.norm(atoms, axis=1, keepdims=True).clip(1e-30)
    for count, error in [(3, 0), (5, 4.0)]:
        allowed = error * (~np.isnan(X)).mean(axis=1)
        expected = np.array([slow_pursuit(x, unit, count, most) for x, most in zip(X, allowed, strict=True)])
        for dtype in (np.float32, np.float64):
            codes = sparse_encode(X.astype(dtype), atoms, n_nonzero_coefs=count, max_error=error)
            assert np.count_nonzero(codes, axis=1).max() <= count
            misses = abs(errors(X, codes, atoms) - errors(X, expected, unit))
            assert (misses <= 1e-5 * np.nansum(X**2, axis=1)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", KINDS)
def test_more_non_zeros_than_atoms_gives_least_squares(rng, kind, dtype):
    X, atoms = problem(rng, kind)
    unit = atoms / np.linalg.norm(atoms, axis=1, keepdims=True).clip(1e-30)
    free = errors(X, np.linalg.lstsq(unit.T, X.T)[0].T, unit)
    for positive, best in [(False, free), (True, np.array([nnls(unit.T, x)[1] ** 2 for x in X]))]:
        codes = sparse_encode(X.astype(dtype), atoms, n_nonzero_coefs=500, positive=positive)
        assert (errors(X, codes, atoms) <= best + 1e-5 * (X**2).sum(axis=1)).all()
        assert not positive or codes.min() >= 0


def test_non_negative_pursuit_stops_at_its_count_or_error(rng):
    X, atoms = problem(rng, gaps=True)
    codes = sparse_encode(X, atoms, n_nonzero_coefs=3, positive=True)
    assert np.count_nonzero(codes[3:], axis=1).tolist() == [3] * 9
    np.testing.assert_allclose((np.nan_to_num(X - codes @ atoms) @ atoms.T)[codes > 0], 0, atol=1e-12)
    codes = sparse_encode(X, atoms, max_error=2, positive=True)
    assert (errors(X, codes, atoms) <= 2 * (~np.isnan(X)).mean(axis=1)).all()
    assert errors(X, codes, atoms)[3:].min() > 0.01


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("structure", ["groups", "parents", "both"])
def test_structured_codes_are_fixed_points_of_the_slow_step(rng, structure, positive):
    X, atoms = problem(rng, "copies", gaps=True)
    X, atoms = np.vstack([X, 2 * X, -X]), atoms * rng.uniform(0.5, 2, (70, 1))
    settings, nodes, parents = {
        "groups": ({"groups": GROUPS}, GROUPS, [-1] * 18),
        "parents": ({"parents": TREE}, np.arange(70), TREE),
        "both": ({"groups": GROUPS, "parents": TREE[:18]}, GROUPS, TREE[:18]),
    }[structure]
    settings |= {"alpha": 0.7, "ridge": 0.1 * positive, "positive": positive}
    codes = sparse_encode(X, atoms, **settings)

    stepped = codes + np.nan_to_num(X - codes @ atoms) @ atoms.T - settings["ridge"] * codes
    stepped, members = stepped.clip(0) if positive else stepped, np.eye(len(parents), dtype=bool)[:, nodes]
    for node in reversed(range(len(parents))):
        lengths = np.linalg.norm(stepped[:, members[node]], axis=1, keepdims=True)
        stepped[:, members[node]] *= (1 - 0.7 / lengths.clip(1e-30)).clip(0)
        if parents[node] >= 0:
            members[parents[node]] |= members[node]
    np.testing.assert_allclose(stepped, codes, atol=1e-6)
    assert 0 < np.count_nonzero(codes) < 0.8 * codes.size

    single = sparse_encode(X.astype(np.float32), atoms, **settings)
    best, found = (objectives(X, each, atoms, Penalty(**settings)) for each in (codes, single))
    np.testing.assert_allclose(found, best, rtol=1e-4)


def test_an_atom_is_used_only_with_its_parent(rng):
    is_used = sparse_encode(*problem(rng), alpha=1, parents=TREE) != 0
    assert is_used[:, 1:].any()
    assert (is_used[:, 1:] <= is_used[:, TREE[1:]]).all()


def test_too_few_proximal_steps_warn(rng):
    with pytest.warns(ConvergenceWarning, match="After 3 iterations"):
        sparse_encode(*problem(rng), alpha=0.1, parents=TREE, max_iter=3)


@pytest.mark.parametrize("kind", ["plain", "copies", "zeros"])
@pytest.mark.parametrize(
    "penalty",
    [
        Penalty(count=4),
        Penalty(error=3),
        Penalty(count=99),
        Penalty(1),
        Penalty(1, 0.3, True),
        Penalty(1, groups=GROUPS),
        Penalty(1, parents=TREE),
    ],
)
def test_the_batched_route_agrees_with_the_kernels(rng, penalty, kind):
    X, atoms = problem(rng, kind, gaps=kind != "plain")
    host, batched = (
        penalty.coder(atoms, np.float32, device)(X).toarray() for device in (HOST, Device("cpu"))
    )
    expected, found = (objectives(X, codes, atoms, penalty) for codes in (host, batched))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("settings", SETTINGS)
def test_codes_follow_the_units_and_not_the_other_rows(rng, settings):
    X, atoms = (part.astype(np.float32) for part in problem(rng, gaps=True))
    expected = sparse_encode(X, atoms, **settings)
    for scale, atom_scale in [(2.0**66, 1), (2.0**-80, 1), (2.0**66, 2.0**66), (2.0**-80, 2.0**-80)]:
        factors = {"alpha": scale * atom_scale, "ridge": atom_scale**2}
        scaled = {
            name: value * factors[name] if name in factors else value for name, value in settings.items()
        }
        mixed = np.vstack([X * scale, X[3:4] * np.float32(1e-24 if scale > 1 else 0)])
        codes = sparse_encode(mixed, atoms * atom_scale, **scaled)
        np.testing.assert_allclose(codes[:-1] * (atom_scale / scale), expected, atol=2e-3)
    np.testing.assert_allclose(sparse_encode(X[5], atoms, **settings), expected[5], atol=1e-5)


@pytest.mark.parametrize("settings", [{"n_nonzero_coefs": 3}, {"alpha": 0}, {"max_error": 0}])
def test_signals_of_any_size_come_back_on_the_identity(settings):
    for dtype, scales in [(np.float32, [1e20, 1, 1e-24, 1e-9, 0]), (np.float64, [1e200, 1, 1e-200, 1e-9, 0])]:
        X = np.outer(scales, [3, 0, 1]).astype(dtype)
        np.testing.assert_allclose(sparse_encode(X, np.eye(3), **settings), X, rtol=1e-6)


def test_a_long_atom_gets_no_advantage():
    np.testing.assert_allclose(sparse_encode([1, 0], [[1, 0], [3, 3]], n_nonzero_coefs=1), [1, 0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_signal_sparser_than_asked_keeps_its_atoms(rng, dtype):
    atoms = rng.normal(size=(300, 64))
    planted = np.eye(300)[:50] + 2 * np.eye(300)[-50:]
    codes = sparse_encode((planted @ atoms).astype(dtype), atoms, n_nonzero_coefs=10, sparse_output=True)
    assert codes.nnz == 100
    np.testing.assert_allclose(codes.toarray(), planted, atol=1e-5)


@pytest.mark.parametrize("settings", SETTINGS)
def test_a_dictionary_of_zeros_gives_zeros(rng, settings):
    assert not sparse_encode(problem(rng)[0], np.zeros((70, 13)), **settings).any()


@pytest.mark.parametrize("settings", SETTINGS[:4])
def test_without_a_gram_matrix_the_codes_are_the_same(rng, settings, monkeypatch):
    X, atoms = problem(rng)
    expected = sparse_encode(X, atoms, **settings)
    monkeypatch.setattr(gram, "_MOST_SHARED_ATOMS", 10)
    np.testing.assert_allclose(sparse_encode(X, atoms, **settings), expected, atol=1e-10)


def test_a_huge_dictionary_works(rng):
    atoms = rng.normal(size=(200_000, 16)).astype(np.float32)
    assert sparse_encode(atoms[[7, 199_999]], atoms, sparse_output=True).indices.tolist() == [7, 199_999]


def test_proximal_steps_take_over_from_a_full_active_set(rng, monkeypatch):
    X, atoms = problem(rng)
    expected = sparse_encode(X, atoms, alpha=0.1, ridge=1)
    monkeypatch.setattr(coder, "_MOST_ACTIVE", 5)
    np.testing.assert_allclose(sparse_encode(X, atoms, alpha=0.1, ridge=1), expected, atol=1e-6)


def test_every_form_of_input_gives_the_same_codes(rng, tmp_path):
    X, atoms = rng.integers(-3, 4, (2500, 13)), problem(rng)[1]
    expected = sparse_encode(X, atoms, alpha=2)
    np.save(tmp_path / "rows.npy", X)
    for form in (sparse.csr_matrix(X), np.asfortranarray(X), lowdim.scan(tmp_path / "rows.npy")):
        codes = sparse_encode(form, sparse.csr_array(atoms), alpha=2, sparse_output=True)
        assert codes.has_canonical_format
        np.testing.assert_allclose(codes.toarray(), expected, atol=1e-10)
    with ThreadPoolExecutor(2) as pool:
        for codes in pool.map(Penalty(2).coder(atoms, np.float64), [X, X]):
            np.testing.assert_allclose(codes.toarray(), expected, atol=1e-10)

    missing = rng.random(X.shape) < 0.2
    expected = sparse_encode(np.where(missing, np.nan, X), atoms, alpha=2)
    np.testing.assert_array_equal(
        sparse_encode(np.where(missing, np.inf, X), atoms, alpha=2, missing=missing), expected
    )
    np.testing.assert_array_equal(sparse_encode(np.ma.array(X, mask=missing), atoms, alpha=2), expected)


@pytest.mark.parametrize("algorithm", ["omp", "lasso_lars", "lasso_cd", "threshold"])
def test_scikit_learns_calls_carry_over(rng, algorithm):
    X, atoms = 2 * rng.normal(size=(5, 30)), np.linalg.qr(rng.normal(size=(30, 20)))[0].T
    for settings in ({}, {"alpha": 0.3, "n_nonzero_coefs": 5, "gram": atoms @ atoms.T, "n_jobs": 1}):
        expected = decomposition.sparse_encode(X, atoms, algorithm=algorithm, **settings)
        np.testing.assert_allclose(
            sparse_encode(X, atoms, algorithm=algorithm, **settings), expected, atol=1e-9
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"X": [[1, 2, 3], [1, np.inf, 3]]}, "row 1, column 1"),
        ({"X": [[1, np.inf, 3]], "algorithm": "threshold"}, "row 0, column 1"),
        ({"X": np.full((1, 3), 1e30, np.float32), "dictionary": 1e-30 * np.eye(3)}, "too large for float32"),
        ({"dictionary": np.ones((3, 5))}, "dictionary.T"),
        ({"dictionary": [[1, 2, 3], [1, np.nan, 3]]}, "Atom 1"),
        ({"dictionary": [1, 2, 3]}, "atom in each row"),
        ({"alpha": -1}, "alpha must be"),
        ({"n_nonzero_coefs": 0}, "n_nonzero_coefs must be"),
        ({"alpha": 1, "n_nonzero_coefs": 2}, "do not combine"),
        ({"groups": [0, 0, 1]}, "Give alpha"),
        ({"alpha": 1, "groups": [0, 1]}, "each of the 3 atoms"),
        ({"alpha": 1, "groups": [[0, 1], [2]]}, "one label per atom"),
        ({"alpha": 1, "parents": [-1, 0, 3]}, "indices into itself"),
        ({"alpha": 1, "parents": [0, 0, 1]}, "cycle"),
        ({"alpha": 1, "groups": [0, 0, 1], "parents": [-1, 0, 0]}, "each of the 2 groups"),
        ({"missing": [0, 1]}, "boolean array of shape"),
        ({"algorithm": "best"}, "algorithm must be"),
        ({"X": [[1, np.inf, 3]], "algorithm": "lars"}, "row 0, column 1"),
        ({"X": [[1, np.nan, 3]], "algorithm": "lars"}, "cannot take missing cells"),
        ({"algorithm": "lars", "positive": True}, "only n_nonzero_coefs"),
    ],
)
def test_bad_input_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        sparse_encode(**{"X": np.ones((2, 3)), "dictionary": np.eye(3)} | settings)
