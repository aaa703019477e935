import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.special import expit, logsumexp
from sklearn.linear_model import LinearRegression

import lowdim
from lowdim.generative.boltzmann import fitted, partition
from lowdim.generative.boltzmann.noise import Noise
from lowdim.neural.training.fitting import Training
from tests.reference import curved

PATTERNS = np.array([[1, 1, 1, 1, 0, 0, 0, 0], [0, 0, 1, 1, 1, 1, 0, 0], [1, 0, 0, 0, 0, 1, 1, 1]])
SHARES = np.array([0.6, 0.3, 0.1])


def noisy_patterns(n_rows, repeats=1, flips=0.05, seed=0):
    generator = np.random.default_rng(seed)
    clean = PATTERNS.repeat(repeats, axis=1)[generator.choice(3, n_rows, p=SHARES)]
    return (clean ^ (generator.random(clean.shape) < flips)).astype(float)


def all_states(n_units):
    return np.array(list(itertools.product([0.0, 1.0], repeat=n_units)))


def layers_of(machine):
    if isinstance(machine, lowdim.DBM):
        return machine.layer_weights_, machine.layer_intercepts_
    return [machine.components_.T], [machine.intercept_visible_, machine.intercept_hidden_]


def log_weights(machine):
    """log Z p(v) of every visible state, with the layers summed out from the top down."""
    weights, biases = layers_of(machine)
    states = [all_states(len(bias)) for bias in biases]
    totals = states[-1] @ biases[-1]
    for at in reversed(range(len(weights))):
        totals = states[at] @ biases[at] + logsumexp(
            states[at] @ weights[at] @ states[at + 1].T + totals, axis=1
        )
    return totals


def distance_from(samples, probabilities):
    """Total variation."""
    ids = (samples @ 2 ** np.arange(samples.shape[1])[::-1]).astype(int)
    return abs(np.bincount(ids, minlength=len(probabilities)) / len(ids) - probabilities).sum() / 2


X = noisy_patterns(1500)
MACHINES = [
    lowdim.RBM(6, max_epochs=10),
    lowdim.RBM(6, max_epochs=10, persistent=False, n_gibbs_steps=5),
    lowdim.DBM(4, hidden=6, max_epochs=10),
    lowdim.DBM(3, hidden=(6, 4), max_epochs=10),
]


@pytest.fixture(scope="module", params=MACHINES, ids=repr)
def machine(request):
    return request.param.fit(X)


@pytest.mark.parametrize(
    ("limits", "share"),
    [
        ({}, 1),
        ({"max_epochs": 20}, 1),
        ({"max_time": 2}, 1),
        ({"max_time": 600}, 1 / 8),
        ({"max_time": 600, "max_epochs": 20}, 1),
        ({"max_time": 600, "learning_rate": 0.05}, 1),
    ],
    ids=str,
)
def test_only_a_long_fit_gets_a_lower_rate(limits, share, monkeypatch):
    def first_rate(training, task, setup, rows):
        raise InterruptedError(task.optimiser.peak_rate)

    monkeypatch.setattr(Training, "drive", first_rate)
    with pytest.raises(InterruptedError) as stopped:
        lowdim.RBM(6, **limits).fit(X)
    assert stopped.value.args[0] == pytest.approx(0.05 * share)


def test_annealing_finds_the_exact_log_partition(machine):
    exact = logsumexp(log_weights(machine))
    np.testing.assert_allclose(machine.log_partition(300, 400), exact, atol=0.05)


def test_the_likelihood_is_exact_or_a_close_bound(machine):
    exact = log_weights(machine) - logsumexp(log_weights(machine))
    found = machine.log_likelihood(all_states(8))
    if isinstance(machine, lowdim.RBM):
        np.testing.assert_allclose(found, exact, atol=1e-4)
    else:
        assert (found <= exact + 1e-4).all()
        assert np.exp(exact) @ (exact - found) < 0.3
    # The source's own entropy is 2.46 nats, and independent columns would have 4.7.
    assert machine.log_likelihood(noisy_patterns(2000, seed=1)).mean() > -2.9


@pytest.mark.parametrize("most_enumerated", [2**24, 0])
def test_samples_follow_the_exact_distribution(machine, most_enumerated, monkeypatch):
    monkeypatch.setattr(fitted, "_MOST_ENUMERATED_CELLS", most_enumerated)
    exact = np.exp(log_weights(machine) - logsumexp(log_weights(machine)))
    samples = machine.sample(8000)
    by_chance = distance_from(all_states(8)[np.random.default_rng(0).choice(256, 8000, p=exact)], exact)
    assert distance_from(samples, exact) < 1.4 * by_chance
    np.testing.assert_array_equal(machine.sample(50), machine.sample(50))
    assert (machine.sample(50) != machine.sample(50, random_state=1)).any()


def test_missing_cells_are_summed_out(machine):
    exact = log_weights(machine) - logsumexp(log_weights(machine))
    rows = all_states(8)[::2].copy()
    rows[:, -1] = np.nan
    marginal, found = np.logaddexp(exact[::2], exact[1::2]), machine.log_likelihood(rows)
    assert (found <= marginal + 1e-4).all()
    assert np.exp(marginal) @ (marginal - found) < 0.3


def test_an_rbm_s_code_is_its_hidden_probabilities():
    rbm = lowdim.RBM(5, max_epochs=3).fit(X)
    codes = expit(X @ rbm.components_.T + rbm.intercept_hidden_)
    np.testing.assert_allclose(rbm.transform(X), codes, atol=1e-6)
    np.testing.assert_allclose(
        rbm.reconstruct(X), expit(codes @ rbm.components_ + rbm.intercept_visible_), atol=1e-6
    )
    means, deviations = rbm.encode_distribution(X[:1])
    draws = rbm.sample_codes(X[:1].repeat(4000, axis=0))
    np.testing.assert_allclose([draws.mean(axis=0), draws.std(axis=0)], [means[0], deviations[0]], atol=0.03)


@pytest.mark.parametrize("n_hidden", [8, 60])
def test_modes_that_gibbs_sampling_cannot_cross_get_their_mass(n_hidden):
    rbm = lowdim.RBM(n_hidden).fit(noisy_patterns(1500, repeats=4, flips=0.02))
    nearest = abs(rbm.sample(3000)[:, None] - PATTERNS.repeat(4, axis=1)).sum(axis=2).argmin(axis=1)
    np.testing.assert_allclose(np.bincount(nearest, minlength=3) / 3000, SHARES, atol=0.1)
    assert (
        rbm.log_likelihood(
            noisy_patterns(1000, 4, 0.02, seed=1), log_partition=max(rbm.log_partition(1000))
        ).mean()
        > -4.035 - 0.4
    )  # the entropy


@pytest.mark.parametrize(
    "data",
    [
        np.random.default_rng(0).normal(size=(100, 4)) * 50 + 100,
        np.random.default_rng(0).integers(256, size=(100, 4)),
        noisy_patterns(100) * 255,
        noisy_patterns(100) * 2 - 1,
    ],
    ids=["offset", "bytes", "ink", "spins"],
)
def test_codes_are_informative_in_any_range(data):
    rbm = lowdim.RBM(max_epochs=150).fit(data)
    codes = rbm.transform(data)
    assert codes.std(axis=0).mean() > 0.1
    assert LinearRegression().fit(codes, data).score(codes, data) > 0.85
    assert rbm.variance_explained(data) > 0.5
    assert len(np.unique(data)) > 2 or set(np.unique(rbm.sample(20))) == set(np.unique(data))


def test_a_gaussian_density_adds_up_to_one_and_matches_its_samples():
    generator = np.random.default_rng(0)
    data = (
        generator.choice([-300, 500], (1000, 1), p=[0.3, 0.7]) + 100 * generator.normal(size=(1000, 1))
    ) + 1e4
    rbm, grid = lowdim.RBM(5).fit(data), np.arange(8000.0, 12000, 5)[:, None]
    masses = 5 * np.exp(rbm.log_likelihood(grid))
    assert masses.sum() == pytest.approx(1, abs=1e-3)
    assert masses[grid[:, 0] < 10_100].sum() == pytest.approx(0.3, abs=0.05)
    assert (rbm.sample(5000) < 10_100).mean() == pytest.approx(masses[grid[:, 0] < 10_100].sum(), abs=0.02)
    assert max(rbm.log_partition()) == pytest.approx(rbm._log_partition, abs=0.1)
    assert min(record["validation_error"] for record in rbm.history_) == pytest.approx(
        -rbm.log_likelihood(data).mean(), abs=0.2
    )


def test_a_rare_far_cluster_keeps_its_place_and_its_share():
    data = np.random.default_rng(0).normal(size=(1000, 4))
    data[::50] += 30
    rbm = lowdim.RBM(8).fit(data)
    assert rbm.reconstruct(data[::50]).mean() == pytest.approx(30, rel=0.1)
    assert 0.01 < (rbm.sample(5000).mean(axis=1) > 15).mean() < 0.04


@pytest.mark.parametrize(
    "data", [X * 255 - 5, curved(300).clip(0) + np.eye(12)[0] * 1e6], ids=["ink", "real"]
)
def test_complete_rows_get_the_same_codes_as_beside_a_gap(data):
    rbm, rows = lowdim.RBM(5, max_epochs=2).fit(data), data[:20]
    for given in (rows, rows * 2):  # binary units clip the second
        expected = rbm.transform(np.vstack([given, rows[:1] * np.nan]))[:-1]
        np.testing.assert_allclose(rbm.transform(given), expected, atol=1e-7)
        np.testing.assert_allclose(rbm.transform(sparse.csr_array(given)), expected, atol=1e-7)


def mixed_table(n_rows=1000):
    generator = np.random.default_rng(0)
    kind = generator.choice(3, n_rows, p=SHARES)
    size = 10.0 * kind + generator.normal(size=n_rows)
    size[::10] = np.nan
    return pd.DataFrame({"flag": kind == 0, "kind": np.array(["a", "b", "c"])[kind], "size": size})


@pytest.mark.parametrize(("method", "settings"), [("rbm", {}), ("dbn", {"fine_tune": False}), ("dbm", {})])
def test_a_table_s_samples_keep_its_shares_and_relations(method, settings):
    model = lowdim.fit(mixed_table(), method, **settings)
    rows = model.sample(3000)
    np.testing.assert_allclose(rows["kind"].value_counts(normalize=True)[["a", "b", "c"]], SHARES, atol=0.08)
    assert (rows["flag"] == (rows["kind"] == "a")).mean() > 0.95
    np.testing.assert_allclose(rows.groupby("kind")["size"].median(), [0, 10, 20], atol=2)


def test_annealing_handles_every_kind_of_unit():
    machine = lowdim.fit(mixed_table(), "rbm", 6, max_epochs=10).estimator._single
    exact, noise = partition.enumerated(machine)[1].logsumexp(0), Noise(np.random.default_rng(0))
    estimates = partition.anneal(machine, torch.zeros(200, 6), 500, noise, reverse=False)[0]
    assert partition.log_mean_exp(estimates) == pytest.approx(float(exact), abs=0.1)


@pytest.mark.parametrize("data", [X, X * 255, curved(300) * 100 + 7], ids=["bits", "ink", "real"])
def test_unrolling_keeps_the_rbms_and_tuning_improves_on_them(data):
    plain, tuned = (lowdim.DBN(3, hidden=8, fine_tune=tune, max_epochs=8).fit(data) for tune in (False, True))
    first, second = plain.rbms_
    codes = second.transform(first.transform(data))
    np.testing.assert_allclose(plain.transform(data), codes, atol=1e-4)
    back = first.inverse_transform(second.inverse_transform(codes))
    np.testing.assert_allclose(plain.reconstruct(data), back, atol=1e-4 * data.std())
    assert tuned.variance_explained(data) > plain.variance_explained(data)
    np.testing.assert_array_equal(tuned.sample(10), plain.sample(10))


def test_a_dbn_s_short_code_beats_pca_on_curved_data():
    data, new = curved(500), curved(200, seed=5)
    linear_error = 1 - lowdim.PCA(2).fit(data).variance_explained(new)
    assert 1 - lowdim.DBN(2, max_epochs=20).fit(data).variance_explained(new) < linear_error / 2


def test_a_dbn_s_samples_and_bound_match_its_exact_distribution():
    dbn = lowdim.DBN(4, hidden=6, max_epochs=10, fine_tune=False).fit(X)
    first, top = dbn.rbms_
    fields = all_states(6) @ first.components_ + first.intercept_visible_
    given = all_states(8) @ fields.T - np.logaddexp(0, fields).sum(axis=1)
    exact = logsumexp(given + log_weights(top) - logsumexp(log_weights(top)), axis=1)
    assert distance_from(dbn.sample(50_000), np.exp(exact)) < 0.025
    assert 0 < np.exp(exact) @ (exact - dbn.log_likelihood(all_states(8), 200)) < 0.3


def test_a_dbn_is_fine_tuned_as_a_classifier():
    data = noisy_patterns(300, repeats=2)
    labels = abs(data[:, None] - PATTERNS.repeat(2, axis=1)).sum(axis=2).argmin(axis=1)
    dbn = lowdim.DBN(8, hidden=8, max_epochs=5, fine_tune=False)
    classifier = lowdim.FewLabelClassifier(dbn, method="fine-tune").fit(data[:200], labels[:200])
    assert (classifier.predict(data[200:]) == labels[200:]).mean() > 0.95


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (lowdim.RBM(visible="ternary"), "visible must be one of"),
        (lowdim.RBM(n_gibbs_steps=0), "n_gibbs_steps must be a whole number"),
        (lowdim.RBM(10**8), "the limit is"),
        (lowdim.DBN(10**5, hidden=10**5), "the limit is"),
        (lowdim.DBM(hidden=()), "it is an RBM"),
    ],
)
def test_bad_settings_are_named(estimator, message):
    with pytest.raises(lowdim.InputError, match=message):
        estimator.fit(X)
