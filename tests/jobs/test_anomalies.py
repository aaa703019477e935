import datetime
import json

import numpy as np
import pandas as pd
import pytest

import lowdim
from lowdim import AnomalyDetector
from lowdim.cli.main import main
from lowdim.jobs.anomalies.ellipsoid import Ellipsoid
from lowdim.jobs.anomalies.manifold import Manifold
from tests.reference import curved

any_method = pytest.mark.parametrize("method", ["auto", "pca"])

CLEAN = {
    "gaussian": lambda rng, n: rng.normal(size=(n, 5)),
    "one column": lambda rng, n: rng.normal(size=(n, 1)),
    "wide": lambda rng, n: (
        rng.normal(size=(n, 4)) @ np.cos(np.outer(range(4), range(60))) + rng.normal(size=(n, 60))
    ),
    "heavy tails": lambda rng, n: rng.standard_t(2, size=(n, 4)),
    "skewed": lambda rng, n: rng.lognormal(0, 2, size=(n, 4)),
    "a line": lambda rng, n: np.outer(rng.normal(size=n), [1, -20, 3]),
    "uniform": lambda rng, n: rng.uniform(size=(n, 2)),
    "a far minority": lambda rng, n: rng.normal(size=(n, 3)) + 30 * (rng.random((n, 1)) < 0.12),
    "few values": lambda rng, n: rng.poisson(0.3, size=(n, 5)),
    "rare flags": lambda rng, n: np.hstack([rng.normal(size=(n, 4)), rng.random((n, 2)) < [0.03, 0.02]]),
    "mostly zero": lambda rng, n: rng.lognormal(5, 1, (n, 3)) * (rng.random((n, 3)) < [1, 0.05, 0.3]),
    "gaps": lambda rng, n: np.where(rng.random((n, 12)) < 0.1, np.nan, curved(n, seed=rng.integers(2**30))),
}


@any_method
@pytest.mark.parametrize("noise", [0, 0.02])
def test_a_point_off_a_line_is_the_top_anomaly(rng, method, noise):
    line = np.linspace(-3, 3, 50)[:, None] + noise * rng.normal(size=(50, 2))
    X = np.vstack([line, [0.5, -0.5]])
    detector = AnomalyDetector(method).fit(X)
    assert detector.score_samples(X).argmin() == 50
    assert detector.predict(X)[50] == -1
    assert detector.predict([[30, 30]]) == -1  # on the line, but far along it


@any_method
@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("column", range(6))
def test_a_changed_cell_is_the_first_reason(rng, method, noise, column):
    X = np.outer(rng.normal(size=300), [1, -20, 3, 0.5, 2, -1]) + noise * rng.normal(size=(300, 6)) + 5
    row = np.argsort(X[:, 0])[220]
    right, X[row, column] = X[row, column], X[np.argsort(X[:, 0])[100], column]
    detector = AnomalyDetector(method).fit(X)
    reason = detector.explain(X[[row]])[0][0]
    assert detector.score_samples(X).argmin() == row
    assert reason == (column, X[row, column], pytest.approx(right, abs=0.1 * X[:, column].std()))


def test_an_estimator_without_a_length_gets_the_one_that_its_name_would(rng):
    X = np.outer(rng.normal(size=200), [1, 2, 3, 4]) + 0.01 * rng.normal(size=(200, 4))
    named, given = (AnomalyDetector(method).fit(X) for method in ("pca", lowdim.PCA()))
    np.testing.assert_allclose(given.score_samples(X), named.score_samples(X))


def test_a_broken_sum_among_unrelated_columns(rng):
    X = rng.normal(size=(1000, 15))
    X[:, 2] = X[:, 0] + X[:, 1]
    X[7, 2] += 1
    detector = AnomalyDetector().fit(X)
    assert detector.score_samples(X).argmin() == 7
    assert detector.explain(X[7:8])[0][0].column in (0, 1, 2)


def test_a_cell_off_a_curved_surface():
    detector, new = AnomalyDetector().fit(curved(2000)), curved(40, seed=9)
    wrong, columns = new.copy(), np.arange(40) % 12
    wrong[np.arange(40), columns] -= np.sign(new[np.arange(40), columns])
    reasons = [each[0] for each in detector.explain(wrong)]
    assert (detector.predict(wrong) == -1).all()
    assert [reason.column for reason in reasons] == columns.tolist()
    assert np.abs([reason.expected for reason in reasons] - new[np.arange(40), columns]).mean() < 0.05


@any_method
@pytest.mark.parametrize("kind", CLEAN)
def test_the_false_alarm_rate_holds_on_fresh_rows(rng, method, kind):
    detector = AnomalyDetector(method).fit(CLEAN[kind](rng, 2000))
    assert 0.003 < (detector.predict(CLEAN[kind](rng, 4000)) == -1).mean() < 0.02


@any_method
@pytest.mark.parametrize("n_columns", [2, 10])
@pytest.mark.parametrize("kind", ["scattered", "tight", "copies", "one cell"])
@pytest.mark.filterwarnings("ignore:.* extreme values")
def test_gross_anomalies_do_not_set_the_threshold(rng, method, n_columns, kind):
    clean, noise = rng.normal(size=(950, n_columns)), rng.normal(size=(50, n_columns))
    gross = {
        "scattered": noise / np.linalg.norm(noise, axis=1, keepdims=True) * rng.uniform(9, 20, (50, 1)),
        "tight": 8 + noise / 3,
        "copies": np.full_like(noise, -999),
        "one cell": noise + 12 * np.eye(n_columns)[0],
    }[kind]
    flags = AnomalyDetector(method).fit_predict(np.vstack([clean, gross])) == -1
    assert flags[950:].mean() >= 0.9
    assert flags[:950].mean() <= 0.02


@pytest.mark.parametrize("method", ["auto", lowdim.KernelPCA(30), lowdim.VAE(2, max_epochs=5)], ids=str)
def test_training_rows_score_like_new_ones_and_scores_are_repeatable(rng, method, tmp_path):
    X, new = rng.normal(size=(2, 150, 40))
    detector = AnomalyDetector(method).fit(X)
    scores = detector.score_samples(X)
    assert abs(np.median(scores) - np.median(detector.score_samples(new))) < 0.5 * scores.std()
    detector.save(tmp_path / "model")
    np.testing.assert_array_equal(lowdim.load(tmp_path / "model").score_samples(X), scores)
    np.testing.assert_allclose(detector.score_samples(X[5:6]), scores[5], atol=1e-3)


def test_leaving_a_row_out_equals_fitting_without_it(rng):
    X = rng.normal(size=(60, 3))
    everyone = Manifold(X.astype("f4"), np.ones(60, bool))
    others = Manifold(everyone.points[1:], np.ones(59, bool))
    np.testing.assert_allclose(
        everyone.distances(everyone.points[:1], np.array([0]))[2][:, :2],
        others.distances(everyone.points[:1], np.array([-1]))[2][:, :2],
        rtol=0.02,  # the kernel's width is a median over all the rows
    )
    inside, outside = (Ellipsoid.of(X[at:]).misfits(X[:1], np.array([at == 0])) for at in (0, 1))
    assert inside == pytest.approx(outside, rel=0.05)


def test_units_do_not_matter(rng):
    X = curved(300)
    first, second = (
        AnomalyDetector().fit(rows).score_samples(rows) for rows in (X, X * 100.0 ** np.arange(-6, 6))
    )
    np.testing.assert_allclose(first, second, atol=1e-2)


@pytest.mark.parametrize("X", [np.ones((20, 3)), np.eye(3), np.array([[1.0, np.nan]] * 5 + [[np.nan] * 2])])
def test_degenerate_tables(X):
    detector = AnomalyDetector().fit(X)
    assert np.isfinite(detector.score_samples(X)).all()
    assert len(detector.explain(X)) == len(X)
    assert detector.score_samples(X[:1] + 1e30) < detector.score_samples(X[:1])


@pytest.fixture
def orders(rng):
    size = rng.choice(["small", "large"], 400)
    weight = np.round(np.where(size == "small", 2, 30) * rng.uniform(0.8, 1.2, 400), 2)
    return pd.DataFrame(
        {
            "id": [f"=A{number}" for number in range(400)],
            "size": size,
            "shop": rng.choice(["north", "south", "west"], 400),
            "weight": weight,
            "price": np.round(3 * weight + rng.normal(0, 0.2, 400), 2),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(90, size=400), "D"),
        }
    )


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize(
    ("column", "wrong", "expected"),
    [
        ("size", "large", "small"),
        ("shop", "Mars", None),
        ("weight", -7.5, pytest.approx(2, abs=0.5)),
        ("day", datetime.date(1970, 1, 2), None),
    ],
)
def test_reasons_are_in_the_tables_own_terms(orders, column, wrong, expected):
    detector, row = AnomalyDetector().fit(orders), orders[orders["size"] == "small"][:1].copy()
    assert detector.predict(row) == detector.predict(row.assign(price=np.nan, shop=None)) == 1
    row[column] = pd.Timestamp(wrong) if column == "day" else wrong
    [[reason]] = detector.explain(row)
    assert detector.predict(row) == -1
    assert reason[:2] == (column, wrong)
    assert expected is None or reason.expected == expected


def test_two_labels_that_rule_each_other_out(rng):
    def people(n):
        shares = 0.5 ** np.arange(1, 11)
        table = pd.DataFrame(
            {name: rng.choice(list("abcdefghij"), n, p=shares / shares.sum()) for name in "uvwxyz"}
        )
        role = rng.choice(["husband", "wife", "other"], n)
        sex = np.where(role == "other", rng.choice(["f", "m"], n), np.where(role == "wife", "f", "m"))
        return table.assign(role=role, sex=sex, age=rng.normal(40, 9, n))

    detector, new = AnomalyDetector().fit(people(2000)), people(3000)
    wrong = new[new.role == "husband"][:50].assign(sex="f")
    assert 0.003 < (detector.predict(new) == -1).mean() < 0.02
    assert (detector.predict(wrong) == -1).all()
    assert {reasons[0].column for reasons in detector.explain(wrong)} <= {"role", "sex"}


def test_the_command(orders, tmp_path, capsys):
    data, output, again, model = (str(tmp_path / name) for name in ("a.csv", "b.csv", "c.parquet", "model"))
    orders.loc[11, "price"] *= 100
    orders.to_csv(data, index=False)

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        return ended.value.code, capsys.readouterr()

    code, printed = run("anomalies", data, "-o", output, "--save", model, "--json")
    top, written = json.loads(printed.out)["top"][0], pd.read_csv(output)
    assert (code, top["row"]) == (0, 12)
    assert top["reasons"].startswith(f"price is {orders.price[11]:.4g}, expected")
    assert list(written) == [*orders, "anomaly_score", "is_anomaly", "reasons"]
    assert written.price.equals(pd.read_csv(data).price)
    assert written.reasons.notna().equals(written.is_anomaly)
    assert not written.id.str.startswith("=").any()

    run("anomalies", data, "-o", again, "--model", model)
    np.testing.assert_allclose(pd.read_parquet(again).anomaly_score, written.anomaly_score)
    assert "earlier run" in run("anomalies", output, "-o", again)[1].err
    np.testing.assert_allclose(pd.read_parquet(again).new_anomaly_score, written.anomaly_score)
    assert (
        run("anomalies", data, "-o", again, "--method", "pca", "--dim", "3", "--set", "whiten=true")[0] == 0
    )
    assert pd.read_parquet(again).anomaly_score.argmax() == 11
    assert "holds training rows" in run("info", model)[1].out
    assert "lowdim anomalies --model" in run("encode", model, data, "-o", again)[1].err
    assert "nothing is fitted" in run("anomalies", data, "-o", again, "--model", model, "--dim", "2")[1].err


@pytest.mark.parametrize(
    ("settings", "X", "message"),
    [
        ({"false_alarm_rate": 5}, np.eye(4), "below 1"),
        ({"method": "forest"}, np.eye(4), "no method 'forest'"),
        ({}, np.eye(2), "at least 3 rows"),
        ({}, np.diag([1, 1, np.inf]), "row 2, column 2"),
    ],
)
def test_refusals(settings, X, message):
    with pytest.raises(lowdim.InputError, match=message):
        AnomalyDetector(**settings).fit(X)
