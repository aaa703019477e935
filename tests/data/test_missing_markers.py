import warnings

import numpy as np
import pandas as pd
import pytest

import lowdim
from lowdim import DataWarning

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")


def make_table(categories, numeric_marker=None):
    """A category column, and two numeric ones of which one is text with `numeric_marker` in a row."""
    values = np.random.default_rng(0).normal(size=(2, 60)).round(3)
    table = pd.DataFrame(
        {"kind": np.resize(np.array(categories, object), 60), "x": values[0], "y": values[1]}
    )
    if numeric_marker is not None:
        table["x"] = [numeric_marker, *map(str, values[0, 1:])]
    return table


def get_levels(data, **options):
    return set(lowdim.fit(data, "pca", 1, **options).codec.fields[0].levels)


@pytest.mark.parametrize("marker", ["NA", "N/A", "None", "null", "?", "-"])
def test_a_marker_in_a_typed_table_is_a_category(tmp_path, marker):
    table = make_table([marker, "red", "blue", None], numeric_marker=marker)
    table.to_parquet(tmp_path / "table.parquet")
    table.to_json(tmp_path / "table.jsonl", orient="records", lines=True)
    for data in (table, table.astype({"kind": "category"}), *tmp_path.iterdir()):
        assert get_levels(data) == {marker, "red", "blue"}
    assert get_levels(table, missing=marker) == {"red", "blue"}
    imputed = lowdim.Imputer().fit_transform(table)
    assert imputed["kind"][table["kind"].notna()].tolist() == table["kind"].dropna().tolist()
    assert np.isfinite(float(imputed["x"][0]))


def test_a_marker_that_the_fit_did_not_see_is_not_overwritten():
    imputer = lowdim.Imputer().fit(make_table(["EU", "APAC"]))
    new = make_table(["NA", "EU"])
    assert imputer.transform(new)["kind"].tolist() == new["kind"].tolist()


def test_nan_among_floating_point_categories_is_missing():
    table = make_table([1.0, 2.0, np.nan]).astype({"kind": float})
    assert get_levels(table, categorical="kind") == {"1", "2"}


@pytest.mark.parametrize(
    ("categories", "numeric_marker"),
    [
        (["NA", "EU", "APAC"], None),
        (["NA", "EU", "APAC"], "NA"),
        (["NA", "DE", "FR", "US"], ""),
        (["NA", "DE", "FR", ""], "NA"),
        (["Na", "Cl", "K"], "Na"),
        (["None", "Mild", "Severe"], "None"),
    ],
)
def test_a_marker_that_resembles_the_codes_of_a_csv_is_a_category(tmp_path, categories, numeric_marker):
    marker, path = categories[0], tmp_path / "table.csv"
    make_table(categories, numeric_marker).to_csv(path, index=False)
    with pytest.warns(DataWarning, match=f"is read as a category.*--missing {marker}"):
        imputer = lowdim.Imputer().fit(path)
    assert imputer.transform(path)["kind"].to_pylist()[:: len(categories)] == [marker] * (
        60 // len(categories)
    )
    assert marker not in get_levels(path, missing=marker)


def test_codes_beside_numeric_columns_that_use_na_are_reported(tmp_path):
    make_table(["NA", "DE", "FR"], "NA").to_csv(path := tmp_path / "table.csv", index=False)
    with pytest.warns(DataWarning, match="--not-missing NA"):
        assert get_levels(path) == {"DE", "FR"}


@pytest.mark.parametrize("categories", [["male", "female"], ["MALE", "FEMALE"], ["M", "F"], ["YES", "NO"]])
@pytest.mark.parametrize("numeric_marker", [None, "NA"])
def test_na_among_other_categories_of_a_csv_is_missing_in_later_data_too(
    tmp_path, categories, numeric_marker
):
    table = make_table(["NA", *categories], numeric_marker)
    table.to_csv(path := tmp_path / "table.csv", index=False)
    with warnings.catch_warnings(action="error", category=DataWarning):
        imputer = lowdim.Imputer().fit(path)
        assert set(imputer.transform(table)["kind"]) == set(categories)


def test_na_can_be_a_class(tmp_path):
    table = make_table(["NA", "EU", "APAC", None])
    table.to_csv(path := tmp_path / "table.csv", index=False)
    for data in (table, path):
        classifier = lowdim.FewLabelClassifier(lowdim.PCA(2)).fit(data, "kind")
        assert set(classifier.classes_) == {"NA", "EU", "APAC"}
