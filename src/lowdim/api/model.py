"""The public `Model` and `fit`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lowdim.core.errors import InputError, listing, note
from lowdim.core.files import user_path, writable_file
from lowdim.core.interrupts import warning_if_cut_short
from lowdim.core.settings import check_count
from lowdim.core.types import FilePath
from lowdim.data.options import ColumnOptions, ReadOptions
from lowdim.data.read.image_search import is_image
from lowdim.data.text.subwords import MASK, SubwordCodec
from lowdim.data.write.files import names_a_folder
from lowdim.model import sampling, text
from lowdim.model.pipeline import Pipeline

if TYPE_CHECKING:
    from lowdim.jobs.exporting.formats import Exported
    from lowdim.jobs.exporting.module import CodeModule
    from lowdim.report.page import Report


class Model(Pipeline):
    """A codec, which turns your own data into numbers and back, joined to one estimator.

    `lowdim.fit` makes one, and `lowdim.load` opens one.

    Attributes
    ----------
    estimator, codec
        The two halves.
    method, n_components
        The method that was kept, and the length of its code.
    summary
        The held-out error and fitting time of each method tried, in `summary.trials`.
    """

    def report(
        self, data: Any = None, path: FilePath | None = None, *, rows: bool = True, **options: Any
    ) -> Report:
        """One offline HTML page on the model, for a notebook to show or to be written to `path`.

        It shows rows of `data`, or without it those that a fit in this process set aside. `rows=False`
        leaves them out. Identifiers and documents are shown only if `label_by` names their column. That and
        the other options are those of `lowdim.make_report`.
        """
        from lowdim.report.making import make_report  # Plotly and Jinja are slow to load

        return make_report(self, data, path, rows=rows, **options)

    def sample(
        self, n: int = 1, output: FilePath | None = None, random_state: Any = None, *, raw: bool = False
    ) -> Any:
        """`n` new rows, in the columns, types and units of the data that was fitted.

        With `output`, they are streamed to that file instead, and `n` is returned. Images can go to a
        folder, or to one picture as a sheet. Without a `random_state`, the model's own seed is used.

        Examples
        --------
        >>> import pandas as pd
        >>> shoes = pd.DataFrame({"size": [36, 38, 44, 46], "fit": ["narrow", "narrow", "wide", "wide"]})
        >>> fit(shoes, "pca", 1).sample(100).dtypes.equals(shoes.dtypes)
        True
        """
        is_sheet = output is not None and is_image(Path(output))
        self._check_ready(None if is_sheet else output, folders=True)
        is_shown = output is not None and (is_sheet or names_a_folder(user_path(output)))
        chunks = sampling.draw(self.estimator, self.codec, n, random_state, noise=not is_shown)
        if output is not None and is_sheet:
            from lowdim.report.pictures import write_sheet

            write_sheet(chunks, n, self.codec.layout, writable_file(output))
            return n
        if left_out := [column.name for column in self.codec.column_notes() if column.kind == "left out"]:
            note(f"Not fitted, so not drawn: {listing(left_out)}. Identifiers count rows; others are empty.")
        return self._results(None, output, "Sampling", raw).rows(chunks)

    def export(self, to: str, path: FilePath, **options: Any) -> Exported:
        """Write the model as onnx, npz, faiss, sentence-transformers or saelens. See `lowdim.export`."""
        from lowdim.jobs.exporting.formats import export  # torch is slow to load

        return export(self, to, path, **options)

    def as_module(self, dtype: Any = "auto", **options: Any) -> CodeModule:
        """The model as a `torch.nn.Module` that takes raw numbers. See `lowdim.as_module`."""
        from lowdim.jobs.exporting.module import as_module

        return as_module(self, dtype, **options)

    def top_words(self, count: int = 10) -> list[list[str]]:
        """For a model of text, the words with the largest weights in each component.

        Examples
        --------
        >>> fit(["cats purr", "cats purr at cats", "oil prices"], "lsa", 2).top_words()
        [['cats', 'purr'], ['oil', 'prices']]
        """
        self._check_ready(None)
        if (found := text.top_words(self.estimator, self.codec, check_count("count", count))) is None:
            raise InputError("Only a linear model of text has top words. Fit one with --method lsa.")
        return found

    def fill(self, texts: Any, output: FilePath | None = None, *, raw: bool = False, **options: Any) -> Any:
        """For a masked autoencoder of text, the documents with the likeliest word for each [MASK].

        A string with a [MASK] gives a string, and anything else that `encode` takes a list of them.
        With `output`, they are streamed to that file instead, and their number is returned.
        """
        self._check_ready(output, lines=True)
        if not isinstance(self.codec, SubwordCodec):
            raise InputError("Filling in words needs a model of text from --method masked-autoencoder.")
        is_one = isinstance(texts, str) and MASK in texts
        if isinstance(texts, str) and not is_one and " " in texts and not os.path.exists(texts):
            raise InputError(f"{listing([texts])} is no file, and has no {MASK}. Write that for each gap.")
        dataset = self._open([texts] if is_one else texts, options)
        chunks = text.filled(self.estimator, self.codec, dataset)
        results = self._results(None if output is None else dataset, output, "Filling", raw).rows(chunks)
        return results[0] if is_one and output is None else results


def fit(data: Any, method: str = "auto", n_components: int | float | None = None, **options: Any) -> Model:
    """Fit a `Model` to files, a folder, a frame, an array or strings, and judge it on held-out rows.

    Parameters
    ----------
    method : str
        "auto", or an estimator's name in lower case with hyphens, such as "pca", "kernel-pca" or "vae".
        "auto" fits PCA and an autoencoder, and keeps the autoencoder only if it is really better.
        For text it is "lsa".
    n_components : int, float or None
        The length of the code, or a share of the variance for PCA to keep. None chooses it.
    max_time : float
        Seconds for the whole fit.
    group, ordered
        Hold out whole groups of the column `group`, or the last rows, instead of random rows.
    columns, exclude, categorical, scale
        Override the guesses about a table's columns.
    text, vocabulary_size
        The columns of a table to fit as documents, and the most words or subwords to keep.
    delimiter, decimal, encoding, header, skip_rows, day_first, missing, not_missing, sheet, key, transpose
        Say how a file was saved. `encode`, `decode` and `report` take these too.
    feature_types : str or list of str
        The types of single-cell features to fit, or "all". The default is "Gene Expression".
    image_size : int or (height, width)
        The size that image files are brought to.
    **options
        Anything else, such as `hidden` or `random_state`, goes to the estimator.

    Examples
    --------
    >>> import pandas as pd
    >>> shoes = pd.DataFrame({"size": [36, 38, 44, 46], "fit": ["narrow", "narrow", "wide", "wide"]})
    >>> model = fit(shoes, "pca", 2)
    >>> model.decode(model.encode(shoes)).equals(shoes)
    True
    """
    about_data = about_the_data(options)
    model = Model(method, n_components, **options)
    with warning_if_cut_short():
        model.fit(data, **about_data)
    return model


def about_the_data(options: dict[str, Any]) -> dict[str, Any]:
    """Take out of `options` those that are for `Model.fit`, and not for the estimator."""
    names = ["group", "ordered", "distributed", "text", *ColumnOptions.names(), *ReadOptions.names()]
    return {name: options.pop(name) for name in names if name in options}
