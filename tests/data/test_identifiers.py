"""Identifiers stay out of a codec, codes are categories, and ordinary categories are still fitted."""

import pickle
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lowdim

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")
ROW_COUNT = 300


def make_word(rng):
    return "".join(rng.choice(list("bdgklmnprst")) + rng.choice(list("aeiou")) for _ in range(4)).title()


def make_digits(rng, template):
    return "".join(str(rng.integers(1, 10)) if character == "#" else character for character in template)


def make_table(**columns):
    values = np.random.default_rng(0).normal(size=(ROW_COUNT, 3))
    return pd.DataFrame(values, columns=["x", "y", "z"]).assign(**columns)


def repeat_values(make_value, repeat_count):
    rng = np.random.default_rng(1)
    return rng.permutation([make_value(rng) for _ in range(ROW_COUNT // repeat_count)] * repeat_count)


def get_kind(data, name, **options):
    notes = lowdim.fit(data, "pca", 1, **options).codec.column_notes()
    return next(note.kind for note in notes if note.name == name)


def serialize_model(model, directory):
    model.save(directory / "model")
    return (directory / "model").read_bytes() + pickle.dumps(model.codec)


IDENTIFIERS = {
    "social security number": ("value", lambda rng: make_digits(rng, "###-##-####")),
    "sort code": ("reference", lambda rng: make_digits(rng, "R-####-##")),
    "phone": ("value", lambda rng: make_digits(rng, "(###) ###-####")),
    "international phone": ("value", lambda rng: make_digits(rng, "+49##########")),
    "card": ("value", lambda rng: make_digits(rng, "4### #### #### ####")),
    "integer card": ("pan", lambda rng: int(make_digits(rng, "4###############"))),
    "IBAN": ("value", lambda rng: make_digits(rng, "DE####################")),
    "UUID": ("value", lambda rng: str(uuid.UUID(bytes=rng.bytes(16)))),
    "IP address": ("value", lambda rng: make_digits(rng, "1##.1##.1##.1##")),
    "e-mail": ("value", lambda rng: f"{make_word(rng)}@example.org"),
    "full name": ("who", lambda rng: f"{make_word(rng)} {make_word(rng)}"),
    "surname": ("LastName", make_word),
    "login": ("user", make_word),
    "customer key": ("customer_id", lambda rng: int(rng.integers(5000))),
    "account number": ("account", lambda rng: int(make_digits(rng, "#########"))),
    "order key": ("order_no", lambda rng: int(rng.integers(10**6))),
    "URL": ("value", lambda rng: f"https://example.org/{make_word(rng)}"),
    "unnamed key": ("column", lambda rng: int(make_digits(rng, "#########"))),
}


@pytest.mark.parametrize("repeat_count", [1, 3, 10])
@pytest.mark.parametrize("case", IDENTIFIERS)
def test_identifier_is_left_out_in_every_input_format(case, repeat_count, tmp_path):
    name, make_value = IDENTIFIERS[case]
    table = make_table(**{name: repeat_values(make_value, repeat_count)})
    table.to_csv(tmp_path / "table.csv", index=False)
    for data in (table, table.astype({name: "category"}), tmp_path / "table.csv"):
        model = lowdim.fit(data, "pca", 1)
        assert model.codec.carried_names == [name]
        content = serialize_model(model, tmp_path)
        assert not any(value.encode() in content for value in table[name].astype(str) if len(value) > 6)
    assert get_kind(table, name, categorical=name) == "category"


@pytest.mark.parametrize("repeat_count", [3, 10, 60])
@pytest.mark.parametrize(
    ("name", "make_value"),
    [
        ("city", lambda rng: f"San {make_word(rng)}"),
        ("birthplace", make_word),
        ("product_type", lambda rng: f"{make_word(rng)} {make_word(rng)}"),
        ("shop_id", lambda rng: int(rng.integers(10**6))),
        ("customer_country", make_word),
        ("zip", lambda rng: make_digits(rng, "#####-####")),
    ],
)
def test_ordinary_category_keeps_every_label(name, make_value, repeat_count):
    table = make_table(**{name: repeat_values(make_value, repeat_count)})
    assert set(lowdim.fit(table, "pca", 1).codec.fields[-1].levels) == set(table[name].astype(str))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("seen", 1_700_000_000 + 86_401 * (np.arange(ROW_COUNT) // 5)),
        ("revenue", repeat_values(lambda rng: rng.integers(10**8, 10**9), 3)),
        ("lines_of_code", repeat_values(lambda rng: rng.integers(200, 900), 3)),
        ("scaled", 1e14 * np.random.default_rng(0).normal(50, 5, ROW_COUNT).round(1)),
    ],
)
def test_large_or_repeated_quantity_is_a_number(name, values):
    assert get_kind(make_table(**{name: values}), name) == "number"


@pytest.mark.parametrize("options", [{}, {"columns": "x,status"}])
def test_rare_free_text_in_a_category_is_not_stored(options, tmp_path):
    private = ["call her at home after six", "kim@example.org", "Zofia Wrobel", "ref 88213-A"]
    table = make_table(status=[*private, "on-hold", "open", *["open", "closed"] * 147])
    model = lowdim.fit(table, "pca", 1, **options)
    assert list(model.codec.fields[-1].levels) == ["closed", "on-hold", "open"]
    assert not any(value.encode() in serialize_model(model, tmp_path) for value in private)
    assert list(lowdim.Imputer().fit_transform(table)["status"]) == list(table["status"])
    assert len(lowdim.fit(table, "pca", 1, categorical="status").codec.fields[-1].levels) == 7


@pytest.mark.parametrize("name", ["device_id", "event_name", "session"])
def test_record_name_with_many_rows_per_label_is_a_category(name):
    assert get_kind(make_table(**{name: [*repeat_values(make_word, 13).tolist(), None]}), name) == "category"


def test_rare_countries_are_stored():
    rare = ["Holand-Netherlands", "Sri Lanka", "Saint Vincent and the Grenadines", "United Arab Emirates"]
    table = make_table(country=[*rare, *["France", "Peru"] * 148])
    assert set(lowdim.fit(table, "pca", 1).codec.fields[-1].levels) == set(table["country"])


def test_declared_levels_and_metadata_are_not_stored(tmp_path):
    levels = ["a", "b", "c", "Unused Secret"]
    table = make_table(group=pd.Categorical(["a", "b", "c"] * 100, levels))
    table.attrs["source"] = "Secret attribute"
    table.to_parquet(tmp_path / "pandas.parquet")
    arrow_table = pa.table({"x": table["x"], "y": table["y"]})
    schema = pa.schema([arrow_table.field("x").with_metadata({"by": "Secret"}), arrow_table.field("y")])
    pq.write_table(arrow_table.cast(schema.with_metadata({"by": "Secret"})), tmp_path / "arrow.parquet")
    enum_table = pl.from_pandas(table).with_columns(pl.col("group").cast(pl.String).cast(pl.Enum(levels)))
    for data in (table, tmp_path / "pandas.parquet", tmp_path / "arrow.parquet", enum_table):
        assert b"Secret" not in serialize_model(lowdim.fit(data, "pca", 1), tmp_path)
    model = lowdim.fit(enum_table, "pca", 1, exclude="group")
    assert b"Secret" not in serialize_model(model, tmp_path)
    assert model.denoise(enum_table).schema == enum_table.schema


@pytest.mark.parametrize("dtype", ["Int64", "float64", "Int32"])
@pytest.mark.parametrize("name", ["zip", "Postal Code", "postcode", "PLZ", "county_fips", "errorCode"])
def test_integer_codes_are_imputed_and_decoded_with_existing_codes(name, dtype):
    codes = [10027, 20134, 30501, 60614, 94110]
    table = make_table(**{name: pd.array(codes * 60, dtype)})
    table.loc[::7, name] = None
    for result in (lowdim.Imputer().fit_transform(table), lowdim.fit(table, "pca", 2).denoise(table)):
        assert set(result[name]) <= set(codes)
        assert result[name].dtype == dtype


@pytest.mark.parametrize("name", ["zip", "area"])
def test_zero_padded_codes_keep_their_zeros(name, tmp_path):
    codes = ["02134", "00501", "94110"]
    make_table(**{name: [*codes * 99, "", "", ""]}).to_csv(path := tmp_path / "table.csv", index=False)
    for result in (lowdim.Imputer().fit_transform(path), lowdim.fit(path, "pca", 5).denoise(path)):
        assert set(result[name].to_pylist()) == set(codes)


def test_near_unique_codes_are_left_out_and_padded_amounts_are_numbers(rng, tmp_path):
    amounts = [f"{int(value):05}" for value in [0, *rng.exponential(200, ROW_COUNT - 1)]]
    table = make_table(zip=rng.integers(10**4, 10**5, ROW_COUNT), paid=amounts)
    table.to_csv(tmp_path / "table.csv", index=False)
    assert [get_kind(tmp_path / "table.csv", name) for name in ("zip", "paid")] == ["left out", "number"]


def test_key_of_duplicated_rows_is_left_out():
    table = make_table(tag=repeat_values(make_word, 1), origin=repeat_values(make_word, 3))
    assert lowdim.fit(pd.concat([table] * 3), "pca", 1).codec.carried_names == ["tag"]


@pytest.mark.parametrize(("word_count", "expected"), [(10, "category"), (2, "number")])
def test_labels_after_the_head_are_not_read_as_missing_numbers(word_count, expected, monkeypatch):
    monkeypatch.setattr("lowdim.data.datasets._HEAD_ROWS", 64)
    grades = [str(row % 30) if row < 200 else f"grade {row % word_count}" for row in range(ROW_COUNT)]
    assert get_kind(make_table(grade=grades), "grade") == expected
