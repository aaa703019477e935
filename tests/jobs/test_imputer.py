import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.impute import KNNImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import lowdim
from lowdim import DataWarning, Imputer, InputError
from lowdim.cli.main import main
from lowdim.jobs.imputing.gaussian import JointGaussian
from lowdim.jobs.imputing.neighbours import COUNTS, NearRows

pytestmark = pytest.mark.filterwarnings("ignore:Left out of the fit")


def with_gaps(X, share=0.2, seed=1):
    hidden = np.random.default_rng(seed).random(X.shape) < share
    return X.mask(hidden) if hasattr(X, "mask") else np.where(hidden, np.nan, X)


def error(filled, given, truth):
    return np.sqrt(np.mean(((filled - truth) / truth.std(axis=0))[np.isnan(given)] ** 2))


def correlated(rng, n_rows, n_columns=3):
    return rng.normal(size=(n_rows, 1)) + 0.5 * rng.normal(size=(n_rows, n_columns))


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    size = rng.normal(size=120)
    days = pd.to_datetime("2020-01-01") + pd.to_timedelta((size * 100).round(), "D")
    grade = np.digitize(size, [-0.5, 0.5])
    whole = pd.DataFrame(
        {
            "name": [f"person {number}" for number in range(120)],
            "height": 170 + 10 * size + rng.normal(size=120),
            "single": size.astype(np.float32),
            "children": pd.array(grade + rng.integers(2, size=120), "Int8"),
            "large": pd.array(2**60 + 1 + 2**20 * grade, "Int64"),
            "grade": pd.Categorical.from_codes(grade, ["low", "mid", "high", "unused"], ordered=True),
            "band": pd.cut(size, [-9, 0, 9]),
            "town": np.array(["Ayr", "Bath", "Cork"])[grade],
            "is_tall": pd.array(size > 0, "boolean"),
            "flag": pd.Series(size > 1, dtype=object),
            "born": days,
            "seen": (days + pd.to_timedelta(rng.integers(10**9, size=120), "us")).tz_localize("Asia/Tokyo"),
            "day": days.date,
            "wait": pd.to_timedelta(grade, "h"),
            "price": [Decimal(f"{value:.2f}") for value in size],
        }
    ).set_axis(pd.Index(np.arange(120)[::-1] // 2, name="row"))
    given = with_gaps(whole)
    with pytest.warns(DataWarning, match="Left out of the fit.*'name'"):
        return whole, given, Imputer().fit(given)


@parametrize_with_checks([Imputer()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_gaussian_gives_the_conditional_mean_and_deviation(rng):
    root, mean = rng.normal(size=(2, 6, 6))
    covariance, rows = root @ root.T, with_gaps(rng.normal(size=(30, 6)), 0.5)
    gaussian = JointGaussian(mean[0], [np.arange(6)], [np.linalg.inv(covariance)])
    for row, filled, deviations in zip(
        rows, gaussian.completed(rows), gaussian.deviations(rows, np.isnan(rows)), strict=True
    ):
        gaps, seen = np.isnan(row), ~np.isnan(row)
        slopes = covariance[gaps][:, seen] @ np.linalg.inv(covariance[seen][:, seen])
        assert_allclose(filled[gaps], mean[0, gaps] + slopes @ (row - mean[0])[seen])
        left = covariance[gaps][:, gaps] - slopes @ covariance[seen][:, gaps]
        assert_allclose(deviations[gaps] ** 2, left.diagonal())


def test_neighbours_are_weighted_by_their_distance_in_the_observed_cells(rng):
    known, rows = rng.normal(size=(100, 4)).astype("f4"), with_gaps(rng.normal(size=(9, 4))).astype("f4")
    guesses = NearRows(known, np.ones(known.shape, bool)).guesses(rows)
    for count, guess in zip(COUNTS, guesses, strict=True):
        for row, found in zip(rows, guess, strict=True):
            distances = np.nansum((known.astype(float) - row) ** 2, axis=1)
            weights = (np.sort(distances)[count] - distances).clip(0)
            assert_allclose(found, weights @ known / weights.sum(), atol=0.02)


def test_it_beats_nearest_neighbours_in_any_units_and_knows_its_error():
    X = load_wine().data
    given, mean, deviation = with_gaps(X), X.mean(axis=0), X.std(axis=0)
    imputer = Imputer().fit(given)
    ours = error(imputer.transform(given), given, X)
    assert ours < error(KNNImputer().fit_transform((given - mean) / deviation) * deviation + mean, given, X)
    assert imputer.scores_["number_error"] == pytest.approx(ours, abs=0.07)
    for unit in (1e-170, 1e170):
        assert error(Imputer().fit_transform(given * unit) / unit, given, X) == pytest.approx(ours, abs=0.01)


def test_a_matrix_of_low_rank_is_completed(rng):
    X = rng.normal(size=(150, 2)) @ rng.normal(size=(2, 12)) + 1e6
    given = with_gaps(X)
    filled = Imputer().fit_transform(given)
    assert_allclose(filled, X.clip(np.nanmin(given, axis=0), np.nanmax(given, axis=0)), rtol=0, atol=1e-3)
    assert_array_equal(filled[~np.isnan(given)], X[~np.isnan(given)])


def test_a_column_in_small_units_counts_beside_many_that_are_alike(rng):
    X = rng.normal(size=(300, 5)) @ rng.normal(size=(5, 40)) + 0.1 * rng.normal(size=(300, 40))
    X[:, 0] = rng.normal(size=300)
    X[:, 1] = 1e-6 * X[:, 0]
    new = X[:50].copy()
    new[:25, 0] = new[25:, 1] = np.nan
    assert error(Imputer().fit(X[50:]).transform(new), new, X[:50]) < 0.3


def test_noise_is_not_claimed_to_be_predictable_and_falls_back(rng):
    given = with_gaps(rng.normal(size=(60, 30)))
    imputer = Imputer().fit(given)
    assert imputer.scores_["number_error"] > 0.98 * imputer.scores_["number_error_of_mean"]
    plain = np.array([column["filled_by"] == "mean" for column in imputer.column_scores_])
    assert plain.sum() >= 10
    expected = np.where(np.isnan(given), np.nanmean(given, axis=0), given)
    assert_allclose(imputer.transform(given)[:, plain], expected[:, plain], atol=1e-6)


def test_no_guesser_has_seen_the_cells_that_it_is_judged_on(rng):
    scores = [Imputer().fit(with_gaps(rng.normal(size=(20, 10)), 0.5, seed)).scores_ for seed in range(12)]
    assert np.mean([each["number_error"] / each["number_error_of_mean"] for each in scores]) > 1


def test_the_network_learns_what_no_line_or_neighbour_can(rng, tmp_path):
    table = pd.DataFrame(rng.normal(size=(2400, 12))).add_prefix("x")
    table["product"], table["side"] = table.x0 * table.x1, np.where(table.x2 * table.x3 > 0, "same", "other")
    imputer = Imputer().fit(table[:2100])
    new = table[2100:].assign(product=np.nan, side=None)
    filled = imputer.transform(new)
    assert (filled["product"] - table["product"]).std() < 0.5
    assert (filled.side == table.side[2100:]).mean() > 0.85
    imputer.save(tmp_path / "model")
    assert_frame_equal(lowdim.load(tmp_path / "model").transform(new), filled, check_exact=True)
    assert_frame_equal(imputer.transform(new[:1]), filled[:1], atol=1e-4)


def test_a_pandas_frame_comes_back_as_it_was_but_for_its_gaps(people):
    whole, given, imputer = people
    before, filled = given.copy(), imputer.transform(given)
    assert_frame_equal(given, before)
    assert_series_equal(filled.dtypes, given.dtypes)
    assert_frame_equal(filled.mask(given.isna().to_numpy()), given, check_exact=True)
    assert list(filled.columns[filled.isna().any()]) == ["name"]
    for name in ("grade", "band", "town", "is_tall", "flag"):
        assert (filled[name] == whole[name]).mean() > 0.95
    for name in ("height", "born", "seen", "day", "price"):  # these follow a trend past their range
        truth = whole[name].astype(float) if name == "price" else whole[name]
        errors = filled[name].astype(truth.dtype) - truth
        assert abs(errors).max() < 0.1 * (truth.max() - truth.min())
    for name in ("children", "wait"):
        assert filled[name].between(given[name].dropna().min(), given[name].dropna().max()).all()
    assert (filled.born == filled.born.dt.normalize()).all()
    assert {type(cell) for cell in filled.day} == {datetime.date}
    assert {type(cell) for cell in filled.price} == {Decimal}


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_other_frames_keep_their_library_and_types(people, library):
    given = people[1].drop(columns="band").reset_index(drop=True)
    table = pa.Table.from_pandas(given)
    if library == "polars":
        table = pl.from_arrow(table).with_columns(pl.col("town").cast(pl.Enum(["Cork", "Bath", "Ayr"])))
    filled = Imputer().fit_transform(table)
    assert type(filled) is type(table)
    assert filled.schema == table.schema
    for name in given.columns[1:]:
        old, new = (pa.table(frame)[name] for frame in (table, filled))
        assert new.null_count == 0
        assert all(a is None or a == b for a, b in zip(old.to_pylist(), new.to_pylist(), strict=True))


def test_new_rows_may_be_empty_reordered_or_hold_unseen_labels(people):
    whole, given, imputer = people
    for empty in (pd.DataFrame(np.nan, [0], given.columns), pd.DataFrame(dict.fromkeys(given, (None,)))):
        filled = imputer.transform(empty)
        assert filled.drop(columns="name").notna().all(axis=None)
        assert filled.town[0] == given.town.mode()[0]
        assert filled.height[0] == pytest.approx(given.height.mean())
    one = whole[:1].mask(np.arange(whole.shape[1])[None] % 3 > 0)
    assert_series_equal(imputer.transform(one).dtypes, whole.dtypes)
    assert imputer.transform(one).band.iloc[0] == whole.band.iloc[0]
    new = whole[:3].assign(town=["Derry", None, "Ayr"]).iloc[:, ::-1]
    with pytest.warns(DataWarning, match="'Derry' is a label that the fit did not see"):
        filled = imputer.transform(new)
    assert list(filled.town) == ["Derry", whole.town.iloc[1], "Ayr"]
    assert list(filled.columns) == list(new.columns)
    assert_frame_equal(imputer.transform(whole), whole, check_exact=True)


def test_arrays_keep_their_type_shape_and_odd_columns(rng):
    X = with_gaps(correlated(rng, 20, 6)).astype(np.float32)
    X[:, 1], X[:, 2], X[:, 3] = np.nan, X[:, 2] * 0 + 7, X[:, 3].round()
    with pytest.warns(DataWarning, match="Left empty.*'column_2'"):
        filled = Imputer().fit_transform(X.reshape(20, 2, 3))
    assert (filled.shape, filled.dtype) == ((20, 2, 3), np.float32)
    filled = filled.reshape(20, 6)
    assert_array_equal(np.isnan(filled).mean(axis=0), [0, 1, 0, 0, 0, 0])
    assert_array_equal(filled[:, 2], 7)
    assert_array_equal(filled[:, 3] % 1, 0)
    assert_array_equal(Imputer().fit_transform([[1.0], [np.nan], [3.0]]), [[1], [2], [3]])
    assert_array_equal(Imputer().fit_transform([[1], [-999], [3]], missing=-999), [[1], [2], [3]])
    codes = np.array([[10, 0.1], [30, 0.2], [10, 0.1], [30, 0.2], [np.nan, 0.15]])
    assert Imputer().fit_transform(codes, categorical=[1])[-1, 0] in (10, 30)


def test_it_works_in_a_pipeline(rng):
    X = pd.DataFrame(correlated(rng, 60), columns=list("abc"))
    pipeline = make_pipeline(Imputer(), LinearRegression()).fit(with_gaps(X), X.sum(axis=1))
    assert pipeline.score(with_gaps(X, seed=2), X.sum(axis=1)) > 0.9
    assert list(pipeline[:-1].get_feature_names_out()) == list("abc")


def test_draws_cover_the_truth_and_agree_within_a_row(rng):
    X = correlated(rng, 900)
    X[:, 2] = np.where(X[:, 2] > 0.5, np.exp(X[:, 2]), 0)
    given, hidden = with_gaps(X, 0.3), np.isnan(with_gaps(X, 0.3))
    draws = np.array(Imputer().fit(given).draws(given, 19))
    assert (draws[:, ~hidden] == X[~hidden]).all()
    # A further draw from the same distribution falls between the ends of 19 in 90% of cases.
    is_inside = (draws.min(axis=0) <= X) & (draws.max(axis=0) >= X)
    assert is_inside[:, :2][hidden[:, :2]].mean() == pytest.approx(0.9, abs=0.04)
    assert (draws[:, hidden[:, 2], 2] == 0).mean() == pytest.approx((X[:, 2] == 0).mean(), abs=0.06)
    both = draws[:, hidden[:, 0] & hidden[:, 1], :2].reshape(-1, 2)
    assert np.corrcoef(both.T)[0, 1] == pytest.approx(0.8, abs=0.1)


def test_rubins_interval_covers_a_mean_that_the_observed_cells_miss(rng):
    scores = []
    for _ in range(30):
        X = correlated(rng, 150, 2)
        X[rng.random(150) < np.where(X[:, 0] > 0, 0.6, 0.1), 1] = np.nan
        draws = np.array(Imputer().fit(X).draws(X, 5))[:, :, 1]
        variance = draws.var(axis=1).mean() / 150 + 1.2 * draws.mean(axis=1).var(ddof=1)
        scores.append(draws.mean() / np.sqrt(variance))
    assert np.mean(np.abs(scores) < 2.1) >= 0.85


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Imputer().fit([[1.0, 2], [np.inf, 3]]), "row 1, column 0.*infinite"),
        (lambda: Imputer().fit(np.eye(3)).transform([[0, np.inf, 0]]), "row 0, column 1.*infinite"),
        (lambda: Imputer().fit(sparse.eye_array(3)), "sparse"),
        (lambda: Imputer(max_time=0).fit(np.eye(3)), "max_time"),
        (lambda: Imputer(device="tpu").fit(np.eye(3)), "device"),
        (lambda: Imputer().fit(np.eye(3), scale="none"), "scale"),
        (lambda: Imputer().fit(np.eye(3)).draws(np.eye(3), 0), "n_draws"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code, *capsys.readouterr()


def test_the_command_keeps_a_files_text(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = ["id,size,double,kind,day,remark"] + [
        f'{n:03},{n / 2:.2f},{n}, {"ab"[n > 20]},{n % 28 + 1:02}/03/2024,"say ""{n}"", then stop"'
        for n in range(40)
    ]
    given = list(lines)
    given[8], given[31] = given[8].replace("3.50", "NA"), given[31].replace(" b,03/03/2024", "?,")
    given[5] = given[5].replace(",4,", ",<5,")
    (tmp_path / "in.csv").write_text("\n".join(given) + "\n")
    code, out, notes = run(capsys, "impute", "in.csv", "-o", "out.csv", "--save", "model", "--draws", 2)
    assert code == 0
    assert "Filled 3 cells in 40 rows" in out
    assert "for the mean" in out
    assert "'<5' is not a number. Left 1 such cell as written" in notes
    written = (tmp_path / "out.csv").read_text().splitlines()
    assert [at for at in range(41) if written[at] != given[at]] == [8, 31]
    assert written[8] == lines[8]
    assert (written[31][:16], written[31][18:]) == (lines[31][:16], lines[31][18:])
    assert pd.read_csv("out-2.csv").notna().all(axis=None)

    code, out, _ = run(capsys, "impute", "in.csv", "-o", "out.parquet", "--model", "model", "--json")
    assert json.loads(out)["filled_cells"] == 3
    assert_array_equal(pd.read_parquet("out.parquet")["size"], np.arange(40) / 2)
    assert "The file holds training rows" in run(capsys, "info", "model")[1]
    assert "lowdim impute --model" in run(capsys, "encode", "model", "in.csv", "-o", "codes.csv")[2]
    assert "would replace" in run(capsys, "impute", "out-1.csv", "-o", "out.csv", "--draws", 1)[2]


def test_decimal_commas_and_many_batches(tmp_path, rng):
    table = with_gaps(pd.DataFrame(correlated(rng, 50).round(3), columns=list("abc")), 0.1)
    table.to_csv(tmp_path / "in.csv", sep=";", decimal=",", index=False)
    imputer = Imputer().fit(tmp_path / "in.csv")
    imputer.write(tmp_path / "in.csv", tmp_path / "out.csv")
    expected = Imputer().fit_transform(table)
    assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), expected)
    for number in range(2):
        table[25 * number : 25 * number + 25].to_parquet(tmp_path / f"part-{number}.parquet")
    assert imputer.write(tmp_path / "part-*.parquet", tmp_path / "out.npy") == (50, table.isna().sum().sum())
    assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=1e-3)
