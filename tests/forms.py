"""One frame, saved in each of the ways that people save tables."""

import gzip

import numpy as np
import pandas as pd
import polars as pl

import lowdim


def orders(n_rows=80, seed=0):
    """A table with a column of every kind."""
    generator = np.random.default_rng(seed)
    size = generator.normal(size=n_rows)
    frame = pd.DataFrame(
        {
            "order": [f"A-{number}" for number in range(n_rows)],
            "city": np.array(["Zürich", "São Paulo", "Köln, Mitte"])[np.digitize(size, [-0.5, 0.5])],
            "day": (
                pd.Timestamp("2024-01-13") + pd.to_timedelta(generator.integers(300, size=n_rows), "D")
            ).strftime("%Y-%m-%d"),
            "price": (2000 + 500 * size).round(2),
            "change": generator.normal(size=n_rows).round(4),
            "returns": generator.poisson(0.6, n_rows),
            "paid": size + generator.normal(size=n_rows) > 0,
        }
    )
    frame.loc[3, "price"] = frame.loc[5, "city"] = None
    return frame


def code_matrix(codes):
    table = codes if isinstance(codes, pd.DataFrame) else pd.DataFrame(codes.to_pandas())
    return table.filter(regex="^code_").to_numpy()


def codes_of(data, **options):
    return code_matrix(lowdim.fit(data, "pca", 3, **options).encode(data, **options))


def read_back(data, **options):
    """The table as lowdim understood it, through a code that is long enough to lose nothing."""
    width = len(lowdim.fit(data, "pca", 1, **options).estimator.mean_)
    model = lowdim.fit(data, "pca", width, **options)
    return model.decode(model.encode(data)).to_pydict()


def _text(name="table.csv", encoding="utf-8", edit=str, **settings):
    def save(frame, folder):
        content = edit(frame.to_csv(index=False, **{"lineterminator": "\n"} | settings)).encode(encoding)
        (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return folder / name

    return save


def _by(method, name, **settings):
    def save(frame, folder):
        getattr(frame, method)(folder / name, **settings)
        return folder / name

    return save


FORMS = {
    "csv": _text(),
    "csv.gz": _text("table.csv.gz"),
    "tsv": _text("table.tsv", sep="\t"),
    "tsv.gz": _text("table.tsv.gz", sep="\t"),
    "pipes": _text("table.txt", sep="|"),
    "semicolons and decimal commas": _text(sep=";", decimal=","),
    "quoted decimal commas": _text(decimal=","),
    "all quoted": _text(quoting=1),
    "byte-order mark": _text(encoding="utf-8-sig"),
    "windows-1252": _text(encoding="cp1252", sep=";", lineterminator="\r\n"),
    "utf-16": _text("table.txt", encoding="utf-16", sep="\t", lineterminator="\r\n"),
    "carriage returns": _text(lineterminator="\r"),
    "empty rows": _text(
        edit=lambda text: "\n" + text.replace("\n", "\n\n", 3).replace("\n", "\n  \n,,\n", 1) + "\n\n"
    ),
    "title": _text(edit=lambda text: "Quarterly figures, draft\nExported 3 May 2024\n\n" + text),
    "no header": _text(header=False),
    "no final line end": _text(edit=str.rstrip),
    "trailing delimiter": _text(edit=lambda text: text.replace("\n", ",\n")),
    "stray spaces": _text(sep=";", edit=lambda text: text.replace(";", " ; ").replace("\n", "  \n")),
    "spaces before quotes": _text(sep="|", quoting=2, edit=lambda text: text.replace("|", ", ")),
    **{f"gaps as {mark}": _text(na_rep=mark) for mark in ("NA", "?", "N/A", "null", "NaN", "#N/A")},
    "parquet": _by("to_parquet", "table.parquet"),
    "json lines": _by("to_json", "table.jsonl", orient="records", lines=True, double_precision=15),
    "xlsx": _by("to_excel", "table.xlsx", index=False),
    "xlsx with margins": _by("to_excel", "table.xlsx", index=False, startrow=3, startcol=2),
    "pandas": lambda frame, _: frame,
    "polars": lambda frame, _: pl.from_pandas(frame),
}
