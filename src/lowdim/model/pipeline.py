"""A codec joined to an estimator: a user's own data in, and the same kind of data out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from lowdim.core import model_file
from lowdim.core.clock import now
from lowdim.core.errors import InputError, listing
from lowdim.core.estimator import Estimator, explained_share
from lowdim.core.files import user_path, writable_file
from lowdim.core.fingerprint import register_fit_inputs
from lowdim.core.interrupts import interruptible
from lowdim.core.progress import Progress, Verbose
from lowdim.core.rows import Rows
from lowdim.core.settings import check_count, check_number, seed_from
from lowdim.core.sources import stack
from lowdim.core.types import FilePath
from lowdim.core.workers import ALONE, Workers, join_workers
from lowdim.data.codecs.base import Codec
from lowdim.data.codecs.choosing import find_fitted_matrix
from lowdim.data.codecs.codes import code_names, open_codes, read_codes
from lowdim.data.codecs.counts import fit_count_factors
from lowdim.data.codecs.matrix import MatrixCodec
from lowdim.data.datasets import Chunk, Dataset, Table
from lowdim.data.options import ColumnOptions, ReadOptions, as_list
from lowdim.data.read.image_search import find_images, is_image
from lowdim.data.read.opening import is_path
from lowdim.data.text.codec import TextCodec
from lowdim.data.text.subwords import SubwordCodec
from lowdim.data.write.files import check_output, is_lines, names_a_folder, spare_data
from lowdim.data.write.h5ad import is_annotated_output
from lowdim.data.write.images import write_image
from lowdim.data.writeback.passthrough import set_output
from lowdim.model.examples import Examples, examples_of
from lowdim.model.intake import bare_codec, open_later, prepare
from lowdim.model.methods import method_of
from lowdim.model.recipe import Recipe
from lowdim.model.results import Results
from lowdim.model.selection import Contest
from lowdim.model.summary import Summary, in_words
from lowdim.model.turns import write_in_turns


class Pipeline(model_file.Saveable):
    codec: Codec
    estimator: Estimator
    summary: Summary

    def __init__(
        self,
        method: str = "auto",
        n_components: int | float | None = None,
        *,
        max_time: float | None = None,
        random_state: Any = 0,
        device: str = "auto",
        verbose: Verbose = "auto",
        vocabulary_size: int | None = None,
        **parameters: Any,
    ) -> None:
        self.max_time = None if max_time is None else check_number("max_time", max_time)
        self.verbose = verbose
        self._most_words = (
            None if vocabulary_size is None else check_count("vocabulary_size", vocabulary_size)
        )
        shared = {"random_state": seed_from(random_state), "device": device, "verbose": verbose}
        self._recipe = Recipe(method, n_components, shared, parameters)
        self._recipe.check()
        self._examples: Examples | None = None

    @interruptible()
    def fit(
        self,
        data: Any,
        *,
        group: str | None = None,
        ordered: bool = False,
        distributed: bool = False,
        text: str | Sequence[str] | None = None,
        _contest: Contest | None = None,
        **options: Any,
    ) -> Self:
        """Fit to a file, a glob, a frame, an array or strings. See `lowdim.fit` for the options."""
        deadline = None if self.max_time is None else now() + self.max_time
        about_data = _names(text), self._most_words, ColumnOptions.taken_from(options)
        reading, workers = ReadOptions.only(options), join_workers() if distributed else ALONE
        with Progress("Reading", self.verbose if workers.is_first else False) as progress:
            prepared = prepare(data, self._recipe, *about_data, reading, progress, workers)
        rows = replace(prepared.rows, names=None, workers=workers if distributed else prepared.rows.workers)
        hold_out, n_held_out, n_rows = (prepared := replace(prepared, rows=rows)).held_out(group, ordered)
        with _naming(prepared.data), register_fit_inputs(rows, prepared.codec, hold_out.indices):
            self.estimator, summary = (_contest or Contest()).run(prepared, hold_out, deadline)
        self.estimator.set_params(verbose="auto")  # how this run showed progress is no part of the model
        self.codec = prepared.codec
        if rows.layout.is_counts:
            self.codec.count_factors = fit_count_factors(rows, self.estimator.reconstruct)
        self.summary = replace(summary, n_rows=n_rows, n_held_out=n_held_out if summary.n_held_out else 0)
        unseen = hold_out.distinct_indices if summary.n_held_out and not summary.is_refitted else None
        self._examples = prepared.examples(unseen, n_rows, self._width)
        return self

    @classmethod
    def of(cls, estimator: Estimator) -> Self:
        """A model around an estimator that was fitted on its own, so that it can read and write files."""
        if (method := method_of(estimator)) is None:
            raise InputError(f"A {type(estimator).__name__} is not one of lowdim's methods.")
        state = {"codec": bare_codec(estimator), "estimator": estimator}
        return cls._from_saved_state(state | {"summary": Summary(method, 0, 0, [], False)})

    @property
    def method(self) -> str:
        """The name of the method that was kept, or before a fit the one asked for."""
        return self.summary.method if hasattr(self, "summary") else self._recipe.method

    @property
    def n_components(self) -> Any:
        return self.estimator.n_components_ if hasattr(self, "summary") else self._recipe.n_components

    def encode(
        self,
        data: Any,
        output: FilePath | None = None,
        *,
        raw: bool = False,
        distributed: bool = False,
        **options: Any,
    ) -> Any:
        """The code of each row: an array for an array, and for a table a table of the same library.

        A table's index and left-out columns are kept. With `output`, the codes are streamed to that
        file instead, and the number of rows is returned. An .h5ad output of an AnnData is that AnnData with
        the codes in `obsm["X_lowdim"]`. With `distributed`, the processes of a `torchrun` job share the rows,
        and the first one writes.
        """
        workers = self._writers(output, distributed)
        with workers.together():
            spare_data(output, data)
            dataset = self._open(data, options)
        names = self._code_names()
        is_text = isinstance(self.codec, TextCodec)  # which carries even columns that the fit did not see
        if is_text and isinstance(dataset, Table) and (taken := {*names} & {*dataset.names}):
            raise InputError(f"{dataset.origin} has {listing(sorted(taken))}, which name codes. Rename them.")
        transform = _naming(dataset)(self.estimator.transform)

        def encoded(part: Dataset) -> Iterator[Chunk]:
            steps = self.codec.rows(part) if output is None else self._in_steps(part, len(names))
            return (Chunk(carried, transform(rows), names) for rows, carried in steps)

        results = self._results(dataset, output, "Encoding", raw)
        return write_in_turns(dataset, workers, len(names), encoded, partial(results.codes, given=data))

    def decode(
        self,
        codes: Any,
        output: FilePath | None = None,
        *,
        raw: bool = False,
        distributed: bool = False,
        **options: Any,
    ) -> Any:
        """The rows that codes stand for, in the columns, types and units of the data that was fitted.

        For text, they are each code's top words. With `output`, they are streamed to that file instead,
        and the number of rows is returned. `distributed` is as for `encode`.
        """
        workers = self._writers(output, distributed, folders=True, lines=True)
        self._refuse(SubwordCodec, "cannot turn its codes back into text. It can fill in masked words")
        with workers.together():
            spare_data(output, codes)
            dataset = open_codes(codes, ReadOptions.only(options), self._code_names(), self.codec)
        # An array that is returned whole would only be copied again if it came in parts.
        is_whole = output is None and isinstance(self.codec, MatrixCodec) and not self.codec.layout.is_counts
        step = 2**40 if is_whole else _step(self._width)
        inverse_transform = _naming(dataset)(self.estimator.inverse_transform)

        def decoded(part: Dataset) -> Iterator[Chunk]:
            for codes, carried in read_codes(part, self._code_names(), self.codec, step):
                yield self.codec.restore(inverse_transform(codes).reshape(-1, self._width), carried)

        results = self._results(dataset, output, "Decoding", raw)
        if output is not None and is_annotated_output(dataset, output):
            results = replace(results, target=find_fitted_matrix(codes, self.codec, self._code_names()))
        return write_in_turns(dataset, workers, self._width, decoded, results.rows)

    def denoise(self, data: Any, output: FilePath | None = None, *, raw: bool = False, **options: Any) -> Any:
        """Each row, encoded and decoded again, which drops what the codes leave out and fills any gaps.

        The result is as that of `decode`, with the left-out columns kept. Image files that are
        written to an image file or a directory keep their size, dtype and pages.
        """
        is_one_image = output is not None and is_image(Path(output))
        self._check_ready(None if is_one_image else output, folders=True)
        spare_data(output, data)
        self._refuse(TextCodec, "cannot denoise it. Use encode for the codes")
        dataset = self._open(data, options)
        reconstruct, steps = (
            _naming(dataset)(self.estimator.reconstruct),
            self._in_steps(dataset, self._width),
        )
        chunks = (self.codec.restore(reconstruct(rows), carried) for rows, carried in steps)
        if (
            output is not None
            and self.codec.layout.picture
            and is_path(data)
            and (files := find_images(data))
        ):
            path = user_path(output)
            if (
                is_one_image
                or names_a_folder(path)
                or (path.suffix == ".npy" and user_path(files.origin).is_file())
            ):
                from lowdim.model.image_denoising import write_reconstructions  # it loads Pillow

                return write_reconstructions(files, chunks, path, self.verbose)
        if output is not None and is_one_image:
            write_image(chunks, writable_file(output))
            return 1
        return replace(self._results(dataset, output, "Denoising", raw), target=dataset).rows(chunks)

    def variance_explained(self, data: Any, **options: Any) -> float:
        """The share of the variance of `data` that survives encoding, in the space that the codec defines."""
        parts = self.codec.rows(self._open(data, options))
        self._refuse(SubwordCodec, "has no variance to explain. Its summary gives the masked loss")
        return explained_share(stack([self.estimator.squared_errors(rows) for rows, _ in parts]))

    def findings(self) -> str:
        """The figures that are particular to the method, as sentences."""
        return in_words(self.estimator.findings())

    def save(self, path: FilePath) -> None:
        """Write a model file that `lowdim.load` opens."""
        self._check_ready(None)
        model_file.save(self, path)

    def examples(self, data: Any = None, **options: Any) -> Examples | None:
        """A uniform sample of `data`, or without it the rows that the fit in this process set aside."""
        self._check_ready(None)
        if data is None:
            return self._examples
        return examples_of(self._open(data, options), self.codec, self._width)

    @property
    def _width(self) -> int:
        return len(self.estimator.mean_)

    def _refuse(self, kind: type, reason: str) -> None:
        if isinstance(self.codec, kind):
            raise InputError(f"This model of text {reason}.")

    def _check_ready(self, output: FilePath | None, *, folders: bool = False, lines: bool = False) -> None:
        if not hasattr(self, "summary"):
            raise InputError("This model is not fitted yet. Call fit first.")
        if output is not None and lines and isinstance(self.codec, TextCodec) and is_lines(output):
            writable_file(output)
        elif output is not None:
            check_output(output, folders=folders)

    def _writers(self, output: FilePath | None, distributed: bool, **kinds: bool) -> Workers:
        """The workers of a result. Only the first needs to be able to write it."""
        if distributed and output is None:
            raise InputError("distributed=True shares the work on one file. Name it with `output`.")
        workers = join_workers() if distributed else ALONE
        with workers.together():
            self._check_ready(output if workers.is_first else None, **kinds)
        return workers

    def _in_steps(self, dataset: Dataset, width: int) -> Iterator[tuple[Rows, Any]]:
        """The codec's rows and their carried columns, few enough at a time for results of this width."""
        step = _step(width)
        for rows, carried in self.codec.rows(dataset):
            for block in rows.blocks(step):
                own = None if carried is None else carried.slice(block.start, step)
                yield Rows.of(block.values, first_row=rows.first_row + block.start), own

    def _open(self, data: Any, options: dict[str, Any]) -> Dataset:
        self._check_ready(None)
        text = _names(options.pop("text", None))
        return open_later(data, self.codec, text, ReadOptions.only(options))

    def _code_names(self) -> list[str]:
        return code_names(self.estimator._n_features_out, self.codec.carried_names)

    def _results(self, source: Dataset | None, output: FilePath | None, label: str, raw: bool) -> Results:
        set_output(source, output)
        return Results(self.codec, source, output, label, self.verbose, raw)

    def __repr__(self) -> str:
        data = f", of {self.codec.describe()}" if hasattr(self, "summary") else ""
        return f"<{type(self).__name__}: {self.method}, n_components={self.n_components}{data}>"

    def __getstate__(self) -> dict[str, Any]:
        """Like the model file, a pickle or a copy omits the training rows that are kept for a report."""
        return vars(self) | {"_examples": None}

    def _saved_state(self) -> dict[str, Any]:
        return {"codec": self.codec, "estimator": self.estimator, "summary": self.summary}

    @classmethod
    def _from_saved_state(cls, state: dict[str, Any]) -> Self:
        model = cls(state["summary"].method, state["estimator"].n_components_)
        model.codec, model.estimator, model.summary = state["codec"], state["estimator"], state["summary"]
        return model


def _step(width: int) -> int:
    return max(64, 2**24 // width)


def _names(text: Any) -> list[str]:
    return [] if text is None else as_list(text)


@contextmanager
def _naming(dataset: Dataset) -> Iterator[None]:
    """Estimators never see files, so their errors are given the file's name here."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{dataset.origin}: {error}") from error
