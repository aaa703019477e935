import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special

import lowdim

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")
TERMS = [12, 24, 36, 60]


def make_bounded_table(row_count=800):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(row_count, 1)) + 0.3 * rng.normal(size=(row_count, 7))
    columns = {
        "rating": (2 * scores[:, 0] + 4).round().clip(1, 6).astype(int),
        "stars": (3 * scores[:, 1] + 7).round().clip(1, 10) / 2,
        "months": np.array(TERMS)[np.digitize(scores[:, 2], [-1, 0, 1])],
        "humidity": 100 * special.expit(2 * scores[:, 3] + 1),
        "yield": special.expit(2 * scores[:, 4] + 1),
        "weight": 70 + 5 * scores[:, 5],
        "year": (2015 + scores[:, 6]).round().astype(int),
    }
    return pd.DataFrame(columns)


def test_decoded_denoised_and_sampled_values_stay_in_their_domain(tmp_path):
    table = make_bounded_table()
    lowdim.fit(table, "pca", 1).save(tmp_path / "model.lowdim")
    model = lowdim.load(tmp_path / "model.lowdim")
    decoded = model.decode(np.linspace(-30, 30, 500)[:, None])
    for result in (decoded, model.denoise(table), model.sample(500)):
        for name in ("rating", "stars", "months"):
            assert set(result[name]) <= set(table[name])
        assert result["humidity"].between(0, 100).all()
        assert result["yield"].between(0, 1).all()
    assert decoded["weight"].max() > 110
    assert decoded["year"].max() > table["year"].max() + 3


def test_a_lossless_model_returns_new_values_outside_the_domain():
    table = make_bounded_table()
    model = lowdim.fit(table, "pca", 7)
    new = table[:3].assign(
        rating=[0, 7, 9], stars=4.25, months=[48, 6, 72], humidity=101.3, weight=-2.5, year=2030
    )
    pd.testing.assert_frame_equal(model.decode(model.encode(new)), new)


def make_counts():
    """Three cell types, and 50 genes whose mean is 0.2 in all."""
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.5, 6, (3, 200))
    rates[:, :50] = 0.2
    return rng.poisson(rates[rng.integers(3, size=500)])


COUNT_FORMS = {
    "dense": np.asarray,
    "sparse": sparse.csr_array,
    "int32 frame": lambda counts: pd.DataFrame(counts, dtype="int32").add_prefix("gene_"),
    "nullable frame": lambda counts: pd.DataFrame(counts, dtype="Int64").add_prefix("gene_"),
}


def to_array(result):
    return result.toarray() if sparse.issparse(result) else np.asarray(result, float)


@pytest.mark.parametrize("form", COUNT_FORMS)
def test_denoised_counts_are_expected_values_and_samples_are_integers(tmp_path, form):
    counts = make_counts()
    data = COUNT_FORMS[form](counts)
    lowdim.fit(data, "pca", 2).save(tmp_path / "model.lowdim")
    model = lowdim.load(tmp_path / "model.lowdim")
    denoised = to_array(model.denoise(data))
    np.testing.assert_allclose(denoised.mean(axis=0), counts.mean(axis=0), rtol=0.01, atol=1e-4)
    np.testing.assert_allclose(denoised.sum(axis=1), counts.sum(axis=1), rtol=1e-4)
    assert np.abs(denoised[:, :50] - 0.2).mean() < 0.04
    sample = model.sample(20)
    assert {dtype.kind for dtype in (sample.dtypes if "frame" in form else [sample.dtype])} == {"i"}


def test_count_factors_from_a_sample_of_the_rows(monkeypatch):
    monkeypatch.setattr("lowdim.data.codecs.counts._CALIBRATION_ELEMENTS", 0)
    counts = make_counts()
    denoised = lowdim.fit(counts, "pca", 2).denoise(counts)
    np.testing.assert_allclose(denoised[:, :50].mean(axis=0), counts[:, :50].mean(axis=0), rtol=0.05)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_a_count_model_rejects_values_that_are_not_counts(convert):
    counts = make_counts()
    normalized = 1e4 * counts / counts.sum(axis=1, keepdims=True)
    model = lowdim.fit(convert(counts), "pca", 2)
    with pytest.raises(lowdim.InputError, match="is log-normalized"):
        model.encode(convert(np.log1p(normalized)))
    for values in (normalized, np.log1p(counts), np.log1p(normalized[:1])):
        with pytest.raises(lowdim.InputError, match="non-integer values"):
            model.denoise(convert(values))


def test_estimated_counts_are_accepted_and_log_normalized_values_are_not():
    estimated = 0.9 * make_counts()
    model = lowdim.fit(estimated, "pca", 2, scale="counts")
    np.testing.assert_allclose(model.denoise(estimated).mean(), estimated.mean(), rtol=1e-4)
    with pytest.raises(lowdim.InputError, match="is log-normalized"):
        lowdim.fit(np.log2(1 + 1e6 * estimated / estimated.sum(axis=1)[:, None]), "pca", 2, scale="counts")


def test_ratings_of_a_small_survey_stay_in_range():
    rng = np.random.default_rng(1)
    scores = 1.2 * rng.normal(size=(40, 2)) @ rng.normal(size=(2, 30)) + rng.normal(4.5, 0.5, (40, 30))
    table = pd.DataFrame(scores.round().clip(1, 6).astype(int)).add_prefix("item_")
    assert set(lowdim.fit(table, "pca", 2).denoise(table).to_numpy().ravel()) == {1, 2, 3, 4, 5, 6}
